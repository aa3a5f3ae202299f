//! The cost of one sampled allocation and its free, over 256 stacks about 36 frames deep.

use benches::{EVERY, OFF, Program, Table, Timer, UPSTREAM_DEFAULTS, Worker, duration, times};

fn main() {
    let (ours, stock) = (Program::ours(), Program::stock());
    let libunwind = Program::stock_with_libunwind();
    let plain = format!("{EVERY},{UPSTREAM_DEFAULTS}");
    let mut workers = [
        ("libgcc", &stock, EVERY),
        ("libunwind", &libunwind, EVERY),
        ("ours", &ours, EVERY),
        ("ours with upstream's defaults", &ours, &plain),
        ("not sampled", &ours, OFF),
    ]
    .map(|(name, program, conf)| (name, Worker::start(program, conf)));

    let mut timer = Timer::new(1.0);
    let mut table = Table::new(
        "A sampled allocation and its free, the 27 calls down to it included. \
         Targets: 5× libgcc, and ahead of libunwind.",
        &[
            "Caches",
            "Threads",
            "Allocator",
            "Time",
            "Beside libgcc",
            "Beside libunwind",
        ],
    );
    for (cold, caches) in ["warm", "cold"].into_iter().enumerate() {
        for threads in [1, 2] {
            let group = format!("sample/{caches}/{threads}");
            let command = format!("sample {threads} {cold}");
            let results = workers
                .each_mut()
                .map(|(name, worker)| (*name, timer.median(&group, name, worker, &command)));
            for (name, time) in results {
                table.row([
                    caches.to_owned(),
                    threads.to_string(),
                    name.to_owned(),
                    duration(time),
                    times(results[0].1 / time),
                    times(results[1].1 / time),
                ]);
            }
        }
    }
    table.print();
}
