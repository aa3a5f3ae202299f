//! Allocating from as many different stacks as are wanted.
//!
//! A stack is a path through `LEVELS` levels of four functions each, chosen by the digits of a
//! number. With the allocator's frames and the thread's first ones, it is about 36 frames deep.

use std::cell::RefCell;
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

/// The steady heap: 16 MiB of objects, of which a batch at a time is replaced.
const STEADY_SIZE: usize = 896;
const STEADY_OBJECTS: usize = (16 << 20) / STEADY_SIZE;
const BATCH: usize = 64;
/// Other memory that is read for each batch: 2.3 MiB for each 512 KiB allocated.
const BATCH_READS: usize = 256 << 10;
/// In a path, this bit makes the last level replace a batch.
const REPLACE: u64 = 1 << (2 * LEVELS);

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
        None if path == 0 => Vec::with_capacity(64),
        None => replace_batch(),
    };
    // Keeps the call from becoming a jump, and the functions from being merged.
    black_box((LEVEL, WAY, block.as_ptr()));
    block
}

/// Different numbers below 2^54 give different stacks, which differ all along their length.
fn allocate(number: u64) -> Block {
    descend(number, 0)
}

#[inline(always)]
fn descend(number: u64, flag: u64) -> Block {
    let path = (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) % (1 << (2 * LEVELS))) | flag;
    STEPS[0][path as usize % 4](path / 4)
}

/// Numbers are never used twice, so each gives a stack that the profiler has not seen.
static NEXT: AtomicU64 = AtomicU64::new(CYCLE);

fn allocate_from_new_stack() -> Block {
    allocate(NEXT.fetch_add(1, Relaxed))
}

/// Leaks one block from each of `count` new stacks.
pub fn fill(count: u64) {
    let leak =
        move || (0..count).for_each(|_| std::mem::forget(touched(allocate_from_new_stack())));
    thread::spawn(leak).join().expect("no panic");
}

/// Leaks `count` blocks from a few stacks.
pub fn keep(count: u64) {
    let leak = move || (0..count).for_each(|i| std::mem::forget(touched(allocate(i % CYCLE))));
    thread::spawn(leak).join().expect("no panic");
}

/// Memory counts as resident only once it has been written.
fn touched(mut block: Block) -> Block {
    block.push(1);
    black_box(block)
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

/// Memory whose reading pushes all else out of the caches.
fn other_memory() -> &'static [AtomicU64] {
    static WORDS: [AtomicU64; SWEEP_BYTES / 8] = [const { AtomicU64::new(0) }; SWEEP_BYTES / 8];
    static MAPPED: std::sync::Once = std::sync::Once::new();
    MAPPED.call_once(|| WORDS.iter().for_each(|word| word.store(1, Relaxed)));
    &WORDS
}

fn read_lines(words: &[AtomicU64]) {
    let lines = words.iter().step_by(8);
    black_box(lines.map(|word| word.load(Relaxed)).sum::<u64>());
}

/// The same with the caches swept, untimed, before each allocation: samples are rare events.
pub fn cycle_cold(threads: u64, count: u64) -> u64 {
    let swept = other_memory();
    on_threads(threads, |barrier| {
        let one = |i: u64| time(|| drop(allocate(i % CYCLE)));
        black_box((0..CYCLE).map(one).sum::<u64>());
        let cold = |i| {
            read_lines(swept);
            one(i)
        };
        barrier.wait();
        (0..count).map(cold).sum()
    })
}

#[derive(Default)]
struct Steady {
    objects: Vec<Block>,
    batches: usize,
    nanos: u64,
}

thread_local! {
    static STEADY: RefCell<Steady> = RefCell::default();
}

#[inline(never)]
fn replace_batch() -> Block {
    STEADY.with_borrow_mut(|steady| {
        let first = steady.batches * BATCH;
        steady.nanos += time(|| {
            for i in first..first + BATCH {
                steady.objects[i % STEADY_OBJECTS] = Vec::with_capacity(STEADY_SIZE);
            }
        });
        steady.batches += 1;
    });
    Block::new()
}

/// The time in malloc and free while a steady heap allocates `intervals` times 512 KiB. Other
/// memory is read between batches, untimed, as a program's own work would.
pub fn steady(intervals: u64) -> u64 {
    let reads = other_memory().chunks_exact(BATCH_READS / 8);
    let first = STEADY.with_borrow_mut(|steady| {
        steady.objects.resize_with(STEADY_OBJECTS, Block::new);
        steady.nanos = 0;
        steady.batches
    });
    let batches = intervals as usize * (512 << 10) / (STEADY_SIZE * BATCH);
    for (batch, words) in (first..first + batches).zip(reads.cycle()) {
        read_lines(words);
        descend(batch as u64 % CYCLE, REPLACE);
    }
    STEADY.with_borrow(|steady| steady.nanos)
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
