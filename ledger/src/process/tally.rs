//! Counts once the pages that several processes share.
//!
//! Only root may ask the kernel which physical page is at an address. So a page of a file or of shared
//! memory is known by its file and offset. An anonymous page that is mapped more than once is known by
//! its address within a *family*: a process, and all that have been forked from it.

use hashbrown::HashMap;

use super::{Footprint, Pages, Process, Resident};
use crate::memory::Grow;

/// What a page belongs to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Space {
    Family(u64),
    File(u64),
}

/// A bit for each of 64 pages in a row.
#[derive(Clone, Copy, Default)]
struct Row {
    /// The last process that had any of them.
    turn: u32,
    /// The pages of the processes before that one, and those of them all.
    earlier: u64,
    all: u64,
}

/// The shared pages that some processes have, one process after another.
#[derive(Default)]
pub struct Tally {
    rows: HashMap<(Space, u64), Row>,
    /// The row of the latest page, which is newer than that in `rows`. Pages come in runs.
    open: Option<((Space, u64), Row)>,
    /// The present process's number, and its family.
    turn: u32,
    pub(super) family: u64,
}

impl Tally {
    /// Goes on to the next process.
    pub(crate) fn begin(&mut self, family: u64) {
        (self.turn, self.family) = (self.turn + 1, family);
    }

    /// Notes that the present process has a page, and returns whether an earlier one had it too.
    pub(super) fn is_repeat(&mut self, space: Space, page: u64) -> bool {
        let (key, bit) = ((space, page / 64), 1 << (page % 64));
        let row = match &mut self.open {
            Some((open, row)) if *open == key => row,
            open => {
                // With no memory to keep a row, its pages count again.
                if let (Some((key, row)), Ok(rows)) = (*open, self.rows.with_room()) {
                    rows.insert(key, row);
                }
                let row = self.rows.get(&key).copied().unwrap_or_default();
                &mut open.insert((key, row)).1
            }
        };
        if row.turn != self.turn {
            (row.turn, row.earlier) = (self.turn, row.all);
        }
        row.all |= bit;
        row.earlier & bit != 0
    }

    /// What one more process adds to those before it, given its `whole` footprint. It reads the
    /// page map a little at a time, so the process is never held up. If it may not, all counts.
    pub fn add(&mut self, process: &Process, family: u64, whole: Footprint) -> Footprint {
        self.begin(family);
        let Ok(mut pages) = Pages::open(process) else {
            return whole;
        };
        let mut all = Resident::default();
        for line in process.mappings().into_iter().filter(|it| it.is_accessible) {
            let found = pages.resident(line.range, line.backing, Some(self));
            all += found.unwrap_or_default();
        }
        all.without_repeats(whole)
    }
}
