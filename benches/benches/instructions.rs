//! Costs that are too small for a clock, counted by callgrind.

use std::thread;

use benches::{OFF, Program, Table, UPSTREAM_DEFAULTS, instructions, percent};

const MALLOCS: f64 = 200_000.0;
const REQUESTS: f64 = 2_000.0;

/// jemalloc trims its caches by the clock, which would make counts depend on the machine's load.
const NO_CLOCK: &str = "tcache_gc_incr_bytes:1099511627776,dirty_decay_ms:-1";

/// Counts do not depend on load, so the runs share the machine.
fn count_all<const N: usize>(runs: [(&Program, &str, &[&str]); N]) -> [f64; N] {
    thread::scope(|scope| {
        runs.map(|(program, conf, commands)| {
            scope.spawn(move || instructions(program, &format!("{NO_CLOCK},{conf}"), commands))
        })
        .map(|run| run.join().expect("callgrind ran"))
    })
}

fn main() {
    let (ours, stock) = (Program::ours(), Program::stock());
    let libunwind = Program::stock_with_libunwind();

    let bare: &[&str] = &[&format!("malloc {MALLOCS}")];
    let scoped: &[&str] = &[&format!("malloc-in-scope {MALLOCS}")];
    let never = "prof:true,lg_prof_sample:60";
    let [stock_off, ours_off, stock_unsampled, unsampled, in_scope] = count_all([
        (&stock, OFF, bare),
        (&ours, OFF, bare),
        (&stock, never, bare),
        (&ours, never, bare),
        (&ours, never, scoped),
    ]);
    let mut table = Table::new(
        "Instructions for a malloc and its free. Target: at most one more.",
        &["Case", "Count", "Beside", "Count", "Change"],
    );
    for (name, count, base_name, base) in [
        (
            "ours, profiling off",
            ours_off,
            "stock, profiling off",
            stock_off,
        ),
        (
            "ours, not sampled",
            unsampled,
            "stock, not sampled",
            stock_unsampled,
        ),
        (
            "not sampled, in a frame and a label",
            in_scope,
            "in neither",
            unsampled,
        ),
    ] {
        table.row([
            name.to_owned(),
            format!("{:.2}", count / MALLOCS),
            base_name.to_owned(),
            format!("{:.2}", base / MALLOCS),
            percent(count, base),
        ]);
    }
    table.print();

    let json: &[&str] = &["json-warm-up 500", &format!("json {REQUESTS}")];
    let plain = format!("prof:true,{UPSTREAM_DEFAULTS}");
    let [ours_off, stock_off, on @ ..] = count_all([
        (&ours, OFF, json),
        (&stock, OFF, json),
        (&ours, "lg_prof_sample:22", json),
        (&ours, "", json),
        (&ours, "lg_prof_sample:16", json),
        (&ours, &plain, json),
        (&stock, "prof:true", json),
        (&libunwind, "prof:true", json),
    ]);
    let mut table = Table::new(
        "Instructions for a request to a JSON service on tokio. Target at 512 KiB: +1%.",
        &[
            "Allocator",
            "A sample every",
            "Count",
            "Profiling off",
            "Change",
        ],
    );
    let cases = [
        ("ours", "4 MiB", ours_off),
        ("ours", "512 KiB", ours_off),
        ("ours", "64 KiB", ours_off),
        ("ours with upstream's defaults", "512 KiB", ours_off),
        ("libgcc", "512 KiB", stock_off),
        ("libunwind", "512 KiB", stock_off),
    ];
    for ((name, rate, off), count) in cases.into_iter().zip(on) {
        table.row([
            name.to_owned(),
            rate.to_owned(),
            format!("{:.0}", count / REQUESTS),
            format!("{:.0}", off / REQUESTS),
            percent(count, off),
        ]);
    }
    table.print();
}
