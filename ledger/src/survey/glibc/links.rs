//! A copy of the links in an arena's heaps, for following a long list.
//!
//! After a large table has been freed, a fastbin leads through millions of chunks in no order.
//! Asking the kernel for each would take many times as long as reading the heaps once.

use hashbrown::HashMap;

use super::chunk::{HEADER, Header, LARGEST_FAST, SMALL_PAGE, SMALLEST, unmasked};
use super::heaps::Heap;
use super::reader::Reader;
use super::set::Places;
use crate::error::Result;
use crate::memory::Grow;
use crate::survey::Effort;

struct Page {
    places: Places,
    /// Where the link of its first chunk is.
    first: usize,
}

/// The link of whatever looks like a chunk in a fastbin. What only looks so is never asked for.
#[derive(Default)]
pub(super) struct Links {
    pages: HashMap<u64, Page>,
    /// By the address of their chunks, within each page.
    links: Vec<u64>,
}

impl Links {
    pub fn copy(
        reader: &mut Reader,
        heaps: &[Heap],
        is_masked: bool,
        effort: Effort,
    ) -> Result<Self> {
        let mut copy = Self::default();
        let lowest = heaps.iter().map(|it| it.range.start).min().unwrap_or(0);
        let highest = heaps.iter().map(|it| it.range.end).max().unwrap_or(0);
        for heap in heaps {
            let mut at = heap.first_chunk;
            while let Some(start) = reader.next_resident(at..heap.range.end) {
                effort.check_time()?;
                at = (start + 1).next_multiple_of(SMALL_PAGE);
                let (mut places, first) = (Places::default(), copy.links.len());
                let pairs = reader.ahead(start).as_chunks().0.windows(2);
                for (pair, chunk) in pairs.zip((start..at).step_by(HEADER as usize)) {
                    if !(SMALLEST..=LARGEST_FAST).contains(&Header::parse(&pair[0]).size()) {
                        continue;
                    }
                    let word = u64::from_ne_bytes(pair[1].as_chunks().0[0]);
                    let link = unmasked_if(is_masked, word, chunk);
                    if link.is_multiple_of(HEADER) && (lowest..highest).contains(&link) {
                        places.insert(chunk);
                        copy.links.with_room()?.push(link);
                    }
                }
                if copy.links.len() > first {
                    (copy.pages.with_room()?).insert(start / SMALL_PAGE, Page { places, first });
                }
            }
        }
        Ok(copy)
    }

    /// Where a chunk's link leads, if that was copied.
    pub fn after(&self, chunk: u64) -> Option<u64> {
        let page = self.pages.get(&(chunk / SMALL_PAGE))?;
        let at = (page.places.has(chunk)).then(|| page.first + page.places.before(chunk))?;
        Some(self.links[at])
    }
}

/// Where the first `word` of a chunk's object leads.
pub(super) fn unmasked_if(is_masked: bool, word: u64, chunk: u64) -> u64 {
    match is_masked {
        true => unmasked(word, chunk + HEADER),
        false => word,
    }
}
