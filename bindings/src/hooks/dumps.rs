//! jemalloc's automatic dumps, as bytes for a closure.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ffi::{c_int, c_void};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant, SystemTime};
use std::{fmt, ptr};

use jemalloc_prof_ledger::limits::Cap;
use jemalloc_sys_fork::{self as sys, je_prof_dump_due_hook_t};

use super::chain::Static;
use super::due::{Due, DumpCause};
use super::list::List;
use crate::error::Result;
use crate::ffi::control::Unsampled;
use crate::ffi::ctl;
use crate::ffi::snapshot::Records;
use crate::runtime::process_id::ProcessId;
use crate::runtime::thread::spawn;
use crate::runtime::{at_exit_once, lock};

/// How long an exiting process waits for the closure.
const EXIT_WAIT: Duration = Duration::from_secs(10);

/// An automatic dump.
pub struct Dump {
    cause: DumpCause,
    time: SystemTime,
    records: Records,
}

impl Dump {
    /// Why it was made.
    pub fn cause(&self) -> DumpCause {
        self.cause
    }

    /// When it was made.
    pub fn time(&self) -> SystemTime {
        self.time
    }

    /// The profile as `heap_v2` text, as [`dump`](crate::dump) gives it.
    pub fn bytes(&self) -> &[u8] {
        self.records.text()
    }

    /// The snapshot that the text was made from.
    pub(crate) fn records(&self) -> &Records {
        &self.records
    }
}

impl fmt::Debug for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Dump({:?}, {} bytes)", self.cause(), self.bytes().len())
    }
}

/// Sends jemalloc's automatic dumps to a closure instead of to files.
///
/// One thread of ours makes the dumps, a moment after they are due, so the program never waits. The
/// closure runs on another, outside the allocator, so it may lock, allocate and dump. That thread
/// is not sampled, and no thread whose sampling is off sets off a dump. The
/// closure also gets those that jemalloc's options ask for (`lg_prof_interval`, `prof_gdump`,
/// `prof_final`). A forked child has no such threads, and drops its dumps until it installs a hook.
///
/// ```
/// # fn main() -> jemalloc_prof::Result<()> {
/// let hook = jemalloc_prof::DumpHook::new()
///     .every(1 << 30)
///     .at_exit()
///     .install(|dump| eprintln!("{:?}: {} bytes", dump.cause(), dump.bytes().len()))?;
/// assert_eq!(hook.dropped(), 0);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "it does nothing until it is installed"]
pub struct DumpHook {
    interval: usize,
    high_water: bool,
    at_exit: bool,
    capacity: usize,
}

/// An installed hook. It is never freed, because the allocator may still be inside it.
///
/// The allocator touches only `due` and `dropped`. The *dumper* thread makes the dumps that are due
/// and queues them, and the *worker* thread gives them to the closure.
struct Installation {
    options: DumpHook,
    due: Due,
    dropped: AtomicU64,
    /// A forked child never locks the queue: a thread that it lacks may have held the lock.
    queue: Mutex<Queue>,
    queue_changed: Condvar,
    worker_started: OnceLock<()>,
    /// The process that has the two threads.
    process: ProcessId,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Dump>,
    /// The bytes in the waiting dumps, and in the one that the closure has.
    held: usize,
    /// The process is exiting, and only the exit's dump is let in.
    exiting: bool,
    /// No dump is let in, and the worker ends with the last that is waiting.
    removed: bool,
}

static INSTALLATIONS: List<Installation> = List::new();
static CURRENT: AtomicPtr<Installation> = AtomicPtr::new(ptr::null_mut());

static HOOK: Static<je_prof_dump_due_hook_t> = Static(je_prof_dump_due_hook_t {
    due: Some(on_due),
    opaque: ptr::null_mut(),
});

thread_local! {
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

fn current() -> Option<&'static Installation> {
    // SAFETY: the pointer is null or one of `INSTALLATIONS`.
    unsafe { CURRENT.load(Ordering::SeqCst).as_ref() }
}

impl Default for DumpHook {
    fn default() -> Self {
        Self::new()
    }
}

impl DumpHook {
    /// A hook that asks for no dump of its own, with a queue of 64 MiB.
    pub const fn new() -> Self {
        Self {
            interval: 0,
            high_water: false,
            at_exit: false,
            capacity: 64 << 20,
        }
    }

    /// Also dumps each time that about this many more bytes have been allocated. Dumps that fall
    /// more than a second behind are dropped, but for the latest.
    pub const fn every(mut self, bytes: usize) -> Self {
        self.interval = bytes;
        self
    }

    /// Also dumps each time that the heap grows past its largest size so far, but at most ten
    /// times a second and for a tenth of the time. A brief spike may be over by then;
    /// [`peak`](crate::peak) has it exactly, and for free.
    pub const fn on_high_water(mut self) -> Self {
        self.high_water = true;
        self
    }

    /// Also dumps when the process exits. That dump passes a full queue, and the process waits up
    /// to ten seconds for the closure.
    pub const fn at_exit(mut self) -> Self {
        self.at_exit = true;
        self
    }

    /// Limits the dumps that are waiting or in use to this many bytes. Others are dropped. A dump
    /// is let in if there is room for its text, and then also holds about as much in records. When
    /// none is waiting, one of any size is let in.
    pub const fn queue_bytes(mut self, bytes: usize) -> Self {
        self.capacity = bytes;
        self
    }

    /// Installs the hook, in place of any earlier one. A panic in `closure` loses only that dump.
    pub fn install(self, closure: impl FnMut(&Dump) + Send + 'static) -> Result<InstalledDumpHook> {
        let _own = Unsampled::enter()?;
        static AT_EXIT: AtomicBool = AtomicBool::new(false);
        at_exit_once(&AT_EXIT, on_exit)?;

        let new = INSTALLATIONS.add(Installation {
            options: self,
            due: Due::default(),
            dropped: AtomicU64::new(0),
            queue: Mutex::default(),
            queue_changed: Condvar::new(),
            worker_started: OnceLock::new(),
            process: ProcessId::current(),
        });
        // Neither thread is sampled, or the work on one dump could set off the next, for ever.
        spawn(c"jemalloc-dumps", move || new.work(closure))?;
        new.worker_started.wait();
        let dumper = || (new.due).serve(|cause| new.dump(cause), |dumps| new.count_dropped(dumps));
        spawn(c"jemalloc-dumper", dumper).inspect_err(|_| new.stop())?;
        new.due.wait_for_thread();
        current().inspect(|earlier| earlier.settle());

        let earlier = CURRENT.swap(ptr::from_ref(new).cast_mut(), Ordering::SeqCst);
        // SAFETY: the pointer is null or one of `INSTALLATIONS`.
        if let Some(earlier) = unsafe { earlier.as_ref() } {
            earlier.stop();
        }
        apply()?;
        Ok(InstalledDumpHook(new))
    }
}

/// Sets jemalloc up for the current hook, again if another thread changes that meanwhile.
fn apply() -> Result<()> {
    /// Whether it was a hook that turned high-water dumps on, rather than the program.
    static OWNS_HIGH_WATER: AtomicBool = AtomicBool::new(false);
    /// The interval that the program had set before a hook set its own, or `NONE` if no hook has.
    static PROGRAMS_INTERVAL: AtomicUsize = AtomicUsize::new(NONE);
    const NONE: usize = usize::MAX;
    loop {
        let applied = current();
        let options = applied.map_or(DumpHook::new(), |applied| applied.options.clone());
        let hook = applied.map(|_| &HOOK.0);
        // SAFETY: the names take a bool, a size_t, and null or a hook that lasts for good.
        unsafe {
            // High-water dumps must not be on without the hook, or they would go to files.
            if !options.high_water && OWNS_HIGH_WATER.swap(false, Ordering::Relaxed) {
                ctl::write(c"prof.gdump", Some(&false))?;
            }
            ctl::write(c"prof.dump_due_hook", Some(&hook))?;
            if options.interval != 0 {
                let old = ctl::exchange(c"prof.dump_interval", &options.interval)?;
                let _ = PROGRAMS_INTERVAL.compare_exchange(
                    NONE,
                    old,
                    Ordering::Relaxed,
                    Ordering::Relaxed,
                );
            } else if let old @ ..NONE = PROGRAMS_INTERVAL.swap(NONE, Ordering::Relaxed) {
                ctl::write(c"prof.dump_interval", Some(&old))?;
            }
            if options.high_water && !ctl::exchange::<_, bool>(c"prof.gdump", &true)? {
                OWNS_HIGH_WATER.store(true, Ordering::Relaxed);
            }
        }
        if current().map(ptr::from_ref) == applied.map(ptr::from_ref) {
            return Ok(());
        }
    }
}

impl Installation {
    fn has_threads(&self) -> bool {
        self.process == ProcessId::current()
    }

    fn count_dropped(&self, dumps: u64) {
        self.dropped.fetch_add(dumps, Ordering::Relaxed);
        Cap::Dumps.count(dumps);
    }

    /// Makes a dump for the closure, and another for any hook that C code has set.
    fn dump(&self, cause: DumpCause) {
        let _own = Unsampled::enter();
        if !Records::take().is_ok_and(|records| self.offer(cause, records)) {
            self.count_dropped(1);
        }
        let cause = match cause {
            DumpCause::Interval => sys::JE_PROF_DUMP_INTERVAL,
            DumpCause::HighWater => sys::JE_PROF_DUMP_HIGH_WATER,
            DumpCause::Exit => sys::JE_PROF_DUMP_EXIT,
        };
        let (name, none) = (c"prof.dump_to_hook", ptr::null_mut());
        // SAFETY: the name takes an int, and gives nothing. It fails if there is no such hook.
        let _ = unsafe { ctl::call(name, none, none.cast(), Some(&(cause as c_int))) };
    }

    /// Returns whether the dump has been let into the queue.
    fn offer(&self, cause: DumpCause, records: Records) -> bool {
        let time = SystemTime::now();
        let mut queue = lock(&self.queue);
        let has_room =
            queue.waiting.is_empty() || queue.held + records.text().len() <= self.options.capacity;
        let is_wanted = cause == DumpCause::Exit || (has_room && !queue.exiting);
        if !is_wanted || queue.removed || queue.waiting.try_reserve(1).is_err() {
            return false;
        }
        queue.held += records.size();
        queue.waiting.push_back(Dump {
            cause,
            time,
            records,
        });
        self.queue_changed.notify_all();
        true
    }

    /// Waits for the next dump. There is none once the hook is removed and the queue is empty.
    fn next(&self) -> Option<Dump> {
        let is_idle = |queue: &mut Queue| queue.waiting.is_empty() && !queue.removed;
        let queue = self.queue_changed.wait_while(lock(&self.queue), is_idle);
        queue
            .unwrap_or_else(PoisonError::into_inner)
            .waiting
            .pop_front()
    }

    fn work(&self, mut closure: impl FnMut(&Dump)) {
        IS_WORKER.set(true);
        self.worker_started.get_or_init(|| ());
        while let Some(dump) = self.next() {
            let size = dump.records.size();
            // The panic has been reported by now, and the closure's state is its own affair.
            let _ = panic::catch_unwind(AssertUnwindSafe(|| closure(&{ dump })));
            lock(&self.queue).held -= size;
            self.queue_changed.notify_all();
        }
    }

    /// Has the dumps that are due made now, and takes no more.
    fn settle(&self) {
        if self.has_threads() {
            self.due.settle(EXIT_WAIT);
        }
    }

    /// Lets both threads end.
    fn stop(&self) {
        if self.has_threads() {
            lock(&self.queue).removed = true;
            self.queue_changed.notify_all();
            self.due.settle(Duration::ZERO);
        }
    }
}

/// Lets the closures finish, also those that have been replaced, unless one of them is exiting.
fn wait_for_closures() {
    let started = Instant::now();
    for installation in INSTALLATIONS.iter().filter(|it| it.has_threads()) {
        let mut queue = lock(&installation.queue);
        // Other threads may go on allocating, and must not keep the queue busy.
        queue.exiting = true;
        let patience = EXIT_WAIT.saturating_sub(started.elapsed());
        let is_busy = |queue: &mut Queue| queue.held > 0 && !IS_WORKER.get();
        drop((installation.queue_changed).wait_timeout_while(queue, patience, is_busy));
    }
}

/// Runs inside the allocator, except for the exit's dump under `prof_final`. Where there is no thread
/// to make the dump, as in a forked child, it declines, so that a C hook still gets one.
extern "C" fn on_due(_: *mut c_void, cause: c_int) -> c_int {
    const DECLINED: c_int = 1;
    let Some(current) = current() else {
        return DECLINED;
    };
    if !current.has_threads() {
        current.count_dropped(1);
        return DECLINED;
    }
    match cause as u32 {
        // Nothing of ours runs after jemalloc's exit handler.
        sys::JE_PROF_DUMP_EXIT => {
            current.dump(DumpCause::Exit);
            wait_for_closures();
        }
        // High-water dumps are merged anyway, so one that comes too late is no loss.
        sys::JE_PROF_DUMP_HIGH_WATER => _ = current.due.add(DumpCause::HighWater),
        _ if current.due.add(DumpCause::Interval) => {}
        _ => current.count_dropped(1),
    }
    0
}

extern "C" fn on_exit() {
    if let Some(current) = current().filter(|current| current.has_threads()) {
        current.settle();
        if ctl::flag(c"opt.prof_final") {
            // SAFETY: the name gives a pointer to this type.
            let hook =
                unsafe { ctl::read::<*const je_prof_dump_due_hook_t>(c"prof.dump_due_hook") };
            if hook.is_ok_and(|hook| ptr::eq(hook, &HOOK.0)) {
                // jemalloc's exit handler comes after this one, and `on_due` does the rest.
                return;
            }
        } else if current.options.at_exit {
            current.dump(DumpCause::Exit);
        }
    }
    wait_for_closures();
}

/// A [`DumpHook`] that has been installed. Dropping this leaves it so.
#[derive(Clone, Copy)]
pub struct InstalledDumpHook(&'static Installation);

impl InstalledDumpHook {
    /// How many dumps have been lost, to a full queue, by falling behind or for lack of memory.
    pub fn dropped(&self) -> u64 {
        self.0.dropped.load(Ordering::Relaxed)
    }

    /// Takes the hook away, unless another has replaced it. The closure still gets the dumps that
    /// are waiting. Any that jemalloc's options ask for go to files again.
    pub fn remove(self) -> Result<()> {
        ctl::ready()?;
        self.0.settle();
        let this = ptr::from_ref(self.0).cast_mut();
        let removed =
            CURRENT.compare_exchange(this, ptr::null_mut(), Ordering::SeqCst, Ordering::SeqCst);
        self.0.stop();
        removed.map_or(Ok(()), |_| apply())
    }
}

impl fmt::Debug for InstalledDumpHook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InstalledDumpHook")
            .field("dropped", &self.dropped())
            .finish_non_exhaustive()
    }
}
