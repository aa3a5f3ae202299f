//! What sampling adds to an allocation and its free, over 256 stacks about 36 frames deep.
//!
//! A sample's cost is a small difference between two processes, on a machine whose speed drifts.
//! So all workers take short turns, and each figure is the median over the rounds.

use benches::{Peer, Rate, Table, bytes, duration, times};

const ROUNDS: usize = 41;

struct Case {
    name: &'static str,
    rate: Rate,
    command: &'static str,
    /// The samples in one turn.
    count: u64,
}

const fn case(name: &'static str, rate: Rate, command: &'static str, count: u64) -> Case {
    Case {
        name,
        rate,
        command,
        count,
    }
}

const CASES: [Case; 5] = [
    case("warm", Rate::Every, "sample 1 0", 4_000),
    case("warm, 2 threads", Rate::Every, "sample 2 0", 4_000),
    case("cold", Rate::Every, "sample 1 1", 8),
    case("cold, 2 threads", Rate::Every, "sample 2 1", 8),
    case("default rate", Rate::Default, "steady", 140),
];

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// For each peer, the nanoseconds that one sample adds.
fn added_time(peers: &[Peer], case: &Case) -> Vec<f64> {
    let command = format!("{} {}", case.command, case.count);
    let start = |peer: &Peer| {
        (
            [case.rate, Rate::Off].map(|rate| peer.start(rate)),
            Vec::new(),
        )
    };
    let mut runs: Vec<_> = peers.iter().map(start).collect();
    for round in 0..=ROUNDS {
        for (workers, added) in &mut runs {
            let [on, off] = workers.each_mut().map(|worker| worker.ask(&command)[0]);
            // The first round fills the heap and the tables.
            if round > 0 {
                added.push((on - off) / case.count as f64);
            }
        }
    }
    runs.into_iter().map(|(_, added)| median(added)).collect()
}

/// The resident bytes that sampling adds for each object that `command` keeps.
fn added_memory(peer: &Peer, command: &str) -> f64 {
    const COUNT: f64 = 100_000.0;
    let [on, off] = [Rate::Every, Rate::Off].map(|rate| {
        let mut worker = peer.start(rate);
        worker.ask(&format!("{command} 10000"));
        let before = worker.ask("rss")[0];
        worker.ask(&format!("{command} {COUNT}"));
        worker.ask("rss")[0] - before
    });
    (on - off) / COUNT
}

fn main() {
    let peers = Peer::all();
    let mut table = Table::new(
        "What a sample adds. Targets beside stock: 14× warm, 6× cold, 4× at the default rate; \
         two threads at most 1.2× one.",
        &["Case", "Allocator", "Time", "Beside stock"],
    );
    for case in &CASES {
        let added = added_time(&peers, case);
        for (peer, time) in peers.iter().zip(&added) {
            let (time, ratio) = (duration(*time), times(added[0] / time));
            table.row([case.name.to_owned(), peer.name.to_owned(), time, ratio]);
        }
    }
    table.print();

    let mut table = Table::new(
        "Resident memory, with objects of 64 bytes. Targets: 64 bytes and the proxy for a \
         sample, and 400 bytes for a stack.",
        &["Allocator", "A live sample", "A stack"],
    );
    for peer in &peers {
        let sample = added_memory(peer, "keep");
        let stack = added_memory(peer, "fill") - sample;
        table.row([peer.name.to_owned(), bytes(sample), bytes(stack)]);
    }
    table.print();
}
