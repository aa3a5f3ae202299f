//! The one place that deals with running out of memory.
//!
//! The tables that grow with the heap reserve their memory, which can fail. Names, messages and
//! the libraries that we call abort instead, as any Rust code does. So before each such step a
//! preflight tests that the memory is there.

use std::collections::hash_map::{Entry, HashMap};
use std::hash::Hash;
use std::hint::black_box;

use jemalloc_profile::Profile;

use crate::error::{Error, Result};

/// Covers the small allocations between two preflights.
const SLACK: usize = 256 << 10;
/// The most that a preflight takes from the allocator. jemalloc would keep a huge block's addresses for
/// huge blocks alone, and count it towards its high-water mark.
const TRIAL: usize = 1 << 20;
/// The smallest allocation can make jemalloc map this much for its own tables.
const METADATA: usize = 8 << 20;

/// Whether `bytes` and a little more can be allocated now.
pub(crate) fn has_room(bytes: usize) -> bool {
    let bytes = bytes.saturating_add(SLACK);
    let mut block = Vec::<u8>::new();
    if super::reserve::is_in_use() {
        return black_box(&mut block).try_reserve_exact(bytes).is_ok();
    }
    let system_has_room = || can_map(bytes.saturating_add(METADATA));
    // The trial block finds limits that the allocator has of its own. Taking it can make the
    // allocator map much more, so the system is asked again afterwards.
    let has_room =
        system_has_room() && block.try_reserve_exact(bytes.min(TRIAL)).is_ok() && system_has_room();
    black_box(block);
    has_room
}

/// [`has_room`], with an error for no.
pub(crate) fn preflight(bytes: usize) -> Result<()> {
    has_room(bytes).then_some(()).ok_or(Error::OutOfMemory)
}

#[cfg(unix)]
fn can_map(bytes: usize) -> bool {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANON;
    // As jemalloc's own mappings, it then counts only against limits that are strict.
    #[cfg(target_os = "linux")]
    let flags = flags | libc::MAP_NORESERVE;
    // SAFETY: the mapping is new, and nothing refers to it.
    unsafe {
        let pages = libc::mmap(std::ptr::null_mut(), bytes, access, flags, -1, 0);
        pages != libc::MAP_FAILED && libc::munmap(pages, bytes) == 0
    }
}

#[cfg(not(unix))]
fn can_map(_bytes: usize) -> bool {
    true
}

/// Runs [`Profile::since`] or the like, if there is memory for it.
pub(crate) fn compare(
    operation: fn(&Profile, &Profile) -> jemalloc_profile::Result<Profile>,
    now: &Profile,
    earlier: &Profile,
) -> Result<Profile> {
    preflight(now.working_memory() + earlier.working_memory())?;
    Ok(operation(now, earlier)?)
}

/// A hash map whose growth can fail.
pub(crate) struct Map<K, V>(pub(crate) HashMap<K, V>);

impl<K: Eq + Hash, V> Map<K, V> {
    pub(crate) fn new() -> Self {
        Self(HashMap::new())
    }

    #[inline]
    pub(crate) fn entry(&mut self, key: K) -> Result<Entry<'_, K, V>> {
        if self.0.len() == self.0.capacity() {
            self.0.try_reserve(1).map_err(|_| Error::OutOfMemory)?;
            preflight(0)?;
        }
        Ok(self.0.entry(key))
    }
}

/// Lets one preflight cover many small allocations, and the tables that hold them.
#[derive(Default)]
pub(crate) struct Budget {
    spent: usize,
    /// What may still be spent without a preflight.
    credit: usize,
}

impl Budget {
    /// Comes before an entry with `text_bytes` of text is made.
    pub(crate) fn spend(&mut self, text_bytes: usize) -> Result<()> {
        // An entry is in up to four tables, each of which may be half empty.
        let bytes = 512 + 3 * text_bytes;
        if self.credit < bytes {
            // Any of them may be about to double.
            preflight(self.spent + bytes)?;
            self.credit = bytes + SLACK / 4;
        }
        self.credit -= bytes;
        self.spent += bytes;
        Ok(())
    }

    /// Something else has taken memory, so the last preflight no longer holds.
    pub(crate) fn expire(&mut self) {
        self.credit = 0;
    }
}
