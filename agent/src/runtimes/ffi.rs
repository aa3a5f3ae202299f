//! What jemalloc has for the agent alone. `profx_runtime.h` and `profx_unwind.h` document it.

use std::ffi::{c_char, c_int, c_uint, c_void};

use jemalloc_sys_fork::je_prof_name_t;

/// The value of [`RawStack::end`] for a stack that had more frames than room.
pub const TRUNCATED: c_int = 1;

#[repr(C)]
pub struct RawStack {
    pub frames: *mut usize,
    pub sps: *mut usize,
    pub len: c_uint,
    pub max: c_uint,
    pub end: c_int,
    pub thread: *mut c_void,
}

#[repr(C)]
pub struct RawFrame {
    pub pc: usize,
    pub sp: usize,
    pub fp: usize,
    pub readable_end: usize,
    pub names: *mut usize,
    pub nnames: c_uint,
    pub max_names: c_uint,
}

unsafe extern "C" {
    #[link_name = "_rjem_je_profx_runtime_set_hook"]
    pub fn set_hook(hook: unsafe extern "C" fn(*mut RawStack));
    #[link_name = "_rjem_je_profx_runtime_walk"]
    pub fn walk(
        stack: *mut RawStack,
        step: unsafe extern "C" fn(*mut c_void, *mut RawFrame) -> c_int,
        opaque: *mut c_void,
    );
    #[link_name = "_rjem_je_profx_runtime_library"]
    pub fn library(stack: *const RawStack, ending: *const c_char, range: *mut [usize; 2]) -> bool;
    #[link_name = "_rjem_je_profx_runtime_variable"]
    pub fn variable(thread: *mut c_void, pc: usize, name: *const c_char) -> usize;
    #[link_name = "_rjem_je_profx_runtime_sample_after"]
    pub safe fn sample_after(skipped: usize);
    #[link_name = "_rjem_je_profx_runtime_sample_interval"]
    pub safe fn sample_interval() -> u64;
    #[link_name = "_rjem_je_profx_runtime_owns"]
    pub safe fn owns(object: *const c_void) -> bool;
    #[link_name = "_rjem_je_profx_name_intern_runtime"]
    pub fn intern(name: *const je_prof_name_t) -> usize;
    #[link_name = "_rjem_je_profx_peek_readable"]
    pub safe fn is_readable(address: usize) -> bool;
}
