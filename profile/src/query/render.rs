//! From a named profile to the bytes of an answer.

use super::inlining::note_inlining;
use super::{Format, Query};
use crate::analyses::owner::patterns::overrule;
use crate::analyses::why::Explanation;
use crate::formats::buffer::FallibleVec;
use crate::model::view::{Span, ViewSpec};
use crate::model::{Column, Error, Profile, Result, View};
use crate::reports::marks::marks;
use crate::reports::why::screen::screen;
use crate::reports::{pools, text};
use crate::symbols::look_up::Names;

/// Says whether this many more bytes can be allocated.
///
/// The operations of a [`Profile`] abort when memory runs out, as a `Vec` does. So each step here
/// is preceded by this test, and a refusal is [`Error::OutOfMemory`].
pub type Preflight = fn(usize) -> bool;

/// Runs one step, if it is wanted and there is memory for it.
fn step(
    profile: &mut Profile,
    preflight: Preflight,
    wanted: bool,
    work: impl FnOnce(&mut Profile),
) -> Result<()> {
    if wanted {
        if !preflight(profile.working_memory()) {
            return Err(Error::OutOfMemory);
        }
        work(profile);
    }
    Ok(())
}

impl Query {
    /// Trims and filters a profile that has its names, and sets the column to show.
    pub fn select(&self, profile: &mut Profile, preflight: Preflight) -> Result<()> {
        let mut details = std::mem::take(&mut profile.details);
        for details in &mut details {
            self.select(&mut details.profile, preflight)?;
        }
        let mut at_peak = profile.at_peak.take();
        (at_peak.iter_mut()).try_for_each(|it| self.select(it, preflight))?;
        let trims = self.names.is_some() && !self.keep_allocator;
        let has_pools = trims && profile.has_private_mappings();
        step(profile, preflight, has_pools, Profile::name_pools)?;
        let is_mapped = profile.info.view == View::Mapped;
        step(profile, preflight, is_mapped, pools::add_notes)?;
        step(profile, preflight, trims, Profile::trim_allocator)?;
        let filters = self.focus.is_some() || self.ignore.is_some() || !self.labels.is_empty();
        step(profile, preflight, filters, |profile| self.filter(profile))?;
        step(profile, preflight, self.fold_runtime, Profile::fold_runtime)?;
        let overrules = !self.mine.is_empty() || !self.skip.is_empty();
        step(profile, preflight, overrules, |profile| {
            overrule(profile, &self.mine, &self.skip);
        })?;

        (profile.details, profile.at_peak) = (details, at_peak);
        let info = profile.info_mut();
        let of_views = [self.spec, ViewSpec::of(info.view)].map(|spec| spec.column);
        let of_view = (of_views.into_iter()).find(|&column| column != Column::default());
        info.default_column = self.column.or(of_view).unwrap_or(info.default_column);
        Ok(())
    }

    fn filter(&self, profile: &mut Profile) {
        if let Some(pattern) = &self.focus {
            profile.focus(|name| pattern.is_match(name));
        }
        if let Some(pattern) = &self.ignore {
            profile.ignore(|name| pattern.is_match(name));
        }
        let wanted = |key: &str, value: &str| {
            (self.labels.iter()).any(|label| label.0 == key && label.1 == value)
        };
        profile.retain_by_labels(|labels| {
            let value = |key: &str| labels.iter().find(|it| it.0 == key).map_or("", |it| &it.1);
            (self.labels.iter()).all(|(key, _)| wanted(key, value(key)))
        });
    }

    /// Turns labels into frames and folds small stacks, where the query asks for that.
    pub fn shape(&self, profile: &mut Profile, preflight: Preflight) -> Result<()> {
        // pprof has all the columns, and a scraper that asks for `allocs` wants the live ones too.
        if self.column.is_some() || self.format != Format::Pprof {
            profile.check_column(profile.info().default_column)?;
        }
        let as_frames = self.labels_as_frames.unwrap_or(self.format.is_picture());
        step(profile, preflight, as_frames, |profile| {
            profile.labels_as_frames(&profile.label_keys());
        })?;
        // Pyroscope, which reads this view, leaves out a frame that has no name.
        let names_all = self.spec.span == Span::SinceLast && self.names.is_some();
        step(profile, preflight, names_all, Profile::name_by_offset)?;
        let caps = self.max_samples.or(self.max_bytes).is_some();
        let limit = |limit: Option<usize>| limit.unwrap_or(usize::MAX);
        step(profile, preflight, caps, |profile| {
            profile.cap(limit(self.max_samples), limit(self.max_bytes));
        })
    }

    /// [Shapes](Self::shape) the profile, and writes it in the query's format.
    pub fn render(&self, mut profile: Profile, preflight: Preflight) -> Result<Vec<u8>> {
        let shows_owners = self.format == Format::Text || self.format.reads_evidence();
        let tried_lines = self.names.is_some_and(|names| names != Names::Functions);
        step(
            &mut profile,
            preflight,
            shows_owners && tried_lines,
            note_inlining,
        )?;
        if profile.info.accounts.is_some() {
            // Explaining and packing both copy the profile.
            if !preflight(profile.working_memory().saturating_mul(3)) {
                return Err(Error::OutOfMemory);
            }
            if self.format == Format::Text {
                return Ok(screen(&[Explanation::new("", &profile)], None).into());
            }
            if !self.format.reads_evidence() {
                profile.pack_details();
            }
        }
        self.shape(&mut profile, preflight)?;
        if !preflight((profile.working_memory()).saturating_add(self.format.extra_memory(&profile)))
        {
            return Err(Error::OutOfMemory);
        }
        let column = profile.info().default_column;
        Ok(match self.format {
            Format::Pprof => {
                let mut output = FallibleVec(Vec::new());
                let written = profile.write_pprof(&mut output);
                written.map_or(Err(Error::OutOfMemory), |()| Ok(output.0))?
            }
            Format::Text => text::summary(&profile, column).into(),
            Format::Folded => {
                // The format has no comments, but a stack of no bytes is not drawn.
                let marks = marks(&profile).into_iter().map(|it| format!("[{it}] 0\n"));
                (profile.to_folded(column) + &marks.collect::<String>()).into()
            }
            Format::Jeprof => profile.to_jeprof().into(),
            #[cfg(feature = "json")]
            Format::Viewer => crate::reports::viewer::report(&profile, None)?.into(),
            #[cfg(feature = "flamegraph")]
            Format::Svg => {
                let view = profile.info().view;
                let title = match (&self.title, profile.mappings().first()) {
                    (Some(title), _) => title.clone(),
                    (_, Some(main)) if main.path.starts_with(b"/") => {
                        format!("{}: {view}", main.name())
                    }
                    _ => view.to_string(),
                };
                profile.to_flamegraph(column, &title)?.into()
            }
        })
    }
}

impl Format {
    /// Whether it is a flame graph.
    pub fn is_picture(self) -> bool {
        let is_text = matches!(self, Self::Text | Self::Folded | Self::Jeprof);
        !(is_text || self == Self::Pprof || self.reads_evidence())
    }

    /// Whether it is made from a detailed profile as that is.
    fn reads_evidence(self) -> bool {
        match self {
            #[cfg(feature = "json")]
            Self::Viewer => true,
            _ => false,
        }
    }

    /// Text formats spell each stack out in full, in buffers that double. A picture may also make
    /// an element of each frame.
    pub fn extra_memory(self, profile: &Profile) -> usize {
        let (for_frame, for_byte, most) = match self {
            Self::Pprof | Self::Text => return 0,
            Self::Jeprof => (64, 0, usize::MAX),
            Self::Folded => (8, 4, usize::MAX),
            #[cfg(feature = "flamegraph")]
            Self::Svg => (2048, 16, crate::reports::flame_graph::DRAWING_MEMORY),
            #[cfg(feature = "json")]
            Self::Viewer => (64, 2, crate::reports::viewer::REPORT_MEMORY),
        };
        let frames = profile.samples().flat_map(|sample| sample.frames());
        let mut sizes = frames.map(|frame| for_frame + for_byte * frame.name().len());
        let add = |sum: usize, size| sum.checked_add(size).filter(|&sum| sum < most);
        sizes.try_fold(0, add).unwrap_or(most)
    }
}
