//! Allocating from as many different stacks as are wanted.
//!
//! A stack is a path through `LEVELS` levels of four functions each, chosen by the digits of a
//! number. With the allocator's frames and the thread's first ones, it is about 36 frames deep.

use std::hint::black_box;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;

use crate::measure::time;

const LEVELS: usize = 27;
/// The number of stacks that `cycle_warm` and `cycle_cold` go through.
const CYCLE: u64 = 256;
/// More than a core's share of the caches.
const SWEEP_BYTES: usize = 64 << 20;

type Block = Vec<u8>;
type Step = fn(u64) -> Block;

macro_rules! steps {
    ($($level:literal)*) => {
        [$([step::<$level, 0>, step::<$level, 1>, step::<$level, 2>, step::<$level, 3>]),*]
    };
}

static STEPS: [[Step; 4]; LEVELS] =
    steps!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26);

#[inline(never)]
fn step<const LEVEL: usize, const WAY: usize>(path: u64) -> Block {
    let block = match STEPS.get(LEVEL + 1) {
        Some(next) => next[path as usize % 4](path / 4),
        None => Vec::with_capacity(64),
    };
    // Keeps the call from becoming a jump, and the functions from being merged.
    black_box((LEVEL, WAY, block.as_ptr()));
    block
}

/// Different numbers below 2^54 give different stacks, which differ all along their length.
fn allocate(number: u64) -> Block {
    let path = number.wrapping_mul(0x9e37_79b9_7f4a_7c15) % (1 << (2 * LEVELS));
    STEPS[0][path as usize % 4](path / 4)
}

/// Numbers are never used twice, so each gives a stack that the profiler has not seen.
static NEXT: AtomicU64 = AtomicU64::new(CYCLE);

fn allocate_from_new_stack() -> Block {
    allocate(NEXT.fetch_add(1, Relaxed))
}

/// Leaks one block from each of `count` new stacks.
pub fn fill(count: u64) {
    let leak = move || (0..count).for_each(|_| std::mem::forget(allocate_from_new_stack()));
    thread::spawn(leak).join().expect("no panic");
}

/// Runs `work` on several threads at once, and returns the mean of their results.
fn on_threads(threads: u64, work: impl Fn(&Barrier) -> u64 + Sync) -> u64 {
    let barrier = Barrier::new(threads as usize);
    thread::scope(|scope| {
        let start = |_| scope.spawn(|| work(&barrier));
        let handles: Vec<_> = (0..threads).map(start).collect();
        let results = handles.into_iter().map(|h| h.join().expect("no panic"));
        results.sum::<u64>() / threads
    })
}

/// A thread's time for `count` allocations, each freed at once.
pub fn cycle_warm(threads: u64, count: u64) -> u64 {
    on_threads(threads, |barrier| {
        let cycle = |count| (0..count).for_each(|i| drop(allocate(i % CYCLE)));
        cycle(CYCLE);
        barrier.wait();
        time(|| cycle(count))
    })
}

/// The same with the caches swept, untimed, before each allocation: samples are rare events.
pub fn cycle_cold(threads: u64, count: u64) -> u64 {
    static SWEPT: [AtomicU64; SWEEP_BYTES / 8] = [const { AtomicU64::new(0) }; SWEEP_BYTES / 8];
    static MAPPED: std::sync::Once = std::sync::Once::new();
    MAPPED.call_once(|| SWEPT.iter().for_each(|word| word.store(1, Relaxed)));

    on_threads(threads, |barrier| {
        let one = |i: u64| time(|| drop(allocate(i % CYCLE)));
        black_box((0..CYCLE).map(one).sum::<u64>());
        let cold = |i| {
            let lines = SWEPT.iter().step_by(8);
            black_box(lines.map(|word| word.load(Relaxed)).sum::<u64>());
            one(i)
        };
        barrier.wait();
        (0..count).map(cold).sum()
    })
}

/// The longest that an allocation from a new stack, with its free, takes on another thread while
/// `work` runs on this one.
pub fn longest_wait_during<T>(work: impl FnOnce() -> T) -> u64 {
    let (started, done) = (AtomicBool::new(false), AtomicBool::new(false));
    thread::scope(|scope| {
        let other = scope.spawn(|| {
            drop(allocate_from_new_stack());
            started.store(true, Relaxed);
            let mut longest = 1;
            while !done.load(Relaxed) {
                longest = longest.max(time(|| drop(allocate_from_new_stack())));
            }
            longest
        });
        // Spinning keeps this thread on its core, so that the other one goes to another.
        while !started.load(Relaxed) {
            std::hint::spin_loop();
        }
        work();
        done.store(true, Relaxed);
        other.join().expect("no panic")
    })
}
