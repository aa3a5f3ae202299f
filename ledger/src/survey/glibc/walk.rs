//! Goes through one heap, chunk by chunk.
//!
//! A chunk counts only if the header after it agrees. Where that fails, another thread has most
//! likely split or merged chunks since they were read. The walk then reads the last few anew, and
//! if that fails too, searches onwards for a row of chunks that agree.

use super::chunk::{Chunk, HEADER, Header, SMALL_PAGE, SMALLEST, State};
use super::heaps::{Bounds, Heap, Origin};
use super::reader::Reader;
use super::set::{ChunkSet, Places};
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

/// What the headers of one heap must look like.
#[derive(Clone, Copy)]
struct Rules {
    is_thread: bool,
    bounds: Bounds,
}

impl Rules {
    fn is_fence(self, at: u64, header: Header) -> bool {
        let to_page_end = SMALL_PAGE - at % SMALL_PAGE;
        match header.size() {
            0 => self.is_thread && at + HEADER == self.bounds.end,
            HEADER if self.is_thread => at + SMALLEST == self.bounds.end,
            size => size == HEADER && (SMALLEST..=FENCES).contains(&to_page_end),
        }
    }

    #[inline]
    fn fits(self, at: u64, header: Header) -> bool {
        let size = header.size();
        header.is_of_heap() && size >= SMALLEST && size <= self.bounds.end.saturating_sub(at)
    }

    /// The chunk at `start`, if its `header` and the `next` agree. Fences follow one that `is_last`.
    #[inline]
    fn judge(self, start: u64, header: Header, next: Header, is_last: bool) -> Option<Chunk> {
        let size = header.size();
        let (state, agrees) = if next.follows_free() {
            let is_merged = !header.follows_free();
            (State::Free, next.previous_size == size && is_merged)
        } else {
            let has_flag = header.is_in_thread_arena() == self.is_thread;
            (State::InUse, has_flag || is_last)
        };
        agrees.then_some(Chunk { start, size, state })
    }
}

/// Where the last few chunks begin.
#[derive(Clone, Copy)]
struct Trail {
    starts: [u64; TRAIL],
    pushed: usize,
}

impl Trail {
    fn at(start: u64) -> Self {
        let (starts, pushed) = ([start; TRAIL], 0);
        Self { starts, pushed }
    }

    #[inline]
    fn push(&mut self, start: u64) {
        self.starts[self.pushed % TRAIL] = start;
        self.pushed += 1;
    }

    /// The oldest is number 0.
    fn get(&self, number: usize) -> u64 {
        self.starts[(self.pushed + number) % TRAIL]
    }

    fn newest(&self) -> u64 {
        self.get(TRAIL - 1)
    }
}

/// Tells chunks in fastbins from those in use, on their way to `visit`.
struct Output<'a, F> {
    fast: &'a ChunkSet,
    /// The number of the last chunk's small page, and what `fast` has there.
    page: u64,
    places: Places,
    visit: F,
}

impl<F: FnMut(Chunk) -> Result<()>> Output<'_, F> {
    #[inline(always)]
    fn give(&mut self, mut chunk: Chunk) -> Result<()> {
        if self.fast.len > 0 && chunk.state == State::InUse {
            if chunk.start / SMALL_PAGE != self.page {
                self.page = chunk.start / SMALL_PAGE;
                self.places = self.fast.in_page(self.page);
            }
            if self.places.has(chunk.start) {
                chunk.state = State::Fast;
            }
        }
        (self.visit)(chunk)
    }
}

pub(super) struct Walk<'a> {
    reader: &'a mut Reader,
    heap: &'a Heap,
    rules: Rules,
    trail: Trail,
    tries: u64,
}

impl<'a> Walk<'a> {
    /// `None` if the heap is gone.
    pub fn new(reader: &'a mut Reader, heap: &'a Heap) -> Option<Self> {
        reader.forget_window();
        Some(Self {
            rules: Rules {
                is_thread: heap.origin == Origin::Thread,
                bounds: heap.bounds(reader)?,
            },
            reader,
            heap,
            trail: Trail::at(heap.first_chunk),
            tries: 0,
        })
    }

    /// Gives chunks that cover the heap, in rising order, and returns where it ends. `fast` has
    /// those that are in fastbins.
    pub fn run(
        mut self,
        fast: &ChunkSet,
        effort: Effort,
        mut visit: impl FnMut(Chunk) -> Result<()>,
    ) -> Result<u64> {
        // What the heap gains meanwhile is left out, so that the walk ends.
        let end = self.rules.bounds.end;
        let mut at = self.heap.first_chunk;
        visit(Chunk::over(self.heap.range.start..at, State::Overhead))?;
        let mut out = Output {
            fast,
            page: u64::MAX,
            places: Places::default(),
            visit,
        };
        let mut clock_at = at;
        while at < end.min(self.rules.bounds.end) {
            if at >= clock_at {
                effort.check_time()?;
                clock_at = at + BETWEEN_CLOCKS;
            }
            at = self.small_chunks(at, end, &mut out)?;
            let follows_small = at - self.trail.newest() < LARGE;
            let mut chunk = match self.chunk_at(at) {
                Some(chunk) if chunk.size < LARGE || !follows_small => chunk,
                _ => self.recover(at),
            };
            chunk.size = chunk.size.min(end - at);
            out.give(chunk)?;
            self.trail.push(at);
            at = chunk.end();
            if chunk.state == State::Overhead && self.heap.origin != Origin::Thread {
                // The main arena goes on after what the program took with `sbrk`, or elsewhere.
                let next = (self.heap.origin == Origin::Break).then(|| self.search(at));
                let Some(next) = next.flatten().filter(|&next| next < end) else {
                    break;
                };
                out.give(Chunk::over(at..next, State::Foreign))?;
                (at, self.trail) = (next, Trail::at(next));
            }
        }
        Ok(at)
    }

    /// Gives the small chunks that lie wholly in what has been read, and returns where they end.
    /// Nearly all of a walk's time is spent here.
    fn small_chunks(
        &mut self,
        start: u64,
        end: u64,
        out: &mut Output<'_, impl FnMut(Chunk) -> Result<()>>,
    ) -> Result<u64> {
        let (rules, mut trail, mut at) = (self.rules, self.trail, start);
        let bytes = self.reader.ahead(start);
        let bytes = &bytes[..bytes.len().min((end - start) as usize)];
        let header_at = |at: u64| {
            let bytes = bytes.get((at - start) as usize..)?;
            bytes.first_chunk().map(Header::parse)
        };
        let Some(mut header) = header_at(at).filter(|&it| rules.fits(at, it)) else {
            return Ok(at);
        };
        while header.size() < LARGE
            && rules.bounds.top != Some(at)
            && let Some(next) = header_at(at + header.size())
            && rules.fits(at + header.size(), next)
            && let Some(chunk) = rules.judge(at, header, next, false)
        {
            out.give(chunk)?;
            trail.push(at);
            (at, header) = (chunk.end(), next);
        }
        self.trail = trail;
        Ok(at)
    }

    /// The chunk at `at`, if it and the next agree.
    fn chunk_at(&mut self, at: u64) -> Option<Chunk> {
        let rules = self.rules;
        if rules.bounds.top == Some(at) {
            return Some(Chunk::over(at..rules.bounds.end, State::Top));
        }
        let header = self.reader.header(at)?;
        if !rules.fits(at, header) {
            let fences = at..(at + 1).next_multiple_of(SMALL_PAGE);
            return (rules.is_fence(at, header)).then(|| Chunk::over(fences, State::Overhead));
        }
        let end = Some(at + header.size()).filter(|&end| end < rules.bounds.end)?;
        let next = self.reader.header(end)?;
        let is_last = !rules.fits(end, next);
        if is_last && !rules.is_fence(end, next) {
            return None;
        }
        rules.judge(at, header, next, is_last)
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
            self.rules.bounds = bounds;
            let mut from = self.trail.get(age);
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
        let end = self.rules.bounds.top.unwrap_or(self.rules.bounds.end);
        while let Some(resident) = self.reader.next_resident(at..end) {
            let page_end = (resident + 1).next_multiple_of(SMALL_PAGE).min(end);
            for place in (resident..page_end).step_by(HEADER as usize) {
                let Some(header) = self.reader.header(place) else {
                    break;
                };
                if self.rules.fits(place, header) && self.may_try(place) && self.begins_row(place) {
                    return Some(place);
                }
            }
            at = page_end;
        }
        self.rules.bounds.top.filter(|&top| top >= at)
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
