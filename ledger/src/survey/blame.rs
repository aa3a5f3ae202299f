//! Blames the holes in slabs on the stacks whose objects pin them.
//!
//! Each object in a slab has an equal share of its holes, and a sample has that share for each
//! object that it stands for. Slabs of one size class and of like occupancy form a group, whose
//! holes are known exactly. Scaling its samples to that total removes most of the sampling error.
//!
//! Large objects of one size form a group too, whose holes are their padding.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use jemalloc_profile::{Counts, Estimate};

use super::census::Extent;
use super::samples::Sample;
use crate::error::Result;
use crate::event::Kind;
use crate::memory::Grow;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct GroupId {
    object_size: u64,
    /// The octave of the number of objects in a slab.
    occupancy: u32,
}

impl GroupId {
    fn of_large(object_size: u64) -> Self {
        let occupancy = u32::MAX;
        Self {
            object_size,
            occupancy,
        }
    }
}

/// Exact sums over slabs, and then estimates of them from samples.
#[derive(Default)]
struct Group {
    holes: f64,
    objects: f64,
    sampled: Share,
}

#[derive(Clone, Copy, Default)]
struct Share {
    holes: Estimate,
    objects: Estimate,
    samples: u64,
}

impl Share {
    fn add(&mut self, weight: f64, holes_each: f64) {
        let variance = weight * (weight - 1.0).max(0.0);
        self.holes += Estimate::new(weight * holes_each, variance * holes_each.powi(2));
        self.objects += Estimate::new(weight, variance);
        self.samples += 1;
    }
}

impl Group {
    /// What the holes of a stack's `share` come to.
    fn scaled(&self, share: Share) -> Estimate {
        let (all, samples) = (self.sampled, self.sampled.samples as f64);
        let weight = all.objects.value / samples;
        let error = (self.objects * (weight - 1.0).max(0.0)).sqrt();
        // Then many of its objects had no chance to be sampled, and their holes are not this stack's.
        let is_partial = all.objects.value < self.objects - 4.0 * error - 0.5;
        if is_partial && all.holes.value <= self.holes {
            return share.holes;
        }
        // A stack that has all of a group's samples is in little doubt, unless they are few.
        let doubt = 1.0 - share.holes.value / all.holes.value * samples / (samples + 2.0);
        let scale = self.holes / all.holes.value;
        Estimate::new(
            share.holes.value * scale,
            share.holes.variance * scale * scale * doubt,
        )
    }
}

pub(super) struct Blame<'a> {
    all: &'a [Sample],
    /// The samples that lie beyond the slabs seen so far, by their proxies.
    ahead: &'a [Sample],
    groups: BTreeMap<GroupId, Group>,
    /// By a stack's number.
    shares: HashMap<(u64, GroupId), Share>,
}

impl<'a> Blame<'a> {
    /// The samples must be in the order of their proxies.
    pub fn new(samples: &'a [Sample]) -> Self {
        Self {
            all: samples,
            ahead: samples,
            groups: BTreeMap::new(),
            shares: HashMap::new(),
        }
    }

    /// Takes in a slab with this many resident bytes of holes. They must come in rising order.
    pub fn slab(&mut self, slab: &Extent, holes: f64) -> Result<()> {
        if slab.objects == 0 || holes <= 0.0 {
            return Ok(());
        }
        let id = GroupId {
            object_size: slab.object_size,
            occupancy: slab.objects.ilog2(),
        };
        let group = self.groups.entry(id).or_default();
        group.holes += holes;
        group.objects += f64::from(slab.objects);
        while let Some((sample, rest)) = self.ahead.split_first()
            && sample.proxy < slab.range.end
        {
            self.ahead = rest;
            // The sample may have been freed since, and its slab with it.
            if sample.proxy >= slab.range.start && sample.size == slab.object_size {
                let holes_each = holes / f64::from(slab.objects);
                group.sampled.add(sample.weight, holes_each);
                let share = self.shares.with_room()?.entry((sample.stack, id));
                share.or_default().add(sample.weight, holes_each);
            }
        }
        Ok(())
    }

    /// Takes in a large object with this many resident bytes of padding.
    pub fn padded(&mut self, large: &Extent, padding: f64) {
        if padding > 0.0 {
            let group = self
                .groups
                .entry(GroupId::of_large(large.object_size))
                .or_default();
            group.holes += padding;
            group.objects += 1.0;
        }
    }

    /// Holes by a stack's number, with the objects that pin them. A stack can come several times.
    pub fn finish(mut self) -> Result<impl Iterator<Item = (u64, Counts)> + use<>> {
        for sample in self.all.iter().filter(|it| it.kind == Kind::Heap) {
            let id = GroupId::of_large(sample.size);
            if let Some(group) = self.groups.get_mut(&id) {
                let each = group.holes / group.objects;
                group.sampled.add(sample.weight, each);
                let share = self.shares.with_room()?.entry((sample.stack, id));
                share.or_default().add(sample.weight, each);
            }
        }
        let groups = self.groups;
        Ok(self.shares.into_iter().map(move |((stack, id), share)| {
            let holes = groups[&id].scaled(share);
            (stack, Counts::inuse(share.objects, holes, share.samples))
        }))
    }
}
