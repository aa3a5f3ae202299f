//! Frames and labels of the user's own.

mod instrumented;
pub mod script;
#[cfg(feature = "tracing")]
mod spans;
mod stack;
#[cfg(feature = "tracing")]
pub mod tracing;

use std::fmt;
use std::sync::Arc;

use jemalloc_sys_fork as sys;

use crate::error::{Error, Result};
use crate::ffi::{ctl, names};
pub use instrumented::Instrumented;
use stack::{Restore, ThreadStack};

/// How many distinct frames a process can have, and how many distinct labels. Later ones are shown
/// as `[too many distinct frames]` and `overflow=[too many distinct labels]`.
pub const MAX_NAMES: usize = sys::JE_PROF_NAMES_MAX as usize;

/// How many frames and labels can be in force at once. Deeper ones are shown as one frame,
/// `[more named frames]`.
pub const MAX_DEPTH: usize = sys::JE_PROF_CONTEXT_MAX as usize;

/// A frame of your own, which profiles show by name among the native ones.
///
/// Frames are kept for good and each makes new stacks, so name routes or jobs, not single requests.
/// Texts are cut at 1,024 bytes. Making one hashes its text, so keep it where that is hot.
///
/// ```
/// let cart = jemalloc_prof::Frame::new("GET /cart");
/// let items = cart.scope(|| vec![1, 2, 3]);
/// let future = cart.instrument(async { vec![4, 5, 6] });
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Frame(pub(crate) usize);

/// A key and a value, which become a pprof label of all that is allocated under them. Of two with
/// the same key, the inner one counts. As with [`Frame`], keep the distinct values few.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Label(pub(crate) usize);

/// The frames and labels that were in force somewhere, to be carried into another task or thread.
/// The default one has none, and so hides those of the thread.
///
/// ```
/// use jemalloc_prof::{Context, Label};
///
/// Label::new("tenant", "acme").scope(|| {
///     let context = Context::current();
///     std::thread::spawn(move || context.scope(|| vec![0u8; 100]));
/// });
/// ```
#[derive(Clone, Default)]
pub struct Context(Option<Arc<[usize]>>);

#[inline]
fn scope_of_one<R>(name: usize, work: impl FnOnce() -> R) -> R {
    Restore::around(|stack, anchor| stack.push(name, anchor), work)
}

impl Frame {
    /// The frame with this name.
    pub fn new(name: &str) -> Self {
        Self::with_location(name, "", 0)
    }

    /// The frame for a line of a script. `file` may be empty, and `line` 0.
    pub fn with_location(function: &str, file: &str, line: u32) -> Self {
        // Viewers drop a frame that has no name, or merge it with others.
        let function = if function.trim().is_empty() {
            "[unnamed]"
        } else {
            function
        };
        Self(names::intern(sys::JE_PROF_NAME_FRAME, function, file, line))
    }

    /// Runs `work` inside this frame.
    #[inline]
    pub fn scope<R>(self, work: impl FnOnce() -> R) -> R {
        scope_of_one(self.0, work)
    }

    /// Has `future` be polled and dropped inside this frame, on whichever thread.
    pub fn instrument<F: IntoFuture>(self, future: F) -> Instrumented<F::IntoFuture> {
        Instrumented::new(Scope::One(self.0), future.into_future())
    }
}

impl Label {
    /// The label with this key and value. Profiles leave it out if either is empty.
    pub fn new(key: &str, value: &str) -> Self {
        Self(names::intern(sys::JE_PROF_NAME_LABEL, key, value, 0))
    }

    /// Runs `work` under this label.
    #[inline]
    pub fn scope<R>(self, work: impl FnOnce() -> R) -> R {
        scope_of_one(self.0, work)
    }

    /// Has `future` be polled and dropped under this label, on whichever thread.
    pub fn instrument<F: IntoFuture>(self, future: F) -> Instrumented<F::IntoFuture> {
        Instrumented::new(Scope::One(self.0), future.into_future())
    }
}

impl Context {
    /// The frames and labels in force on this thread.
    pub fn current() -> Self {
        let stack = ThreadStack::get().filter(|stack| stack.len() > stack.base());
        Self(stack.map(|stack| stack.names().collect()))
    }

    /// Runs `work` with these frames and labels in place of the thread's own.
    #[inline]
    pub fn scope<R>(&self, work: impl FnOnce() -> R) -> R {
        Restore::around(|stack, anchor| self.enter(stack, anchor), work)
    }

    /// Has `future` be polled and dropped with these frames and labels in place of the thread's own.
    pub fn instrument<F: IntoFuture>(self, future: F) -> Instrumented<F::IntoFuture> {
        Instrumented::new(Scope::All(self), future.into_future())
    }

    #[inline]
    fn enter(&self, stack: ThreadStack, anchor: usize) {
        stack.set_base(stack.len());
        for &name in self.0.as_deref().unwrap_or_default() {
            stack.push(name, anchor);
        }
    }
}

fn thread_stack() -> Result<ThreadStack> {
    ThreadStack::get().ok_or_else(|| ctl::ready().err().unwrap_or(Error::Unpatched))
}

/// Puts a name on the thread's stack, for callers in C, which have no closures.
pub fn push_entry(name: usize, anchor: usize) -> Result<()> {
    thread_stack().map(|stack| stack.push(name, anchor))
}

/// Takes away what [`push_entry`] put there last.
pub fn pop_entry() -> Result<()> {
    let stack = thread_stack()?;
    if stack.len() <= stack.base() {
        let reason = "this thread has no label or frame; pop only what it has pushed";
        return Err(Error::Invalid(reason.to_owned()));
    }
    stack.set_len(stack.len() - 1);
    Ok(())
}

/// What an [`Instrumented`] enters.
#[derive(Debug)]
enum Scope {
    One(usize),
    All(Context),
}

impl Scope {
    #[inline]
    fn run<R>(&self, work: impl FnOnce() -> R) -> R {
        let enter = |stack: ThreadStack, anchor| match self {
            Self::One(name) => stack.push(*name, anchor),
            Self::All(context) => context.enter(stack, anchor),
        };
        Restore::around(enter, work)
    }
}

/// Shows a name by its text.
struct Shown(usize);

impl fmt::Debug for Shown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match names::lookup(self.0 as u64) {
            Some(found) if names::is_label(self.0 as u64) => {
                write!(f, "Label({:?}, {:?})", found.text, found.detail)
            }
            Some(found) => write!(f, "Frame({:?})", found.text),
            None => f.write_str("(profiling is off)"),
        }
    }
}

impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Shown(self.0).fmt(f)
    }
}

impl fmt::Debug for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Shown(self.0).fmt(f)
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.0.as_deref().unwrap_or_default();
        f.debug_list()
            .entries(names.iter().map(|&name| Shown(name)))
            .finish()
    }
}
