//! Allocations that are about to fail.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use jemalloc_sys_fork::je_prof_failure_hook_t;

use super::chain::{Static, connect};
use super::list::List;
use crate::error::Result;

/// It runs inside the allocator, with no memory to be had.
pub(crate) trait FailureHook: Sync {
    fn failure(&self, size: usize);
}

static HOOKS: List<&'static dyn FailureHook> = List::new();
static EARLIER: AtomicPtr<je_prof_failure_hook_t> = AtomicPtr::new(ptr::dangling_mut());

/// Adds `hook` for good.
pub(crate) fn add(hook: &'static dyn FailureHook) -> Result<()> {
    static HOOK: Static<je_prof_failure_hook_t> = Static(je_prof_failure_hook_t {
        failure: Some(on_failure),
        opaque: ptr::null_mut(),
    });
    // SAFETY: the name takes a pointer to this type.
    unsafe { connect(c"prof.failure_hook", &HOOK.0, &EARLIER) }?;
    HOOKS.add(hook);
    Ok(())
}

extern "C" fn on_failure(_: *mut c_void, size: usize) {
    HOOKS.iter().for_each(|hook| hook.failure(size));
    // SAFETY: this was set before our hook was, to null or to a hook that lasts for good.
    unsafe {
        if let Some(earlier) = EARLIER.load(Ordering::Acquire).as_ref()
            && let Some(call) = earlier.failure
        {
            call(earlier.opaque, size);
        }
    }
}
