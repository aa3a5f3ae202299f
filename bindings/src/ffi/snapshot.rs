//! jemalloc's snapshot, as calls to a trait.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{self, NonNull};
use std::slice;

use jemalloc_profile::Mapping;
use jemalloc_sys_fork::private::{profx_dump_t, profx_private_t};
use jemalloc_sys_fork::{
    je_prof_counts_t, je_prof_mapping_t, je_prof_sample_t, je_prof_stack_t, je_prof_status_t,
    je_prof_visitor_t,
};

use super::dump::Failure;
use super::{ctl, private};
use crate::error::{Error, Result};

/// Gets a snapshot's parts, in the order of its methods. An error ends the visit.
pub trait Visitor {
    /// Whether to work out the status, which takes every lock of the stack table in turn.
    const STATUS: bool = true;
    /// Whether to copy the stacks, with their counts by thread.
    const STACKS: bool;
    /// Whether to copy what each stack held at the peak.
    const PEAK: bool = false;
    /// Whether to copy each live sample.
    const SAMPLES: bool = false;

    fn status(&mut self, _status: &je_prof_status_t) -> Result<()> {
        Ok(())
    }

    fn mapping(&mut self, mapping: Mapping) -> Result<()>;

    fn thread(&mut self, _id: u64, _name: &str) -> Result<()> {
        Ok(())
    }

    fn stack(&mut self, _stack: &je_prof_stack_t, _frames: &[u64]) -> Result<()> {
        Ok(())
    }

    fn peak(&mut self, _counts: &je_prof_counts_t) -> Result<()> {
        Ok(())
    }

    fn live(&mut self, _thread: u64, _counts: &je_prof_counts_t) -> Result<()> {
        Ok(())
    }

    fn sample(&mut self, _sample: &je_prof_sample_t) -> Result<()> {
        Ok(())
    }

    /// One of the allocator's totals. Only a visit of a dump's records gives those.
    fn total(&mut self, _name: &str, _bytes: u64) -> Result<()> {
        Ok(())
    }
}

struct Visit<'a, V> {
    visitor: &'a mut V,
    failure: Failure,
}

/// # Safety
///
/// `opaque` must be the `Visit<V>` of the call in progress.
unsafe fn with<V>(opaque: *mut c_void, work: impl FnOnce(&mut V) -> Result<()>) -> c_int {
    // SAFETY: the caller's promise; jemalloc makes one callback at a time.
    let visit = unsafe { &mut *opaque.cast::<Visit<'_, V>>() };
    visit.failure.catch(|| work(visit.visitor))
}

unsafe extern "C" fn status<V: Visitor>(to: *mut c_void, status: *const je_prof_status_t) -> c_int {
    // SAFETY: jemalloc passes our pointer back, with a record that lasts for the call.
    unsafe { with(to, |visitor: &mut V| visitor.status(&*status)) }
}

unsafe extern "C" fn mapping<V: Visitor>(to: *mut c_void, raw: *const je_prof_mapping_t) -> c_int {
    // SAFETY: as in `status`. Neither the path nor the build id is ever null.
    unsafe {
        let raw = &*raw;
        let path = CStr::from_ptr(raw.path).to_bytes();
        let build_id = slice::from_raw_parts(raw.build_id, raw.build_id_len);
        with(to, |visitor: &mut V| {
            let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
            visitor.mapping(Mapping::new(
                raw.start, raw.limit, raw.offset, path, build_id,
            ))
        })
    }
}

unsafe extern "C" fn thread<V: Visitor>(to: *mut c_void, id: u64, name: *const c_char) -> c_int {
    // SAFETY: as in `status`.
    unsafe {
        let name = CStr::from_ptr(name);
        with(to, |visitor: &mut V| {
            visitor.thread(id, &name.to_string_lossy())
        })
    }
}

unsafe extern "C" fn stack<V: Visitor>(to: *mut c_void, stack: *const je_prof_stack_t) -> c_int {
    // SAFETY: as in `status`. The frames point into the snapshot.
    unsafe {
        let stack = &*stack;
        let frames = slice::from_raw_parts(stack.frames, stack.nframes);
        with(to, |visitor: &mut V| visitor.stack(stack, frames))
    }
}

unsafe extern "C" fn peak<V: Visitor>(to: *mut c_void, counts: *const je_prof_counts_t) -> c_int {
    // SAFETY: as in `status`.
    unsafe { with(to, |visitor: &mut V| visitor.peak(&*counts)) }
}

unsafe extern "C" fn live<V: Visitor>(
    to: *mut c_void,
    thread: u64,
    counts: *const je_prof_counts_t,
) -> c_int {
    // SAFETY: as in `status`.
    unsafe { with(to, |visitor: &mut V| visitor.live(thread, &*counts)) }
}

unsafe extern "C" fn sample<V: Visitor>(to: *mut c_void, sample: *const je_prof_sample_t) -> c_int {
    // SAFETY: as in `status`.
    unsafe { with(to, |visitor: &mut V| visitor.sample(&*sample)) }
}

/// Gives `call` the C form of `visitor`, which is valid until it returns.
fn with_callbacks<V: Visitor>(
    visitor: &mut V,
    call: impl FnOnce(&je_prof_visitor_t) -> Result<()>,
) -> Result<()> {
    let mut visit = Visit {
        visitor,
        failure: Failure::default(),
    };
    let result = call(&je_prof_visitor_t {
        opaque: ptr::from_mut(&mut visit).cast(),
        status: V::STATUS.then_some(status::<V>),
        mapping: Some(mapping::<V>),
        thread: Some(thread::<V>),
        stack: V::STACKS.then_some(stack::<V>),
        peak: V::PEAK.then_some(peak::<V>),
        live: V::STACKS.then_some(live::<V>),
        sample: V::SAMPLES.then_some(sample::<V>),
    });
    visit.failure.or(result)
}

/// Takes a snapshot, and shows it to `visitor` with no lock held.
pub fn visit<V: Visitor>(visitor: &mut V) -> Result<()> {
    // SAFETY: the name takes a visitor, and uses it only during the call.
    with_callbacks(visitor, |callbacks| unsafe {
        ctl::write(c"prof.snapshot", Some(callbacks))
    })
}

/// A dump's text, with the snapshot that it was made from. Both lie outside the heap. The snapshot
/// has no peaks and no single samples.
pub(crate) struct Records {
    dump: NonNull<profx_dump_t>,
    table: &'static profx_private_t,
}

// SAFETY: jemalloc lets any thread release a dump.
unsafe impl Send for Records {}
// SAFETY: visits only read a dump, and may overlap.
unsafe impl Sync for Records {}

impl Records {
    pub(crate) fn take() -> Result<Self> {
        ctl::ready()?;
        let table = private::table()?;
        // SAFETY: the table has every function, and `ready` has ruled out a hook.
        let dump = unsafe { table.dump_take.unwrap_unchecked()() };
        let dump = NonNull::new(dump).ok_or(Error::OutOfMemory)?;
        Ok(Self { dump, table })
    }

    fn raw(&self) -> &profx_dump_t {
        // SAFETY: a dump is valid and unchanged until it is released.
        unsafe { self.dump.as_ref() }
    }

    pub(crate) fn text(&self) -> &[u8] {
        // SAFETY: the text is never null, and lasts as long as the dump.
        unsafe { slice::from_raw_parts(self.raw().text.cast(), self.raw().len) }
    }

    /// The bytes of memory that the text and the snapshot hold.
    pub(crate) fn size(&self) -> usize {
        self.raw().size
    }

    pub fn visit<V: Visitor>(&self, visitor: &mut V) -> Result<()> {
        with_callbacks(visitor, |callbacks| {
            // SAFETY: the table has every function, and this one keeps neither argument.
            match unsafe { self.table.dump_visit.unwrap_unchecked()(self.dump.as_ptr(), callbacks) }
            {
                0 => Ok(()),
                code => Err(ctl::error(private::NAME, code)),
            }
        })?;
        // SAFETY: the totals lie in the dump.
        let totals = unsafe { slice::from_raw_parts(self.raw().totals, self.raw().ntotals) };
        totals.iter().try_for_each(|total| {
            // SAFETY: each name is a constant C string.
            let name = unsafe { CStr::from_ptr(total.name) };
            visitor.total(&name.to_string_lossy(), total.bytes)
        })
    }
}

impl Drop for Records {
    fn drop(&mut self) {
        // SAFETY: the table has every function, and this is the dump's only release.
        unsafe { self.table.dump_release.unwrap_unchecked()(self.dump.as_ptr()) }
    }
}

impl Visitor for Vec<Mapping> {
    const STACKS: bool = false;

    fn mapping(&mut self, mapping: Mapping) -> Result<()> {
        self.push(mapping);
        Ok(())
    }
}
