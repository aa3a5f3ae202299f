//! Names from real programs and their debug files. `.ci/run tools-agree` runs those that need tools.

mod debuginfod;
mod lines;
mod places;
mod rust;
mod trust;

use jemalloc_profile::{Builder, Mapping, Profile};

use crate::support::*;

const NAMED: [&str; 3] = ["grow_table", "load_cart", "checkout"];

/// Shell functions for the tests' scripts.
const PRELUDE: &str = r#"
cc="cc -g -O1 -fno-optimize-sibling-calls -fno-toplevel-reorder -Wl,--build-id"
library() { $cc -shared -fPIC store.c -o libstore.so "$@"; }
program() { $cc app.c -o app -L. -lstore -lrecord -Wl,-rpath,"$PWD" "$@"; }
id_of() { readelf -n "$1" | sed -n 's/.*Build ID: //p'; }
# Moves the symbols of $1 to the file $2.
split() { mkdir -p "$(dirname "$2")"; objcopy --only-keep-debug "$1" "$2"; strip "$1"; }
in_tree() { echo "$2/.build-id/$(id_of "$1" | sed 's|..|&/|').debug"; }
dump() { ./app "$@" >app.heap; }
"#;

fn command(desk: &Desk, script: &str) -> Run {
    desk.shell(&format!("{PRELUDE}{script}"))
}

#[track_caller]
fn sh(desk: &Desk, script: &str) -> String {
    command(desk, script).ok().out
}

/// A directory with the sources, after `script` has run in it.
#[track_caller]
fn built(script: &str) -> Desk {
    let desk = Desk::new();
    desk.write("record.c", include_str!("../../data/names/record.c"));
    desk.write("store.c", include_str!("../../data/names/store.c"));
    desk.write("app.c", include_str!("../../data/names/app.c"));
    sh(&desk, "$cc -shared -fPIC record.c -o librecord.so");
    sh(&desk, script);
    desk
}

/// Writes `app.pb.gz` from `app.heap`, with each mapping and address passed through `change`.
fn convert(desk: &Desk, change: impl Fn(&Mapping) -> (Mapping, u64)) {
    let dump = Profile::parse(&desk.read("app.heap")).unwrap();
    let mut builder = Builder::new(dump.info().clone());
    let files = dump
        .mappings()
        .iter()
        .filter(|mapping| mapping.path.starts_with(b"/"));
    files.for_each(|mapping| builder.mapping(change(mapping).0));
    for sample in dump.samples() {
        let moved = |frame: jemalloc_profile::Frame| {
            (frame.address + 1).wrapping_add(change(frame.mapping.unwrap()).1)
        };
        let stack = builder.stack(sample.frames().map(moved));
        builder.add(stack, Default::default(), None, *sample.counts());
    }
    desk.write("app.pb.gz", builder.finish().to_pprof());
}

fn with_id(mapping: &Mapping) -> Mapping {
    let file = std::fs::File::open(std::str::from_utf8(&mapping.path).unwrap());
    let mut mapping = mapping.clone();
    mapping.build_id = jemalloc_profile::build_id(file.unwrap()).unwrap();
    mapping
}

/// Leaves `app.pb.gz`, which is `app.heap` with build ids.
pub fn add_build_ids(desk: &Desk) {
    convert(desk, |mapping| (with_id(mapping), 0));
}

/// The function of each row, or `?` for an address.
#[track_caller]
fn functions(run: &Run) -> Vec<String> {
    assert_eq!(run.code, 0, "{}", run.err);
    let json = run.json();
    let names = json["rows"].as_array().unwrap().iter();
    let names = names.map(|row| row["function"].as_str().unwrap());
    names
        .map(|name| if name.contains("+0x") { "?" } else { name }.to_owned())
        .collect()
}

/// Checks the rows of `top`, and returns its messages.
#[track_caller]
fn top(desk: &Desk, arguments: &str, expected: &[&str]) -> String {
    let run = desk.run(&format!("top --json --by function {arguments}"));
    assert_eq!(functions(&run), expected, "{arguments}: {}", run.err);
    run.err
}

/// Checks that one line holds all of `parts`.
#[track_caller]
fn says(messages: &str, parts: &[&str]) {
    let has_all = |line: &&str| parts.iter().all(|part| line.contains(part));
    assert_eq!(
        messages.lines().filter(has_all).count(),
        1,
        "{parts:?} in {messages}"
    );
}
