//! Finds glibc's arenas.
//!
//! The main arena is the one place in libc's data with a plausible row of bins, and a ring of
//! `next` pointers that comes back to it. The ring has the other arenas.

use std::ops::Range;

use super::chunk::{HEADER, SMALL_PAGE};
use super::reader::Reader;

/// An arena's fields from `top` on are the same in every release. These count words from there.
const BINS: Range<usize> = 2..256;
const NEXT: usize = 258;
const SYSTEM_MEMORY: usize = 261;
const WORDS: usize = 263;
/// The bytes before `top`: from 2.27, before that, and from 2.43, which has no fastbins.
const PREFIXES: [u64; 3] = [96, 88, 8];
pub(super) const FASTBINS: usize = 10;
/// The flag of a main arena for which `brk` has failed.
const NOT_CONTIGUOUS: u32 = 2;
/// glibc makes eight arenas for each core, unless it is told otherwise.
const MOST_ARENAS: usize = 1 << 14;
/// How often fields that must agree are read, while another thread changes them.
pub(super) const TRIES: usize = 16;

#[derive(Clone, Copy, Debug)]
pub(super) struct Arena {
    pub address: u64,
    pub is_main: bool,
    /// How many bytes come before the field `top`.
    prefix: u64,
}

/// Whether `words`, which lie at `address`, could be an arena's from its field `top` on.
fn has_bins(words: &[u64], address: u64) -> bool {
    let is_chunk = |&link: &u64| link >= SMALL_PAGE && link.is_multiple_of(8);
    let mut bins = words[BINS].chunks(2).zip((address..).step_by(16));
    // An empty bin links to itself, as a chunk whose links are the bin's two words. Some sizes
    // cannot occur, so their bins are always empty.
    words[BINS].iter().all(is_chunk) && bins.any(|(links, itself)| links == [itself; 2])
}

/// The arenas of each main arena in `words`, which were read from `address`.
pub(super) fn find(reader: &Reader, words: &[u64], address: u64) -> Vec<Arena> {
    let places = words.windows(WORDS).zip((address..).step_by(8));
    let places = places.filter(|(words, top)| has_bins(words, *top));
    let rings = places.filter_map(|(_, top)| {
        PREFIXES.into_iter().find_map(|prefix| {
            let main = Arena {
                address: top.checked_sub(prefix)?,
                is_main: true,
                prefix,
            };
            main.ring(reader)
        })
    });
    rings.flatten().take(MOST_ARENAS).collect()
}

impl Arena {
    fn field(self, reader: &Reader, word: usize) -> Option<u64> {
        let [value] = reader.words(self.address + self.prefix + 8 * word as u64)?;
        Some(value)
    }

    /// This main arena and the others, if their ring closes.
    fn ring(self, reader: &Reader) -> Option<Vec<Self>> {
        let mut ring = vec![self];
        while ring.len() < MOST_ARENAS {
            let address = ring.last()?.field(reader, NEXT)?;
            if address == self.address {
                return Some(ring);
            }
            reader.mapping_at(address)?;
            ring.push(Self {
                address,
                is_main: false,
                ..self
            });
        }
        None
    }

    /// The address after its fields.
    pub fn end(self) -> u64 {
        self.address + self.prefix + 8 * WORDS as u64
    }

    /// The size of all its heaps.
    pub fn system_memory(self, reader: &Reader) -> u64 {
        self.field(reader, SYSTEM_MEMORY).unwrap_or(0)
    }

    /// Whether a main arena has all its memory from `brk`.
    pub fn is_contiguous(self, reader: &Reader) -> bool {
        let mut flags = [0; 4];
        reader.fresh(self.address + 4, &mut flags).is_some()
            && u32::from_ne_bytes(flags) & NOT_CONTIGUOUS == 0
    }

    /// Its top chunk, as of now.
    pub fn top(self, reader: &Reader) -> Option<Range<u64>> {
        (0..TRIES).find_map(|_| {
            let start = self.field(reader, 0)?;
            reader.mapping_at(start)?;
            let header = reader.fresh_header(start)?;
            let end = start.checked_add(header.size())?;
            let is_whole = start.is_multiple_of(HEADER) && end.is_multiple_of(SMALL_PAGE);
            (is_whole && header.is_of_heap() && self.field(reader, 0)? == start)
                .then_some(start..end)
        })
    }

    /// The first chunk of a fastbin, or 0.
    pub fn fastbin(self, reader: &Reader, index: usize) -> u64 {
        let offset = self.prefix.checked_sub(8 * (FASTBINS - index) as u64);
        let offset = offset.filter(|_| self.prefix > 8 * FASTBINS as u64);
        let head = offset.and_then(|offset| reader.words(self.address + offset));
        head.map_or(0, |[head]| head)
    }
}
