//! Gzipped pprof with function names, beside jemalloc_pprof with `symbolize`.

use benches::{EVERY, Program, Table, Timer, Worker, bytes, duration, times};

fn with_heap(program: &Program, stacks: u64) -> Worker {
    let mut worker = Worker::start(program, EVERY);
    worker.fill(stacks);
    // At this rate jemalloc_pprof would spend its time sampling its own allocations.
    worker.ask("pause");
    worker
}

fn main() {
    let small = [Program::ours(), Program::jemalloc_pprof()];
    let large = Program::large_pair();

    let mut timer = Timer::new(1.0);
    let mut speed = Table::new(
        "pprof(), after the first call. Target at 100,000 stacks: 20×.",
        &["Stacks", "Ours", "jemalloc_pprof", "Speed-up"],
    );
    for stacks in [10_000, 100_000] {
        let group = format!("pprof/{stacks}");
        let [ours, peer] = [("ours", &small[0]), ("jemalloc_pprof", &small[1])]
            .map(|(name, p)| timer.median(&group, name, &mut with_heap(p, stacks), "pprof"));
        speed.row([
            stacks.to_string(),
            duration(ours),
            duration(peer),
            times(peer / ours),
        ]);
    }

    let mut first = Table::new(
        "The first call, at 10,000 stacks: ours, then jemalloc_pprof. Target for the peak: 5× less.",
        &[
            "Binary",
            "Time",
            "Peak growth of RSS",
            "Less by",
            "Left afterwards",
        ],
    );
    for pair in [&small, &large] {
        let [ours, peer] = pair
            .each_ref()
            .map(|p| with_heap(p, 10_000).ask("pprof-once"));
        first.row([
            format!("{}, {}", bytes(pair[0].size()), bytes(pair[1].size())),
            format!("{}, {}", duration(ours[0]), duration(peer[0])),
            format!("{}, {}", bytes(ours[1]), bytes(peer[1])),
            times(peer[1] / ours[1]),
            format!("{}, {}", bytes(ours[2]), bytes(peer[2])),
        ]);
    }
    speed.print();
    first.print();
}
