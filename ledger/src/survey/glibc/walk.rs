//! Goes through one heap, chunk by chunk.
//!
//! A chunk counts only if the header after it agrees. Where that fails, another thread has most
//! likely split or merged chunks since they were read. The walk then reads the last few anew, and
//! if that fails too, searches onwards for a row of chunks that agree.

use super::chunk::{Chunk, HEADER, Header, SMALL_PAGE, SMALLEST, State};
use super::heaps::{Bounds, Heap, Origin};
use super::lists::{ChunkSet, Places, place};
use super::reader::Reader;
use crate::error::Result;
use crate::survey::Effort;

/// How many of the last chunks are remembered, to start again from.
const TRAIL: usize = 8;
/// A size from here on is confirmed first, since it might be an object's data and would skip much.
const LARGE: u64 = 32 << 10;
/// This many chunks in a row are taken for proof that a search has found a real one.
const PROOF: usize = 6;
/// Up to three fences end a heap, at the end of a page.
const FENCES: u64 = 3 * HEADER;
/// A walk may start again, or try a place in a search, this often and once for each page that it
/// has passed. That bounds its time on a damaged heap.
const SPARE_TRIES: u64 = 4096;
/// The clock is read after this many bytes.
const BETWEEN_CLOCKS: u64 = 4 << 20;

pub(super) struct Walk<'a> {
    reader: &'a mut Reader,
    heap: &'a Heap,
    bounds: Bounds,
    trail: [u64; TRAIL],
    steps: usize,
    tries: u64,
}

impl<'a> Walk<'a> {
    /// `None` if the heap is gone.
    pub fn new(reader: &'a mut Reader, heap: &'a Heap) -> Option<Self> {
        reader.forget_window();
        Some(Self {
            bounds: heap.bounds(reader)?,
            reader,
            heap,
            trail: [heap.first_chunk; TRAIL],
            steps: 0,
            tries: 0,
        })
    }

    /// Gives chunks that cover the heap, in rising order, and returns where it ends. `fast` has
    /// those that are in fastbins.
    pub fn run(
        mut self,
        fast: &ChunkSet,
        effort: Effort,
        visit: &mut impl FnMut(Chunk) -> Result<()>,
    ) -> Result<u64> {
        // What the heap gains meanwhile is left out, so that the walk ends.
        let end = self.bounds.end;
        let mut at = self.heap.first_chunk;
        visit(Chunk::over(self.heap.range.start..at, State::Overhead))?;
        let (mut page, mut places) = (u64::MAX, Places::default());
        let (mut clock_at, mut follows_small) = (at, false);
        while at < end.min(self.bounds.end) {
            if at >= clock_at {
                effort.check_time()?;
                clock_at = at + BETWEEN_CLOCKS;
            }
            let mut chunk = match self.chunk_at(at) {
                Some(chunk) if chunk.size < LARGE || !follows_small => chunk,
                _ => self.recover(at),
            };
            chunk.size = chunk.size.min(end - at);
            if at / SMALL_PAGE != page {
                page = at / SMALL_PAGE;
                places = fast.in_page(page);
            }
            let (word, bit) = place(at);
            if chunk.state == State::InUse && places[word] & bit != 0 {
                chunk.state = State::Fast;
            }
            visit(chunk)?;
            self.trail[self.steps % TRAIL] = at;
            self.steps += 1;
            (at, follows_small) = (chunk.end(), chunk.size < LARGE);
            if chunk.state == State::Overhead && self.heap.origin != Origin::Thread {
                // The main arena goes on after what the program took with `sbrk`, or elsewhere.
                let next = (self.heap.origin == Origin::Break).then(|| self.search(at));
                let Some(next) = next.flatten().filter(|&next| next < end) else {
                    break;
                };
                visit(Chunk::over(at..next, State::Foreign))?;
                (at, self.trail) = (next, [next; TRAIL]);
            }
        }
        Ok(at)
    }

    fn is_fence(&self, at: u64, header: Header) -> bool {
        let to_page_end = SMALL_PAGE - at % SMALL_PAGE;
        match header.size() {
            0 => self.heap.origin == Origin::Thread && at + HEADER == self.bounds.end,
            HEADER if self.heap.origin == Origin::Thread => at + SMALLEST == self.bounds.end,
            size => size == HEADER && (SMALLEST..=FENCES).contains(&to_page_end),
        }
    }

    #[inline]
    fn fits(&self, at: u64, header: Header) -> bool {
        let size = header.size();
        header.is_of_heap() && size >= SMALLEST && size <= self.bounds.end.saturating_sub(at)
    }

    /// The chunk at `at`, if it and the next agree.
    #[inline(always)]
    fn chunk_at(&mut self, at: u64) -> Option<Chunk> {
        if self.bounds.top == Some(at) {
            return Some(Chunk::over(at..self.bounds.end, State::Top));
        }
        let header = self.reader.header(at)?;
        if !self.fits(at, header) {
            let fences = at..(at + 1).next_multiple_of(SMALL_PAGE);
            return (self.is_fence(at, header)).then(|| Chunk::over(fences, State::Overhead));
        }
        let (size, end) = (header.size(), at + header.size());
        let next = self.reader.header(end).filter(|_| end < self.bounds.end)?;
        let is_last = !self.fits(end, next);
        if is_last && !self.is_fence(end, next) {
            return None;
        }
        let (state, agrees) = if next.follows_free() {
            let is_merged = !header.follows_free();
            (State::Free, next.previous_size == size && is_merged)
        } else {
            let is_thread = self.heap.origin == Origin::Thread;
            let has_flag = header.is_in_thread_arena() == is_thread;
            (State::InUse, has_flag || is_last)
        };
        agrees.then_some(Chunk {
            start: at,
            size,
            state,
        })
    }

    fn may_try(&mut self, at: u64) -> bool {
        let may = self.tries < SPARE_TRIES + (at - self.heap.range.start) / SMALL_PAGE;
        self.tries += u64::from(may);
        may
    }

    /// What lies from `at` up to the next chunk that can be trusted, as of now.
    #[cold]
    fn recover(&mut self, at: u64) -> Chunk {
        let rest = |state| Chunk::over(at..u64::MAX, state);
        for age in 0..TRAIL {
            if age > 0 && !self.may_try(at) {
                break;
            }
            self.reader.forget_window();
            let bounds = self.heap.bounds(self.reader);
            // What has been given back since the walk began was free.
            let Some(bounds) = bounds.filter(|it| it.top.unwrap_or(it.end) > at) else {
                return rest(State::Top);
            };
            self.bounds = bounds;
            let mut from = self.trail[(self.steps + age) % TRAIL];
            while let Some(chunk) = self.chunk_at(from) {
                from = chunk.end();
                if from > at {
                    return Chunk::over(at..from, chunk.state);
                }
            }
        }
        match self.search(at + HEADER) {
            Some(next) => Chunk::over(at..next, State::Unread),
            None => rest(State::Unread),
        }
    }

    /// The first place from `at` on where a row of chunks begins.
    fn search(&mut self, mut at: u64) -> Option<u64> {
        let end = self.bounds.top.unwrap_or(self.bounds.end);
        while let Some(resident) = self.reader.next_resident(at..end) {
            let page_end = (resident + 1).next_multiple_of(SMALL_PAGE).min(end);
            for place in (resident..page_end).step_by(HEADER as usize) {
                let Some(header) = self.reader.header(place) else {
                    break;
                };
                if self.fits(place, header) && self.may_try(place) && self.begins_row(place) {
                    return Some(place);
                }
            }
            at = page_end;
        }
        self.bounds.top.filter(|&top| top >= at)
    }

    /// Whether enough chunks follow each other from `at` on, or all that the heap has.
    pub fn begins_row(&mut self, mut at: u64) -> bool {
        for _ in 0..PROOF {
            match self.chunk_at(at) {
                Some(chunk) if matches!(chunk.state, State::Top | State::Overhead) => break,
                Some(chunk) => at = chunk.end(),
                None => return false,
            }
        }
        true
    }
}
