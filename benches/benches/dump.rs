//! The time to get a `heap_v2` dump into a buffer.

use benches::{EVERY, Program, Table, Timer, Worker, bytes, duration, times};

fn main() {
    let mut workers = [Program::ours(), Program::stock()].map(|p| Worker::start(&p, EVERY));
    let mut timer = Timer::new(1.0);
    let mut table = Table::new(
        "dump_into, beside prof.dump to tmpfs and reading it back. Target at 100,000 stacks: 5×.",
        &[
            "Stacks",
            "Frames (ours, stock)",
            "Text",
            "Ours",
            "Stock",
            "Speed-up",
        ],
    );

    let mut live = 0;
    for stacks in [1_000, 10_000, 100_000] {
        let [our_shape, stock_shape] = workers.each_mut().map(|worker| {
            worker.fill(stacks - live);
            let shape = worker.ask("shape");
            assert!(
                shape[0] >= stacks as f64,
                "the dump has {} stacks",
                shape[0]
            );
            shape
        });
        live = stacks;
        let group = format!("dump/{stacks}");
        let ours = timer.median(&group, "ours", &mut workers[0], "dump");
        let stock = timer.median(&group, "stock", &mut workers[1], "dump");
        table.row([
            stacks.to_string(),
            format!("{}, {}", our_shape[1], stock_shape[1]),
            bytes(our_shape[2]),
            duration(ours),
            duration(stock),
            times(stock / ours),
        ]);
    }
    table.print();
}
