//! Tells the collector when a process leaves. The kernel's mark on its lifeline has no time.

use std::ffi::{c_int, c_void};
use std::ptr;

use super::sender::Sender;

type Handler = extern "C" fn(*mut c_void);

unsafe extern "C" {
    fn __cxa_atexit(handler: Handler, argument: *mut c_void, library: *mut c_void) -> c_int;
    fn __cxa_at_quick_exit(handler: Handler, library: *mut c_void) -> c_int;
}

/// Has `exit` and `quick_exit` call [`leave`]. Handlers from before `main` that belong to no library
/// run after the program's own, and after all destructors, which can take long.
pub fn follow_exits() {
    extern "C" fn handler(_: *mut c_void) {
        leave();
    }
    // SAFETY: the handler ignores its argument, and this library is never unloaded.
    unsafe {
        __cxa_atexit(handler, ptr::null_mut(), ptr::null_mut());
        __cxa_at_quick_exit(handler, ptr::null_mut());
    }
}

/// `link/exit.c` calls this too, so it must be safe in a signal handler and in a child of `vfork`.
#[cfg_attr(feature = "preload", unsafe(export_name = "jemalloc_prof_leave"))]
pub extern "C" fn leave() {
    if let Some(sender) = Sender::get() {
        sender.send_exit();
    }
}
