//! Tells a signal to `jeheap` alone from one to its process group.

use std::ffi::{c_char, c_int};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::time::Duration;

use super::inheritance::descriptors;

/// This process's `argv`.
pub static ARGUMENTS: AtomicPtr<*mut c_char> = AtomicPtr::new(ptr::null_mut());

/// An idle process in our process group, which tells whether a signal was sent to the whole group.
///
/// The command has such a signal already, and many programs take a second one as "stop at once".
/// Giving the command a group of its own would take the terminal from the rest of a pipeline.
pub struct Witness(UnixStream);

impl Witness {
    /// Signals must be blocked by now.
    pub fn start() -> io::Result<Self> {
        let (ours, mut theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(Duration::from_secs(1)))?;
        let mut others = descriptors();
        others.retain(|&it| it != theirs.as_raw_fd());
        // SAFETY: the child makes only system calls, and never returns, so nothing uses what it closes. It overwrites the text of
        // its own copy of the arguments, which nothing reads any more.
        unsafe {
            match libc::fork() {
                0 => drop(ours),
                -1 => return Err(io::Error::last_os_error()),
                _ => return Ok(Self(ours)),
            }
            (0..3)
                .chain(others.iter().copied())
                .for_each(|it| _ = libc::close(it));
            // `pkill jeheap` must not find it, or its signal would seem to be the group's.
            libc::prctl(libc::PR_SET_NAME, c"signal-witness".as_ptr());
            let mut argument = ARGUMENTS.load(Ordering::Relaxed);
            while !argument.is_null() && !(*argument).is_null() {
                (*argument).write_bytes(0, libc::strlen(*argument));
                argument = argument.add(1);
            }
            let (mut asked, mut set) = ([0], std::mem::zeroed());
            while theirs.read_exact(&mut asked).is_ok() {
                libc::sigemptyset(&mut set);
                libc::sigaddset(&mut set, asked[0].into());
                let pending = libc::sigtimedwait(&set, ptr::null_mut(), &libc::timespec::default());
                let _ = theirs.write(&[pending as u8]);
            }
            libc::_exit(0)
        }
    }

    /// The kernel signals a group's newest members first, so the witness has it before we do.
    pub fn also_got(&mut self, signal: c_int) -> bool {
        let mut answer = [0];
        let asked =
            (self.0.write_all(&[signal as u8])).and_then(|()| self.0.read_exact(&mut answer));
        asked.is_ok() && answer[0] == signal as u8
    }
}
