//! How much memory a run's file tells of, kept beside its contents, which may have any format.

use std::fs::File;
use std::path::Path;

#[cfg(target_os = "linux")]
const ATTRIBUTE: &std::ffi::CStr = c"user.jemalloc-prof.bytes";

/// Not every file system can keep it.
#[cfg(target_os = "linux")]
pub fn set(file: &File, bytes: u64) {
    let (file, text) = (std::os::fd::AsRawFd::as_raw_fd(file), bytes.to_string());
    // SAFETY: the call only reads the name and the text.
    unsafe {
        libc::fsetxattr(
            file,
            ATTRIBUTE.as_ptr(),
            text.as_ptr().cast(),
            text.len(),
            0,
        )
    };
}

#[cfg(target_os = "linux")]
pub fn get(path: &Path) -> Option<u64> {
    let path = std::ffi::CString::new(path.as_os_str().as_encoded_bytes()).ok()?;
    let mut text = [0u8; 20];
    // SAFETY: the call reads the two names, and writes no more than the array holds.
    let len = unsafe {
        libc::getxattr(
            path.as_ptr(),
            ATTRIBUTE.as_ptr(),
            text.as_mut_ptr().cast(),
            text.len(),
        )
    };
    str::from_utf8(&text[..len.try_into().ok()?])
        .ok()?
        .parse()
        .ok()
}

#[cfg(not(target_os = "linux"))]
pub fn set(_: &File, _: u64) {}

#[cfg(not(target_os = "linux"))]
pub fn get(_: &Path) -> Option<u64> {
    None
}
