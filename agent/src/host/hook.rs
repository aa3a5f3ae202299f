//! What runs inside `malloc`, `free` and `fork`.
//!
//! The event hook takes no lock, makes no system call and uses no thread-local: reaching one can
//! call `malloc` in a shared library.

use std::borrow::Cow;
use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::{io, ptr, slice};

use jemalloc_prof::internal::jemalloc::{self, Census};
use jemalloc_prof::internal::names;
use jemalloc_prof_ledger::event::{Allocation, Kind};
use jemalloc_sys_fork::private::profx_event_libraries;
use jemalloc_sys_fork::{
    self as sys, je_prof_event_hook_t, je_prof_event_t, je_prof_mapping_t, je_prof_sample_t,
};

use crate::channel::record::{Alloc, Module, Record, STACK_LIBRARIES, UNKNOWN_LIBRARY};
use crate::channel::ring::{Claim, Ring};
use crate::runtimes;

const NAME_SPACING: u64 = sys::private::PROFX_NAME_SPACING as u64;
const NAMES: usize = ((names::ADDRESSES.end - names::ADDRESSES.start) / NAME_SPACING) as usize;

/// What belongs to one process. The kernel zeroes it in a child, however that was forked.
struct Own {
    /// One more than the process's slot. With 0 it has none, and sends nothing.
    slot: AtomicUsize,
    /// One bit for each name and each library that the collector has been told of.
    names: [AtomicU64; NAMES / 64],
    libraries: [AtomicU64; 8192 / 64],
}

/// This process's end of the ring.
pub struct Sender {
    pub ring: Ring,
    own: &'static Own,
    census: &'static Census,
}

static SENDER: OnceLock<Sender> = OnceLock::new();

/// Runs `send`, unless it has succeeded for this bit before. Returns whether it has now.
fn once(bits: &[AtomicU64], at: usize, send: impl FnOnce() -> bool) -> bool {
    let Some(word) = bits.get(at / 64) else {
        return send();
    };
    let bit = 1 << (at % 64);
    if word.load(Acquire) & bit != 0 {
        return true;
    }
    let is_sent = send();
    if is_sent {
        word.fetch_or(bit, Release);
    }
    is_sent
}

impl Sender {
    pub fn new(ring: Ring, census: &'static Census) -> io::Result<&'static Self> {
        let (size, access) = (size_of::<Own>(), libc::PROT_READ | libc::PROT_WRITE);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the mapping is new and is never unmapped, and zeros are a valid `Own`.
        let own: &Own = unsafe {
            let start = libc::mmap(ptr::null_mut(), size, access, flags, -1, 0);
            if start == libc::MAP_FAILED || libc::madvise(start, size, libc::MADV_WIPEONFORK) != 0 {
                return Err(io::Error::last_os_error());
            }
            &*start.cast()
        };
        let sender = SENDER.get_or_init(|| Self { ring, own, census });
        sender.occupy(sender.ring.claim_slot());
        Ok(sender)
    }

    pub fn get() -> Option<&'static Self> {
        SENDER.get()
    }

    fn occupy(&self, claim: Option<Claim>) {
        if let Some(claim) = claim.filter(|&claim| self.ring.occupy(claim)) {
            self.own.slot.store(claim.slot + 1, Release);
        }
    }

    fn slot(&self) -> Option<usize> {
        self.own.slot.load(Acquire).checked_sub(1)
    }

    /// Whether this is the process that made the ring. Its slot is never used again.
    pub fn is_first_process(&self) -> bool {
        self.slot() == Some(0)
    }

    /// Starts to send events, and to follow forks.
    pub fn connect(&self) -> jemalloc_prof::Result<()> {
        const HOOK: &je_prof_event_hook_t = &je_prof_event_hook_t {
            event: Some(on_event),
            opaque: ptr::null_mut(),
        };
        // SAFETY: the handlers are safe functions, and the name takes a pointer to a lasting hook.
        unsafe {
            libc::pthread_atfork(Some(before_fork), None, Some(in_child));
            jemalloc::write(c"prof.event_hook", Some(&HOOK))
        }
    }

    pub fn send(&self, record: &Record<'_>) -> bool {
        let Some(slot) = self.slot() else {
            self.ring.count_lost(false);
            return false;
        };
        record.send(&self.ring, slot)
    }

    /// Sends a sample, after any of its names that are new.
    pub fn send_sample(&self, sample: Alloc<'_>) {
        let send_name = |&address: &u64| {
            let at = ((address - names::ADDRESSES.start) / NAME_SPACING) as usize;
            once(&self.own.names, at, || {
                names::lookup(address).is_none_or(|name| {
                    self.send(&Record::Name {
                        address,
                        line: name.line.into(),
                        text: name.text.as_bytes().into(),
                        detail: name.detail.as_bytes().into(),
                    })
                })
            })
        };
        let is_name = |address: &&u64| names::ADDRESSES.contains(address);
        if sample.frames.iter().filter(is_name).all(send_name) {
            self.send(&Record::Alloc(sample));
        }
    }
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

unsafe extern "C" fn on_library(opaque: *mut c_void, id: u32, mapping: *const je_prof_mapping_t) {
    // SAFETY: `opaque` is the `Libraries` of the call in progress, and the mapping, with its path
    // and its build id, lasts for this call.
    let (libraries, mapping, path, build_id) = unsafe {
        let mapping = &*mapping;
        let path = CStr::from_ptr(mapping.path).to_bytes();
        let build_id = slice::from_raw_parts(mapping.build_id, mapping.build_id_len);
        (&mut *opaque.cast::<Libraries>(), mapping, path, build_id)
    };
    let send = || {
        libraries.sender.send(&Record::Module(Module {
            library: id.into(),
            start: mapping.start,
            limit: mapping.limit,
            offset: mapping.offset,
            path: path.into(),
            build_id: build_id.into(),
        }))
    };
    if once(&libraries.sender.own.libraries, id as usize, send) {
        libraries.push(id.into());
    }
}

unsafe extern "C" fn on_event(_: *mut c_void, raw: *const je_prof_event_t) {
    let Some(sender) = Sender::get() else { return };
    // SAFETY: the event and its frames last for this call, and a pointer here has 64 bits.
    let (event, frames) = unsafe {
        (
            &*raw,
            slice::from_raw_parts((*raw).frames.cast(), (*raw).nframes),
        )
    };
    if event.kind != sys::JE_PROF_EVENT_ALLOC as i32 {
        sender.send(&Record::Free {
            id: event.sample.id,
        });
        return;
    }
    let mut libraries = Libraries {
        sender,
        ids: [0; STACK_LIBRARIES],
        len: 0,
    };
    // SAFETY: the event is jemalloc's own, and the visitor is given what it expects.
    if !unsafe { profx_event_libraries(raw, Some(on_library), (&raw mut libraries).cast()) } {
        libraries.push(UNKNOWN_LIBRARY);
    }
    let mut allocation = Allocation {
        address: event.address as u64,
        requested: event.size as u64,
        ..allocation_of(&event.sample)
    };
    runtimes::claim(&mut allocation);
    if allocation.kind == Kind::Heap {
        // SAFETY: the object has just been allocated, and the program does not have it yet.
        allocation.proxy = unsafe { sender.census.proxy(event.address) };
    }
    sender.send_sample(Alloc {
        id: event.sample.id,
        allocation,
        libraries: libraries.ids[..libraries.len].into(),
        frames: Cow::Borrowed(frames),
    });
}

thread_local! {
    /// The slot of the child that this thread is forking.
    static CHILD: Cell<Option<Claim>> = const { Cell::new(None) };
}

/// The parent announces the child, so the collector knows of it even if the parent exits first.
extern "C" fn before_fork() {
    let Some(sender) = Sender::get() else { return };
    let claim = sender.ring.claim_slot();
    let announced = claim.filter(|claim| {
        sender.send(&Record::Fork {
            slot: claim.slot as u64,
        })
    });
    if let (Some(claim), None) = (claim, announced) {
        sender.ring.release_slot(claim.slot);
    }
    CHILD.set(announced);
}

extern "C" fn in_child() {
    if let Some(sender) = Sender::get() {
        sender.occupy(CHILD.take());
    }
}
