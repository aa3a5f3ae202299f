//! Measures the mappings of the tree's processes from outside.

use jemalloc_prof_ledger::Result;
use jemalloc_prof_ledger::mapped::{Measured, Space, Tally};
use jemalloc_prof_ledger::process::Process;

use super::census::Target;
use super::tree::Tree;
use crate::channel::record::now;

/// What each process that `/proc` shows has mapped.
pub fn copy(tree: &Tree) -> Vec<(Target, Space)> {
    let mut targets = tree.targets();
    // What relatives share counts for the oldest.
    targets.sort_by_key(|target| target.id);
    let with_space = |target: Target| {
        let space = tree.book.space(target.id);
        (target, space)
    };
    targets.into_iter().map(with_space).collect()
}

/// This takes long, so the tree must not be locked meanwhile.
pub fn measure(spaces: &[(Target, Space)]) -> Result<Measured> {
    let mut tally = Tally::new(now());
    for (target, space) in spaces {
        let process = Process::of(target.pid);
        tally.add(&process, target.memory.clone(), &target.identity, space)?;
    }
    Ok(tally.finish())
}
