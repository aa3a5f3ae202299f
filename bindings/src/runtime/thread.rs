//! Starts every thread of ours. Each of them:
//!
//! - is not sampled;
//! - has all asynchronous signals blocked from birth, so they go to the program's own threads;
//! - cannot lose its code to `dlclose`: `jemalloc-sys-fork` keeps the library loaded;
//! - is gone in a forked child, where its handle does nothing and a new one can be started.
//!
//! They come straight from the C library. Each of `std`'s threads takes one global lock as it
//! starts and ends, so a child that was forked while that lock was held could never start one.

use std::ffi::{CStr, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::panic::{self, AssertUnwindSafe};

use crate::error::{Error, Result};
use crate::ffi::control::Unsampled;

type Work = Box<dyn FnOnce() + Send>;

/// Runs `work` on a new thread that nobody joins. A panic ends only it.
pub(crate) fn spawn(name: &'static CStr, work: impl FnOnce() + Send + 'static) -> Result<()> {
    // The stack, and the arena that jemalloc may make for the thread.
    jemalloc_prof_ledger::memory::preflight(4 << 20)?;
    let work = Box::new(move || {
        #[cfg(target_os = "linux")]
        // SAFETY: the call takes a C string, and keeps at most its first 15 bytes.
        unsafe {
            libc::prctl(libc::PR_SET_NAME, name.as_ptr())
        };
        let _own = Unsampled::enter();
        let _ = panic::catch_unwind(AssertUnwindSafe(work));
    });
    let action = || format!("start the thread {}", name.to_string_lossy());
    start(work).map_err(|source| Error::io(action(), source))
}

fn start(work: Work) -> io::Result<()> {
    /// As `std`'s. musl's default is far less.
    const STACK_BYTES: usize = 2 << 20;

    /// A fault raises these on the thread at fault. Blocked, they would skip the program's crash
    /// handler.
    const SYNCHRONOUS: [libc::c_int; 6] = [
        libc::SIGSEGV,
        libc::SIGBUS,
        libc::SIGFPE,
        libc::SIGILL,
        libc::SIGTRAP,
        libc::SIGSYS,
    ];

    extern "C" fn run(work: *mut c_void) -> *mut c_void {
        // SAFETY: `start` made the box, and has given it up.
        let work = unsafe { Box::from_raw(work.cast::<Work>()) };
        work();
        std::ptr::null_mut()
    }

    let work = Box::into_raw(Box::new(work));
    let (mut thread, mut options) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let (mut blocked, mut callers) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let (options, blocked) = (options.as_mut_ptr(), blocked.as_mut_ptr());
    // SAFETY: the options are used only between their `init` and `destroy`, and each signal set
    // is filled before it is read. The box goes to the
    // new thread, or is freed here if there is none.
    unsafe {
        let mut code = libc::pthread_attr_init(options);
        if code == 0 {
            // These fail only for values that are not valid.
            libc::pthread_attr_setstacksize(options, STACK_BYTES);
            libc::pthread_attr_setdetachstate(options, libc::PTHREAD_CREATE_DETACHED);
            libc::sigfillset(blocked);
            for signal in SYNCHRONOUS {
                libc::sigdelset(blocked, signal);
            }
            // A new thread starts with its creator's mask.
            libc::pthread_sigmask(libc::SIG_SETMASK, blocked, callers.as_mut_ptr());
            code = libc::pthread_create(thread.as_mut_ptr(), options, run, work.cast());
            libc::pthread_sigmask(libc::SIG_SETMASK, callers.as_ptr(), std::ptr::null_mut());
            libc::pthread_attr_destroy(options);
        }
        if code != 0 {
            drop(Box::from_raw(work));
            return Err(io::Error::from_raw_os_error(code));
        }
    }
    Ok(())
}
