//! Follows the lists of free chunks that seem to be in use: fastbins, and the threads' caches.

use hashbrown::HashMap;

use super::arena::{Arena, FASTBINS, TRIES};
use super::chunk::{HEADER, Header, SMALL_PAGE, SMALLEST, unmasked};
use super::reader::Reader;
use crate::error::Result;
use crate::memory::Grow;
use crate::survey::Effort;

/// A list that broke after this many chunks is not followed anew. What was found of it is kept.
const LONG_LIST: u64 = 4096;
/// A thread's cache has this many lists of small chunks.
const CACHE_BINS: usize = 64;

/// A bit for each place in a small page where a chunk can begin.
pub(super) type Places = [u64; 4];

/// The addresses of some chunks.
#[derive(Default)]
pub(super) struct ChunkSet {
    pages: HashMap<u64, Places>,
    len: u64,
}

/// The word and the bit that stand for a chunk in its page's [`Places`].
#[inline]
pub(super) fn place(chunk: u64) -> (usize, u64) {
    let at = chunk % SMALL_PAGE / HEADER;
    (at as usize / 64, 1 << (at % 64))
}

impl ChunkSet {
    /// Returns whether the chunk is new.
    fn insert(&mut self, chunk: u64) -> Result<bool> {
        let places = self.pages.with_room()?.entry(chunk / SMALL_PAGE);
        let (places, (word, bit)) = (places.or_default(), place(chunk));
        let is_new = places[word] & bit == 0;
        places[word] |= bit;
        self.len += u64::from(is_new);
        Ok(is_new)
    }

    fn absorb(&mut self, mut other: Self) -> Result<()> {
        if other.len > self.len {
            std::mem::swap(self, &mut other);
        }
        for (page, places) in other.pages {
            let own = self.pages.with_room()?.entry(page).or_default();
            (own.iter_mut().zip(places)).for_each(|(own, other)| *own |= other);
        }
        self.len += other.len;
        Ok(())
    }

    /// The chunks in the small page with this number.
    pub fn in_page(&self, page: u64) -> Places {
        self.pages.get(&page).copied().unwrap_or_default()
    }
}

/// A list to follow.
#[derive(Clone, Copy)]
struct List {
    head: u64,
    /// The size of all its chunks.
    size: u64,
    /// How far into a chunk the links point.
    offset: u64,
}

struct Followed {
    chunks: ChunkSet,
    /// Whether the list's end was reached.
    is_whole: bool,
}

impl List {
    fn follow_as(self, reader: &mut Reader, is_masked: bool, effort: Effort) -> Result<Followed> {
        let (mut chunks, mut link) = (ChunkSet::default(), self.head);
        while link != 0 {
            if chunks.len % LONG_LIST == LONG_LIST - 1 {
                effort.check_time()?;
            }
            let chunk = link.wrapping_sub(self.offset);
            let mut bytes = [[0; HEADER as usize]; 2];
            let fits = chunk.is_multiple_of(HEADER)
                && reader.mapping_at(chunk).is_some()
                && reader.cached(chunk, bytes.as_flattened_mut()).is_some()
                && Header::parse(&bytes[0]).size() == self.size;
            if !fits || !chunks.insert(chunk)? {
                break;
            }
            link = u64::from_ne_bytes(bytes[1].as_chunks().0[0]);
            if is_masked {
                link = unmasked(link, chunk + HEADER);
            }
        }
        let is_whole = link == 0;
        Ok(Followed { chunks, is_whole })
    }

    /// Read in the wrong way, with masks or without, a list breaks at once.
    fn follow(self, reader: &mut Reader, effort: Effort) -> Result<Followed> {
        let masked = self.follow_as(reader, true, effort)?;
        if masked.is_whole {
            return Ok(masked);
        }
        let plain = self.follow_as(reader, false, effort)?;
        let is_better = plain.is_whole || plain.chunks.len > masked.chunks.len;
        Ok(if is_better { plain } else { masked })
    }
}

fn size_of_bin(index: usize) -> u64 {
    SMALLEST + HEADER * index as u64
}

/// The chunks in an arena's fastbins.
pub(super) fn fast_chunks(reader: &mut Reader, arena: Arena, effort: Effort) -> Result<ChunkSet> {
    let mut all = ChunkSet::default();
    for index in 0..FASTBINS {
        // Threads push and pop at the head, so that is where a list breaks while it is read.
        for tries_left in (0..TRIES).rev() {
            reader.forget();
            let list = List {
                head: arena.fastbin(reader, index),
                size: size_of_bin(index),
                offset: 0,
            };
            let found = list.follow(reader, effort)?;
            if found.is_whole || found.chunks.len >= LONG_LIST || tries_left == 0 {
                all.absorb(found.chunks)?;
                break;
            }
        }
    }
    Ok(all)
}

/// The chunk that holds a thread's cache: a count for each list, and then the lists' heads.
#[derive(Clone, Copy)]
pub(super) struct Cache {
    object: u64,
    count_size: u8,
    counts: u8,
}

impl Cache {
    /// The cache that a chunk in use would be, if it has the size of one.
    #[inline]
    pub fn at(chunk: u64, size: u64) -> Option<Self> {
        let (count_size, counts) = match size {
            // Up to 2.29, up to 2.41, and from 2.42.
            0x250 => (1, 64),
            0x290 => (2, 64),
            0x300 => (2, 76),
            _ => return None,
        };
        Some(Self {
            object: chunk + HEADER,
            count_size,
            counts,
        })
    }

    /// The bytes in those of its lists that are as long as their counts say, and have chunks of
    /// the right size. Any other object of its size has none.
    pub fn bytes(self, reader: &mut Reader, effort: Effort) -> Result<u64> {
        let count_size = usize::from(self.count_size);
        let heads_from = count_size * usize::from(self.counts);
        let mut record = [0; 0x300];
        let record = &mut record[..heads_from + 8 * CACHE_BINS];
        if reader.cached(self.object, record).is_none() {
            return Ok(0);
        }
        let (counts, heads) = record.split_at(heads_from);
        let heads = heads.as_chunks().0.iter().map(|it| u64::from_ne_bytes(*it));
        let counts = counts.chunks(count_size).map(|count| match *count {
            [low, high] => u16::from_ne_bytes([low, high]),
            _ => count[0].into(),
        });
        let bins = heads.zip(counts);
        if !(bins.clone()).all(|(head, _)| head == 0 || reader.mapping_at(head).is_some()) {
            return Ok(0);
        }
        // From 2.42, the counts are of the room that is left.
        let when_empty = bins.clone().find(|bin| bin.0 == 0).map(|bin| bin.1);
        let mut bytes = 0;
        for (index, (head, count)) in bins.enumerate().filter(|bin| bin.1.0 != 0) {
            let (size, offset) = (size_of_bin(index), HEADER);
            let found = List { head, size, offset }.follow(reader, effort)?;
            let len = found.chunks.len;
            if found.is_whole && when_empty.is_none_or(|it| u64::from(it.abs_diff(count)) == len) {
                bytes += len * size;
            } else if bytes == 0 && len == 0 {
                break;
            }
        }
        Ok(bytes)
    }
}
