//! How long a dump holds up a thread that keeps allocating from new stacks. This needs two idle
//! cores: a thread that loses its core waits for the scheduler, not for the profiler.

use benches::{EVERY, Program, Table, Timer, Worker, duration, times};

fn main() {
    let programs = [("ours", Program::ours()), ("stock", Program::stock())];
    let mut timer = Timer::new(1.0);
    let mut table = Table::new(
        "Another thread's longest wait in a dump, as the median over dumps. \
         Target at 100,000 stacks: 20× shorter.",
        &["Stacks", "Ours", "Stock", "Shorter by"],
    );

    for stacks in [1_000, 10_000, 100_000] {
        let [ours, stock] = programs.each_ref().map(|(name, program)| {
            let mut worker = Worker::start(program, EVERY);
            worker.fill(stacks);
            worker.ask("dump 1");
            timer.median(&format!("stall/{stacks}"), name, &mut worker, "stall")
        });
        table.row([
            stacks.to_string(),
            duration(ours),
            duration(stock),
            times(stock / ours),
        ]);
    }
    table.print();

    let mut table = Table::new(
        "The fragmentation view of slabs that are half full. Target: no wait over 1 ms.",
        &["MiB of slabs", "It takes", "Another thread's longest wait"],
    );
    for mib in [256, 4096] {
        let mut worker = Worker::start(&programs[0].1, "prof:true");
        worker.ask(&format!("fragment {mib}"));
        let [time, wait] = ["fragmentation", "fragmentation-stall"]
            .map(|command| timer.median(&format!("{command}/{mib}"), "ours", &mut worker, command));
        table.row([mib.to_string(), duration(time), duration(wait)]);
    }
    table.print();
}
