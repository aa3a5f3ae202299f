//! The tree's timeline: the book's, with the processes' RSS beside it.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jemalloc_prof_ledger::Result;
use jemalloc_prof_ledger::process::Footprint;
use jemalloc_prof_ledger::timeline::{Resident, Span, Timeline};

use super::census;
use super::tree::{Tree, lock};

/// A process that is unseen for less than this is only between two programs.
const UNSEEN_NANOSECONDS: u64 = 1_000_000_000;

#[derive(Default)]
pub struct History(Mutex<Noted>);

#[derive(Clone, Default)]
struct Noted {
    resident: Resident,
    /// Since when a process has run unseen, if one does.
    unseen_since: Option<u64>,
    /// The last time at which one had done so for a while.
    unseen_until: Option<u64>,
    /// The latest reading.
    latest: Option<Footprint>,
}

/// What the processes that are seen take. The tree is not locked while they are read.
pub fn footprint(tree: &Mutex<Tree>) -> Option<Footprint> {
    let targets = census::targets(&lock(tree));
    census::footprint(&targets)
}

fn has_unseen(tree: &Tree) -> bool {
    tree.running().running > tree.members().count()
}

impl History {
    fn noted(&self) -> MutexGuard<'_, Noted> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes the processes' RSS, and returns how soon to do so again.
    pub fn note(&self, tree: &Mutex<Tree>) -> Duration {
        let (footprint, tree) = (footprint(tree), lock(tree));
        let (now, has_unseen) = (tree.now(), has_unseen(&tree));
        drop(tree);
        let mut noted = self.noted();
        noted.latest = footprint;
        noted.unseen_since = has_unseen.then(|| noted.unseen_since.unwrap_or(now));
        if (noted.unseen_since).is_some_and(|since| now - since >= UNSEEN_NANOSECONDS) {
            noted.unseen_until = Some(now);
        }
        // Once all have ended, later points would only push out those of the run.
        if footprint.is_some() || has_unseen {
            noted.resident.note(now, footprint);
        }
        noted.resident.pause()
    }

    /// The latest reading that was noted.
    pub fn latest(&self) -> Option<Footprint> {
        self.noted().latest
    }

    /// The timeline up to now. That of a whole run ends with its last process.
    pub fn timeline(
        &self,
        tree: &Mutex<Tree>,
        most_rows: usize,
        is_whole_run: bool,
    ) -> Result<Timeline> {
        let (footprint, mut noted) = (footprint(tree), self.noted().clone());
        let tree = lock(tree);
        let (pasts, is_attached) = (tree.book.copy_pasts()?, tree.is_attached);
        let is_running = !is_whole_run || tree.running().running > 0;
        let end = match is_running {
            true => tree.now(),
            false => noted.unseen_until.unwrap_or(0),
        };
        let span = Span {
            start: 0,
            end: end.max(tree.book.time()),
            peak: Some(tree.book.peak().time),
            is_running,
        };
        let is_unseen_now = has_unseen(&tree);
        drop(tree);

        let mut timeline = Timeline::new(span, most_rows);
        (pasts.iter()).try_for_each(|(site, past)| timeline.add(*site, past))?;
        noted.resident.note(span.end, footprint);
        timeline.set_resident(&noted.resident);
        // A run is judged up to where it began to tidy up, which may be a quarter before its end.
        let is_lately = |until: u64| is_whole_run && until >= span.end / 4 * 3;
        timeline.axis.has_unseen = is_unseen_now || noted.unseen_until.is_some_and(is_lately);
        timeline.axis.is_attached = is_attached;
        Ok(timeline)
    }
}
