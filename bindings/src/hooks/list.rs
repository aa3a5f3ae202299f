//! A list that only grows, so that the allocator can read it without a lock.

use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

struct Link<T: 'static> {
    value: T,
    next: *const Self,
}

pub(crate) struct List<T: Sync + 'static>(AtomicPtr<Link<T>>);

impl<T: Sync> List<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// Adds `value` for good.
    pub(crate) fn add(&self, value: T) -> &'static T {
        let next = ptr::null();
        let link = Box::into_raw(Box::new(Link { value, next }));
        // SAFETY: the link is ours alone until the exchange succeeds. After it, it is never
        // changed or freed.
        unsafe {
            let prepend = |head: *mut Link<T>| {
                (*link).next = head;
                Some(link)
            };
            let _ = self
                .0
                .fetch_update(Ordering::AcqRel, Ordering::Acquire, prepend);
            &(*link).value
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &'static T> + use<T> {
        // SAFETY: each pointer is null, or to a link that is never changed or freed.
        let follow = |link: *const Link<T>| unsafe { link.as_ref() };
        let first = follow(self.0.load(Ordering::Acquire));
        std::iter::successors(first, move |link| follow(link.next)).map(|link| &link.value)
    }
}
