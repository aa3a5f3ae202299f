//! What surrounds each call of a user's hook: no nesting, and no unwinding.

use std::cell::Cell;
use std::fmt::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fmt, panic, process, thread};

thread_local! {
    static IN_HOOK: Cell<bool> = const { Cell::new(false) };
}

/// Runs the user's hooks, unless one of them is what caused this call.
pub(super) fn unless_nested(hooks: impl FnOnce()) -> bool {
    let outermost = !IN_HOOK.replace(true);
    if outermost {
        hooks();
        IN_HOOK.set(false);
    }
    outermost
}

/// Makes a panic in a hook print its message and abort, without taking any lock.
///
/// The usual panic hook takes `std`'s backtrace lock. The code that our hook interrupted may hold
/// that lock, since it allocates while it captures or prints a backtrace.
pub(super) fn abort_on_panic_in_hook() {
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    if thread::panicking() || INSTALLED.swap(true, Ordering::Relaxed) {
        return;
    }
    let earlier = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if IN_HOOK.get() {
            let _ = writeln!(
                RawStderr,
                "jemalloc-prof: a hook inside the allocator {panic}"
            );
            process::abort();
        }
        earlier(panic);
    }));
}

/// Standard error, without `std`'s lock.
struct RawStderr;

impl fmt::Write for RawStderr {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // SAFETY: the call reads only the text's bytes.
        unsafe { libc::write(2, text.as_ptr().cast(), text.len() as _) };
        Ok(())
    }
}
