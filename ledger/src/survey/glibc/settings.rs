//! Finds the record in which glibc keeps its thresholds, and counts its mapped chunks.
//!
//! The census can do without it, but then has to search all anonymous memory.

use std::ops::RangeInclusive;

use super::chunk::HEADER;
use super::reader::Reader;

/// Where in the record these three words can be, depending on the release: the bytes of mapped
/// chunks, the most that there have been, and the start of the main heap.
const COUNTS_AT: RangeInclusive<usize> = 7..=11;
/// The fourth word, which hardly anyone changes.
const ARENA_TEST: u64 = 8;

pub(super) struct Settings {
    /// A top chunk of this size is given back.
    pub trim_threshold: u64,
    /// An object of this size gets a mapping to itself.
    pub mmap_threshold: u64,
    /// Where the main arena's first heap begins, or 0.
    pub first_heap: u64,
    /// Where the bytes of mapped chunks are counted.
    mapped_at: u64,
}

impl Settings {
    /// Looks in `words`, which were read from `address`.
    pub fn find(reader: &Reader, words: &[u64], address: u64) -> Option<Self> {
        let records = words.windows(COUNTS_AT.end() + 3);
        let records = records.zip((address..).step_by(8));
        let mut records = records.filter(|(words, _)| words[3] == ARENA_TEST);
        records.find_map(|(words, address)| {
            // From the back, since some of the fields before them can look the same.
            COUNTS_AT.rev().find_map(|at| {
                let &[bytes, most_bytes, first_heap] = words[at..].first_chunk()?;
                let is_plausible = (bytes | most_bytes).is_multiple_of(HEADER)
                    && (bytes == 0 || most_bytes > 0)
                    && match first_heap {
                        0 => (1..=most_bytes).contains(&bytes),
                        start => reader.mapping_at(start).is_some(),
                    };
                is_plausible.then_some(Self {
                    trim_threshold: words[0],
                    mmap_threshold: words[2],
                    first_heap,
                    mapped_at: address + 8 * at as u64,
                })
            })
        })
    }

    /// The size of all mapped chunks, as of now. In 2.43, `realloc` can put it a few bytes off.
    pub fn mapped(&self, reader: &Reader) -> Option<u64> {
        reader.words(self.mapped_at).map(|[bytes]| bytes)
    }
}
