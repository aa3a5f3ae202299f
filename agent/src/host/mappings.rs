//! What `link/mapped/` calls to send its records, inside `mmap`, `munmap` and `pthread_create`.
//!
//! As in the event hook, nothing here takes a lock or calls `malloc`.

use std::ffi::{c_uint, c_void};

use jemalloc_sys_fork::je_prof_event_t;
use jemalloc_sys_fork::private::{profx_event_trace, profx_origin_t};

use super::allocator::{self, Allocator, Cause};
use super::hook::{frames_of, is_forking, libraries_of};
use super::sender::Sender;
use crate::channel::record::{Mapping, Record, now};

/// The ids of stacks have 48 bits. jemalloc counts its own from 1, so those with this bit are free.
const HASHED: u64 = 1 << 47;

unsafe extern "C" {
    fn mapped_install(sampled_malloc: *const c_void);
    // It only sets a flag.
    safe fn mapped_turn_on();
}

/// Puts the hooks in place, and returns whether it has. Only the constructor may call it.
pub fn install(found: Allocator) -> bool {
    let is_wanted = match found {
        Allocator::Ours | Allocator::Glibc | Allocator::Library => true,
        // Its mappings are all that can be seen of such an allocator.
        Allocator::Unseen(cause) => cause == Cause::BuiltIn,
        Allocator::OffLimits => false,
    };
    if is_wanted {
        // SAFETY: this runs in the constructor, so no other thread is loading a library.
        unsafe { mapped_install(allocator::foreign_malloc(found)) };
    }
    is_wanted
}

/// Has the hooks send records, for as long as there is a collector.
pub fn turn_on() {
    mapped_turn_on();
}

#[cfg_attr(feature = "preload", unsafe(no_mangle))]
extern "C" fn jemalloc_prof_wants_mappings() -> bool {
    Sender::connected().is_some()
}

/// Sends the stack at `origin`, unless the collector has it, and gives its id.
///
/// # Safety
///
/// The origin must be that of a frame of this thread's which is still there.
#[cfg_attr(feature = "preload", unsafe(no_mangle))]
unsafe extern "C" fn jemalloc_prof_trace(origin: *const profx_origin_t, id: *mut u64) {
    unsafe extern "C" fn visit(id: *mut c_void, event: *const je_prof_event_t) {
        let Some(sender) = Sender::get() else {
            return;
        };
        // SAFETY: the event is jemalloc's own and lasts for this call, and `id` is the caller's below.
        unsafe {
            let hash = (*event).sample.stack_id >> 16 | HASHED;
            let libraries = || libraries_of(sender, event);
            *id.cast::<u64>() = sender.send_stack(hash, frames_of(&*event), libraries);
        }
    }
    // A child that no fork handler has run in can send nothing, and our locks may be held for good.
    if Sender::get().and_then(Sender::slot).is_none() {
        return;
    }
    allocator::with_jemalloc(|may_allocate| {
        // A signal handler may map memory while its thread holds jemalloc's locks for a fork.
        let may_allocate = may_allocate && !is_forking();
        // SAFETY: the caller's promise, and the visitor is given what it expects.
        unsafe { profx_event_trace(origin, may_allocate, Some(visit), id.cast()) }
    });
}

#[cfg_attr(feature = "preload", unsafe(no_mangle))]
extern "C" fn jemalloc_prof_map(kind: c_uint, start: u64, end: u64, weight: u64, stack: u64) {
    if let (Some(sender), Some(&kind)) = (Sender::get(), Mapping::KINDS.get(kind as usize)) {
        sender.send(&Record::Map(Mapping {
            kind,
            range: start..end,
            born: now(),
            weight,
            stack,
        }));
    }
}

#[cfg_attr(feature = "preload", unsafe(no_mangle))]
extern "C" fn jemalloc_prof_unmap(start: u64, end: u64, until: u64) {
    if let Some(sender) = Sender::get() {
        let range = start..end;
        sender.send(&Record::Unmap { range, until });
    }
}
