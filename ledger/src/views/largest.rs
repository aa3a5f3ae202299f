//! The largest live stacks, found with little memory: a watcher's capture.

use std::collections::BTreeMap;
use std::sync::Arc;

use jemalloc_profile::{Column, Counts, Profile, View};

use crate::error::Result;
use crate::event::Identity;
use crate::source::{Measure, Source};

struct Kept {
    process: Option<Arc<Identity>>,
    frames: Vec<u64>,
    live: Counts,
}

/// What is live on the `limit` largest stacks. The rest are summed in one sample with no stack.
pub fn take(source: &dyn Source, limit: usize) -> Result<Profile> {
    // By bytes, and then by the stack's id.
    let mut kept = BTreeMap::<(u64, u64), Kept>::new();
    let (mut rest, mut left_out) = (Counts::default(), 0);
    let mut out = source.stacks(Measure::Live, &mut |out, stack| {
        let bytes = stack.counts[Column::InuseSpace].value as u64;
        if bytes == 0 {
            return Ok(());
        }
        let mut frames = Vec::new();
        if kept.len() < limit {
            out.budget.entry(0)?;
        } else {
            left_out += 1;
            let smallest = kept.first_entry().filter(|it| it.key().0 < bytes);
            let Some(evicted) = smallest.map(|it| it.remove()) else {
                rest += stack.counts;
                return Ok(());
            };
            (rest, frames) = (rest + evicted.live, evicted.frames);
        }
        out.budget.block(size_of_val(stack.frames))?;
        stack.frames.clone_into(&mut frames);
        let entry = Kept {
            process: stack.process.cloned(),
            frames,
            live: stack.counts,
        };
        kept.insert((bytes, stack.id), entry);
        Ok(())
    })?;
    for stack in kept.into_values() {
        let site = out.site(&stack.frames, stack.process.as_ref())?;
        out.add(site, None, stack.live)?;
    }
    if left_out > 0 {
        let site = out.site(&[], None)?;
        out.add(site, None, rest)?;
        out.note(format!(
            "the sample with no stack sums {left_out} smaller ones"
        ));
    }
    out.finish(View::Heap)
}
