//! Calls of `mallctl`, and what their failures mean.

use std::ffi::{CStr, c_int, c_void};
use std::mem::{MaybeUninit, offset_of};
use std::{io, ptr};

use jemalloc_sys_fork::{self as sys, je_prof_status_t};

use crate::error::{Error, Result};

/// Calls `name`, and returns its error number if it fails.
///
/// # Safety
///
/// `old`, `old_len` and `new` must be what jemalloc documents for `name`.
pub(crate) unsafe fn call<N>(
    name: &CStr,
    old: *mut c_void,
    old_len: *mut usize,
    new: Option<&N>,
) -> Result<(), c_int> {
    let (new, new_len) = new.map_or((ptr::null(), 0), |new| (ptr::from_ref(new), size_of::<N>()));
    // SAFETY: the caller vouches for the arguments, and jemalloc only reads `new`.
    match unsafe { sys::mallctl(name.as_ptr(), old, old_len, new.cast_mut().cast(), new_len) } {
        0 => Ok(()),
        code => Err(code),
    }
}

/// Reads `name`, after writing `new` if there is one.
///
/// # Safety
///
/// `name` must give an `O` and take an `N`, and the effect of `new` must be sound.
pub(crate) unsafe fn try_exchange<N, O>(name: &CStr, new: Option<&N>) -> Result<O, c_int> {
    let mut old = MaybeUninit::<O>::uninit();
    let mut len = size_of::<O>();
    // SAFETY: `old` has room for `len` bytes, and on success jemalloc has put an `O` there.
    unsafe { call(name, old.as_mut_ptr().cast(), &mut len, new).map(|()| old.assume_init()) }
}

/// # Safety
///
/// As for [`try_exchange`].
pub(crate) unsafe fn exchange<N, O>(name: &CStr, new: &N) -> Result<O> {
    // SAFETY: the caller's promise is the same.
    unsafe { try_exchange(name, Some(new)) }.map_err(|code| error(name, code))
}

/// # Safety
///
/// `name` must give a `T`.
pub(crate) unsafe fn read<T>(name: &CStr) -> Result<T> {
    // SAFETY: the caller vouches for the type, and nothing is written.
    unsafe { try_exchange::<(), T>(name, None) }.map_err(|code| error(name, code))
}

/// # Safety
///
/// `name` must take an `N`, or nothing, and the effect must be sound.
pub unsafe fn write<N>(name: &CStr, new: Option<&N>) -> Result<()> {
    // SAFETY: the caller vouches for `new`, and nothing is read.
    unsafe { call(name, ptr::null_mut(), ptr::null_mut(), new) }.map_err(|code| error(name, code))
}

/// Whether a flag of the build or of the configuration exists and is set.
pub fn flag(name: &CStr) -> bool {
    // SAFETY: reading has no effect, jemalloc refuses a wrong size, and any byte is a `u8`.
    unsafe { try_exchange::<(), u8>(name, None) }.is_ok_and(|value| value != 0)
}

pub(crate) fn error(name: &CStr, code: c_int) -> Error {
    match code {
        libc::ENOENT => Error::Unpatched,
        libc::ENOSYS => Error::NotCompiledIn,
        libc::ENOTSUP => Error::OffAtStartup,
        libc::ENOMEM | libc::EAGAIN => Error::OutOfMemory,
        libc::EDEADLK => Error::InsideHook,
        _ => Error::io(
            format!("use jemalloc's `{}`", name.to_string_lossy()),
            io::Error::from_raw_os_error(code),
        ),
    }
}

fn status_prefix(mut len: usize) -> Result<je_prof_status_t> {
    let name = c"prof.status";
    let mut status = MaybeUninit::<je_prof_status_t>::zeroed();
    // SAFETY: jemalloc fills at most `len` bytes, and the structure is all integers.
    unsafe {
        call::<()>(name, status.as_mut_ptr().cast(), &mut len, None)
            .map_err(|code| error(name, code))?;
        Ok(status.assume_init())
    }
}

/// The profiler's state, with the sums over its tables.
pub(crate) fn full_status() -> Result<je_prof_status_t> {
    status_prefix(size_of::<je_prof_status_t>())
}

/// The profiler's state without those sums. Fails unless the profiler can be used from here, so
/// it comes before upstream's names, which check less.
pub fn ready() -> Result<je_prof_status_t> {
    let status = status_prefix(offset_of!(je_prof_status_t, stacks))?;
    if status.in_hook != 0 {
        return Err(Error::InsideHook);
    }
    Ok(status)
}
