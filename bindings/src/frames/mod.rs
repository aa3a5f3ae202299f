//! Frames and labels of the user's own.

mod deep;
mod fiber;
mod instrumented;
pub mod script;
#[cfg(feature = "tracing")]
mod spans;
mod stack;
#[cfg(feature = "tower")]
pub mod tower;
#[cfg(feature = "tracing")]
pub mod tracing;

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use jemalloc_sys_fork as sys;

use crate::error::{Error, Result};
use crate::ffi::control::Unsampled;
use crate::ffi::{ctl, names};
use crate::runtime::family::Family;
pub use fiber::Fiber;
pub use instrumented::Instrumented;
use stack::{Restore, ThreadStack};

/// About how many values one key of labels can have, or how many frames can differ only from their
/// first number on. Later ones are shown as `[too many distinct values]` and `[too many distinct
/// frames]`. Other keys and frames are not affected.
pub const MAX_NAMES: usize = sys::JE_PROF_NAMES_MAX as usize;

/// How many frames and labels a sample keeps. Of more, it keeps the innermost label of each key and
/// the frames at both ends, with `[more named frames]` between them.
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
pub struct Context {
    names: Option<Arc<[usize]>>,
    /// In a test, the threads whose allocations are being counted.
    family: Option<Family>,
}

#[inline]
fn scope_of_one<R>(name: usize, work: impl FnOnce() -> R) -> R {
    Restore::around(|stack, anchor| stack.push(name, anchor), work)
}

impl Frame {
    /// The frame with this name.
    pub fn new(name: &str) -> Self {
        Self::with_location(name, "", 0)
    }

    /// The frame for a line of a script. `file` may be empty, and `line` 0. A `file` that is the
    /// script's own text, such as a `data:` URL, is kept as `[inline script]`.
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
        let names = stack.map(|stack| match stack.len() - stack.base() {
            ..=sys::JE_PROF_CONTEXT_MAX => stack.names().collect(),
            _ => condensed(stack),
        });
        let family = Family::current();
        Self { names, family }
    }

    /// Takes this thread's frames and labels off it while `work` runs, and gives them to `work`.
    ///
    /// A thread that waits in a work-stealing pool runs other callers' jobs meanwhile, which would
    /// be billed to its labels. So wait in here, and have each job of your own enter the context.
    ///
    /// ```
    /// # mod rayon { pub fn join<A, B>(a: impl Fn() -> A, b: impl Fn() -> B) -> (A, B) { (a(), b()) } }
    /// let (left, right) = jemalloc_prof::Context::detach(|context| {
    ///     rayon::join(|| context.scope(|| vec![1]), || context.scope(|| vec![2]))
    /// });
    /// ```
    pub fn detach<R>(work: impl FnOnce(&Self) -> R) -> R {
        let context = Self::current();
        Self::default().scope(|| work(&context))
    }

    fn names(&self) -> &[usize] {
        self.names.as_deref().unwrap_or_default()
    }

    /// Runs `work` with these frames and labels in place of the thread's own.
    #[inline]
    pub fn scope<R>(&self, work: impl FnOnce() -> R) -> R {
        let _visit = self.family.map(Family::visit);
        Restore::around(|stack, anchor| self.enter(stack, anchor), work)
    }

    /// Has `future` be polled and dropped with these frames and labels in place of the thread's own.
    pub fn instrument<F: IntoFuture>(self, future: F) -> Instrumented<F::IntoFuture> {
        Instrumented::new(Scope::All(self), future.into_future())
    }

    #[inline]
    fn enter(&self, stack: ThreadStack, anchor: usize) {
        stack.set_base(stack.len());
        for &name in self.names() {
            stack.push(name, anchor);
        }
    }
}

/// About what a sample would keep of a deep stack. A task that hands its context on to the next,
/// with one more label each time, would otherwise have it grow for ever.
#[cold]
fn condensed(stack: ThreadStack) -> Arc<[usize]> {
    const OUTER: usize = MAX_DEPTH / 8;
    const INNER: usize = MAX_DEPTH / 2;
    let _own = Unsampled::enter();
    let (mut labels, mut frames): (Vec<_>, Vec<_>) =
        (stack.names()).partition(|&name| names::is_label(name as u64));
    let mut keys = HashSet::new();
    labels.reverse();
    labels.retain(|&label| keys.insert(names::lookup(label as u64).map(|name| name.text)));
    labels.truncate(MAX_DEPTH);
    if frames.len() > OUTER + INNER {
        frames.splice(OUTER..frames.len() - INNER, [stack::more_frames()]);
    }
    labels.into_iter().rev().chain(frames).collect()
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
        let _visit = match self {
            Self::One(_) => None,
            Self::All(context) => context.family.map(Family::visit),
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
        f.debug_list()
            .entries(self.names().iter().map(|&name| Shown(name)))
            .finish()
    }
}
