//! Where RSS is, who pins the holes, and how old the samples are: what `jeheap why` asks for.
//!
//! The agent's collector makes the same [`Survey`] of other processes.

mod blame;
mod effort;
mod maps;
mod pages;
mod samples;
mod survey;
mod threads;
mod walk;

use std::path::Path;

use jemalloc_profile::internal::why::{Accounts, Evidence, set_accounts};
use jemalloc_profile::{Counts, Profile, View};
use jemalloc_sys_fork::je_prof_stack_t;

pub use effort::Effort;
pub use samples::{Sample, Samples};
pub use survey::{Subject, Survey};

use super::assemble::{Assembler, Reader};
use crate::error::Result;
use crate::ffi::census::{Allocator, Census};
use crate::ffi::{ctl, stats};

fn this_process() -> Result<Subject<'static>> {
    Ok(Subject {
        directory: Path::new("/proc/self"),
        allocator: Ok(Allocator::own()?),
        totals: &|| stats::stats().iter().flat_map(|it| it.named()).collect(),
    })
}

/// The parts of this process's RSS.
pub(super) fn accounts() -> Result<Accounts> {
    let mut survey = Survey::new(Effort::Full);
    survey.add(this_process()?, Effort::Full.samples(1))?;
    Ok(survey.accounts)
}

/// This process's detailed profile, with addresses only.
pub(super) fn detailed(effort: Effort) -> Result<Profile> {
    let (census, now) = (Census::get()?, ctl::ready()?.now);
    let (mut survey, mut samples) = (Survey::new(effort), effort.samples(1));
    census.samples(&mut |sample| {
        effort.check_time()?;
        samples.push(Sample {
            key: sample.stack_id,
            size: sample.size,
            weight: sample.weight,
            age: Sample::age_between(sample.time, now),
            proxy: sample.proxy as u64,
        })
    })?;
    survey.add(this_process()?, samples)?;
    census.lifetimes(&mut |&[stack_id, nanoseconds]| survey.add_life(stack_id, nanoseconds))?;

    let mut profile = Assembler::new(View::Heap)?.finish(&mut Marked(survey.rows()?))?;
    profile.info_mut().notes.append(&mut survey.notes);
    set_accounts(&mut profile, survey.accounts);
    Ok(profile)
}

/// Gives a survey's rows their stacks.
struct Marked(Vec<(u64, Evidence, Counts)>);

impl Reader for Marked {
    fn stack(
        &mut self,
        out: &mut Assembler,
        stack: &je_prof_stack_t,
        frames: &[u64],
    ) -> Result<()> {
        let rows = &self.0[self.0.partition_point(|row| row.0 < stack.id)..];
        let rows = &rows[..rows.partition_point(|row| row.0 == stack.id)];
        if rows.is_empty() {
            return Ok(());
        }
        let site = out.new_site(frames)?;
        for &(_, mark, counts) in rows {
            let site = out.mark(site, mark)?;
            out.add(site, None, counts)?;
        }
        Ok(())
    }
}
