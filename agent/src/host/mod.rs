//! What runs in the program: joining the tree at start-up, and leaving it at exit.

mod allocator;
mod attach;
mod claim;
mod exit;
mod hook;
mod launch;
mod mappings;
mod samples;
mod sender;

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::panic::UnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, panic, process};

use jemalloc_prof::SampleRate;
use jemalloc_prof::internal::jemalloc::{Census, Unsampled, Visitor, flag, ready, visit};
use jemalloc_prof::internal::report::Settings;
use jemalloc_prof::jemalloc_profile::internal::report::printable;
use jemalloc_prof::jemalloc_profile::{GapKind, Mapping};
use jemalloc_sys_fork::{je_prof_sample_t, je_prof_stack_t};

use crate::channel::record::{Record, Start};
use crate::channel::{NO_TICKET, TICKET_VARIABLE, Ticket};
use crate::procfs::read_proc;
use crate::runtimes::{self, Moment};
use crate::seccomp;
use allocator::Allocator;
pub use allocator::stand_aside;
use claim::Role;
use hook::allocation_of;
use sender::Sender;

/// How long an exiting program waits for its output file.
const EXIT_WAIT: Duration = Duration::from_secs(5);

/// Or until the collector has shown no sign of life for this long.
const SILENCE: Duration = Duration::from_secs(1);

static HAS_JOINED: AtomicBool = AtomicBool::new(false);
static WAITS_AT_EXIT: AtomicBool = AtomicBool::new(false);

fn complain(message: &str) {
    let line = format!("jemalloc-prof: {}\n", printable(message));
    let _ = io::stderr().write_all(line.as_bytes());
}

/// Runs `work`, and leaves `errno` as it was. A fault of ours is printed, and does not end the program.
fn unnoticed<T>(work: impl FnOnce() -> T + UnwindSafe) -> Option<T> {
    // SAFETY: it is this thread's `errno`.
    let saved = unsafe { libc::__errno_location().read() };
    let outcome = panic::catch_unwind(work).ok();
    // SAFETY: likewise.
    unsafe { libc::__errno_location().write(saved) };
    outcome
}

pub extern "C" fn start() {
    unnoticed(|| {
        if attach::is_being_attached() {
            return attach::prepare();
        }
        // Such a program must not take orders from the environment of whoever runs it.
        // SAFETY: the call only reads a word from the kernel.
        if unsafe { libc::getauxval(libc::AT_SECURE) } != 0 {
            return allocator::stand_aside();
        }
        match allocator::install(Moment::BeforeMain) {
            Allocator::OffLimits => {}
            found => start_program(found),
        }
        // SAFETY: the call only clears this thread's message, which failed look-ups have left.
        unsafe { libc::dlerror() };
    });
}

fn start_program(found: Allocator) {
    launch::hand_down_library();
    match env::var(TICKET_VARIABLE) {
        Ok(ticket) => join_quietly(Ticket::parse(&ticket), found),
        // The variables are meant for the service: for its command, or the one that it asks.
        Err(_) if Settings::may_deliver() && runtimes::program_is("jeheap") => {}
        Err(_) => {
            // Even reading the settings makes system calls.
            let is_safe = Settings::may_deliver()
                .then(seccomp::rehearse)
                .unwrap_or(Ok(()));
            if let Err(message) = is_safe.clone().and_then(|()| start_tree(found)) {
                launch::hand_down(NO_TICKET);
                complain(&format!("{message}. The program runs on, unprofiled"));
            }
            if is_safe.is_err() {
                return allocator::set_sampling(false);
            }
        }
    }
    let is_unseen = matches!(found, Allocator::Unseen(_));
    let has_collector = HAS_JOINED.load(Ordering::Relaxed) || is_unseen && Sender::get().is_some();
    if has_collector && mappings::install(found) {
        mappings::turn_on();
    }
    if !is_unseen {
        start_sampling(HAS_JOINED.load(Ordering::Relaxed), Moment::BeforeMain);
    }
}

/// The tree's first process has said what is wrong, if anything is. The collector may also have
/// ended, and its silence is no business of this program's standard error.
fn join_quietly(ticket: Option<Ticket>, found: Allocator) {
    let ticket = ticket.filter(|ticket| !ticket.is_unsafe_here());
    let _ = ticket.map(|ticket| join(&ticket, found));
}

fn start_sampling(has_collector: bool, moment: Moment) {
    let sink: runtimes::Sink = |record| Sender::get().is_some_and(|sender| sender.send(record));
    if let Ok(_own) = Unsampled::enter() {
        runtimes::start(has_collector.then_some(sink), moment);
    }
    allocator::set_sampling(true);
}

fn start_tree(found: Allocator) -> Result<(), String> {
    let settings = Settings::from_env().map_err(|error| error.to_string())?;
    if !settings.delivers() {
        return match found {
            Allocator::Unseen(_) => Ok(()),
            _ => settings.apply().map_err(|error| error.to_string()),
        };
    }
    let (ticket, address) = match claim::role(settings.claim(None)) {
        Role::First(claim) => launch::collector(claim)?,
        Role::Join(ticket) => {
            launch::hand_down(&ticket.to_string());
            join_quietly(Some(ticket), found);
            return Ok(());
        }
        Role::StayOut => {
            launch::hand_down(NO_TICKET);
            return Ok(());
        }
    };
    launch::hand_down(&ticket.to_string());
    if let Some(address) = address.filter(|_| settings.serves_on_any_port()) {
        complain(&format!("serving on http://{address}/"));
    }
    if let Allocator::Unseen(cause) = found {
        complain(&format!("this program {}", cause.text()));
    }
    join(&ticket, found).map_err(|error| format!("cannot reach the collector: {error}"))
}

fn command_line() -> Vec<u8> {
    // `std` has not been told the arguments yet. Without `/proc` there is still the first.
    read_proc("/proc/self/cmdline").unwrap_or_else(|_| {
        unsafe extern "C" {
            static program_invocation_name: *const libc::c_char;
        }
        // SAFETY: glibc has set it to a C string before any constructor runs.
        unsafe { CStr::from_ptr(program_invocation_name) }
            .to_bytes_with_nul()
            .to_vec()
    })
}

/// Tells the collector what this process is, and what it has loaded.
fn introduce(sender: &'static Sender, found: Allocator, rate: u64) {
    let is_guest = matches!(found, Allocator::Glibc | Allocator::Library);
    let census = (is_guest || found == Allocator::Ours).then(Census::get);
    sender.send(&Record::Start(Start {
        command_line: command_line().into(),
        rate,
        is_glibc: found == Allocator::Glibc,
        is_guest,
        root: census.and_then(Result::ok).map_or(0, Census::root),
    }));
    sender.send_modules();
    if let Some(doubt) = allocator::doubt(found) {
        sender.note(GapKind::Unsampled, &doubt);
    }
    hook::follow_forks();
}

/// Tells the collector that this process has no ring, and so stays out.
fn excuse(ticket: &Ticket, error: &io::Error) {
    let line = command_line();
    let name = String::from_utf8_lossy(jemalloc_prof_ledger::process::program_name(&line));
    let _ = ticket.excuse(&format!(
        "{name} is not seen: it could not make the memory that it shares with the collector \
         ({error}); raise its hard limits on file size, open files and address space"
    ));
}

fn join(ticket: &Ticket, found: Allocator) -> Result<(), Box<dyn std::error::Error>> {
    // jemalloc is not called in a program that is not sampled, where it may not be able to run.
    let is_seen = !matches!(found, Allocator::Unseen(_));
    let _own = is_seen.then(Unsampled::enter).transpose()?;
    let known_rate = match is_seen {
        true => ready()?.sample_interval,
        false => SampleRate::DEFAULT.bytes(),
    };
    let rate = if ticket.rate == 0 {
        known_rate
    } else {
        ticket.rate
    };
    let (sender, file) = Sender::for_start().inspect_err(|error| excuse(ticket, error))?;
    introduce(sender, found, rate);
    ticket.send(file.as_fd())?;
    drop(file);
    WAITS_AT_EXIT.store(ticket.waiter == process::id(), Ordering::Relaxed);
    if let Allocator::Unseen(cause) = found {
        sender.note(GapKind::Unsampled, cause.text());
        return Ok(());
    }
    hook::connect()?;
    exit::follow_exits();
    if let Some(option) = paused_by() {
        sender.note(GapKind::Paused, &format!(
            "started with {option} in jemalloc's options, so its memory is seen only once it turns \
             sampling on; take that out of MALLOC_CONF"
        ));
    }
    // Most programs have no sample yet, and copying an empty table still touches all its pages.
    let (status, stacks) = (ready()?, BTreeMap::new());
    if status.totals_max == 0 || status.totals_stacks != 0 {
        visit(&mut CatchUp { sender, stacks })?;
    }
    if rate != known_rate {
        jemalloc_prof::reset_with_rate(SampleRate::from_bytes(rate)?)?;
    }
    HAS_JOINED.store(true, Ordering::Relaxed);
    Ok(())
}

/// The option of jemalloc's that has kept sampling from starting, if any has.
fn paused_by() -> Option<&'static str> {
    match (
        flag(c"opt.prof_active"),
        flag(c"opt.prof_thread_active_init"),
    ) {
        (false, _) => Some("prof_active:false"),
        (_, false) => Some("prof_thread_active_init:false"),
        _ => None,
    }
}

/// Sends what other libraries' constructors have allocated already.
struct CatchUp {
    sender: &'static Sender,
    /// By their ids.
    stacks: BTreeMap<u64, Vec<u64>>,
}

impl Visitor for CatchUp {
    const STATUS: bool = false;
    const STACKS: bool = true;
    const SAMPLES: bool = true;

    fn mapping(&mut self, _: Mapping) -> jemalloc_prof::Result<()> {
        Ok(())
    }

    fn stack(&mut self, stack: &je_prof_stack_t, frames: &[u64]) -> jemalloc_prof::Result<()> {
        self.stacks.insert(stack.id, frames.to_vec());
        Ok(())
    }

    fn sample(&mut self, sample: &je_prof_sample_t) -> jemalloc_prof::Result<()> {
        if let Some(frames) = self.stacks.get(&sample.stack_id) {
            (self.sender).send_sample(sample, allocation_of(sample), frames, || []);
        }
        Ok(())
    }
}

/// Lets the collector write the output file, so that the shell's next command finds it complete.
pub extern "C" fn finish() {
    // A process that was attached to has no handler for `exit`.
    exit::leave();
    let sender = Sender::get().filter(|sender| sender.is_first_process());
    let Some(sender) = sender.filter(|_| WAITS_AT_EXIT.load(Ordering::Relaxed)) else {
        return;
    };
    let (flush, started) = (sender.ring.flush(), Instant::now());
    flush.store(1, Ordering::Release);
    let mut heard = (sender.ring.heartbeat(), started);
    while flush.load(Ordering::Acquire) == 1
        && started.elapsed() < EXIT_WAIT
        && heard.1.elapsed() < SILENCE
    {
        if sender.ring.heartbeat() != heard.0 {
            heard = (sender.ring.heartbeat(), Instant::now());
        }
        let pause = libc::timespec {
            tv_sec: 0,
            tv_nsec: 2_000_000,
        };
        // SAFETY: the call only reads the word, and waits. Unlike `nanosleep`, jemalloc needs it
        // too, so any seccomp filter allows it.
        unsafe { libc::syscall(libc::SYS_futex, flush.as_ptr(), libc::FUTEX_WAIT, 1, &pause) };
    }
}
