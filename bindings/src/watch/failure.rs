//! Holds a thread whose allocation has failed, until the watcher has saved a profile.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use crate::error::Result;
use crate::hooks::failures::{self, FailureHook};
use crate::runtime::process_id::ProcessId;
use crate::runtime::reserve::Reserve;
use crate::runtime::worker::Shared;

/// How long a failure is held. The watcher's callback may need a lock that its thread has.
const PATIENCE: Duration = Duration::from_secs(10);

/// What a watcher and the failing threads both see. It is never freed.
pub(super) struct Alarm {
    pub(super) reserve: Reserve,
    worker: Arc<Shared>,
    process: ProcessId,
    is_on: AtomicBool,
    /// The times below are in milliseconds from this.
    epoch: Instant,
    /// Until when failures are held. It is 0 unless a capture is wanted.
    deadline: AtomicU64,
    /// Failures before this pass at once.
    quiet_until: AtomicU64,
    size: AtomicUsize,
}

impl Alarm {
    pub(super) fn install(reserve: Reserve, worker: Arc<Shared>) -> Result<&'static Self> {
        let alarm = Box::leak(Box::new(Self {
            reserve,
            worker,
            process: ProcessId::current(),
            is_on: AtomicBool::new(true),
            epoch: Instant::now(),
            deadline: AtomicU64::new(0),
            quiet_until: AtomicU64::new(0),
            size: AtomicUsize::new(0),
        }));
        failures::add(alarm).map(|()| &*alarm)
    }

    fn time_in(&self, wait: Duration) -> u64 {
        let time = self.epoch.elapsed().saturating_add(wait);
        time.as_millis().try_into().unwrap_or(u64::MAX)
    }

    /// The size of an allocation that waits for a capture.
    pub(super) fn ringing(&self) -> Option<usize> {
        (self.deadline.load(SeqCst) != 0).then(|| self.size.load(SeqCst))
    }

    /// Whether the failures have stopped waiting.
    pub(super) fn is_overdue(&self) -> bool {
        self.time_in(Duration::ZERO) >= self.deadline.load(SeqCst)
    }

    /// Lets the failures go on, and any more that come within `gap`.
    pub(super) fn answer(&self, gap: Duration) {
        self.quiet_until.store(self.time_in(gap), SeqCst);
        self.deadline.store(0, SeqCst);
    }

    pub(super) fn turn_off(&self) {
        self.is_on.store(false, SeqCst);
    }
}

impl FailureHook for Alarm {
    fn failure(&self, size: usize) {
        let now = || self.time_in(Duration::ZERO);
        if self.process != ProcessId::current() || now() < self.quiet_until.load(SeqCst) {
            return;
        }
        self.size.store(size, SeqCst);
        // Every thread that fails meanwhile waits too, or it would abort the process.
        let ours = self.time_in(PATIENCE);
        let set = self.deadline.compare_exchange(0, ours, SeqCst, SeqCst);
        let deadline = set.err().unwrap_or(ours);
        while self.deadline.load(SeqCst) == deadline && self.is_on.load(SeqCst) && now() < deadline
        {
            self.worker.nudge();
            thread::sleep(Duration::from_millis(1));
        }
    }
}
