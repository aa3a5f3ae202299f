//! What each of jemalloc's pages is for, and where its samples lie.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::{ptr, slice};

use jemalloc_prof_ledger as ledger;
use jemalloc_prof_ledger::survey::{self, Arenas, Extent, Life};
use jemalloc_profile::internal::why::Cause;
use jemalloc_sys_fork::private::{self as raw, profx_extent_t, profx_private_t, profx_process_t};
use raw::{
    profx_arena_sums_t, profx_census_sample_t as RawSample, profx_timeline_t as RawTimeline,
};

use super::dump::Failure;
use super::{ctl, private, stats};
use crate::error::Result;

/// How many extents are listed at a time.
const BATCH: usize = 256;

fn extent(raw: &profx_extent_t) -> Extent {
    let start = raw.start as u64;
    Extent {
        range: start..start.saturating_add(raw.size as u64),
        object_size: raw.usize_ as u64,
        objects: raw.nused,
        unused: match raw.kind {
            raw::PROFX_EXTENT_SLAB => Cause::Holes,
            raw::PROFX_EXTENT_LARGE => Cause::Padding,
            // Sampled small objects live in these.
            raw::PROFX_EXTENT_PROMOTED | raw::PROFX_EXTENT_SLOTS => Cause::Samples,
            raw::PROFX_EXTENT_MUZZY => Cause::Muzzy,
            raw::PROFX_EXTENT_RETAINED => Cause::Retained,
            raw::PROFX_EXTENT_METADATA => Cause::Tables,
            _ => Cause::Dirty,
        },
    }
}

/// The census's part of jemalloc's table, in which every function is set.
#[repr(transparent)]
pub struct Census(profx_private_t);

/// A closure that C calls, with its failure.
struct Callback<'a, T> {
    give: &'a mut dyn FnMut(&T) -> Result<()>,
    failure: Failure,
}

impl<T> Callback<'_, T> {
    /// # Safety
    ///
    /// `opaque` must be the `Callback<T>` of the call in progress.
    unsafe fn call(opaque: *mut c_void, value: &T) -> c_int {
        // SAFETY: the caller's promise; jemalloc makes one callback at a time.
        let Self { give, failure } = unsafe { &mut *opaque.cast::<Self>() };
        failure.catch(|| give(value))
    }

    /// # Safety
    ///
    /// As for [`call`](Self::call), and `value` must be valid.
    unsafe extern "C" fn call_with(opaque: *mut c_void, value: *const T) -> c_int {
        // SAFETY: the caller's promises.
        unsafe { Self::call(opaque, &*value) }
    }

    /// Runs `call` with the `opaque` that stands for `give`, unless this is inside a hook.
    fn pass(
        give: &mut dyn FnMut(&T) -> Result<()>,
        call: impl FnOnce(*mut c_void) -> c_int,
    ) -> Result<()> {
        ctl::ready()?;
        let failure = Failure::default();
        let mut callback = Callback { give, failure };
        let result = match call(ptr::from_mut(&mut callback).cast()) {
            0 => Ok(()),
            code => Err(ctl::error(private::NAME, code)),
        };
        callback.failure.or(result)
    }
}

impl Census {
    pub fn get() -> Result<&'static Self> {
        // SAFETY: `Self` is a transparent wrapper of the table.
        Ok(unsafe { &*ptr::from_ref(private::table()?).cast() })
    }

    /// The address from which another process can find this one's extents.
    pub fn root(&self) -> u64 {
        self.0.extents_root as u64
    }

    /// The block that stands for a sampled object in its slab, or 0. A hook may call it.
    ///
    /// # Safety
    ///
    /// The object must be live.
    pub unsafe fn proxy(&self, address: usize) -> u64 {
        // SAFETY: the function is set, and the caller vouches for the object.
        unsafe { self.0.proxy.unwrap_unchecked()(address) as u64 }
    }

    /// Gives each live sample, with no lock held.
    pub(crate) fn samples(&self, give: &mut dyn FnMut(&RawSample) -> Result<()>) -> Result<()> {
        // SAFETY: the function is set, jemalloc passes our pointer back with a record that lasts for
        // the call, and `pass` has ruled out a hook.
        Callback::pass(give, |to| unsafe {
            self.0.samples.unwrap_unchecked()(Some(Callback::call_with), to)
        })
    }

    /// Gives the longest lives of each stack's freed samples.
    pub(crate) fn lifetimes(&self, give: &mut dyn FnMut(&Life) -> Result<()>) -> Result<()> {
        unsafe extern "C" fn each(opaque: *mut c_void, stack: u64, nanoseconds: u64) -> c_int {
            // SAFETY: jemalloc passes our pointer back.
            unsafe { Callback::call(opaque, &Life { stack, nanoseconds }) }
        }
        // SAFETY: as in `samples`.
        Callback::pass(give, |to| unsafe {
            self.0.lifetimes.unwrap_unchecked()(Some(each), to)
        })
    }

    /// Gives each stack's past. All are copied before the first is given.
    pub(crate) fn timelines(&self, give: &mut dyn FnMut(&RawTimeline) -> Result<()>) -> Result<()> {
        // SAFETY: as in `samples`.
        Callback::pass(give, |to| unsafe {
            self.0.timelines.unwrap_unchecked()(Some(Callback::call_with), to)
        })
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
        let root = census.0.extents_root;
        Ok(Self { census, root, copy })
    }

    /// That of another process, whose [`Census::root`] is `root`. Whatever `copy` gives is checked.
    pub fn of_other(root: u64, copy: CopyMemory<'a>) -> Result<Self> {
        let (census, root, copy) = (Census::get()?, root as usize, Some(copy));
        Ok(Self { census, root, copy })
    }

    /// The result is valid while `self` is borrowed.
    fn raw(&mut self) -> profx_process_t {
        unsafe extern "C" fn copy(
            opaque: *mut c_void,
            at: usize,
            to: *mut c_void,
            len: usize,
        ) -> c_int {
            // SAFETY: `opaque` is the closure below, and `to` has room for `len` bytes, which get
            // values before a slice is made of them.
            unsafe {
                to.cast::<u8>().write_bytes(0, len);
                let to = slice::from_raw_parts_mut(to.cast(), len);
                (*opaque.cast::<CopyMemory<'_>>())(at as u64, to).into()
            }
        }
        profx_process_t {
            copy: self.copy.is_some().then_some(copy),
            opaque: (self.copy.as_mut()).map_or(ptr::null_mut(), |it| ptr::from_mut(it).cast()),
            root: self.root,
        }
    }
}

impl survey::Census for Allocator<'_> {
    fn extents(&mut self, range: &mut Range<u64>, extents: &mut Vec<Extent>) {
        let address = |address: u64| usize::try_from(address).unwrap_or(usize::MAX);
        let (mut cursor, limit) = (address(range.start), address(range.end));
        let mut batch = [MaybeUninit::<profx_extent_t>::uninit(); BATCH];
        let (process, to) = (self.raw(), batch.as_mut_ptr().cast());
        // SAFETY: the function is set, `batch` has room for that many, and jemalloc says how many
        // it has filled in.
        let found = unsafe {
            let list = self.census.0.extents.unwrap_unchecked();
            slice::from_raw_parts(to, list(&process, &mut cursor, limit, to, BATCH))
        };
        extents.clear();
        extents.extend(found.iter().map(extent));
        range.start = if cursor >= limit {
            range.end
        } else {
            cursor as u64
        };
    }

    fn arenas(&mut self) -> ledger::Result<Option<Arenas>> {
        let (mut ranges, mut sums, mut len) = (Vec::new(), profx_arena_sums_t::default(), 0);
        // The second try is with room for what the first has counted.
        for _ in 0..2 {
            (ranges.try_reserve(len + BATCH)).map_err(|_| ledger::Error::OutOfMemory)?;
            let (to, room) = (ranges.as_mut_ptr(), ranges.capacity());
            // SAFETY: the function is set, and there is room for that many.
            len = unsafe {
                self.census.0.arenas.unwrap_unchecked()(&self.raw(), to, room, &mut sums)
            };
            if len <= room {
                break;
            }
        }
        // SAFETY: jemalloc has filled in as many as there are, or as fit.
        unsafe { ranges.set_len(len.min(ranges.capacity())) };
        ranges.sort_unstable_by_key(|range| range.start);
        let mut tables = Vec::new();
        (tables.try_reserve(ranges.len())).map_err(|_| ledger::Error::OutOfMemory)?;
        tables.extend(ranges.iter().map(extent));
        Ok((len > 0).then_some(Arenas {
            tables,
            internal: sums.internal,
            thread_caches: sums.thread_caches,
            dirty_decay_ms: Some(sums.dirty_decay_ms),
            background_thread: sums.background_thread != 0,
        }))
    }

    fn totals(&self) -> Vec<(&'static str, u64)> {
        let own = self.copy.is_none().then(stats::stats).and_then(Result::ok);
        own.iter().flat_map(|it| it.named()).collect()
    }
}
