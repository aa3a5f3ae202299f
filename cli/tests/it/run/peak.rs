//! The answer that a run ends on, for programs whose peak RSS is known.

use serde_json::Value;

use super::host::{Served, compile, saved};
use crate::support::{Desk, MIB, eventually};

fn with_peaks() -> Desk {
    let desk = Desk::new();
    compile(&desk, include_str!("../../data/peaks.c"), "app", &[]);
    desk
}

fn why(desk: &Desk, source: &str) -> Value {
    desk.run(&format!("why --json {source}")).ok().json()["nodes"][0].take()
}

#[track_caller]
fn assert_near(bytes: &Value, mib: f64, node: &Value) {
    let found = bytes.as_f64().unwrap() / MIB;
    assert!(
        (found / mib - 1.0).abs() < 0.15,
        "{found} for {mib}: {node:#}"
    );
}

/// Runs the steps, and holds the program at its `pause` until the figure at `path` is so many MiB.
/// Returns what the run ends on, and the answer for its file.
fn run(flags: &str, steps: &str, pauses: usize, (path, mib): (&str, f64)) -> (String, Value) {
    let desk = with_peaks();
    let command = format!("run --serve 127.0.0.1:0 --rate 16KiB -o out {flags} ./app {steps}");
    let served = Served::start(desk.jeheap(&command), pauses);
    eventually(|| {
        desk.path().join("out").exists().then_some(())?;
        let node = why(&desk, "out");
        (node.pointer(path)?.as_f64()? >= mib * MIB).then_some(())
    });
    let text = served.finish();
    let (node, info) = (why(&desk, "out"), saved(&desk, "out").info().clone());
    assert_eq!(info.total("peak_rss"), node["peak_rss"].as_u64());
    assert!(info.total("peak_anonymous").unwrap() < info.total("peak_rss").unwrap());
    assert_eq!(info.total("rss"), None);
    (text, node)
}

#[test]
fn the_peak_of_a_short_spike_is_the_kernels() {
    let desk = with_peaks();
    for steps in ["mark", "private unmap mark", "model free private mark"] {
        let run = desk.run(&format!("run -o out ./app {steps}")).ok();
        let kernel: f64 = run.out.trim().parse().unwrap();
        let peak = saved(&desk, "out").info().total("peak_rss").unwrap() as f64;
        // It touches a little more as it prints and exits.
        assert!(
            (peak - kernel).abs() < 0.02 * kernel + MIB,
            "{peak} for {kernel}"
        );
        assert!(run.err.contains("\nPeak RSS "), "{}", run.err);
    }
}

#[test]
fn memory_outside_the_heap_leads_after_it_has_gone() {
    let (text, node) = run("", "private pause unmap", 1, ("/parts/other", 96.0));
    assert!(text.starts_with("At the peak of "), "{text}");
    assert!(
        text.contains("collector") && !text.contains("--rate"),
        "{text}"
    );
    assert_eq!(node["verdict"], "other");
    assert_eq!(text.lines().next(), node["answer"].as_str());
    assert_near(&node["peak_rss"], 100.0, &node);
}

#[test]
fn owners_are_ranked_by_what_is_resident() {
    for flags in ["--allocator own", "--allocator jemalloc"] {
        let (text, node) = run(flags, "window model pause", 1, ("/owners/0/value", 61.0));
        let row = |owner| {
            text.lines()
                .position(|line| line.starts_with(owner))
                .unwrap()
        };
        assert!(row("load_model") < row("open_window"), "{text}");
        assert!(text.contains("of 1.0 GiB asked for"), "{text}");
        assert!(text.contains("Next: Open the first owner"), "{text}");
        assert_near(&node["owners"][0]["value"], 64.0, &node);
        assert_near(&node["owners"][1]["asked"], 1024.0, &node);
        assert!(node["owners"][1]["value"].as_f64() < Some(13.0 * MIB));
    }
}

#[test]
fn the_columns_of_the_file_have_what_was_asked_for() {
    let desk = with_peaks();
    desk.run("run -o out ./app window model").ok();
    let top = desk.run("top --json out").ok().json();
    assert_near(&top["total"]["value"], 1088.0, &top);
    assert_eq!(saved(&desk, "out").label_keys(), ["pid", "process"]);
}

#[test]
fn workers_with_helpers_each_count_for_their_own() {
    let steps = "delegate model helper pause";
    let (_, node) = run("", steps, 8, ("/parts/live", 250.0));
    assert_near(&node["peak_rss"], 270.0, &node);
    assert_near(&node["owners"][0]["value"], 256.0, &node);
}

#[test]
fn pages_that_were_only_read_are_not_taken_for_shared_ones() {
    let steps = "zeros model helper pause";
    let (_, node) = run("", steps, 2, ("/owners/0/value", 61.0));
    assert_eq!(node["owners"][0]["owner"], "load_model", "{node:#}");
    assert_near(&node["owners"][0]["value"], 64.0, &node);
}

#[test]
fn static_data_is_named_and_all_is_explained() {
    let (text, node) = run("", "table pause", 1, ("/static_data", 48.0));
    assert!(text.contains("static data"), "{text}");
    let largest = &node["mappings"][0];
    assert!(largest["name"].as_str().unwrap().ends_with("/app"));
    assert_near(&largest["value"], 48.0, &node);
    assert!(node["unexplained"].as_f64() < Some(MIB), "{node:#}");
}

#[test]
fn a_mapper_is_named_beside_a_larger_heap() {
    let steps = "model model private pause";
    let (text, node) = run("", steps, 1, ("/parts/other", 96.0));
    assert_eq!(node["verdict"], "live");
    assert!(text.contains("96 MiB of `other` was mapped by"), "{text}");
}

#[test]
fn what_workers_share_counts_once() {
    let (text, node) = run(
        "",
        "model shared workers fill pause",
        5,
        ("/shared_memory", 96.0),
    );
    assert_near(&node["peak_rss"], 168.0, &node);
    assert_near(&node["parts"]["live"], 64.0, &node);
    assert_near(&node["shared_memory"], 96.0, &node);
    assert!(text.contains("shared memory takes 96 MiB"), "{text}");
    assert!(text.contains("Next: The kernel cannot drop"), "{text}");
}

#[test]
fn what_workers_copy_is_named() {
    for flags in ["--allocator own", "--allocator jemalloc"] {
        let (text, node) = run(
            flags,
            "model workers write pause",
            5,
            ("/copied_after_fork", 240.0),
        );
        assert_near(&node["copied_after_fork"], 256.0, &node);
        assert!(
            text.contains("pages that were copied after a fork take"),
            "{text}"
        );
        assert!(!text.contains("cover only"), "{text}");
    }
}

#[test]
fn padding_has_owners() {
    let desk = with_peaks();
    let command = "run --serve 127.0.0.1:0 --allocator jemalloc ./app model pause";
    let served = Served::start(desk.jeheap(command), 1);
    let part = why(&desk, &served.address)["parts"]["fragmentation"].take();
    let view = format!(
        "top --json --by owner --view fragmentation {}",
        served.address
    );
    let view = desk.run(&view).ok().json();
    served.finish();
    assert!(part.as_f64() > Some(8.0 * MIB), "{part}");
    assert_eq!(view["rows"][0]["owner"], "load_model");
    assert_near(
        &view["rows"][0]["value"],
        part.as_f64().unwrap() / MIB,
        &view,
    );
}
