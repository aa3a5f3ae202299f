//! What is live, and what has been allocated.

use jemalloc_profile::{Counts, Profile, View};
use jemalloc_sys_fork::{je_prof_counts_t, je_prof_stack_t, je_prof_status_t};

use super::assemble::{Assembler, Reader, Site, counts};
use crate::error::Result;
use crate::runtime::stack::with_stack;

#[derive(Default)]
pub(super) struct Heap {
    /// Without this, each stack has one sample, however many threads allocate there.
    by_thread: bool,
    /// The stack whose threads are being read, and its counts that belong to no thread.
    stack: Option<(Site, Counts)>,
}

impl Reader for Heap {
    fn status(&mut self, out: &mut Assembler, status: &je_prof_status_t) -> Result<()> {
        let samples = status.stacks + u64::from(self.by_thread) * status.totals_stacks;
        out.reserve(status.stacks as usize, samples as usize)
    }

    fn stack(
        &mut self,
        out: &mut Assembler,
        stack: &je_prof_stack_t,
        frames: &[u64],
    ) -> Result<()> {
        self.end(out)?;
        self.stack = Some((out.new_site(frames)?, counts(Counts::alloc, &stack.total)));
        Ok(())
    }

    fn live(&mut self, out: &mut Assembler, thread: u64, live: &je_prof_counts_t) -> Result<()> {
        let live = counts(Counts::inuse, live);
        match &mut self.stack {
            Some((site, _)) if self.by_thread => out.add(*site, Some(thread), live)?,
            Some((_, sum)) => *sum += live,
            None => {}
        }
        Ok(())
    }

    fn end(&mut self, out: &mut Assembler) -> Result<()> {
        (self.stack.take()).map_or(Ok(()), |(site, counts)| out.add(site, None, counts))
    }
}

pub(super) fn take(by_thread: bool) -> Result<Profile> {
    let stack = None;
    Assembler::new(View::Heap)?.finish(&mut Heap { by_thread, stack })
}

/// What is live, and what has been allocated, with addresses only. It reads no symbols, so it
/// suits stripped programs; [`symbolize`](crate::symbolize) or a debug file can name it later.
pub fn snapshot() -> Result<Profile> {
    with_stack(|| take(true))
}
