//! Sockets that a forked child does not keep.
//!
//! The thread that serves them is gone in the child. Its copy of a listener would hold the port
//! and never answer, and its copy of a connection would keep the client from seeing the end.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};

use crate::runtime::lock;

type Identity = (libc::dev_t, libc::ino_t);
type Sockets = BTreeMap<RawFd, Option<Identity>>;

/// Locked while a socket opens or closes, and across `fork`, so a child finds it exact.
static OPEN: Mutex<Sockets> = Mutex::new(BTreeMap::new());

thread_local! {
    /// That lock, on the forking thread. With no destructor, the first use allocates nothing.
    static HELD: Cell<Option<ManuallyDrop<MutexGuard<'static, Sockets>>>> =
        const { Cell::new(None) };
}

fn identity(socket: RawFd) -> Option<Identity> {
    let mut facts = MaybeUninit::<libc::stat>::uninit();
    // SAFETY: the call fills the structure if it succeeds.
    unsafe { (libc::fstat(socket, facts.as_mut_ptr()) == 0).then(|| facts.assume_init()) }
        .map(|facts| (facts.st_dev, facts.st_ino))
}

/// These three may be registered more than once, so each copes with being called again.
extern "C" fn before_fork() {
    let held = HELD.take();
    HELD.set(held.or_else(|| Some(ManuallyDrop::new(lock(&OPEN)))));
}

extern "C" fn in_parent() {
    drop(HELD.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    let Some(mut open) = HELD.take().map(ManuallyDrop::into_inner) else {
        return;
    };
    for (&socket, &was) in open.iter() {
        // The program may have closed it, and be using the number for a file of its own.
        if was.is_some() && identity(socket) == was {
            // SAFETY: its owner is a task of a thread that is gone, and is never dropped.
            unsafe { libc::close(socket) };
        }
    }
    // Nothing may be freed here: the allocator's own handler may not have run yet.
    std::mem::forget(std::mem::take(&mut *open));
}

/// A socket that is closed in each forked child. Only our own threads may keep one.
pub(crate) struct CloseOnFork<S: AsRawFd>(pub(crate) ManuallyDrop<S>);

impl<S: AsRawFd> CloseOnFork<S> {
    /// Holds up any `fork` while `open` runs, which therefore must not block.
    pub(crate) fn open(open: impl FnOnce() -> io::Result<S>) -> io::Result<Self> {
        static REGISTERED: AtomicBool = AtomicBool::new(false);
        if !REGISTERED.load(Ordering::Acquire) {
            // SAFETY: the handlers are safe functions. Being registered after jemalloc's, the
            // first runs before jemalloc's locks are taken, so the lock's holder can allocate.
            match unsafe {
                libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child))
            } {
                0 => REGISTERED.store(true, Ordering::Release),
                code => return Err(io::Error::from_raw_os_error(code)),
            }
        }
        let mut sockets = lock(&OPEN);
        let socket = open()?;
        sockets.insert(socket.as_raw_fd(), identity(socket.as_raw_fd()));
        Ok(Self(ManuallyDrop::new(socket)))
    }
}

impl<S: AsRawFd> Drop for CloseOnFork<S> {
    fn drop(&mut self) {
        let mut sockets = lock(&OPEN);
        sockets.remove(&self.0.as_raw_fd());
        // SAFETY: this is the only place that drops it.
        unsafe { ManuallyDrop::drop(&mut self.0) };
    }
}
