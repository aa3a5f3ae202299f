//! What found no room in a ring.
//!
//! A lost sample is only missing, but a lost free would be a false leak. So each of those sets a bit
//! in a Bloom filter, and the reader drops every object that may be meant. Its figures are then too
//! low, and never too high.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::overflow::hash;

const WORDS: usize = 1 << 13;

/// The writers' side, in the shared memory.
#[repr(C)]
pub struct Lost {
    events: AtomicU64,
    frees: AtomicU64,
    filter: [AtomicU64; WORDS],
}

/// The reader's copy of the filter.
pub struct LostFrees(Box<[u64]>);

/// The word and the bits for a sample.
fn place(slot: usize, id: u64) -> (usize, u64) {
    let hash = hash(slot, id);
    let bits = 1 << (hash >> 32 & 63) | 1 << (hash >> 38 & 63);
    ((hash >> 48) as usize % WORDS, bits)
}

impl Lost {
    /// Counts anything but a free.
    pub fn count_event(&self) {
        self.events.fetch_add(1, Relaxed);
    }

    pub fn count_free(&self, slot: usize, id: u64) {
        let (word, bits) = place(slot, id);
        self.filter[word].fetch_or(bits, Relaxed);
        self.frees.fetch_add(1, AcqRel);
    }

    /// How many events other than frees have been lost since the last call.
    pub fn take_events(&self) -> u64 {
        self.events.swap(0, Relaxed)
    }

    /// Adds the frees that have been lost since the last call to `known`, and returns their number.
    pub fn take_frees(&self, known: &mut Option<LostFrees>) -> u64 {
        let count = self.frees.swap(0, AcqRel);
        if count > 0 {
            let known = known.get_or_insert_with(|| LostFrees(vec![0; WORDS].into()));
            (known.0.iter_mut().zip(&self.filter))
                .for_each(|(it, new)| *it |= new.swap(0, Relaxed));
        }
        count
    }
}

impl LostFrees {
    pub fn may_have(&self, slot: usize, id: u64) -> bool {
        let (word, bits) = place(slot, id);
        self.0[word] & bits == bits
    }
}
