//! Operations that steer the profiler: resets, pauses and hooks.

use std::hint::black_box;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use fastrand::Rng;
use jemalloc_prof::hooks::{BACKTRACE, Backtrace, BacktraceHook, SAMPLES, SampleHook};
use jemalloc_prof::{DumpHook, Error, Event, Frame, InstalledDumpHook, SampleRate};

use crate::check::{check_event, check_text};
use crate::heap;

pub static HOOK_CALLS: AtomicU64 = AtomicU64::new(0);
pub static AUTOMATIC_DUMPS: AtomicU64 = AtomicU64::new(0);

/// Resets and pauses, which may keep a live object out of the profile.
static BEGUN: AtomicU64 = AtomicU64::new(0);
static ENDED: AtomicU64 = AtomicU64::new(0);

static DUMP_HOOKS: Mutex<Vec<InstalledDumpHook>> = Mutex::new(Vec::new());

fn disturb(work: impl FnOnce()) {
    BEGUN.fetch_add(1, SeqCst);
    work();
    ENDED.fetch_add(1, SeqCst);
}

/// The result of `work`, unless a reset or a pause overlapped it.
pub fn undisturbed<R>(work: impl FnOnce() -> R) -> Option<R> {
    let ended = ENDED.load(SeqCst);
    let result = work();
    (BEGUN.load(SeqCst) == ended).then_some(result)
}

pub fn any_rate(rng: &mut Rng) -> SampleRate {
    let lg = [0, 6, 10, 12, 14, 16, 19, 19, 40, 63][rng.usize(..10)];
    SampleRate::from_bytes(1 << lg).unwrap()
}

pub fn reset(rng: &mut Rng) {
    disturb(|| {
        if rng.bool() {
            jemalloc_prof::reset_with_rate(any_rate(rng)).unwrap();
        } else {
            jemalloc_prof::reset().unwrap();
        }
    });
}

pub fn reset_peak(_: &mut Rng) {
    jemalloc_prof::reset_peak().unwrap();
}

pub fn pause(rng: &mut Rng) {
    disturb(|| {
        jemalloc_prof::pause().unwrap();
        heap::reallocate(rng);
        jemalloc_prof::resume().unwrap();
    });
}

pub fn thread_switches(rng: &mut Rng) {
    jemalloc_prof::set_thread_name(&rng.u32(..).to_string()).unwrap();
    assert!(jemalloc_prof::set_thread_sampling(false).unwrap());
    heap::reallocate(rng);
    assert!(!jemalloc_prof::set_thread_sampling(true).unwrap());
}

#[derive(Clone, Copy)]
enum Hook {
    Plain,
    Allocates,
    Dumps,
}

impl Hook {
    fn act(self) {
        HOOK_CALLS.fetch_add(1, SeqCst);
        match self {
            Self::Plain => {}
            Self::Allocates => drop(black_box(Vec::<u8>::with_capacity(40_000))),
            Self::Dumps => {
                assert!(matches!(jemalloc_prof::dump(), Err(Error::InsideHook)));
                assert!(matches!(jemalloc_prof::reset(), Err(Error::InsideHook)));
            }
        }
    }
}

// SAFETY: it uses an atomic, jemalloc, frames, and calls that refuse to run in a hook.
unsafe impl BacktraceHook for Hook {
    fn backtrace(&self, backtrace: &mut Backtrace<'_>) {
        self.act();
        if !matches!(self, Self::Plain) {
            backtrace.walk();
        }
        backtrace.push(Frame::new("hook"));
    }
}

// SAFETY: as above.
unsafe impl SampleHook for Hook {
    fn event(&self, event: &Event<'_>) {
        self.act();
        check_event(event);
    }
}

pub fn swap_hooks(rng: &mut Rng) {
    let hook: &'static Hook = [&Hook::Plain, &Hook::Allocates, &Hook::Dumps][rng.usize(..3)];
    match rng.u8(..6) {
        0 => BACKTRACE.replace(hook),
        1 => SAMPLES.replace(hook),
        2 => BACKTRACE.push(hook).and_then(|()| {
            heap::allocate(rng);
            BACKTRACE.pop()
        }),
        3 => SAMPLES.push(hook).and_then(|()| {
            heap::allocate(rng);
            SAMPLES.pop()
        }),
        4 => BACKTRACE.clear(),
        _ => SAMPLES.clear(),
    }
    .unwrap();
}

/// Counts the dump hooks whose threads still have their closure.
static CLOSURES: AtomicU64 = AtomicU64::new(0);

struct Closure;

impl Drop for Closure {
    fn drop(&mut self) {
        CLOSURES.fetch_sub(1, SeqCst);
    }
}

pub fn swap_dump_hook(rng: &mut Rng) {
    let mut hook = DumpHook::new()
        .every(1 << rng.u32(23..28))
        .queue_bytes(1 << rng.u32(16..22));
    if rng.bool() {
        hook = hook.on_high_water();
    }
    CLOSURES.fetch_add(1, SeqCst);
    let (closure, dumps_again) = (Closure, rng.bool());
    let installed = hook.install(move |dump| {
        black_box(&closure);
        AUTOMATIC_DUMPS.fetch_add(1, SeqCst);
        check_text(dump.bytes());
        if dumps_again {
            jemalloc_prof::dump_to(std::io::sink()).unwrap();
        }
    });
    let installed = installed.unwrap();
    heap::allocate(rng);
    if rng.u8(..4) == 0 {
        installed.remove().unwrap();
    } else {
        DUMP_HOOKS.lock().unwrap().push(installed);
    }
}

pub fn remove_hooks() {
    BACKTRACE.clear().unwrap();
    SAMPLES.clear().unwrap();
    for hook in std::mem::take(&mut *DUMP_HOOKS.lock().unwrap()) {
        hook.remove().unwrap();
    }
    while CLOSURES.load(SeqCst) > 0 {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}
