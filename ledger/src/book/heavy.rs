//! Picks the stacks that a long window names, in bounded memory.

use std::hash::BuildHasher;

use hashbrown::DefaultHashBuilder;

use crate::error::{Error, Result};

/// Any stack gets one of the first sites. The rest are a reserve for heavy ones.
const FIRST: usize = 16_384;
const RESERVE: usize = 4096;
/// The samples by which a stack must lead the others in its cell, while the reserve is untouched.
const HEAVY: f64 = 8.0;
/// However high the rate, a sample counts by this many bytes, so it takes a MiB to make a stack heavy.
const LEAST_RATE: u64 = 128 << 10;
const CELLS: usize = 4096;

/// Boyer and Moore's majority vote, with weights, among the stacks that have no site.
pub(super) struct Vote {
    hasher: DefaultHashBuilder,
    /// The bytes that make one vote.
    rate: f64,
    /// Stacks share these by their hashes.
    cells: Vec<Cell>,
}

#[derive(Clone, Default)]
struct Cell {
    /// The hash of the stack that leads.
    leader: u64,
    lead: f64,
}

impl Vote {
    pub fn new(rate: u64) -> Self {
        Self {
            hasher: DefaultHashBuilder::default(),
            rate: rate.max(LEAST_RATE) as f64,
            cells: Vec::new(),
        }
    }

    /// Counts a sample on a stack with no site, and returns whether that is to get one beside `sites`.
    pub fn admits(&mut self, sites: usize, stack: &[u64], bytes: f64) -> Result<bool> {
        if sites < FIRST {
            return Ok(true);
        }
        if self.cells.is_empty() {
            (self.cells.try_reserve_exact(CELLS)).map_err(|_| Error::OutOfMemory)?;
            self.cells.resize(CELLS, Cell::default());
        }
        let hash = self.hasher.hash_one(stack);
        let votes = bytes / self.rate;
        let Cell { leader, lead } = &mut self.cells[hash as usize % CELLS];
        *lead += if *leader == hash { votes } else { -votes };
        if *lead < 0.0 {
            (*leader, *lead) = (hash, -*lead);
        }
        let left = (FIRST + RESERVE).saturating_sub(sites);
        let is_heavy = *leader == hash && *lead >= HEAVY * scarcity(left, RESERVE);
        if is_heavy {
            *lead = 0.0;
        }
        Ok(is_heavy)
    }
}

/// How much heavier a stack must be with `left` of a reserve left: four times whenever half has gone,
/// so that the reserve never runs out.
pub(super) fn scarcity(left: usize, reserve: usize) -> f64 {
    (reserve as f64 / left as f64).powi(2)
}
