//! A source that cannot answer the question is an error, never a table of something else.

use crate::support::*;

const DUMP: &str = "heap_v2/1\n@ 0x10\n  t*: 1: 64 [0: 0]\nMAPPED_LIBRARIES:\n";

#[test]
fn a_column_that_was_never_recorded_names_the_option() {
    let desk = Desk::new();
    desk.write("plain.heap", DUMP);
    desk.write("accum.heap", DUMP.replace("0: 0", "2: 128"));
    desk.run("convert plain.heap -o plain.pb.gz").ok();
    for command in [
        "top",
        "top --json",
        "flamegraph --json",
        "convert --to folded",
        "diff accum.heap",
    ] {
        for file in ["plain.heap", "plain.pb.gz"] {
            desk.run(&format!("{command} {file} -c alloc_space"))
                .exits(1, "prof_accum:true");
        }
        desk.run(&format!("{command} accum.heap -c alloc_space"))
            .ok();
    }
}

#[test]
fn a_server_with_one_dump_answers_only_for_the_heap() {
    let (desk, node) = (
        Desk::new(),
        node(|_| response("200 OK", DUMP.as_bytes())).name,
    );
    desk.run(&format!("top {node}")).ok();
    desk.run(&format!("diff {node} --seconds 1")).ok();
    for (rest, reason) in [
        (" --view peak", "asked for the peak view"),
        (" --view leaks --older-than 5", "asked for the leaks view"),
        (" --view churn", "asked for the churn view"),
        ("/debug/pprof/peak", "asked for the peak view"),
        (" --seconds 1", "answered with a snapshot"),
        (" --view allocs", "prof_accum:true"),
    ] {
        desk.run(&format!("top {node}{rest}")).exits(1, reason);
    }
}
