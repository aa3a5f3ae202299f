//! With our jemalloc as `malloc`, a program that was written for glibc's gets what it expects.

use std::process::Command;

use super::host::compile;
use crate::support::{Desk, Run};

const JEMALLOC: &str = concat!(env!("OUT_DIR"), "/libjemalloc_prof.so");

/// Runs one command of `as_glibc.c`: alone, or on our jemalloc with these options.
fn run(command: &str, options: Option<&str>) -> Run {
    let desk = Desk::new();
    let flags = ["-fno-builtin", "-w", "-ldl", "-pthread"];
    compile(&desk, include_str!("../../data/as_glibc.c"), "host", &flags);
    let mut host = Command::new(desk.path().join("host"));
    host.arg(command).env_clear();
    if let Some(options) = options {
        host.env("LD_PRELOAD", JEMALLOC).env("MALLOC_CONF", options);
    }
    Run::from(host.output().unwrap()).ok()
}

fn numbers(text: &str) -> Vec<u64> {
    let words = text.split_whitespace();
    words.map(|word| word.parse().unwrap()).collect()
}

#[test]
fn odd_alignments_and_sizes_get_glibcs_answers() {
    let alone = run("edges", None).out;
    assert!(alone.contains("memalign(24, 100): off by 0, fits"));
    for options in ["", "lg_prof_sample:0", "prof:false"] {
        let ours = run("edges", Some(options)).out;
        assert_eq!(ours.lines().count(), alone.lines().count());
        for (ours, alone) in ours.lines().zip(alone.lines()) {
            assert_eq!(ours, alone, "with {options:?}");
        }
    }
}

#[test]
fn a_buffer_that_grows_by_small_steps_leaves_little_behind() {
    let peak = |options| numbers(&run("grow", options).out)[0];
    let (alone, ours) = (peak(None), peak(Some("")));
    assert!(ours < 2 * alone, "{ours} MiB, and {alone} MiB alone");
}

#[test]
fn a_trim_gives_back_what_idle_threads_have_freed() {
    // Nothing but the trim can purge.
    let out = run("trim", Some("dirty_decay_ms:-1")).out;
    let [full, answer, trimmed] = numbers(&out)[..] else {
        panic!("{out}");
    };
    assert!(full >= 200 && answer == 1 && trimmed < 32, "{out}");
}

#[test]
fn glibcs_statistics_describe_our_heap() {
    let run = run("figures", Some(""));
    assert_eq!(numbers(&run.out), [48, 48, 48, 16, 16, 16]);
    let mib_after = |start: &str| -> Vec<u64> {
        let rests = run.err.lines().filter_map(|line| line.strip_prefix(start));
        let figure = |rest: &str| numbers(rest.trim_end_matches("\"/>"))[0] >> 20;
        rests.map(figure).collect()
    };
    assert_eq!(mib_after("in use bytes     ="), [48, 48, 16, 16]);
    let held = mib_after("<system type=\"current\" size=\"");
    assert!(
        held.len() == 2 && held.iter().all(|mib| (48..56).contains(mib)),
        "{}",
        run.err
    );
}
