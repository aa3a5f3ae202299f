//! The profile as jemalloc's `heap_v2` text.

use std::any::Any;
use std::ffi::{c_int, c_void};
use std::io::Write;
use std::panic::{self, AssertUnwindSafe};
use std::{ptr, slice};

use jemalloc_profile::internal::query::append;
use jemalloc_sys_fork::je_prof_writer_t;

use super::control::Unsampled;
use super::ctl;
use crate::error::{Error, Result};

/// Writes the heap profile into `buffer` as `heap_v2` text, which jeprof reads, and returns its
/// length. It allocates nothing from the heap.
///
/// # Errors
///
/// [`Error::BufferTooSmall`] gives the size needed; `buffer` then holds the start of the text.
pub fn dump_into(buffer: &mut [u8]) -> Result<usize> {
    let name = c"prof.dump_buffer";
    let mut len = buffer.len();
    // SAFETY: jemalloc writes at most `len` bytes to the buffer.
    match unsafe { ctl::call::<()>(name, buffer.as_mut_ptr().cast(), &mut len, None) } {
        Ok(()) => Ok(len),
        Err(libc::ENOSPC) => Err(Error::BufferTooSmall { needed: len }),
        Err(code) => Err(ctl::error(name, code)),
    }
}

/// Streams the heap profile to `writer` as `heap_v2` text, flushes it, and returns the length.
///
/// The profile is copied before the first write, so the writer may allocate, block or dump again
/// without holding up any other thread. Its error or panic ends the dump and reaches the caller.
pub fn dump_to(mut writer: impl Write) -> Result<u64> {
    let len = stream(&mut |text| writer.write_all(text).map_err(Error::Writer))?;
    writer.flush().map_err(Error::Writer)?;
    Ok(len)
}

/// The heap profile as `heap_v2` text.
pub fn dump() -> Result<Vec<u8>> {
    let _own = Unsampled::enter()?;
    let mut all = Vec::new();
    stream(&mut |text| Ok(append(&mut all, text)?))?;
    Ok(all)
}

/// Runs Rust code for a C caller, and keeps its failure until C has returned.
#[derive(Default)]
pub(crate) struct Failure(Option<Result<Error, Box<dyn Any + Send>>>);

impl Failure {
    /// Returns what a C callback does: 0 to go on.
    pub(crate) fn catch(&mut self, work: impl FnOnce() -> Result<()>) -> c_int {
        // Nothing sees the state that a panic leaves before the panic is resumed.
        self.0 = panic::catch_unwind(AssertUnwindSafe(work))
            .map(Result::err)
            .transpose();
        c_int::from(self.0.is_some())
    }

    /// The callback's failure if there was one, or else the result of the C call.
    pub(crate) fn or(self, result: Result<()>) -> Result<()> {
        match self.0 {
            None => result,
            Some(Ok(error)) => Err(error),
            Some(Err(payload)) => panic::resume_unwind(payload),
        }
    }
}

struct Stream<'a> {
    sink: &'a mut dyn FnMut(&[u8]) -> Result<()>,
    len: u64,
    failure: Failure,
}

unsafe extern "C" fn write(opaque: *mut c_void, data: *const c_void, len: usize) -> c_int {
    // SAFETY: `opaque` is the `Stream` of the call in progress, and `data` holds `len` bytes.
    let (stream, text) = unsafe {
        (
            &mut *opaque.cast::<Stream<'_>>(),
            slice::from_raw_parts(data.cast(), len),
        )
    };
    stream.len += len as u64;
    stream.failure.catch(|| (stream.sink)(text))
}

fn stream(sink: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<u64> {
    let name = c"prof.dump_stream";
    let mut stream = Stream {
        sink,
        len: 0,
        failure: Failure::default(),
    };
    let writer = je_prof_writer_t {
        write: Some(write),
        opaque: ptr::from_mut(&mut stream).cast(),
    };
    // SAFETY: the name takes a writer, and uses it only during the call.
    let result = unsafe { ctl::write(name, Some(&writer)) };
    stream.failure.or(result).map(|()| stream.len)
}
