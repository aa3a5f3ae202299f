//! Finds the samples that were freed by a way that has no hook, so that none shows as a leak.
//!
//! A program may have saved a pointer to glibc's `free` before the agent came. The process finds out
//! when it is given the same address again. For the rest, the collector looks at glibc's chunks.

use std::fs::File;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jemalloc_prof_ledger::book::Block;
use jemalloc_prof_ledger::event::{Event, ProcessId};
use jemalloc_prof_ledger::survey::glibc::{Probe, probe, probe_cleared};

use super::tree::{Tree, lock};
use crate::channel::record::now;

/// So many samples are looked at in a process that is not known to miss frees: one that had the agent
/// from its start, and one that was attached to. They stand for 32 MiB and 2 GiB at the default rate.
const PRELOADED: usize = 64;
const ATTACHED: usize = 4096;

/// A process whose samples are glibc's objects.
pub struct Suspect {
    pub id: ProcessId,
    pub memory: Arc<File>,
    pub is_attached: bool,
    /// Whether it has been found to miss frees.
    pub is_known: bool,
}

/// The ids of those that are gone.
fn freed(suspect: &Suspect, tree: &Mutex<Tree>, most: usize) -> Vec<u64> {
    let blocks = lock(tree).book.copy_blocks(suspect.id, most);
    let is_freed = |it: &Block| {
        let look = if it.is_cleared { probe_cleared } else { probe };
        look(&suspect.memory, it.address, it.usable) == Probe::Freed
    };
    let mut ids: Vec<_> = (blocks
        .into_iter()
        .flatten()
        .filter(is_freed)
        .map(|it| it.id))
    .collect();
    if !ids.is_empty() {
        // An ordinary free is in the ring before glibc gets the object.
        let mut tree = lock(tree);
        tree.poll();
        ids.retain(|&id| tree.book.is_live(suspect.id, id));
    }
    ids
}

/// A free that comes during a fork is told of only after that, and looks like a missed one meanwhile.
fn may_be_forking(tree: &Tree, id: ProcessId) -> bool {
    const LONGEST_FORK: Duration = Duration::from_secs(3);
    let mut members = tree.images.iter().flat_map(|image| image.members.values());
    let forked = members.find(|it| it.id == id).and_then(|it| it.last_fork);
    forked.is_some_and(|at| at.elapsed() < LONGEST_FORK)
}

/// Ends such samples in the book. The tree is not locked while memory is read. With `only_likely`,
/// processes that have had the agent from their start and have missed no free are passed over.
pub fn sweep(tree: &Mutex<Tree>, only_likely: bool) {
    let suspects = lock(tree).suspects(only_likely);
    for suspect in suspects {
        let most = if suspect.is_attached {
            ATTACHED
        } else {
            PRELOADED
        };
        if !suspect.is_known && freed(&suspect, tree, most).is_empty() {
            continue;
        }
        let ids = freed(&suspect, tree, usize::MAX);
        let mut tree = lock(tree);
        if !ids.is_empty() && !may_be_forking(&tree, suspect.id) {
            tree.misses_frees(suspect.id);
        }
        for id in ids {
            tree.enter(suspect.id, now(), Event::Free { id });
        }
    }
}
