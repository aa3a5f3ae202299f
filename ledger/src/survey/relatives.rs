//! What a survey of several processes keeps from one to the next.

use hashbrown::{HashMap, HashSet};

use super::samples::Sample;
use crate::error::Result;
use crate::event::ProcessId;
use crate::memory::Grow;
use crate::process::Tally;

/// A process and its ancestors, each with the event before which the process has that one's objects.
#[derive(Clone, Default)]
pub struct Lineage(pub(crate) Vec<(ProcessId, u64)>);

impl Lineage {
    /// The same for all processes that can have anonymous pages in common.
    pub fn family(&self) -> u64 {
        self.0.last().map_or(0, |first| first.0)
    }

    /// The two have in common the objects from before this event.
    fn parted_from(&self, other: &Self) -> u64 {
        let mut pairs = self.0.iter().rev().zip(other.0.iter().rev());
        let common = pairs.by_ref().take_while(|(a, b)| a.0 == b.0).last();
        common.map_or(0, |(a, b)| a.1.min(b.1))
    }
}

#[derive(Default)]
pub(super) struct Relatives {
    pub tally: Tally,
    /// That of the process whose turn it is.
    lineage: Lineage,
    /// The processes that others descend from.
    parents: HashSet<ProcessId>,
    /// Samples that count for earlier processes, and that later ones may have too.
    bequests: Vec<(Lineage, Vec<Sample>)>,
    /// By family: the most untouched bytes that any of its processes has had.
    untouched: HashMap<u64, u64>,
}

impl Relatives {
    pub fn new<'a>(all: impl Iterator<Item = &'a Lineage>) -> Self {
        let ancestors = all.flat_map(|lineage| lineage.0.iter().skip(1));
        Self {
            parents: ancestors.map(|it| it.0).collect(),
            ..Self::default()
        }
    }

    pub fn begin(&mut self, lineage: &Lineage) {
        self.tally.begin(lineage.family());
        self.lineage = lineage.clone();
    }

    /// The samples that the present process has from a fork, and that count for an earlier one.
    pub fn inherited(&self) -> Result<Vec<Sample>> {
        let mut all = Vec::new();
        for (holder, samples) in &self.bequests {
            let parted = self.lineage.parted_from(holder);
            for sample in samples.iter().filter(|it| it.serial < parted) {
                all.with_room()?.push(*sample);
            }
        }
        all.sort_unstable_by_key(|sample| sample.proxy);
        Ok(all)
    }

    /// Keeps those of the present process's samples that a later one may have.
    pub fn bequeath(&mut self, mut samples: Vec<Sample>) {
        let is_parent = (self.lineage.0.first()).is_some_and(|it| self.parents.contains(&it.0));
        let forked = self.lineage.0.get(1).map_or(0, |parent| parent.1);
        samples.retain(|it| it.proxy != 0 && (is_parent || it.serial < forked));
        if !samples.is_empty() {
            self.bequests.push((self.lineage.clone(), samples));
        }
    }

    /// What the present process's untouched bytes add to its family's, whose objects it also has.
    pub fn more_untouched(&mut self, bytes: u64) -> u64 {
        let most = self.untouched.entry(self.lineage.family()).or_default();
        bytes.saturating_sub(std::mem::replace(most, bytes.max(*most)))
    }
}
