//! The largest live stacks, found with little memory.

use std::collections::BTreeMap;

use jemalloc_profile::{Column, Counts, Profile, View};
use jemalloc_sys_fork::{je_prof_counts_t, je_prof_stack_t};

use super::assemble::{Assembler, Reader, counts};
use crate::error::Result;

/// What is live on the `limit` largest stacks, and the sum of the rest, with addresses only.
pub(super) fn take(limit: usize) -> Result<Profile> {
    let mut largest = Largest {
        limit,
        ..Largest::default()
    };
    let mut profile = Assembler::new(View::Heap)?.finish(&mut largest)?;
    if let rest @ 1.. = largest.seen.saturating_sub(limit) {
        let note = format!("the sample with no stack sums {rest} smaller ones");
        profile.info_mut().notes.push(note);
    }
    Ok(profile)
}

#[derive(Default)]
struct Largest {
    limit: usize,
    /// These two are of the stack whose threads are being read.
    frames: Vec<u64>,
    live: Counts,
    /// How many stacks had something live.
    seen: usize,
    /// By bytes, and then by arrival.
    kept: BTreeMap<(u64, usize), (Vec<u64>, Counts)>,
    rest: Counts,
}

impl Largest {
    fn end_stack(&mut self) {
        let live = std::mem::take(&mut self.live);
        let bytes = live[Column::InuseSpace].value as u64;
        if bytes == 0 {
            return;
        }
        self.seen += 1;
        let stack = (std::mem::take(&mut self.frames), live);
        self.kept.insert((bytes, self.seen), stack);
        if self.kept.len() > self.limit
            && let Some((_, (frames, live))) = self.kept.pop_first()
        {
            self.frames = frames;
            self.rest += live;
        }
    }
}

impl Reader for Largest {
    fn stack(&mut self, out: &mut Assembler, _: &je_prof_stack_t, frames: &[u64]) -> Result<()> {
        self.end_stack();
        // Once the limit is reached, each stack reuses the vector of one that was evicted.
        if self.seen <= self.limit || self.frames.capacity() < frames.len() {
            out.budget.spend(size_of_val(frames))?;
        }
        frames.clone_into(&mut self.frames);
        Ok(())
    }

    fn live(&mut self, _: &mut Assembler, _: u64, live: &je_prof_counts_t) -> Result<()> {
        self.live += counts(Counts::inuse, live);
        Ok(())
    }

    fn end(&mut self, out: &mut Assembler) -> Result<()> {
        self.end_stack();
        let kept = std::mem::take(&mut self.kept).into_values();
        for (frames, live) in kept.chain([(Vec::new(), self.rest)]) {
            let site = out.site(&frames)?;
            out.add(site, None, live)?;
        }
        Ok(())
    }
}
