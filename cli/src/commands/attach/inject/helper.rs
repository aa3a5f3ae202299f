//! The process that traces the target.
//!
//! A thread restores itself if its tracer dies, but not as exactly as the tracer would: see
//! `Loan::give_back`. So the tracer is a child in a session of its own, which Ctrl-C, Ctrl-Z and a
//! SIGKILL for `jeheap` all miss. It answers with one line, `ring DESCRIPTOR MICROSECONDS` or
//! `error MESSAGE`, and keeps the ring open until `jeheap` hangs up.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use jemalloc_profile::internal::report::printable;

use super::Injection;
use super::tracee::Tracee;
use crate::failure::{Failure, Result};

/// The ring of a process that has begun to sample.
pub struct Ring {
    /// Where it can be opened, until this is dropped.
    pub path: String,
    /// For how long the process's threads were held, in all.
    pub held_for: Duration,
    _helper: Helper,
}

struct Helper {
    pid: libc::pid_t,
    channel: UnixStream,
}

impl Drop for Helper {
    fn drop(&mut self) {
        let _ = self.channel.shutdown(std::net::Shutdown::Both);
        // SAFETY: the call collects our own child, and writes nothing.
        unsafe { libc::waitpid(self.pid, std::ptr::null_mut(), 0) };
    }
}

impl Injection<'_> {
    /// Starts sampling at this rate in bytes, or the default for 0. `jeheap` must have one thread.
    pub fn start(&self, rate: u64) -> Result<Ring> {
        let failed = |error| self.target.refusal(format_args!("cannot fork: {error}"));
        let (channel, theirs) = UnixStream::pair().map_err(failed)?;
        // SAFETY: with one thread, the child may do all that its parent may.
        let pid = unsafe { libc::fork() };
        if pid == 0 {
            drop(channel);
            let work = std::panic::AssertUnwindSafe(|| self.help(rate, &theirs));
            let _ = std::panic::catch_unwind(work);
            // SAFETY: the child ends without running any more of its parent's code.
            unsafe { libc::_exit(0) };
        }
        if pid < 0 {
            return Err(failed(io::Error::last_os_error()));
        }
        drop(theirs);
        let (helper, mut line) = (Helper { pid, channel }, String::new());
        let _ = BufReader::new(&helper.channel).read_line(&mut line);
        if let Some(message) = line.strip_prefix("error ") {
            return Err(Failure::Failed(message.trim_end().to_owned()));
        }
        let mut numbers = line.split_whitespace().filter_map(|word| word.parse().ok());
        let Some((descriptor, microseconds)) = numbers.next().zip(numbers.next()) else {
            return Err(self.target.refusal("our helper was killed; try again"));
        };
        Ok(Ring {
            path: format!("/proc/{pid}/fd/{descriptor}"),
            held_for: Duration::from_micros(microseconds),
            _helper: helper,
        })
    }

    fn help(&self, rate: u64, mut channel: &UnixStream) {
        // SAFETY: zeros are a valid set, and the calls change only this process's own settings.
        unsafe {
            let mut all = std::mem::zeroed();
            libc::sigfillset(&mut all);
            libc::sigprocmask(libc::SIG_SETMASK, &all, std::ptr::null_mut());
            libc::setsid();
            libc::prctl(libc::PR_SET_NAME, c"heap-injector".as_ptr());
            // A thread waits for each of our steps, so on a busy machine we go first, if we may.
            libc::sched_setscheduler(
                0,
                libc::SCHED_FIFO,
                &libc::sched_param { sched_priority: 1 },
            );
        }
        Tracee::prepare_tracer();
        let is_abandoned = || {
            let mut watched = libc::pollfd {
                fd: channel.as_raw_fd(),
                events: libc::POLLIN,
                revents: 0,
            };
            // SAFETY: the call is given one such structure. Only a hang-up makes the socket readable.
            unsafe { libc::poll(&mut watched, 1, 0) > 0 }
        };
        match self.perform(rate, &is_abandoned) {
            Ok((ring, held_for)) => {
                let line = format!("ring {} {}\n", ring.as_raw_fd(), held_for.as_micros());
                let _ = channel.write_all(line.as_bytes());
                let _ = channel.read(&mut [0]);
            }
            Err(failure) => _ = writeln!(channel, "error {}", printable(&failure.to_string())),
        }
    }
}
