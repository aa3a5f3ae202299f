//! The points of a book's sites, in bounded memory.
//!
//! A site's live bytes stay the same until they next change, so each change first fills in the points
//! that have passed since the last one. A site gets a *cell* for its points when it first holds
//! memory at one of them.

use super::Past;
use super::series::{Points, ZEROS, advance, encode, has_point};

const CELLS: usize = 65_520;
/// The last quarter of the cells is for sites that hold this much.
const HEAVY_BYTES: u64 = 4 << 20;

const NONE: u16 = 0;
/// The site has wanted a cell, and the pool had none for it.
const REFUSED: u16 = u16::MAX;

/// A site's part: the tick of its last change, and the number of its cell, from 1.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cursor(u64);

impl Cursor {
    fn new(tick: u64, cell: u16) -> Self {
        Self(tick << 16 | u64::from(cell))
    }

    fn tick(self) -> u64 {
        self.0 >> 16
    }

    fn cell(self) -> u16 {
        self.0 as u16
    }

    pub fn has_cell(self) -> bool {
        self.place().is_some()
    }

    fn place(self) -> Option<usize> {
        (!matches!(self.cell(), NONE | REFUSED)).then(|| usize::from(self.cell()) - 1)
    }
}

#[derive(Default)]
pub(crate) struct Pool {
    cells: Vec<Points>,
    free: Vec<u16>,
}

impl Pool {
    /// Whether light sites get no more cells.
    pub fn is_short(&self) -> bool {
        self.cells.len() - self.free.len() >= CELLS / 4 * 3
    }

    fn take(&mut self, bytes: u64, past: Points) -> u16 {
        if self.is_short() && bytes < HEAVY_BYTES {
            REFUSED
        } else if let Some(cell) = self.free.pop() {
            self.cells[usize::from(cell) - 1] = past;
            cell
        } else if self.cells.len() < CELLS && self.cells.try_reserve(1).is_ok() {
            self.cells.push(past);
            self.cells.len() as u16
        } else {
            REFUSED
        }
    }

    /// Comes before a change to a site that has held so many `bytes`.
    pub fn save(&mut self, cursor: &mut Cursor, tick: u64, bytes: u64) {
        let (from, mut cell) = (cursor.tick(), cursor.cell());
        if tick <= from {
            return;
        }
        if bytes > 0 && !cursor.has_cell() && has_point(from, tick) {
            // Where the past is unknown, it must not look like growth.
            let past = if cell == REFUSED { encode(bytes) } else { 0 };
            cell = self.take(bytes, ZEROS.map(|_| past));
        }
        *cursor = Cursor::new(tick, cell);
        if let Some(at) = cursor.place() {
            advance(&mut self.cells[at], from, tick, bytes);
        }
    }

    /// Gives up a site's cell.
    pub fn release(&mut self, cursor: &mut Cursor) {
        self.free.extend(cursor.place().map(|_| cursor.cell()));
        *cursor = Cursor::new(cursor.tick(), NONE);
    }

    /// Gives up a site's cell if it has nothing at the `kept` points.
    pub fn release_if_blank(&mut self, cursor: &mut Cursor, kept: &[(u64, usize)]) {
        let is_blank = |at: usize| kept.iter().all(|point| self.cells[at][point.1] == 0);
        if cursor.place().is_some_and(is_blank) {
            self.release(cursor);
        }
    }

    /// The past of a site that holds `live` bytes, and held `peak` at the peak.
    pub fn past(&self, cursor: Cursor, live: u64, peak: u64) -> Past {
        let points = cursor.place().map_or(ZEROS, |at| self.cells[at]);
        Past {
            points: (cursor.cell() != REFUSED).then_some(points),
            tick: cursor.tick(),
            live,
            peak,
        }
    }
}
