//! This process's timeline: the stacks' from the store, and RSS as our threads note it.

use std::time::Duration;

use jemalloc_prof_ledger::process::{Footprint, Process};
use jemalloc_prof_ledger::timeline::{Past, Resident, Span, Timeline};

use super::subject::is_this_process;
use crate::error::Result;
use crate::ffi::census::Census;
use crate::ffi::ctl;
use crate::runtime::fork::PerProcess;

/// The series, and when the next reading is due.
static RESIDENT: PerProcess<(Resident, u64)> = PerProcess::new();

/// Notes RSS if that is due, and returns how soon to call again. Only the first call allocates.
pub(crate) fn note_rss() -> Option<Duration> {
    let now = ctl::ready().ok().filter(|_| is_this_process())?.now;
    let (resident, due) = &mut *RESIDENT.lock();
    if now >= *due {
        resident.note(now, Footprint::own());
        *due = now + resident.pause().as_nanos() as u64;
    }
    Some(Duration::from_nanos(*due - now))
}

pub(super) fn take(most_rows: usize) -> Result<Timeline> {
    let begin = || -> Result<_> {
        let status = ctl::ready()?;
        let span = Span {
            start: status.since,
            end: status.now,
            peak: ctl::flag(c"opt.prof_peak").then_some(status.peak_time),
            is_running: true,
        };
        Ok(Timeline::new(span, most_rows))
    };
    // The timeline must not end before a stack's last change, so it is begun after they are copied.
    let mut timeline = None;
    Census::get()?.timelines(&mut |raw| {
        let past = Past {
            points: (raw.is_refused == 0).then_some(raw.points),
            tick: raw.tick,
            live: raw.live,
            peak: raw.peak,
        };
        let timeline = match &mut timeline {
            Some(timeline) => timeline,
            none => none.insert(begin()?),
        };
        Ok(timeline.add(raw.stack_id, &past)?)
    })?;
    let mut timeline = timeline.map_or_else(begin, Ok)?;
    let mut resident = RESIDENT.lock().0.clone();
    resident.note(ctl::ready()?.now, Process::own().footprint());
    timeline.set_resident(&resident);
    Ok(timeline)
}
