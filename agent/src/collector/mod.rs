//! The collector: one process that keeps the profile of a whole tree, and delivers it.
//!
//! Its first line on standard output is `ready TICKET [ADDRESS]` or `error MESSAGE`, or `unsafe MESSAGE`
//! if the agent would get a command killed. If `jeheap run` started it, the end of standard input
//! asks for a report: a line with the number of processes that still run, the profile's length and
//! the output file's stamp, and then the profile as pprof. So does a line there, of `lines` or `functions`
//! for the names that it is to have, and the kernel's figure for the command's peak RSS, or 0.
//!
//! For `jeheap attach`, a line on standard input comes first, with a path to the ring of the process
//! that [`ATTACH_VARIABLE`] names, and those numbers of its [`Size`] before that are known.
//! The answer is `attached` or `error MESSAGE`. Such a collector
//! sends the answer to `why` after its report, if it has one, and exits, which ends the sampling.

mod census;
mod door;
mod heap_text;
mod history;
mod image;
mod keeper;
mod mapped;
mod missed;
mod names;
mod odd_code;
mod perf_map;
mod records;
mod source;
mod stacks;
mod subject;
mod summit;
mod symbols;
mod tree;
mod unseen;

use std::error::Error;
use std::fs::File;
use std::io::{self, BufRead, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::time::{Duration, Instant};
use std::{env, thread};

use jemalloc_prof::internal::report::{Settings, set_subject};
use jemalloc_prof::jemalloc_profile::internal::report::printable;
use jemalloc_prof::jemalloc_profile::internal::why::Size;
use jemalloc_sys_fork::GUEST;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::channel::ring::Ring;
use crate::channel::{ATTACH_VARIABLE, Listener, ROOT_VARIABLE};
use crate::seccomp;
use keeper::Keeper;
use subject::Collector;

/// The rings are read this often. Each time wakes the collector, perhaps on the program's core.
const POLL: Duration = Duration::from_millis(50);
/// And this often while they get more than one event in `BUSY_GAP`.
const BUSY_POLL: Duration = Duration::from_millis(2);
const BUSY_GAP: Duration = Duration::from_micros(100);
/// How long to wait once all processes have ended: one from `posix_spawn` may still be loading.
const LINGER: Duration = Duration::from_millis(300);

/// Closes every descriptor from `first` on. It makes only system calls.
pub fn close_from(first: libc::c_int) {
    // SAFETY: this is called only before anything of ours owns a descriptor that it needs.
    unsafe {
        if libc::syscall(libc::SYS_close_range, first, u32::MAX, 0) != 0 {
            (first..4096).for_each(|descriptor| _ = libc::close(descriptor));
        }
    }
}

/// `link/entry.c` calls this when the library is run as a program.
#[cfg_attr(feature = "preload", unsafe(no_mangle))]
extern "C" fn jemalloc_prof_collect() -> libc::c_int {
    crate::host::stand_aside();
    close_from(3);
    let Ok((mut input, mut report)) = detach() else {
        return 1;
    };
    let pid_in = |variable| env::var(variable).ok().and_then(|pid| pid.parse().ok());
    let root = pid_in(ROOT_VARIABLE);
    let attached = pid_in(ATTACH_VARIABLE).filter(|_| root.is_none());
    if let Some(Err(message)) = root.or(attached).is_none().then(seccomp::rehearse) {
        let _ = writeln!(report, "unsafe {message}");
        return 1;
    }
    match start(root, &input) {
        Ok((collector, keeper, ready)) => {
            let _ = writeln!(report, "ready {ready}");
            let _ = env::set_current_dir("/");
            if let Some(pid) = attached {
                if let Err(error) = attach(collector, pid, &mut input) {
                    let _ = writeln!(report, "error {}", printable(&error.to_string()));
                    return 1;
                }
                let _ = writeln!(report, "attached");
            }
            keeper.run(root.is_none().then_some((input, report)));
            0
        }
        Err(error) => {
            let _ = writeln!(report, "error {}", printable(&error.to_string()));
            1
        }
    }
}

/// Lets go of the terminal and of the standard streams, and returns the input and the output.
/// A pipe that the collector held open would keep its reader waiting.
fn detach() -> io::Result<(File, File)> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    let keep = |stream: std::os::fd::BorrowedFd<'_>| stream.try_clone_to_owned().map(File::from);
    let streams = (keep(io::stdin().as_fd())?, keep(io::stdout().as_fd())?);
    // SAFETY: the streams are replaced, not closed, and the signal set is filled before use.
    unsafe {
        (0..3).for_each(|stream| _ = libc::dup2(null.as_raw_fd(), stream));
        libc::setsid();
        libc::prctl(libc::PR_SET_NAME, c"jemalloc-prof".as_ptr());
        // A supervisor may signal the whole cgroup, and the collector has to outlive the rest.
        let mut all = std::mem::MaybeUninit::uninit();
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), std::ptr::null_mut());
    }
    if null.as_raw_fd() < 3 {
        std::mem::forget(null);
    }
    for resource in [Resource::Nofile, Resource::As] {
        let maximum = getrlimit(resource).maximum;
        let _ = setrlimit(
            resource,
            Rlimit {
                current: maximum,
                maximum,
            },
        );
    }
    // glibc reserves 64 MiB of address space for each further arena.
    if GUEST && getrlimit(Resource::As).current.is_some() {
        // SAFETY: the call only changes a setting.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
    Ok(streams)
}

/// Takes the ring of a running process, at the path that `jeheap attach` sends.
fn attach(collector: &Collector, pid: u32, input: &mut File) -> io::Result<()> {
    let mut line = String::new();
    // One byte at a time, since what follows is for another reader.
    io::BufReader::with_capacity(1, input).read_line(&mut line)?;
    let mut words = line.split_whitespace();
    let path = words.next().unwrap_or_default();
    let file = File::options().read(true).write(true).open(path)?.into();
    let mut number = || words.next()?.parse().ok();
    let before = number().map(|anonymous| Size {
        anonymous,
        objects: number(),
    });
    let held = Box::leak(Box::new(Ring::map(&file)?));
    // SAFETY: the ring is new, and this mapping of it is never removed.
    unsafe { held.reader().hold() };
    let mut tree = collector.tree();
    tree.attach(Ring::map(&file)?, pid);
    tree.before = before;
    tree.poll();
    Ok(())
}

/// Starts all that the settings ask for. Returns the rest of the `ready` line last.
///
/// `input` is the claim on the settings, if `root` has got that.
fn start(
    root: Option<u32>,
    input: &File,
) -> Result<(&'static Collector, Keeper, String), Box<dyn Error>> {
    let settings = Settings::from_env()?;
    let mut listener = Listener::bind()?;
    listener.ticket.rate = settings.rate.map_or(0, |rate| rate.bytes());
    let for_visitors = listener.ticket.to_string();
    listener.ticket.waiter = root.filter(|_| settings.output.path.is_some()).unwrap_or(0);
    let mut ready = listener.ticket.to_string();

    let collector = &*Box::leak(Box::new(Collector::new(
        listener,
        root,
        &settings.output.query,
    )));
    set_subject(collector);
    settings.set_labels();
    let mut file = settings.output.prepare()?;
    let _ = collector.workers.set(settings.start_workers()?);
    let server = settings.serve()?;
    let address = server.as_ref().map(|server| server.address);
    ready.extend(address.map(|address| format!(" {address}")));
    door::hold_port(server);
    if let Some(root) = root {
        let name = |address: SocketAddr| address.as_abstract_name().map(<[u8]>::to_vec);
        let given = UnixListener::from(OwnedFd::from(input.try_clone()?));
        let wanted = settings.claim(None).and_then(name);
        let is_claim = wanted.is_some() && given.local_addr().ok().and_then(name) == wanted;
        // Where the system has chosen the port, a process that names it means this collector too.
        let chosen = address
            .filter(|_| settings.serves_on_any_port())
            .and_then(|it| settings.claim(Some(it)));
        let chosen = chosen.and_then(|address| UnixListener::bind_addr(&address).ok());
        for claim in is_claim.then_some(given).into_iter().chain(chosen) {
            door::hold_claim(claim, collector, for_visitors.clone(), root)?;
        }
    }
    thread::Builder::new().spawn(|| drain(collector))?;
    if root.is_none() || file.is_some() {
        thread::Builder::new().spawn(|| collector.follow_peak())?;
    }
    // This run has begun already. One of `jeheap`'s begins when its first process joins.
    if let Some(file) = file.as_mut().filter(|_| root.is_some()) {
        file.begin()?;
    }
    Ok((
        collector,
        Keeper::new(collector, settings.output, file),
        ready,
    ))
}

/// Reads the rings for as long as the process lasts.
fn drain(collector: &Collector) {
    // A program is often at its busiest when it starts.
    let (started, mut pause, mut last_alive) = (Instant::now(), BUSY_POLL, Instant::now());
    loop {
        let mut tree = collector.tree();
        let events = tree.poll() as u128;
        if tree.joined() == 0 || !tree.running().is_none() {
            last_alive = Instant::now();
        }
        drop(tree);
        if last_alive.elapsed() > LINGER {
            door::free_port();
        }
        let is_busy = BUSY_GAP.as_micros() * events > pause.as_micros();
        pause = if is_busy || started.elapsed() < POLL {
            BUSY_POLL
        } else {
            POLL
        };
        thread::sleep(pause);
    }
}
