//! The collector: one process that keeps the profile of a whole tree, and delivers it.
//!
//! Its first line on standard output is `ready TICKET [ADDRESS]` or `error MESSAGE`. If `jeheap run`
//! started it, the end of standard input asks for a report: a line with the number of processes
//! that still run and the profile's length, and then the profile as pprof. A byte there asks for one
//! without source lines.
//!
//! For `jeheap attach`, a line on standard input comes first, with a path to the ring of the process
//! that [`ATTACH_VARIABLE`] names, and those numbers of its [`Size`] before that are known.
//! The answer is `attached` or `error MESSAGE`. Such a collector
//! sends the answer to `why` after its report, if it has one, and exits, which ends the sampling.

mod census;
mod heap_text;
mod image;
mod missed;
mod names;
mod perf_map;
mod records;
mod source;
mod subject;
mod symbols;
mod tree;
mod unseen;

use std::error::Error;
use std::fs::File;
use std::io::{self, BufRead, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{env, thread};

use jemalloc_prof::Names;
use jemalloc_prof::internal::report::{Output, Settings, set_subject};
use jemalloc_prof::jemalloc_profile::View;
use jemalloc_prof::jemalloc_profile::internal::query::Query;
use jemalloc_prof::jemalloc_profile::internal::report::printable;
use jemalloc_prof::jemalloc_profile::internal::views::WHY;
use jemalloc_prof::jemalloc_profile::internal::why::Size;
use jemalloc_sys_fork::GUEST;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::channel::ring::Ring;
use crate::channel::{ATTACH_VARIABLE, Listener, ROOT_VARIABLE};
use subject::Collector;
use tree::Running;

/// The rings are read this often. Each time wakes the collector, perhaps on the program's core.
const POLL: Duration = Duration::from_millis(50);
/// And this often while they get more than one event in `BUSY_GAP`.
const BUSY_POLL: Duration = Duration::from_millis(2);
const BUSY_GAP: Duration = Duration::from_micros(100);
/// How often to look for a program that waits at its exit.
const EXIT_POLL: Duration = Duration::from_millis(5);
/// The output file is brought up to date this often.
const OUTPUT_PERIOD: Duration = Duration::from_millis(500);
/// Missed frees are looked for this often, or less often if that would take over a tenth of the time.
const SWEEP_PERIOD: Duration = Duration::from_millis(200);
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
    match start(root) {
        Ok((collector, output, ready)) => {
            let _ = writeln!(report, "ready {ready}");
            let _ = env::set_current_dir("/");
            if let Some(pid) = pid_in(ATTACH_VARIABLE).filter(|_| root.is_none()) {
                if let Err(error) = attach(collector, pid, &mut input) {
                    let _ = writeln!(report, "error {}", printable(&error.to_string()));
                    return 1;
                }
                let _ = writeln!(report, "attached");
            }
            run(
                collector,
                &output,
                root.is_none().then_some((input, report)),
            );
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
fn start(root: Option<u32>) -> Result<(&'static Collector, Output, String), Box<dyn Error>> {
    let settings = Settings::from_env()?;
    let mut listener = Listener::bind()?;
    listener.ticket.rate = settings.rate.map_or(0, |rate| rate.bytes());
    listener.ticket.waiter = root.filter(|_| settings.output.path.is_some()).unwrap_or(0);
    let mut ready = listener.ticket.to_string();

    let collector = &*Box::leak(Box::new(Collector::new(
        listener,
        root,
        &settings.output.query,
    )));
    set_subject(collector);
    settings.set_labels();
    settings.output.write(Names::Functions)?;
    let running = settings.deliver()?;
    ready.extend(running.address.map(|address| format!(" {address}")));
    let _ = collector.workers.set(running.workers);
    thread::Builder::new().spawn(move || {
        // A program is often at its busiest when it starts.
        let (started, mut pause) = (Instant::now(), BUSY_POLL);
        loop {
            let events = collector.tree().poll() as u128;
            let is_busy = BUSY_GAP.as_micros() * events > pause.as_micros();
            pause = if is_busy || started.elapsed() < POLL {
                BUSY_POLL
            } else {
                POLL
            };
            thread::sleep(pause);
        }
    })?;
    Ok((collector, settings.output, ready))
}

/// The answer to `why`, as pprof.
fn detailed(names: Names) -> Option<Vec<u8>> {
    let (path, query) = (None, Query::new(&WHY));
    Output { path, query }.render(names).ok()
}

/// Keeps the output file fresh until the tree has ended. `jeheap` is the channel to `jeheap run`.
fn run(collector: &Collector, output: &Output, jeheap: Option<(File, File)>) {
    /// The names that the report is to have, once it has been asked for.
    static REPORT: OnceLock<Names> = OnceLock::new();
    let is_awaited = jeheap.is_none() && output.path.is_some();
    let mut report = jeheap.map(|(mut input, report)| {
        let this = thread::current();
        thread::spawn(move || {
            let _ = REPORT.set(match input.read(&mut [0]) {
                Ok(1) => Names::Functions,
                _ => Names::Lines,
            });
            this.unpark();
        });
        report
    });
    // The version of the book that the file holds, and whether it has lines.
    let mut written: Option<(u64, bool)> = None;
    let (mut written_at, mut last_alive) = (Instant::now(), Instant::now());
    let (is_attached, mut next_sweep) = (collector.tree().is_attached, Instant::now());
    while report.is_some() || !is_attached && last_alive.elapsed() < LINGER {
        let now = Instant::now();
        if now > next_sweep {
            collector.sweep();
            next_sweep = now + SWEEP_PERIOD.max(10 * now.elapsed());
        }
        // Only a program that exits waits for this loop, and `jeheap`, whose request ends the wait.
        thread::park_timeout(if is_awaited { EXIT_POLL } else { POLL * 2 });
        let reports = report.is_some() && REPORT.get().is_some();
        let (Running { running, unborn }, flushes, version) = {
            let mut tree = collector.tree();
            let flushes = tree.wants_flush();
            if reports || flushes {
                tree.poll();
            }
            // This differs whenever the file's profile would.
            let version = match output.query.spec.view {
                View::Peak => tree.book.peak().generation,
                _ => tree.book.changes(),
            };
            (tree.running(), flushes, version)
        };
        let is_final = reports || flushes || running + unborn == 0 && report.is_none();
        // Reading lines can take seconds, which is too long to repeat.
        let names = if is_final {
            *REPORT.get().unwrap_or(&Names::Lines)
        } else {
            Names::Functions
        };
        let is_stale =
            written.is_none_or(|(known, was_final)| known != version || is_final && !was_final);
        let mut profile = None;
        if is_stale && (is_final || written_at.elapsed() >= OUTPUT_PERIOD) {
            written_at = Instant::now();
            let outcome = output.write(names);
            collector.tree().output_error = outcome.as_ref().err().map(ToString::to_string);
            written = (outcome.is_ok() || is_final).then_some((version, is_final));
            profile = outcome.ok().flatten();
        }
        if flushes {
            collector.tree().flushed();
        }
        if let Some(mut report) = report.take_if(|_| reports) {
            let _ = match profile.map_or_else(|| output.render(names), Ok) {
                Ok(profile) => {
                    let detailed = (is_attached && running > 0).then(|| detailed(names));
                    writeln!(report, "{running} {}", profile.len())
                        .and_then(|()| report.write_all(&profile))
                        .and_then(|()| report.write_all(&detailed.flatten().unwrap_or_default()))
                }
                Err(error) => writeln!(report, "error {error}"),
            };
        }
        if running + unborn > 0 {
            last_alive = Instant::now();
        }
    }
}
