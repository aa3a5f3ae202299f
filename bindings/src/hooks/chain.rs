//! Puts a hook of ours in front of the one that was there.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use jemalloc_sys_fork::{je_prof_event_hook_t, je_prof_event_t};

use crate::error::Result;
use crate::ffi::ctl;

/// Sets the hook `name` to `ours`. The hook that C code had set goes to `earlier`.
///
/// # Safety
///
/// `name` must take a pointer to an `H`.
pub(super) unsafe fn connect<H>(
    name: &CStr,
    ours: &'static H,
    earlier: &AtomicPtr<H>,
) -> Result<()> {
    // SAFETY: the caller's promise, and `ours` lasts for good.
    unsafe {
        let found: *mut H = ctl::read(name)?;
        if ptr::eq(found, ours) {
            return Ok(());
        }
        let unset = ptr::dangling_mut();
        let first = earlier.compare_exchange(unset, found, Ordering::AcqRel, Ordering::Acquire);
        // A hook installed after ours must chain to ours, so do not overwrite it.
        if first.err().is_none_or(|known| known == found) || found.is_null() {
            ctl::write(name, Some(&ours))?;
        }
    }
    Ok(())
}

/// A C structure of ours, with no data behind its pointer.
#[repr(transparent)]
pub(super) struct Static<H>(pub(super) H);

// SAFETY: it is never changed, and its pointer is null.
unsafe impl<H> Sync for Static<H> {}

/// An event hook, with the one that it has taken the place of.
pub struct EventHook {
    ours: Static<je_prof_event_hook_t>,
    earlier: AtomicPtr<je_prof_event_hook_t>,
}

impl EventHook {
    /// # Safety
    ///
    /// `event` must be sound for any event of jemalloc's, with a null first argument.
    pub const unsafe fn new(
        event: unsafe extern "C" fn(*mut c_void, *const je_prof_event_t),
    ) -> Self {
        let (event, opaque) = (Some(event), ptr::null_mut());
        Self {
            ours: Static(je_prof_event_hook_t { event, opaque }),
            earlier: AtomicPtr::new(ptr::dangling_mut()),
        }
    }

    /// Installs it, unless it is in the chain already.
    pub fn connect(&'static self) -> Result<()> {
        // SAFETY: the name takes a pointer to this type.
        unsafe { connect(c"prof.event_hook", &self.ours.0, &self.earlier) }
    }

    /// Calls the earlier hook, if there was one.
    ///
    /// # Safety
    ///
    /// Only this hook's function may call it, with the event that it was given.
    pub unsafe fn pass_on(&self, raw: *const je_prof_event_t) {
        // SAFETY: this was set before our hook was, to null or to a hook that lasts for good.
        unsafe {
            if let Some(earlier) = self.earlier.load(Ordering::Acquire).as_ref()
                && let Some(call) = earlier.event
            {
                call(earlier.opaque, raw);
            }
        }
    }
}
