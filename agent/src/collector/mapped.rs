//! Measures the mappings of the tree's processes from outside.

use jemalloc_prof_ledger::Result;
use jemalloc_prof_ledger::mapped::{Measured, Space, Subject};
use jemalloc_prof_ledger::process::Process;
use jemalloc_prof_ledger::survey::Lineage;

use super::census::Target;
use super::tree::Tree;
use crate::channel::record::now;

/// What each of these processes has mapped.
pub fn spaces(tree: &Tree, targets: &[(Target, Lineage)]) -> Vec<Space> {
    targets.iter().map(|it| tree.book.space(it.0.id)).collect()
}

/// This takes long, so the tree must not be locked meanwhile.
pub fn measure(targets: &[(Target, Lineage)], spaces: &[Space]) -> Result<Measured> {
    let subjects = targets.iter().zip(spaces);
    let subjects = subjects.map(|((target, lineage), space)| Subject {
        process: Process::of(target.pid),
        memory: target.memory.clone(),
        identity: &target.identity,
        kin: lineage.kin,
        space,
    });
    Measured::take(&subjects.collect::<Vec<_>>(), now())
}
