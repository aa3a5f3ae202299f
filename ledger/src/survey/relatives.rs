//! What a survey of several processes keeps from one to the next.

use hashbrown::{HashMap, HashSet};

use super::samples::Sample;
use crate::error::Result;
use crate::event::ProcessId;
use crate::memory::Grow;
use crate::process::{Kin, Tally};

/// A process and its ancestors, each with the event before which the process has that one's objects.
#[derive(Clone, Default)]
pub struct Lineage {
    chain: Vec<(ProcessId, u64)>,
    /// It is complete once the lineage has been [related](Self::relate) to the others.
    pub kin: Kin,
}

impl Lineage {
    pub(crate) fn new(chain: Vec<(ProcessId, u64)>) -> Self {
        let id = |link: Option<&(ProcessId, u64)>| link.map_or(0, |it| it.0);
        let kin = Kin {
            id: id(chain.first()),
            family: id(chain.last()),
            ..Kin::default()
        };
        Self { chain, kin }
    }

    fn ancestors(&self) -> impl Iterator<Item = ProcessId> {
        self.chain.iter().skip(1).map(|it| it.0)
    }

    /// Gives each its place among the processes that are counted together.
    pub fn relate(all: &mut [Self]) {
        let present: HashSet<_> = all.iter().map(|it| it.kin.id).collect();
        let parents: HashSet<_> = all.iter().flat_map(Self::ancestors).collect();
        let mut sizes = HashMap::<_, usize>::new();
        (all.iter()).for_each(|it| *sizes.entry(it.kin.family).or_default() += 1);
        for it in all {
            let parent = it.ancestors().find(|id| present.contains(id));
            (it.kin.parent, it.kin.has_children) = (parent, parents.contains(&it.kin.id));
            it.kin.has_relatives = sizes[&it.kin.family] > 1;
        }
    }

    /// The two have in common the objects from before this event.
    fn parted_from(&self, other: &Self) -> u64 {
        let mut pairs = self.chain.iter().rev().zip(other.chain.iter().rev());
        let common = pairs.by_ref().take_while(|(a, b)| a.0 == b.0).last();
        common.map_or(0, |(a, b)| a.1.min(b.1))
    }
}

#[derive(Default)]
pub(super) struct Relatives {
    pub tally: Tally,
    /// That of the process whose turn it is.
    lineage: Lineage,
    /// Samples that count for earlier processes, and that later ones may have too.
    bequests: Vec<(Lineage, Vec<Sample>)>,
    /// By family: the most untouched bytes that any of its processes has had.
    untouched: HashMap<u64, u64>,
}

impl Relatives {
    /// Whether the present process can share anonymous pages with another.
    pub fn may_share(&self) -> bool {
        self.lineage.kin.has_relatives
    }

    pub fn begin(&mut self, lineage: &Lineage) {
        self.tally.begin(lineage.kin);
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
        let is_parent = self.lineage.kin.has_children;
        let forked = self.lineage.chain.get(1).map_or(0, |parent| parent.1);
        samples.retain(|it| it.proxy != 0 && (is_parent || it.serial < forked));
        if !samples.is_empty() {
            self.bequests.push((self.lineage.clone(), samples));
        }
    }

    /// What the present process's untouched bytes add to its family's, whose objects it also has.
    pub fn more_untouched(&mut self, bytes: u64) -> u64 {
        let most = self.untouched.entry(self.lineage.kin.family).or_default();
        bytes.saturating_sub(std::mem::replace(most, bytes.max(*most)))
    }
}
