use jemalloc_profile::{Column, Profile};
use serde_json::json;

use crate::support::*;

fn desk() -> Desk {
    let desk = Desk::new();
    let sites: [Site; 3] = [
        ("load", &[("tenant", "a")], 32.0),
        ("load", &[("tenant", "b")], 18.0),
        ("parse\x1b", &[], 2.0),
    ];
    desk.write("in", profile(&sites).to_pprof());
    desk
}

#[test]
fn top_groups_and_filters() {
    let desk = desk();
    for (options, expected) in [
        ("-n 1", &["tenant=a load 32 MiB ±4 61.5%"][..]),
        (
            "--by function",
            &["load 50 MiB ±5 96.2%", "parse\\u{1b} 2.0 MiB ±1.0 3.8%"],
        ),
        ("--by caller -n 1 -c inuse_objects", &["serve 52 ±0 100.0%"]),
        (
            "--by tenant --focus ^lo --label tenant=b --label tenant=c",
            &["tenant=b 18 MiB ±3 100.0%"],
        ),
        ("--ignore load --by tenant", &["- 2.0 MiB ±1.0 100.0%"]),
    ] {
        assert_eq!(
            desk.run(&format!("top in {options}")).ok().rows(),
            expected,
            "{options}"
        );
    }
    desk.run("top in --by tennant")
        .exits(0, "the labels are [\"tenant\"]");
    let report = desk.pipe("top - --json -n 1", &desk.read("in")).ok().json();
    let row = json!({ "function": "load", "labels": { "tenant": "a" }, "value": 32 << 20, "error": 4.0 * MIB, "samples": 64 });
    assert_eq!(
        (&report["rows"], &report["omitted_rows"]),
        (&json!([row]), &json!(2))
    );
}

#[test]
fn diff_marks_noise_in_json() {
    let desk = desk();
    desk.write(
        "new",
        profile(&[("load", &[("tenant", "a")], 36.0), ("parse\x1b", &[], 2.0)]).to_pprof(),
    );
    let report = desk.run("diff in new --json").ok().json();
    let rows: Vec<_> = report["rows"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| json!([row["value"], row["noise"]]))
        .collect();
    assert_eq!(rows, [json!([-18 << 20, false]), json!([4 << 20, true])]);
    assert!(desk.run("diff in in").ok().rows().is_empty());
}

#[test]
fn convert_writes_every_format() {
    let desk = desk();
    assert_eq!(
        desk.run("convert in --to folded --focus load").out,
        "serve;load 52428800\n"
    );
    for name in ["out.pb.gz", "out.heap"] {
        desk.run(&format!("convert in -o {name}")).ok();
        assert_eq!(
            desk.run(&format!("top {name} --by function -n 1"))
                .ok()
                .rows(),
            ["load 50 MiB ±5 96.2%"]
        );
    }
    assert!(desk.read("out.heap").starts_with(b"--- symbol"));
    let samples = desk.run("convert in --json").ok().json();
    assert_eq!(samples["samples"][2]["frames"][0]["function"], "parse\x1b");
    assert_eq!(samples["samples"][2]["inuse_space"]["value"], 2 << 20);
    let capped = Profile::parse(&desk.run("convert in --max-samples 2").ok().bytes).unwrap();
    assert_eq!(
        (
            capped.samples().len(),
            capped.total()[Column::InuseSpace].value
        ),
        (2, 52.0 * MIB)
    );
}

#[test]
fn flame_graphs_have_labels_at_the_root() {
    let desk = desk();
    assert!(
        desk.run("flamegraph in")
            .ok()
            .out
            .contains("<title>tenant=a (33,554,432 bytes")
    );
    assert!(
        !desk
            .run("flamegraph in --by function")
            .ok()
            .out
            .contains("tenant")
    );
    let leaf = |name: &str, mib: u32| json!({ "name": name, "value": mib << 20, "children": [] });
    let serve = json!({ "name": "serve", "value": 52 << 20, "children": [leaf("load", 50), leaf("parse\\u{1b}", 2)] });
    let tree = desk.run("flamegraph in --json --by function").ok().json();
    assert_eq!(
        tree,
        json!({ "name": "all", "value": 52 << 20, "children": [serve] })
    );
    desk.run("flamegraph in --focus nothing")
        .exits(1, "no stack has a positive value");
}

#[test]
fn bad_input_names_the_cause() {
    let desk = desk();
    desk.write("cut.heap", "heap_v2/524288\n@ 0x1\n  t*: 1: 8 [0");
    desk.run("top cut.heap").exits(1, "cut.heap: at line 3");
    desk.run("top cut.heap in").exits(3, "leaves out cut.heap");
    assert!(desk.run("--help").ok().out.contains("Exit codes"));
    desk.run("top nope").exits(1, "nope: no such file");
    desk.run("top -").exits(1, "empty");
    desk.run("top in --debug-file in")
        .exits(1, "not an ELF file");
    desk.run("convert in -o .").exits(1, "is a directory");
    for arguments in [
        "top",
        "diff - -",
        "top in --view peak",
        "top in --focus (",
        "top in --label x",
        "collect in",
        "diff in in --seconds 1",
    ] {
        desk.run(arguments).exits(2, "");
    }
}
