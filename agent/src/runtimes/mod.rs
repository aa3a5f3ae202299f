//! The frames of other languages. Each runtime is one [`Runtime`]; `docs/runtimes.md` is the manual.
//!
//! All but [`Runtime::start`] and [`Runtime::misses_if_late`] runs inside `malloc`, on the thread that allocates. It only reads the
//! runtime's memory, through [`memory`], and takes none of the runtime's locks. Hooks that a
//! runtime calls for itself, such as Python's allocator and V8's log, say in their files what they may do.

mod ffi;
mod hotspot;
mod jit;
mod memory;
mod node;
mod python;
mod stack;
mod watched;

use std::ffi::{CStr, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use jemalloc_prof::jemalloc_profile::GapKind;
use jemalloc_prof_ledger::event::Allocation;

use crate::channel::record::Record;
use stack::{ForeignFrame, Stack, Step};

/// When the agent has come to a process.
#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    BeforeMain,
    /// Its threads may be anywhere, and the calling one holds none of a runtime's locks for us.
    Running,
}

/// What the agent knows of one language runtime. It is asked in every process, and does nothing in
/// one that lacks the runtime.
trait Runtime: Sync {
    /// Looks for the runtime, and prepares it. This runs again each time a process is attached to.
    fn start(&self, _moment: Moment) {}

    /// Names a frame of generated code and finds its caller, if the code is this runtime's.
    fn step(&self, _frame: &mut ForeignFrame) -> Step {
        Step::Unknown
    }

    /// Adds frames and labels to a stack that has been walked.
    fn edit(&self, _stack: &mut Stack) {}

    /// Corrects the sample that this thread is taking, if it stands for objects in the runtime's pools.
    fn claim(&self, _allocation: &mut Allocation) {}

    /// What a profile lacks if a program loads this file after its start, as a sentence that follows
    /// the program's name. The collector asks this.
    fn misses_if_late(&self, _file: &str) -> Option<String> {
        None
    }
}

const RUNTIMES: [&dyn Runtime; 4] = [&python::Python, &hotspot::HotSpot, &node::Node, &jit::Jit];

/// Sends a record to the collector, and returns whether there was room.
pub type Sink = fn(&Record<'_>) -> bool;

static SINK: OnceLock<Sink> = OnceLock::new();

/// Starts to add runtimes' frames to samples. There is no `sink` where there is no collector.
pub fn start(sink: Option<Sink>, moment: Moment) {
    if let Some(sink) = sink {
        let _ = SINK.set(sink);
    }
    memory::forget_all();
    RUNTIMES.iter().for_each(|runtime| runtime.start(moment));
    // SAFETY: the hook is a function that does what jemalloc asks of it.
    unsafe { ffi::set_hook(Some(on_sample)) };
}

/// Lets each runtime correct the sample that this thread is taking.
#[inline]
pub fn claim(allocation: &mut Allocation) {
    RUNTIMES.iter().for_each(|it| it.claim(allocation));
}

/// See [`Runtime::misses_if_late`].
pub fn missed_in(file: &str) -> Option<String> {
    RUNTIMES.iter().find_map(|it| it.misses_if_late(file))
}

fn send(record: &Record<'_>) -> bool {
    SINK.get().is_some_and(|sink| sink(record))
}

/// Says in the profile and the status what is missing. The process's name is put before the text.
fn note(text: &str) {
    let text = text.as_bytes().into();
    send(&Record::Note { gap: None, text });
}

/// A [`note`] of memory that is in no figure.
fn note_gap(kind: GapKind, text: &str) {
    let (gap, text) = (Some(kind), text.as_bytes().into());
    send(&Record::Note { gap, text });
}

/// A [`note`] from inside the allocator, which is sent once.
fn note_once(is_sent: &AtomicBool, text: &str) {
    if !is_sent.load(Ordering::Relaxed) && !is_sent.swap(true, Ordering::Relaxed) {
        note(text);
    }
}

/// The address of what the program or one of its libraries exports. This takes the loader's lock.
fn symbol(name: &CStr) -> Option<usize> {
    // SAFETY: the name is a C string.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    Some(address.expose_provenance()).filter(|&address| address != 0)
}

/// Whether the name of the executable's file begins so.
pub fn program_is(start: &str) -> bool {
    let program = std::env::current_exe().unwrap_or_default();
    (program.file_name()).is_some_and(|name| name.as_encoded_bytes().starts_with(start.as_bytes()))
}

/// A loaded file.
struct Image {
    addresses: std::ops::Range<usize>,
    is_program: bool,
}

/// The file that holds `address`. This takes the loader's lock.
fn image_of(address: usize) -> Option<Image> {
    type Search = (usize, Option<Image>);
    unsafe extern "C" fn visit(
        file: *mut libc::dl_phdr_info,
        _: usize,
        search: *mut c_void,
    ) -> libc::c_int {
        // SAFETY: the loader describes a file for the length of this call, and `search` is below.
        let (file, headers, search) = unsafe {
            let headers = std::slice::from_raw_parts((*file).dlpi_phdr, (*file).dlpi_phnum.into());
            (&*file, headers, &mut *search.cast::<Search>())
        };
        let loaded = headers.iter().filter(|it| it.p_type == libc::PT_LOAD);
        let at = |offset: Option<u64>| (file.dlpi_addr + offset.unwrap_or(0)) as usize;
        let addresses = at(loaded.clone().map(|it| it.p_vaddr).min())
            ..at(loaded.map(|it| it.p_vaddr + it.p_memsz).max());
        search.1 = addresses.contains(&search.0).then(|| Image {
            addresses,
            // SAFETY: the name is a C string, which is empty for the executable.
            is_program: unsafe { *file.dlpi_name } == 0,
        });
        search.1.is_some().into()
    }
    let mut search: Search = (address, None);
    // SAFETY: `visit` gets the `Search` that it expects.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.1
}

unsafe extern "C" fn on_sample(raw: *mut ffi::RawStack) {
    memory::forget_all();
    // SAFETY: jemalloc lends an empty stack of this thread's for the length of this call.
    let mut stack = unsafe {
        Stack::walk(raw, |frame| {
            let mut steps = RUNTIMES.iter().map(|runtime| runtime.step(frame));
            (steps.find(|&step| step != Step::Unknown)).unwrap_or(Step::Unknown)
        })
    };
    RUNTIMES.iter().for_each(|runtime| runtime.edit(&mut stack));
}
