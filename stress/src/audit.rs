//! What must hold once every block has been freed, and how memory moves from round to round.

use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use jemalloc_prof::{Column, Leaks, Profile, Stats, Status};

use crate::check::check;
use crate::{heap, raw};

/// Counted through jemalloc's own sample hooks, apart from the records that are audited.
pub static SAMPLED: AtomicU64 = AtomicU64::new(0);
static FREED: AtomicU64 = AtomicU64::new(0);

/// The C library keeps a few allocations for good, such as those of its cache of thread stacks.
const KEPT_BY_LIBC: u64 = 200;
/// The profiler's tables keep the room that they once needed, which the size of the pool bounds.
const RECORD_BYTES_MAX: u64 = 16 << 20;
/// How much more may be allocated after the last rounds than after the first.
const GROWTH_MAX: u64 = 16 << 20;

pub fn open() {
    type Object = *const c_void;
    extern "C" fn sampled(_: Object, _: usize, _: Object, _: u32, _: usize) {
        SAMPLED.fetch_add(1, SeqCst);
    }
    extern "C" fn freed(_: Object, _: usize) {
        FREED.fetch_add(1, SeqCst);
    }
    SAMPLED.store(jemalloc_prof::status().samples, SeqCst);
    // SAFETY: the names take functions of these types.
    let codes = unsafe {
        [
            raw::write(c"experimental.hooks.prof_sample", sampled as Object),
            raw::write(c"experimental.hooks.prof_sample_free", freed as Object),
        ]
    };
    assert_eq!(codes, [0, 0]);
}

fn assert_no_blocks(profile: &Profile) {
    check(profile);
    for sample in profile.samples() {
        let live = sample.counts()[Column::InuseSpace].value;
        let stack = || {
            sample
                .frames()
                .map(|frame| frame.name())
                .collect::<Vec<_>>()
        };
        assert!(
            live == 0.0 || sample.label(heap::OWNED).is_none(),
            "{live} freed bytes are still in the profile, at {:#?}",
            stack()
        );
    }
}

/// With no object of ours left and a reset done, only what others keep may be on record.
fn balances(status: &Status) -> bool {
    status.samples == SAMPLED.load(SeqCst) - FREED.load(SeqCst)
        && status.samples <= if status.is_malloc { KEPT_BY_LIBC } else { 0 }
        && status.stacks <= status.samples
        && (status.samples > 0 || status.padding_bytes == 0)
        && status.record_bytes <= RECORD_BYTES_MAX
}

pub fn close_round() -> (Status, Stats) {
    assert_no_blocks(&jemalloc_prof::snapshot().unwrap());
    let left = Leaks::new().profile().unwrap();
    assert_no_blocks(&left);

    // A dump hook's thread cannot be joined, and may not have quite ended.
    let started = Instant::now();
    let status = loop {
        raw::forget_recent();
        jemalloc_prof::reset().unwrap();
        let status = jemalloc_prof::status();
        if balances(&status) {
            break status;
        }
        assert!(
            started.elapsed().as_secs() < crate::watchdog::limit_seconds() / 4,
            "the books do not balance: {SAMPLED:?} sampled, {FREED:?} freed\n{status}\n{}",
            left.to_folded(Column::InuseSpace)
        );
        std::thread::sleep(Duration::from_millis(5));
    };
    assert_eq!(status.short_backtraces, 0, "{status}");
    raw::purge();
    (status, jemalloc_prof::stats().unwrap())
}

/// Prints about ten lines in a run, and fails if what stays allocated keeps growing.
pub struct Trend<'a> {
    name: &'a str,
    step: Duration,
    next: Duration,
    rounds: u64,
    first: Option<u64>,
    last: u64,
}

impl<'a> Trend<'a> {
    pub fn new(name: &'a str, length: Duration) -> Self {
        Self {
            name,
            step: (length / 10).max(Duration::from_secs(5)),
            next: Duration::ZERO,
            rounds: 0,
            first: None,
            last: 0,
        }
    }

    pub fn record(&mut self, (status, stats): (Status, Stats), at: Duration, last: bool) {
        self.rounds += 1;
        self.first.get_or_insert(stats.allocated);
        self.last = stats.allocated;
        if at < self.next && !last {
            return;
        }
        self.next += self.step;
        println!(
            "{}: {:4} s, round {:4}: {} samples and {} stacks left; KiB: records {}, allocated {}, \
             metadata {}, rss {}",
            self.name,
            at.as_secs(),
            self.rounds,
            status.samples,
            status.stacks,
            status.record_bytes >> 10,
            stats.allocated >> 10,
            stats.metadata >> 10,
            stats.rss.unwrap_or(0) >> 10,
        );
    }

    pub fn finish(self) {
        let growth = self.last.saturating_sub(self.first.unwrap_or(0));
        assert!(growth <= GROWTH_MAX, "{growth} more bytes stay allocated");
    }
}
