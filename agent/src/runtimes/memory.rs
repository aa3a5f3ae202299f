//! Reads a runtime's memory through pointers that may be wild, or stale.
//!
//! The kernel is asked whether each page can be read. Nothing tells us of all unmapping, which
//! glibc's `free` or a raw system call can do too, so an answer holds only until the next sample
//! begins, unless the page is [watched]. The question is a `futex` call, which any seccomp filter allows.

use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::ffi;
use super::watched::{self, PAGE};

const SLOTS: usize = 4096;

/// Counts the calls of [`forget_all`]. All threads share it, as a thread-local can call `malloc`.
static ROUND: AtomicU32 = AtomicU32::new(1);

/// The pages that could be read, each in the slot that the low bits of its number choose. A slot
/// has the rest of that number in its upper half, and the round of the test in its lower.
static READABLE: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];

fn can_read_page(page: usize) -> bool {
    let Ok(rest) = u32::try_from(page / SLOTS) else {
        return ffi::is_readable(page * PAGE);
    };
    let (slot, answer) = (
        &READABLE[page % SLOTS],
        u64::from(rest) << 32 | u64::from(ROUND.load(Relaxed)),
    );
    let known = slot.load(Relaxed);
    if known == answer || known != 0 && known >> 32 == answer >> 32 && watched::has(page) {
        return true;
    }
    let is_readable = ffi::is_readable(page * PAGE);
    if is_readable {
        slot.store(answer, Relaxed);
    }
    is_readable
}

fn can_read(address: usize, len: usize) -> bool {
    let Some(end) = address.checked_add(len).filter(|_| address >= PAGE) else {
        return false;
    };
    (address / PAGE..end.div_ceil(PAGE)).all(can_read_page)
}

/// Has each page tested again before it is next read. Each sample begins with this.
pub fn forget_all() {
    ROUND.fetch_add(1, Relaxed);
}

/// A type for which any bits are a value.
pub trait Number: Copy {}
impl Number for u8 {}
impl Number for i8 {}
impl Number for u16 {}
impl Number for i16 {}
impl Number for u32 {}
impl Number for i32 {}
impl Number for usize {}

/// The number `offset` bytes into the object at `base`.
pub fn read<T: Number>(base: usize, offset: usize) -> Option<T> {
    let address = base.checked_add(offset).filter(|_| base != 0)?;
    let is_valid = address % align_of::<T>() == 0 && can_read(address, size_of::<T>());
    // SAFETY: the address is aligned and readable. The memory is C's, and a volatile read takes
    // whatever is there, even while another thread writes it.
    is_valid.then(|| unsafe { ptr::with_exposed_provenance::<T>(address).read_volatile() })
}

/// A pointer in the object at `base`, unless it is null.
pub fn pointer(base: usize, offset: usize) -> Option<usize> {
    read(base, offset).filter(|&pointer| pointer != 0)
}

/// A run of bytes that can be read.
#[derive(Clone)]
pub struct Bytes(Range<usize>);

impl Bytes {
    /// Garbage can give any length, and testing it must not take long.
    const LONGEST: usize = 16 << 20;

    pub fn at(base: usize, offset: usize, len: usize) -> Option<Self> {
        let start = base.checked_add(offset)?;
        (len <= Self::LONGEST && can_read(start, len)).then(|| Self(start..start + len))
    }
}

impl Iterator for Bytes {
    type Item = u8;

    #[inline]
    fn next(&mut self) -> Option<u8> {
        // SAFETY: as in `read`; the whole range has been tested.
        (self.0.next()).map(|at| unsafe { ptr::with_exposed_provenance::<u8>(at).read_volatile() })
    }
}

/// The bytes from `start` to the first that cannot be read, for data that marks its own end.
pub fn stream(start: usize) -> impl Iterator<Item = u8> {
    (0..Bytes::LONGEST).map_while(move |offset| read(start, offset))
}

/// Whether the C string at `address` is `text`.
pub fn is_text(address: usize, text: &str) -> bool {
    (stream(address).take(text.len() + 1)).eq(text.bytes().chain([0]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_that_is_gone_is_not_read() {
        let (access, flags) = (libc::PROT_READ, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the mapping is new.
        let map = unsafe { libc::mmap(ptr::null_mut(), 1 << 17, access, flags, -1, 0) };
        let (start, half) = (map.expose_provenance(), 1 << 16);
        assert_eq!(read::<usize>(start, half), Some(0));
        watched::add(start..start + 2 * half);
        watched::remove(start + half..start + 2 * half);
        assert!(watched::has((start + half) / PAGE - 1));
        // SAFETY: nothing else uses the mapping.
        assert_eq!(unsafe { libc::mprotect(map.add(half), half, 0) }, 0);
        forget_all();

        assert_eq!(read::<usize>(start, half), None);
        assert_eq!(stream(start + half - 5).count(), 5);
        assert_eq!(Bytes::at(start, 8, half - 8).unwrap().count(), half - 8);
        assert!(Bytes::at(start, 8, half).is_none());
        for (base, offset) in [(0, start), (8, 0), (usize::MAX - 7, 0), (start, usize::MAX)] {
            assert_eq!(read::<usize>(base, offset), None);
        }
    }
}
