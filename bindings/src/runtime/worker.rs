//! The thread behind a watcher or a pusher.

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
    thread: Option<ThreadId>,
    stopped: bool,
    running: bool,
    delivered: u64,
    failures: u64,
    last_error: Option<String>,
}

/// What a worker's thread and its handle both see.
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
        shared.state().running = true;
        let theirs = shared.clone();
        spawn(name, move || {
            theirs.state().thread = Some(thread::current().id());
            theirs.wake.notify_all();
            if panic::catch_unwind(AssertUnwindSafe(|| work(&theirs))).is_err() {
                theirs.failed("the thread panicked, and has ended; see standard error");
            }
            theirs.state().running = false;
            theirs.wake.notify_all();
        })?;
        Ok(Self { shared })
    }

    /// Waits until the thread has made its first allocations, which nothing could save from failing.
    pub(crate) fn wait_for_start(&self) {
        let is_unborn = |state: &mut State| state.thread.is_none();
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
        let caller = Some(thread::current().id());
        let mut state = self.shared.state();
        state.stopped = true;
        self.shared.wake.notify_all();
        let busy = |state: &mut State| state.running && state.thread != caller;
        drop(self.shared.wake.wait_while(state, busy));
    }
}
