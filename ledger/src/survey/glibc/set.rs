//! Sets of chunks that take a few bits for each, however many there are.

use hashbrown::HashMap;

use super::chunk::{HEADER, SMALL_PAGE};
use crate::error::Result;
use crate::memory::Grow;

/// Some chunks of one small page: a bit for each place where one can begin.
#[derive(Clone, Copy, Default)]
pub(super) struct Places([u64; 4]);

impl Places {
    /// The word and the bit that stand for a chunk.
    #[inline]
    fn of(chunk: u64) -> (usize, u64) {
        let at = chunk % SMALL_PAGE / HEADER;
        (at as usize / 64, 1 << (at % 64))
    }

    #[inline]
    pub fn has(&self, chunk: u64) -> bool {
        let (word, bit) = Self::of(chunk);
        self.0[word] & bit != 0
    }

    pub fn insert(&mut self, chunk: u64) {
        let (word, bit) = Self::of(chunk);
        self.0[word] |= bit;
    }

    /// How many of them lie before `chunk`.
    pub fn before(&self, chunk: u64) -> usize {
        let (word, bit) = Self::of(chunk);
        let whole: u32 = self.0[..word].iter().map(|it| it.count_ones()).sum();
        (whole + (self.0[word] & (bit - 1)).count_ones()) as usize
    }
}

/// The addresses of some chunks.
#[derive(Default)]
pub(super) struct ChunkSet {
    pages: HashMap<u64, Places>,
    pub len: u64,
}

impl ChunkSet {
    /// Returns whether the chunk is new.
    pub fn insert(&mut self, chunk: u64) -> Result<bool> {
        let places = self.pages.with_room()?.entry(chunk / SMALL_PAGE);
        let places = places.or_default();
        let is_new = !places.has(chunk);
        places.insert(chunk);
        self.len += u64::from(is_new);
        Ok(is_new)
    }

    /// Adds chunks of which it has none.
    pub fn absorb(&mut self, mut other: Self) -> Result<()> {
        if other.len > self.len {
            std::mem::swap(self, &mut other);
        }
        for (page, places) in other.pages {
            let own = self.pages.with_room()?.entry(page).or_default();
            (own.0.iter_mut().zip(places.0)).for_each(|(own, other)| *own |= other);
        }
        self.len += other.len;
        Ok(())
    }

    /// The chunks in the small page with this number.
    pub fn in_page(&self, page: u64) -> Places {
        self.pages.get(&page).copied().unwrap_or_default()
    }
}
