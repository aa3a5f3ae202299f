//! Sends samples and their frees, so that none is lost however fast they come.
//!
//! A stack is sent once, and from then on its id. That is not enough, since many threads can outrun
//! one collector. But only objects that are soon freed can come that fast for long. So while the
//! ring is backed up, a sample waits in the [`Overflow`](crate::channel::ring::overflow::Overflow)
//! table, and its free takes it out again and adds it to a sum. The collector then has exact totals.
//! It also has each object that was live at the process's peak or at a fork, as those are not summed.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicU64};

use jemalloc_prof_ledger::event::Summed;

use crate::channel::record::{Alloc, NO_STACK, Record, Sum, now};
use crate::channel::ring::Ring;
use crate::channel::ring::overflow::{Change, Part};

/// After this many stacks a new *generation* begins, in which each is sent again. The collector
/// keeps two generations, so a thread that is held up can still use an id of the last.
const GENERATION: u64 = 1 << 14;
const PLACES: usize = 2 * GENERATION as usize;
const PROBES: usize = 8;

/// What one process knows of the samples that it has sent. All zeros is a valid start.
pub struct Samples {
    /// The bytes that its samples stand for, less those at its start, and the most that they were.
    live: AtomicI64,
    peak: AtomicI64,
    /// Objects from this time or before are not summed.
    pinned: AtomicU64,
    stacks_sent: AtomicU64,
    /// Each is a stack's id, and in the lowest 16 bits the generation in which it was sent.
    stacks: [AtomicU64; PLACES],
}

impl Samples {
    pub fn clear(&self) {
        self.live.store(0, Release);
        self.peak.store(0, Release);
        // Pages that were never written stay that way.
        let words = self.stacks.iter().chain([&self.pinned, &self.stacks_sent]);
        (words.filter(|word| word.load(Acquire) != 0)).for_each(|word| word.store(0, Release));
    }

    /// Has `send` tell of a stack, with the generation, unless the collector has it. Returns the id
    /// to send with a sample.
    pub fn introduce(&self, id: u64, send: impl FnOnce(u64) -> bool) -> u64 {
        let generation = self.stacks_sent.load(Relaxed) / GENERATION;
        let entry = id << 16 | u64::from(generation as u16);
        // The ids of a program's first stacks are close together, and so touch few pages.
        let places = (0..PROBES).map(|step| &self.stacks[(id as usize + 1031 * step) % PLACES]);
        if places.clone().any(|place| place.load(Acquire) == entry) {
            return id;
        }
        if !send(generation) {
            return NO_STACK;
        }
        self.stacks_sent.fetch_add(1, Relaxed);
        let is_free = |old: u64| old == 0 || old as u16 != generation as u16;
        let free = places.clone().find(|place| is_free(place.load(Relaxed)));
        (free.into_iter().chain(places).take(1)).for_each(|place| place.store(entry, Release));
        id
    }

    /// Keeps all objects so far from being summed.
    pub fn pin(&self) {
        self.pinned.fetch_max(now(), Relaxed);
    }

    /// `bytes` is what the sample stands for. Its free must give the same.
    pub fn alloc(&self, ring: &Ring, slot: usize, sample: Alloc, bytes: i64) {
        let words = sample.words(now());
        let live = self.live.fetch_add(bytes, Relaxed).wrapping_add(bytes);
        if live > self.peak.load(Relaxed) {
            self.peak.fetch_max(live, Relaxed);
            self.pin();
        }
        let is_waiting =
            ring.is_backed_up() && ring.overflow().insert(Part::Live, slot, sample.id, words);
        if !is_waiting && !ring.push(slot, false, words.len(), words.into_iter()) {
            ring.lost().count_event();
        }
    }

    pub fn free(&self, ring: &Ring, slot: usize, id: u64, bytes: i64) {
        self.live.fetch_sub(bytes, Relaxed);
        let is_summed = ring.overflow().update(Part::Live, slot, id, |words| {
            let Some((born, sample)) = Alloc::from_words(words) else {
                return Change::None;
            };
            let summed = Summed::one(&sample.allocation, now().saturating_sub(born));
            let add = |part, stack| add(ring, part, slot, born, Sum { stack, summed });
            let is_summed = sample.id == id
                && born > self.pinned.load(Relaxed)
                && (add(Part::Summed, sample.stack) || add(Part::Rest, NO_STACK));
            if is_summed {
                Change::Remove
            } else {
                Change::None
            }
        });
        let bytes = bytes as u64;
        if !is_summed && !(Record::Free { id, bytes }).send(ring, slot) {
            ring.lost().count_free(slot, id);
        }
    }
}

/// Adds to a like sum, or begins one. Returns whether there was room.
fn add(ring: &Ring, part: Part, slot: usize, time: u64, new: Sum) -> bool {
    let (size, lifetime) = new.summed.buckets();
    let key = new.stack ^ size.rotate_left(36) ^ lifetime.rotate_left(24);
    let is_like = |it: &Sum| it.stack == new.stack && it.summed.buckets() == (size, lifetime);
    let is_added = ring.overflow().update(part, slot, key, |words| {
        match Sum::from_words(words).filter(|(_, it)| is_like(it)) {
            Some((since, mut sum)) => {
                sum.summed += new.summed;
                Change::Replace(sum.words(since))
            }
            None => Change::None,
        }
    });
    is_added || ring.overflow().insert(part, slot, key, new.words(time))
}
