//! Takes captures to their destinations. Each has a thread of its own, so one that hangs holds up
//! neither the watching nor another.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::directory::Directory;
use super::{Capture, complain};
use crate::error::Result;
use crate::runtime::lock;
use crate::runtime::reserve::Reserve;
use crate::runtime::worker::Shared;

/// So many captures wait for one destination. Beyond that, the oldest is dropped.
const WAITING: usize = 4;
/// A callback may end the process, so it waits this long for the directories.
const DIRECTORY_WAIT: Duration = Duration::from_secs(1);
/// Once one destination has a capture, a failed allocation waits only this long for the others.
const STRAGGLER_WAIT: Duration = Duration::from_secs(2);

pub(super) enum Destination {
    Callback(Box<dyn FnMut(&Capture) + Send>),
    Directory(Directory),
    #[cfg(feature = "push")]
    Endpoint(crate::push::Endpoint),
}

/// Why a capture was taken.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cause {
    Mark,
    /// An allocation has failed, and its thread is waiting.
    Alarm,
}

/// A capture on its way.
pub(super) struct Parcel {
    capture: Capture,
    cause: Cause,
    /// How many destinations have yet to take or refuse it, and how many of them are directories.
    left: AtomicUsize,
    directories_left: AtomicUsize,
    first_delivered: OnceLock<Instant>,
}

impl Parcel {
    /// Whether nobody need wait for it any longer.
    pub(super) fn is_settled(&self) -> bool {
        let first = self.first_delivered.get();
        self.left.load(SeqCst) == 0 || first.is_some_and(|at| at.elapsed() > STRAGGLER_WAIT)
    }
}

/// One destination's part in a parcel, which ends when this is dropped.
struct Errand {
    parcel: Arc<Parcel>,
    is_to_directory: bool,
}

impl Drop for Errand {
    fn drop(&mut self) {
        (self.parcel.directories_left).fetch_sub(self.is_to_directory.into(), SeqCst);
        self.parcel.left.fetch_sub(1, SeqCst);
    }
}

/// The errands that wait, and whether more may come.
struct Mailbox(Mutex<(VecDeque<Errand>, bool)>, Condvar);

impl Mailbox {
    fn next(&self) -> Option<Errand> {
        let is_idle = |(errands, is_open): &mut (VecDeque<_>, bool)| errands.is_empty() && *is_open;
        let woken = self.1.wait_while(lock(&self.0), is_idle);
        woken.unwrap_or_else(PoisonError::into_inner).0.pop_front()
    }
}

/// The watcher's end of a destination's thread. That ends once this is dropped and its work is done.
struct Courier {
    mailbox: Arc<Mailbox>,
    is_to_directory: bool,
    /// If it takes captures of one cause only, that cause.
    only: Option<Cause>,
}

impl Drop for Courier {
    fn drop(&mut self) {
        lock(&self.mailbox.0).1 = false;
        self.mailbox.1.notify_one();
    }
}

impl Destination {
    #[cfg_attr(not(feature = "push"), expect(unused_variables))]
    fn deliver(&mut self, parcel: &Parcel, shared: &Shared) -> Result<(), String> {
        let capture = &parcel.capture;
        match self {
            Self::Callback(callback) => {
                let started = Instant::now();
                while parcel.directories_left.load(SeqCst) > 0 && started.elapsed() < DIRECTORY_WAIT
                {
                    thread::sleep(Duration::from_micros(200));
                }
                panic::catch_unwind(AssertUnwindSafe(|| callback(capture)))
                    .map_err(|_| "the callback panicked".to_owned())
            }
            Self::Directory(directory) => {
                directory.write(capture).map_err(|error| error.to_string())
            }
            #[cfg(feature = "push")]
            Self::Endpoint(endpoint) => {
                // Whatever the server asks for, the process may not have long.
                let pause = |time: Duration| shared.sleep(time.min(Duration::from_secs(2)));
                endpoint.post(None, capture.file_name(), capture.pprof(), pause)
            }
        }
    }

    fn serve(mut self, mailbox: &Mailbox, reserve: Option<Reserve>, shared: &Shared) {
        let (is_callback, mut is_hopeless) = (matches!(self, Self::Callback(_)), false);
        while let Some(errand) = mailbox.next() {
            let parcel = &*errand.parcel;
            let mut deliver = || {
                let outcome = match is_hopeless {
                    true => Err("a capture was left out, as the watcher was stopped".to_owned()),
                    false => self.deliver(parcel, shared),
                };
                is_hopeless = outcome.is_err() && shared.is_stopped();
                match outcome {
                    Ok(()) => {
                        parcel.first_delivered.get_or_init(Instant::now);
                        shared.delivered();
                    }
                    Err(error) => complain(shared, error),
                }
            };
            // Nothing would catch the failure of this thread's own allocation. But a callback may
            // keep what it allocates.
            let reserve = reserve.filter(|_| parcel.cause == Cause::Alarm || !is_callback);
            if reserve.is_none_or(|reserve| reserve.spend(&mut deliver).is_err()) {
                deliver();
            }
            drop(errand);
            shared.wake_all();
        }
    }
}

/// The threads of all destinations.
pub(super) struct Couriers(Vec<Courier>);

impl Couriers {
    /// With a `reserve`, there may be alarms.
    pub(super) fn start(
        destinations: Vec<Destination>,
        reserve: Option<Reserve>,
        shared: &Arc<Shared>,
    ) -> Result<Self> {
        let mut couriers = Vec::new();
        let mut start = |destination: Destination, only| {
            let errands = Mutex::new((VecDeque::with_capacity(WAITING), true));
            let mailbox = Arc::new(Mailbox(errands, Condvar::new()));
            couriers.push(Courier {
                mailbox: mailbox.clone(),
                is_to_directory: matches!(destination, Destination::Directory(_)),
                only,
            });
            shared.spawn(c"jemalloc-send", move |shared| {
                destination.serve(&mailbox, reserve, shared)
            })
        };
        for destination in destinations {
            match &destination {
                // An alarm cannot wait for a POST that is under way.
                #[cfg(feature = "push")]
                Destination::Endpoint(endpoint) if reserve.is_some() => {
                    start(Destination::Endpoint(endpoint.clone()), Some(Cause::Alarm))?;
                    start(destination, Some(Cause::Mark))?;
                }
                _ => start(destination, None)?,
            }
        }
        Ok(Self(couriers))
    }

    /// Hands a capture to each, and returns at once.
    pub(super) fn send(&self, capture: Capture, cause: Cause, shared: &Shared) -> Arc<Parcel> {
        let takers = || {
            self.0
                .iter()
                .filter(|it| it.only.is_none_or(|only| only == cause))
        };
        let parcel = Arc::new(Parcel {
            capture,
            cause,
            left: takers().count().into(),
            directories_left: takers().filter(|it| it.is_to_directory).count().into(),
            first_delivered: OnceLock::new(),
        });
        for &Courier {
            ref mailbox,
            is_to_directory,
            ..
        } in takers()
        {
            let mut state = lock(&mailbox.0);
            let dropped = (state.0.len() == WAITING).then(|| state.0.pop_front());
            let parcel = parcel.clone();
            state.0.push_back(Errand {
                parcel,
                is_to_directory,
            });
            drop(state);
            mailbox.1.notify_one();
            if dropped.is_some() {
                complain(
                    shared,
                    "a destination is too slow, and has missed a capture",
                );
            }
        }
        parcel
    }
}
