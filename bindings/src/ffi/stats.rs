//! The allocator's own statistics.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;

use jemalloc_prof_ledger::process::Process;
use jemalloc_sys_fork as sys;

use super::control::Unsampled;
use super::ctl;
use crate::error::{Error, Result};

/// Where the process's memory is, in bytes. Each of the first three includes the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// In live allocations, and in the threads' caches of free ones.
    pub allocated: u64,
    /// In pages that hold any of those.
    pub active: u64,
    /// In pages that jemalloc has touched and not yet given back, metadata included.
    pub resident: u64,
    /// In jemalloc's own records, the profiler's among them.
    pub metadata: u64,
    /// In address space that jemalloc is using.
    pub mapped: u64,
    /// In address space that jemalloc keeps for later, with no memory behind it.
    pub retained: u64,
    /// The whole process's resident set, if the system tells it.
    pub rss: Option<u64>,
}

impl Stats {
    /// Each figure with its name.
    pub(crate) fn named(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        [
            ("allocated", self.allocated),
            ("active", self.active),
            ("resident", self.resident),
            ("metadata", self.metadata),
            ("mapped", self.mapped),
            ("retained", self.retained),
        ]
        .into_iter()
        .chain(self.rss.map(|rss| ("rss", rss)))
    }
}

fn enter() -> Result<Option<Unsampled>> {
    // A guest's would pass for the program's.
    if sys::GUEST {
        return Err(Error::Invalid(
            "jemalloc's statistics need jemalloc as the allocator; give `jeheap run` the flag \
             --allocator jemalloc, or preload libjemalloc_prof.so"
                .to_owned(),
        ));
    }
    if !ctl::flag(c"config.stats") {
        return Err(Error::NoStats);
    }
    Unsampled::outside_hook()
}

/// The allocator's totals, as of now.
pub fn stats() -> Result<Stats> {
    let _own = enter()?;
    // SAFETY: the name takes a uint64_t.
    unsafe { ctl::write(c"epoch", Some(&1u64)) }?;
    // SAFETY: each of the names below gives a size_t.
    let read = |name| unsafe { ctl::read::<usize>(name) }.map(|bytes| bytes as u64);
    Ok(Stats {
        allocated: read(c"stats.allocated")?,
        active: read(c"stats.active")?,
        resident: read(c"stats.resident")?,
        metadata: read(c"stats.metadata")?,
        mapped: read(c"stats.mapped")?,
        retained: read(c"stats.retained")?,
        rss: rss(),
    })
}

pub(crate) fn rss() -> Option<u64> {
    Some(Process::own().footprint()?.rss)
}

/// All of jemalloc's statistics, down to arenas and size classes, as its own JSON.
pub fn stats_json() -> Result<String> {
    unsafe extern "C" fn append(opaque: *mut c_void, text: *const c_char) {
        // SAFETY: `opaque` is the `json` below, and `text` is a C string.
        let (json, text) =
            unsafe { (&mut *opaque.cast::<Option<Vec<u8>>>(), CStr::from_ptr(text)) };
        *json = json.take().and_then(|mut json| {
            json.try_reserve(text.count_bytes()).ok()?;
            json.extend_from_slice(text.to_bytes());
            Some(json)
        });
    }

    let _own = enter()?;
    let mut json = Some(Vec::<u8>::new());
    // SAFETY: the callback cannot unwind, and `json` outlives the call.
    unsafe {
        sys::malloc_stats_print(Some(append), ptr::from_mut(&mut json).cast(), c"J".as_ptr())
    };
    let json = json.ok_or(Error::OutOfMemory)?;
    Ok(
        String::from_utf8(json)
            .unwrap_or_else(|bad| String::from_utf8_lossy(bad.as_bytes()).into()),
    )
}
