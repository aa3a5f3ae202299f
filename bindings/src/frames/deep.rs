//! The part of a thread's stack of names that does not fit in jemalloc's own array.
//!
//! That part lives in a block that exists only while the stack is that deep, so a thread's end has nothing
//! to free. A block that a C program has given to the context is used, but never grown or freed.

use std::cell::Cell;
use std::ptr;

use jemalloc_sys_fork::{
    self as sys, JE_PROF_CONTEXT_MAX, je_prof_deep_context_t, je_prof_entry_t,
};

use crate::ffi::control::Unsampled;

/// Entries past this depth are counted, but not kept. A sample reads all that are.
pub(super) const DEEPEST: u32 = 16_384;
const FIRST_LEN: usize = 128;

thread_local! {
    /// The block that this module made, if any.
    static OWN: Cell<*mut je_prof_entry_t> = const { Cell::new(ptr::null_mut()) };
}

/// The `more` of the calling thread's context, under the rules of `ThreadStack`. It points to
/// `more_max` entries, and those that are not in use are zeros.
#[derive(Clone, Copy)]
pub(super) struct Deep(pub(super) *mut je_prof_deep_context_t);

impl Deep {
    fn more(self) -> *mut je_prof_entry_t {
        // SAFETY: the context is this thread's own, and lasts as long as the thread.
        unsafe { (*self.0).more }
    }

    fn more_max(self) -> usize {
        // SAFETY: as in `more`.
        unsafe { (*self.0).more_max }
    }

    /// Puts `new` in place of the block, which is ours or null, and frees that.
    fn replace(self, new: *mut je_prof_entry_t, len: usize) {
        let old = self.more();
        OWN.set(new);
        // SAFETY: see the type. `old` is from `mallocx`, and nothing points to it any more.
        unsafe {
            (&raw mut (*self.0).more).write_volatile(new);
            (&raw mut (*self.0).more_max).write_volatile(len);
            if !old.is_null() {
                sys::dallocx(old.cast(), 0);
            }
        }
    }

    /// How many entries the whole context can keep now.
    pub(super) fn capacity(self) -> u32 {
        JE_PROF_CONTEXT_MAX + self.more_max().min(DEEPEST as usize) as u32
    }

    /// The entry at this depth of the whole context, if there is room for it.
    pub(super) fn place(self, at: u32) -> Option<*mut je_prof_entry_t> {
        let index = at.checked_sub(JE_PROF_CONTEXT_MAX)? as usize;
        (index < self.more_max()).then(|| self.more().wrapping_add(index))
    }

    /// Like [`place`](Self::place), but first grows a block of ours that is too short.
    #[cold]
    pub(super) fn make_place(self, at: u32) -> Option<*mut je_prof_entry_t> {
        let (old, old_len) = (self.more(), self.more_max());
        let is_ours = old.is_null() || old == OWN.get();
        if (self.capacity()..DEEPEST).contains(&at) && is_ours {
            let len = ((at - JE_PROF_CONTEXT_MAX + 1).next_power_of_two() as usize)
                .clamp(FIRST_LEN, (DEEPEST - JE_PROF_CONTEXT_MAX) as usize);
            let _own = Unsampled::enter();
            // SAFETY: the size is not zero, and the new block is the longer of the two.
            unsafe {
                let size = len * size_of::<je_prof_entry_t>();
                let new = sys::mallocx(size, sys::MALLOCX_ZERO).cast::<je_prof_entry_t>();
                if !new.is_null() {
                    if !old.is_null() {
                        new.copy_from_nonoverlapping(old, old_len);
                    }
                    self.replace(new, len);
                }
            }
        }
        self.place(at)
    }

    /// Clears the entries that the stack has left, in going from the length `from` down to `to`.
    #[cold]
    pub(super) fn shrink(self, from: u32, to: u32) {
        if to <= JE_PROF_CONTEXT_MAX && self.more() == OWN.get() {
            return self.replace(ptr::null_mut(), 0);
        }
        for place in (to.max(JE_PROF_CONTEXT_MAX)..from).map_while(|at| self.place(at)) {
            // SAFETY: the place is in the block.
            unsafe { place.write_volatile(je_prof_entry_t { name: 0, anchor: 0 }) }
        }
    }
}
