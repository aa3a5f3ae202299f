//! Each view's samples, copied out of the ledger.

use std::collections::HashMap;
use std::sync::Arc;

use jemalloc_prof::Result;
use jemalloc_prof::internal::why::{Effort, Sample, Samples};
use jemalloc_prof::jemalloc_profile::Counts;
use jemalloc_prof::jemalloc_profile::internal::why::Evidence;

use super::sums::Sums;
use super::{Identity, Ledger, Object, ProcessId, Site, SiteId, ViewLabels, age, churn_labels};

/// Shorter lives say nothing of what grows.
const SHORTEST_LIFE_NANOSECONDS: u64 = 16_000_000;

/// One sample of a profile.
#[derive(Clone)]
pub struct Row {
    pub process: Arc<Identity>,
    pub frames: Arc<[u64]>,
    pub labels: ViewLabels,
    pub mark: Option<Evidence>,
    pub counts: Counts,
}

/// What a survey needs. The keys are those of sites.
#[derive(Default)]
pub struct Details {
    pub samples: HashMap<ProcessId, Samples>,
    /// Each site's longest lives, in nanoseconds.
    pub lives: Vec<(u64, u64)>,
    /// An empty row for each site.
    pub sites: HashMap<u64, Row>,
}

impl Site {
    fn row(&self, labels: ViewLabels, counts: Counts) -> Row {
        Row {
            process: self.process.clone(),
            frames: self.frames.clone(),
            labels,
            mark: None,
            counts,
        }
    }
}

impl Ledger {
    /// What is live and what has been allocated. With `unfreed`, what was live when its process
    /// ended counts as live.
    pub fn heap(&self, unfreed: bool) -> Vec<Row> {
        let row = |site: &Site| {
            let left = site
                .unfreed
                .iter()
                .filter(|_| unfreed)
                .map(|(_, sums)| sums);
            let live: Counts = left
                .chain([&site.live])
                .map(|sums| sums.counts(Counts::inuse))
                .sum();
            site.row([None; 2], site.total.counts(Counts::alloc) + live)
        };
        self.sites.values().map(row).collect()
    }

    pub fn peak(&self) -> Vec<Row> {
        let held = self
            .sites
            .values()
            .map(|site| (site, site.at_peak(self.peak_generation)));
        let held = held.filter(|(_, sums)| !sums.is_empty());
        (held.map(|(site, sums)| site.row([None; 2], sums.counts(Counts::inuse)))).collect()
    }

    /// The live objects that were allocated within `born`, summed by site and by their `labels`.
    fn live_objects(
        &self,
        born: std::ops::RangeInclusive<u64>,
        labels: impl Fn(&Object) -> ViewLabels,
    ) -> HashMap<(SiteId, ViewLabels), Sums> {
        let mut sums = HashMap::<_, Sums>::new();
        let objects = self
            .processes
            .values()
            .flat_map(|process| process.objects.values());
        for object in objects.filter(|object| born.contains(&object.time)) {
            (sums.entry((object.site, labels(object))).or_default()).count(object.amount(), 1.0);
        }
        sums
    }

    /// What is live, by age. `unfreed` is as for [`heap`](Self::heap).
    pub fn leaks(&self, born: std::ops::RangeInclusive<u64>, now: u64, unfreed: bool) -> Vec<Row> {
        let mut sums = self.live_objects(born, |object| [Some(("age", age(object, now))), None]);
        for (&id, site) in self.sites.iter().filter(|_| unfreed) {
            for (age, left) in &site.unfreed {
                (sums.entry((id, [Some(("age", age)), None])).or_default()).add(left);
            }
        }
        let row = |((id, labels), sums): (_, Sums)| {
            self.sites[&id].row(labels, sums.counts(Counts::inuse))
        };
        sums.into_iter().map(row).collect()
    }

    pub fn details(&self, effort: Effort, now: u64) -> Result<Details> {
        let mut details = Details::default();
        for object in self.processes.values().flat_map(|it| it.objects.values()) {
            let samples = details.samples.entry(object.holder);
            let samples = samples.or_insert_with(|| effort.samples(self.processes.len()));
            samples.push(Sample {
                key: object.site,
                size: object.size,
                weight: object.weight,
                age: Sample::age_between(object.time, now),
                proxy: object.proxy,
            })?;
        }
        for (&id, site) in &self.sites {
            let lives = site.lives.iter();
            let lives = lives.filter(|&&life| life >= SHORTEST_LIFE_NANOSECONDS);
            if lives.clone().count() > 0 || !site.live.is_empty() {
                details.lives.extend(lives.map(|&life| (id, life)));
                (details.sites).insert(id, site.row([None; 2], Counts::default()));
            }
        }
        Ok(details)
    }

    pub fn churn(&self, window: u64) -> Vec<Row> {
        let window = &self.windows[&window];
        let live = self.live_objects(window.start..=u64::MAX, |object| {
            churn_labels(object, "live")
        });
        let live = live
            .iter()
            .map(|(key, sums)| (key, sums.counts(Counts::alloc) + sums.counts(Counts::inuse)));
        let freed = window
            .freed
            .iter()
            .map(|(key, sums)| (key, sums.counts(Counts::alloc)));
        let row = |(&(id, labels), counts)| self.sites[&id].row(labels, counts);
        live.chain(freed).map(row).collect()
    }
}
