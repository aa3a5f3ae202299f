//! The error of a change in one process's live memory.
//!
//! A sample that is live in both profiles is the same sample, and cancels exactly. So the change has
//! the variance of the samples that came, plus that of those that went. With `then` and `now` for
//! the two profiles' variances, what went is `then - (now - came)`, and only `came` is needed.
//!
//! Two things can tell of it. The later profile may have *markers*: samples with the label [`KEPT`],
//! whose values are 0 and whose variances are `now - came`, so that a missing one only widens the
//! error. And no more can have come than was allocated.

use hashbrown::HashMap;

use super::counts::{Column, Counts, Estimate};
use super::profile::{Profile, Record, Site};
use super::view::View;

/// The key of the markers' label.
const KEPT: &str = "jemalloc_prof.kept";

const LIVE: [Column; 2] = [Column::InuseObjects, Column::InuseSpace];

/// Which samples a heap profile has. It is saved as it stands here.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Origin {
    /// Names one sampler between two resets. Profiles that have the same share their samples.
    #[prost(fixed64, tag = "1")]
    pub id: u64,
    /// When the profile was taken, in nanoseconds by that sampler's clock.
    #[prost(uint64, tag = "2")]
    pub time: u64,
    /// Whether each stack's cumulative columns have all of its samples.
    #[prost(bool, tag = "3")]
    pub has_whole_totals: bool,
    /// If the profile has markers, the time before which their samples were taken.
    #[prost(uint64, optional, tag = "4")]
    pub marked_before: Option<u64>,
}

/// Where a profile's samples are from, if it is a heap profile of one sampler.
pub fn origin(profile: &Profile) -> Option<Origin> {
    let info = &profile.info;
    (info.origin).filter(|_| info.view == View::Heap && info.duration.is_none() && !info.is_diff)
}

/// Says where a profile's samples are from.
pub fn set_origin(info: &mut super::Info, origin: Option<Origin>) {
    info.origin = origin;
}

/// Gives `profile` markers. `kept` has those of its live samples that were taken before `time`.
pub fn mark_kept(profile: &mut Profile, kept: &Profile, time: u64) {
    let Some(origin) = &mut profile.info.origin else {
        return;
    };
    origin.marked_before = Some(time);
    let sites = profile.import_sites(kept, kept.records.iter().map(|it| it.site));
    let mut marked = HashMap::new();
    for (site, record) in sites.into_iter().zip(kept.records.iter()) {
        let labels = *(marked.entry(site.labels))
            .or_insert_with(|| profile.labels_with(site.labels, KEPT, "1"));
        let [objects, bytes] = LIVE.map(|it| Estimate::new(0.0, record.counts[it].variance));
        let counts = Counts::inuse(objects, bytes, 0);
        let site = Site { labels, ..site };
        profile.records.push(Record { site, counts });
    }
}

/// What a site had in the two profiles.
#[derive(Clone, Copy, Default)]
struct Sides {
    now: Counts,
    then: Counts,
    kept: Counts,
}

impl Profile {
    /// Makes this difference's errors those of the samples that came or went, as far as is known,
    /// and removes the markers. `sites` has its site for each record of its two `terms`.
    pub(super) fn cancel_shared(&mut self, mut terms: [&Self; 2], mut sites: [Vec<Site>; 2]) {
        let time = |profile: &Self| profile.info.origin.map(|it| it.time);
        if time(terms[0]) < time(terms[1]) {
            terms.reverse();
            sites.reverse();
        }
        let [now, then] = sites;
        let marked = terms.map(|term| term.info.origin.and_then(|it| it.marked_before));
        let origins = (origin(terms[0]).zip(origin(terms[1]))).filter(|it| it.0.id == it.1.id);
        if origins.is_none() && marked == [None; 2] {
            return;
        }
        let sets = 0..self.labels.len() as u32;
        let unmarked = |at: u32| {
            let has_it = self.labels[at as usize].iter().any(|it| it.0 == KEPT);
            has_it.then(|| self.labels_with(at, KEPT, ""))
        };
        let unmarked: Vec<_> = sets.map(unmarked).collect();
        (self.records.edit()).retain(|it| unmarked[it.site.labels as usize].is_none());
        let Some((later, earlier)) = origins else {
            return;
        };

        let mut sides = HashMap::<Site, Sides>::new();
        for (site, &Record { counts, .. }) in now.into_iter().zip(terms[0].records.iter()) {
            match unmarked[site.labels as usize] {
                Some(labels) => sides.entry(Site { labels, ..site }).or_default().kept += counts,
                None => sides.entry(site).or_default().now += counts,
            }
        }
        for (site, &Record { counts, .. }) in then.into_iter().zip(terms[1].records.iter()) {
            sides.entry(site).or_default().then += counts;
        }
        // Markers have no threads.
        let has_threads = sides.keys().any(|site| site.thread.is_some());
        let has_markers = marked[0].is_some_and(|time| time <= earlier.time) && !has_threads;
        let has_totals = self.check_column(Column::AllocSpace).is_ok();
        for record in self.records.edit() {
            let of = |site| sides.get(&site).copied().unwrap_or_default();
            let thread = None;
            let (own, totals) = (
                of(record.site),
                of(Site {
                    thread,
                    ..record.site
                }),
            );
            for (live, cumulative) in LIVE.into_iter().zip(Column::CUMULATIVE) {
                let (now, then) = (own.now[live].variance, own.then[live].variance);
                let mut came = now;
                if has_markers {
                    came -= own.kept[live].variance;
                }
                if later.has_whole_totals && earlier.has_whole_totals && has_totals {
                    let [now, then] = [totals.now, totals.then].map(|it| it[cumulative].variance);
                    came = came.min(now - then);
                }
                record.counts[live].variance = (then - now + 2.0 * came).max((now - then).abs());
            }
        }
    }
}
