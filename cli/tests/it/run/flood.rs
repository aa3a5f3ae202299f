//! A program that allocates faster than its collector reads.

use std::process::Command;

use jemalloc_profile::Column::{self, AllocObjects, InuseObjects};
use jemalloc_profile::Profile;

use super::host::{Served, compile, saved};
use crate::support::Desk;

/// What one step `threads` cycles, and what it keeps.
const CYCLED: u64 = 400_000;
const KEPT: u64 = 40;

fn with_flood() -> Desk {
    let desk = Desk::new();
    let source = include_str!("../../data/flood.c");
    compile(&desk, source, "flood", &["-pthread"]);
    desk
}

fn objects(profile: &Profile, function: &str, column: Column) -> u64 {
    let mut profile = profile.clone();
    profile.focus(|name| name == function);
    profile.total()[column].value.round() as u64
}

/// Runs the steps, between two pauses, while the collector is stopped.
fn unread(desk: &Desk, flags: &str, steps: &str) -> Served {
    let command = format!("run --serve 127.0.0.1:0 {flags} ./flood pause {steps} pause");
    let mut served = Served::start(desk.jeheap(&command), 1);
    served.profile("heap");
    let pid = served.child.id();
    let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    let is_collector = |child: &&str| {
        let program = std::fs::read_link(format!("/proc/{child}/exe"));
        !program.unwrap().ends_with("flood")
    };
    let collector = children.split_whitespace().find(is_collector).unwrap();
    let signal = |name: &str| {
        let script = format!("kill -s {name} {collector}");
        let status = Command::new("sh").args(["-c", &script]).status();
        assert!(status.unwrap().success());
    };
    signal("STOP");
    served.resume();
    signal("CONT");
    served
}

#[test]
fn many_threads_lose_no_event() {
    let desk = with_flood();
    for allocator in ["own", "jemalloc"] {
        let flags = format!("--allocator {allocator} --view heap -o out");
        desk.run(&format!("run {flags} ./flood threads")).ok();
        let profile = saved(&desk, "out");
        assert_eq!(objects(&profile, "cycle", AllocObjects), CYCLED);
        assert_eq!(objects(&profile, "cycle", InuseObjects), 0);
        assert_eq!(objects(&profile, "keep", InuseObjects), KEPT);
        assert_eq!(profile.info().notes, [""; 0]);
    }
}

#[test]
fn totals_and_the_peak_are_exact_though_nothing_was_read() {
    let desk = with_flood();
    let served = unread(&desk, "", "threads spike threads");
    let (heap, peak) = (served.profile("heap"), served.profile("peak"));
    assert_eq!(objects(&heap, "cycle", AllocObjects), 2 * CYCLED);
    assert_eq!(objects(&heap, "cycle", InuseObjects), 0);
    assert_eq!(objects(&heap, "keep", InuseObjects), 2 * KEPT);
    assert_eq!(objects(&peak, "spike", InuseObjects), 100);
    assert_eq!(objects(&peak, "keep", InuseObjects), KEPT);
    assert_eq!(peak.info().notes, [""; 0]);
    served.finish();
}

#[test]
fn a_child_inherits_what_was_waiting_to_be_read() {
    let desk = with_flood();
    let served = unread(&desk, "", "threads daemon");
    let heap = served.profile("heap");
    assert_eq!(objects(&heap, "keep", InuseObjects), KEPT);
    served.finish();
}

#[test]
fn lost_frees_make_no_leak_and_the_figures_are_called_lower_bounds() {
    let desk = with_flood();
    let served = unread(&desk, "--rate 1", "crowd");
    let heap = served.profile("heap");
    assert_eq!(objects(&heap, "crowd", InuseObjects), 0);
    assert!((100_000..300_000).contains(&objects(&heap, "crowd", AllocObjects)));
    let notes = heap.info().notes.concat();
    assert!(notes.contains("frees were lost") && notes.contains("lower bound"));
    served.finish();
}
