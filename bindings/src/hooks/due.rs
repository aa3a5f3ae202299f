//! Automatic dumps that are due. The thread that sets one off only counts it, and ours makes it.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// A backlog of interval dumps is worked on for this long. The rest of it is dropped.
const CATCH_UP: Duration = Duration::from_secs(1);
/// After a high-water dump, the next waits this long, or nine times as long as that one took.
const HIGH_WATER_GAP: Duration = Duration::from_millis(100);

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

thread_local! {
    static IS_SERVING: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
pub(super) struct Due {
    intervals: AtomicU64,
    high_water: AtomicBool,
    /// No more dumps are taken.
    closed: AtomicBool,
    /// The thread has made the last dump.
    ended: AtomicBool,
    thread: OnceLock<Thread>,
}

impl Due {
    /// Runs inside the allocator. Returns false if dumps are no longer taken.
    pub(super) fn add(&self, cause: DumpCause) -> bool {
        if self.closed.load(SeqCst) {
            return false;
        }
        let is_news = match cause {
            DumpCause::Interval => self.intervals.fetch_add(1, SeqCst) == 0,
            _ => !self.high_water.swap(true, SeqCst),
        };
        if is_news {
            self.wake();
        }
        true
    }

    fn wake(&self) {
        self.thread.get().inspect(|thread| thread.unpark());
    }

    pub(super) fn wait_for_thread(&self) {
        self.thread.wait();
    }

    /// Calls `dump` for each that is due until [`settle`](Self::settle), and tells `dropped` how
    /// many it has left out.
    pub(super) fn serve(&self, dump: impl Fn(DumpCause), dropped: impl Fn(u64)) {
        IS_SERVING.set(true);
        self.thread.get_or_init(thread::current);
        let mut rested = Instant::now();
        loop {
            let (is_last, started) = (self.closed.load(SeqCst), Instant::now());
            let mut left = self.intervals.swap(0, SeqCst);
            while left > 0 {
                dump(DumpCause::Interval);
                left -= 1;
                if started.elapsed() > CATCH_UP {
                    break;
                }
            }
            dropped(left);
            let started = Instant::now();
            if (is_last || started >= rested) && self.high_water.swap(false, SeqCst) {
                dump(DumpCause::HighWater);
                rested = Instant::now() + HIGH_WATER_GAP.max(9 * started.elapsed());
            }
            if is_last {
                return self.ended.store(true, SeqCst);
            }
            match self.high_water.load(SeqCst) {
                true => thread::park_timeout(rested.saturating_duration_since(Instant::now())),
                false => thread::park(),
            }
        }
    }

    /// Takes no more, and waits up to `patience` for those that are due.
    pub(super) fn settle(&self, patience: Duration) {
        self.closed.store(true, SeqCst);
        self.wake();
        // A C hook runs on the thread that serves, and may call `exit`.
        if IS_SERVING.get() {
            return;
        }
        let started = Instant::now();
        while !self.ended.load(SeqCst) && started.elapsed() < patience {
            thread::sleep(Duration::from_micros(200));
        }
    }
}
