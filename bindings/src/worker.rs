//! The thread behind a watcher or a pusher.

use std::ffi::CStr;
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::Duration;

use crate::Result;
use crate::control::Unsampled;
use crate::spawn::spawn;

#[derive(Debug, Default)]
struct State {
    thread: Option<ThreadId>,
    stopped: bool,
    ended: bool,
    delivered: u64,
    failures: u64,
    last_error: Option<String>,
}

#[derive(Debug, Default)]
pub(crate) struct Shared {
    state: Mutex<State>,
    wake: Condvar,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits, and returns whether to go on.
    pub(crate) fn sleep(&self, time: Duration) -> bool {
        let running = |state: &mut State| !state.stopped;
        let woken = self.wake.wait_timeout_while(self.state(), time, running);
        !woken.unwrap_or_else(PoisonError::into_inner).0.stopped
    }

    pub(crate) fn delivered(&self) {
        self.state().delivered += 1;
    }

    pub(crate) fn failed(&self, error: impl Display) {
        let mut state = self.state();
        state.failures += 1;
        state.last_error = Some(error.to_string());
    }
}

/// A thread that takes profiles and sends them on. It is not sampled. Dropping this leaves it
/// running.
#[derive(Debug)]
pub struct Worker {
    shared: Arc<Shared>,
    process: u32,
}

impl Worker {
    pub(crate) fn start(
        name: &'static CStr,
        work: impl FnOnce(&Shared) + Send + 'static,
    ) -> Result<Self> {
        let shared = Arc::<Shared>::default();
        let theirs = shared.clone();
        spawn(name, move || {
            theirs.state().thread = Some(thread::current().id());
            if panic::catch_unwind(AssertUnwindSafe(|| work(&theirs))).is_err() {
                theirs.failed("the thread panicked, and has ended; see standard error");
            }
            theirs.state().ended = true;
            theirs.wake.notify_all();
        })?;
        Ok(Self {
            shared,
            process: std::process::id(),
        })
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
        if self.process != std::process::id() {
            // A forked child has no such thread.
            return std::mem::forget(self);
        }
        let caller = Some(thread::current().id());
        let mut state = self.shared.state();
        state.stopped = true;
        self.shared.wake.notify_all();
        let busy = |state: &mut State| !state.ended && state.thread != caller;
        drop(self.shared.wake.wait_while(state, busy));
    }
}
