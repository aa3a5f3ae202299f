//! jemalloc's automatic dumps, as bytes for a closure.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::panic::{self, AssertUnwindSafe};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering};
use std::thread::{self, Thread};
use std::time::{Duration, Instant, SystemTime};
use std::{fmt, process, ptr, slice};

use jemalloc_sys_fork::{
    self as sys, je_prof_dump_hook_t, je_prof_dump_hook_v2_t, je_prof_dump_hook_v3_t,
    je_prof_records_t, je_prof_sized_hook_t,
};

use super::due::Due;
use super::list::List;
use super::queue::{Item, Queue, Receiver};
use crate::error::Result;
use crate::ffi::control::Unsampled;
use crate::ffi::ctl;
use crate::ffi::snapshot::Records;
use crate::runtime::at_exit_once;
use crate::runtime::limits::Cap;
use crate::runtime::thread::spawn;

/// How long an exiting process waits for the closure.
const EXIT_WAIT: Duration = Duration::from_secs(10);

/// Why jemalloc made a dump.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DumpCause {
    /// So many more bytes have been allocated.
    Interval,
    /// The heap is larger than it has ever been.
    HighWater,
    /// The process is exiting.
    Exit,
}

/// An automatic dump.
pub struct Dump(Item<Header, u8>);

/// All of a dump but its text.
struct Header {
    cause: DumpCause,
    time: SystemTime,
    records: Option<Records>,
    /// The sum that `records` counts towards while it lasts.
    records_bytes: &'static AtomicUsize,
}

impl Drop for Header {
    fn drop(&mut self) {
        let size = self.records.as_ref().map_or(0, Records::size);
        self.records_bytes.fetch_sub(size, Ordering::Relaxed);
    }
}

impl Dump {
    /// Why it was made.
    pub fn cause(&self) -> DumpCause {
        self.0.header().cause
    }

    /// When it was made.
    pub fn time(&self) -> SystemTime {
        self.0.header().time
    }

    /// The profile as `heap_v2` text, as [`dump`](crate::dump) gives it.
    pub fn bytes(&self) -> &[u8] {
        self.0.items()
    }

    /// The snapshot that the text was made from.
    pub(crate) fn records(&self) -> Option<&Records> {
        self.0.header().records.as_ref()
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

/// One installation. It is never freed, because the allocator may still be inside it.
struct Shared {
    options: DumpHook,
    queue: Queue<Header, u8>,
    /// What the queued dumps hold besides their text.
    records_bytes: AtomicUsize,
    /// How many dumps the closure has yet to begin.
    waiting: AtomicUsize,
    due: Due,
    worker: OnceLock<Thread>,
    process: u32,
    closed: AtomicBool,
    removed: AtomicBool,
}

static INSTALLATIONS: List<Shared> = List::new();
static CURRENT: AtomicPtr<Shared> = AtomicPtr::new(ptr::null_mut());

thread_local! {
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
    static IN_ON_EXIT: Cell<bool> = const { Cell::new(false) };
}

fn current() -> Option<&'static Shared> {
    // SAFETY: it is null or one of `INSTALLATIONS`.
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

        let shared = INSTALLATIONS.add(Shared {
            queue: Queue::new(self.capacity, Cap::Dumps),
            waiting: AtomicUsize::new(0),
            due: Due::default(),
            records_bytes: AtomicUsize::new(0),
            options: self,
            worker: OnceLock::new(),
            process: process::id(),
            closed: AtomicBool::new(false),
            removed: AtomicBool::new(false),
        });
        // It is not sampled, or the work on one dump could set off the next, for ever.
        spawn(c"jemalloc-dumps", move || {
            IS_WORKER.set(true);
            shared.worker.get_or_init(thread::current);
            shared.work(closure);
        })?;
        shared.worker.wait();
        let maker = move || shared.due.serve(|dumps| shared.queue.count_dropped(dumps));
        spawn(c"jemalloc-dumper", maker).inspect_err(|_| shared.stop())?;
        shared.due.wait_for_thread();
        current().inspect(|earlier| earlier.settle());

        let earlier = CURRENT.swap(ptr::from_ref(shared).cast_mut(), Ordering::SeqCst);
        // SAFETY: it is null or one of `INSTALLATIONS`.
        if let Some(earlier) = unsafe { earlier.as_ref() } {
            earlier.stop();
        }
        apply()?;
        Ok(InstalledDumpHook(shared))
    }
}

/// What jemalloc is given. Its address tells it from a hook of the program's.
struct Hook(je_prof_dump_hook_v3_t);

// SAFETY: it never changes, and its one pointer to data is null.
unsafe impl Sync for Hook {}

static HOOK: Hook = Hook(je_prof_dump_hook_v3_t {
    v2: je_prof_dump_hook_v2_t {
        v1: je_prof_dump_hook_t {
            dump: Some(on_text_alone),
            opaque: ptr::null_mut(),
        },
        dump_records: Some(on_dump),
    },
    dump_due: Some(on_due),
});

fn jemalloc_has_our_hook() -> bool {
    // SAFETY: the name gives a pointer.
    unsafe { ctl::read::<*const je_prof_dump_hook_v3_t>(c"prof.dump_hook") }
        .is_ok_and(|hook| ptr::eq(hook, &HOOK.0))
}

/// Sets jemalloc up for the current hook, again if another thread changes that meanwhile.
fn apply() -> Result<()> {
    /// Whether it was a hook that turned high-water dumps on, rather than the program.
    static OWNS_HIGH_WATER: AtomicBool = AtomicBool::new(false);
    loop {
        let shared = current();
        let options = shared.map_or(DumpHook::new(), |shared| shared.options.clone());
        let hook = je_prof_sized_hook_t {
            hook: shared.map_or(ptr::null(), |_| ptr::from_ref(&HOOK.0).cast()),
            size: size_of_val(&HOOK.0),
        };
        // SAFETY: the names take a bool, a size_t, and a hook that lasts for good.
        unsafe {
            // High-water dumps must not be on without the hook, or they would go to files.
            if !options.high_water && OWNS_HIGH_WATER.swap(false, Ordering::Relaxed) {
                ctl::write(c"prof.gdump", Some(&false))?;
            }
            ctl::write(c"prof.dump_hook", Some(&hook))?;
            ctl::write(c"prof.dump_interval", Some(&options.interval))?;
            if options.high_water && !ctl::exchange::<_, bool>(c"prof.gdump", &true)? {
                OWNS_HIGH_WATER.store(true, Ordering::Relaxed);
            }
        }
        if current().map(ptr::from_ref) == shared.map(ptr::from_ref) {
            return Ok(());
        }
    }
}

impl Shared {
    fn work(&'static self, mut closure: impl FnMut(&Dump)) {
        let mut receiver = Receiver::new(&self.queue);
        loop {
            if let Some(item) = receiver.pop() {
                self.waiting.fetch_sub(1, Ordering::SeqCst);
                // The panic has been reported by now, and the closure's state is its own affair.
                let _ = panic::catch_unwind(AssertUnwindSafe(|| closure(&Dump(item))));
            } else if !self.removed.load(Ordering::SeqCst) {
                // The closure may have used up a wake-up, but then the queue was looked at since.
                thread::park();
            } else if self.queue.is_idle() {
                return;
            } else {
                thread::yield_now();
            }
        }
    }

    fn wake(&self) {
        if let Some(worker) = self.worker.get() {
            worker.unpark();
        }
    }

    /// Has the dumps that are due made now, and takes no more.
    fn settle(&self) {
        if self.has_worker() {
            self.due.settle(EXIT_WAIT);
        }
    }

    /// Lets in no more dumps but the exit's.
    fn close(&self) {
        self.closed.store(true, Ordering::SeqCst);
        self.queue.set_capacity(0);
    }

    fn stop(&self) {
        self.close();
        if self.has_worker() {
            self.due.settle(Duration::ZERO);
        }
        self.removed.store(true, Ordering::SeqCst);
        self.wake();
    }

    fn has_worker(&self) -> bool {
        self.process == process::id()
    }

    fn offer(&'static self, cause: DumpCause, text: Option<&[u8]>, records: Option<Records>) {
        let Some(text) = text.filter(|_| self.has_worker()) else {
            return self.queue.count_dropped(1);
        };
        let size = records.as_ref().map_or(0, Records::size);
        let others = self.records_bytes.fetch_add(size, Ordering::Relaxed);
        let is_first = self.waiting.fetch_add(1, Ordering::SeqCst) == 0;
        let room = match cause {
            DumpCause::Exit => usize::MAX,
            _ if is_first && !self.closed.load(Ordering::SeqCst) => usize::MAX,
            _ => self.queue.capacity().saturating_sub(others),
        };
        let header = Header {
            cause,
            time: SystemTime::now(),
            records,
            records_bytes: &self.records_bytes,
        };
        if !self.queue.push_within(room, header, text) {
            self.waiting.fetch_sub(1, Ordering::SeqCst);
        }
        self.wake();
    }
}

/// Lets the closures finish, also those that have been replaced, unless one of them is exiting.
fn wait_for_closures() {
    let started = Instant::now();
    for shared in INSTALLATIONS.iter().filter(|shared| shared.has_worker()) {
        // Other threads may go on allocating, and must not keep the queue busy.
        shared.close();
        while !shared.queue.is_idle() && !IS_WORKER.get() && started.elapsed() < EXIT_WAIT {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Runs inside the allocator.
extern "C" fn on_due(_: *mut c_void, cause: c_int) {
    let is_interval = cause as u32 != sys::JE_PROF_DUMP_HIGH_WATER;
    if let Some(shared) = current()
        && !(shared.has_worker() && shared.due.add(is_interval))
        && (is_interval || !shared.has_worker())
    {
        shared.queue.count_dropped(1);
    }
}

/// Runs on the thread that makes the dump, which jemalloc takes to be inside the allocator.
unsafe extern "C" fn on_dump(
    _: *mut c_void,
    cause: c_int,
    text: *const c_char,
    len: usize,
    records: *mut je_prof_records_t,
) {
    let cause = match cause as u32 {
        sys::JE_PROF_DUMP_HIGH_WATER => DumpCause::HighWater,
        sys::JE_PROF_DUMP_EXIT => DumpCause::Exit,
        _ => DumpCause::Interval,
    };
    // SAFETY: unless it is null, `text` holds `len` bytes for the length of this call.
    let text = (!text.is_null()).then(|| unsafe { slice::from_raw_parts(text.cast(), len) });
    // SAFETY: jemalloc has given them to this hook.
    let records = unsafe { Records::own(records) };
    if let Some(shared) = current() {
        shared.offer(cause, text, records);
    }
    // With `prof_final` nothing of ours runs after this. Otherwise `on_exit` does the waiting.
    if cause == DumpCause::Exit && !IN_ON_EXIT.get() {
        wait_for_closures();
    }
}

/// Only a hook of the program's that has replaced ours, and passes its text on, calls this.
unsafe extern "C" fn on_text_alone(to: *mut c_void, cause: c_int, text: *const c_char, len: usize) {
    // SAFETY: the arguments are a dump hook's.
    unsafe { on_dump(to, cause, text, len, ptr::null_mut()) }
}

extern "C" fn on_exit() {
    current().inspect(|shared| shared.settle());
    match current().filter(|shared| shared.has_worker()) {
        // jemalloc's own handler comes after this one, and dumps to whichever hook it has.
        Some(_) if ctl::flag(c"opt.prof_final") && jemalloc_has_our_hook() => return,
        // A hook of the program's may pass that dump on, and the closure must not get two.
        Some(_) if ctl::flag(c"opt.prof_final") => {}
        Some(shared) if shared.options.at_exit => {
            let _own = Unsampled::enter();
            let cause = sys::JE_PROF_DUMP_EXIT as c_int;
            IN_ON_EXIT.set(true);
            // SAFETY: the name takes an int.
            let through_hook = || unsafe { ctl::write(c"prof.dump_to_hook", Some(&cause)) };
            if !jemalloc_has_our_hook() || through_hook().is_err() {
                shared.offer(DumpCause::Exit, crate::dump().ok().as_deref(), None);
            }
        }
        _ => {}
    }
    wait_for_closures();
}

/// A [`DumpHook`] that has been installed. Dropping this leaves it so.
#[derive(Clone, Copy)]
pub struct InstalledDumpHook(&'static Shared);

impl InstalledDumpHook {
    /// How many dumps have been lost, to a full queue, by falling behind or for lack of memory.
    pub fn dropped(&self) -> u64 {
        self.0.queue.dropped()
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
