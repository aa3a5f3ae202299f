//! A stack of hooks that can change while other threads are inside them.

use std::sync::atomic::{AtomicPtr, Ordering};
use std::{fmt, ptr};

use super::guard::abort_on_panic_in_hook;
use super::list::List;
use crate::error::Result;
use crate::ffi::control::Unsampled;

/// A hook and those under it. It is never changed or freed.
pub(super) struct Level<H: ?Sized + 'static> {
    pub hook: &'static H,
    pub under: Option<&'static Self>,
}

impl<H: ?Sized> Level<H> {
    pub(super) fn iter(&'static self) -> impl Iterator<Item = &'static H> {
        std::iter::successors(Some(self), |level| level.under).map(|level| level.hook)
    }
}

/// The installed hooks of one kind: [`BACKTRACE`](super::BACKTRACE) or [`SAMPLES`](super::SAMPLES).
///
/// Each change is one atomic step, and does not wait for calls that are under way. So a hook may
/// still be running, or be about to, after it has been taken away.
pub struct HookStack<H: ?Sized + Sync + 'static> {
    top: AtomicPtr<Level<H>>,
    /// Every level ever made, so that going back and forth takes no more memory.
    levels: List<Level<H>>,
    connect: fn() -> Result<()>,
}

impl<H: ?Sized + Sync> HookStack<H> {
    pub(super) const fn new(connect: fn() -> Result<()>) -> Self {
        Self {
            top: AtomicPtr::new(ptr::null_mut()),
            levels: List::new(),
            connect,
        }
    }

    /// Puts `hook` on top of the others.
    pub fn push(&self, hook: &'static H) -> Result<()> {
        self.change(|top| Some(self.level(hook, top)))
    }

    /// Puts `hook` in place of the topmost one, or in an empty stack.
    pub fn replace(&self, hook: &'static H) -> Result<()> {
        self.change(|top| Some(self.level(hook, top.and_then(|top| top.under))))
    }

    /// Takes away the topmost hook, if there is one.
    pub fn pop(&self) -> Result<()> {
        self.change(|top| top?.under)
    }

    /// Takes away all hooks.
    pub fn clear(&self) -> Result<()> {
        self.change(|_| None)
    }

    pub(super) fn top(&self) -> Option<&'static Level<H>> {
        // SAFETY: it is null or one of `levels`.
        unsafe { self.top.load(Ordering::Acquire).as_ref() }
    }

    fn level(&self, hook: &'static H, under: Option<&'static Level<H>>) -> &'static Level<H> {
        let same = |level: &&Level<H>| {
            ptr::eq(level.hook, hook) && level.under.map(ptr::from_ref) == under.map(ptr::from_ref)
        };
        let known = self.levels.iter().find(same);
        known.unwrap_or_else(|| self.levels.add(Level { hook, under }))
    }

    fn change(
        &self,
        next: impl Fn(Option<&'static Level<H>>) -> Option<&'static Level<H>>,
    ) -> Result<()> {
        let _own = Unsampled::enter()?;
        abort_on_panic_in_hook();
        (self.connect)()?;
        let _ = self
            .top
            .fetch_update(Ordering::AcqRel, Ordering::Acquire, |top| {
                // SAFETY: it is null or one of `levels`.
                let next = next(unsafe { top.as_ref() });
                Some(next.map_or(ptr::null_mut(), |next| ptr::from_ref(next).cast_mut()))
            });
        Ok(())
    }
}

impl<H: ?Sized + Sync> fmt::Debug for HookStack<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let len = self.top().map_or(0, |top| top.iter().count());
        write!(f, "HookStack({len} hooks)")
    }
}
