//! glibc's part in a survey.

use std::ops::Range;
use std::time::{Duration, Instant};

use jemalloc_profile::internal::why::Glibc;

use super::chunk::State;
use super::lists::Cache;
use super::malloc::Malloc;
use super::usage::Usage;
use crate::error::Result;
use crate::memory::Grow;
use crate::process::page_size;
use crate::survey::{Arenas, Census, Effort, Extent};

const MOST_WALKS: usize = 4;
/// No further walk begins after this long.
const RETRY_TIME: Duration = Duration::from_secs(1);

/// The bytes of glibc's chunks, resident or not.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    /// In use, with headers and the threads' caches. `mallinfo2` has it as `uordblks + hblkhd`,
    /// together with `foreign`.
    pub in_use: u64,
    /// Free, as in `fordblks`.
    pub free: u64,
    /// The part of `free` that is in fastbins, as in `fsmblks`.
    pub fast: u64,
    /// The part of `in_use` that waits in the threads' caches.
    pub thread_caches: u64,
    /// What the program took with `sbrk` in the middle of the main heap.
    pub foreign: u64,
    /// What could not be read.
    pub unread: u64,
    /// What glibc says it has, beyond all that was found.
    pub unfound: u64,
}

/// Counts what glibc uses each of its pages for.
pub struct GlibcCensus {
    malloc: Malloc,
    effort: Effort,
    usage: Usage,
    totals: Option<Totals>,
}

impl GlibcCensus {
    /// A census that has yet to [`count`](Self::count).
    pub fn new(malloc: Malloc, effort: Effort) -> Self {
        Self {
            malloc,
            effort,
            usage: Usage::new(page_size()),
            totals: None,
        }
    }

    /// Walks the heaps. One that shrinks and grows again under a walk is partly missed, so a quick
    /// walk that has missed much is made again.
    pub fn count(&mut self) -> Result<Totals> {
        let (started, mut last_missed) = (Instant::now(), None);
        for _ in 1..MOST_WALKS {
            let totals = self.walk()?;
            let missed = totals.unread + totals.unfound;
            let is_close = missed <= (totals.in_use + totals.free) / 200;
            // What is missed again, as in a damaged heap, is no chance.
            let is_lasting = last_missed.replace(missed) == Some(missed);
            let has_time = matches!(self.effort, Effort::Full) && started.elapsed() < RETRY_TIME;
            if is_close || is_lasting || !has_time {
                return Ok(totals);
            }
        }
        self.walk()
    }

    fn walk(&mut self) -> Result<Totals> {
        let (mut usage, mut totals) = (Usage::new(page_size()), Totals::default());
        let (mut caches, before) = (Vec::new(), self.malloc.system_memory());
        self.malloc.chunks(
            self.effort,
            #[inline(always)]
            |chunk, origin| {
                match chunk.state {
                    State::InUse => {
                        totals.in_use += chunk.size;
                        if let Some(cache) = Cache::at(chunk.start, chunk.size) {
                            caches.with_room()?.push(cache);
                        }
                    }
                    State::Mapped { .. } | State::Overhead => totals.in_use += chunk.size,
                    State::Free | State::Top => totals.free += chunk.size,
                    State::Fast => totals.fast += chunk.size,
                    State::Foreign => totals.foreign += chunk.size,
                    State::Unread => totals.unread += chunk.size,
                }
                usage.add(chunk, origin)
            },
        )?;
        usage.finish()?;
        totals.free += totals.fast;
        let found = totals.in_use + totals.free + totals.foreign + totals.unread;
        totals.unfound = (before.min(self.malloc.system_memory())).saturating_sub(found);
        self.malloc.reader.forget();
        for cache in caches {
            self.effort.check_time()?;
            totals.thread_caches += cache.bytes(&mut self.malloc.reader, self.effort)?;
        }
        (self.usage, self.totals) = (usage, Some(totals));
        Ok(totals)
    }

    /// What the last count gave.
    pub fn counted(&self) -> Option<Totals> {
        self.totals
    }

    /// What a profile keeps of the last count.
    pub(crate) fn summary(&self) -> Option<Glibc> {
        let (totals, settings) = (self.totals?, self.malloc.settings.as_ref());
        Some(Glibc {
            arenas: self.malloc.arenas.len() as u32,
            in_use: totals.in_use,
            free: totals.free,
            fast: totals.fast,
            mmap_threshold: settings.map(|it| it.mmap_threshold),
            trim_threshold: settings.map(|it| it.trim_threshold),
        })
    }
}

impl Census for GlibcCensus {
    fn arenas(&mut self) -> Result<Option<Arenas>> {
        Ok(Some(Arenas {
            tables: Vec::new(),
            internal: 0,
            thread_caches: self.count()?.thread_caches,
            dirty_decay_ms: None,
            background_thread: false,
        }))
    }

    fn extents(&mut self, range: &mut Range<u64>, extents: &mut Vec<Extent>) {
        self.usage.extents(range, extents);
    }

    fn totals(&self) -> Vec<(&'static str, u64)> {
        let in_use = self.totals.map(|totals| ("allocated", totals.in_use));
        in_use.into_iter().collect()
    }
}
