//! What runs when `jeheap attach` loads `libjeheap.so` into a process, on a thread that it has borrowed.
//!
//! The hooks stay for good. Sampling lasts as long as the collector that holds the ring's lifeline.

use std::ffi::{c_int, c_void};
use std::os::fd::{IntoRawFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use jemalloc_prof::SampleRate;
use jemalloc_prof::internal::jemalloc::Unsampled;
use jemalloc_prof::jemalloc_profile::GapKind;
use jemalloc_sys_fork::GUEST;

use super::allocator::{self, Allocator, Cause, Seat};
use super::sender::Sender;
use super::{hook, introduce, launch, mappings, start_sampling, unnoticed};
use crate::channel::lifeline::Life;
use crate::runtimes::Moment;

/// Unset if the library was loaded in any other way.
static FOUND: OnceLock<Allocator> = OnceLock::new();

/// Whether the library was loaded from a descriptor, as only `jeheap attach` loads it.
pub fn is_being_attached() -> bool {
    let path = || launch::file_of(prepare as *const c_void);
    GUEST && path().is_ok_and(|path| path.to_bytes().starts_with(b"/proc/self/fd/"))
}

/// The constructor's part.
pub fn prepare() {
    let found = *FOUND.get_or_init(|| allocator::install(Moment::Running));
    if GUEST && !matches!(found, Allocator::Unseen(_)) {
        // As in `allocator::install`, no child is to inherit a lock of the loader's.
        let _seat = Seat::take();
        mappings::install(found);
    }
    allocator::set_sampling(false);
}

/// Returns the ring's file, or an error number.
fn attach(rate: u64) -> Result<OwnedFd, c_int> {
    let found = match *FOUND.get().ok_or(libc::EEXIST)? {
        Allocator::Unseen(Cause::NoMemory) => return Err(libc::ENOMEM),
        Allocator::Unseen(_) | Allocator::OffLimits => return Err(libc::ENOTSUP),
        found => found,
    };
    let rate = match rate {
        0 => SampleRate::DEFAULT,
        bytes => SampleRate::from_bytes(bytes).map_err(|_| libc::EINVAL)?,
    };
    let _seat = Seat::take().ok_or(libc::EAGAIN)?;
    if let Some(last) = Sender::get() {
        match last.ring.reader().life() {
            Life::Alive => return Err(libc::EBUSY),
            Life::Unborn => last.note(
                GapKind::Unsampled,
                "was not sampled, as another jeheap attached to it meanwhile",
            ),
            Life::Ended => {}
        }
    }
    allocator::set_sampling(false);
    let _own = Unsampled::enter().map_err(|_| libc::ENOMEM)?;
    jemalloc_prof::reset_with_rate(rate).map_err(|_| libc::ENOMEM)?;
    let created = Sender::for_attach();
    let (sender, file) = created.map_err(|error| error.raw_os_error().unwrap_or(libc::EIO))?;
    introduce(sender, found, rate.bytes());
    hook::connect().map_err(|_| libc::ENOMEM)?;
    start_sampling(true, Moment::Running);
    mappings::turn_on();
    Ok(file)
}

/// Starts to sample, with this mean number of bytes between samples, or the default for 0. Returns
/// a descriptor of the new ring, which the caller is to close, or a negative error number.
#[cfg_attr(feature = "preload", unsafe(no_mangle))]
extern "C" fn jeheap_attach(rate: u64) -> i64 {
    // A thread whose `jeheap` has died may still be in here when the next one calls.
    static IS_BUSY: AtomicBool = AtomicBool::new(false);
    if IS_BUSY.swap(true, Ordering::Acquire) {
        return (-libc::EBUSY).into();
    }
    let outcome = unnoticed(|| attach(rate)).unwrap_or(Err(libc::EIO));
    // SAFETY: the call only clears this thread's message, which failed look-ups have left.
    unsafe { libc::dlerror() };
    IS_BUSY.store(false, Ordering::Release);
    outcome
        .map_or_else(|code| -code, IntoRawFd::into_raw_fd)
        .into()
}
