//! Filters, and changes to labels.

use std::collections::BTreeSet;

use hashbrown::HashMap;

use super::profile::{Labels, Location, NAMED_FRAMES, Profile, Site, Thread};
use super::sample::Sample;
use super::storage::Stacks;
use super::timeline::Timeline;

/// The placeholder for frames that were left out to save room.
pub(crate) const SMALLER_STACKS: &str = "[smaller stacks]";
/// The placeholder for a stack with no frames.
pub(crate) const NO_STACK: &str = "[no stack]";

impl Thread {
    pub(crate) fn label(&self) -> String {
        if self.name.is_empty() {
            self.id.to_string()
        } else {
            self.name.clone()
        }
    }
}

impl Profile {
    /// Keeps the samples for which `keep` is true.
    pub fn retain(&mut self, keep: impl FnMut(Sample<'_>) -> bool) {
        let mut kept = self.samples().map(keep).collect::<Vec<_>>().into_iter();
        (self.details, self.at_peak) = Default::default();
        self.timeline = Timeline::default();
        self.records.edit().retain(|_| kept.next() == Some(true));
    }

    /// Keeps the samples, and the timeline's rows, whose labels pass.
    #[cfg(feature = "internal")]
    pub(crate) fn retain_by_labels(&mut self, keep: impl FnMut(&Labels) -> bool) {
        let passes: Vec<_> = self.labels.iter().map(keep).collect();
        self.retain_sites(|_, site| passes[site.labels as usize]);
    }

    fn retain_sites(&mut self, keep: impl Fn(&Stacks, &Site) -> bool) {
        (self.details, self.at_peak) = Default::default();
        (self.records.edit()).retain(|record| keep(&self.stacks, &record.site));
        self.timeline.retain(|site| keep(&self.stacks, site));
    }

    /// Keeps the samples that have a frame whose [name](crate::Frame::name) matches.
    pub fn focus(&mut self, matches: impl FnMut(&str) -> bool) {
        self.retain_by_frame(matches, true);
    }

    /// Drops the samples that have a frame whose [name](crate::Frame::name) matches.
    pub fn ignore(&mut self, matches: impl FnMut(&str) -> bool) {
        self.retain_by_frame(matches, false);
    }

    fn retain_by_frame(&mut self, mut matches: impl FnMut(&str) -> bool, wanted: bool) {
        let hits: Vec<_> = self
            .locations
            .iter()
            .map(|location| self.frames_at(location).any(|frame| matches(&frame.name())))
            .collect();
        self.retain_sites(|stacks, site| {
            stacks.get(site.stack).iter().any(|&at| hits[at as usize]) == wanted
        });
    }

    /// The keys of all samples' labels, sorted.
    pub fn label_keys(&self) -> Vec<String> {
        let keys: BTreeSet<_> = self
            .samples()
            .flat_map(|sample| sample.labels())
            .map(|label| label.0)
            .collect();
        keys.into_iter().map(str::to_owned).collect()
    }

    /// Gives every sample this label, in place of any that has its key. An empty value removes the label.
    pub fn set_label(&mut self, key: &str, value: &str) {
        let mut known = HashMap::new();
        self.move_samples(|profile, site| {
            let labels = *known
                .entry(site.labels)
                .or_insert_with(|| profile.labels_with(site.labels, key, value));
            Site { labels, ..site }
        });
    }

    /// Turns threads into the label `thread`, whose value is the thread's name, or else its number.
    /// Formats other than pprof can then draw them with [`labels_as_frames`](Self::labels_as_frames).
    pub fn threads_as_labels(&mut self) {
        // Totals have no thread, so they no longer go with the live samples.
        self.info.origin = None;
        let mut known = HashMap::new();
        self.move_samples(|profile, site| {
            let Some(thread) = site.thread else {
                return site;
            };
            let labels = *known.entry((site.labels, thread)).or_insert_with(|| {
                let name = profile.threads[thread as usize].label();
                profile.labels_with(site.labels, "thread", &name)
            });
            Site {
                labels,
                thread: None,
                ..site
            }
        });
    }

    /// Turns the labels with these keys into frames such as `tenant=acme` at the root of each stack,
    /// the first key outermost. This is for flame graphs, and for viewers that drop labels, as Parca does.
    pub fn labels_as_frames(&mut self, keys: &[impl AsRef<str>]) {
        // Of a key that is given twice, the first place counts.
        let places = keys.iter().map(AsRef::as_ref).enumerate().rev();
        let places: HashMap<_, _> = places.map(|(place, key)| (key, place)).collect();
        let mut known = HashMap::new();
        let mut stack = Vec::new();
        self.move_samples(|profile, site| {
            let (labels, roots) = known.entry(site.labels).or_insert_with(|| {
                let labels = profile.labels[site.labels as usize].iter().cloned();
                let (mut moved, rest): (Labels, Labels) =
                    labels.partition(|label| places.contains_key(label.0.as_str()));
                moved.sort_by_key(|label| places[label.0.as_str()]);
                let root = |(key, value): &(_, _)| profile.placeholder(&format!("{key}={value}"));
                let roots: Vec<_> = moved.iter().rev().map(root).collect();
                (profile.labels.intern(rest), roots)
            });
            stack.clear();
            stack.extend_from_slice(profile.stacks.get(site.stack));
            stack.extend_from_slice(roots);
            Site {
                stack: profile.stacks.intern(&stack),
                labels: *labels,
                ..site
            }
        });
    }

    pub(crate) fn labels_with(&mut self, labels: u32, key: &str, value: &str) -> u32 {
        let mut labels = self.labels[labels as usize].clone();
        labels.push((key.to_owned(), value.to_owned()));
        self.intern_labels(labels)
    }

    pub(crate) fn move_samples(&mut self, mut destination: impl FnMut(&mut Self, Site) -> Site) {
        for record in std::mem::take(self.records.edit()) {
            let site = destination(self, record.site);
            *self.counts_at(site) += record.counts;
        }
        for at in 0..self.timeline.sites.len() {
            self.timeline.sites[at] = destination(self, self.timeline.sites[at]);
        }
    }

    pub(crate) fn shorten_stacks(&mut self, shorten: impl FnMut(&[u32], &mut Vec<u32>)) {
        let ids = self.stacks.shorten(shorten);
        for site in self.sites_mut() {
            site.stack = ids[site.stack as usize];
        }
    }

    /// Gives each address that has no name the one that [`Frame::name`](crate::Frame::name) shows.
    #[cfg(feature = "internal")]
    pub(crate) fn name_by_offset(&mut self) {
        let nameless = (self.locations.iter().enumerate()).filter(|(_, it)| it.lines.is_empty());
        let name = |(at, it)| Some((at, self.frames_at(it).next()?.name().into_owned()));
        for (at, name) in nameless.filter_map(name).collect::<Vec<_>>() {
            self.locations.edit()[at].lines = self.one_line(&name, "", 0);
        }
    }

    /// A named frame that stands for something other than code, such as [`SMALLER_STACKS`].
    pub(crate) fn placeholder(&mut self, name: &str) -> u32 {
        self.named_location(name, "", 0)
    }

    /// A named frame that the process has no address for. Alloy tells stacks apart by their
    /// addresses alone, so the address is a hash of the name (FNV-1a), the same in every profile.
    pub(crate) fn named_location(&mut self, name: &str, file: &str, line: u32) -> u32 {
        let text = name.bytes().chain(file.bytes());
        let hash = text.fold(0xcbf2_9ce4_8422_2325, |hash: u64, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        });
        let half = (NAMED_FRAMES.end - NAMED_FRAMES.start) / 2;
        let address = NAMED_FRAMES.start + half + ((hash ^ u64::from(line)) << 4) % half + 8;
        let lines = self.one_line(name, file, line);
        let mapping = Some(self.named_frames_mapping());
        self.locations.intern(Location {
            mapping,
            address,
            lines,
        })
    }
}
