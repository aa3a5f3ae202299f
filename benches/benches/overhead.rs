//! What sampling costs a JSON service, in CPU time and in memory, at three rates.
//!
//! The differences are smaller than a machine's drift over seconds, so this does not use criterion:
//! the workers take short turns, and each turn is compared with its neighbour.

use benches::{OFF, Program, Table, Worker, bytes, percent};

const RATES: [(u32, &str); 3] = [(22, "4 MiB"), (19, "512 KiB"), (16, "64 KiB")];
const TURNS: usize = 31;
/// Long enough for a few samples at the lowest rate: a process's first ones fault its tables in.
const WARM_UP: &str = "json-warm-up 3000";
const TURN: &str = "json-cpu 2000";
/// About 256 MiB of small objects.
const KEEP: &str = "json-keep 16000";

/// The median ratio of CPU times. Two processes of one program can differ by a percent or so,
/// through their layout in memory, so each turn has new ones.
fn cpu_ratio(program: &Program, conf: &str) -> f64 {
    let turn = |conf| {
        let mut worker = Worker::start(program, conf);
        worker.ask(WARM_UP);
        worker.ask(TURN)[0]
    };
    let mut ratios: Vec<f64> = (0..TURNS).map(|_| turn(conf) / turn(OFF)).collect();
    ratios.sort_by(f64::total_cmp);
    ratios[TURNS / 2]
}

fn main() {
    let programs = [("ours", Program::ours()), ("libgcc", Program::stock())];
    let mut table = Table::new(
        "Beside the same allocator with profiling off. The rows for \"never\" show the noise.",
        &[
            "Allocator",
            "A sample every",
            "CPU time",
            "RSS",
            "More RSS",
            "Change",
        ],
    );

    for (name, program) in &programs {
        let rss = |conf: &str| Worker::start(program, conf).ask(KEEP)[0];
        let base = rss(OFF);
        let on = RATES.map(|(lg, rate)| (format!("prof:true,lg_prof_sample:{lg}"), rate));
        for (conf, rate) in [(OFF.to_owned(), "never")].into_iter().chain(on) {
            let rss = rss(&conf);
            table.row([
                (*name).to_owned(),
                rate.to_owned(),
                percent(cpu_ratio(program, &conf), 1.0),
                bytes(rss),
                bytes(rss - base),
                percent(rss, base),
            ]);
        }
    }
    table.print();
}
