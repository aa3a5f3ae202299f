//! What the examples and tests of this package share.

use jemalloc_prof::{Column, Profile};

/// An object this large is sampled all but surely, and stands for itself alone.
pub const LARGE: usize = 16 << 20;

/// The names in each live stack of at least [`LARGE`] bytes, from the root to the leaf.
pub fn large_stacks(profile: &Profile) -> Vec<Vec<String>> {
    let large = profile
        .samples()
        .filter(|sample| sample.counts()[Column::InuseSpace].value >= LARGE as f64);
    let stacks = large.map(|sample| sample.frames().rev().map(|f| f.name().into()).collect());
    stacks.collect()
}
