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
        json!({ "name": "all", "value": 52 << 20, "children": [serve], "gaps": [] })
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

/// A dump with its names, a thread, and frames of the allocator and the runtime.
const DUMP: &str = "--- symbol\nbinary=/no/such/program\n0x1000 malloc\n0x2000 load\n0x3000 fill
0x4000 std::rt::lang_start\n0x5000 serve\n---\n--- heap\nheap_v2/1
  t*: 3: 6000 [9: 18000]\n  t7: 3: 6000 [0: 0] worker
@ 0x1000 0x2001 0x4001 0x5001\n  t*: 1: 4000 [3: 12000]\n  t7: 1: 4000 [0: 0]
@ 0x1000 0x3001 0x5001\n  t*: 2: 2000 [6: 6000]\n  t7: 2: 2000 [0: 0]\n";

#[test]
fn each_option_shapes_the_json() {
    let desk = desk();
    desk.write("dump", DUMP);
    desk.run("diff dump in --output change").ok();
    #[rustfmt::skip]
    let cases = [
        ("top dump --limit 1", "/omitted_rows", json!(1)),
        ("top dump in --limit 0", "/total/value", json!((52 << 20) + 6000)),
        ("top dump --by thread", "/rows/0/thread", json!("worker")),
        ("top dump --by caller", "/rows/0/caller", json!("serve")),
        ("top dump --column inuse_objects", "/total/value", json!(3)),
        ("top dump --column alloc_objects", "/total/value", json!(9)),
        ("top dump --column alloc_space", "/total/value", json!(18000)),
        ("top dump --focus ^fi", "/total/value", json!(2000)),
        ("top dump --keep-allocator", "/rows/0/function", json!("malloc")),
        ("top in --by label:tenant", "/rows/1/labels/tenant", json!("b")),
        ("top in --by label", "/rows/1/labels/tenant", json!("b")),
        ("top in --by labels", "/rows/1/labels/tenant", json!("b")),
        ("top change --focus fill", "/total/value", json!(-2000)),
        ("convert dump --focus load", "/samples/0/frames/1/function", json!("std::rt::lang_start")),
        ("convert dump --focus load --fold-runtime", "/samples/0/frames/1/function", json!("serve")),
        ("convert dump --focus load -c inuse_space", "/samples/0/thread", json!({ "id": 7, "name": "worker" })),
        ("flamegraph in --label tenant=a", "/children/0/name", json!("tenant=a")),
    ];
    for (arguments, place, expected) in cases {
        let found = desk.run(&format!("{arguments} --json")).ok().json();
        assert_eq!(
            found.pointer(place),
            Some(&expected),
            "{arguments}: {found}"
        );
    }
}

#[test]
fn a_format_is_chosen_by_name_or_by_extension() {
    let desk = Desk::new();
    desk.write("dump", DUMP);
    for (format, extensions, mark) in [
        ("folded", "folded collapsed txt", &b"serve;fill 2000\n"[..]),
        ("jeprof", "heap jeprof", b"\nheap_v2/"),
        ("svg", "svg", b"<svg"),
        ("json", "json", b"\"samples\""),
        ("pprof", "pb.gz", b"\x1f\x8b"),
    ] {
        let bytes = desk.run(&format!("convert dump --to {format}")).ok().bytes;
        assert!(bytes.windows(mark.len()).any(|it| it == mark), "{format}");
        for extension in extensions.split(' ') {
            desk.run(&format!("convert dump --output a.{extension}"))
                .ok();
            assert!(desk.read(&format!("a.{extension}")) == bytes, "{extension}");
        }
    }
    for (arguments, text) in [
        (
            "convert dump --to folded --by thread -c inuse_objects",
            "thread=worker;serve;fill 2\n",
        ),
        ("flamegraph dump --title Mine", ">Mine<"),
        ("--version", env!("CARGO_PKG_VERSION")),
    ] {
        assert!(desk.run(arguments).ok().out.contains(text), "{arguments}");
    }
}

#[test]
fn a_cap_in_bytes_keeps_the_total() {
    let (desk, names) = (
        Desk::new(),
        Vec::from_iter((0..500).map(|n| format!("f{n}"))),
    );
    let sites = Vec::from_iter(names.iter().map(|name| (&**name, &[][..], 1.0)));
    desk.write("in", profile(&sites).to_pprof());
    desk.run("convert in --max-bytes 4000 -o out").ok();
    let file = desk.read("out");
    // A gzip file ends with its length before compression.
    assert!(u32::from_le_bytes(*file.last_chunk().unwrap()) <= 4000);
    let total = Profile::parse(&file).unwrap().total()[Column::InuseSpace];
    assert_eq!(total.value, 500.0 * MIB);
}
