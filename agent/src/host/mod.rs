//! What runs in the program: joining the tree at start-up, and leaving it at exit.

mod hook;
mod launch;

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::hint::black_box;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, panic, process};

use jemalloc_prof::SampleRate;
use jemalloc_prof::internal::jemalloc::{
    Census, Unsampled, Visitor, reaches_jemalloc, ready, visit,
};
use jemalloc_prof::internal::report::Settings;
use jemalloc_prof::jemalloc_profile::Mapping;
use jemalloc_prof::jemalloc_profile::internal::report::printable;
use jemalloc_sys_fork::{je_prof_sample_t, je_prof_stack_t};

use crate::channel::record::{Alloc, Module, Record, Start};
use crate::channel::ring::Ring;
use crate::channel::{TICKET_VARIABLE, Ticket, read_proc};
use crate::runtimes;
use hook::{Sender, allocation_of};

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

pub extern "C" fn start() {
    // SAFETY: these only read a word from the kernel, and this thread's `errno`.
    let (is_setuid, errno) = unsafe {
        (
            libc::getauxval(libc::AT_SECURE) != 0,
            libc::__errno_location(),
        )
    };
    // Such a program must not take orders from the environment of whoever runs it.
    if is_setuid {
        return;
    }
    // SAFETY: it is this thread's `errno`, which `main` must find as it was.
    let saved = unsafe { errno.read() };
    // A fault of ours has been printed by now, and must not end the program.
    let _ = panic::catch_unwind(|| match env::var(TICKET_VARIABLE) {
        // The tree's first process has said what is wrong, if anything is. The collector may also
        // have ended, and its silence is no business of this program's standard error.
        Ok(ticket) => {
            let ticket = Ticket::parse(&ticket).filter(|ticket| !ticket.is_unsafe_here());
            let _ = ticket.as_ref().map(join);
        }
        Err(_) => {
            if let Err(message) = start_tree() {
                launch::hand_down("off");
                complain(&format!("{message}. The program runs on, unprofiled"));
            }
        }
    });
    let _ = panic::catch_unwind(|| {
        let sink: runtimes::Sink = |record| Sender::get().is_some_and(|sender| sender.send(record));
        if let Ok(_own) = Unsampled::enter() {
            runtimes::start(HAS_JOINED.load(Ordering::Relaxed).then_some(sink));
        }
    });
    // SAFETY: as above.
    unsafe { errno.write(saved) };
}

fn start_tree() -> Result<(), String> {
    let settings = Settings::from_env().map_err(|error| error.to_string())?;
    if !settings.delivers() {
        return settings.apply().map_err(|error| error.to_string());
    }
    ready().map_err(|error| error.to_string())?;
    let (ticket, address) = launch::collector()?;
    launch::hand_down(&ticket.to_string());
    if let Some(address) = address.filter(|_| settings.serves_on_any_port()) {
        complain(&format!("serving on http://{address}/"));
    }
    if !sees_malloc() {
        complain(
            "this program has a malloc of its own, which cannot be seen; rebuild it with the system's",
        );
    }
    join(&ticket).map_err(|error| format!("cannot reach the collector: {error}"))
}

fn sees_malloc() -> bool {
    // SAFETY: `free` takes whatever `malloc` returns.
    reaches_jemalloc(|| unsafe { libc::free(black_box(libc::malloc(1))) })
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

fn join(ticket: &Ticket) -> Result<(), Box<dyn std::error::Error>> {
    let _own = Unsampled::enter()?;
    let known_rate = ready()?.sample_interval;
    let rate = if ticket.rate == 0 {
        known_rate
    } else {
        ticket.rate
    };
    let (ring, file) = Ring::create()?;
    let census = Census::get()?;
    let sender = Sender::new(ring, census)?;
    sender.send(&Record::Start(Start {
        command_line: command_line().into(),
        rate,
        sees_malloc: sees_malloc(),
        root: census.root(),
    }));
    ticket.send(file.as_fd())?;
    drop(file);
    sender.connect()?;
    // Most programs have no sample yet, and copying an empty table still touches all its pages.
    let (status, stacks) = (ready()?, BTreeMap::new());
    if status.totals_max > 0 && status.totals_stacks == 0 {
        visit(&mut CatchUp::<false> { sender, stacks })?;
    } else {
        visit(&mut CatchUp::<true> { sender, stacks })?;
    }
    if rate != known_rate {
        jemalloc_prof::reset_with_rate(SampleRate::from_bytes(rate)?)?;
    }
    HAS_JOINED.store(true, Ordering::Relaxed);
    WAITS_AT_EXIT.store(ticket.waiter == process::id(), Ordering::Relaxed);
    Ok(())
}

/// Sends the program's modules, and what other libraries' constructors have allocated already.
struct CatchUp<const SAMPLED: bool> {
    sender: &'static Sender,
    /// By their ids.
    stacks: BTreeMap<u64, Vec<u64>>,
}

impl<const SAMPLED: bool> Visitor for CatchUp<SAMPLED> {
    const STATUS: bool = false;
    const STACKS: bool = SAMPLED;
    const SAMPLES: bool = SAMPLED;

    fn mapping(&mut self, mapping: Mapping) -> jemalloc_prof::Result<()> {
        let digits = mapping.build_id.as_bytes().chunks(2);
        let byte = |digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        self.sender.send(&Record::Module(Module {
            library: 0,
            start: mapping.start,
            limit: mapping.limit,
            offset: mapping.file_offset,
            path: (&mapping.path).into(),
            build_id: digits.filter_map(byte).collect(),
        }));
        Ok(())
    }

    fn stack(&mut self, stack: &je_prof_stack_t, frames: &[u64]) -> jemalloc_prof::Result<()> {
        self.stacks.insert(stack.id, frames.to_vec());
        Ok(())
    }

    fn sample(&mut self, sample: &je_prof_sample_t) -> jemalloc_prof::Result<()> {
        if let Some(frames) = self.stacks.get(&sample.stack_id) {
            self.sender.send_sample(Alloc {
                id: sample.id,
                allocation: allocation_of(sample),
                libraries: Default::default(),
                frames: frames.into(),
            });
        }
        Ok(())
    }
}

/// Lets the collector write the output file, so that the shell's next command finds it complete.
pub extern "C" fn finish() {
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
