//! Sums chunks up by the page.

use std::ops::Range;

use jemalloc_profile::internal::why::Cause;

use super::chunk::{Chunk, State};
use super::heaps::Origin;
use crate::error::{Error, Result};
use crate::memory::Grow;
use crate::survey::Extent;

/// `malloc_trim` keeps this much at the start of a free chunk, for its header and links.
const KEPT_OF_FREE: u64 = 48;
/// It keeps this much of the main arena's top.
const KEPT_OF_TOP: u64 = 33;
/// The bytes in a page are counted in these units, so that 64 KiB of them fit in 16 bits.
const UNIT: u64 = 16;
/// How many extents are listed at a time.
const BATCH: usize = 256;

#[derive(Clone, Copy, PartialEq)]
struct Page {
    /// How much of it is not in use.
    unused: u16,
    /// What that is. A page that is all in use has [`Cause::Objects`].
    cause: Cause,
}

const IN_USE: Page = Page {
    unused: 0,
    cause: Cause::Objects,
};

/// A heap or a mapped chunk, or several that touch.
struct Region {
    /// Whole pages.
    range: Range<u64>,
    /// Those beyond the last of these are all in use.
    pages: Vec<Page>,
}

/// Free chunks in a row, which `malloc_trim` would merge.
struct Run {
    range: Range<u64>,
    origin: Origin,
}

/// What each page of glibc's is used for.
pub(super) struct Usage {
    page_size: u64,
    regions: Vec<Region>,
    /// Where the last chunk ended.
    end: u64,
    run: Option<Run>,
}

impl Usage {
    pub fn new(page_size: u64) -> Self {
        Self {
            page_size,
            regions: Vec::new(),
            end: 0,
            run: None,
        }
    }

    /// Takes in the next chunk.
    #[inline(always)]
    pub fn add(&mut self, chunk: Chunk, origin: Origin) -> Result<()> {
        // Pages are in use unless they are marked, so most chunks need no work.
        if chunk.state == State::InUse && chunk.start == self.end && self.run.is_none() {
            self.end = chunk.end();
            return Ok(());
        }
        self.add_any(chunk, origin)
    }

    fn add_any(&mut self, chunk: Chunk, origin: Origin) -> Result<()> {
        if chunk.start != self.end || self.regions.is_empty() {
            self.end_region()?;
            let start = chunk.start - chunk.start % self.page_size;
            let (range, pages) = (start..start, Vec::new());
            self.regions.with_room()?.push(Region { range, pages });
        }
        self.end = chunk.end();
        let range = chunk.start..chunk.end();
        match chunk.state {
            State::Free | State::Fast | State::Top => {
                let run = self.run.get_or_insert(Run { range, origin });
                run.range.end = chunk.end();
                if chunk.state == State::Top {
                    self.end_run(true)?;
                }
            }
            State::InUse | State::Mapped { .. } | State::Overhead => self.end_run(false)?,
            State::Foreign | State::Unread => {
                self.end_run(false)?;
                let is_foreign = chunk.state == State::Foreign;
                let cause = [Cause::Unsorted, Cause::Anonymous][usize::from(is_foreign)];
                self.mark(self.whole_pages(range), cause)?;
            }
        }
        Ok(())
    }

    fn whole_pages(&self, range: Range<u64>) -> Range<u64> {
        // The size is a power of two, and dividing would take most of a walk's time.
        let mask = self.page_size - 1;
        (range.start + mask) & !mask..range.end & !mask
    }

    fn end_run(&mut self, is_top: bool) -> Result<()> {
        let Some(Run { range, origin }) = self.run.take() else {
            return Ok(());
        };
        let (kept, cause) = match (origin, is_top) {
            (Origin::Break, true) => (KEPT_OF_TOP, Cause::MainTop),
            (_, true) => (KEPT_OF_TOP, Cause::OtherTops),
            (Origin::Thread, false) => (KEPT_OF_FREE, Cause::ThreadFreePages),
            (_, false) => (KEPT_OF_FREE, Cause::MainFreePages),
        };
        let whole = self.whole_pages(range.start + kept..range.end);
        if whole.is_empty() {
            return self.mark(range, Cause::FreeChunks);
        }
        self.mark(range.start..whole.start, Cause::FreeChunks)?;
        self.mark(whole.end..range.end, Cause::FreeChunks)?;
        self.mark(whole, cause)
    }

    /// Counts a range in the last region as not in use.
    fn mark(&mut self, range: Range<u64>, cause: Cause) -> Result<()> {
        let (shift, mut at) = (self.page_size.trailing_zeros(), range.start);
        let Some(region) = self.regions.last_mut().filter(|_| !range.is_empty()) else {
            return Ok(());
        };
        let (start, pages) = (region.range.start, &mut region.pages);
        let len = ((range.end - 1 - start) >> shift) as usize + 1;
        if let Some(more) = len.checked_sub(pages.len()).filter(|&more| more > 0) {
            pages.try_reserve(more).map_err(|_| Error::OutOfMemory)?;
            pages.resize(len, IN_USE);
        }
        while at < range.end {
            let end = range.end.min(((at >> shift) + 1) << shift);
            let page = &mut pages[((at - start) >> shift) as usize];
            page.unused += ((end - at) / UNIT) as u16;
            (page.cause, at) = (cause, end);
        }
        Ok(())
    }

    fn end_region(&mut self) -> Result<()> {
        self.end_run(false)?;
        if let Some(last) = self.regions.last_mut() {
            last.range.end = self.end.next_multiple_of(self.page_size);
        }
        Ok(())
    }

    /// Comes after the last chunk.
    pub fn finish(&mut self) -> Result<()> {
        self.end_region()?;
        self.regions.sort_unstable_by_key(|it| it.range.start);
        // Regions overlap only where a heap has come or gone meanwhile, or is damaged.
        let mut end = 0;
        self.regions.retain(|region| {
            let is_apart = region.range.start >= end;
            end = if is_apart { region.range.end } else { end };
            is_apart
        });
        Ok(())
    }

    /// See [`Census::extents`](crate::survey::Census::extents). Each is a row of pages with one cause.
    pub fn extents(&self, range: &mut Range<u64>, extents: &mut Vec<Extent>) {
        extents.clear();
        while !range.is_empty() && extents.len() < BATCH {
            let next = (self.regions).partition_point(|it| it.range.end <= range.start);
            let next = self.regions.get(next);
            let Some(region) = next.filter(|it| it.range.start < range.end) else {
                return range.start = range.end;
            };
            let start = range.start.max(region.range.start);
            let limit = range.end.min(region.range.end);
            let index = |address: u64| (address - region.range.start).div_ceil(self.page_size);
            let pages = region.pages.iter().take(index(limit) as usize);
            let mut pages = pages.skip(index(start) as usize).peekable();
            let (mut end, mut unused, mut cause) = (limit, 0, Cause::Objects);
            if let Some(first) = pages.peek() {
                (end, cause) = (start, first.cause);
                for page in pages.take_while(|page| page.cause == cause) {
                    end += self.page_size;
                    unused += u64::from(page.unused) * UNIT;
                }
            }
            extents.push(Extent {
                range: start..end,
                object_size: (end - start).saturating_sub(unused),
                objects: 1,
                unused: cause,
            });
            range.start = end;
        }
    }
}
