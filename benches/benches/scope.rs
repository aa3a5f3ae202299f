//! What frames and labels cost the code that carries them.

use benches::{Program, Table, Timer, Worker, duration};

fn main() {
    let mut worker = Worker::start(&Program::ours(), "");
    let mut timer = Timer::new(0.5);
    let mut table = Table::new(
        "Entering and leaving a scope, and one poll. Target: 10 ns, and no allocation.",
        &[
            "Operation",
            "Time",
            "Without it",
            "Bytes allocated in 1,000,000",
        ],
    );

    for (bare, commands) in [
        ("call", ["frame-scope", "label-scope"]),
        ("poll", ["frame-poll", "label-poll"]),
    ] {
        let base = timer.median("scope", bare, &mut worker, bare);
        for command in commands {
            let time = timer.median("scope", command, &mut worker, command);
            let allocated = worker.ask(&format!("{command} 1000000"))[1];
            table.row([
                command.to_owned(),
                duration(time),
                duration(base),
                allocated.to_string(),
            ]);
        }
    }
    table.print();
}
