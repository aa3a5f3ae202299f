//! Where short records wait while the ring is backed up, and where their writers can still change them.
//!
//! It is a hash table in the ring's memory. Whoever uses a cell marks it as busy. Nobody waits for a
//! busy cell: a writer takes another way, and the reader comes back later.

use std::array;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::SLOTS;

/// A record, padded with zeros.
pub type Words = [u64; 15];

/// A record is within this many cells of its hash's.
const PROBES: usize = 24;
/// The cells of [`Part::Rest`].
const REST: usize = 256;

/// A cell's tag is 0 if it is free. Else it has these bits, then the writer's slot, and then a hash.
const BUSY: u64 = 1;
const FILLED: u64 = 2;
const SLOT_SHIFT: u32 = 2;
const HASH_SHIFT: u32 = SLOT_SHIFT + SLOTS.ilog2();

#[repr(C)]
pub(super) struct Cell {
    /// The ring's head when the record came. It follows all that is before that.
    position: AtomicU64,
    words: [AtomicU64; size_of::<Words>() / 8],
}

/// Each kind of record has cells of its own, so that none crowds out another.
#[derive(Clone, Copy)]
pub enum Part {
    Live,
    Summed,
    /// For sums that have found no room, and have given up their stacks.
    Rest,
}

/// What is to become of a record that a writer has looked at.
pub enum Change {
    None,
    Replace(Words),
    Remove,
}

/// A ring's table. Its two slices are equally long.
pub struct Overflow<'a> {
    pub(super) tags: &'a [AtomicU64],
    pub(super) cells: &'a [Cell],
    /// 0 if it is empty, or if the reader is looking. Then its pages need not be touched.
    pub(super) is_used: &'a AtomicU64,
    pub(super) head: &'a AtomicU64,
}

/// Spreads a process's key over the upper bits.
pub(super) fn hash(slot: usize, key: u64) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let once = (key ^ (slot as u64) << 48).wrapping_mul(ODD);
    (once ^ once >> 32).wrapping_mul(ODD)
}

impl Cell {
    fn read(&self) -> Words {
        array::from_fn(|at| self.words[at].load(Relaxed))
    }

    fn write(&self, words: Words) {
        (self.words.iter().zip(words)).for_each(|(place, word)| place.store(word, Relaxed));
    }
}

impl Overflow<'_> {
    /// How many cells go with a ring of so many.
    pub(super) const fn len_for(ring_cells: u64) -> usize {
        ring_cells as usize / 8 + REST
    }

    /// The tag that a key's records have, and the cells where they can be.
    fn probe(&self, part: Part, slot: usize, key: u64) -> (u64, impl Iterator<Item = usize>) {
        let half = (self.cells.len() - REST) / 2;
        let (start, len) = match part {
            Part::Live => (0, half),
            Part::Summed => (half, half),
            Part::Rest => (2 * half, REST),
        };
        let hash = hash(slot, key);
        let tag = hash >> HASH_SHIFT << HASH_SHIFT | (slot as u64) << SLOT_SHIFT | FILLED;
        let first = (hash >> 40) as usize;
        // Each part's length is a power of two.
        let places = (first..first + PROBES).map(move |at| start + (at & (len - 1)));
        (tag, places)
    }

    fn take_cell(&self, at: usize, from: u64, to: u64) -> bool {
        let tag = &self.tags[at];
        tag.load(Relaxed) == from
            && (tag.compare_exchange(from, to | BUSY, Acquire, Relaxed)).is_ok()
    }

    /// Adds a record, and returns whether there was room.
    pub fn insert(&self, part: Part, slot: usize, key: u64, words: Words) -> bool {
        let (tag, mut places) = self.probe(part, slot, key);
        let Some(at) = places.find(|&at| self.take_cell(at, 0, tag & !FILLED)) else {
            return false;
        };
        self.cells[at]
            .position
            .store(self.head.load(Acquire), Relaxed);
        self.cells[at].write(words);
        self.tags[at].store(tag, Release);
        self.is_used.swap(1, AcqRel);
        true
    }

    /// Shows `look` records that may have the key, until it changes one. Returns whether it did.
    pub fn update(
        &self,
        part: Part,
        slot: usize,
        key: u64,
        mut look: impl FnMut(&Words) -> Change,
    ) -> bool {
        if self.is_used.load(Relaxed) == 0 {
            return false;
        }
        let (tag, places) = self.probe(part, slot, key);
        places.filter(|&at| self.take_cell(at, tag, tag)).any(|at| {
            let change = look(&self.cells[at].read());
            if let Change::Replace(words) = change {
                self.cells[at].write(words);
            }
            let is_gone = matches!(change, Change::Remove);
            self.tags[at].store(if is_gone { 0 } else { tag }, Release);
            if !is_gone {
                // The reader may have passed it by.
                self.is_used.swap(1, AcqRel);
            }
            !matches!(change, Change::None)
        })
    }

    /// Takes the records that follow nothing from `unread` on, each with its position and its writer's slot.
    pub(super) fn drain(
        &self,
        unread: u64,
        has_ended: impl Fn(usize) -> bool,
        mut read: impl FnMut(u64, usize, &[u64]),
    ) {
        if self.is_used.swap(0, AcqRel) == 0 {
            return;
        }
        for (at, cell) in self.cells.iter().enumerate() {
            let tag = self.tags[at].load(Acquire);
            if tag == 0 {
                continue;
            }
            let slot = (tag >> SLOT_SHIFT) as usize % SLOTS;
            if (tag & BUSY != 0 && !has_ended(slot)) || !self.take_cell(at, tag, tag) {
                self.is_used.store(1, Relaxed);
                continue;
            }
            let (position, words) = (cell.position.load(Relaxed), cell.read());
            if tag & FILLED != 0 && (unread.wrapping_sub(position) as i64) < 0 {
                self.tags[at].store(tag, Release);
                self.is_used.store(1, Relaxed);
                continue;
            }
            self.tags[at].store(0, Release);
            if tag & FILLED != 0 {
                read(position, slot, &words);
            }
        }
    }
}
