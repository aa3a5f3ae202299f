//! CPython: its frames take the place of the interpreter's, and its small objects are sampled.

mod frames;
mod free_lists;
mod labels;
mod layout;
mod lines;
mod methods;
mod objects;
mod small;

use std::ffi::{CStr, c_char, c_int};
use std::mem::transmute;
use std::ops::Range;
use std::sync::OnceLock;

use jemalloc_prof::jemalloc_profile::GapKind;
use jemalloc_prof_ledger::event::Allocation;

use super::{Moment, Runtime, Stack, image_of, memory, note, note_gap, program_is, symbol};
use frames::Frames;
use layout::{Chain, Layout};
use objects::Types;

pub struct Python;

/// The interpreter of this process.
struct Interpreter {
    layout: &'static Layout,
    types: Types,
    /// The file that it is in.
    addresses: Range<usize>,
    /// The agent's own file.
    agent: Range<usize>,
    /// Whether the interpreter's file also holds a program that embeds it, whose frames must stay.
    is_embedded: bool,
    /// These two only read a variable, and need no GIL.
    this_thread: extern "C" fn() -> usize,
    is_finalizing: extern "C" fn() -> c_int,
    /// Likewise, before 3.12: the state of whichever thread has the GIL.
    running_thread: Option<extern "C" fn() -> usize>,
}

static INTERPRETER: OnceLock<Interpreter> = OnceLock::new();

impl Interpreter {
    /// `None` for a version or a build whose structures are not known.
    fn find(version: &str) -> Option<Self> {
        let layout = Layout::of(version)?;
        let types = Types::find()?;
        // Any build with another object header, as without the GIL, has another value here.
        (memory::read(types.code, layout::TYPE_SIZE) == Some(layout.code.size)).then_some(())?;
        let image = image_of(symbol(c"_PyEval_EvalFrameDefault")?)?;
        let is_finalizing = symbol(c"Py_IsFinalizing").or_else(|| symbol(c"_Py_IsFinalizing"))?;
        let this_thread = symbol(c"PyGILState_GetThisThreadState")?;
        let is_old = matches!(layout.chain, Chain::Objects | Chain::Flagged);
        let running_thread = symbol(c"_PyThreadState_UncheckedGet").filter(|_| is_old);
        // SAFETY: these are the functions' types in each of the known versions.
        unsafe {
            Some(Self {
                layout,
                types,
                addresses: image.addresses,
                agent: image_of((&raw const INTERPRETER).addr())?.addresses,
                is_embedded: image.is_program && !program_is("python"),
                this_thread: transmute::<usize, extern "C" fn() -> usize>(this_thread),
                is_finalizing: transmute::<usize, extern "C" fn() -> c_int>(is_finalizing),
                running_thread: running_thread
                    .map(|at| transmute::<usize, extern "C" fn() -> usize>(at)),
            })
        }
    }

    /// This thread's state. Before 3.12, `this_thread` never gives a subinterpreter's; but the
    /// running thread is this one if its innermost call is on this stack.
    fn thread(&self, stack: &Stack) -> usize {
        let is_here = |&thread: &usize| {
            memory::read(thread, self.layout.thread.call).is_some_and(|call| stack.holds(call))
        };
        let running = self.running_thread.map(|get| get()).filter(is_here);
        running.unwrap_or_else(|| (self.this_thread)())
    }

    /// Puts each run of Python frames in the place of the C frame that runs them.
    fn interleave(&self, mut frames: Frames, stack: &mut Stack) {
        let (mut out, mut sp, mut is_past_leaf) = (stack.rewrite(), 0, false);
        while let Some(native) = out.next_native() {
            sp = native.variables.start;
            let is_interpreter = self.addresses.contains(&native.address);
            is_past_leaf |= is_interpreter;
            // Our deallocators are on the stack of a `__del__`.
            let mut is_replaced = is_interpreter && !self.is_embedded
                || is_past_leaf && self.agent.contains(&native.address);
            while is_interpreter && let Some(name) = frames.next_below(native.variables.end) {
                is_replaced = true;
                if !out.push(name.address(), sp) {
                    return;
                }
            }
            if !is_replaced {
                out.push(native.address, sp);
            }
        }
        // The native stack has ended early.
        while frames
            .next_below(usize::MAX)
            .is_some_and(|name| out.push(name.address(), sp))
        {}
    }
}

/// For a version or a build that is not known.
fn say_what_is_unseen(version: &str) {
    let cause = format!(
        "they can be read in final releases of CPython 3.10 to 3.15 with the GIL, and this is \
         another version or build ({version})"
    );
    if small::is_malloc_chosen() {
        return note(&format!("has no Python frames: {cause}"));
    }
    // A build without the GIL has all its objects from mimalloc, and refuses any other allocator.
    let unseen = match symbol(c"_Py_MergeZeroLocalRefcount") {
        Some(_) => "its Python objects are unseen",
        None => {
            "its Python objects of up to 512 bytes are unseen unless you set PYTHONMALLOC=malloc"
        }
    };
    let text = format!("has no Python frames, and {unseen}: {cause}");
    note_gap(GapKind::Unsampled, &text);
}

impl Runtime for Python {
    fn claim(&self, allocation: &mut Allocation) {
        small::claim(allocation);
    }

    fn misses_if_late(&self, file: &str) -> Option<String> {
        file.starts_with("libpython").then(|| {
            format!(
                "has no Python frames, because it loaded {file} after its start; add that library \
                 to LD_PRELOAD"
            )
        })
    }

    fn start(&self, moment: Moment) {
        let Some(get_version) = symbol(c"Py_GetVersion") else {
            return;
        };
        // SAFETY: the function returns a static C string, and may be called before Python starts.
        let version = unsafe {
            CStr::from_ptr(transmute::<usize, extern "C" fn() -> *const c_char>(
                get_version,
            )())
        };
        let version = version.to_string_lossy();
        let version = version.split(' ').next().unwrap_or_default();
        match Interpreter::find(version) {
            Some(interpreter) => {
                // A thread that runs already could map with the new function, and unmap with the old.
                if moment == Moment::BeforeMain {
                    small::watch_arenas();
                    // What was loaded before `main` is never unloaded.
                    super::watched::add(interpreter.addresses.clone());
                }
                free_lists::start(interpreter.layout.minor, interpreter.is_finalizing);
                small::start(moment);
                let _ = INTERPRETER.set(interpreter);
            }
            None => say_what_is_unseen(version),
        }
    }

    fn edit(&self, stack: &mut Stack) {
        // At its end, Python frees the states of threads that still run.
        let Some(python) = INTERPRETER.get().filter(|it| (it.is_finalizing)() == 0) else {
            return;
        };
        small::check_hooks();
        let thread = python.thread(stack);
        if let Some(frames) = Frames::of(python, thread) {
            python.interleave(frames, stack);
            small::check();
        }
        labels::add(python, thread, stack);
    }
}
