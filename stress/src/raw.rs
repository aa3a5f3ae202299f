//! The `mallctl` names that the safe API leaves out.

use std::ffi::{CStr, c_void};
use std::ptr;

use jemalloc_sys_fork as sys;

/// Writes `value` to `name`, and returns the error number.
///
/// # Safety
///
/// `name` must take a `T`, and the effect must be sound.
pub unsafe fn write<T>(name: &CStr, mut value: T) -> i32 {
    let new = ptr::from_mut(&mut value).cast::<c_void>();
    let (old, old_len) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: the caller's promise.
    unsafe { sys::mallctl(name.as_ptr(), old, old_len, new, size_of::<T>()) }
}

/// # Safety
///
/// `name` must give a `T`.
unsafe fn read<T: Default>(name: &CStr) -> T {
    let (mut value, mut len) = (T::default(), size_of::<T>());
    let old = ptr::from_mut(&mut value).cast::<c_void>();
    // SAFETY: the caller's promise.
    let code = unsafe { sys::mallctl(name.as_ptr(), old, &mut len, ptr::null_mut(), 0) };
    assert_eq!(code, 0);
    value
}

/// Empties jemalloc's list of recent samples, which holds on to their stacks.
pub fn forget_recent() {
    let name = c"experimental.prof_recent.alloc_max";
    // SAFETY: the name takes and gives an ssize_t.
    unsafe {
        let max: isize = read(name);
        assert_eq!((write(name, 0isize), write(name, max)), (0, 0));
    }
}

/// Has jemalloc's own `prof.dump` write to nowhere.
pub fn stock_dump() -> i32 {
    // SAFETY: the name takes a C string.
    unsafe { write(c"prof.dump", c"/dev/null".as_ptr()) }
}

/// Runs `work` with every allocation of this thread sampled.
pub fn sampling_all<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: the name takes a bool.
    let set = |on: bool| assert_eq!(unsafe { write(c"thread.prof.sample_all", on) }, 0);
    set(true);
    let result = work();
    set(false);
    result
}

/// Gives the pages that no object uses back to the system.
pub fn purge() {
    let (name, none) = (c"arena.4096.purge", ptr::null_mut());
    // SAFETY: the name takes nothing. 4096 stands for all arenas.
    let code = unsafe { sys::mallctl(name.as_ptr(), none, ptr::null_mut(), none, 0) };
    assert_eq!(code, 0);
}
