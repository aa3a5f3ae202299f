//! What each stack held over the life of its process.

use super::profile::{Profile, Site};

/// The points of a timeline, and what is known at each of the process as a whole. It is saved as it
/// stands here. Each list is as long as `times`.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Axis {
    /// Nanoseconds since sampling began. They rise, and the last is the timeline's end.
    #[prost(uint64, repeated, tag = "1")]
    pub times: Vec<u64>,
    /// The point that is there because the heap was largest then. The others are at fixed times.
    #[prost(uint32, optional, tag = "2")]
    pub peak: Option<u32>,
    /// The live bytes of all stacks, also of those that a filter has since left out.
    #[prost(uint64, repeated, tag = "3")]
    pub heap: Vec<u64>,
    /// The bytes of RSS and of swap that belong to no file, or 0 where nobody noted them.
    #[prost(uint64, repeated, tag = "4")]
    pub anonymous: Vec<u64>,
    /// The rest of RSS.
    #[prost(uint64, repeated, tag = "5")]
    pub files: Vec<u64>,
    /// The cgroup's limit.
    #[prost(uint64, optional, tag = "6")]
    pub limit: Option<u64>,
    /// Whether the run is over, so that the last points may show the program tidying up.
    #[prost(bool, tag = "7")]
    pub has_ended: bool,
    /// Whether a process runs that is in none of these figures.
    #[prost(bool, tag = "8")]
    pub has_unseen: bool,
    /// Whether the process had objects before sampling began, whose frees are in no row.
    #[prost(bool, tag = "9")]
    pub is_attached: bool,
}

impl Axis {
    /// Far more than any source has.
    const MOST_POINTS: usize = 256;

    /// The most memory that its points allow for, in and beside the heap. `None` if it has no points.
    pub fn most_memory(&self) -> Option<u64> {
        let anonymous = self.heap.iter().chain(&self.anonymous).max()?;
        Some(anonymous.saturating_add(*self.files.iter().max()?))
    }

    /// Whether one that was read from a file keeps the promises above.
    pub(crate) fn is_valid(&self) -> bool {
        let len = self.times.len();
        (1..=Self::MOST_POINTS).contains(&len)
            && self.times.is_sorted_by(|a, b| a < b)
            && [&self.heap, &self.anonymous, &self.files].map(Vec::len) == [len; 3]
            && self.peak.is_none_or(|peak| (peak as usize) < len - 1)
    }
}

/// An axis, and a *row* for each stack: its live bytes at each point.
#[derive(Clone, Default)]
pub(crate) struct Timeline {
    /// It has no points if the profile has no timeline.
    pub axis: Axis,
    /// Each row's stack and labels. Several may have the same.
    pub sites: Vec<Site>,
    /// The rows, end to end.
    pub bytes: Vec<f32>,
}

impl Timeline {
    pub fn is_empty(&self) -> bool {
        self.axis.times.is_empty()
    }

    pub fn row(&self, at: u32) -> &[f32] {
        let len = self.axis.times.len();
        &self.bytes[at as usize * len..][..len]
    }

    /// The sum of some rows.
    pub fn sum(&self, rows: impl IntoIterator<Item = u32>) -> Vec<f64> {
        let mut sums = vec![0.0; self.axis.times.len()];
        for at in rows {
            (sums.iter_mut().zip(self.row(at))).for_each(|(sum, &bytes)| *sum += f64::from(bytes));
        }
        sums
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Site) -> bool) {
        let (len, mut kept) = (self.axis.times.len(), 0);
        for at in 0..self.sites.len() {
            if keep(&self.sites[at]) {
                self.sites[kept] = self.sites[at];
                self.bytes.copy_within(at * len..(at + 1) * len, kept * len);
                kept += 1;
            }
        }
        self.sites.truncate(kept);
        self.bytes.truncate(kept * len);
    }

    /// The bytes that it takes.
    pub fn size(&self) -> usize {
        size_of_val(&self.sites[..]) + size_of_val(&self.bytes[..])
    }
}

/// The axis of a profile's timeline, which has no points if there is none.
pub fn axis(profile: &mut Profile) -> &mut Axis {
    &mut profile.timeline.axis
}

/// The same to read. A profile that was saved with one node's details has its timeline in those.
pub fn run_axis(profile: &Profile) -> &Axis {
    match &profile.details[..] {
        [only] if profile.timeline.is_empty() => &only.profile.timeline.axis,
        _ => &profile.timeline.axis,
    }
}

/// Gives `profile` the timeline of `other`, which is of the same process.
pub fn adopt(profile: &mut Profile, other: &Profile) {
    let sites = profile.import_sites(other, other.timeline.sites.iter().copied());
    profile.timeline = Timeline {
        sites,
        ..other.timeline.clone()
    };
}
