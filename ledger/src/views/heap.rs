//! Each stack's counts as the source has them: now, or when the heap was largest.

use jemalloc_profile::internal::change::{mark_kept, origin};
use jemalloc_profile::internal::query::Query;
use jemalloc_profile::{Profile, View};

use super::Pending;
use crate::assemble::Assembler;
use crate::error::Result;
use crate::memory::preflight;
use crate::source::{Measure, Object, Source, Stack};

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
    let mut out = source.stacks(measure, &mut add)?;
    if view == View::Heap {
        out.keep_origin(measure != Measure::Live);
    }
    out.finish(view)
}

/// The heap, with markers for the samples from before a `time` of the source's. Those are from a
/// second snapshot, so a free in between makes an error a little too large.
fn take_marked(source: &dyn Source, time: u64) -> Result<Profile> {
    let mut now = take(source, Measure::Heap)?;
    let is_kept = |object: &Object| (object.born < time).then_some(0);
    let kept = source.objects(&is_kept, &mut |out, site, group| {
        out.sum(site, None, group.sums.inuse())
    })?;
    let kept = kept.finish(View::Heap)?;
    preflight(now.working_memory() + kept.working_memory())?;
    mark_kept(&mut now, &kept, time);
    Ok(now)
}

/// The heap, with what makes the errors of its change [since](Profile::since) `earlier` exact.
pub fn take_after(source: &dyn Source, earlier: &Profile) -> Result<Profile> {
    match origin(earlier) {
        Some(origin) => take_marked(source, origin.time),
        None => take(source, Measure::Heap),
    }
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
    Ok(match (query.duration(), query.kept_since) {
        (None, None) => Box::new(now),
        (None, Some(time)) => Box::new(move || take_marked(source, time)),
        (Some(_), _) => {
            let earlier = now()?;
            Box::new(move || compare(Profile::since, &take_after(source, &earlier)?, &earlier))
        }
    })
}

pub(super) fn begin_peak(source: &'static dyn Source, _: &Query) -> Result<Box<dyn Pending>> {
    Ok(Box::new(move || take(source, Measure::Peak)))
}
