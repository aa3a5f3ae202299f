//! What each of jemalloc's pages is for, and where its samples lie. It mirrors `profx_census.h`.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::{ptr, slice};

use super::ctl;
use super::dump::Failure;
use crate::error::{Error, Result};

const NAME: &std::ffi::CStr = c"prof.experimental_census";
const VERSION: u64 = 1;
/// How many extents are listed at a time.
const BATCH: usize = 256;

#[repr(C)]
struct RawProcess {
    copy: Option<unsafe extern "C" fn(*mut c_void, usize, *mut c_void, usize) -> bool>,
    opaque: *mut c_void,
    root: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u32)]
#[expect(dead_code, reason = "jemalloc makes them")]
pub(crate) enum Kind {
    Slab,
    Large,
    /// A sampled small object that has pages of its own.
    Promoted,
    Dirty,
    Muzzy,
    Retained,
    Metadata,
    /// Where sampled small objects live.
    Slots,
}

/// A run of pages with one use.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Extent {
    start: usize,
    size: usize,
    /// The size of each object in it.
    pub(crate) object_size: usize,
    /// How many of those are in use.
    pub(crate) objects: u32,
    pub(crate) kind: Kind,
}

impl Extent {
    pub(crate) fn range(&self) -> Range<u64> {
        self.start as u64..(self.start as u64).saturating_add(self.size as u64)
    }
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct ArenaSums {
    /// Bytes in objects that are jemalloc's own.
    pub(crate) internal: u64,
    pub(crate) thread_caches: u64,
    pub(crate) dirty_decay_ms: i64,
    pub(crate) background_thread: u64,
}

#[repr(C)]
pub(crate) struct RawSample {
    pub(crate) stack_id: u64,
    pub(crate) time: u64,
    pub(crate) size: u64,
    pub(crate) weight: f64,
    pub(crate) proxy: usize,
}

type GiveSample = unsafe extern "C" fn(*mut c_void, *const RawSample) -> c_int;
type GiveLifetime = unsafe extern "C" fn(*mut c_void, u64, u64) -> c_int;

/// jemalloc's table of functions.
#[repr(C)]
pub struct Census {
    version: u64,
    root: usize,
    next: unsafe extern "C" fn(&RawProcess, &mut usize, usize, *mut Extent, usize) -> usize,
    arenas: unsafe extern "C" fn(&RawProcess, *mut Extent, usize, &mut ArenaSums) -> usize,
    samples: unsafe extern "C" fn(GiveSample, *mut c_void) -> c_int,
    lifetimes: unsafe extern "C" fn(GiveLifetime, *mut c_void) -> c_int,
    proxy: unsafe extern "C" fn(usize) -> usize,
}

/// A closure that C calls, with its failure.
struct Callback<'a, T>(&'a mut dyn FnMut(&T) -> Result<()>, Failure);

impl<T> Callback<'_, T> {
    /// # Safety
    ///
    /// `opaque` must be the `Callback<T>` of the call in progress.
    unsafe fn call(opaque: *mut c_void, value: &T) -> c_int {
        // SAFETY: the caller's promise; jemalloc makes one callback at a time.
        let Self(give, failure) = unsafe { &mut *opaque.cast::<Self>() };
        failure.catch(|| give(value))
    }

    fn pass_to(mut self, call: impl FnOnce(*mut c_void) -> c_int) -> Result<()> {
        ctl::ready()?;
        let result = match call(ptr::from_mut(&mut self).cast()) {
            0 => Ok(()),
            code => Err(ctl::error(NAME, code)),
        };
        self.1.or(result)
    }
}

impl Census {
    pub fn get() -> Result<&'static Self> {
        // SAFETY: the name gives a pointer to a static, which in any version begins with its number.
        unsafe {
            let census = ctl::read::<*const Self>(NAME)?;
            match census.cast::<u64>().read() {
                VERSION => Ok(&*census),
                _ => Err(Error::Unpatched),
            }
        }
    }

    /// The address from which another process can find this one's extents.
    pub fn root(&self) -> u64 {
        self.root as u64
    }

    /// The block that stands for a sampled object in its slab, or 0. A hook may call it.
    ///
    /// # Safety
    ///
    /// The object must be live.
    pub unsafe fn proxy(&self, address: usize) -> u64 {
        // SAFETY: the caller's promise.
        unsafe { (self.proxy)(address) as u64 }
    }

    /// Gives each live sample, with no lock held.
    pub(crate) fn samples(&self, give: &mut dyn FnMut(&RawSample) -> Result<()>) -> Result<()> {
        unsafe extern "C" fn each(opaque: *mut c_void, sample: *const RawSample) -> c_int {
            // SAFETY: jemalloc passes our pointer back, with a record that lasts for the call.
            unsafe { Callback::call(opaque, &*sample) }
        }
        // SAFETY: the callback gets what it expects, and `pass_to` has ruled out a hook.
        Callback(give, Failure::default()).pass_to(|to| unsafe { (self.samples)(each, to) })
    }

    /// Gives the longest lives of each stack's freed samples, as the stack's id and nanoseconds.
    pub(crate) fn lifetimes(&self, give: &mut dyn FnMut(&[u64; 2]) -> Result<()>) -> Result<()> {
        unsafe extern "C" fn each(opaque: *mut c_void, stack_id: u64, nanoseconds: u64) -> c_int {
            // SAFETY: jemalloc passes our pointer back.
            unsafe { Callback::call(opaque, &[stack_id, nanoseconds]) }
        }
        // SAFETY: as in `samples`.
        Callback(give, Failure::default()).pass_to(|to| unsafe { (self.lifetimes)(each, to) })
    }
}

/// Copies another process's memory from an address, and returns whether it could.
pub type CopyMemory<'a> = &'a mut dyn FnMut(u64, &mut [u8]) -> bool;

/// One process's jemalloc.
pub struct Allocator<'a> {
    census: &'static Census,
    root: usize,
    /// `None` for this process.
    copy: Option<CopyMemory<'a>>,
}

impl<'a> Allocator<'a> {
    pub(crate) fn own() -> Result<Self> {
        ctl::ready()?;
        let (census, copy) = (Census::get()?, None);
        let root = census.root;
        Ok(Self { census, root, copy })
    }

    /// That of another process, whose [`Census::root`] is `root`. Whatever `copy` gives is checked.
    pub fn of_other(root: u64, copy: CopyMemory<'a>) -> Result<Self> {
        let (census, root, copy) = (Census::get()?, root as usize, Some(copy));
        Ok(Self { census, root, copy })
    }

    /// The result is valid while `self` is borrowed.
    fn raw(&mut self) -> RawProcess {
        unsafe extern "C" fn copy(
            opaque: *mut c_void,
            at: usize,
            to: *mut c_void,
            len: usize,
        ) -> bool {
            // SAFETY: `opaque` is the closure below, and `to` has room for `len` bytes, which get
            // values before a slice is made of them.
            unsafe {
                to.cast::<u8>().write_bytes(0, len);
                let to = slice::from_raw_parts_mut(to.cast(), len);
                (*opaque.cast::<CopyMemory<'_>>())(at as u64, to)
            }
        }
        RawProcess {
            copy: self.copy.is_some().then_some(copy),
            opaque: (self.copy.as_mut()).map_or(ptr::null_mut(), |it| ptr::from_mut(it).cast()),
            root: self.root,
        }
    }

    /// Puts the first few extents of `range` in `extents`, and moves its start on. There may be none.
    pub(crate) fn next(&mut self, range: &mut Range<u64>, extents: &mut Vec<Extent>) {
        let address = |address: u64| usize::try_from(address).unwrap_or(usize::MAX);
        let (mut cursor, limit) = (address(range.start), address(range.end));
        extents.clear();
        extents.reserve(BATCH);
        // SAFETY: there is room for that many, and jemalloc says how many it has filled in.
        unsafe {
            let to = extents.as_mut_ptr();
            extents.set_len((self.census.next)(
                &self.raw(),
                &mut cursor,
                limit,
                to,
                BATCH,
            ));
        }
        range.start = if cursor >= limit {
            range.end
        } else {
            cursor as u64
        };
    }

    /// The ranges that are in no extent, by address, and sums over the arenas. `None` if the
    /// process cannot be read.
    pub(crate) fn arenas(&mut self) -> Result<Option<(Vec<Extent>, ArenaSums)>> {
        let (mut ranges, mut sums, mut len) = (Vec::new(), ArenaSums::default(), 0);
        // The second try is with room for what the first has counted.
        for _ in 0..2 {
            (ranges.try_reserve(len + BATCH)).map_err(|_| Error::OutOfMemory)?;
            let (to, room) = (ranges.as_mut_ptr(), ranges.capacity());
            // SAFETY: there is room for that many.
            len = unsafe { (self.census.arenas)(&self.raw(), to, room, &mut sums) };
            if len <= room {
                break;
            }
        }
        // SAFETY: jemalloc has filled in as many as there are, or as fit.
        unsafe { ranges.set_len(len.min(ranges.capacity())) };
        ranges.sort_unstable_by_key(|range: &Extent| range.start);
        Ok((len > 0).then_some((ranges, sums)))
    }
}
