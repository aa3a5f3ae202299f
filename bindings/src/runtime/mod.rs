//! How we live in someone else's process: our threads, `fork`, exit, and a reserve of memory.

pub(crate) mod family;
pub(crate) mod fork;
pub(crate) mod process_id;
pub(crate) mod reserve;
#[cfg(any(feature = "http", target_os = "linux"))]
pub(crate) mod socket;
pub(crate) mod stack;
pub(crate) mod thread;
pub(crate) mod worker;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::error::{Error, Result};

/// Locks a mutex, poisoned or not. None of ours guards state that a panic leaves half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Has `handler` run when the process exits, unless `registered` says that it already will.
pub(crate) fn at_exit_once(registered: &AtomicBool, handler: extern "C" fn()) -> Result<()> {
    // SAFETY: the handler is a safe function, and a panic in it aborts.
    if !registered.swap(true, Ordering::Relaxed) && unsafe { libc::atexit(handler) } != 0 {
        registered.store(false, Ordering::Relaxed);
        return Err(Error::OutOfMemory);
    }
    Ok(())
}
