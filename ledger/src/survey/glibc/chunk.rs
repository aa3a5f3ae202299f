//! The two words that come before each of glibc's objects, on a 64-bit system.

/// The size of a [`Header`], and the alignment of every chunk.
pub(super) const HEADER: u64 = 16;
/// No chunk is smaller, except the fences that end a heap.
pub(super) const SMALLEST: u64 = 32;

const PREVIOUS_IN_USE: u64 = 1;
const MAPPED: u64 = 2;
const IN_THREAD_ARENA: u64 = 4;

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
