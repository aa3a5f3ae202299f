//! Makes sure of memory before work that would abort the process without it.
//!
//! The tables that grow with the heap reserve their room, and can fail. Names, messages and the
//! libraries that we call allocate as any Rust code does, so room for them is tested just before.

use std::collections::HashMap;
use std::hash::Hash;
use std::hint::black_box;
use std::io::{self, Write};

use jemalloc_profile::Profile;

use crate::{Error, Result};

/// Covers the small allocations between two tests.
const SLACK: usize = 256 << 10;
/// The most that a test takes from the allocator. jemalloc would keep a huge block's addresses for
/// huge blocks alone, and count it towards its high-water mark.
const TRIAL: usize = 1 << 20;
/// The smallest allocation can make jemalloc map this much for its own tables.
const METADATA: usize = 8 << 20;

/// Fails unless `bytes` and a little more can be allocated now.
pub(crate) fn check(bytes: usize) -> Result<()> {
    let bytes = bytes.saturating_add(SLACK);
    let mut block = Vec::<u8>::new();
    let system_has_room = || can_map(bytes.saturating_add(METADATA));
    // The trial is for limits that the allocator has of its own. It can make that map much more.
    if !system_has_room()
        || block.try_reserve_exact(bytes.min(TRIAL)).is_err()
        || !system_has_room()
    {
        return Err(Error::OutOfMemory);
    }
    black_box(block);
    Ok(())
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

/// Comes before naming, cutting or writing `profile`.
pub(crate) fn for_work_on(profile: &Profile) -> Result<()> {
    check(profile.working_memory())
}

#[cfg(any(feature = "http", feature = "push"))]
pub(crate) fn for_difference(now: &Profile, earlier: &Profile) -> Result<()> {
    check(now.working_memory() + earlier.working_memory())
}

/// Drawing spells each stack out in full, and may make an element of each frame. Both the text and
/// the picture are in buffers that double.
#[cfg(feature = "http")]
pub(crate) fn for_flame_graph(profile: &Profile) -> Result<()> {
    let frames = profile.samples().flat_map(|sample| sample.frames());
    let text: usize = frames.map(|frame| 2048 + 16 * frame.name().len()).sum();
    check(profile.working_memory() + text)
}

/// Comes before an insertion into `map`.
#[inline]
pub(crate) fn for_entry<K: Eq + Hash, V>(map: &mut HashMap<K, V>) -> Result<()> {
    if map.len() < map.capacity() {
        return Ok(());
    }
    map.try_reserve(1).map_err(|_| Error::OutOfMemory)?;
    check(0)
}

/// Tests for room on behalf of many small allocations, and of the tables that hold them.
#[derive(Default)]
pub(crate) struct Budget {
    spent: usize,
    /// What may still be spent without a test.
    credit: usize,
}

impl Budget {
    /// Comes before an entry with `text_bytes` of text is made.
    pub(crate) fn spend(&mut self, text_bytes: usize) -> Result<()> {
        // An entry is in up to four tables, each of which may be half empty.
        let bytes = 512 + 3 * text_bytes;
        if self.credit < bytes {
            // Any of them may be about to double.
            check(self.spent + bytes)?;
            self.credit = bytes + SLACK / 4;
        }
        self.credit -= bytes;
        self.spent += bytes;
        Ok(())
    }

    /// Something else has taken memory, so the last test no longer holds.
    pub(crate) fn expire(&mut self) {
        self.credit = 0;
    }
}

pub(crate) fn append(all: &mut Vec<u8>, bytes: &[u8]) -> Result<()> {
    all.try_reserve(bytes.len())
        .map_err(|_| Error::OutOfMemory)?;
    all.extend_from_slice(bytes);
    Ok(())
}

struct Output(Vec<u8>);

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        append(&mut self.0, bytes).map_err(|_| io::ErrorKind::OutOfMemory)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// [`Profile::to_pprof`], or an error if there is no memory for it.
pub(crate) fn to_pprof(profile: &Profile) -> Result<Vec<u8>> {
    for_work_on(profile)?;
    let mut output = Output(Vec::new());
    let written = profile.write_pprof(&mut output);
    written.map_err(|_| Error::OutOfMemory)?;
    Ok(output.0)
}
