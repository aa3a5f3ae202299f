//! The collector's end of a ring.
//!
//! It never waits for a writer, which may have been stopped in mid-record for any time. It passes such
//! a record by, and comes back to it. Nothing that is read meanwhile can depend on that record, since
//! its `malloc`, `free` or `fork` has not returned. Only the ring's room does: the tail stays there.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::{CHUNKS, LONGEST, Ring, State};

/// How far one ring has been read. The default is for a ring that nobody has read yet.
#[derive(Default)]
pub struct Reader {
    /// Writers may use all cells before this position again.
    tail: u64,
    /// The first position that has not been looked at.
    next: u64,
    /// The records before that which were still being written, in order.
    unfinished: Vec<u64>,
    /// The record at hand.
    words: Vec<u64>,
}

impl Reader {
    /// Reads the records that were finished at the call, each with its rank and its writer's slot.
    /// Sorted by rank, each comes after all that were finished before it was begun, but for those of
    /// equal rank. An unfinished one is dropped once its writer `has_ended`.
    pub fn drain(
        &mut self,
        ring: &Ring,
        has_ended: impl Fn(usize) -> bool,
        mut read: impl FnMut(u64, usize, &[u64]),
    ) {
        ring.shared().heartbeat.fetch_add(1, Relaxed);
        let start = self.tail;
        let rank = |position: u64| 2 * (position.wrapping_sub(start) as i64).max(0) as u64;
        self.read_new(ring, &has_ended, |position, slot, words| {
            read(rank(position) + 1, slot, words);
        });
        (ring.overflow()).drain(self.next, &has_ended, |position, slot, words| {
            read(rank(position), slot, words);
        });
        // These come last, as a writer may have finished one and gone on to any of those above.
        for position in std::mem::take(&mut self.unfinished) {
            self.take(ring, position, &has_ended, |position, slot, words| {
                read(rank(position) + 1, slot, words);
            });
        }
        self.move_tail(ring);
    }

    /// Whether an unfinished record has held the tail for so long that samples find no room.
    pub fn is_stuck(&self, ring: &Ring) -> bool {
        let held = self.next.wrapping_sub(self.tail);
        held >= ring.room(false)
    }

    fn read_new(
        &mut self,
        ring: &Ring,
        has_ended: impl Fn(usize) -> bool,
        mut read: impl FnMut(u64, usize, &[u64]),
    ) {
        let (head, start) = (&ring.shared().head, self.tail);
        let waiting = head.load(Acquire).wrapping_sub(start).min(ring.cells);
        while self.next.wrapping_sub(start) < waiting {
            let Some(cells) = self.take(ring, self.next, &has_ended, &mut read) else {
                return;
            };
            self.next = self.next.wrapping_add(cells);
            self.move_tail(ring);
        }
        // A writer may have died before it could move the head, and its slot is about to be used again.
        let (position, state) = (self.next, State(ring.state(self.next).load(Acquire)));
        let cells = state.cells(ring.lap(position));
        if let Some(cells) = cells.filter(|_| !state.is_written() && has_ended(state.slot())) {
            self.next = position.wrapping_add(cells);
            let _ = head.compare_exchange(position, self.next, AcqRel, Relaxed);
            free_cells(ring, position, cells);
        }
    }

    /// Reads a record, drops it or notes it as unfinished. Returns its length, if there is one.
    fn take(
        &mut self,
        ring: &Ring,
        position: u64,
        has_ended: impl Fn(usize) -> bool,
        mut read: impl FnMut(u64, usize, &[u64]),
    ) -> Option<u64> {
        let state = State(ring.state(position).load(Acquire));
        let cells = state.cells(ring.lap(position))?;
        if state.is_written() {
            let len = (ring.word(position, 0).load(Relaxed) as usize).min(LONGEST);
            self.words.clear();
            (self.words).extend((1..=len).map(|at| ring.word(position, at).load(Relaxed)));
            read(position, state.slot(), &self.words);
        } else if !has_ended(state.slot()) {
            self.unfinished.push(position);
            return Some(cells);
        }
        free_cells(ring, position, cells);
        Some(cells)
    }

    /// Gives the writers all cells up to the first unfinished record.
    fn move_tail(&mut self, ring: &Ring) {
        let tail = self.unfinished.first().copied().unwrap_or(self.next);
        let len = ring.cells / CHUNKS;
        (self.tail / len..tail / len).for_each(|chunk| ring.give_back(chunk * len));
        self.tail = tail;
        ring.shared().tail.store(tail, Release);
    }
}

/// Marks a record's cells as free for the next lap. No writer gets there before the tail has passed them.
fn free_cells(ring: &Ring, position: u64, cells: u64) {
    for cell in (0..cells).map(|cell| position.wrapping_add(cell)) {
        let next_lap = State::free(ring.lap(cell.wrapping_add(ring.cells)));
        ring.state(cell).store(next_lap.0, Relaxed);
    }
}
