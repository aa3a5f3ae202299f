//! What runs inside `malloc`, `free` and `fork`.
//!
//! The event hook takes no lock, makes no system call and uses no thread-local: reaching one can
//! call `malloc` in a shared library.

use std::cell::Cell;
use std::ffi::c_void;
use std::slice;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use jemalloc_prof::internal::jemalloc::{Census, EventHook};
use jemalloc_prof_ledger::event::{Allocation, Kind};
use jemalloc_sys_fork::private::profx_event_libraries;
use jemalloc_sys_fork::{self as sys, je_prof_event_t, je_prof_mapping_t, je_prof_sample_t};

use super::allocator;
use super::sender::{Sender, module_of};
use crate::channel::record::{STACK_LIBRARIES, UNKNOWN_LIBRARY};
use crate::channel::ring::Claim;
use crate::runtimes;

static CENSUS: OnceLock<&Census> = OnceLock::new();

/// Has children that this process forks from now on join the tree.
#[cfg_attr(
    feature = "preload",
    unsafe(export_name = "jemalloc_prof_follow_forks")
)]
pub extern "C" fn follow_forks() {
    static IS_SET: AtomicBool = AtomicBool::new(false);
    if !IS_SET.swap(true, Ordering::Relaxed) {
        // SAFETY: the handlers are safe functions.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(in_child)) };
    }
}

// SAFETY: the function takes any event.
static HOOK: EventHook = unsafe { EventHook::new(on_event) };

/// Starts to send samples and their frees.
pub fn connect() -> jemalloc_prof::Result<()> {
    let _ = CENSUS.set(Census::get()?);
    HOOK.connect()
}

/// What jemalloc's record of a sample tells. That has no address, and no size but the usable one.
pub fn allocation_of(sample: &je_prof_sample_t) -> Allocation {
    Allocation {
        requested: sample.usize_,
        usable: sample.usize_,
        weight: sample.weight,
        thread: sample.thread,
        ..Allocation::default()
    }
}

struct Libraries {
    sender: &'static Sender,
    ids: [u64; STACK_LIBRARIES],
    len: usize,
}

impl Libraries {
    /// When they are full, the last place goes to [`UNKNOWN_LIBRARY`].
    fn push(&mut self, id: u64) {
        match self.ids.get_mut(self.len) {
            Some(place) => (*place, self.len) = (id, self.len + 1),
            None => self.ids[STACK_LIBRARIES - 1] = UNKNOWN_LIBRARY,
        }
    }
}

impl AsRef<[u64]> for Libraries {
    fn as_ref(&self) -> &[u64] {
        &self.ids[..self.len]
    }
}

unsafe extern "C" fn on_library(opaque: *mut c_void, id: u32, mapping: *const je_prof_mapping_t) {
    // SAFETY: `opaque` is the `Libraries` of the call in progress, and the mapping lasts for this call.
    let (libraries, module) =
        unsafe { (&mut *opaque.cast::<Libraries>(), module_of(id, &*mapping)) };
    if libraries.sender.send_library(module) {
        libraries.push(id.into());
    }
}

unsafe extern "C" fn on_event(_: *mut c_void, raw: *const je_prof_event_t) {
    // SAFETY: it is this hook's event.
    unsafe {
        if let Some(sender) = Sender::connected() {
            send(sender, raw);
        }
        HOOK.pass_on(raw);
    }
}

/// # Safety
///
/// The event must be one that jemalloc is giving to the hook.
unsafe fn send(sender: &'static Sender, raw: *const je_prof_event_t) {
    // SAFETY: the event lasts for this call.
    let (event, frames) = unsafe { (&*raw, frames_of(&*raw)) };
    if event.kind != sys::JE_PROF_EVENT_ALLOC as i32 {
        return sender.send_free(&event.sample);
    }
    let mut allocation = Allocation {
        address: event.address as u64,
        requested: event.size as u64,
        ..allocation_of(&event.sample)
    };
    if sys::GUEST && event.size >= size_of::<u64>() {
        // SAFETY: the object has just been allocated with that size, and the program does not have it yet.
        allocation.is_cleared =
            unsafe { (event.address as *const [u8; 8]).read_volatile() } == [0; 8];
    }
    runtimes::claim(&mut allocation);
    if let (Kind::Heap, Some(census)) = (allocation.kind, CENSUS.get()) {
        // SAFETY: the object has just been allocated, and the program does not have it yet.
        allocation.proxy = unsafe { census.proxy(event.address) };
    }
    // SAFETY: the event is jemalloc's own.
    let libraries = || unsafe { libraries_of(sender, raw) };
    sender.send_sample(&event.sample, allocation, frames, libraries);
}

/// # Safety
///
/// The event must be one that jemalloc is giving out.
pub unsafe fn frames_of(event: &je_prof_event_t) -> &[u64] {
    // SAFETY: its frames last as long as it does, and a pointer here has 64 bits.
    unsafe { slice::from_raw_parts(event.frames.cast(), event.nframes) }
}

/// Sends the libraries from `dlopen` that an event's stack passes through, and returns their ids.
///
/// # Safety
///
/// As for [`frames_of`].
pub unsafe fn libraries_of(
    sender: &'static Sender,
    event: *const je_prof_event_t,
) -> impl AsRef<[u64]> {
    let mut libraries = Libraries {
        sender,
        ids: [0; STACK_LIBRARIES],
        len: 0,
    };
    // SAFETY: the event is jemalloc's own, and the visitor is given what it expects.
    if !unsafe { profx_event_libraries(event, Some(on_library), (&raw mut libraries).cast()) } {
        libraries.push(UNKNOWN_LIBRARY);
    }
    libraries
}

thread_local! {
    /// The slot of the child that this thread is forking.
    static CHILD: Cell<Option<Claim>> = const { Cell::new(None) };
}

/// The thread that is between our handlers for `fork`, or 0.
static FORKER: AtomicUsize = AtomicUsize::new(0);

fn this_thread() -> usize {
    // SAFETY: it only reads the thread's pointer.
    unsafe { libc::pthread_self() as usize }
}

pub fn is_forking() -> bool {
    FORKER.load(Ordering::Relaxed) == this_thread()
}

extern "C" fn after_fork() {
    _ = FORKER.compare_exchange(this_thread(), 0, Ordering::Relaxed, Ordering::Relaxed);
}

/// The parent announces the child, so the collector knows of it even if the parent exits first.
extern "C" fn before_fork() {
    FORKER.store(this_thread(), Ordering::Relaxed);
    let Some(sender) = Sender::connected() else {
        return;
    };
    let claim = sender.ring.claim_slot();
    let announced = claim.filter(|&claim| sender.send_fork(claim));
    if let (Some(claim), None) = (claim, announced) {
        sender.ring.release_slot(claim.slot);
    }
    CHILD.set(announced);
}

extern "C" fn in_child() {
    FORKER.store(0, Ordering::Relaxed);
    if let Some(sender) = Sender::get() {
        sender.start_child(CHILD.take());
        allocator::catch_up_after_fork();
    }
}

/// `link/front/` calls this for an object that it has picked, and could not sample.
#[cfg_attr(feature = "preload", unsafe(no_mangle))]
extern "C" fn jemalloc_prof_sample_lost() {
    if let Some(sender) = Sender::connected() {
        sender.ring.lost().count_event();
    }
}

/// `link/front/` calls this when the allocator hands out the address of a sample that is live.
#[cfg_attr(feature = "preload", unsafe(no_mangle))]
extern "C" fn jemalloc_prof_free_missed() {
    if let Some(sender) = Sender::connected() {
        sender.send_missed_free();
    }
}
