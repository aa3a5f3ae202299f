//! Starts a collector from the first process of a tree, unseen by that process.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io::{self, BufRead, BufReader};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;
use std::{env, process, ptr};

use crate::channel::{ROOT_VARIABLE, TICKET_VARIABLE, Ticket};
use crate::seccomp::{in_hidden_child, reap};

/// `jeheap run` sets this where it has chosen our jemalloc for the sake of the first program alone.
const NEXT_VARIABLE: &str = "JEMALLOC_PROF_NEXT";
const START_WAIT: Duration = Duration::from_secs(20);

unsafe extern "C" {
    static mut environ: *mut *mut c_char;
    /// A function of the loader's that no sanitizer intercepts.
    fn _dl_mcount();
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
pub fn collector(claim: Option<UnixListener>) -> Result<(Ticket, Option<String>), String> {
    let mut answer = String::new();
    let ask = || {
        let (ours, theirs) = UnixStream::pair()?;
        spawn(claim, theirs)?;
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

/// Has the loader run this library as a program, with `claim` and `output` as its standard input
/// and output.
///
/// The collector is a grandchild, so that the program has no child to find. The one in between is
/// hidden, and stays only where its orphan would be handed to the program.
fn spawn(claim: Option<UnixListener>, output: UnixStream) -> io::Result<()> {
    let loader = file_of(_dl_mcount as *const c_void)?;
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

    // The claim was opened first, so it cannot have the number that the output is to get and vice versa.
    let streams = [
        claim.as_ref().map(AsRawFd::as_raw_fd),
        Some(output.as_raw_fd()),
    ];
    // SAFETY: the `clone` is a fork that runs no handlers. The children make only system calls, on
    // values that were prepared above.
    unsafe {
        let mut is_subreaper: c_int = 0;
        libc::prctl(libc::PR_GET_CHILD_SUBREAPER, &mut is_subreaper);
        let adopts_orphans = is_subreaper != 0 || process::id() == 1;
        let child = in_hidden_child(|| {
            libc::setsid();
            if libc::syscall(
                libc::SYS_clone,
                libc::c_long::from(libc::SIGCHLD),
                0,
                0,
                0,
                0,
            ) == 0
            {
                for (to, from) in (0..).zip(streams) {
                    if let Some(from) = from {
                        libc::dup2(from, to);
                        libc::fcntl(to, libc::F_SETFD, 0);
                    }
                }
                libc::execve(loader.as_ptr(), arguments.as_ptr(), environment.as_ptr());
            } else if adopts_orphans {
                crate::collector::close_from(0);
                libc::prctl(libc::PR_SET_NAME, c"jemalloc-prof".as_ptr());
                libc::wait(ptr::null_mut());
            }
        });
        if child < 0 {
            return Err(io::Error::last_os_error());
        } else if !adopts_orphans {
            reap(child);
        }
    }
    Ok(())
}

/// Makes `ticket` the value of [`TICKET_VARIABLE`] for all that this process runs, and empties the
/// variables that only the collector needed, of which some hold secrets.
///
/// The ticket takes the place of one of our other variables. So the array does not move, and a
/// program that passes on its original `envp` passes the ticket on too. `setenv` would not do: some
/// shells have their own, which must not run before their `main`.
pub fn hand_down(ticket: &str) {
    let mut ticket = Some(format!("{TICKET_VARIABLE}={ticket}"));
    let names = ["TREE", "TOKEN", "SERVE", "OUTPUT", "WATCH", "PUSH"];
    for start in names.map(|name| format!("JEMALLOC_PROF_{name}=")) {
        replace_entries(start.as_bytes(), || {
            ticket.take().unwrap_or(start.clone()).into()
        });
    }
    // A bad value of any other variable has been refused.
    if let Some(ticket) = ticket {
        replace_entries(b"JEMALLOC_PROF_", || ticket.clone().into());
    }
}

/// Has the programs that this one runs load the library that [`NEXT_VARIABLE`] names, if it is set,
/// in place of this one.
pub fn hand_down_library() -> Option<()> {
    let (next, preload) = (env::var_os(NEXT_VARIABLE)?, env::var_os("LD_PRELOAD")?);
    let own = file_of(spawn as *const c_void).ok()?;
    let others = preload.as_bytes().strip_prefix(own.to_bytes())?;
    let start = b"LD_PRELOAD=";
    replace_entries(start, || [start, next.as_bytes(), others].concat());
    Some(())
}

/// Replaces the entries of the environment that begin so. It must be called before `main`.
fn replace_entries(start: &[u8], mut entry: impl FnMut() -> Vec<u8>) {
    // SAFETY: `environ` is null, or an array of C strings that ends in null. This runs before
    // `main`, and changes pointers to those of strings which are never freed.
    unsafe {
        let mut place = environ;
        while !place.is_null() && !(*place).is_null() {
            if CStr::from_ptr(*place).to_bytes().starts_with(start)
                && let Ok(entry) = CString::new(entry())
            {
                place.write(entry.into_raw());
            }
            place = place.add(1);
        }
    }
}
