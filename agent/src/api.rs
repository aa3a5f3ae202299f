//! The functions of `include/jemalloc/jemalloc_prof_agent.h`, which documents them.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::panic::{self, AssertUnwindSafe};
use std::{io, ptr};

use jemalloc_prof::Error;
use jemalloc_prof::http::Routes;
use jemalloc_prof::internal::jemalloc::Unsampled;
use jemalloc_prof::internal::names::{self, pop_entry, push_entry};
use jemalloc_prof::internal::report::answer;
use jemalloc_sys_fork::{JE_PROF_NAME_FRAME, JE_PROF_NAME_LABEL};

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

fn code_of(error: &Error) -> c_int {
    match error {
        Error::Invalid(_) => libc::EINVAL,
        Error::BufferTooSmall { .. } => libc::ENOSPC,
        Error::Writer(_) => libc::ECANCELED,
        Error::OutOfMemory => libc::ENOMEM,
        Error::InsideHook => libc::EDEADLK,
        Error::Io { source, .. } => source.raw_os_error().unwrap_or(libc::EINVAL),
        _ => libc::ENOTSUP,
    }
}

/// Runs one call, and turns its failure into a code and this thread's message.
fn call(work: impl FnOnce() -> Result<(), Error>) -> c_int {
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    if let Ok(Ok(())) = outcome {
        return 0;
    }
    let _own = Unsampled::enter();
    let (code, message) = match outcome {
        Ok(Err(Error::BufferTooSmall { needed })) => (
            libc::ENOSPC,
            format!(
                "the profile needs {needed} bytes; try again with somewhat more, or use je_prof_write()"
            ),
        ),
        Ok(Err(error)) => (code_of(&error), error.to_string()),
        _ => (
            libc::EIO,
            "the profiler has failed; see standard error".to_owned(),
        ),
    };
    let _ = MESSAGE.try_with(|slot| slot.replace(CString::new(message).unwrap_or_default()));
    code
}

/// # Safety
///
/// `text` must be null, or a C string that lasts for `'a`.
unsafe fn text<'a>(what: &str, text: *const c_char) -> Result<&'a str, Error> {
    // SAFETY: the caller's promise.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_str().ok());
    (text.flatten())
        .ok_or_else(|| Error::Invalid(format!("{what} is NULL or not UTF-8; pass a string")))
}

#[cfg_attr(feature = "preload", unsafe(no_mangle))]
extern "C" fn je_prof_error() -> *const c_char {
    (MESSAGE.try_with(|slot| slot.borrow().as_ptr())).unwrap_or(c"".as_ptr())
}

#[cfg_attr(feature = "preload", unsafe(no_mangle))]
unsafe extern "C" fn je_prof_serve(
    address: *const c_char,
    token: *const c_char,
    port: *mut u16,
) -> c_int {
    // SAFETY: the header asks for C strings, and for `port` to be null or writable.
    call(|| unsafe {
        let mut routes = Routes::new();
        if !token.is_null() {
            routes = routes.token(text("the token", token)?)?;
        }
        let server = routes.serve(text("the address", address)?)?;
        if let Some(port) = port.as_mut() {
            *port = server.local_addr().port();
        }
        Ok(())
    })
}

#[cfg_attr(feature = "preload", unsafe(no_mangle))]
unsafe extern "C" fn je_prof_copy(
    view: *const c_char,
    buffer: *mut c_void,
    len: *mut usize,
) -> c_int {
    // SAFETY: the header asks for a C string, and for `buffer` to have room for `*len` bytes.
    call(|| unsafe {
        let len = (len.as_mut())
            .ok_or_else(|| Error::Invalid("len is NULL; pass the buffer's size".to_owned()))?;
        let bytes = answer(text("the view", view)?)?;
        let capacity = std::mem::replace(len, bytes.len());
        if buffer.is_null() || capacity < bytes.len() {
            return Err(Error::BufferTooSmall {
                needed: bytes.len(),
            });
        }
        ptr::copy_nonoverlapping(bytes.as_ptr(), buffer.cast(), bytes.len());
        Ok(())
    })
}

type Write = unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> c_int;

#[cfg_attr(feature = "preload", unsafe(no_mangle))]
unsafe extern "C" fn je_prof_write(
    view: *const c_char,
    write: Option<Write>,
    opaque: *mut c_void,
) -> c_int {
    // SAFETY: the header asks for a C string, and for a function that reads only what it is given.
    call(|| unsafe {
        let write =
            write.ok_or_else(|| Error::Invalid("write is NULL; pass a function".to_owned()))?;
        let bytes = answer(text("the view", view)?)?;
        match write(opaque, bytes.as_ptr().cast(), bytes.len()) {
            0 => Ok(()),
            code => Err(Error::Writer(io::Error::other(format!(
                "it returned {code}"
            )))),
        }
    })
}

#[cfg_attr(feature = "preload", unsafe(no_mangle))]
unsafe extern "C" fn je_prof_push_label(key: *const c_char, value: *const c_char) -> c_int {
    call(|| {
        // SAFETY: the header asks for C strings.
        let (key, value) = unsafe { (text("the key", key)?, text("the value", value)?) };
        push_entry(names::intern(JE_PROF_NAME_LABEL, key, value, 0), 0)
    })
}

#[cfg_attr(feature = "preload", unsafe(no_mangle))]
unsafe extern "C" fn je_prof_push_frame(name: *const c_char, anchor: *const c_void) -> c_int {
    call(|| {
        // SAFETY: the header asks for a C string.
        let name = Some(unsafe { text("the name", name) }?).filter(|name| !name.trim().is_empty());
        let name = names::intern(JE_PROF_NAME_FRAME, name.unwrap_or("[unnamed]"), "", 0);
        push_entry(name, anchor.addr())
    })
}

#[cfg_attr(feature = "preload", unsafe(no_mangle))]
extern "C" fn je_prof_pop_entry() -> c_int {
    call(pop_entry)
}
