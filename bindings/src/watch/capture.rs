//! The profile that a watcher hands on.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use jemalloc_prof_ledger::memory::preflight;
use jemalloc_prof_ledger::survey::Effort;
use jemalloc_prof_ledger::views::{largest, why};
use jemalloc_profile::internal::why::{accounts, attach};
use jemalloc_profile::{Profile, View};

use crate::error::{Error, Result};
use crate::views::{self, subject::subject};

const STACKS: usize = 2000;
/// Pages are counted for as long as a leak of this many bytes a second would need to reach the
/// limit, within these bounds.
const FASTEST_LEAK: f64 = 4e9;
const COUNTING_SECONDS: (f64, f64) = (0.01, 1.0);
/// With less room than this below the limit, counting pages could itself cost the capture.
const LEAST_ROOM: f64 = (4 << 20) as f64;
pub(super) const PREFIX: &str = "heap-";
pub(super) const SUFFIX: &str = ".pb.gz";

/// What was live when memory passed a mark: the 2,000 largest stacks, and the sum of the rest.
/// It also holds what `jeheap why` needs.
pub struct Capture {
    pprof: Vec<u8>,
    file_name: String,
    used: u64,
    limit: Option<u64>,
}

impl Capture {
    /// The profile as gzipped pprof, with function names and labels.
    pub fn pprof(&self) -> &[u8] {
        &self.pprof
    }

    /// `heap-MILLISECONDS-PID.pb.gz`, with the Unix time. Names sort by age.
    pub fn file_name(&self) -> &str {
        &self.file_name
    }

    /// The bytes that passed the mark: the cgroup's, or the resident set.
    pub fn used(&self) -> u64 {
        self.used
    }

    /// The cgroup's limit, if the mark was a fraction of it.
    pub fn limit(&self) -> Option<u64> {
        self.limit
    }

    /// `failed` is the size of the allocation whose failure is the reason, if one is.
    pub(super) fn take(used: u64, limit: Option<u64>, failed: Option<usize>) -> Result<Self> {
        let mut profile = largest::take(subject().source(), STACKS)?;
        // An empty capture would be the newest, and so the one that is read.
        if !subject().is_running() {
            let reason = "the program has ended, so there is no capture";
            return Err(Error::Invalid(reason.into()));
        }
        if failed.is_none()
            && let Err(error) = add_details(&mut profile, used, limit)
        {
            let note = format!("the parts of RSS are left out: {error}");
            profile.info_mut().notes.push(note);
        }
        let mib = |bytes| bytes as f64 / 1048576.0;
        profile.info_mut().notes.push(match limit.map(mib) {
            Some(limit) => format!("captured at {:.1} MiB of {limit:.1} allowed", mib(used)),
            None => format!("captured at {:.1} MiB resident", mib(used)),
        });
        let failure = failed.map(|bytes| format!("an allocation of {bytes} bytes has failed"));
        profile.info_mut().notes.extend(failure);
        let (time, process) = (unique_milliseconds(), std::process::id());
        Ok(Self {
            pprof: views::render(&View::Heap.into(), profile)?,
            file_name: format!("{PREFIX}{time:013}-{process}{SUFFIX}"),
            used,
            limit,
        })
    }
}

fn add_details(profile: &mut Profile, used: u64, limit: Option<u64>) -> Result<()> {
    let room = limit.unwrap_or(u64::MAX).saturating_sub(used) as f64;
    if room < LEAST_ROOM {
        return Err(Error::Invalid("the limit was too near".into()));
    }
    let seconds = (room / FASTEST_LEAK).clamp(COUNTING_SECONDS.0, COUNTING_SECONDS.1);
    let deadline = Instant::now() + Duration::from_secs_f64(seconds);
    let mut detailed = why::take(subject().source(), Effort::Until(deadline))?;
    if let Some(accounts) = accounts(&mut detailed).filter(|_| limit.is_some()) {
        // The watched cgroup need not be the process's own.
        (accounts.limit, accounts.used) = (limit, Some(used));
    }
    // Writing it makes copies, and must not be what costs the capture.
    preflight(4 * (profile.working_memory() + detailed.working_memory()))?;
    Ok(attach(profile, &detailed)?)
}

fn unique_milliseconds() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    LAST.fetch_max(now.as_millis() as u64, Ordering::Relaxed);
    LAST.fetch_add(1, Ordering::Relaxed)
}

impl fmt::Debug for Capture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Capture")
            .field("file_name", &self.file_name)
            .field("used", &self.used)
            .field("limit", &self.limit)
            .finish_non_exhaustive()
    }
}
