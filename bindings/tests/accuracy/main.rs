//! Estimates against heaps whose truth is known. `docs/accuracy.md` has the theory.

#![cfg(target_pointer_width = "64")]

#[path = "../common/mod.rs"]
mod common;
mod ledger;

use std::ffi::CString;
use std::sync::Barrier;
use std::{fs, process, ptr, thread};

use jemalloc_prof::jemalloc_profile::Counts;
use jemalloc_prof::{Column, Label, Profile};
use jemalloc_sys_fork as sys;
use ledger::{ALLOC, Blocks, Ledger, Pool, reset, sampled};

#[global_allocator]
static JEMALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

/// Without the last two, most of the time would go to returning untouched pages to the system.
const OPTIONS: &str =
    "prof_thread_active_init:false,junk:false,oversize_threshold:0,dirty_decay_ms:-1";

fn isolated(more_options: &str, test: impl FnOnce()) {
    common::isolated(&format!("{OPTIONS}{more_options}"), test);
}

fn snapshot() -> Profile {
    jemalloc_prof::snapshot().unwrap()
}

/// Each power of two from 8 B to 64 MiB, and a size just past it, which is in no class.
fn sizes() -> impl Iterator<Item = usize> {
    (3..=26).flat_map(|lg| [1 << lg, (1 << lg) + 1]).take(47)
}

/// As many as fit in 1 GiB of address space.
fn keepable(size: usize, made: usize) -> usize {
    made.min(2000).min((1 << 30) / size)
}

fn stock_dump() -> Vec<u8> {
    let path = format!("{}/{}.heap", env!("CARGO_TARGET_TMPDIR"), process::id());
    let name = CString::new(path.as_str()).unwrap();
    let (mut new, none) = (name.as_ptr(), ptr::null_mut());
    // SAFETY: the name takes a C string.
    let code = unsafe {
        let new = (&raw mut new).cast();
        sys::mallctl(c"prof.dump".as_ptr(), none, none.cast(), new, 8)
    };
    assert_eq!(code, 0);
    let text = fs::read(&path).unwrap();
    fs::remove_file(path).unwrap();
    text
}

/// Objects larger than the interval vary little, so that each size gets a sharp check of its own.
#[test]
fn each_size_in_every_format() {
    isolated(",prof_accum:true", || {
        for size in sizes().filter(|&size| size >= 512) {
            let (lg, made) = (size.ilog2() - 2, 26_000);
            let kept = keepable(size, made);
            let (mut blocks, mut ledger) = (Blocks::with_room(kept), Ledger::default());
            reset(lg);
            let usable = sampled(|| blocks.make(size, 0, made, kept));
            ledger.note(lg, usable, made, kept);
            ledger.assert_sharp(&ALLOC, &format!("{size} B"));

            let snapshot = snapshot();
            ledger.check(&snapshot, &Column::ALL, &format!("{size} B"));
            for (format, bytes) in [
                ("pprof", snapshot.to_pprof()),
                ("text", jemalloc_prof::dump().unwrap()),
                ("prof.dump", stock_dump()),
            ] {
                let profile = Profile::parse(&bytes).unwrap();
                ledger.check(&profile, &Column::ALL, &format!("{size} B, {format}"));
            }
        }
    });
}

/// Checks each size with about `samples` samples, and their mean sharply.
fn sweep(lg_for: impl Fn(usize) -> u32, samples: usize) {
    let mut pool = Pool::default();
    for size in sizes() {
        let lg = lg_for(size).max(9);
        let made = samples * ((1 << lg) / size).max(1);
        let kept = keepable(size, made);
        let (mut blocks, mut ledger) = (Blocks::with_room(kept), Ledger::default());
        reset(lg);
        let usable = sampled(|| blocks.make(size, 0, made, kept));
        ledger.note(lg, usable, made, kept);
        pool.add(&ledger, &snapshot(), &format!("{size} B at 2^{lg}"));
    }
    pool.check("all sizes");
}

#[test]
fn sizes_near_the_interval() {
    isolated("", || sweep(usize::ilog2, 13_000));
}

#[test]
fn sizes_well_below_the_interval() {
    isolated("", || sweep(|size| size.ilog2() + 3, 18_500));
}

#[test]
fn aligned_allocations() {
    isolated("", || {
        let (lg, made, kept) = (11, 15_000, 500);
        let (mut blocks, mut ledger) = (Blocks::with_room(12 * kept), Ledger::default());
        reset(lg);
        for align in [64, 1024, 4096, 65536] {
            for size in [3000, 5000, 20_000] {
                let flags = sys::MALLOCX_ALIGN(align);
                let usable = sampled(|| blocks.make(size, flags, made, kept));
                ledger.note(lg, usable, made, kept);
            }
        }
        ledger.assert_sharp(&ALLOC, "aligned");
        ledger.check(&snapshot(), &Column::ALL, "aligned");
    });
}

/// Each `realloc` counts as a new object, whether it grows, shrinks, moves or stays.
#[test]
fn reallocations() {
    isolated("", || {
        const STEPS: [usize; 6] = [9000, 9100, 40_000, 50_000, 30_000, 10_000];
        let (lg, chains, kept) = (13, 40_000, 20_000);
        let (mut blocks, mut ledger) = (Blocks::with_room(kept), Ledger::default());
        reset(lg);
        sampled(|| {
            for chain in 0..chains {
                // SAFETY: each block is null or live, and is given up by the call.
                let resize = |block, size| unsafe { sys::realloc(block, size) };
                let block = STEPS.into_iter().fold(ptr::null_mut(), resize);
                if chain < kept {
                    blocks.keep(block);
                } else {
                    // SAFETY: as above.
                    unsafe { sys::free(block) };
                }
            }
        });
        for size in STEPS {
            let kept = if size == STEPS[5] { kept } else { 0 };
            // SAFETY: the size is not zero.
            ledger.note(lg, unsafe { sys::nallocx(size, 0) }, chains, kept);
        }
        ledger.assert_sharp(&ALLOC, "realloc");
        ledger.check(&snapshot(), &Column::ALL, "realloc");
    });
}

/// All stays live, so this one is sharp for the inuse columns too.
#[test]
fn long_lived_threads_and_late_activation() {
    isolated(",prof_active:false,lg_prof_sample:10", || {
        let (threads, each) = (4, 40_000);
        let step = Barrier::new(threads);
        let work = || {
            let mut blocks = Blocks::with_room(each + 1000);
            sampled(|| {
                blocks.make(2048, 0, 1000, 1000);
                if step.wait().is_leader() {
                    jemalloc_prof::resume().unwrap();
                }
                step.wait();
                blocks.make(2048, 0, each, each);
            });
            blocks
        };
        let _blocks: Vec<_> = thread::scope(|scope| {
            let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
            workers.into_iter().map(|w| w.join().unwrap()).collect()
        });
        let mut ledger = Ledger::default();
        ledger.note(10, 2048, threads * each, threads * each);
        ledger.assert_sharp(&Column::ALL, "threads");
        ledger.check(&snapshot(), &Column::ALL, "threads");
    });
}

#[test]
fn short_lived_threads() {
    isolated("", || {
        // In the first case, all hangs on each thread's first draw.
        for (lg, threads, each) in [(14, 2000, 1), (11, 2000, 80)] {
            reset(lg);
            let run = |_| {
                let thread = thread::spawn(move || {
                    let mut blocks = Blocks::with_room(1);
                    sampled(|| blocks.make(4096, 0, each, 1));
                    blocks
                });
                thread.join().unwrap()
            };
            let _blocks: Vec<_> = (0..threads).map(run).collect();
            let mut ledger = Ledger::default();
            ledger.note(lg, 4096, threads * each, threads);
            ledger.check(&snapshot(), &Column::ALL, "short threads");
            if each > 1 {
                ledger.assert_sharp(&ALLOC, "short threads");
            }
        }
    });
}

/// Another thread changes the rate. Until this one follows, it samples and weighs at the old rate.
#[test]
fn rate_changes() {
    isolated("", || {
        const SIZE: usize = 8192;
        const LAG: usize = (64 << 10) / SIZE + 1;
        let (mut pool, mut before) = (Pool::default(), 12);
        reset(before);
        for lg in [11, 12, 13, 11, 13, 12].repeat(40) {
            let (made, kept) = (1000, 100);
            let (mut blocks, mut ledger) = (Blocks::with_room(kept), Ledger::default());
            thread::spawn(move || reset(lg)).join().unwrap();
            sampled(|| blocks.make(SIZE, 0, made, kept));
            ledger.note(lg.max(before), SIZE, LAG, LAG);
            ledger.note(lg, SIZE, made - LAG, kept - LAG);
            pool.add(&ledger, &snapshot(), &format!("2^{before} to 2^{lg}"));
            before = lg;
        }
        pool.check("rate changes");

        // At the old rate, no sample would ever come.
        reset(40);
        let (mut blocks, mut ledger) = (Blocks::with_room(0), Ledger::default());
        thread::spawn(|| reset(10)).join().unwrap();
        blocks.make(SIZE, 0, LAG, 0);
        sampled(|| blocks.make(SIZE, 0, 10_000, 0));
        ledger.note(10, SIZE, 10_000, 0);
        ledger.assert_sharp(&ALLOC, "2^40 to 2^10");
        ledger.check(&snapshot(), &Column::ALL, "2^40 to 2^10");
    });
}

/// Many equal heaps, each under a label of its own and with about 90 samples.
#[test]
fn error_bars_cover_the_truth_as_often_as_they_claim() {
    isolated("", || {
        const HEAPS: usize = 2000;
        const MIX: [(usize, usize); 3] = [(512, 300), (1280, 100), (6144, 30)];
        let (lg, mut ledger) = (12, Ledger::default());
        for (size, count) in MIX {
            ledger.note(lg, size, count, count);
        }
        let mut counts: Vec<Counts> = Vec::new();
        for _ in 0..HEAPS / 100 {
            let mut blocks = Blocks::with_room(100 * 430);
            reset(lg);
            for heap in 0..100 {
                let label = Label::new("heap", &heap.to_string());
                let make = |(size, count)| blocks.make(size, 0, count, count);
                label.scope(|| sampled(|| MIX.map(make)));
            }
            let first = counts.len();
            counts.resize(first + 100, Counts::default());
            for sample in snapshot().samples() {
                let heap: usize = sample.label("heap").unwrap().parse().unwrap();
                counts[first + heap] += *sample.counts();
            }
        }
        for column in Column::ALL {
            let sum = ledger.sum(column);
            let mean = |of: &dyn Fn(f64, f64) -> f64| {
                let each = counts.iter().map(|counts| counts[column]);
                let each = each.map(|e| of((e.value - sum.truth).abs(), e.standard_error()));
                each.sum::<f64>() / HEAPS as f64
            };
            // Each range reaches at least six standard deviations to either side.
            for (what, found, range) in [
                (
                    "within one",
                    mean(&|off, bar| f64::from(off <= bar)),
                    0.61..0.755,
                ),
                (
                    "within two",
                    mean(&|off, bar| f64::from(off <= 2.0 * bar)),
                    0.91..0.985,
                ),
                (
                    "stated",
                    mean(&|_, bar| bar * bar) / sum.variance,
                    0.975..1.025,
                ),
                (
                    "actual",
                    mean(&|off, _| off * off) / sum.variance,
                    0.79..1.23,
                ),
            ] {
                assert!(range.contains(&found), "{column:?}, {what}: {found}");
            }
        }
    });
}
