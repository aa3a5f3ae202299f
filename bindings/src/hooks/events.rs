//! Samples and their frees, as events.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use jemalloc_sys_fork::{JE_PROF_EVENT_ALLOC, je_prof_event_t, je_prof_sample_t};

use super::list::List;
use super::queue::{Item, Queue, Receiver};
use super::thinning::Thinning;
use crate::error::Result;
use crate::ffi::control::Unsampled;
use crate::ffi::ctl;
use crate::ffi::libraries::Libraries;

/// Whether an [`Event`] begins an object's life or ends it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EventKind {
    /// An allocation was sampled.
    Alloc,
    /// A sampled object was freed. A reallocation is a free, and then perhaps a new sample.
    Free,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Facts {
    kind: EventKind,
    pub libraries: Libraries,
    pub sample: je_prof_sample_t,
    time: u64,
    address: usize,
    size: usize,
}

/// Something that happened to a sampled object.
#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    pub(crate) facts: Facts,
    stack: &'a [usize],
}

impl<'a> Event<'a> {
    pub(super) fn new(raw: &je_prof_event_t, stack: &'a [usize], libraries: Libraries) -> Self {
        let is_alloc = raw.kind == JE_PROF_EVENT_ALLOC as i32;
        let facts = Facts {
            kind: if is_alloc {
                EventKind::Alloc
            } else {
                EventKind::Free
            },
            libraries,
            sample: raw.sample,
            time: raw.time,
            address: raw.address,
            size: raw.size,
        };
        Self { facts, stack }
    }

    /// What happened.
    pub fn kind(&self) -> EventKind {
        self.facts.kind
    }

    /// The same in an object's two events, and never used for another object.
    pub fn id(&self) -> u64 {
        self.facts.sample.id
    }

    /// Where the object is, or was. Addresses are reused, so pair events by [`id`](Self::id).
    pub fn address(&self) -> usize {
        self.facts.address
    }

    /// The bytes that were asked for.
    pub fn size(&self) -> usize {
        self.facts.size
    }

    /// The bytes that were given, which is what profiles count.
    pub fn usable_size(&self) -> usize {
        self.facts.sample.usize_ as usize
    }

    /// How many objects of this size the sample stands for.
    pub fn weight(&self) -> f64 {
        self.facts.sample.weight
    }

    /// The profiler's number for the thread that allocated the object.
    pub fn thread(&self) -> u64 {
        self.facts.sample.thread
    }

    /// When it happened, since the allocator started.
    pub fn time(&self) -> Duration {
        Duration::from_nanos(self.facts.time)
    }

    /// How long the object had lived by then.
    pub fn age(&self) -> Duration {
        Duration::from_nanos(self.facts.time.saturating_sub(self.facts.sample.time))
    }

    /// The stack of the allocation, in both kinds of event: return addresses, frames and labels,
    /// leaf first. [`resolve`](crate::resolve) names them.
    pub fn stack(&self) -> &'a [usize] {
        self.stack
    }
}

/// A place for one subscriber at a time.
struct Slot {
    claimed: AtomicBool,
    open: AtomicBool,
    /// When the subscription began. A push for the slot's last subscriber may come later.
    since: AtomicU64,
    /// Whether the subscriber wants only to estimate what became of the objects since then.
    is_for_window: AtomicBool,
    thinning: Thinning,
    queue: Queue<Facts, usize>,
}

impl Slot {
    /// Queues no more than a window's estimates need.
    fn push_for_window(&self, Event { mut facts, stack }: Event<'_>) {
        let je_prof_sample_t { id, time, .. } = facts.sample;
        if facts.kind == EventKind::Free {
            if time >= self.since.load(Ordering::Relaxed) && !self.thinning.has_left_out(id) {
                self.queue.push(facts, &[]);
            }
            return;
        }
        let (used, capacity) = self.queue.fill();
        if let Some(factor) = self.thinning.admit(id, used, capacity) {
            facts.sample.weight *= factor;
            self.queue.push(facts, stack);
        }
    }
}

static SLOTS: List<Slot> = List::new();

/// Runs inside the allocator.
pub(super) fn publish(event: &Event<'_>) {
    for slot in SLOTS.iter().filter(|it| it.open.load(Ordering::Acquire)) {
        match slot.is_for_window.load(Ordering::Relaxed) {
            true => slot.push_for_window(*event),
            false => slot.queue.push(event.facts, event.stack),
        }
    }
}

/// A subscription to the events of all threads, for code that runs outside the allocator.
///
/// Events wait in a queue that is bounded in bytes, about 100 for each plus 8 a frame. When it is
/// full they are dropped and counted, and the program never waits. An object's two events arrive in
/// order, but expect frees of objects from before the subscription. There can be several
/// subscribers. What the receiver allocates is sampled like anything else, so at a high sample rate
/// turn that off with [`set_thread_sampling`](crate::set_thread_sampling), or it feeds itself.
///
/// ```
/// # #[global_allocator]
/// # static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;
/// # fn main() -> jemalloc_prof::Result<()> {
/// let mut events = jemalloc_prof::Events::subscribe(1 << 20)?;
/// drop(std::hint::black_box(vec![0u8; 64 << 20]));
/// while let Some(event) = events.try_recv() {
///     println!("{:?} of {} bytes, id {}", event.kind(), event.size(), event.id());
/// }
/// # Ok(()) }
/// ```
pub struct Events {
    // The fields are dropped in this order, so the queue is empty when the slot is given up.
    current: Option<Item<Facts, usize>>,
    receiver: Receiver<Facts, usize>,
    claim: Claim,
    dropped_before: u64,
}

struct Claim(&'static Slot);

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.claimed.store(false, Ordering::Release);
    }
}

impl Events {
    /// Starts to queue events, in at most `capacity` bytes.
    pub fn subscribe(capacity: usize) -> Result<Self> {
        Self::open(capacity, false)
    }

    /// Like [`subscribe`](Self::subscribe), but frees have no stack, and samples are
    /// [thinned](Thinning) before the queue is full.
    pub(crate) fn for_window(capacity: usize) -> Result<Self> {
        Self::open(capacity, true)
    }

    fn open(capacity: usize, is_for_window: bool) -> Result<Self> {
        let _own = Unsampled::enter()?;
        super::connect_events()?;
        let since = ctl::ready()?.now;
        let free = SLOTS
            .iter()
            .find(|slot| !slot.claimed.swap(true, Ordering::Acquire));
        let slot = free.unwrap_or_else(|| {
            SLOTS.add(Slot {
                claimed: AtomicBool::new(true),
                open: AtomicBool::new(false),
                since: AtomicU64::new(0),
                is_for_window: AtomicBool::new(false),
                thinning: Thinning::new(),
                queue: Queue::new(),
            })
        });
        let dropped_before = slot.queue.dropped();
        slot.queue.set_capacity(capacity);
        slot.since.store(since, Ordering::Relaxed);
        slot.is_for_window.store(is_for_window, Ordering::Relaxed);
        slot.thinning.largest_factor.store(1, Ordering::Relaxed);
        slot.open.store(true, Ordering::Release);
        Ok(Self {
            current: None,
            receiver: Receiver::new(&slot.queue),
            claim: Claim(slot),
            dropped_before,
        })
    }

    /// The next event, if there is one.
    pub fn try_recv(&mut self) -> Option<Event<'_>> {
        self.advance();
        self.current()
    }

    /// The next event, or `None` if there is none within `timeout`. It looks once a millisecond,
    /// which spares the allocating threads a system call.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Option<Event<'_>> {
        let started = Instant::now();
        while !self.advance() && started.elapsed() < timeout {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.current()
    }

    /// How many events have been lost because the queue was full.
    pub fn dropped(&self) -> u64 {
        self.claim.0.queue.dropped() - self.dropped_before
    }

    /// At worst, one sample in this many has been kept for a window.
    pub(crate) fn thinned_by(&self) -> u64 {
        self.claim.0.thinning.largest_factor.load(Ordering::Relaxed)
    }

    /// Takes no more events. Those in the queue can still be received.
    pub(crate) fn close(&self) {
        self.claim.0.open.store(false, Ordering::Release);
    }

    fn advance(&mut self) -> bool {
        self.current = None;
        let since = self.claim.0.since.load(Ordering::Relaxed);
        let mut items = std::iter::from_fn(|| self.receiver.pop());
        self.current = items.find(|item| item.header().time >= since);
        self.current.is_some()
    }

    /// The event that was received last.
    pub(crate) fn current(&self) -> Option<Event<'_>> {
        self.current.as_ref().map(|item| Event {
            facts: *item.header(),
            stack: item.items(),
        })
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        self.close();
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events")
            .field("dropped", &self.dropped())
            .finish_non_exhaustive()
    }
}
