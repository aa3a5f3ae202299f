//! Looks for a thread to borrow, starting with those that would notice least.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use super::super::preflight::no_permission;
use super::super::target::{GONE, Status, Target};
use super::calls::{Call, Wait};
use super::landmarks::Landmarks;
use super::loan::{Held, Loan, bit};
use super::safety::{Hazard, Surroundings};
use super::slumber::Slumber;
use crate::failure::{Failure, Result};

/// When the search gives up.
pub const LONGEST: Duration = Duration::from_secs(5);
/// For this long, only threads that wait are tried. A running one could be entering any call.
const WAITING_ONLY: Duration = Duration::from_millis(100);
/// After this long, second best will do: a time-out that starts again, a thread with children, or
/// a doubt that has lasted.
const FUSSY: Duration = Duration::from_millis(1200);
pub const PAUSE: Duration = Duration::from_millis(1);
/// A wait that began within this time loses nothing to speak of if it starts again.
const FRESH: Duration = Duration::from_millis(10);
/// A thread that was no good is left alone for this long.
const REST: Duration = Duration::from_millis(5);

/// What a thread was last seen to do.
struct Sighting {
    at: Instant,
    /// How often it had gone to sleep.
    sleeps: Option<u64>,
    tried: Option<Instant>,
    doubted: Option<Instant>,
}

pub struct Search<'a> {
    pub target: &'a Target,
    landmarks: &'a Landmarks,
    /// Whether whoever asked for the injection has gone.
    pub is_abandoned: &'a dyn Fn() -> bool,
    seen: HashMap<i32, Sighting>,
    /// For how long threads have been held, in all.
    pub held_for: Duration,
}

/// How a thread waits, or `None` if it runs.
pub fn wait_of(target: &Target, id: i32) -> Option<Wait> {
    let text = target.process.thread(id.into()).text("syscall")?;
    Call::parse(&text).map(|call| call.wait())
}

/// Whether an error of `ptrace` means only that the thread has ended.
pub fn has_ended(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ESRCH | libc::ECHILD))
}

/// Whether a child's end would interrupt another thread while this one is held. The kernel drops a
/// SIGCHLD that has no handler, unless the parent thread is traced: then it wakes another.
fn may_wake_others(target: &Target, id: i32, status: &Status) -> bool {
    let disposed = status.bits("SigCgt") | status.bits("SigIgn") | status.bits("SigBlk");
    status.number("Threads") > Some(1)
        && disposed & bit(libc::SIGCHLD) == 0
        && !target.process.thread(id.into()).children().is_empty()
}

fn kernel_is_at_least(version: [u32; 2]) -> bool {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let numbers = release.split('.').take(2).map(|it| it.parse().unwrap_or(0));
    numbers.ge(version)
}

impl<'a> Search<'a> {
    pub fn new(
        target: &'a Target,
        landmarks: &'a Landmarks,
        is_abandoned: &'a dyn Fn() -> bool,
    ) -> Self {
        Self {
            target,
            landmarks,
            is_abandoned,
            seen: HashMap::new(),
            held_for: Duration::ZERO,
        }
    }

    /// Stops a thread, unless it has ended.
    pub fn hold(&self, id: i32) -> Result<Option<Held<'a>>> {
        let thread = self.target.process.thread(id.into());
        let slumber = Slumber::measure(self.target, id);
        let held = Held::new(self.target, id).and_then(|mut held| {
            slumber.map_or(Ok(()), |it| it.deduct(&mut held, &self.landmarks.libc))?;
            Ok(held)
        });
        match held {
            Ok(held) => Ok(Some(held)),
            Err(error) if has_ended(&error) || !thread.is_alive() => Ok(None),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                Err(no_permission(self.target.pid, &thread))
            }
            Err(error) if error.kind() == io::ErrorKind::TimedOut => Err((self.target)
                .refusal("a thread is stuck in the kernel, or frozen; try again once it runs")),
            Err(error) => Err(self.failure(&error)),
        }
    }

    pub fn failure(&self, error: &io::Error) -> Failure {
        self.target.refusal(if error.kind() == io::ErrorKind::TimedOut {
            "the borrowed thread has not finished in 10 s; it will go back to its work by itself"
                .to_owned()
        } else if has_ended(error) { GONE.to_owned()
        } else {
            format!("tracing it failed: {error}")
        })
    }

    /// Whether a thread has begun a new wait since it was last looked at, a moment ago.
    fn is_fresh(&mut self, id: i32, status: &Status) -> bool {
        let (at, sleeps) = (Instant::now(), status.sleeps());
        let sighting = self.seen.entry(id).or_insert(Sighting {
            at,
            sleeps,
            tried: None,
            doubted: None,
        });
        let is_fresh = sighting.sleeps != sleeps && at - sighting.at < FRESH;
        (sighting.at, sighting.sleeps) = (at, sleeps);
        is_fresh
    }

    /// The threads that may be tried now, the best first.
    fn candidates(&self, searched: Duration) -> Vec<(Option<Wait>, i32)> {
        let threads = self.target.threads().into_iter();
        let mut threads: Vec<_> = threads.map(|id| (wait_of(self.target, id), id)).collect();
        threads.retain(|(wait, id)| {
            let tried = self.seen.get(id).and_then(|it| it.tried);
            wait.map_or(searched >= WAITING_ONLY, |wait| wait < Wait::Lock)
                && tried.is_none_or(|at| at.elapsed() >= REST)
        });
        // While the first thread is traced, signals that the process ignores wake the others.
        threads.sort_by_key(|&(wait, id)| (wait.is_none(), wait, id as u32 == self.target.pid));
        threads
    }

    /// Borrows a thread at a safe point for `work`, and gives it back.
    pub fn borrow<T>(&mut self, work: impl FnOnce(&mut Loan<'a>) -> io::Result<T>) -> Result<T> {
        let (mut loan, since) = self.find()?;
        // After a failure the thread is left to its frame.
        let outcome = work(&mut loan).and_then(|outcome| loan.give_back().map(|()| outcome));
        self.held_for += since.elapsed();
        outcome.map_err(|error| self.failure(&error))
    }

    /// Also returns when the thread was stopped.
    fn find(&mut self) -> Result<(Loan<'a>, Instant)> {
        let (target, landmarks, started) = (self.target, self.landmarks, Instant::now());
        let (stack_limit, mut worst) = (target.limit("Max stack size"), Hazard::InCall);
        let knows_saved_masks = kernel_is_at_least([5, 1]);
        while started.elapsed() < LONGEST && worst != Hazard::Stopped {
            (target.word(landmarks.syscall)).map_err(|error| self.failure(&error))?;
            if (self.is_abandoned)() {
                return Err(target.refusal("jeheap has ended"));
            }
            let mut maps = None;
            for (wait, id) in self.candidates(started.elapsed()) {
                if landmarks.loader_is_busy(target) {
                    worst = Hazard::LoaderIsBusy;
                    break;
                }
                let Some(status) = Status::of(&target.process.thread(id.into())) else {
                    continue;
                };
                let is_fussy = started.elapsed() < FUSSY;
                let is_fresh = self.is_fresh(id, &status);
                let loses_time = wait == Some(Wait::Timed)
                    && !is_fresh
                    && Slumber::measure(target, id).is_none();
                let is_second_best = loses_time || may_wake_others(target, id, &status);
                if is_fussy && is_second_best
                    || wait.is_some() && wait_of(target, id).is_some_and(|now| Some(now) > wait)
                {
                    continue;
                }
                let surroundings = Surroundings {
                    landmarks,
                    maps: maps.get_or_insert_with(|| target.process.mappings()),
                    stack_limit,
                    knows_saved_masks,
                };
                let Some(held) = self.hold(id)? else { continue };
                let since = Instant::now();
                let sighting = self.seen.get_mut(&id).expect("is_fresh has recorded it");
                sighting.tried = Some(since);
                match surroundings.check(&held) {
                    // No caller that holds a lock stays for so long.
                    Err(Hazard::Doubtful)
                        if sighting.doubted.get_or_insert(since).elapsed() >= FUSSY => {}
                    Err(hazard) => {
                        drop(held);
                        self.held_for += since.elapsed();
                        worst = worst.max(hazard);
                        // A waiting thread is likely to be just the same for a while.
                        if wait.is_some() {
                            sighting.tried = Some(since + 60 * REST);
                        }
                        continue;
                    }
                    Ok(()) if is_fussy && may_wake_others(target, id, &status) => continue,
                    Ok(()) => {}
                }
                let loan = Loan::new(held, landmarks, &status);
                return Ok((loan.map_err(|error| self.failure(&error))?, since));
            }
            std::thread::sleep(PAUSE);
        }
        Err(target.refusal(format_args!(
            "no thread came to a safe point: {worst}; try again, or restart it under `jeheap run`"
        )))
    }
}
