//! State that a forked child must not inherit.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::{fmt, ptr};

use super::process_id::ProcessId;

/// A mutex whose value starts again from its default in each forked child.
///
/// The parent's value may be locked by a thread that the child does not have, and may stand for
/// such threads. So the child never locks or drops it.
pub(crate) struct PerProcess<T>(AtomicPtr<Entry<T>>, PhantomData<Mutex<T>>);

struct Entry<T> {
    process: ProcessId,
    value: Mutex<T>,
}

impl<T: Default> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.lock_as(ProcessId::current())
    }

    /// The same for a caller that knows this process's id. Only a process's first lock allocates.
    pub(crate) fn lock_as(&self, process: ProcessId) -> MutexGuard<'_, T> {
        loop {
            let known = self.0.load(Ordering::Acquire);
            // SAFETY: it is null, or an entry that is freed only when `self` is dropped.
            if let Some(entry) = unsafe { known.as_ref() }.filter(|entry| entry.process == process)
            {
                return super::lock(&entry.value);
            }
            let value = Mutex::default();
            let fresh = Box::into_raw(Box::new(Entry { process, value }));
            let swap = (self.0).compare_exchange(known, fresh, Ordering::AcqRel, Ordering::Acquire);
            if swap.is_err() {
                // SAFETY: another thread's entry won, and nobody has seen this one.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

impl<T: Default> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let entry = *self.0.get_mut();
        // SAFETY: it is null or came from a box, and nothing borrows `self` any more.
        unsafe {
            if !entry.is_null() && (*entry).process == ProcessId::current() {
                drop(Box::from_raw(entry));
            }
        }
    }
}

impl<T> fmt::Debug for PerProcess<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}
