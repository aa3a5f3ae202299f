//! Turning sampling on and off, and starting afresh.

use std::ffi::CString;
use std::fmt;

use super::ctl;
use crate::error::{Error, Result};

/// The mean number of allocated bytes between two samples: a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SampleRate {
    log2: u8,
}

impl SampleRate {
    /// One sample per 512 KiB.
    pub const DEFAULT: Self = Self { log2: 19 };
    /// Every allocation, each of which then takes twice its size and a record.
    pub const ALL: Self = Self { log2: 0 };

    /// One sample per `bytes`, which must be a power of two.
    pub fn from_bytes(bytes: u64) -> Result<Self> {
        if !bytes.is_power_of_two() {
            let near = 1u64 << bytes.max(1).ilog2();
            return Err(Error::Invalid(format!(
                "a sample rate must be a power of two, and {bytes} is not; try {near}"
            )));
        }
        Ok(Self::at_most(bytes))
    }

    pub(crate) fn at_most(bytes: u64) -> Self {
        Self {
            log2: bytes.max(1).ilog2() as u8,
        }
    }

    /// The mean number of bytes between two samples.
    pub const fn bytes(self) -> u64 {
        1 << self.log2
    }
}

impl Default for SampleRate {
    fn default() -> Self {
        Self::DEFAULT
    }
}

impl fmt::Display for SampleRate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "one sample per {} bytes", self.bytes())
    }
}

fn set_active(active: bool) -> Result<()> {
    ctl::ready()?;
    // SAFETY: the name takes a bool.
    unsafe { ctl::write(c"prof.active", Some(&active)) }
}

/// Stops taking samples, on all threads. The profile keeps what it has, and still sees its frees.
pub fn pause() -> Result<()> {
    set_active(false)
}

/// Takes samples again. What was allocated during the pause stays out of the profile.
pub fn resume() -> Result<()> {
    set_active(true)
}

/// Empties the profile, its cumulative totals and its peak. It neither pauses nor resumes.
pub fn reset() -> Result<()> {
    ctl::ready()?;
    // SAFETY: the name's argument is optional.
    unsafe { ctl::write::<usize>(c"prof.reset", None) }
}

/// Like [`reset`], and changes the rate. This thread follows at once, and each other thread within
/// 64 KiB of allocation.
pub fn reset_with_rate(rate: SampleRate) -> Result<()> {
    ctl::ready()?;
    // SAFETY: the name takes a size_t.
    unsafe { ctl::write(c"prof.reset", Some(&usize::from(rate.log2))) }
}

/// Turns sampling on or off for the calling thread, and returns whether it was on.
pub fn set_thread_sampling(on: bool) -> Result<bool> {
    ctl::ready()?;
    // SAFETY: the name takes and gives a bool.
    unsafe { ctl::exchange(c"thread.prof.active", &on) }
}

/// Whether the calling thread's allocations are sampled, unless all sampling is paused.
pub fn thread_sampling() -> Result<bool> {
    ctl::ready()?;
    // SAFETY: the name gives a bool.
    unsafe { ctl::read(c"thread.prof.active") }
}

/// Names the calling thread in profiles, with up to 15 printable ASCII characters.
pub fn set_thread_name(name: &str) -> Result<()> {
    let _own = Unsampled::enter()?;
    let printable = name.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    let Some(name) = CString::new(name)
        .ok()
        .filter(|_| printable && name.len() <= 15)
    else {
        return Err(Error::Invalid(format!(
            "a thread's name must be at most 15 printable ASCII characters; change {name:?}"
        )));
    };
    if ctl::flag(c"opt.prof_sys_thread_name") {
        return Err(Error::Invalid(
            "jemalloc takes threads' names from the system; name the thread there, or remove \
             `prof_sys_thread_name:true` from the configuration"
                .to_owned(),
        ));
    }
    // SAFETY: the name takes a pointer to a C string, which it copies.
    unsafe { ctl::write(c"thread.prof.name", Some(&name.as_ptr())) }
}

/// Keeps the profiler's own allocations out of the profile, until it is dropped. It must not be
/// held across an `await`.
pub struct Unsampled {
    was_on: bool,
    _same_thread: std::marker::PhantomData<*const ()>,
}

impl Unsampled {
    pub fn enter() -> Result<Self> {
        let was_on = match set_thread_sampling(false) {
            // A thread that is being torn down has no switch, and is not sampled.
            Err(Error::OutOfMemory) => false,
            other => other?,
        };
        Ok(Self {
            was_on,
            _same_thread: std::marker::PhantomData,
        })
    }

    /// For work that does not need the profiler, so that only a hook is in its way.
    pub(crate) fn outside_hook() -> Result<Option<Self>> {
        match Self::enter() {
            Err(Error::InsideHook) => Err(Error::InsideHook),
            other => Ok(other.ok()),
        }
    }

    pub(crate) fn was_on(&self) -> bool {
        self.was_on
    }
}

impl Drop for Unsampled {
    fn drop(&mut self) {
        if self.was_on {
            // It worked a moment ago, and there is nobody to tell.
            let _ = set_thread_sampling(true);
        }
    }
}

/// Has every allocation of this thread sampled, until it is dropped.
pub(crate) struct SampleAll {
    before: bool,
    was_on: bool,
}

impl SampleAll {
    pub(crate) fn enter() -> Result<Self> {
        // SAFETY: the name takes and gives a bool.
        let before = unsafe { ctl::exchange(c"thread.prof.sample_all", &true) }?;
        let mut all = Self {
            before,
            was_on: false,
        };
        all.was_on = set_thread_sampling(true)?;
        Ok(all)
    }
}

impl Drop for SampleAll {
    fn drop(&mut self) {
        // Both worked on the way in.
        let _ = set_thread_sampling(self.was_on);
        // SAFETY: the name takes a bool.
        let _ = unsafe { ctl::write(c"thread.prof.sample_all", Some(&self.before)) };
    }
}
