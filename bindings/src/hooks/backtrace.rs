//! Hooks that replace or add to a sample's stack.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use jemalloc_sys_fork::{je_prof_backtrace_hook_t, je_prof_trace_t};

use super::chain::{Static, connect};
use super::stack::{HookStack, Level};
use super::unless_nested;
use crate::error::Result;
use crate::frames::Frame;

/// Makes the stack of each sample.
///
/// # Safety
///
/// It must keep [the contract](super#the-contract).
pub unsafe trait BacktraceHook: Sync {
    /// Runs on the allocating thread, before the object exists. It may also run for an allocation
    /// that then fails, or turns out not to be sampled.
    fn backtrace(&self, backtrace: &mut Backtrace<'_>);
}

/// The backtrace hooks. The topmost is called, and reaches the others by [`Backtrace::walk`].
pub static BACKTRACE: HookStack<dyn BacktraceHook> = HookStack::new(connect_backtrace);

/// A sample's stack in the making, from the leaf to the root. It can only grow.
///
/// There is room for at least 128 frames besides those of one [`walk`](Self::walk). The thread's
/// own frames and labels are added even if the hook does not walk.
pub struct Backtrace<'a> {
    /// Valid for `'a`. Its `frames` has room for `capacity`, and the first `len` are filled.
    trace: *mut je_prof_trace_t,
    under: Option<&'static Level<dyn BacktraceHook>>,
    _call: PhantomData<&'a mut &'a ()>,
}

impl Backtrace<'_> {
    /// Adds what there would be without this hook: the work of the hook under it, or else the
    /// thread's stack.
    pub fn walk(&mut self) {
        if let Some(level) = self.under {
            return level.hook.backtrace(&mut Backtrace {
                trace: self.trace,
                under: level.under,
                _call: PhantomData,
            });
        }
        // SAFETY: see `trace`. `EARLIER` was set before our hook was, to null or to a hook that
        // lasts for good.
        unsafe {
            if let Some(earlier) = EARLIER.load(Ordering::Acquire).as_ref()
                && let Some(call) = earlier.backtrace
            {
                call(earlier.opaque, self.trace);
            } else if let Some(walk) = (*self.trace).walk {
                walk(self.trace);
            }
        }
    }

    /// Adds a named frame. Returns whether there was room.
    pub fn push(&mut self, frame: Frame) -> bool {
        self.push_address(frame.0)
    }

    /// Adds a return address. Returns whether there was room.
    pub fn push_address(&mut self, address: usize) -> bool {
        let has_room = self.remaining() > 0;
        if has_room {
            // SAFETY: see `trace`.
            unsafe {
                (*self.trace).frames.add((*self.trace).len).write(address);
                (*self.trace).len += 1;
            }
        }
        has_room
    }

    /// How many more frames there is room for.
    pub fn remaining(&self) -> usize {
        // SAFETY: see `trace`.
        unsafe { (*self.trace).capacity.saturating_sub((*self.trace).len) }
    }
}

impl std::fmt::Debug for Backtrace<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Backtrace(room for {})", self.remaining())
    }
}

static EARLIER: AtomicPtr<je_prof_backtrace_hook_t> = AtomicPtr::new(ptr::dangling_mut());

fn connect_backtrace() -> Result<()> {
    static HOOK: Static<je_prof_backtrace_hook_t> = Static(je_prof_backtrace_hook_t {
        backtrace: Some(on_backtrace),
        opaque: ptr::null_mut(),
    });
    // SAFETY: the name takes a pointer to this type.
    unsafe { connect(c"prof.backtrace_hook", &HOOK.0, &EARLIER) }
}

unsafe extern "C" fn on_backtrace(_: *mut c_void, trace: *mut je_prof_trace_t) {
    let from = |under| Backtrace {
        trace,
        under,
        _call: PhantomData,
    };
    if !unless_nested(|| from(BACKTRACE.top()).walk()) {
        from(None).walk();
    }
}
