//! What the pages of sampled objects say: which were never touched, and which are copies.

use jemalloc_profile::{Counts, Estimate};

use super::samples::Sample;
use super::walk::Walk;
use crate::error::Result;
use crate::event::Kind;
use crate::memory::Grow;

/// A smaller object is taken to be resident.
const LARGE: u64 = 32 << 10;
/// So is one that lacks under this share.
const SLACK: f64 = 0.05;

/// What to take off the counts of the objects that are partly untouched, to leave what is resident.
/// `real` is [the share](crate::process::Resident::real) of shared pages that count.
pub(super) fn untouched(
    walk: &mut Walk,
    samples: &[Sample],
    real: f64,
) -> Result<Vec<(u64, Counts)>> {
    let mut found = Vec::new();
    for sample in samples
        .iter()
        .filter(|it| it.size >= LARGE && it.proxy != 0)
    {
        let (pages, size, weight) = (walk.object(sample)?, sample.size as f64, sample.weight);
        let resident = pages.counted(real) + pages.again(real);
        if size - resident > SLACK * size {
            let variance = weight * (weight - 1.0).max(0.0) * (size.powi(2) - resident.powi(2));
            let bytes = Estimate::new(weight * (size - resident), variance);
            let counts = Counts::inuse(Estimate::default(), bytes, 0);
            found.with_room()?.push((sample.stack, counts));
        }
    }
    Ok(found)
}

/// Estimated bytes of objects that a process has from a fork, in pages that it no longer shares with
/// the process that they count for.
#[derive(Default)]
pub(super) struct Copies {
    pub in_heap: f64,
    pub in_pools: f64,
}

pub(super) fn copies(walk: &mut Walk, inherited: &[Sample], real: f64) -> Result<Copies> {
    let mut copies = Copies::default();
    for sample in inherited {
        *match sample.kind {
            Kind::Heap => &mut copies.in_heap,
            Kind::Pooled => &mut copies.in_pools,
        } += sample.weight * walk.object(sample)?.counted(real);
    }
    Ok(copies)
}
