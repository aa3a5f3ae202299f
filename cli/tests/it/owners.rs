//! Owners, and the commands that say where they were called from.

use jemalloc_profile::{Builder, Counts, Estimate, Info, NAMED_FRAMES};
use serde_json::json;

use crate::support::*;

/// Each stack is its frames, leaf first, and its MiB. A frame is `name`, or `name@line` in `app.c`.
fn pprof(stacks: &[(&str, f64)], labels: &[(&str, &str)]) -> Vec<u8> {
    let mut builder = Builder::new(Info::default());
    let mut addresses = (NAMED_FRAMES.start + 8..).step_by(16);
    for (stack, mib) in stacks {
        let mut frames = Vec::new();
        for (frame, address) in stack.split(", ").zip(&mut addresses) {
            let (name, line) = frame.split_once('@').unwrap_or((frame, "0"));
            let file = (line != "0").then_some("/build/app.c");
            builder.named_frame(address, name, file, line.parse().unwrap());
            frames.push(address);
        }
        let (stack, labels) = (
            builder.stack(frames),
            builder.labels(labels.iter().copied()),
        );
        let counts = Counts::inuse(Estimate::exact(1.0), Estimate::exact(mib * MIB), 1);
        builder.add(stack, labels, None, counts);
    }
    builder.finish().to_pprof()
}

const STACKS: &[(&str, f64)] = &[
    ("xmalloc, pool_alloc, load@2, main@9", 50.0),
    (
        "xmalloc, load@3, load@4, reload@7, qq_list_append, main@10",
        30.0,
    ),
    ("xcalloc, login, main@11", 20.0),
];

fn desk() -> Desk {
    let desk = Desk::new();
    desk.write("in", pprof(STACKS, &[]));
    desk
}

#[test]
fn tables_are_by_owner_and_plain_json_is_by_function() {
    let desk = desk();
    assert_eq!(
        desk.run("top in").ok().rows(),
        [
            "load 80 MiB ±0 80.0% via pool_alloc /build/app.c:2",
            "login 20 MiB ±0 20.0% via xcalloc"
        ]
    );
    assert_eq!(
        desk.run("top in --by function").ok().rows()[0],
        "xmalloc 80 MiB ±0 80.0%"
    );
    let row = &desk.run("top in --json").ok().json()["rows"][0];
    assert_eq!(
        (&row["function"], row.get("owner")),
        (&json!("xmalloc"), None)
    );
    let row = &desk.run("top in --json --by owner").ok().json()["rows"][0];
    assert_eq!(
        json!([
            row["owner"],
            row["via"],
            row["owner_file"],
            row["owner_line"]
        ]),
        json!(["load", "pool_alloc", "/build/app.c", 2])
    );
    desk.write("old", pprof(&STACKS[..1], &[]));
    assert_eq!(
        desk.run("diff old in").ok().rows()[0],
        "load +30 MiB ±0 via xmalloc /build/app.c:3"
    );
}

#[test]
fn a_label_called_owner_keeps_its_name() {
    let desk = Desk::new();
    desk.write("in", pprof(&STACKS[2..], &[("owner", "ops")]));
    for (by, expected) in [
        ("--by owner", "owner=ops 20 MiB ±0 100.0%"),
        ("--by frame:owner", "login 20 MiB ±0 100.0% via xcalloc"),
        ("", "owner=ops login 20 MiB ±0 100.0% via xcalloc"),
    ] {
        assert_eq!(desk.run(&format!("top in {by}")).ok().rows(), [expected]);
    }
}

#[test]
fn flags_overrule_the_config_file_and_that_the_guess() {
    let desk = desk();
    let first = |options: &str| {
        let report = desk
            .run(&format!("top in --by owner --json {options}"))
            .ok()
            .json();
        report["rows"][0]["owner"].as_str().unwrap().to_owned()
    };
    assert_eq!(first("--skip ^load$"), "main");
    assert_eq!(first("--mine nothing --mine xmalloc"), "xmalloc");
    assert_eq!(first("--skip build"), "load");
    assert_eq!(first("--skip /build/"), "pool_alloc");
    desk.run("top in --skip lode")
        .exits(0, "--skip \"lode\" matches no frame");
    desk.write(".jeheap.toml", "\u{feff}# Ours\r\nskip = ['^load$']\r\n");
    assert_eq!(first(""), "main");
    assert_eq!(first("--mine ^load$"), "load");
    assert_eq!(first("--no-config"), "load");
    desk.write("other", "mine = 'pool_'");
    assert_eq!(first("--config other"), "pool_alloc");
    for (text, message) in [
        (&b"skips = []"[..], "\"skips\" is not a setting"),
        (b"\nskip = [load]", "at line 2"),
        (b"skip = [1]", "a pattern in quotes"),
        (b"mine = ['(']", "not a regular expression"),
        (b"\xff\xfes\0", "not UTF-8"),
    ] {
        desk.write(".jeheap.toml", text);
        desk.run("top in")
            .exits(1, ".jeheap.toml: ")
            .exits(1, message);
    }
}

#[test]
fn stacks_are_the_largest_paths_without_plumbing() {
    let desk = desk();
    assert_eq!(
        desk.run("top in --stacks -n 1").ok().rows()[1..],
        [
            "50 MiB ±0 via pool_alloc",
            "load /build/app.c:2",
            "main /build/app.c:9",
            "30 MiB ±0 via xmalloc",
            "load /build/app.c:3",
            "reload /build/app.c:7",
            "main /build/app.c:10",
        ]
    );
    let report = desk.run("top in --stacks --json --by owner").ok().json();
    let path = &report["rows"][0]["stacks"][1];
    assert_eq!(
        json!([path["value"], path["via"], path["frames"][1]["function"]]),
        json!([30 << 20, "xmalloc", "reload"])
    );
}

#[test]
fn trees_go_both_ways() {
    let desk = desk();
    let tree = |options: &str| -> Vec<String> {
        let run = desk.run(&format!("tree in {options}")).ok();
        let rows = run.out.lines().filter_map(|line| line.split_once("%  "));
        let row =
            |(start, name): (&str, &str)| format!("{} {name}", start.rsplit(' ').next().unwrap());
        rows.map(row).collect()
    };
    assert_eq!(
        tree(""),
        [
            "100.0 main",
            "50.0 ├ load",
            "30.0 ├ reload",
            "30.0 │ └ load",
            "30.0 │   └ load",
            "20.0 └ login"
        ]
    );
    assert_eq!(
        tree("--bottom-up --depth 2"),
        [
            "80.0 load",
            "50.0 ├ main",
            "30.0 └ load",
            "20.0 login",
            "20.0 └ main"
        ]
    );
    assert_eq!(
        tree("--min 40"),
        ["100.0 main", "50.0 ├ load", "50.0 └ [2 smaller]"]
    );
    assert_eq!(
        tree("--bottom-up --keep-plumbing --depth 1"),
        ["80.0 xmalloc", "20.0 xcalloc"]
    );
    let row = &desk.run("tree in --json").ok().json()["rows"][1];
    assert_eq!(
        json!([row["function"], row["depth"], row["value"]]),
        json!(["load", 1, 50 << 20])
    );
    desk.run("tree in --min 101").exits(2, "from 0 to 100");
}

#[test]
fn source_lists_lines_from_the_right_file_only() {
    let desk = desk();
    desk.write("app.c", "another\nfile\nof\nthat\nname\n");
    let bare = desk.run("source load in").exits(0, "--source-dir");
    assert_eq!(
        bare.rows()[1..],
        ["50 MiB ±0 2", "30 MiB ±0 3", "30 MiB ±0 4"]
    );
    assert!(
        bare.out.contains("# 80 MiB ±0  80.0%  load  /build/app.c"),
        "{}",
        bare.out
    );

    std::fs::create_dir(desk.path().join("src")).unwrap();
    desk.write(
        "src/app.c",
        "\u{feff}load() {\r\n\ta();\r\n\tb(\x1b);\r\n\tload();\r\n}\r\nfar\r\n",
    );
    assert_eq!(
        desk.run("source load in --source-dir src --context 1")
            .ok()
            .rows()[1..],
        [
            "1 load() {",
            "50 MiB ±0 2 a();",
            "30 MiB ±0 3 b(\\u{1b});",
            "30 MiB ±0 4 load();",
            "5 }"
        ]
    );
    let row = &desk
        .run("source ^lo.d in --source-dir src --json")
        .ok()
        .json()["rows"][0];
    assert_eq!(
        json!([row["line"], row["text"], row["value"]]),
        json!([2, "\ta();", 50 << 20])
    );
    desk.run("source login in").exits(1, "debug information");
    desk.run("source lode in").exits(1, "no function");
    desk.run("source load in --source-dir nowhere")
        .exits(1, "nowhere");
}

#[test]
fn every_report_fits_the_terminal() {
    let desk = Desk::new();
    let arguments = "<some::Argument<with::Another<u8>>>".repeat(5);
    let stack = format!(
        "std::vector{arguments}::reserve, Catalog{arguments}::load@2, {}main@9",
        "walk@5, ".repeat(40)
    );
    desk.write("in", pprof(&[(&stack, 8.0)], &[("tenant", "acme")]));
    assert!(
        desk.run("top in")
            .ok()
            .out
            .contains(&format!("Catalog{arguments}::load"))
    );
    for width in [60, 80, 120, 200] {
        for command in [
            "top in",
            "top in --stacks",
            "tree in --bottom-up",
            "source Catalog in",
        ] {
            let mut jeheap = desk.jeheap(command);
            let output = jeheap.env("COLUMNS", width.to_string()).output();
            let out = String::from_utf8(output.unwrap().stdout).unwrap();
            assert!(
                out.lines().all(|line| line.chars().count() <= width),
                "{width}:\n{out}"
            );
            assert!(
                out.contains("Cat") && out.contains("::load"),
                "{width}:\n{out}"
            );
        }
    }
}

/// `.ci/run tools-agree` runs these.
#[cfg(target_os = "linux")]
mod tools {
    use super::*;

    #[test]
    #[ignore = "needs stock jemalloc"]
    fn a_c_program_gives_owners_and_lines() {
        let desk = Desk::with_stock_dump("cc -g", "app.c", include_str!("../data/owners.c"), "");
        let rows = desk.run("top app.heap").ok().rows();
        assert!(
            rows[0].starts_with("load_catalog 12") && rows[0].ends_with("via pool_alloc app.c:23"),
            "{rows:?}"
        );
        assert!(
            rows[1].starts_with("open_session 2.0") && rows[1].ends_with("% app.c:18"),
            "{rows:?}"
        );
        let plain = desk.run("top app.heap --names functions").ok().rows();
        assert!(plain[1].starts_with("main 2.0"), "{plain:?}");
        let listing = desk
            .run("source load_catalog app.heap --context 0")
            .ok()
            .rows();
        let expected = [
            ("10", "23 kept = pool_alloc(mib << 20);"),
            ("2.0", "24 kept = xmalloc(1 << 20);"),
        ];
        assert_eq!(listing.len(), 3, "{listing:?}");
        for (row, (mib, code)) in listing[1..].iter().zip(expected) {
            assert!(row.starts_with(mib) && row.ends_with(code), "{row}");
        }
    }

    #[test]
    #[ignore = "needs stock jemalloc"]
    fn an_optimised_rust_program_gives_its_own_function() {
        let program = "#[derive(Clone)] struct Item(#[allow(dead_code)] String);
            #[inline(never)] fn copy_items(item: &Item) -> Vec<Item> { std::hint::black_box(vec![item.clone(); 9]) }
            fn main() { std::mem::forget(copy_items(&Item(\"x\".repeat(1 << 20)))); }";
        for compiler in [
            "rustc",
            "rustc -O",
            "rustc -O -g",
            "rustc -O -Cdebuginfo=line-tables-only",
        ] {
            let desk = Desk::with_stock_dump(compiler, "app.rs", program, "");
            let report = desk.run("top app.heap --by owner --json").ok().json();
            let owner = report["rows"][0]["owner"].as_str();
            assert_eq!(owner, Some("app::copy_items"), "{compiler}: {report}");
        }
    }
}
