//! Files that have no name until they are whole. Only Linux has them, on most file systems.

use std::fs::{File, OpenOptions};
use std::io;
use std::path::Path;

#[cfg(target_os = "linux")]
fn link_of(file: &File) -> String {
    format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file))
}

/// Makes one in `directory`, if it can be [named](name) later.
#[cfg(target_os = "linux")]
pub fn create(directory: &Path, options: &OpenOptions) -> Option<File> {
    use std::os::unix::fs::OpenOptionsExt;

    let mut options = options.clone();
    let file = options.custom_flags(libc::O_TMPFILE).open(directory).ok()?;
    Path::new(&link_of(&file)).exists().then_some(file)
}

#[cfg(target_os = "linux")]
pub fn name(file: &File, path: &Path) -> io::Result<()> {
    use std::ffi::CString;

    let from = CString::new(link_of(file))?;
    let to = CString::new(path.as_os_str().as_encoded_bytes())?;
    let (here, flags) = (libc::AT_FDCWD, libc::AT_SYMLINK_FOLLOW);
    // SAFETY: the call only reads the two strings.
    match unsafe { libc::linkat(here, from.as_ptr(), here, to.as_ptr(), flags) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(not(target_os = "linux"))]
pub fn create(_: &Path, _: &OpenOptions) -> Option<File> {
    None
}

#[cfg(not(target_os = "linux"))]
pub fn name(_: &File, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
