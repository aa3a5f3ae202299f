//! One JSON service under heaptrack, the dhat crate and jemalloc-prof.

use benches::{OFF, Program, Table, Timer, Worker, bytes, duration, times};

fn main() {
    let (ours, system, dhat) = (Program::ours(), Program::system(), Program::dhat());
    let mut timer = Timer::new(2.0);
    let mut measure = |name, mut worker: Worker| {
        let time = timer.median("tools", name, &mut worker, "json-64") / 64.0;
        (time, worker.ask("peak-rss")[0])
    };
    let jemalloc = measure("jemalloc", Worker::start(&ours, OFF));
    let malloc = measure("malloc", Worker::start(&system, ""));
    let rows = [
        ("jemalloc-prof", Worker::start(&ours, ""), jemalloc),
        ("heaptrack", Worker::under_heaptrack(&system), malloc),
        ("dhat", Worker::start(&dhat, ""), malloc),
    ];

    let mut table = Table::new(
        "A request under each tool, and on the same allocator without it. \
         heaptrack's second process is not counted.",
        &["Tool", "Time", "Without", "Slowdown", "Peak RSS", "Without"],
    );
    for (name, worker, (base_time, base_rss)) in rows {
        let (time, rss) = measure(name, worker);
        table.row([
            name.to_owned(),
            duration(time),
            duration(base_time),
            times(time / base_time),
            bytes(rss),
            bytes(base_rss),
        ]);
    }
    table.print();
}
