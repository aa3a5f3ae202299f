//! A chunk, and the two words that it begins with on a 64-bit system.

use std::ops::Range;

/// The size of a [`Header`], and the alignment of every chunk.
pub(super) const HEADER: u64 = 16;
/// No chunk is smaller, except the fences that end a heap.
pub(super) const SMALLEST: u64 = 32;
/// The largest chunk that a fastbin can be made to take.
pub(super) const LARGEST_FAST: u64 = 176;
/// The smallest page of any system. Heaps and mappings end with one.
pub(super) const SMALL_PAGE: u64 = 4 << 10;

const PREVIOUS_IN_USE: u64 = 1;
const MAPPED: u64 = 2;
const IN_THREAD_ARENA: u64 = 4;

/// What a piece of a heap is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// An object, which begins 16 bytes into the chunk. It may be waiting in a thread's cache.
    InUse,
    /// An object with a mapping to itself. The chunk is the whole mapping.
    Mapped {
        /// The address that `malloc` returned.
        object: u64,
    },
    /// Free, in a bin.
    Free,
    /// Free, in a fastbin, and so not yet merged with its neighbours.
    Fast,
    /// The free end of an arena.
    Top,
    /// An arena's own records, or the fences that end a heap.
    Overhead,
    /// What the program took with `sbrk`, between two parts of the main heap.
    Foreign,
    /// Changed while it was read, swapped out, or damaged.
    Unread,
}

/// A piece of a heap.
#[derive(Clone, Copy, Debug)]
pub struct Chunk {
    /// Where its header is.
    pub start: u64,
    /// Its size, with the header.
    pub size: u64,
    /// What it is used for.
    pub state: State,
}

impl Chunk {
    pub(super) fn over(range: Range<u64>, state: State) -> Self {
        let (start, size) = (range.start, range.end.saturating_sub(range.start));
        Self { start, size, state }
    }

    /// The address after it.
    #[inline]
    pub fn end(self) -> u64 {
        self.start + self.size
    }
}

/// The start of a chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Header {
    /// The size of the chunk before, if that is free. In a mapped chunk, its offset in the mapping.
    pub previous_size: u64,
    /// The size, with three flags in its lowest bits.
    word: u64,
}

impl Header {
    #[inline]
    pub fn parse(bytes: &[u8; HEADER as usize]) -> Self {
        let words = bytes.as_chunks().0;
        Self {
            previous_size: u64::from_ne_bytes(words[0]),
            word: u64::from_ne_bytes(words[1]),
        }
    }

    #[inline]
    pub fn size(self) -> u64 {
        self.word & !7
    }

    /// Whether the chunk before is in a bin. One in a fastbin or a thread's cache seems in use.
    #[inline]
    pub fn follows_free(self) -> bool {
        self.word & PREVIOUS_IN_USE == 0
    }

    /// Whether the chunk has a mapping to itself.
    #[inline]
    pub fn is_mapped(self) -> bool {
        self.word & (MAPPED | IN_THREAD_ARENA) == MAPPED
    }

    /// Whether the chunk says that it is not the main arena's. A free one never does.
    #[inline]
    pub fn is_in_thread_arena(self) -> bool {
        self.word & IN_THREAD_ARENA != 0
    }

    /// Whether it could be the header of a chunk in an arena's heap, or of a fence.
    #[inline]
    pub fn is_of_heap(self) -> bool {
        self.word & (MAPPED | 8) == 0 && self.word >= HEADER
    }
}

/// Where the link that is stored at `address` leads. Since 2.32, glibc mixes the two.
pub(super) fn unmasked(link: u64, address: u64) -> u64 {
    link ^ (address >> 12)
}
