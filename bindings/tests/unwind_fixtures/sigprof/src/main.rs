//! Run with every allocation sampled, this spends most of its time taking samples. So that is where
//! SIGPROF strikes, and pprof's handler unwinds through the heap profiler's own frames.

use std::hint::black_box;
use std::thread;

const SIGNALS: isize = 100;

#[inline(never)]
fn allocate_for_a_while() {
    for size in 1..5_000 {
        black_box(Vec::<u8>::with_capacity(size));
    }
}

fn main() {
    let guard = pprof::ProfilerGuard::new(1000).expect("the timer starts");
    let signals = || -> isize {
        let report = guard.report().build_unresolved().expect("a report");
        report.data.values().sum()
    };
    while signals() < SIGNALS {
        thread::scope(|scope| {
            scope.spawn(allocate_for_a_while);
            scope.spawn(allocate_for_a_while);
        });
    }

    let report = guard.report().build().expect("a report");
    let through = |name: &str| {
        let mut symbols = report.data.keys().flat_map(|s| s.frames.iter().flatten());
        symbols.any(|symbol| symbol.name().contains(name))
    };
    assert!(
        through("allocate_for_a_while"),
        "no CPU sample has the caller"
    );
    assert!(through("profx_"), "no signal struck inside a heap sample");
}
