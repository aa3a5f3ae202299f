//! Sums and differences of profiles.

use hashbrown::HashMap;

use super::counts::{Column, Counts, Estimate};
use super::error::{Error, Result};
use super::gaps::Gap;
use super::identity::{align_for_difference, has_new_build};
use super::info::Info;
use super::profile::{ANY_ADDRESS, Line, Location, Mapping, Profile, Site};
use super::storage::id;
use super::timeline::{Timeline, adopt};

/// [`Profile::diff`], for profiles that have all the names that they will get.
pub fn difference(mut new: Profile, mut base: Profile) -> Result<Profile> {
    align_for_difference(&mut new, &mut base);
    new.minus(&base)
}

impl Profile {
    /// Adds `other`, which may come from another process or build.
    ///
    /// Code of the same build matches wherever it was loaded, and named frames match by name. A
    /// stack that is already here takes no more memory. Totals add up. `Profile::default()` is a
    /// starting point for any view.
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        let is_first = self.records.is_empty() && self.info == Info::default();
        if is_first {
            self.info = other.info.clone();
        } else {
            self.check_view(other)?;
            self.keep_gaps();
            self.info.merge(&other.info);
            self.info.sum_gaps(other.gaps());
        }
        self.import(other, |sum, counts| *sum += counts);
        self.timeline = Timeline::default();
        if is_first && !other.timeline.is_empty() {
            adopt(self, other);
        }
        self.at_peak = other.at_peak.as_ref().filter(|_| is_first).cloned();
        self.details.extend_from_slice(&other.details);
        Ok(())
    }

    /// This profile minus `base`, with their sampling errors taken as independent. If both are heap
    /// profiles of the same process, the live columns are as in [`since`](Self::since).
    ///
    /// They may be of different builds. Name them first: the same function then has one name, and
    /// has no lines where those may have moved.
    pub fn diff(&self, base: &Self) -> Result<Self> {
        if self.awaits_names() && base.awaits_names() {
            return self.minus(base);
        }
        difference(self.samples_only(), base.samples_only())
    }

    /// Whether it has addresses in files, and has names for none of them.
    fn awaits_names(&self) -> bool {
        let is_code =
            |it: &&Location| !(self.mapping_of(it)).is_some_and(Mapping::holds_named_frames);
        let mut code = self.locations.iter().filter(is_code).peekable();
        code.peek().is_some() && code.all(|location| location.lines.is_empty())
    }

    /// A copy without what a difference drops.
    fn samples_only(&self) -> Self {
        let mut info = self.info.clone();
        info.gaps = self.gaps();
        Self {
            info,
            mappings: self.mappings.clone(),
            functions: self.functions.clone(),
            locations: self.locations.clone(),
            stacks: self.stacks.clone(),
            labels: self.labels.clone(),
            threads: self.threads.clone(),
            records: self.records.clone(),
            ..Self::default()
        }
    }

    fn minus(&self, base: &Self) -> Result<Self> {
        let mut diff = self.combined(base, true, |sum, counts| *sum += -counts)?;
        diff.info.is_diff = true;
        Ok(diff)
    }

    /// What changed in one process since `earlier`, like Go's `?seconds=N`.
    ///
    /// The cumulative columns hold what was allocated in between, with the error of only those
    /// samples. If the process restarted or its profile was reset, they count from then.
    ///
    /// A sample that is live in both profiles cancels exactly. The live columns' errors leave it out
    /// as far as the profiles show it: wholly for a stack that has freed nothing in between.
    pub fn since(&self, earlier: &Self) -> Result<Self> {
        let mut change = self.after(earlier, true)?;
        change.info.is_diff = true;
        Ok(change)
    }

    /// What one process allocated since `earlier`, and what is live now. No value is negative.
    /// Pyroscope expects this form.
    pub fn interval(&self, earlier: &Self) -> Result<Self> {
        self.after(earlier, false)
    }

    fn after(&self, earlier: &Self, subtract_live: bool) -> Result<Self> {
        let restarted = self
            .info
            .sampling_since
            .zip(earlier.info.time)
            .is_some_and(|(since, then)| since > then);
        // A window's counts start from zero, so an earlier window's samples are not among them.
        if subtract_live && self.info.duration.is_some() {
            return self.diff(earlier);
        }
        // The process may have come back as another build, or have loaded or started one.
        let may_differ = subtract_live && (restarted || has_new_build(self, earlier));
        let is_named = !(self.awaits_names() && earlier.awaits_names());
        let aligned = (may_differ && is_named).then(|| {
            let (mut now, mut earlier) = (self.samples_only(), earlier.samples_only());
            align_for_difference(&mut now, &mut earlier);
            (now, earlier)
        });
        let (now, earlier) = aligned
            .as_ref()
            .map_or((self, earlier), |it| (&it.0, &it.1));
        now.combined(earlier, subtract_live, |sum, counts| {
            if !restarted {
                for column in Column::CUMULATIVE {
                    let (now, then) = (sum[column], counts[column]);
                    let grown = Estimate::new(
                        now.value - then.value,
                        (now.variance - then.variance).max(0.0),
                    );
                    sum[column] = if grown.value > now.value * 1e-12 {
                        grown
                    } else {
                        Estimate::default()
                    };
                }
                sum.alloc_samples = sum.alloc_samples.saturating_sub(counts.alloc_samples);
            }
            if subtract_live {
                *sum += -Counts::inuse(
                    counts[Column::InuseObjects],
                    counts[Column::InuseSpace],
                    counts.inuse_samples,
                );
            }
        })
    }

    /// `is_change` says that `subtract` takes away the live columns too.
    fn combined(
        &self,
        base: &Self,
        is_change: bool,
        subtract: impl FnMut(&mut Counts, Counts),
    ) -> Result<Self> {
        self.check_view(base)?;
        let mut result = Self {
            info: self.info.clone(),
            ..Self::default()
        };
        result.info.gaps = self.gaps();
        result.info.inherit_marks(&base.info);
        result.info.add_gaps_of_base(base.gaps());
        result.info.origin = None;
        let now = result.import(self, |sum, counts| *sum += counts);
        let then = result.import(base, subtract);
        if is_change {
            result.cancel_shared([self, base], [now, then]);
        }
        result.records.edit().retain(|record| {
            Column::ALL
                .iter()
                .any(|&column| record.counts[column] != Estimate::default())
        });
        result.info.duration = self
            .info
            .time
            .zip(base.info.time)
            .and_then(|(now, then)| now.duration_since(then).ok());
        Ok(result)
    }

    fn check_view(&self, other: &Self) -> Result<()> {
        let (ours, theirs) = (self.info.view, other.info.view);
        if ours == theirs {
            Ok(())
        } else {
            Err(Error::DifferentViews(ours, theirs))
        }
    }

    /// Hands each of `other`'s counts to `combine`, with ours for the same site. Returns our site for each.
    pub(crate) fn import(
        &mut self,
        other: &Self,
        mut combine: impl FnMut(&mut Counts, Counts),
    ) -> Vec<Site> {
        let sites = self.import_sites(other, other.records.iter().map(|it| it.site));
        for (&site, record) in sites.iter().zip(other.records.iter()) {
            combine(self.counts_at(site), record.counts);
        }
        sites
    }

    /// Finds or makes our site for each of these of `other`'s.
    pub(super) fn import_sites(
        &mut self,
        other: &Self,
        sites: impl Iterator<Item = Site>,
    ) -> Vec<Site> {
        let mut importer = Importer::new(self, other);
        let (mut labels, mut threads) = (
            vec![None; other.labels.len()],
            vec![None; other.threads.len()],
        );
        let mut stacks = vec![None; other.stacks.len()];
        let mut stack = Vec::new();
        let ours = |theirs: Site| Site {
            stack: *stacks[theirs.stack as usize].get_or_insert_with(|| {
                stack.clear();
                let locations = other.stacks.get(theirs.stack).iter();
                stack.extend(locations.map(|&at| importer.location(self, at)));
                self.stacks.intern(&stack)
            }),
            labels: *labels[theirs.labels as usize].get_or_insert_with(|| {
                self.labels
                    .intern(other.labels[theirs.labels as usize].clone())
            }),
            thread: theirs.thread.map(|at| {
                *threads[at as usize]
                    .get_or_insert_with(|| self.threads.intern(other.threads[at as usize].clone()))
            }),
        };
        sites.map(ours).collect()
    }
}

/// Finds or makes our location for each of another profile's.
struct Importer<'a> {
    other: &'a Profile,
    mappings: Vec<u32>,
    locations: Vec<Option<u32>>,
    named_frames: HashMap<Vec<Line>, u32>,
}

/// Identifies a part of a build, wherever it was loaded.
fn identity(mapping: &Mapping) -> (Vec<u8>, u64, u64) {
    (
        mapping.build().to_vec(),
        mapping.file_offset,
        mapping.limit.wrapping_sub(mapping.start),
    )
}

impl<'a> Importer<'a> {
    fn new(into: &mut Profile, other: &'a Profile) -> Self {
        let mut known: HashMap<_, _> = into.mappings.iter().map(identity).zip(0..).collect();
        let mapping = |theirs: &Mapping| {
            let at = *known.entry(identity(theirs)).or_insert_with(|| {
                into.mappings.push(theirs.clone());
                id(into.mappings.len() - 1)
            });
            let ours = &mut into.mappings[at as usize];
            ours.detail = ours.detail.max(theirs.detail);
            at
        };
        let mappings = other.mappings.iter().map(mapping).collect();
        let named = (into.locations.iter().zip(0..))
            .filter(|(location, _)| {
                into.mapping_of(location)
                    .is_some_and(Mapping::holds_named_frames)
            })
            .map(|(location, at)| (location.lines.clone(), at));
        Self {
            other,
            mappings,
            locations: vec![None; other.locations.len()],
            named_frames: named.collect(),
        }
    }

    #[inline]
    fn location(&mut self, into: &mut Profile, at: u32) -> u32 {
        self.locations[at as usize].unwrap_or_else(|| {
            let ours = self.translate(into, &self.other.locations[at as usize]);
            *self.locations[at as usize].insert(ours)
        })
    }

    fn translate(&mut self, into: &mut Profile, theirs: &Location) -> u32 {
        let line = |line: &Line| Line {
            function: into
                .functions
                .intern(self.other.functions[line.function as usize].clone()),
            ..*line
        };
        let mut location = Location {
            lines: theirs.lines.iter().map(line).collect(),
            ..*theirs
        };
        if let Some(at) = theirs.mapping {
            let (from, to) = (
                &self.other.mappings[at as usize],
                self.mappings[at as usize],
            );
            location.mapping = Some(to);
            if theirs.address != ANY_ADDRESS {
                let start = into.mappings[to as usize].start;
                location.address = theirs.address.wrapping_sub(from.start).wrapping_add(start);
            }
            if from.holds_named_frames() && !location.lines.is_empty() {
                return *self
                    .named_frames
                    .entry(location.lines.clone())
                    .or_insert_with(|| into.locations.intern(location));
            }
        }
        into.locations.intern(location)
    }
}

impl Info {
    fn sum_gaps(&mut self, others: Vec<Gap>) {
        let notes = self.gaps.iter().map(|gap| gap.note.clone());
        let places: HashMap<_, _> = notes.zip(0..).collect();
        for theirs in others {
            let Some(&at) = places.get(&theirs.note) else {
                self.gaps.push(theirs);
                continue;
            };
            let ours: &mut Gap = &mut self.gaps[at];
            ours.bytes = (ours.bytes.zip(theirs.bytes)).map(|(a, b)| a.saturating_add(b));
            ours.matters |= theirs.matters;
        }
    }

    /// What only the base of a difference lacks would look like growth.
    fn add_gaps_of_base(&mut self, mut gaps: Vec<Gap>) {
        let told = self.gaps.iter().map(|gap| (gap.kind, gap.matters));
        let told: hashbrown::HashSet<_> = told.collect();
        gaps.retain(|gap| {
            !told.contains(&(gap.kind, true)) && !told.contains(&(gap.kind, gap.matters))
        });
        for gap in &mut gaps {
            gap.note.insert_str(0, "the earlier profile: ");
        }
        self.gaps.extend(gaps);
    }

    fn merge(&mut self, other: &Self) {
        self.time = self.time.max(other.time);
        self.duration = self.duration.max(other.duration);
        self.peak_time = self.peak_time.max(other.peak_time);
        self.sampling_since = self.sampling_since.max(other.sampling_since);
        self.sample_rate = self.sample_rate.max(other.sample_rate);
        self.is_diff |= other.is_diff;
        (self.accounts, self.origin) = (None, None);
        self.inherit_marks(other);
        // Budgets are judged by these, so a sum that lacks a term must not pass for the whole.
        let mut partial = vec!["rss", "peak_rss", "peak_anonymous"];
        partial.retain(|name| self.total(name).is_none() || other.total(name).is_none());
        for (name, bytes) in &other.totals {
            match self.totals.iter_mut().find(|total| total.0 == *name) {
                Some(total) => total.1 = total.1.saturating_add(*bytes),
                None => self.totals.push((name.clone(), *bytes)),
            }
        }
        self.totals.retain(|total| !partial.contains(&&*total.0));
        let mut known: hashbrown::HashSet<_> = self.notes.iter().cloned().collect();
        let is_new = |note: &&String| known.insert((*note).clone());
        (self.notes).extend(other.notes.iter().filter(is_new).cloned());
    }
}
