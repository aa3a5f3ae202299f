//! A future that carries its frames and labels with it.

use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::Scope;

/// A future inside a [`Frame`](crate::Frame), a [`Label`](crate::Label) or a
/// [`Context`](crate::Context). They are in force only while it is being polled or dropped, so
/// they never reach another task.
#[derive(Debug)]
#[must_use = "futures do nothing unless they are polled"]
pub struct Instrumented<F> {
    scope: Scope,
    /// Pinned whenever `self` is.
    future: ManuallyDrop<F>,
}

impl<F> Instrumented<F> {
    pub(super) fn new(scope: Scope, future: F) -> Self {
        Self {
            scope,
            future: ManuallyDrop::new(future),
        }
    }
}

impl<F: Future> Future for Instrumented<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        // SAFETY: nothing moves the future: it is private, and dropped in place. `Self` is `Unpin`
        // only if it is.
        let (scope, future) = unsafe {
            let this = self.get_unchecked_mut();
            (&this.scope, Pin::new_unchecked(&mut *this.future))
        };
        scope.run(|| future.poll(context))
    }
}

impl<F> Drop for Instrumented<F> {
    fn drop(&mut self) {
        // SAFETY: this is the only place that drops the future, and nothing uses it afterwards.
        self.scope
            .run(|| unsafe { ManuallyDrop::drop(&mut self.future) });
    }
}
