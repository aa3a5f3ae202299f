//! Picks the stacks that a long window names, in bounded memory.

use std::hash::{BuildHasher, RandomState};

use super::assemble::{Assembler, Site};
use crate::error::{Error, Result};
use crate::frames::Frame;
use crate::runtime::limits::Cap;
use crate::runtime::memory::Map;

/// Any stack gets one of the first places. The rest are a reserve for heavy ones.
const FIRST: usize = 16_384;
const RESERVE: usize = 4096;
/// The samples by which a stack must lead the others in its cell, while the reserve is untouched.
const HEAVY: f64 = 8.0;
const CELLS: usize = 4096;

pub(super) struct HeavyStacks {
    hasher: RandomState,
    /// By the hash of the frames. An id would change whenever jemalloc has let go of the stack.
    sites: Map<u64, Site>,
    /// Stacks without a place share these. Each has the one that leads, and by how many samples.
    cells: Vec<(u64, f64)>,
    /// The site for all of those.
    others: Option<Site>,
}

impl HeavyStacks {
    pub(super) fn new() -> Self {
        Self {
            hasher: RandomState::new(),
            sites: Map::new(),
            cells: Vec::new(),
            others: None,
        }
    }

    /// The site of a sample whose bytes are worth `samples` ordinary ones.
    pub(super) fn site(
        &mut self,
        out: &mut Assembler,
        stack: &[usize],
        samples: f64,
    ) -> Result<Site> {
        let hash = self.hasher.hash_one(stack);
        if let Some(&site) = self.sites.0.get(&hash) {
            return Ok(site);
        }
        if self.sites.0.len() < FIRST || self.proves_heavy(hash, samples)? {
            let site = out.site_of_event(stack)?;
            return Ok(*self.sites.entry(hash)?.or_insert(site));
        }
        let others = match self.others {
            Some(others) => others,
            None => out.site_of_event(&[Frame::new("[other stacks]").0])?,
        };
        Cap::ChurnStacks.count(1);
        Ok(*self.others.insert(others))
    }

    /// Boyer and Moore's majority vote, with weights.
    fn proves_heavy(&mut self, hash: u64, samples: f64) -> Result<bool> {
        if self.cells.is_empty() {
            (self.cells.try_reserve_exact(CELLS)).map_err(|_| Error::OutOfMemory)?;
            self.cells.resize(CELLS, (0, 0.0));
        }
        let (leader, lead) = &mut self.cells[hash as usize % CELLS];
        *lead += if *leader == hash { samples } else { -samples };
        if *lead < 0.0 {
            (*leader, *lead) = (hash, -*lead);
        }
        // Four times as much whenever half of the reserve has gone, and so never more than it has.
        let scarcity = RESERVE as f64 / (FIRST + RESERVE - self.sites.0.len()) as f64;
        let is_heavy = *leader == hash && *lead >= HEAVY * scarcity * scarcity;
        if is_heavy {
            *lead = 0.0;
        }
        Ok(is_heavy)
    }
}
