//! The calling thread's stack of names, which jemalloc reads when it takes a sample.
//!
//! It holds plain numbers, so any misuse, such as a stackful coroutine with no `Fiber` that yields
//! inside a scope, gives wrong names and nothing worse.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::{Ordering, compiler_fence};

use jemalloc_sys_fork::{JE_PROF_CONTEXT_MAX, je_prof_deep_context_t, je_prof_entry_t};

use super::deep::Deep;
use crate::ffi::ctl;

/// The name of an entry that jemalloc skips.
pub(crate) const GAP: usize = 0;

/// A frame that reads as jemalloc's mark for a full stack does.
pub(crate) fn more_frames() -> usize {
    super::Frame::new("[more named frames]").0
}

thread_local! {
    /// Null until it is asked for, and dangling if there is no profiler.
    static CONTEXT: Cell<*mut je_prof_deep_context_t> = const { Cell::new(ptr::null_mut()) };
}

/// A thread's context. It lies in that thread's own storage, lasts as long as the thread, and is
/// touched only by it, through raw pointers.
///
/// Writes are volatile, because the compiler assumes that allocating reads none of our memory.
/// The two counts are read so too, or it would make one wide load, which stalls on their stores.
#[derive(Clone, Copy)]
pub(crate) struct ThreadStack(*mut je_prof_deep_context_t);

impl ThreadStack {
    #[inline]
    pub(crate) fn get() -> Option<Self> {
        let mut context = CONTEXT.get();
        if context.is_null() {
            context = Self::fetch();
        }
        (context != ptr::dangling_mut()).then_some(Self(context))
    }

    #[cold]
    fn fetch() -> *mut je_prof_deep_context_t {
        // SAFETY: the name gives a pointer to the thread's context.
        let context = unsafe { ctl::try_exchange::<(), _>(c"thread.prof.deep_context", None) };
        let context = context.unwrap_or(ptr::dangling_mut());
        CONTEXT.set(context);
        context
    }

    #[inline]
    pub(crate) fn len(self) -> u32 {
        // SAFETY: see the type.
        unsafe { (&raw const (*self.0).head.len).read_volatile() }
    }

    #[inline]
    pub(crate) fn set_len(self, len: u32) {
        let before = self.len();
        self.write_len(len);
        if before > JE_PROF_CONTEXT_MAX {
            Deep(self.0).shrink(before, len);
        }
    }

    #[inline]
    fn write_len(self, len: u32) {
        // SAFETY: see the type. jemalloc copes with any length.
        unsafe { (&raw mut (*self.0).head.len).write_volatile(len) }
    }

    #[inline]
    pub(crate) fn base(self) -> u32 {
        // SAFETY: see the type.
        unsafe { (&raw const (*self.0).head.base).read_volatile() }
    }

    #[inline]
    pub(crate) fn set_base(self, base: u32) {
        // SAFETY: see the type. jemalloc copes with any base.
        unsafe { (&raw mut (*self.0).head.base).write_volatile(base) }
    }

    #[inline]
    pub(crate) fn push(self, name: usize, anchor: usize) {
        let len = self.len();
        self.set_entry(len, je_prof_entry_t { name, anchor });
        self.write_len(len.saturating_add(1));
    }

    /// How many entries have been kept, and not only counted.
    pub(crate) fn kept(self) -> u32 {
        self.len().min(Deep(self.0).capacity())
    }

    /// An entry that was not kept reads as all zeros.
    pub(crate) fn entry(self, at: u32) -> je_prof_entry_t {
        // SAFETY: see the type; indexing checks the bounds, and so does `place`.
        unsafe {
            match Deep(self.0).place(at) {
                Some(place) => place.read(),
                None if at < JE_PROF_CONTEXT_MAX => (*self.0).head.entries[at as usize],
                None => je_prof_entry_t { name: 0, anchor: 0 },
            }
        }
    }

    /// Does nothing if there is no room for it.
    #[inline]
    pub(crate) fn set_entry(self, at: u32, entry: je_prof_entry_t) {
        if at < JE_PROF_CONTEXT_MAX {
            // SAFETY: see the type; the index is in bounds.
            unsafe { (&raw mut (*self.0).head.entries[at as usize]).write_volatile(entry) }
        } else if let Some(place) = Deep(self.0).make_place(at) {
            // SAFETY: the place is in the context's block.
            unsafe { place.write_volatile(entry) }
        }
    }

    /// The names in force, outermost first, and then the mark for any that were not kept.
    pub(crate) fn names(self) -> impl Iterator<Item = usize> {
        let overflows = self.len() > self.kept().max(self.base());
        (self.base()..self.kept())
            .map(move |at| self.entry(at).name)
            .filter(|&name| name != GAP)
            .chain(overflows.then(more_frames))
    }
}

/// Puts the thread's stack back as it was when it is dropped, on a panic too.
pub(crate) struct Restore {
    len: u32,
    base: u32,
    _same_thread: PhantomData<*const ()>,
}

impl Restore {
    /// Runs `enter`, then `work`, then restores. `enter` gets the anchor of the calling function.
    #[inline]
    pub(crate) fn around<R>(enter: impl FnOnce(ThreadStack, usize), work: impl FnOnce() -> R) -> R {
        let stack = ThreadStack::get();
        let restore = Self {
            len: stack.map_or(0, ThreadStack::len),
            base: stack.map_or(0, ThreadStack::base),
            _same_thread: PhantomData,
        };
        if let Some(stack) = stack {
            enter(stack, ptr::from_ref(&restore).expose_provenance());
        }
        compiler_fence(Ordering::SeqCst);
        work()
    }
}

impl Drop for Restore {
    #[inline]
    fn drop(&mut self) {
        compiler_fence(Ordering::SeqCst);
        if let Some(stack) = ThreadStack::get() {
            stack.set_len(self.len);
            stack.set_base(self.base);
        }
    }
}
