//! Why a profile is empty or partial.

use std::ffi::{CStr, c_char};
use std::hint::black_box;
use std::time::Duration;
use std::{env, fmt, slice};

use jemalloc_prof_ledger::limits::{self, Limit};
use jemalloc_sys_fork::{GUEST, PREFIXED, je_prof_limit_t};

use crate::error::{CONF_VARIABLE, CONF_VARIABLES, Error};
use crate::ffi::control::{SampleRate, Unsampled};
use crate::ffi::ctl;

const IGNORED_VARIABLE: &str = CONF_VARIABLES[!PREFIXED as usize];
const SYMBOLS: [&str; 2] = ["malloc_conf", "_rjem_malloc_conf"];

/// The profiler's state. Its `Display` is a report for people.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Status {
    /// Whatever keeps a profile from showing the whole heap, the gravest first.
    pub problems: Vec<Problem>,
    /// The caps that have been reached, such as by a label with too many values.
    pub limits: Vec<Limit>,
    /// Whether dumps work. If not, the first problem says why and the figures below are zero.
    pub available: bool,
    /// Whether samples are being taken.
    pub sampling: bool,
    /// The rate in force.
    pub rate: SampleRate,
    /// The time since sampling began or was last reset. Older allocations are in no profile.
    pub sampling_for: Duration,
    /// Whether Rust's allocations go to this jemalloc.
    pub is_global_allocator: bool,
    /// Whether this jemalloc is `malloc`, so that it sees the allocations of C and C++.
    pub is_malloc: bool,
    /// The environment variable that jemalloc reads its options from.
    pub conf_variable: &'static str,
    /// `builtin`, `libgcc`, `libunwind` or `frame_pointers`.
    pub unwinder: &'static str,
    /// Distinct stacks on record.
    pub stacks: u64,
    /// Live sampled objects.
    pub samples: u64,
    /// Backtraces that were deeper than `prof_bt_max`.
    pub truncated_backtraces: u64,
    /// Backtraces that ended early, at JIT code, a fiber or bad unwind data.
    pub short_backtraces: u64,
    /// Events that a [`SampleHook`](crate::hooks::SampleHook) caused itself, and was spared.
    pub nested_events: u64,
    /// Bytes in the profiler's records.
    pub record_bytes: u64,
    /// Bytes that sampled objects take beyond their size: a small one's proxy, or the rest of its pages.
    pub padding_bytes: u64,
}

/// A reason for a profile to be empty or partial. Its `Display` names the fix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Problem {
    /// See [`Error::Unpatched`].
    Unpatched,
    /// See [`Error::NotCompiledIn`].
    NotCompiledIn,
    /// See [`Error::OffAtStartup`].
    OffAtStartup,
    /// The status was asked for from inside the allocator, and is incomplete.
    InsideHook,
    /// Rust's allocations go elsewhere.
    NotGlobalAllocator,
    /// Sampling is paused.
    Paused,
    /// Sampling has been paused since the profile began.
    WasPaused,
    /// Sampling is off for the thread that asked.
    ThreadOff,
    /// Sampling is off for new threads.
    NewThreadsOff,
    /// The environment has options under the spelling that this jemalloc ignores.
    IgnoredVariable,
    /// The program exports options under the spelling that this jemalloc ignores.
    IgnoredSymbol,
    /// Cumulative totals are kept for as many stacks as is allowed.
    TotalsFull,
    /// The allocations of C and C++ go to another allocator.
    NotMalloc,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unpatched => Error::Unpatched.fmt(f),
            Self::NotCompiledIn => Error::NotCompiledIn.fmt(f),
            Self::OffAtStartup => Error::OffAtStartup.fmt(f),
            Self::InsideHook => Error::InsideHook.fmt(f),
            Self::NotGlobalAllocator => Error::NotGlobalAllocator.fmt(f),
            Self::Paused => Error::Paused.fmt(f),
            Self::WasPaused => f.write_str(
                "sampling was paused for a while, and what was allocated then is missing; \
                 `jemalloc_prof::reset()` starts a profile with no gap",
            ),
            Self::ThreadOff => f.write_str(
                "this thread is not sampled; call `jemalloc_prof::set_thread_sampling(true)` on it",
            ),
            Self::NewThreadsOff => write!(
                f,
                "new threads are not sampled; remove `prof_thread_active_init:false` from \
                 {CONF_VARIABLE}"
            ),
            Self::IgnoredVariable => write!(
                f,
                "{IGNORED_VARIABLE} is set, but this jemalloc ignores it; put the options in \
                 {CONF_VARIABLE}"
            ),
            Self::IgnoredSymbol => write!(
                f,
                "the program exports `{}`, but this jemalloc ignores it; export `{}` instead",
                SYMBOLS[!PREFIXED as usize], SYMBOLS[PREFIXED as usize]
            ),
            Self::TotalsFull => write!(
                f,
                "the alloc columns of new stacks go to `[other stacks]` until they prove heavy; \
                 reset, or raise `prof_totals_max` in {CONF_VARIABLE}"
            ),
            Self::NotMalloc => f.write_str(
                "allocations made by C and C++ code are not in the profile; if they matter, turn \
                 on jemalloc-prof's feature `override_malloc`",
            ),
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let yes = |flag| if flag { "yes" } else { "no" };
        writeln!(f, "sampling: {}", yes(self.sampling))?;
        if self.available {
            let seconds = self.sampling_for.as_secs_f64();
            writeln!(f, "rate: {}, for {seconds:.1} s", self.rate)?;
            writeln!(f, "live samples: {}", self.samples)?;
            writeln!(f, "stacks: {}", self.stacks)?;
            writeln!(
                f,
                "unwinder: {} ({} backtraces truncated, {} short)",
                self.unwinder, self.truncated_backtraces, self.short_backtraces
            )?;
            writeln!(
                f,
                "profiler's memory: {} bytes of records, {} of padding",
                self.record_bytes, self.padding_bytes
            )?;
        }
        if !GUEST {
            writeln!(f, "Rust's allocator: {}", yes(self.is_global_allocator))?;
            writeln!(f, "C's malloc: {}", yes(self.is_malloc))?;
            writeln!(f, "options are read from: {}", self.conf_variable)?;
        }
        (self.limits.iter()).try_for_each(|limit| writeln!(f, "note: {limit}"))?;
        self.problems
            .iter()
            .try_for_each(|problem| writeln!(f, "note: {problem}"))
    }
}

/// Whether `allocate` makes this jemalloc hand out anything.
pub fn reaches_jemalloc(allocate: impl FnOnce()) -> bool {
    // A guest is told of what the program's own allocator hands out.
    if GUEST {
        return true;
    }
    // SAFETY: the name gives a uint64_t.
    let allocated = || unsafe { ctl::read::<u64>(c"thread.allocated") }.ok();
    let before = allocated();
    allocate();
    allocated() != before
}

pub(crate) fn is_global_allocator() -> bool {
    reaches_jemalloc(|| drop(black_box(Box::new(0u8))))
}

/// The text of an option, if it has one.
fn option(name: &CStr) -> Option<&'static CStr> {
    // SAFETY: the names used here give null or a C string that lasts as long as the process.
    unsafe {
        let text = ctl::read::<*const c_char>(name).ok()?;
        (!text.is_null()).then(|| CStr::from_ptr(text))
    }
}

/// The caps that jemalloc counts.
fn jemallocs_limits() -> impl Iterator<Item = Limit> {
    // SAFETY: the name takes a size_t and gives a `je_prof_limit_t`, whose texts are not null, and
    // are never changed or freed.
    (0usize..).map_while(|index| unsafe {
        let found: je_prof_limit_t = ctl::try_exchange(c"prof.limit", Some(&index)).ok()?;
        let cause = slice::from_raw_parts(found.cause.cast(), found.cause_len);
        let name = CStr::from_ptr(found.name).to_str().ok()?;
        Some(limits::limit(
            name,
            &String::from_utf8_lossy(cause),
            found.count,
        ))
    })
}

/// Reports the profiler's state, and whatever keeps a profile from showing the whole heap.
pub fn status() -> Status {
    let mut status = Status {
        conf_variable: CONF_VARIABLE,
        ..Status::default()
    };
    let own = Unsampled::enter();
    let unusable = match own {
        Err(Error::InsideHook) => {
            status.problems.push(Problem::InsideHook);
            return status;
        }
        Err(Error::NotCompiledIn) => Some(Problem::NotCompiledIn),
        Err(Error::OffAtStartup) => Some(Problem::OffAtStartup),
        Err(_) => Some(Problem::Unpatched),
        Ok(_) => None,
    };
    status.problems.extend(unusable);
    status.is_global_allocator = is_global_allocator();
    // SAFETY: `free` takes whatever `malloc` returns.
    status.is_malloc = reaches_jemalloc(|| unsafe { libc::free(black_box(libc::malloc(1))) });

    let mut checks = vec![(!status.is_global_allocator, Problem::NotGlobalAllocator)];
    if let (Ok(own), Ok(state)) = (&own, ctl::full_status()) {
        status.available = true;
        status.sampling = ctl::flag(c"prof.active");
        status.rate = SampleRate::at_most(state.sample_interval);
        status.sampling_for = Duration::from_nanos(state.now.saturating_sub(state.since));
        let unwinder = option(c"opt.prof_unwinder").and_then(|name| name.to_str().ok());
        status.unwinder = unwinder.unwrap_or_default();
        status.limits = limits::reached(jemallocs_limits());
        status.stacks = state.stacks;
        status.samples = state.samples;
        status.truncated_backtraces = state.truncated_backtraces;
        status.short_backtraces = state.short_backtraces;
        status.nested_events = crate::hooks::nested_events();
        status.record_bytes = state.record_bytes;
        status.padding_bytes = state.padding_bytes;
        let full = state.totals_max > 0 && state.totals_stacks >= state.totals_max;
        let new_threads_on = ctl::flag(c"prof.thread_active_init");
        checks.extend([
            (!status.sampling, Problem::Paused),
            (
                status.sampling && state.interrupted != 0,
                Problem::WasPaused,
            ),
            (!own.was_on(), Problem::ThreadOff),
            (!new_threads_on, Problem::NewThreadsOff),
            (full, Problem::TotalsFull),
        ]);
    }
    checks.extend([
        (
            !GUEST && env::var_os(IGNORED_VARIABLE).is_some_and(|options| !options.is_empty()),
            Problem::IgnoredVariable,
        ),
        (
            option(c"opt.ignored_malloc_conf").is_some(),
            Problem::IgnoredSymbol,
        ),
        (!status.is_malloc, Problem::NotMalloc),
    ]);
    let found = checks.into_iter().filter(|check| check.0);
    status.problems.extend(found.map(|check| check.1));
    status
}
