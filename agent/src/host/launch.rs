//! Starts a collector from the first process of a tree, unseen by that process.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io::{self, BufRead, BufReader};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{env, process, ptr};

use crate::channel::{ROOT_VARIABLE, TICKET_VARIABLE, Ticket};

/// `jeheap run` sets this where it has chosen our jemalloc for the sake of the first program alone.
const NEXT_VARIABLE: &str = "JEMALLOC_PROF_NEXT";
const START_WAIT: Duration = Duration::from_secs(20);

unsafe extern "C" {
    static mut environ: *mut *mut c_char;
    fn __tls_get_addr();
}

/// The path of the loaded file that holds `function`.
pub fn file_of(function: *const c_void) -> io::Result<&'static CStr> {
    let mut module = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: on success the structure is filled, with a path that lasts while the file is loaded.
    unsafe {
        match libc::dladdr(function, module.as_mut_ptr()) {
            0 => Err(io::ErrorKind::NotFound.into()),
            _ => Ok(CStr::from_ptr(module.assume_init().dli_fname)),
        }
    }
}

/// Starts the collector, and returns its ticket and the address that it serves on, if any.
pub fn collector() -> Result<(Ticket, Option<String>), String> {
    let mut answer = String::new();
    let mut ask = || {
        let (ours, theirs) = UnixStream::pair()?;
        spawn(theirs)?;
        ours.set_read_timeout(Some(START_WAIT))?;
        BufReader::new(ours).read_line(&mut answer)
    };
    ask().map_err(|error| format!("cannot start the collector: {error}"))?;
    if let Some(message) = answer.strip_prefix("error ") {
        return Err(message.trim_end().to_owned());
    }
    let mut words = answer.split_whitespace().skip(1);
    let ticket = words.next().and_then(Ticket::parse);
    let ticket =
        ticket.ok_or("the collector ended at once; may this process run other programs?")?;
    Ok((ticket, words.next().map(str::to_owned)))
}

/// Has the loader run this library as a program, with `output` as its standard output.
///
/// The collector is a grandchild, so that the program has no child to find. The one in between
/// sends no SIGCHLD and is hidden from a plain `wait`. It stays only where its orphan would be
/// handed to the program.
fn spawn(output: UnixStream) -> io::Result<()> {
    let loader = file_of(__tls_get_addr as *const c_void)?;
    let library = file_of(spawn as *const c_void)?;
    let kept = env::vars_os().filter(|(name, _)| {
        !["LD_PRELOAD", "LD_AUDIT", "MALLOC_CONF"]
            .iter()
            .any(|dropped| name == dropped)
    });
    let entries = kept.map(|(name, value)| [name.as_bytes(), value.as_bytes()].join(&b'='));
    let own = [
        format!("{ROOT_VARIABLE}={}", process::id()),
        "MALLOC_CONF=prof_active:false".into(),
    ];
    let entries = own.map(String::into_bytes).into_iter().chain(entries);
    let entries = entries.map(CString::new).collect::<Result<Vec<_>, _>>()?;
    let entries = entries.iter().map(|entry| entry.as_ptr());
    let environment: Vec<_> = entries.chain([ptr::null()]).collect();
    // The loader must find its own libc, which need not be the system's.
    let libc = file_of(libc::gnu_get_libc_version as *const c_void)?.to_bytes();
    let folder = CString::new(&libc[..libc.iter().rposition(|&byte| byte == b'/').unwrap_or(0)])?;
    let words = [c"jemalloc-prof", c"--library-path", &folder, library];
    let arguments: Vec<_> = (words.map(CStr::as_ptr).into_iter().chain([ptr::null()])).collect();

    // SAFETY: each `clone` is a fork that runs no handlers. The children make only system calls,
    // on values that were prepared above, and never return. Both signal sets are filled before use.
    unsafe {
        let mut is_subreaper: c_int = 0;
        libc::prctl(libc::PR_GET_CHILD_SUBREAPER, &mut is_subreaper);
        let adopts_orphans = is_subreaper != 0 || process::id() == 1;
        let fork = |signal: c_int| {
            libc::syscall(libc::SYS_clone, libc::c_long::from(signal), 0, 0, 0, 0) as libc::pid_t
        };
        let (mut all, mut mask) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), mask.as_mut_ptr());
        let child = fork(0);
        if child == 0 {
            libc::setsid();
            if fork(libc::SIGCHLD) == 0 {
                libc::dup2(output.as_raw_fd(), 1);
                libc::fcntl(1, libc::F_SETFD, 0);
                libc::execve(loader.as_ptr(), arguments.as_ptr(), environment.as_ptr());
            } else if adopts_orphans {
                crate::collector::close_from(0);
                libc::prctl(libc::PR_SET_NAME, c"jemalloc-prof".as_ptr());
                libc::wait(ptr::null_mut());
            }
            libc::_exit(0);
        }
        let error = io::Error::last_os_error();
        if child > 0 && !adopts_orphans {
            libc::waitpid(child, ptr::null_mut(), libc::__WCLONE);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, mask.as_ptr(), ptr::null_mut());
        if child < 0 { Err(error) } else { Ok(()) }
    }
}

/// Makes `ticket` the value of [`TICKET_VARIABLE`] for all that this process runs.
///
/// It takes the place of one of our other variables, which only the collector needed. So the array
/// does not move, and a program that passes on its original `envp` passes the ticket on too.
/// `setenv` would not do: some shells have their own, which must not run before their `main`.
pub fn hand_down(ticket: &str) {
    replace_entry(
        b"JEMALLOC_PROF_",
        format!("{TICKET_VARIABLE}={ticket}").into(),
    );
}

/// Has the programs that this one runs load the library that [`NEXT_VARIABLE`] names, if it is set,
/// in place of this one.
pub fn hand_down_library() -> Option<()> {
    let (next, preload) = (env::var_os(NEXT_VARIABLE)?, env::var_os("LD_PRELOAD")?);
    let own = file_of(spawn as *const c_void).ok()?;
    let others = preload.as_bytes().strip_prefix(own.to_bytes())?;
    replace_entry(
        b"LD_PRELOAD=",
        [b"LD_PRELOAD=", next.as_bytes(), others].concat(),
    );
    Some(())
}

/// Replaces the first entry of the environment that begins so. It must be called before `main`.
fn replace_entry(start: &[u8], entry: Vec<u8>) {
    let Ok(entry) = CString::new(entry) else {
        return;
    };
    // SAFETY: `environ` is null, or an array of C strings that ends in null. This runs before
    // `main`, and changes one pointer to that of a string which is never freed.
    unsafe {
        let mut place = environ;
        while !place.is_null() && !(*place).is_null() {
            if CStr::from_ptr(*place).to_bytes().starts_with(start) {
                return place.write(entry.into_raw());
            }
            place = place.add(1);
        }
    }
}
