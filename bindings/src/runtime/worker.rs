//! The threads behind a watcher or a pusher.

use std::ffi::CStr;
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Condvar, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::Duration;

use jemalloc_profile::internal::report::printable;

use super::fork::PerProcess;
use super::thread::spawn;
use crate::error::Result;
use crate::ffi::control::Unsampled;

#[derive(Debug, Default)]
struct State {
    /// The threads that have begun to run.
    threads: Vec<ThreadId>,
    stopped: bool,
    /// How many threads have been started, and have not ended.
    running: usize,
    delivered: u64,
    failures: u64,
    last_error: Option<String>,
}

/// What a worker's threads and its handle all see.
#[derive(Debug, Default)]
pub(crate) struct Shared {
    state: PerProcess<State>,
    wake: Condvar,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Waits, and returns whether to go on.
    #[cfg(feature = "push")]
    pub(crate) fn sleep(&self, time: Duration) -> bool {
        self.sleep_unless(time, || false)
    }

    /// Waits, and returns whether to go on. A [`nudge`](Self::nudge) ends the wait if there `is_work`.
    pub(crate) fn sleep_unless(&self, time: Duration, is_work: impl Fn() -> bool) -> bool {
        let running = |state: &mut State| !state.stopped && !is_work();
        let woken = self.wake.wait_timeout_while(self.state(), time, running);
        !woken.unwrap_or_else(PoisonError::into_inner).0.stopped
    }

    /// It takes no lock, so it can come just too early, and has to be repeated.
    pub(crate) fn nudge(&self) {
        self.wake.notify_all();
    }

    /// Like a nudge, but never too early.
    pub(crate) fn wake_all(&self) {
        drop(self.state());
        self.nudge();
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.state().stopped
    }

    /// Starts one of the worker's threads.
    pub(crate) fn spawn(
        self: &Arc<Self>,
        name: &'static CStr,
        work: impl FnOnce(&Self) + Send + 'static,
    ) -> Result<()> {
        self.state().running += 1;
        let theirs = self.clone();
        let started = spawn(name, move || {
            theirs.state().threads.push(thread::current().id());
            theirs.nudge();
            if panic::catch_unwind(AssertUnwindSafe(|| work(&theirs))).is_err() {
                theirs.failed("the thread panicked, and has ended; see standard error");
            }
            theirs.state().running -= 1;
            theirs.nudge();
        });
        started.inspect_err(|_| self.state().running -= 1)
    }

    pub(crate) fn delivered(&self) {
        self.state().delivered += 1;
    }

    pub(crate) fn failed(&self, error: impl Display) {
        let mut state = self.state();
        state.failures += 1;
        state.last_error = Some(printable(&error.to_string()));
    }
}

/// A thread that takes profiles and sends them on. It is not sampled. Dropping this leaves it
/// running. A forked child has no such thread: there the counts are zero, and `stop` does nothing.
#[derive(Debug)]
pub struct Worker {
    shared: Arc<Shared>,
}

impl Worker {
    pub(crate) fn start(
        shared: Arc<Shared>,
        name: &'static CStr,
        work: impl FnOnce(&Shared) + Send + 'static,
    ) -> Result<Self> {
        shared.spawn(name, work).map(|()| Self { shared })
    }

    /// Waits until the threads have made their first allocations, which nothing could save from failing.
    pub(crate) fn wait_for_start(&self) {
        let is_unborn = |state: &mut State| state.threads.len() < state.running;
        drop(self.shared.wake.wait_while(self.shared.state(), is_unborn));
    }

    /// How many times a profile has reached a destination.
    pub fn delivered(&self) -> u64 {
        self.shared.state().delivered
    }

    /// How many times something has failed for good, after any retries.
    pub fn failures(&self) -> u64 {
        self.shared.state().failures
    }

    /// The reason for the latest failure.
    pub fn last_error(&self) -> Option<String> {
        let _own = Unsampled::enter();
        self.shared.state().last_error.clone()
    }

    /// Ends the thread, and waits for what it is sending. Retries are left out.
    pub fn stop(self) {
        let caller = thread::current().id();
        let mut state = self.shared.state();
        state.stopped = true;
        self.shared.wake.notify_all();
        let busy = |state: &mut State| state.running > 0 && !state.threads.contains(&caller);
        drop(self.shared.wake.wait_while(state, busy));
    }
}
