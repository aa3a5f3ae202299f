//! An interpreter's call stack, shown in call order among the native frames.
//!
//! Wrap each call into the interpreter in [`enter`], and mirror the script's calls and returns
//! with [`push`] and [`pop`]. A native function that calls back into the script enters again.
//!
//! ```
//! use jemalloc_prof::{Frame, script};
//!
//! script::enter(|| {
//!     script::push(Frame::with_location("load", "game.lua", 12))?;
//!     let level = vec![0u8; 1 << 20];
//!     script::pop()
//! })?;
//! # Ok::<(), jemalloc_prof::Error>(())
//! ```

use std::cell::Cell;

use super::Frame;
use super::stack::{Restore, ThreadStack};
use crate::error::{Error, Result};

/// The innermost [`enter`].
#[derive(Clone, Copy)]
pub(super) struct Entered {
    anchor: usize,
    /// The length of the thread's stack before the script's first frame.
    floor: u32,
}

thread_local! {
    pub(super) static ENTERED: Cell<Option<Entered>> = const { Cell::new(None) };
}

struct Leave(Option<Entered>);

impl Drop for Leave {
    fn drop(&mut self) {
        ENTERED.set(self.0);
    }
}

/// Runs `interpreter`. The frames that it pushes are shown as called from here, and are gone when
/// it returns or unwinds, popped or not.
pub fn enter<R>(interpreter: impl FnOnce() -> R) -> R {
    let _leave = Leave(ENTERED.get());
    let note = |stack: ThreadStack, anchor| {
        let floor = stack.len();
        ENTERED.set(Some(Entered { anchor, floor }));
    };
    Restore::around(note, interpreter)
}

/// How much of the thread's stack lies under the innermost [`enter`].
#[cfg(feature = "tracing")]
pub(crate) fn floor() -> u32 {
    ENTERED.get().map_or(0, |entered| entered.floor)
}

/// Does nothing if there is no profiler.
#[inline]
fn edit(change: impl FnOnce(ThreadStack, Entered)) -> Result<()> {
    match (ThreadStack::get(), ENTERED.get()) {
        (None, _) => {}
        (Some(stack), Some(entered)) => change(stack, entered),
        (Some(_), None) => return Err(not_entered()),
    }
    Ok(())
}

#[cold]
fn not_entered() -> Error {
    Error::Invalid(
        "no script is running on this thread; wrap the call into the interpreter in \
         `jemalloc_prof::script::enter`"
            .to_owned(),
    )
}

/// Adds the frame of a function that the script calls. Fails outside [`enter`].
#[inline]
pub fn push(frame: Frame) -> Result<()> {
    edit(|stack, entered| stack.push(frame.0, entered.anchor))
}

/// Takes away the latest frame, if this [`enter`] has any. Fails outside one.
#[inline]
pub fn pop() -> Result<()> {
    truncate(depth().saturating_sub(1))
}

/// Keeps only the first `depth` frames of this [`enter`], as after an error that the script has
/// caught. Fails outside one.
#[inline]
pub fn truncate(depth: usize) -> Result<()> {
    let depth = u32::try_from(depth).unwrap_or(u32::MAX);
    edit(|stack, entered| stack.set_len(stack.len().min(entered.floor.saturating_add(depth))))
}

/// How many frames have been pushed, and not popped, since the innermost [`enter`]. Scopes that
/// have begun since then count too.
#[inline]
pub fn depth() -> usize {
    match (ThreadStack::get(), ENTERED.get()) {
        (Some(stack), Some(entered)) => stack.len().saturating_sub(entered.floor) as usize,
        _ => 0,
    }
}
