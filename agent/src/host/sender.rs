//! This process's end of the ring. Sending takes no lock and makes no system call.

use std::ffi::{CStr, c_void};
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};
use std::{io, ptr, slice};

use jemalloc_prof::internal::names;
use jemalloc_prof::jemalloc_profile::GapKind;
use jemalloc_prof_ledger::event::Allocation;
use jemalloc_sys_fork::private::profx_event_modules;
use jemalloc_sys_fork::{self as sys, je_prof_mapping_t, je_prof_sample_t};

use super::allocator;
use super::samples::Samples;
use crate::channel::lifeline::Life;
use crate::channel::record::{Alloc, Module, Record, Stack, now, send_exit};
use crate::channel::ring::{Claim, Ring};

const NAME_SPACING: u64 = sys::private::PROFX_NAME_SPACING as u64;
const NAMES: usize = ((names::ADDRESSES.end - names::ADDRESSES.start) / NAME_SPACING) as usize;

/// What belongs to one process. The kernel zeroes it in a child, however that was forked.
struct Own {
    /// One more than the process's slot. With 0 it has none, and sends nothing.
    slot: AtomicUsize,
    /// One bit for each name and each library that the collector has been told of.
    names: [AtomicU64; NAMES / 64],
    libraries: [AtomicU64; 8192 / 64],
    /// Likewise for a free that had no hook.
    missed_free: [AtomicU64; 1],
    samples: Samples,
}

/// This process's end of the ring.
pub struct Sender {
    pub ring: Ring,
    own: &'static Own,
    /// Whether the kernel zeroes `own` in a child. gVisor does not.
    is_wiped: bool,
    /// If the process was attached to, the time by which a collector must have taken the ring; or 0.
    deadline: AtomicU64,
}

/// Senders are never freed. A process gets a second only if it is attached to again after a fork.
static SENDER: AtomicPtr<Sender> = AtomicPtr::new(ptr::null_mut());

/// How long an attached process samples while no collector has taken its ring, in nanoseconds.
const READER_WAIT: u64 = 10_000_000_000;
/// In place of a deadline, this says that its passing has been noted.
const OVERDUE: u64 = 1;

impl Own {
    fn clear(&self) {
        self.slot.store(0, Release);
        // Pages that were never written stay that way.
        let set = self
            .names
            .iter()
            .chain(&self.libraries)
            .chain(&self.missed_free);
        let set = set.filter(|word| word.load(Acquire) != 0);
        set.for_each(|word| word.store(0, Release));
        self.samples.clear();
    }
}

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

/// The bytes that a sample stands for.
fn bytes_of(sample: &je_prof_sample_t) -> i64 {
    (sample.usize_ as f64 * sample.weight) as i64
}

impl Sender {
    fn new(ring: Ring) -> io::Result<&'static Self> {
        let (size, access) = (size_of::<Own>(), libc::PROT_READ | libc::PROT_WRITE);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the mapping is new and is never unmapped, and zeros are a valid `Own`.
        let (own, is_wiped) = unsafe {
            let start = libc::mmap(ptr::null_mut(), size, access, flags, -1, 0);
            if start == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            let is_wiped = libc::madvise(start, size, libc::MADV_WIPEONFORK) == 0;
            (&*start.cast(), is_wiped)
        };
        let deadline = AtomicU64::new(0);
        let sender = Box::into_raw(Box::new(Self {
            ring,
            own,
            is_wiped,
            deadline,
        }));
        SENDER.store(sender, Release);
        // SAFETY: it is never freed, and never borrowed mutably.
        Ok(unsafe { &*sender })
    }

    /// The sender of a program that is starting, and the file of its ring.
    pub fn for_start() -> io::Result<(&'static Self, OwnedFd)> {
        let (ring, file) = Ring::create()?;
        let sender = Self::new(ring)?;
        sender.occupy(sender.ring.claim_slot());
        Ok((sender, file))
    }

    /// The sender of a running process, on any of its threads, and the file of its new ring.
    pub fn for_attach() -> io::Result<(&'static Self, OwnedFd)> {
        // A forked child has its lifeline in the ring that it inherited, so that must stay.
        let (sender, file) = match Self::get().filter(|last| last.is_first_process()) {
            Some(last) => {
                // Other threads may look at the new ring at once, and must not find it overdue.
                last.deadline.store(now() + READER_WAIT, Release);
                let file = last.ring.renew()?;
                last.own.clear();
                (last, file)
            }
            None => {
                let (ring, file) = Ring::create()?;
                (Self::new(ring)?, file)
            }
        };
        sender.deadline.store(now() + READER_WAIT, Release);
        sender.ring.occupy_first();
        sender.own.slot.store(1, Release);
        Ok((sender, file))
    }

    pub fn get() -> Option<&'static Self> {
        // SAFETY: it is null, or points to a sender, which is never freed.
        unsafe { SENDER.load(Acquire).as_ref() }
    }

    /// The sender, unless its process was attached to and the collector has gone. Sampling ends then.
    pub fn connected() -> Option<&'static Self> {
        let sender = Self::get()?;
        let deadline = sender.deadline.load(Acquire);
        if deadline == 0 {
            return Some(sender);
        }
        match sender.ring.reader().life() {
            Life::Alive => return Some(sender),
            Life::Unborn if now() < deadline => return Some(sender),
            Life::Unborn if deadline != OVERDUE => {
                // A new deadline is that of a new ring.
                (sender
                    .deadline
                    .compare_exchange(deadline, OVERDUE, Release, Acquire))
                .ok()?;
                sender.note(
                    GapKind::CutShort,
                    "was not sampled to the end, as the collector came too late",
                );
            }
            _ => {}
        }
        allocator::set_sampling(false);
        None
    }

    /// Takes up the slot that the parent has claimed for this process, if it has.
    pub fn start_child(&self, claim: Option<Claim>) {
        if !self.is_wiped {
            self.own.clear();
        }
        self.occupy(claim);
    }

    fn occupy(&self, claim: Option<Claim>) {
        if let Some(claim) = claim.filter(|&claim| self.ring.occupy(claim)) {
            self.own.slot.store(claim.slot + 1, Release);
        }
    }

    /// The process's place in the ring, if it has one.
    pub fn slot(&self) -> Option<usize> {
        self.own.slot.load(Acquire).checked_sub(1)
    }

    /// Whether this is the process that made the ring. Its slot is never used again.
    pub fn is_first_process(&self) -> bool {
        self.slot() == Some(0)
    }

    /// Sends the code that is loaded. The executable comes first, and makes the process a member.
    pub fn send_modules(&'static self) {
        unsafe extern "C" fn visit(sender: *mut c_void, _: u32, mapping: *const je_prof_mapping_t) {
            // SAFETY: these are the sender below, and a mapping that lasts for this call.
            unsafe { (*sender.cast::<Sender>()).send(&Record::Module(module_of(0, &*mapping))) };
        }
        // SAFETY: the visitor is given what it expects, and only reads the sender.
        unsafe { profx_event_modules(Some(visit), ptr::from_ref(self).cast_mut().cast()) };
    }

    /// Sends a library from `dlopen`, unless it has been sent. Returns whether the collector has it.
    pub fn send_library(&self, module: Module<'_>) -> bool {
        let at = module.library as usize;
        once(&self.own.libraries, at, || {
            self.send(&Record::Module(module))
        })
    }

    /// Tells the collector, once, that a sample was freed by a way that has no hook.
    pub fn send_missed_free(&self) {
        once(&self.own.missed_free, 0, || self.send(&Record::MissedFree));
    }

    /// Says in the profile what is missing. The process's name is put before the text.
    pub fn note(&self, gap: GapKind, text: &str) {
        let text = text.as_bytes().into();
        self.send(&Record::Note {
            gap: Some(gap),
            text,
        });
    }

    /// The process's slot. Without one, the event at hand is counted as lost.
    fn slot_for_event(&self) -> Option<usize> {
        if self.slot().is_none() {
            self.ring.lost().count_event();
        }
        self.slot()
    }

    pub fn send(&self, record: &Record<'_>) -> bool {
        self.slot_for_event().is_some_and(|slot| {
            let is_sent = record.send(&self.ring, slot);
            if !is_sent {
                self.ring.lost().count_event();
            }
            is_sent
        })
    }

    /// Announces a child, which inherits all that is live.
    pub fn send_fork(&self, child: Claim) -> bool {
        self.own.samples.pin();
        let slot = child.slot as u64;
        self.send(&Record::Fork { slot })
    }

    /// Says that the process is about to end. Without that no figure is wrong, so no loss is counted.
    pub fn send_exit(&self) {
        if let Some(slot) = self.slot() {
            send_exit(&self.ring, slot);
        }
    }

    pub fn send_free(&self, sample: &je_prof_sample_t) {
        if let Some(slot) = self.slot_for_event() {
            (self.own.samples).free(&self.ring, slot, sample.id, bytes_of(sample));
        }
    }

    /// Sends a sample. If its stack is new, that goes first, with what `libraries` sends and returns.
    pub fn send_sample<Libraries: AsRef<[u64]>>(
        &self,
        sample: &je_prof_sample_t,
        allocation: Allocation,
        frames: &[u64],
        libraries: impl FnOnce() -> Libraries,
    ) {
        let Some(slot) = self.slot_for_event() else {
            return;
        };
        let stack = self.send_stack(sample.stack_id, frames, libraries);
        let alloc = Alloc {
            id: sample.id,
            stack,
            allocation,
        };
        (self.own.samples).alloc(&self.ring, slot, alloc, bytes_of(sample));
    }

    /// Sends a stack if it is new, and returns the id by which records are to name it.
    pub fn send_stack<Libraries: AsRef<[u64]>>(
        &self,
        id: u64,
        frames: &[u64],
        libraries: impl FnOnce() -> Libraries,
    ) -> u64 {
        self.own.samples.introduce(id, |generation| {
            self.slot().is_some_and(|slot| {
                let libraries = libraries();
                let record = Record::Stack(Stack {
                    id,
                    generation,
                    libraries: libraries.as_ref().into(),
                    frames: frames.into(),
                });
                self.send_names(frames) && record.send(&self.ring, slot)
            })
        })
    }

    /// Sends those of a stack's names that are new. Returns whether the collector has them all.
    fn send_names(&self, frames: &[u64]) -> bool {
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
        frames.iter().filter(is_name).all(send_name)
    }
}

/// # Safety
///
/// The mapping must be jemalloc's, whose path and build id last as long as it does.
pub unsafe fn module_of(library: u32, mapping: &je_prof_mapping_t) -> Module<'_> {
    Module {
        library: library.into(),
        start: mapping.start,
        limit: mapping.limit,
        offset: mapping.offset,
        // SAFETY: the caller's promise.
        path: unsafe { CStr::from_ptr(mapping.path) }.to_bytes().into(),
        // SAFETY: likewise.
        build_id: unsafe { slice::from_raw_parts(mapping.build_id, mapping.build_id_len) }.into(),
    }
}
