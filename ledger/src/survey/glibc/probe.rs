//! Tells whether one of glibc's objects has been freed, from the words around it.
//!
//! The process runs meanwhile, and a thread can be preempted halfway through splitting or merging
//! a neighbour. So only what glibc never does around a live chunk, even for a moment, counts as proof.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::chunk::{HEADER, Header, SMALL_PAGE, SMALLEST, unmasked};

/// A chunk can be this much larger than its recorded size, which may have been capped.
const SLACK: u64 = 64;
/// The largest page of any system.
const LARGE_PAGE: u64 = 64 << 10;
/// The largest chunk that a thread's cache takes by default.
const LARGEST_CACHED: u64 = 1040;
/// How many chunks or links are followed.
const HOPS: usize = 6;
/// Below this address a link's mask is so short that a number or a pointer can pass for a link.
const LONG_MASKS_FROM: u64 = 1 << 44;

/// What has become of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probe {
    /// A chunk of its size is in use there. That may be a later object's.
    InUse,
    /// It is gone.
    Freed,
    /// The process has ended, or the evidence fits both.
    Unknown,
}

/// What has become of the object at `address`, whose usable size was `usable` or a little more.
/// `memory` is the process's `/proc/PID/mem`.
///
/// The object must have come from glibc's `malloc`: any other allocator's will seem freed.
///
/// A small chunk in a fastbin or a thread's cache is `Unknown`. Only the link in its first word
/// shows that it is free, and a live object still has that link until the program writes over it.
/// [`probe_cleared`] can tell them apart.
pub fn probe(memory: &File, address: u64, usable: u64) -> Probe {
    Object::at(memory, address, usable).confirmed(Probe::Unknown)
}

/// As [`probe`], for an object whose first word was zeroed when it was allocated. A link there can
/// then only be from a later `free`. Before glibc 2.32, links look like any pointer, and are missed.
pub fn probe_cleared(memory: &File, address: u64, usable: u64) -> Probe {
    Object::at(memory, address, usable).confirmed(Probe::Freed)
}

/// Why memory could not be read.
enum Unreadable {
    Unmapped,
    /// The process has exited or called `exec`, or the system refused.
    Lost,
}

struct Object<'a> {
    memory: &'a File,
    chunk: u64,
    usable: u64,
}

impl<'a> Object<'a> {
    fn at(memory: &'a File, address: u64, usable: u64) -> Self {
        let chunk = address.wrapping_sub(HEADER);
        Self {
            memory,
            chunk,
            usable,
        }
    }

    fn read<const N: usize>(&self, address: u64) -> Result<[u8; N], Unreadable> {
        let mut bytes = [0; N];
        match self.memory.read_exact_at(&mut bytes, address) {
            Ok(()) => Ok(bytes),
            Err(error) if error.raw_os_error() == Some(libc::EIO) => Err(Unreadable::Unmapped),
            Err(_) => Err(Unreadable::Lost),
        }
    }

    fn header(&self, chunk: u64) -> Result<Header, Unreadable> {
        self.read(chunk).map(|bytes| Header::parse(&bytes))
    }

    /// `if_linked` is the answer for a chunk that seems to be in a list.
    fn confirmed(&self, if_linked: Probe) -> Probe {
        let look = || match self.look(if_linked) {
            Ok(found) => found,
            Err(Unreadable::Unmapped) => Probe::Freed,
            Err(Unreadable::Lost) => Probe::Unknown,
        };
        match look() {
            Probe::Freed => look(),
            found => found,
        }
    }

    fn look(&self, if_linked: Probe) -> Result<Probe, Unreadable> {
        if !self.chunk.is_multiple_of(HEADER) {
            return Ok(Probe::Unknown);
        }
        let header = self.header(self.chunk)?;
        let (size, address) = (header.size(), self.chunk + HEADER);
        let Some(excess) = size.checked_sub(self.usable.saturating_add(8)) else {
            return Ok(Probe::Freed);
        };
        if header.is_mapped() {
            // `memalign` keeps all that it mapped to reach the alignment.
            let alignment = 1 << address.trailing_zeros();
            return Ok(match excess <= alignment + LARGE_PAGE {
                true => Probe::InUse,
                false => Probe::Unknown,
            });
        }
        // `pvalloc` rounds the size up to pages.
        let is_rounded = address.is_multiple_of(SMALL_PAGE) && excess <= LARGE_PAGE + SLACK;
        if !header.is_of_heap() || size < SMALLEST || (excess > SLACK && !is_rounded) {
            return Ok(Probe::Freed);
        }
        if self.header(self.chunk.saturating_add(size))?.follows_free() {
            return Ok(Probe::Freed);
        }
        if header.follows_free() {
            // While the chunk before is being freed, `previous_size` is still the program's data.
            match self.place_after_previous(header) {
                Ok(Probe::InUse) => {}
                found => return Ok(found.unwrap_or(Probe::Unknown)),
            }
        }
        let is_linked = size <= LARGEST_CACHED && self.is_linked(size).unwrap_or(false);
        Ok(if is_linked { if_linked } else { Probe::InUse })
    }

    /// A chunk that was merged into the one before leaves its header behind. The chunks from there
    /// on then pass over it.
    fn place_after_previous(&self, own: Header) -> Result<Probe, Unreadable> {
        let mut at = self.chunk.wrapping_sub(own.previous_size);
        if at >= self.chunk || !at.is_multiple_of(HEADER) {
            return Ok(Probe::Unknown);
        }
        for hop in 0..HOPS {
            let header = self.header(at)?;
            let end = at.saturating_add(header.size());
            if !header.is_of_heap() {
                break;
            } else if end == self.chunk {
                return Ok(Probe::InUse);
            } else if end > self.chunk {
                // A later header may be one that a split has yet to write, so it needs more proof:
                // a top chunk ends with a page, and a free one with its size.
                let has_foot = |next: Header| next.previous_size == header.size();
                let is_real = hop == 0
                    || end.is_multiple_of(SMALL_PAGE)
                    || self.header(end).is_ok_and(has_foot);
                let covers = end - self.chunk >= own.size() && header.size() < 1 << 40;
                if is_real && covers {
                    return Ok(Probe::Freed);
                }
                break;
            }
            at = end;
        }
        Ok(Probe::Unknown)
    }

    /// Whether the first word is a masked link in a list of chunks of this size.
    fn is_linked(&self, size: u64) -> Result<bool, Unreadable> {
        let is_distinct = self.chunk >= LONG_MASKS_FROM;
        let mut object = self.chunk + HEADER;
        for _ in 0..HOPS {
            let link = unmasked(u64::from_ne_bytes(self.read(object)?), object);
            if link == 0 {
                return Ok(is_distinct);
            }
            if !link.is_multiple_of(HEADER) || link < LARGE_PAGE {
                return Ok(false);
            }
            // A fastbin links chunks, and a thread's cache links objects.
            let fits = |chunk: &u64| self.header(*chunk).is_ok_and(|it| it.size() == size);
            match [link, link - HEADER].into_iter().find(fits) {
                Some(chunk) if !is_distinct => object = chunk + HEADER,
                found => return Ok(found.is_some()),
            }
        }
        Ok(true)
    }
}
