//! Where the program's allocator is, and how its objects come to be sampled.
//!
//! This is all that the two libraries do differently. In `libjemalloc_prof.so` our jemalloc is the
//! allocator. In `libjeheap.so` it is a guest, and `link/front/` stands in front of the program's own.

use std::ffi::{c_uint, c_void};
use std::hint::black_box;
use std::ptr::{self, NonNull};
use std::thread;
use std::time::{Duration, Instant};

use jemalloc_prof::Error;
use jemalloc_prof::internal::jemalloc::{reaches_jemalloc, ready};
use jemalloc_sys_fork::GUEST;

use super::launch::file_of;
use crate::runtimes::Moment;

/// How long a borrowed thread waits for another's fork to end.
const FORK_WAIT: Duration = Duration::from_millis(20);

unsafe extern "C" {
    fn front_install() -> c_uint;
    fn front_leave(seat: *mut c_void);
    fn jemalloc_prof_replace_libc();
    // These work only on state of their own, at any time, and take any value.
    safe fn front_boot() -> bool;
    safe fn front_boot_late() -> bool;
    safe fn front_enter() -> *mut c_void;
    safe fn front_has_booted() -> bool;
    safe fn front_real_malloc() -> *const c_void;
    safe fn front_recount();
    safe fn front_set_sampling(is_on: bool);
    safe fn front_stand_aside();
    safe fn front_tidy_up();
    safe fn front_trust_stacks();
    safe fn sanitizer_forbids_us() -> bool;
    safe fn sanitizer_is_there() -> bool;
}

/// What the program's `malloc` has turned out to be.
#[derive(Clone, Copy, PartialEq)]
pub enum Allocator {
    /// Our jemalloc.
    Ours,
    Glibc,
    /// That of another shared library.
    Library,
    Unseen(Cause),
    /// The agent is to do nothing at all here, as when another agent has the process.
    OffLimits,
}

/// Why a program's memory cannot be sampled.
#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    BuiltIn,
    /// Our jemalloc is loaded, and another `malloc` comes before it.
    Shadowed,
    Sanitizer,
    ProfilingOff,
    NoMemory,
}

impl Cause {
    /// A sentence that follows the program's name.
    pub fn text(self) -> &'static str {
        match self {
            Self::BuiltIn => {
                "has a malloc of its own built in, so its memory is not seen; build it with the \
                 system's"
            }
            Self::Shadowed => {
                "has a malloc of its own, built in or from a library that comes first in \
                 LD_PRELOAD, so its memory is not seen; libjeheap.so samples a library's"
            }
            Self::Sanitizer => {
                "has a sanitizer's malloc, so its memory is not seen; build it without the sanitizer"
            }
            Self::ProfilingOff => {
                "has jemalloc's profiler turned off, so its memory is not seen; take prof:false out \
                 of MALLOC_CONF"
            }
            Self::NoMemory => {
                "has no memory left for the agent, so its own is not seen; raise its limit on \
                 address space"
            }
        }
    }
}

/// Keeps any fork waiting, and this thread's objects unsampled, until it is dropped.
pub struct Seat(NonNull<c_void>);

impl Seat {
    /// `None` if a fork is under way, and does not end in a moment.
    pub fn take() -> Option<Self> {
        let started = Instant::now();
        loop {
            match NonNull::new(front_enter()) {
                Some(seat) => return Some(Self(seat)),
                None if started.elapsed() > FORK_WAIT => return None,
                None => thread::yield_now(),
            }
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        // SAFETY: this thread has taken the seat, and leaves it once.
        unsafe { front_leave(self.0.as_ptr()) }
    }
}

/// `link/atfork.c` calls this, at any time from the start of the process.
#[cfg_attr(feature = "preload", unsafe(no_mangle))]
extern "C" fn jemalloc_prof_start_jemalloc() {
    if GUEST {
        front_boot();
    } else {
        // SAFETY: the call only computes a size class, once jemalloc has started.
        black_box(unsafe { jemalloc_sys_fork::nallocx(1, 0) });
    }
}

/// Makes the program's objects reach the sampler, if they can. Only the constructor may call it.
pub fn install(moment: Moment) -> Allocator {
    if moment == Moment::BeforeMain {
        front_trust_stacks();
    }
    if GUEST {
        stand_in_front(moment)
    } else {
        replace()
    }
}

fn stand_in_front(moment: Moment) -> Allocator {
    // A child that is forked meanwhile would inherit a lock of the loader's, which nothing resets.
    let _seat = match moment {
        Moment::BeforeMain => None,
        Moment::Running => front_boot_late().then(Seat::take),
    };
    // SAFETY: this runs in the constructor, so no other thread is loading a library.
    let found = match unsafe { front_install() } {
        0 => Allocator::Glibc,
        1 => Allocator::Library,
        2 => return Allocator::Unseen(Cause::BuiltIn),
        3 => return Allocator::Unseen(Cause::Sanitizer),
        _ => return Allocator::OffLimits,
    };
    match front_boot() {
        true => found,
        false => Allocator::Unseen(Cause::NoMemory),
    }
}

fn replace() -> Allocator {
    // `link/aside.c` has given `malloc` back already, and jemalloc is not to start.
    if sanitizer_forbids_us() {
        return Allocator::OffLimits;
    }
    if sanitizer_is_there() {
        return Allocator::Unseen(Cause::Sanitizer);
    }
    // SAFETY: `free` takes whatever `malloc` returns.
    if !reaches_jemalloc(|| unsafe { libc::free(black_box(libc::malloc(1))) }) {
        return Allocator::Unseen(Cause::Shadowed);
    }
    // SAFETY: this runs in the constructor, so no other thread is loading a library.
    unsafe { jemalloc_prof_replace_libc() };
    match ready() {
        Ok(_) => Allocator::Ours,
        Err(Error::OutOfMemory) => Allocator::Unseen(Cause::NoMemory),
        _ => Allocator::Unseen(Cause::ProfilingOff),
    }
}

/// Stops or starts picking objects, at the rate of the moment. jemalloc does that for itself.
pub fn set_sampling(is_on: bool) {
    if GUEST {
        front_set_sampling(is_on);
        front_recount();
    }
}

/// Sends the frees that a forked child has made before it could.
pub fn catch_up_after_fork() {
    if GUEST {
        front_tidy_up();
    }
}

/// The program's `malloc`, if that is in a library other than glibc and ours; or null.
pub fn foreign_malloc(found: Allocator) -> *const c_void {
    match GUEST && found == Allocator::Library {
        true => front_real_malloc(),
        false => ptr::null(),
    }
}

/// Runs `work` at once, and tells it whether our jemalloc may be called meanwhile.
pub fn with_jemalloc(work: impl FnOnce(bool)) {
    if GUEST {
        let seat = front_has_booted().then(|| NonNull::new(front_enter()));
        let seat = seat.flatten().map(Seat);
        work(seat.is_some());
    } else {
        work(true);
    }
}

/// What may be missed of a program whose `malloc` is in a library that holds other code too.
pub fn doubt(found: Allocator) -> Option<String> {
    if !GUEST || found != Allocator::Library {
        return None;
    }
    let path = file_of(front_real_malloc()).ok()?.to_string_lossy();
    let file = path.rsplit('/').next()?;
    // Allocators are named so, and do not call themselves for a program's objects.
    (!file.contains("alloc")).then(|| {
        format!(
            "has its malloc from {file}. If that library calls it directly, what it allocates \
             itself is missing, and what it frees may count as live"
        )
    })
}

/// For a process that the agent is not to touch.
pub fn stand_aside() {
    if GUEST {
        front_stand_aside();
    }
}
