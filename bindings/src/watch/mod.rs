//! Profiles that leave the process before it is killed for its memory.
//!
//! ```no_run
//! use jemalloc_prof::watch::Watcher;
//!
//! // At 80%, 90% and 95% of the container's limit.
//! Watcher::new().to_directory("/var/lib/app/heap", 64 << 20).start()?;
//! # Ok::<(), jemalloc_prof::Error>(())
//! ```

mod capture;
mod courier;
mod directory;
mod failure;
mod marks;
mod pace;

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use jemalloc_prof_ledger::process::cgroup::{Ceilings, Cgroup, Usage};

use crate::error::{Error, Result};
use crate::ffi::control::Unsampled;
use crate::ffi::stats;
use crate::runtime::reserve::Reserve;
use crate::runtime::worker::{Shared, Worker};
use crate::views::timeline::note_rss;
pub use capture::Capture;
use courier::{Cause, Couriers, Destination, Parcel};
use directory::Directory;
use failure::Alarm;
use marks::Marks;
use pace::Pace;

const FRACTIONS: [f64; 3] = [0.8, 0.9, 0.95];

/// Takes a profile when memory passes a mark, and hands it to each destination.
///
/// A mark fires once, and again only after memory has been a twentieth below it. Without marks of
/// your own, they are 80%, 90% and 95% of the cgroup's limit.
#[must_use = "it does nothing until it is started"]
pub struct Watcher {
    fractions: Vec<f64>,
    bytes: Vec<u64>,
    reserve: Option<usize>,
    cgroup: Option<PathBuf>,
    poll: Duration,
    gap: Duration,
    destinations: Vec<Destination>,
}

impl Watcher {
    /// A watcher with no destination yet.
    pub fn new() -> Self {
        Self {
            fractions: Vec::new(),
            bytes: Vec::new(),
            reserve: None,
            cgroup: None,
            poll: Duration::from_millis(100),
            gap: Duration::from_secs(5),
            destinations: Vec::new(),
        }
    }

    /// Adds a mark at this share of the cgroup's limit, such as 0.9. What counts is the memory of
    /// the whole cgroup, less the caches that the kernel can drop. The same share of
    /// `memory.high`, and of the limit with swap, is a mark too.
    pub fn at_fraction(mut self, fraction: f64) -> Self {
        self.fractions.push(fraction);
        self
    }

    /// Adds a mark at this size of the process's resident set. It needs no cgroup.
    pub fn at_bytes(mut self, bytes: u64) -> Self {
        self.bytes.push(bytes);
        self
    }

    /// Adds a mark at any allocation that fails, as under `RLIMIT_AS`. It needs no cgroup.
    ///
    /// The failing thread waits for the capture, up to ten seconds, before it goes on to abort. The
    /// capture is made in `reserve_bytes` of address space, which are set aside now and not touched
    /// until then. 64 MiB is enough for most programs. Threads whose sampling is off do not count.
    pub fn at_failed_allocation(mut self, reserve_bytes: usize) -> Self {
        self.reserve = Some(reserve_bytes);
        self
    }

    /// Watches the cgroup in this directory, v2 or v1, instead of the process's own and its parents.
    pub fn cgroup(mut self, directory: impl Into<PathBuf>) -> Self {
        self.cgroup = Some(directory.into());
        self
    }

    /// How often to look: every 100 ms by default, and at most every millisecond. It looks more
    /// often by itself as the cgroup's limit nears.
    pub fn poll_every(mut self, period: Duration) -> Self {
        self.poll = period.max(Duration::from_millis(1));
        self
    }

    /// The least time between two captures: 5 s by default. A mark that is passed sooner fires
    /// when that time is over, if memory is still above it.
    pub fn min_gap(mut self, gap: Duration) -> Self {
        self.gap = gap;
        self
    }

    /// Hands each capture to `callback`, on a thread of its own and outside the allocator.
    pub fn to_callback(mut self, callback: impl FnMut(&Capture) + Send + 'static) -> Self {
        let _own = Unsampled::enter();
        let callback = Destination::Callback(Box::new(callback));
        self.destinations.push(callback);
        self
    }

    /// Writes each capture into a directory, which is made if need be. The oldest captures, those
    /// of other processes too, are deleted to keep all within `max_bytes`. No other file is.
    pub fn to_directory(mut self, path: impl Into<PathBuf>, max_bytes: u64) -> Self {
        let path = path.into();
        let directory = Destination::Directory(Directory { path, max_bytes });
        self.destinations.push(directory);
        self
    }

    /// POSTs each capture. `Content-Disposition` holds its [file name](Capture::file_name).
    #[cfg(feature = "push")]
    pub fn to_endpoint(mut self, endpoint: crate::push::Endpoint) -> Self {
        self.destinations.push(Destination::Endpoint(endpoint));
        self
    }

    /// Checks the marks, the cgroup and the directories, and starts the watcher's threads. Later
    /// failures are counted, and printed to standard error.
    pub fn start(self) -> Result<Worker> {
        self.start_or("set one, or use only `Watcher::at_bytes`")
    }

    /// Starts it. `advice` is for when the cgroup has no limit.
    pub(crate) fn start_or(mut self, advice: &str) -> Result<Worker> {
        let _own = Unsampled::enter()?;
        let invalid = |reason: String| Err(Error::Invalid(reason));
        if self.destinations.is_empty() {
            return invalid("captures would go nowhere; add `to_directory` or another".into());
        }
        if let Some(bad) = self.fractions.iter().find(|&&at| !(at > 0.0 && at < 1.0)) {
            return invalid(format!(
                "a fraction of the limit must be between 0 and 1, such as 0.9, and {bad} is not"
            ));
        }
        if self.fractions.is_empty() && self.bytes.is_empty() && self.reserve.is_none() {
            self.fractions = FRACTIONS.into();
        }
        let cgroup = (!self.fractions.is_empty()).then(|| Cgroup::find(self.cgroup.as_deref()));
        if let Some(cgroup) = &cgroup
            && cgroup.usage()?.is_none()
        {
            let what = self.cgroup.as_ref().map(|path| path.display().to_string());
            return invalid(format!(
                "there is no memory limit in {} to take a fraction of; {advice}",
                what.as_deref().unwrap_or("this process's cgroup")
            ));
        }
        for destination in &mut self.destinations {
            if let Destination::Directory(directory) = destination {
                directory.prepare()?;
            }
        }
        let shared = Arc::<Shared>::default();
        let reserve = self.reserve.map(Reserve::of).transpose()?;
        let couriers = Couriers::start(std::mem::take(&mut self.destinations), reserve, &shared)?;
        let alarm = reserve.map(|reserve| Alarm::install(reserve, shared.clone()));
        let fractions = |()| (Marks::new(self.fractions.iter().copied()), Pace::default());
        let mut watch = Watch {
            alarm: alarm.transpose()?,
            awaited: None,
            couriers,
            cgroup,
            fractions: [(); 3].map(fractions),
            bytes: Marks::new(self.bytes.iter().map(|&bytes| bytes as f64)),
            bytes_pace: Pace::default(),
            blind: [false; 2],
            options: self,
        };
        let has_alarm = watch.alarm.is_some();
        let worker = Worker::start(shared, c"jemalloc-watch", move |shared| watch.run(shared))?;
        if has_alarm {
            worker.wait_for_start();
        }
        Ok(worker)
    }
}

impl Default for Watcher {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Watcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watcher")
            .field("fractions", &self.fractions)
            .field("bytes", &self.bytes)
            .finish_non_exhaustive()
    }
}

struct Watch {
    options: Watcher,
    cgroup: Option<Cgroup>,
    alarm: Option<&'static Alarm>,
    /// The capture that failed allocations are waiting for.
    awaited: Option<Arc<Parcel>>,
    couriers: Couriers,
    /// For each of the cgroup's ceilings.
    fractions: [(Marks, Pace); 3],
    bytes: Marks,
    /// Towards the highest of those.
    bytes_pace: Pace,
    /// Whether the cgroup, and the resident set, could not be read last time.
    blind: [bool; 2],
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.alarm.inspect(|alarm| alarm.turn_off());
    }
}

/// The process may not live to be asked, so this is also printed.
fn complain(shared: &Shared, error: impl fmt::Display) {
    shared.failed(&error);
    let error = jemalloc_profile::internal::report::printable(&error.to_string());
    let _ = writeln!(io::stderr(), "jemalloc-prof: watcher: {error}");
}

/// Reports the first failure of each run of them.
fn reading<T>(shared: &Shared, blind: &mut bool, reading: Option<Result<T>>) -> Option<T> {
    let reading = reading?;
    let was_blind = std::mem::replace(blind, reading.is_err());
    if let (Err(error), false) = (&reading, was_blind) {
        complain(shared, error);
    }
    reading.ok()
}

fn resident() -> Result<u64> {
    stats::rss().map_or_else(|| stats::stats().map(|stats| stats.resident), Ok)
}

impl Watch {
    fn run(&mut self, shared: &Shared) {
        let mut last: Option<Instant> = None;
        loop {
            self.answer_alarm(shared);
            let (ceilings, resident) = self.read();
            let ceilings = reading(shared, &mut self.blind[0], ceilings).unwrap_or_default();
            let resident = reading(shared, &mut self.blind[1], resident);

            let (mut due, mut pause) = (None, self.options.poll);
            for (usage, (marks, pace)) in ceilings.each().into_iter().zip(&mut self.fractions) {
                let Some(usage) = usage else { continue };
                if marks.is_due(usage.fraction()) {
                    due = due.or(Some((usage.used, Some(usage.limit))));
                }
                let safe = pace.pause(usage, Instant::now());
                if marks.can_fire() {
                    pause = pause.min(safe);
                }
            }
            let by_bytes = resident.filter(|&bytes| self.bytes.is_due(bytes as f64));
            if let Some((used, limit)) = resident.zip(self.options.bytes.iter().copied().max()) {
                let safe = self.bytes_pace.pause(Usage { used, limit }, Instant::now());
                if self.bytes.can_fire() {
                    pause = pause.min(safe);
                }
            }
            if let Some((used, limit)) = due.or(by_bytes.map(|bytes| (bytes, None)))
                && last.is_none_or(|last| last.elapsed() >= self.options.gap)
            {
                match Capture::take(used, limit, None) {
                    Ok(capture) => {
                        self.fractions.iter_mut().for_each(|each| each.0.fire());
                        self.bytes.fire();
                        self.couriers.send(capture, Cause::Mark, shared);
                    }
                    Err(error) => complain(shared, error),
                }
                last = Some(Instant::now());
            }
            if !shared.sleep_unless(pause, || self.is_called()) {
                return;
            }
        }
    }

    /// The cgroup and the resident set, where there are marks for them. If there is a reserve, it
    /// pays: nothing would catch the failure of this thread's own allocation.
    fn read(&self) -> (Option<Result<Ceilings>>, Option<Result<u64>>) {
        let read = || {
            note_rss();
            let ceilings = self.cgroup.as_ref().map(|cgroup| Ok(cgroup.ceilings()?));
            (ceilings, (!self.options.bytes.is_empty()).then(resident))
        };
        let spent = self.alarm.and_then(|alarm| alarm.reserve.spend(read).ok());
        spent.unwrap_or_else(read)
    }

    /// Whether [`answer_alarm`](Self::answer_alarm) has anything to do.
    fn is_called(&self) -> bool {
        match &self.awaited {
            Some(parcel) => parcel.is_settled(),
            None => self.alarm.and_then(Alarm::ringing).is_some(),
        }
    }

    /// Sends a capture if an allocation has failed, and lets that go on once the capture has arrived.
    fn answer_alarm(&mut self, shared: &Shared) {
        let Some((alarm, size)) = self.alarm.and_then(|it| Some((it, it.ringing()?))) else {
            return;
        };
        if self.awaited.is_none() {
            let spent = alarm.reserve.spend(|| {
                match Capture::take(resident().unwrap_or(0), None, Some(size)) {
                    Ok(capture) => {
                        self.awaited = Some(self.couriers.send(capture, Cause::Alarm, shared))
                    }
                    Err(Error::OutOfMemory) => complain(
                        shared,
                        "the reserve is too small for a capture; give `at_failed_allocation` more",
                    ),
                    Err(error) => complain(shared, error),
                }
            });
            spent.unwrap_or_else(|error| complain(shared, error));
        }
        if alarm.is_overdue() || self.awaited.as_ref().is_none_or(|it| it.is_settled()) {
            self.awaited = None;
            alarm.answer(self.options.gap);
        }
    }
}
