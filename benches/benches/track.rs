//! Exact counts for a test: `testing::track` beside the dhat crate.

use benches::{Program, Table, Worker, bytes, duration, times};

const OBJECTS: u64 = 1_000_000;
const ROUNDS: usize = 5;

fn main() {
    let (ours, dhat) = (Program::ours(), Program::dhat());
    let ways = [
        ("dhat", &dhat, "boxes"),
        ("track", &ours, "track-boxes"),
        (
            "track_threads, on one new thread",
            &ours,
            "track-thread-boxes",
        ),
        ("Not tracked", &ours, "boxes"),
    ];
    // A process for each run, since the peak of RSS never falls.
    let mut runs = ways.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for ((_, program, command), runs) in ways.iter().zip(&mut runs) {
            let mut worker = Worker::start(program, "");
            let time = worker.ask(&format!("{command} {OBJECTS}"))[0];
            runs.push((time, worker.ask("peak-rss")[0]));
        }
    }
    let medians = runs.map(|mut runs| {
        runs.sort_by(|a, b| a.0.total_cmp(&b.0));
        runs[ROUNDS / 2]
    });
    let mut table = Table::new(
        "A million boxes of 32 bytes, all live at once and then freed.",
        &["Tool", "Time", "Of dhat's", "Peak RSS", "Of dhat's"],
    );
    for ((name, ..), (time, rss)) in ways.into_iter().zip(medians) {
        table.row([
            name.to_owned(),
            duration(time),
            times(time / medians[0].0),
            bytes(rss),
            times(rss / medians[0].1),
        ]);
    }
    table.print();
}
