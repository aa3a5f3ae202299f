//! Counts once the pages that several processes share.
//!
//! Only root may ask the kernel which physical page is at an address. So a page of a file or of shared
//! memory is known by its file and offset. An anonymous page that is mapped more than once is known by
//! its address within a *family*: a process, and all that have been forked from it. Siblings get the
//! same addresses for their own memory, and may each share that with children of their own. So such a
//! page of a process that has children is new, unless its parent shares one there too.

use hashbrown::HashMap;

use super::{Footprint, Pages, Process, Resident};
use crate::memory::Grow;

/// A process's place among those that are counted together.
#[derive(Clone, Copy, Debug, Default)]
pub struct Kin {
    /// The process.
    pub id: u64,
    /// The same for all processes that can have anonymous pages in common.
    pub family: u64,
    /// Its nearest ancestor among them.
    pub parent: Option<u64>,
    /// Whether any of them descends from it.
    pub has_children: bool,
    /// Whether any other is of its family.
    pub has_relatives: bool,
}

/// What a page belongs to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Space {
    Family(u64),
    Process(u64),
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

/// The shared pages that some processes have, one process after another, and parents first.
#[derive(Default)]
pub struct Tally {
    rows: HashMap<(Space, u64), Row>,
    /// The present process's number.
    turn: u32,
    kin: Kin,
}

impl Tally {
    /// Goes on to the next process.
    pub(crate) fn begin(&mut self, kin: Kin) {
        (self.turn, self.kin) = (self.turn + 1, kin);
    }

    /// Notes that the present process has these pages of a row, and returns those that an earlier
    /// one had too. With no memory to keep the row, its pages count again.
    fn note(&mut self, space: Space, row: u64, pages: u64) -> u64 {
        let Some(rows) = self.rows.with_room().ok().filter(|_| pages != 0) else {
            return 0;
        };
        let row = rows.entry((space, row)).or_default();
        if row.turn != self.turn {
            (row.turn, row.earlier) = (self.turn, row.all);
        }
        row.all |= pages;
        row.earlier & pages
    }

    /// Takes a bit for each of the 64 pages from `first` on that the present process has of a file,
    /// and returns those that are repeats.
    pub(super) fn repeats_of_file(&mut self, file: u64, first: u64, pages: u64) -> u64 {
        let (row, shift) = (first / 64, first % 64);
        let both = u128::from(pages) << shift;
        let low = self.note(Space::File(file), row, both as u64);
        let high = self.note(Space::File(file), row + 1, (both >> 64) as u64);
        ((u128::from(high) << 64 | u128::from(low)) >> shift) as u64
    }

    /// The same for a row of anonymous pages that are mapped more than once.
    pub(super) fn repeats(&mut self, row: u64, pages: u64) -> u64 {
        let in_family = self.note(Space::Family(self.kin.family), row, pages);
        if !self.kin.has_children {
            return in_family;
        }
        self.note(Space::Process(self.kin.id), row, pages);
        self.kin.parent.map_or(in_family, |parent| {
            (self.rows.get(&(Space::Process(parent), row))).map_or(0, |it| it.all & pages)
        })
    }

    /// What one more process adds to those before it, given its `whole` footprint. It reads the
    /// page map a little at a time, so the process is never held up. If it may not, all counts.
    pub fn add(&mut self, process: &Process, kin: Kin, whole: Footprint) -> Footprint {
        self.begin(kin);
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
