//! A run says what its profile lacks, first, and `check` does not pass it.

use jemalloc_profile::internal::timeline::run_axis;
use jemalloc_profile::{GapKind, Profile};

use super::host::{Served, compile, saved};
use crate::support::{Desk, eventually};

fn with_app() -> Desk {
    let desk = Desk::new();
    compile(
        &desk,
        include_str!("../../data/gaps.c"),
        "app",
        &["-pthread"],
    );
    desk
}

/// Runs a command that pauses, and lets it end once its answer to `why` is as wanted. Returns what
/// `jeheap` has said.
fn run_until(desk: &Desk, command: &str, is_wanted: impl Fn(&Profile) -> bool) -> String {
    let command = desk.jeheap(&format!("run -o out --serve 127.0.0.1:0 {command}"));
    let served = Served::start(command, 1);
    eventually(|| is_wanted(&served.profile("why")).then_some(()));
    served.finish()
}

#[test]
fn a_run_that_lacks_nothing_has_no_gap() {
    let desk = with_app();
    desk.write(
        "script",
        "for i in 1 2 3 4 5 6 7 8; do ./app heap 1 & ./app heap 40; done; wait",
    );
    desk.run("run -o out /bin/sh script").ok();
    assert_eq!(saved(&desk, "out").gaps(), []);
    desk.run("check out --max 1GiB").ok();
}

#[test]
fn a_large_process_that_does_not_join_is_told_of_however_short_it_is() {
    let desk = with_app();
    for command in [
        "/usr/bin/env -i ./app heap 200",
        "./app thread ./app heap 200",
    ] {
        let run = desk.run(&format!("run -o out {command}")).ok();
        assert!(
            run.err.lines().next().unwrap().contains("is not seen"),
            "{}",
            run.err
        );
        assert!(!run.err.contains("--rate"), "{}", run.err);
        desk.run("check out --max 50MiB").exits(3, "is not seen");
        let first = run.err.lines().next().unwrap();
        assert_eq!(run.err.matches(first).count(), 1, "{}", run.err);
        let why = desk.run("why out").ok().out;
        assert!(why.lines().next().unwrap().contains("is not seen"), "{why}");
        // It is in the kernel's peak and in a gap, and counts once. If it ended just as it was
        // found, its size is unknown.
        let gaps = saved(&desk, "out").gaps();
        let is_unknown = gaps.iter().any(|gap| gap.matters && gap.bytes.is_none());
        (desk.run("check out --max-rss 300MiB")).exits(if is_unknown { 3 } else { 0 }, "");
        desk.run("check out --max-rss 150MiB").exits(4, "");
    }
}

#[test]
fn a_small_one_of_any_thread_is_told_of_and_does_not_lead() {
    let desk = with_app();
    let said = run_until(&desk, "./app heap 200 thread ./app pause", |why| {
        why.gaps().iter().any(|gap| gap.kind == GapKind::Unseen)
    });
    assert!(
        said.contains("is not seen") && saved(&desk, "out").is_whole(),
        "{said}"
    );
    desk.run("check out --max 1GiB").ok();
}

#[test]
fn a_process_that_cannot_join_says_why() {
    let desk = with_app();
    desk.write("limited", "ulimit -f 100; ./app; :");
    let run = desk.run("run -o out /bin/sh limited").ok();
    assert!(
        run.err.contains("app is not seen") && run.err.contains("file size"),
        "{}",
        run.err
    );
}

#[test]
fn a_signal_is_told_of_first_and_a_crash_passes_no_check() {
    let desk = with_app();
    for (signal, name, verdict) in [(9, "SIGKILL", 3), (15, "SIGTERM", 0)] {
        let run = desk.run(&format!("run -o out ./app heap 40 raise {signal}"));
        let said = run.exits(128 + signal, "").err;
        assert!(said.lines().next().unwrap().contains(name), "{said}");
        desk.run("check out --max 1GiB").exits(verdict, "");
    }
}

#[test]
fn memory_from_outside_malloc_must_fit_the_budget_too() {
    let desk = with_app();
    let said = run_until(&desk, "./app heap 12 map 200 pause", |why| {
        let large = run_axis(why).anonymous.iter().filter(|&&it| it > 150 << 20);
        large.count() > 4
    });
    assert!(!said.contains("--rate"), "{said}");
    desk.run("check out --max 100MiB").exits(3, "--max-rss");
    desk.run("check out --max 1GiB").ok();
    (desk.run("check out --max 100MiB --owner main")).exits(0, "only samples were judged");
    desk.write("twin", desk.read("out"));
    let sum = desk.run("top out twin --focus main").ok().out;
    assert!(
        sum.starts_with("# most of the memory is in no sample"),
        "{sum}"
    );
}
