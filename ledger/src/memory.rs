//! How work fails cleanly when memory runs out.
//!
//! The tables that grow with the heap reserve their memory, which can fail. Names, messages and
//! the libraries that we call abort instead, as any Rust code does. So before each such step a
//! preflight tests that the memory is there.

use std::cell::Cell;
use std::hash::Hash;
use std::hint::black_box;

use hashbrown::HashMap;

use crate::error::{Error, Result};

/// Covers the small allocations between two preflights.
const SLACK: usize = 256 << 10;
/// The most that a preflight takes from the allocator. jemalloc would keep a huge block's addresses for
/// huge blocks alone, and count it towards its high-water mark.
const TRIAL: usize = 1 << 20;
/// The smallest allocation can make the allocator map this much for its own tables.
const METADATA: usize = 8 << 20;

thread_local! {
    static ON_RESERVE: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work` while this thread allocates from memory that was set aside for it. Its preflights
/// then ask the allocator alone, since the system may have nothing left.
pub fn on_reserve<R>(work: impl FnOnce() -> R) -> R {
    /// Puts the flag back, also after a panic.
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            ON_RESERVE.set(self.0);
        }
    }
    let _restore = Restore(ON_RESERVE.replace(true));
    work()
}

/// Whether `bytes` and a little more can be allocated now.
pub fn has_room(bytes: usize) -> bool {
    let bytes = bytes.saturating_add(SLACK);
    let mut block = Vec::<u8>::new();
    if ON_RESERVE.get() {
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
pub fn preflight(bytes: usize) -> Result<()> {
    has_room(bytes).then_some(()).ok_or(Error::OutOfMemory)
}

fn can_map(bytes: usize) -> bool {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANON;
    // The mapping then counts only against limits that are strict, as jemalloc's own do.
    #[cfg(target_os = "linux")]
    let flags = flags | libc::MAP_NORESERVE;
    // SAFETY: the mapping is new, and nothing refers to it.
    unsafe {
        let pages = libc::mmap(std::ptr::null_mut(), bytes, access, flags, -1, 0);
        pages != libc::MAP_FAILED && libc::munmap(pages, bytes) == 0
    }
}

/// A table whose growth can fail.
pub trait Grow {
    /// The table, with room for one more entry.
    fn with_room(&mut self) -> Result<&mut Self>;
}

impl<K: Eq + Hash, V> Grow for HashMap<K, V> {
    #[inline]
    fn with_room(&mut self) -> Result<&mut Self> {
        if self.len() == self.capacity() {
            self.try_reserve(1).map_err(|_| Error::OutOfMemory)?;
            preflight(0)?;
        }
        Ok(self)
    }
}

impl<T> Grow for Vec<T> {
    #[inline]
    fn with_room(&mut self) -> Result<&mut Self> {
        if self.len() == self.capacity() {
            // Starting large saves a small table most of its preflights.
            self.try_reserve(64).map_err(|_| Error::OutOfMemory)?;
            preflight(0)?;
        }
        Ok(self)
    }
}

/// Lets one preflight cover many small allocations.
#[derive(Default)]
pub struct Budget {
    /// The size of the tables that hold the entries so far.
    tables: usize,
    /// What may still be spent without a preflight.
    credit: usize,
}

impl Budget {
    /// Comes before an entry with `text_bytes` of text is put in tables that abort if they cannot grow.
    pub fn entry(&mut self, text_bytes: usize) -> Result<()> {
        // An entry is in up to four tables, each of which may be half empty.
        let bytes = 512 + 3 * text_bytes;
        self.block(bytes)?;
        self.tables += bytes;
        Ok(())
    }

    /// Comes before an allocation of `bytes`.
    pub fn block(&mut self, bytes: usize) -> Result<()> {
        if self.credit < bytes {
            // Any of the tables may be about to double.
            preflight(self.tables + bytes)?;
            self.credit = bytes + SLACK / 4;
        }
        self.credit -= bytes;
        Ok(())
    }

    /// Forgets the last preflight, since something else has taken memory.
    pub fn expire(&mut self) {
        self.credit = 0;
    }
}
