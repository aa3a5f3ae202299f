//! Reads a process's memory without adding to it.
//!
//! Reading a page that was never touched costs the process page tables, and reading one in swap
//! brings it back. So runs of pages are read only as far as they are resident.

use std::ops::Range;

use super::chunk::{HEADER, Header, SMALL_PAGE};
use crate::process::{Line, Memory, Pages, Process};
use crate::survey::areas::is_rest_of_heap;

/// The most that is read ahead. What is read longer before it is used is more often out of date.
const WINDOW: u64 = 64 << 10;

/// The main heap is followed this far beyond where it ended when the mappings were read.
const GROWTH: u64 = 1 << 30;
/// A search gives up after so much that is not resident. Sanitizers map terabytes.
const LONGEST_GAP: u64 = 64 << 30;

pub(super) struct Reader {
    memory: Memory,
    /// Without this, every page is taken to be resident.
    pages: Option<Pages>,
    /// Whether a page that the program has written can be absent.
    has_swap: bool,
    /// Where heaps can be, by address, with neighbours joined.
    anonymous: Vec<Range<u64>>,
    /// A copy of the memory from `start` on, of which `len` bytes are valid.
    window: Vec<u8>,
    start: u64,
    len: usize,
}

/// Adds a range that lies after all others, as part of the last one if the two touch.
pub(super) fn join(ranges: &mut Vec<Range<u64>>, range: Range<u64>) {
    match ranges.last_mut() {
        Some(last) if last.end == range.start => last.end = range.end,
        _ => ranges.push(range),
    }
}

impl Reader {
    pub fn new(process: &Process, memory: Memory, maps: &[Line]) -> Self {
        let mut anonymous = Vec::<Range<u64>>::new();
        for (at, line) in maps.iter().enumerate() {
            if !line.could_be_heap() {
                continue;
            }
            let Range { start, mut end } = line.range;
            // A heap may grow while it is read: by `brk`, or into what is reserved for it.
            match maps.get(at + 1) {
                Some(next) if line.name == "[heap]" => end = next.range.start.min(end + GROWTH),
                Some(next) if next.range.start == end && is_rest_of_heap(line, next) => {
                    end = next.range.end;
                }
                _ => {}
            }
            join(&mut anonymous, start..end);
        }
        Self {
            memory,
            pages: Pages::open(process).ok(),
            has_swap: process.footprint().is_some_and(|it| it.swap > 0),
            anonymous,
            window: vec![0; WINDOW as usize],
            start: 0,
            len: 0,
        }
    }

    /// The anonymous memory around `address`. A pointer to anything else is never followed.
    pub fn mapping_at(&self, address: u64) -> Option<Range<u64>> {
        let after = self.anonymous.partition_point(|it| it.end <= address);
        let found = self.anonymous.get(after).cloned();
        found.filter(|it| it.contains(&address))
    }

    /// Drops every copy, so that what is read next is of that moment.
    pub fn forget(&mut self) {
        self.forget_window();
        self.memory.forget();
    }

    /// Drops what [`header`](Self::header) has read ahead.
    pub fn forget_window(&mut self) {
        self.len = 0;
    }

    /// The first address in `range` that is resident.
    pub fn next_resident(&mut self, range: Range<u64>) -> Option<u64> {
        let range = range.start..range.end.min(range.start.saturating_add(LONGEST_GAP));
        match &mut self.pages {
            Some(pages) => pages.first(range, true),
            None => (!range.is_empty()).then_some(range.start),
        }
    }

    /// Fills `to` as the memory is now, even from swap. For the few records that a walk starts from.
    pub fn fresh(&self, address: u64, to: &mut [u8]) -> Option<()> {
        (self.memory.read(address, to) == to.len()).then_some(())
    }

    /// As [`fresh`](Self::fresh), for whole words.
    pub fn words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        let mut words = [[0; 8]; N];
        self.fresh(address, words.as_flattened_mut())?;
        Some(words.map(u64::from_ne_bytes))
    }

    /// As [`fresh`](Self::fresh), for a header.
    pub fn fresh_header(&self, chunk: u64) -> Option<Header> {
        let mut bytes = [0; HEADER as usize];
        self.fresh(chunk, &mut bytes)?;
        Some(Header::parse(&bytes))
    }

    /// The words in a range of whole pages, with zeros for those that are not resident.
    pub fn resident_words(&mut self, range: Range<u64>) -> Vec<u64> {
        let mut words = vec![[0; 8]; (range.end - range.start) as usize / 8];
        let pages = words.as_flattened_mut().chunks_mut(SMALL_PAGE as usize);
        for (page, at) in pages.zip(range.step_by(SMALL_PAGE as usize)) {
            // A few pages of libc's data are worth bringing back from swap.
            if self.has_swap || self.next_resident(at..at + 1).is_some() {
                self.memory.read(at, page);
            }
        }
        words.into_iter().map(u64::from_ne_bytes).collect()
    }

    /// Fills `to` from the pages that were read last, if it can. For following links.
    pub fn cached(&mut self, address: u64, to: &mut [u8]) -> Option<()> {
        let is_absent = |pages: &Pages| !pages.is_resident_now(address);
        if self.has_swap && self.pages.as_ref().is_some_and(is_absent) {
            return None;
        }
        self.memory.copy(address, to)
    }

    /// How many pages [`cached`](Self::cached) has asked the kernel for.
    pub fn pages_fetched(&self) -> u64 {
        self.memory.fetched
    }

    /// The memory from `chunk` on: at least the rest of its page, or nothing. `chunk` must be
    /// aligned. Addresses in rising order are quickest.
    #[inline]
    pub fn ahead(&mut self, chunk: u64) -> &[u8] {
        if chunk.wrapping_sub(self.start) >= self.len as u64 {
            self.move_window(chunk);
        }
        let offset = chunk.wrapping_sub(self.start) as usize;
        self.window[..self.len].get(offset..).unwrap_or_default()
    }

    /// The header that begins what lies [`ahead`](Self::ahead).
    #[inline]
    pub fn header(&mut self, chunk: u64) -> Option<Header> {
        self.ahead(chunk).first_chunk().map(Header::parse)
    }

    /// Reads further ahead each time, as long as no page is skipped.
    #[cold]
    fn move_window(&mut self, start: u64) {
        let skipped = start.wrapping_sub(self.start + self.len as u64);
        let ahead = match skipped < SMALL_PAGE {
            true => (2 * self.len as u64).min(WINDOW - SMALL_PAGE),
            false => 0,
        };
        (self.start, self.len) = (0, 0);
        let Some(mapping) = self.mapping_at(start) else {
            return;
        };
        let mut end = (start + ahead + 1).next_multiple_of(SMALL_PAGE);
        end = end.min(mapping.end);
        if let Some(pages) = &mut self.pages {
            end = pages.first(start..end, false).unwrap_or(end);
            // The copy of the page map may be older than the page.
            if end == start && pages.is_resident_now(start) {
                end = (start + 1).next_multiple_of(SMALL_PAGE);
            }
        }
        let to = &mut self.window[..(end - start) as usize];
        (self.start, self.len) = (start, self.memory.read(start, to));
    }
}
