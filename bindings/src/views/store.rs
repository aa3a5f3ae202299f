//! jemalloc's own store of samples and stacks, as a source of rows.

use jemalloc_prof_ledger::assemble::Assembler;
use jemalloc_prof_ledger::process::Process;
use jemalloc_prof_ledger::source::{Classify, Each, EachStack, Group, Measure, Source, Window};
use jemalloc_prof_ledger::survey::{Effort, Sample, Samples, Survey};
use jemalloc_prof_ledger::timeline::Timeline;
use jemalloc_prof_ledger::{self as ledger, event::Kind};
use jemalloc_sys_fork::GUEST;

use super::window::Follower;
use super::{reader, timeline};
use crate::error::CONF_VARIABLE;
use crate::ffi::census::{Allocator, Census};
use crate::ffi::ctl;

/// The heap of this process.
pub(super) struct Store;

impl Source for Store {
    fn now(&self) -> ledger::Result<u64> {
        Ok(ctl::ready()?.now)
    }

    fn stacks(&self, measure: Measure, view: EachStack<'_>) -> ledger::Result<Assembler> {
        Ok(reader::stacks(measure, view)?)
    }

    fn objects(&self, classify: Classify<'_>, view: Each<'_, Group>) -> ledger::Result<Assembler> {
        Ok(reader::objects(classify, view)?)
    }

    fn follow(&'static self) -> ledger::Result<Box<dyn Window>> {
        Ok(Box::new(Follower::start()?))
    }

    fn survey(&self, effort: Effort) -> ledger::Result<Survey> {
        let (census, now) = (Census::get()?, self.now()?);
        let (mut survey, mut samples) =
            (Survey::new(effort, CONF_VARIABLE), Samples::new(effort, 1));
        let wants_samples = !matches!(effort, Effort::Accounts);
        if wants_samples {
            census.samples(&mut |sample| {
                effort.check_time()?;
                Ok(samples.push(Sample {
                    stack: sample.stack_id,
                    kind: Kind::Heap,
                    size: sample.size,
                    weight: sample.weight,
                    age: Sample::age_between(sample.time, now),
                    proxy: sample.proxy as u64,
                    serial: 0,
                })?)
            })?;
        }
        let process = Process::own();
        match GUEST {
            true => {
                let forbidden = |error: &_| format!("/proc/self/mem cannot be opened ({error})");
                survey.add_native(&process, process.memory(None), forbidden, samples)?
            }
            false => survey.add(&process, Ok(&mut Allocator::own()?), samples)?,
        };
        if wants_samples {
            census.lifetimes(&mut |&life| Ok(survey.add_life(life)?))?;
        }
        Ok(survey)
    }

    fn timeline(&self, most_rows: usize) -> ledger::Result<Timeline> {
        Ok(timeline::take(most_rows)?)
    }
}
