//! Each stack's counts as the source has them: now, or when the heap was largest.

use jemalloc_profile::internal::query::Query;
use jemalloc_profile::{Profile, View};

use super::Pending;
use crate::assemble::Assembler;
use crate::error::Result;
use crate::memory::preflight;
use crate::source::{Measure, Source, Stack};

/// Adds a stack with all its counts.
pub fn add(out: &mut Assembler, stack: &Stack<'_>) -> Result<()> {
    let site = out.site(stack.frames, stack.process)?;
    for each in stack.threads {
        out.add(site, Some(each.thread), each.live.inuse())?;
    }
    out.add(site, None, stack.counts)
}

/// The profile of one moment.
pub fn take(source: &dyn Source, measure: Measure) -> Result<Profile> {
    let view = match measure {
        Measure::Peak => View::Peak,
        _ => View::Heap,
    };
    source.stacks(measure, &mut add)?.finish(view)
}

/// Runs [`Profile::since`] or the like, if there is memory for it.
pub fn compare(
    operation: fn(&Profile, &Profile) -> jemalloc_profile::Result<Profile>,
    now: &Profile,
    earlier: &Profile,
) -> Result<Profile> {
    preflight(now.working_memory() + earlier.working_memory())?;
    Ok(operation(now, earlier)?)
}

/// Over a window, the heap view is the change from its start to its end.
pub(super) fn begin(source: &'static dyn Source, query: &Query) -> Result<Box<dyn Pending>> {
    let now = move || take(source, Measure::Heap);
    if query.duration().is_none() {
        return Ok(Box::new(now));
    }
    let earlier = now()?;
    Ok(Box::new(move || compare(Profile::since, &now()?, &earlier)))
}

pub(super) fn begin_peak(source: &'static dyn Source, _: &Query) -> Result<Box<dyn Pending>> {
    Ok(Box::new(move || take(source, Measure::Peak)))
}
