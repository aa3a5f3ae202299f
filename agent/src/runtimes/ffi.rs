//! What jemalloc has for the runtimes alone. `profx_private.h` documents it.

use std::ffi::c_void;

use jemalloc_sys_fork::{GUEST, private as raw};
pub use raw::{
    profx_foreign_frame_t as RawFrame, profx_name_intern_runtime as intern,
    profx_runtime_library as library, profx_runtime_set_hook as set_hook,
    profx_runtime_stack_t as RawStack, profx_runtime_variable as variable,
    profx_runtime_walk as walk, profx_unwind_thread_t as Thread,
    profx_unwind_truncated as TRUNCATED,
};

// `link/front/count.c` has these. They only use this thread's count, and take any number.
unsafe extern "C" {
    safe fn front_pick_second(skipped: usize);
    safe fn front_left() -> u64;
    safe fn front_is_sampling() -> bool;
}

// `link/mapped/tell.c` has this. It only sends the numbers on.
unsafe extern "C" {
    safe fn mapped_mark_arena(start: usize, len: usize);
}

/// Keeps a new mapping out of the mapped view, since its objects are sampled.
pub fn mark_arena(start: usize, len: usize) {
    // Only the two libraries are linked with the C code.
    if cfg!(feature = "preload") {
        mapped_mark_arena(start, len);
    }
}

/// Has the thread's next object, of at most `skipped` bytes, passed over, and a larger one after it sampled.
pub fn sample_after(skipped: usize) {
    if GUEST {
        return front_pick_second(skipped);
    }
    // SAFETY: the call only changes this thread's countdown, and takes any number.
    unsafe { raw::profx_runtime_sample_after(skipped) }
}

/// False once `jeheap attach` has left.
pub fn is_sampling() -> bool {
    !GUEST || front_is_sampling()
}

pub fn sample_interval() -> u64 {
    // SAFETY: the call only reads a number.
    unsafe { raw::profx_runtime_sample_interval() }
}

/// The calls of `malloc` that this thread has made up to some moment.
#[derive(Clone, Copy)]
pub struct Calls(u64);

impl Calls {
    pub fn so_far() -> Self {
        Self(if GUEST { front_left() } else { 0 })
    }

    /// Whether `malloc` has given the one small object that the thread has got since.
    pub fn gave(self, object: *const c_void) -> bool {
        if GUEST {
            return front_left() != self.0;
        }
        // SAFETY: the call looks the address up, and does not read what is there.
        unsafe { raw::profx_runtime_owns(object) }
    }
}

pub fn is_readable(address: usize) -> bool {
    // SAFETY: the call asks the kernel, so any address will do.
    unsafe { raw::profx_peek_readable(address) }
}
