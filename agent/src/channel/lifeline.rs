//! Tells another process, through shared memory and with no system call, that a thread has ended.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU32, Ordering};

/// A robust mutex that a thread holds for life. The kernel marks it at exit and at `exec`. All zeros
/// is one that nobody has held.
#[repr(transparent)]
pub struct Lifeline(UnsafeCell<libc::pthread_mutex_t>);

/// What a lifeline says of its thread.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Life {
    /// It has not taken hold yet.
    Unborn,
    Alive,
    /// It has ended, or has run another program.
    Ended,
}

impl Lifeline {
    fn word(&self) -> &AtomicU32 {
        // SAFETY: glibc's mutex begins with its futex word, which only ever changes atomically.
        unsafe { AtomicU32::from_ptr(self.0.get().cast()) }
    }

    /// Ties it to the calling thread, and returns that thread's id.
    ///
    /// # Safety
    ///
    /// No other thread may hold it or take hold of it, and it must stay mapped while this one lives.
    pub unsafe fn hold(&self) -> u32 {
        let mut options = MaybeUninit::uninit();
        // SAFETY: the caller's promise, and the options are set up before use.
        unsafe {
            libc::pthread_mutexattr_init(options.as_mut_ptr());
            libc::pthread_mutexattr_setpshared(options.as_mut_ptr(), libc::PTHREAD_PROCESS_SHARED);
            libc::pthread_mutexattr_setrobust(options.as_mut_ptr(), libc::PTHREAD_MUTEX_ROBUST);
            libc::pthread_mutex_init(self.0.get(), options.as_ptr());
            libc::pthread_mutex_trylock(self.0.get());
        }
        self.word().load(Ordering::Relaxed) & libc::FUTEX_TID_MASK
    }

    pub fn life(&self) -> Life {
        match self.word().load(Ordering::Acquire) {
            0 => Life::Unborn,
            word if word & libc::FUTEX_OWNER_DIED == 0 => Life::Alive,
            _ => Life::Ended,
        }
    }

    /// Makes one whose thread has ended as new.
    pub fn clear(&self) {
        self.word().store(0, Ordering::Relaxed);
    }
}
