//! Work that needs more stack than its caller may have.

use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc;

use super::thread::spawn;
use crate::error::Result;
use crate::ffi::control::Unsampled;

/// Enough to demangle names and to compress, in an unoptimised build too.
const NEEDED: usize = 96 << 10;

/// Runs the profiler's own `work`, unsampled. If the caller's stack is too small for it, it runs
/// on a thread of ours while the caller waits.
pub(crate) fn with_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let _own = Unsampled::outside_hook()?;
    if has_stack(NEEDED) {
        return work();
    }
    let mut outcome = None;
    on_thread(Box::new(|| {
        outcome = Some(Box::new(panic::catch_unwind(AssertUnwindSafe(work))));
    }))?;
    (*outcome.expect("the thread ran")).unwrap_or_else(|payload| panic::resume_unwind(payload))
}

fn on_thread<'a>(work: Box<dyn FnOnce() + Send + 'a>) -> Result<()> {
    // SAFETY: this function returns only once `work` has been run or dropped, so nothing that it
    // borrows can end before it does.
    let work: Box<dyn FnOnce() + Send> = unsafe { std::mem::transmute(work) };
    let (running, ended) = mpsc::channel::<()>();
    spawn(c"jemalloc-worker", move || (work(), drop(running)).0)?;
    let _ = ended.recv();
    Ok(())
}

/// Whether there is no guard page within `bytes` below the caller. The kernel is asked through
/// `futex`, which every seccomp filter allows; `pthread_getattr_np` would make other calls.
#[cfg(target_os = "linux")]
fn has_stack(bytes: usize) -> bool {
    let no_time = libc::timespec::default();
    let here = std::ptr::from_ref(&no_time).addr();
    (4096..=bytes).step_by(4096).all(|below| {
        let (word, wait) = (
            here.saturating_sub(below),
            libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG,
        );
        // SAFETY: the call only reads the word, fails if it cannot, and waits for no time.
        let result = unsafe { libc::syscall(libc::SYS_futex, word, wait, 0x5f3a_91c7, &no_time) };
        result == 0 || std::io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT)
    })
}

#[cfg(not(target_os = "linux"))]
fn has_stack(_bytes: usize) -> bool {
    true
}
