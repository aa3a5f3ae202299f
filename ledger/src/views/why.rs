//! What `jeheap why` asks for: where RSS is, who pins the holes, and what has grown.

use std::time::Duration;

use jemalloc_profile::internal::mapped::MAPPING;
use jemalloc_profile::internal::query::Query;
use jemalloc_profile::internal::why::{
    Evidence, NEEDS_JEMALLOC, Part, Step, accounts, holes, set_accounts,
};
use jemalloc_profile::{Profile, View};

use super::{Pending, timeline};
use crate::assemble::Assembler;
use crate::error::{Error, Result};
use crate::memory::preflight;
use crate::source::{Measure, Source};
use crate::survey::{Effort, Survey};
use crate::timeline::Timeline;

/// A process near its limit gives at least so many stacks their timelines: the largest.
const HURRIED_ROWS: usize = 1000;
/// The notes on mappings are left out unless one part in this many of RSS could be in those.
const NOTABLE_PART: u64 = 4;

/// The detailed profile: a survey's findings, each on its stack.
pub fn take(source: &dyn Source, effort: Effort) -> Result<Profile> {
    let mut survey = source.survey(effort)?;
    let mut timeline = source.timeline(match effort {
        Effort::Until(_) => HURRIED_ROWS,
        _ => usize::MAX,
    })?;
    timeline.axis.limit = survey.accounts.limit;
    let mut out = assemble(source, &mut survey, Some(&timeline))?;
    if !survey.is_thinned {
        out.keep_origin(false);
    }
    let mut profile = timeline::finish(out, timeline)?;
    profile.info_mut().notes.append(&mut survey.notes);
    set_accounts(&mut profile, survey.accounts);
    Ok(profile)
}

/// The detailed profile of a survey that has just been made, with no timeline, and only its own notes.
pub fn of_moment(source: &dyn Source, mut survey: Survey) -> Result<Profile> {
    let mut profile = assemble(source, &mut survey, None)?.finish(View::Heap)?;
    profile.info_mut().notes = survey.notes;
    set_accounts(&mut profile, survey.accounts);
    Ok(profile)
}

fn assemble(
    source: &dyn Source,
    survey: &mut Survey,
    timeline: Option<&Timeline>,
) -> Result<Assembler> {
    let findings = survey.findings()?;
    let mut out = source.stacks(Measure::Live, &mut |out, stack| {
        let found = &findings[findings.partition_point(|it| it.stack < stack.id)..];
        let found = &found[..found.partition_point(|it| it.stack == stack.id)];
        let row = timeline.and_then(|it| it.row(stack.id));
        if found.is_empty() && row.is_none() {
            return Ok(());
        }
        let site = out.site(stack.frames, stack.process)?;
        row.map_or(Ok(()), |row| out.add_row(site, row))?;
        for finding in found {
            let site = out.label_evidence(site, finding.evidence)?;
            out.add(site, None, finding.counts)?;
        }
        Ok(())
    })?;
    survey.mapped.give_rows(&mut out, &mut |out, site, row| {
        let site = out.label(site, MAPPING, row.usage.name())?;
        let age = Step::of(Duration::from_nanos(row.age));
        let site = out.label_evidence(site, Evidence::Mapped(age))?;
        out.sum(site, None, row.sums.inuse())
    })?;
    let outside = [Part::Stacks, Part::Other].map(|part| survey.accounts.part(part));
    if NOTABLE_PART * outside.iter().sum::<u64>() > survey.accounts.total() {
        survey.notes.append(&mut survey.mapped.notes);
    }
    Ok(out)
}

/// The holes in slabs, by the stacks whose live objects pin them.
pub fn fragmentation(source: &dyn Source) -> Result<Profile> {
    let mut detailed = take(source, Effort::Full)?;
    if accounts(&mut detailed).is_some_and(|accounts| accounts.is_all_native()) {
        let reason = format!("the program runs on its own allocator, and {NEEDS_JEMALLOC}");
        return Err(Error::Invalid(reason));
    }
    preflight(detailed.working_memory())?;
    Ok(holes(&detailed))
}

pub(super) fn begin(source: &'static dyn Source, _: &Query) -> Result<Box<dyn Pending>> {
    Ok(Box::new(move || take(source, Effort::Full)))
}

pub(super) fn begin_fragmentation(
    source: &'static dyn Source,
    _: &Query,
) -> Result<Box<dyn Pending>> {
    Ok(Box::new(move || fragmentation(source)))
}
