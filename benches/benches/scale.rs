//! How `dump_to`'s time and memory, and the wait that it causes, grow with the heap.

use benches::{EVERY, Program, Table, Timer, Worker, bytes, duration};

fn main() {
    let mut worker = Worker::start(&Program::ours(), EVERY);
    let mut timer = Timer::new(0.5);
    let mut table = Table::new(
        "dump_to into a sink. Targets: less extra memory than text; the same cost for each stack.",
        &[
            "Stacks",
            "Time",
            "A stack",
            "Text",
            "Extra memory",
            "Of the text",
            "Longest wait",
        ],
    );

    let mut live = 0;
    for stacks in [1_000, 10_000, 100_000, 1_000_000] {
        worker.fill(stacks - live);
        live = stacks;
        let once = worker.ask("stream-once");
        let (extra, text) = (once[1], once[3]);
        let time = timer.median("scale", &stacks.to_string(), &mut worker, "stream");
        let wait = worker.ask("stream-stall 3")[0] / 3.0;
        table.row([
            stacks.to_string(),
            duration(time),
            duration(time / stacks as f64),
            bytes(text),
            bytes(extra),
            format!("{:.0}%", extra / text * 100.0),
            duration(wait),
        ]);
    }
    table.print();
}
