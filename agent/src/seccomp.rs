//! Finds out whether a seccomp filter would kill this process for being profiled.

use std::ffi::c_long;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::procfs::read_proc;

/// An argument that is no descriptor, address, size or set of flags, so a call with it does nothing.
const NONE: c_long = -1;

/// What joining and sampling need beyond what the loader has: each call's name, its number, and its
/// first argument, by which a filter may decide. `docs/system-calls.md` has what they are for.
const CALLS: [(&str, c_long, c_long); 25] = [
    ("memfd_create", libc::SYS_memfd_create, NONE),
    ("ftruncate", libc::SYS_ftruncate, NONE),
    ("fcntl", libc::SYS_fcntl, NONE),
    ("fstat", libc::SYS_fstat, NONE),
    ("statx", libc::SYS_statx, NONE),
    ("socket", libc::SYS_socket, libc::AF_UNIX as c_long),
    ("socketpair", libc::SYS_socketpair, libc::AF_UNIX as c_long),
    ("bind", libc::SYS_bind, NONE),
    ("listen", libc::SYS_listen, NONE),
    ("connect", libc::SYS_connect, NONE),
    ("getsockopt", libc::SYS_getsockopt, NONE),
    ("setsockopt", libc::SYS_setsockopt, NONE),
    ("sendmsg", libc::SYS_sendmsg, NONE),
    ("sendto", libc::SYS_sendto, NONE),
    ("recvfrom", libc::SYS_recvfrom, NONE),
    ("geteuid", libc::SYS_geteuid, NONE),
    ("getppid", libc::SYS_getppid, NONE),
    ("gettid", libc::SYS_gettid, NONE),
    ("getcwd", libc::SYS_getcwd, NONE),
    ("getrandom", libc::SYS_getrandom, NONE),
    ("readlinkat", libc::SYS_readlinkat, NONE),
    ("madvise", libc::SYS_madvise, NONE),
    ("sched_yield", libc::SYS_sched_yield, NONE),
    ("process_vm_readv", libc::SYS_process_vm_readv, NONE),
    (
        "prctl",
        libc::SYS_prctl,
        libc::PR_GET_CHILD_SUBREAPER as c_long,
    ),
];

/// A number that rises with each seccomp filter of this process. It is read from a file, as the
/// loader has just read files: any other way to ask could be fatal.
pub fn confinement() -> u32 {
    let status = read_proc("/proc/self/status").unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let lines = status.lines().filter(|line| line.starts_with("Seccomp"));
    (lines.filter_map(|line| line.split_once(':')?.1.trim().parse::<u32>().ok())).sum()
}

/// Runs `work` in a copy of this process that sends no SIGCHLD and is hidden from a plain `wait`.
/// Returns its pid, or -1. The copy has all signals blocked, and no handler for `fork` has run.
///
/// # Safety
///
/// `work` may make only system calls, since other threads may have held locks.
pub unsafe fn in_hidden_child(work: impl FnOnce()) -> libc::pid_t {
    let (mut all, mut mask) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: the `clone` is a fork, whose child never returns. Both sets are filled before use.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), mask.as_mut_ptr());
        let child = libc::syscall(libc::SYS_clone, 0 as c_long, 0, 0, 0, 0);
        if child == 0 {
            work();
            libc::_exit(0);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, mask.as_ptr(), ptr::null_mut());
        child as libc::pid_t
    }
}

/// Waits for such a child, and returns its status.
pub fn reap(child: libc::pid_t) -> libc::c_int {
    let mut status = 0;
    // SAFETY: the call only writes the status.
    while unsafe { libc::waitpid(child, &mut status, libc::__WCLONE) } < 0
        && std::io::Error::last_os_error().kind() == std::io::ErrorKind::Interrupted
    {}
    status
}

/// A filter cannot be read from inside, so a child makes each call first. An error names the one
/// that killed it.
pub fn rehearse() -> Result<(), String> {
    if confinement() == 0 {
        return Ok(());
    }
    let (size, access) = (size_of::<AtomicUsize>(), libc::PROT_READ | libc::PROT_WRITE);
    let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
    // SAFETY: the page is new, zeros are a number, and it is unmapped after its last use. The child
    // makes only system calls, and none has a valid address to write to.
    let (status, last) = unsafe {
        let page = libc::mmap(ptr::null_mut(), size, access, flags, -1, 0);
        if page == libc::MAP_FAILED {
            return Ok(());
        }
        let progress = &*page.cast::<AtomicUsize>();
        progress.store(CALLS.len() - 1, Ordering::Relaxed);
        let child = in_hidden_child(|| {
            // Its death must leave no core dump. This call is the last of the table.
            libc::prctl(libc::PR_SET_DUMPABLE, 0 as c_long);
            for (at, (_, number, first)) in CALLS.into_iter().enumerate() {
                progress.store(at, Ordering::Relaxed);
                libc::syscall(number, first, NONE, NONE, NONE, NONE, NONE);
            }
        });
        let outcome = (
            (child > 0).then(|| reap(child)),
            progress.load(Ordering::Relaxed),
        );
        libc::munmap(page, size);
        outcome
    };
    match status.filter(|&it| libc::WIFSIGNALED(it) && libc::WTERMSIG(it) == libc::SIGSYS) {
        None => Ok(()),
        Some(_) => Err(format!(
            "a seccomp filter kills for the system call {}, which profiling needs; allow it",
            CALLS[last].0
        )),
    }
}
