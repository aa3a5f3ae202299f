//! HotSpot. Its frames are unwound and named from the tables that it exports for debuggers, so it
//! needs no flag and no JVMTI agent, and is never called.

mod code;
mod jni;
mod methods;
mod structs;

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use jemalloc_prof::internal::names;

use super::stack::Name;
use super::{ForeignFrame, Moment, Runtime, Stack, Step, image_of, note_once, symbol};
use structs::Vm;

pub struct HotSpot;

/// The start and the end of `libjvm.so`, which is never unloaded. The end is 0 until it is met.
static LIBRARY: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

/// An address of some code in it.
static CODE: AtomicUsize = AtomicUsize::new(0);

/// `None` inside if this JVM cannot be read.
static VM: OnceLock<Option<Vm>> = OnceLock::new();

fn library() -> Option<Range<usize>> {
    let end = Some(LIBRARY[1].load(Acquire)).filter(|&end| end != 0)?;
    Some(LIBRARY[0].load(Relaxed)..end)
}

fn set_library(addresses: &Range<usize>, code: usize) {
    CODE.store(code, Relaxed);
    LIBRARY[0].store(addresses.start, Relaxed);
    LIBRARY[1].store(addresses.end, Release);
}

/// Reads the JVM's tables, which are whole once it runs generated code. Only the first thread to
/// finish stores them, so that none waits for another.
#[cold]
fn first_step(frame: &mut ForeignFrame) -> Step {
    static IS_STORED: AtomicBool = AtomicBool::new(false);
    static IS_NOTED: AtomicBool = AtomicBool::new(false);
    let vm = Vm::read(|name| frame.variable(CODE.load(Relaxed), name));
    let step = vm.as_ref().map_or(Step::Unknown, |vm| vm.step(frame));
    if vm.is_none() {
        let text = "has no Java frames: they can be read in HotSpot 17 and later, and this JVM \
                    is older or has other tables; what Java code allocates has no label `memory`";
        note_once(&IS_NOTED, text);
    }
    if !IS_STORED.swap(true, Relaxed) {
        let _ = VM.set(vm);
    }
    step
}

/// Whether the JVM allocates this for its own needs: classes, compiled code, threads, collecting.
/// `None` if that depends on Java frames that could not be read.
fn is_for_jvm(stack: &Stack, library: &Range<usize>) -> Option<bool> {
    let frames = stack.frames();
    let Some(java) = frames
        .iter()
        .position(|&at| names::ADDRESSES.contains(&(at as u64)))
    else {
        return (!stack.has_unknown_code).then(|| frames.iter().any(|at| library.contains(at)));
    };
    // What counts is the native code that Java called. `libjava.so` is the JVM's front door.
    let called = frames[..java].last().copied().unwrap_or(0);
    let is_unsafe = |function: &str| function.starts_with("jdk.internal.misc.Unsafe.");
    if library.contains(&called) {
        return Some(!names::lookup(frames[java] as u64).is_some_and(|it| is_unsafe(&it.text)));
    }
    Some((stack.library(c"/libjava.so")).is_some_and(|front| front.contains(&called)))
}

impl Runtime for HotSpot {
    fn start(&self, _: Moment) {
        // Most programs load it with `dlopen`, so it is there only if they were attached to.
        if let Some(code) = symbol(c"JVM_MaxMemory")
            && let Some(image) = image_of(code)
        {
            set_library(&image.addresses, code);
        }
    }

    fn step(&self, frame: &mut ForeignFrame) -> Step {
        match (VM.get(), library()) {
            (Some(Some(vm)), _) => vm.step(frame),
            (None, Some(_)) => first_step(frame),
            _ => Step::Unknown,
        }
    }

    fn edit(&self, stack: &mut Stack) {
        let keep = |code: &Range<usize>| set_library(code, code.start.midpoint(code.end));
        let found = || stack.library(c"/libjvm.so").inspect(keep);
        if let Some(library) = library().or_else(found)
            && let Some(is_for_jvm) = is_for_jvm(stack, &library)
        {
            let whose = if is_for_jvm { "jvm" } else { "application" };
            stack.add_labels(Name::label(b"memory", whose.as_bytes()).as_slice());
        }
    }
}
