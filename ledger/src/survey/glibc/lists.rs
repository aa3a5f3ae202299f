//! Follows the lists of free chunks that seem to be in use: fastbins, and the threads' caches.

use super::arena::{Arena, FASTBINS, TRIES};
use super::chunk::{HEADER, Header, SMALL_PAGE, SMALLEST};
use super::heaps::Heap;
use super::links::{Links, unmasked_if};
use super::reader::Reader;
use super::set::ChunkSet;
use crate::error::Result;
use crate::survey::Effort;

/// A list that broke after this many chunks is not followed anew. What was found of it is kept.
const LONG_LIST: u64 = 4096;
/// A thread's cache has this many lists of small chunks.
const CACHE_BINS: usize = 64;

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

/// Follows lists, and copies the links in `heaps` once that is quicker.
struct Follower<'a> {
    reader: &'a mut Reader,
    effort: Effort,
    heaps: &'a [Heap],
    links: Option<Links>,
    /// The copy is made when the reader has fetched this many pages.
    copy_at: u64,
}

impl Follower<'_> {
    fn link_of(&mut self, chunk: u64, size: u64, is_masked: bool) -> Option<u64> {
        self.reader.mapping_at(chunk)?;
        let mut bytes = [[0; HEADER as usize]; 2];
        self.reader.cached(chunk, bytes.as_flattened_mut())?;
        let word = u64::from_ne_bytes(bytes[1].as_chunks().0[0]);
        (Header::parse(&bytes[0]).size() == size).then(|| unmasked_if(is_masked, word, chunk))
    }

    fn follow_as(&mut self, list: List, is_masked: bool) -> Result<Followed> {
        let (mut chunks, mut link) = (ChunkSet::default(), list.head);
        while link != 0 && link.is_multiple_of(HEADER) {
            if chunks.len % LONG_LIST == LONG_LIST - 1 {
                self.effort.check_time()?;
                if self.links.is_none() && self.reader.pages_fetched() >= self.copy_at {
                    let links = Links::copy(self.reader, self.heaps, is_masked, self.effort)?;
                    self.links = Some(links);
                }
            }
            let chunk = link.wrapping_sub(list.offset);
            // The start of a list changes all the time, so the copy is no good for it.
            let copy = self.links.as_ref().filter(|_| chunks.len >= LONG_LIST);
            let copied = copy.and_then(|links| links.after(chunk));
            match copied.or_else(|| self.link_of(chunk, list.size, is_masked)) {
                Some(next) if chunks.insert(chunk)? => link = next,
                _ => break,
            }
        }
        let is_whole = link == 0;
        Ok(Followed { chunks, is_whole })
    }

    /// Read in the wrong way, with masks or without, a list breaks at once.
    fn follow(&mut self, list: List) -> Result<Followed> {
        let masked = self.follow_as(list, true)?;
        if masked.is_whole {
            return Ok(masked);
        }
        let plain = self.follow_as(list, false)?;
        let is_better = plain.is_whole || plain.chunks.len > masked.chunks.len;
        Ok(if is_better { plain } else { masked })
    }
}

fn size_of_bin(index: usize) -> u64 {
    SMALLEST + HEADER * index as u64
}

/// The chunks in an arena's fastbins.
pub(super) fn fast_chunks(
    reader: &mut Reader,
    arena: Arena,
    heaps: &[Heap],
    effort: Effort,
) -> Result<ChunkSet> {
    let mut all = ChunkSet::default();
    let mut follower = Follower {
        // By then, following has taken an eighth as long as the copy will.
        copy_at: reader.pages_fetched() + arena.system_memory(reader) / SMALL_PAGE / 8,
        reader,
        effort,
        heaps,
        links: None,
    };
    for index in 0..FASTBINS {
        // Threads push and pop at the head, so that is where a list breaks while it is read.
        for tries_left in (0..TRIES).rev() {
            follower.reader.forget();
            let list = List {
                head: arena.fastbin(follower.reader, index),
                size: size_of_bin(index),
                offset: 0,
            };
            let found = follower.follow(list)?;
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
        let mut follower = Follower {
            reader,
            effort,
            heaps: &[],
            links: None,
            copy_at: u64::MAX,
        };
        for (index, (head, count)) in bins.enumerate().filter(|bin| bin.1.0 != 0) {
            let (size, offset) = (size_of_bin(index), HEADER);
            let found = follower.follow(List { head, size, offset })?;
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
