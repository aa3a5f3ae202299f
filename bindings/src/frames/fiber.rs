//! Frames and labels for stackful coroutines.

use std::fmt;

use jemalloc_sys_fork::je_prof_entry_t;

use super::stack::ThreadStack;
use super::{Context, script};
use crate::ffi::control::Unsampled;
use crate::runtime::family::Family;

/// The frames and labels of one stackful coroutine.
///
/// A coroutine that yields inside a scope would leave its labels to whatever the thread runs next.
/// So give each one a `Fiber`, and resume it only inside [`enter`](Self::enter). Drop it there too
/// if it is unfinished, since that ends its scopes.
///
/// ```
/// # let resume_coroutine = || ();
/// let mut fiber = jemalloc_prof::Fiber::new(&jemalloc_prof::Context::current());
/// fiber.enter(|| resume_coroutine());
/// ```
///
/// A coroutine that moves to another thread must do so outside any scope of its own: as with any
/// thread-local, compiled code may keep the address of the first thread's.
pub struct Fiber {
    own: Saved,
    /// The thread's, while the coroutine runs.
    outer: Saved,
    family: Option<Family>,
}

/// All that a thread knows of its frames and labels. Scopes remember their depth, so each entry
/// goes back to the depth that it had.
#[derive(Default)]
struct Saved {
    entries: Vec<je_prof_entry_t>,
    len: u32,
    base: u32,
    script: Option<script::Entered>,
    #[cfg(feature = "tracing")]
    owners: Vec<super::spans::Owner>,
}

impl Saved {
    fn save(&mut self, stack: ThreadStack) {
        let kept = stack.kept();
        // The two vectors grow together.
        let _own = (self.entries.capacity() < kept as usize).then(Unsampled::enter);
        self.entries.clear();
        self.entries.extend((0..kept).map(|at| stack.entry(at)));
        (self.len, self.base, self.script) = (stack.len(), stack.base(), script::ENTERED.get());
        #[cfg(feature = "tracing")]
        {
            self.owners.clear();
            self.owners.reserve(self.entries.capacity());
            self.owners.extend((0..kept).map(super::spans::owner));
        }
    }

    fn load(&self, stack: ThreadStack) {
        stack.set_len(0);
        (self.entries.iter()).for_each(|entry| stack.push(entry.name, entry.anchor));
        stack.set_len(self.len);
        stack.set_base(self.base);
        script::ENTERED.set(self.script);
        #[cfg(feature = "tracing")]
        (0..)
            .zip(&self.owners)
            .for_each(|(at, &owner)| super::spans::set_owner(at, owner));
    }
}

impl Fiber {
    /// For a coroutine that starts with these frames and labels.
    pub fn new(context: &Context) -> Self {
        let _own = Unsampled::enter();
        let entry = |&name| je_prof_entry_t { name, anchor: 0 };
        let entries: Vec<_> = context.names().iter().map(entry).collect();
        let own = Saved {
            len: entries.len() as u32,
            #[cfg(feature = "tracing")]
            owners: Vec::with_capacity(entries.capacity()),
            entries,
            ..Saved::default()
        };
        let (outer, family) = (Saved::default(), context.family);
        Self { own, outer, family }
    }

    /// Runs `resume` with the coroutine's frames and labels in place of the thread's own, and keeps
    /// those that are in force when it returns for the next time.
    pub fn enter<R>(&mut self, resume: impl FnOnce() -> R) -> R {
        struct Leave<'a>(&'a mut Fiber);

        impl Drop for Leave<'_> {
            fn drop(&mut self) {
                if let Some(stack) = ThreadStack::get() {
                    self.0.own.save(stack);
                    self.0.outer.load(stack);
                }
            }
        }

        let _visit = self.family.map(Family::visit);
        if let Some(stack) = ThreadStack::get() {
            self.outer.save(stack);
            self.own.load(stack);
        }
        let _leave = Leave(self);
        resume()
    }
}

impl fmt::Debug for Fiber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fiber").finish_non_exhaustive()
    }
}
