//! The heap and its peak, as profiles.

use jemalloc_profile::{Counts, Mapping, Profile, View};
use jemalloc_sys_fork::{je_prof_counts_t, je_prof_stack_t, je_prof_status_t};

use crate::assemble::{Assembler, Site, counts};
use crate::control::Unsampled;
use crate::names::named;
use crate::snapshot::{Visitor, visit};
use crate::{Error, Result, ctl, room};

#[derive(Clone, Copy)]
enum Threads {
    Apart,
    Summed,
}

struct Heap {
    assembler: Assembler,
    threads: Threads,
    /// The stack whose threads are going by, and its counts that belong to no thread.
    stack: Option<(Site, Counts)>,
}

impl Heap {
    fn take(threads: Threads) -> Result<Profile> {
        let _own = Unsampled::enter()?;
        let mut heap = Self {
            assembler: Assembler::new(View::Heap)?,
            threads,
            stack: None,
        };
        visit(&mut heap)?;
        heap.end_stack()?;
        Ok(heap.assembler.finish())
    }

    fn end_stack(&mut self) -> Result<()> {
        match self.stack.take() {
            Some((site, counts)) => self.assembler.add(site, None, counts),
            None => Ok(()),
        }
    }
}

impl Visitor for Heap {
    const STACKS: bool = true;

    fn status(&mut self, status: &je_prof_status_t) -> Result<()> {
        self.assembler.status(status)?;
        let records = match self.threads {
            Threads::Apart => status.stacks + status.totals_stacks,
            Threads::Summed => status.stacks,
        };
        self.assembler
            .reserve(status.stacks as usize, records as usize)
    }

    fn mapping(&mut self, mapping: Mapping) -> Result<()> {
        self.assembler.mapping(mapping)
    }

    fn thread(&mut self, id: u64, name: &str) -> Result<()> {
        self.assembler.thread(id, name)
    }

    fn stack(&mut self, stack: &je_prof_stack_t, frames: &[u64]) -> Result<()> {
        self.end_stack()?;
        let site = self.assembler.new_site(frames)?;
        self.stack = Some((site, counts(Counts::alloc, &stack.total)));
        Ok(())
    }

    fn live(&mut self, thread: u64, live: &je_prof_counts_t) -> Result<()> {
        let live = counts(Counts::inuse, live);
        match (&mut self.stack, self.threads) {
            (Some((site, _)), Threads::Apart) => self.assembler.add(*site, Some(thread), live)?,
            (Some((_, sum)), Threads::Summed) => *sum += live,
            (None, _) => {}
        }
        Ok(())
    }
}

/// What is live, and what has been allocated, with addresses only. It reads no symbols, so it
/// suits stripped programs; [`symbolize`](crate::symbolize) or a debug file can name it later.
pub fn snapshot() -> Result<Profile> {
    Heap::take(Threads::Apart)
}

/// A [`snapshot`] for output that does not show threads. It has one sample for each stack, however
/// many threads allocate there.
pub(crate) fn snapshot_without_threads() -> Result<Profile> {
    Heap::take(Threads::Summed)
}

/// A [`snapshot`] with function names, and with the allocator's own frames trimmed.
pub fn profile() -> Result<Profile> {
    let _own = Unsampled::enter()?;
    named(snapshot()?)
}

/// A [`profile`] as gzipped pprof.
pub fn pprof() -> Result<Vec<u8>> {
    let _own = Unsampled::enter()?;
    room::to_pprof(&named(snapshot_without_threads()?)?)
}

struct Peak {
    assembler: Assembler,
    /// Of the latest stack.
    frames: Vec<u64>,
    generation: u64,
    later_generation: u64,
}

impl Visitor for Peak {
    const STACKS: bool = true;
    const PEAK: bool = true;

    fn status(&mut self, status: &je_prof_status_t) -> Result<()> {
        self.assembler.status(status)?;
        self.generation = status.peak_generation;
        self.later_generation = ctl::ready().map_or(0, |later| later.peak_generation);
        Ok(())
    }

    fn mapping(&mut self, mapping: Mapping) -> Result<()> {
        self.assembler.mapping(mapping)
    }

    fn stack(&mut self, _: &je_prof_stack_t, frames: &[u64]) -> Result<()> {
        self.frames.clear();
        self.frames.extend_from_slice(frames);
        Ok(())
    }

    fn peak(&mut self, held: &je_prof_counts_t) -> Result<()> {
        let site = self.assembler.new_site(&self.frames)?;
        self.assembler.add(site, None, counts(Counts::inuse, held))
    }
}

/// What was live when the heap was largest, however briefly, with function names.
/// [`Info::peak_time`](jemalloc_profile::Info::peak_time) says when that was.
pub fn peak() -> Result<Profile> {
    let _own = Unsampled::enter()?;
    if !ctl::flag(c"opt.prof_peak") {
        return Err(Error::PeakOff);
    }
    // A mark that moves during the copy mixes two peaks. If it does so every time, the heap has
    // been at its peak all along, and the mix is as good as any one of them.
    let mut retries = 2;
    loop {
        let mut peak = Peak {
            assembler: Assembler::new(View::Peak)?,
            frames: Vec::new(),
            generation: 0,
            later_generation: 0,
        };
        visit(&mut peak)?;
        if peak.generation == peak.later_generation || retries == 0 {
            return named(peak.assembler.finish());
        }
        retries -= 1;
    }
}

/// Forgets the peak so far: the heap as it is now becomes the mark to beat.
pub fn reset_peak() -> Result<()> {
    // SAFETY: the name takes nothing.
    unsafe { ctl::write::<()>(c"prof.peak_reset", None) }
}
