//! A profile's timeline, which goes with the answer to `why`, and with the file of a run.

use jemalloc_profile::internal::report::size;
use jemalloc_profile::internal::timeline::{adopt, axis};
use jemalloc_profile::{Gap, Profile, View};

use crate::assemble::Assembler;
use crate::error::Result;
use crate::memory::preflight;
use crate::process::cgroup::Cgroup;
use crate::source::{Measure, Source};
use crate::timeline::Timeline;

/// Finishes a profile that has been given the timeline's rows.
pub(super) fn finish(mut out: Assembler, timeline: Timeline) -> Result<Profile> {
    if timeline.unknown > 0 {
        out.note(format!(
            "too many stacks hold memory for each to have a timeline, so {} on light ones seem to \
             have always been there; sample less often",
            size(timeline.unknown)
        ));
    }
    let mut profile = out.finish(View::Heap)?;
    *axis(&mut profile) = timeline.axis;
    Ok(profile)
}

/// Gives a profile of any view its source's timeline.
pub fn add(profile: &mut Profile, source: &dyn Source) -> Result<()> {
    let timeline = source.timeline(usize::MAX)?;
    let out = source.stacks(Measure::Live, &mut |out, stack| {
        timeline.row(stack.id).map_or(Ok(()), |row| {
            let site = out.site(stack.frames, stack.process)?;
            out.add_row(site, row)
        })
    })?;
    let rows = finish(out, timeline)?;
    preflight(profile.working_memory() + rows.working_memory())?;
    adopt(profile, &rows);
    axis(profile).limit = (Cgroup::find(None).usage().ok().flatten()).map(|it| it.limit);
    let is_noted = |gap: &&Gap| rows.info().notes.contains(&gap.note);
    (rows.info().gaps.iter().filter(is_noted))
        .for_each(|it| profile.info_mut().add_gap(it.clone()));
    let notes = &mut profile.info_mut().notes;
    let new: Vec<_> = (rows.info().notes.iter().filter(|it| !notes.contains(it))).collect();
    notes.extend(new.into_iter().cloned());
    Ok(())
}
