//! A mark that threads pass on to those that they start, so that a test can count its own.
//!
//! Nothing tells an allocator which thread started which. But Linux copies a thread's *timer slack*,
//! by which its timers may be late, to each thread that it starts. So a family is a slack that no
//! other thread has, a few microseconds above the usual 50.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU32, Ordering};

use super::fork::PerProcess;
use crate::error::{Error, Result};
use crate::ffi::control::{SampleAll, Unsampled};
use crate::ffi::private;

/// In nanoseconds.
const FIRST: u32 = 53_001;

static NEXT: AtomicU32 = AtomicU32::new(FIRST);
/// How many families are being counted. While none is, nobody asks the kernel.
static OPEN: AtomicU32 = AtomicU32::new(0);
/// The families before this one have all ended. Their threads may live on, and are left alone.
static OLDEST: AtomicU32 = AtomicU32::new(FIRST);

/// Those families, each with that of its founder.
static PARENTS: PerProcess<Vec<(Family, Option<Family>)>> = PerProcess::new();

/// Some threads, all of whose allocations are sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Family(NonZeroU32);

impl Family {
    /// The calling thread's. It neither allocates nor locks.
    #[inline]
    pub(crate) fn current() -> Option<Self> {
        if OPEN.load(Ordering::Relaxed) == 0 {
            return None;
        }
        let given = OLDEST.load(Ordering::Relaxed)..NEXT.load(Ordering::Relaxed);
        NonZeroU32::new(slack().filter(|slack| given.contains(slack))?).map(Self)
    }

    /// A new one, with no threads yet. The calling thread must be unsampled.
    pub(crate) fn found() -> Result<Founded> {
        extern "C" fn has_one() -> std::ffi::c_int {
            Family::current().is_some().into()
        }
        // SAFETY: the table has every function, and `has_one` neither allocates nor locks.
        unsafe { private::table()?.sample_all_if.unwrap_unchecked()(Some(has_one)) };

        let before = slack();
        let unused = std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed))
            .filter(|&slack| Some(slack) != before)
            .find_map(NonZeroU32::new);
        let usable = unused.zip(before).filter(|&(mark, before)| {
            set_slack(mark.get());
            let is_set = slack() == Some(mark.get());
            set_slack(before);
            is_set
        });
        let Some((mark, _)) = usable else {
            return Err(Error::Invalid(
                "threads are followed by their timer slack, which needs Linux and a thread that is \
                 not real-time; call `track` on each thread instead"
                    .to_owned(),
            ));
        };
        let entry = (Self(mark), Self::current());
        change_families(|families| families.push(entry));
        OPEN.fetch_add(1, Ordering::Relaxed);
        Ok(Founded { family: Self(mark) })
    }

    /// Whether it is still counted, and the caller is in neither it nor one that it has founded.
    fn wants_caller(self) -> bool {
        let _own = Unsampled::enter();
        let parents = PARENTS.lock();
        let entry = |family: Self| parents.iter().find(|it| it.0 == family);
        let mut line = std::iter::successors(Self::current(), |&family| entry(family)?.1);
        entry(self).is_some() && !line.any(|family| family == self)
    }

    /// Makes the calling thread a member until the result is dropped.
    #[cold]
    pub(crate) fn visit(self) -> Option<Visit> {
        if OPEN.load(Ordering::Relaxed) == 0 || !self.wants_caller() {
            return None;
        }
        let (before, _all) = (slack()?, SampleAll::enter().ok()?);
        set_slack(self.0.get());
        Some(Visit { before, _all })
    }
}

fn change_families(change: impl FnOnce(&mut Vec<(Family, Option<Family>)>)) {
    let mut families = PARENTS.lock();
    change(&mut families);
    if let Some(oldest) = families.iter().map(|it| it.0.0.get()).min() {
        OLDEST.store(oldest, Ordering::Relaxed);
    }
}

/// Keeps a family's threads sampling everything.
pub(crate) struct Founded {
    pub family: Family,
}

impl Drop for Founded {
    fn drop(&mut self) {
        change_families(|families| families.retain(|it| it.0 != self.family));
        OPEN.fetch_sub(1, Ordering::Relaxed);
    }
}

pub(crate) struct Visit {
    before: u32,
    _all: SampleAll,
}

impl Drop for Visit {
    fn drop(&mut self) {
        set_slack(self.before);
    }
}

#[cfg(target_os = "linux")]
mod system {
    pub(super) fn slack() -> Option<u32> {
        // SAFETY: the call takes no pointer, and changes nothing.
        u32::try_from(unsafe { libc::prctl(libc::PR_GET_TIMERSLACK, 0, 0, 0, 0) }).ok()
    }

    pub(super) fn set_slack(nanoseconds: u32) {
        let nanoseconds = libc::c_ulong::from(nanoseconds);
        // SAFETY: the call takes no pointer.
        unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, nanoseconds, 0, 0, 0) };
    }

    /// The kernel's number for the calling thread.
    pub(crate) fn thread_id() -> i64 {
        // SAFETY: the call takes no argument.
        unsafe { libc::syscall(libc::SYS_gettid) as _ }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub(super) fn slack() -> Option<u32> {
        None
    }

    pub(super) fn set_slack(_: u32) {}

    pub(crate) fn thread_id() -> i64 {
        0
    }
}

pub(crate) use system::thread_id;
use system::{set_slack, slack};
