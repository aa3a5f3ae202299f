//! When each process of a tree has ended, and what that means for the peak of their sum.

use std::time::Duration;

use jemalloc_profile::Column::InuseSpace;
use jemalloc_profile::Profile;

use super::host::{Served, blocks, compile, saved};
use crate::support::Desk;

const ALLOCATORS: [&str; 2] = ["own", "jemalloc"];

fn with_ends() -> Desk {
    let desk = Desk::new();
    compile(&desk, include_str!("../../data/ends.c"), "ends", &[]);
    desk
}

/// How many blocks a peak has, and whether it is called a lower bound. It may have no other note.
fn verdict(profile: &Profile) -> (usize, bool) {
    let notes = &profile.info().notes;
    let is_expected = |note: &String| note.contains("was killed") && note.contains("lower bound");
    assert!(notes.iter().all(is_expected), "{notes:?}");
    (blocks(profile, "hold", InuseSpace), !notes.is_empty())
}

/// Runs steps while the collector is stopped, so that it never sees their processes alive.
fn unwatched(desk: &Desk, allocator: &str, steps: &str) -> (usize, bool) {
    let flags = format!("--allocator {allocator} --names functions -o out");
    (desk.run(&format!("run {flags} ./ends stop {steps} continue"))).ok();
    verdict(&saved(desk, "out"))
}

#[test]
fn workers_that_overlap_for_a_moment_add_up() {
    let desk = with_ends();
    for allocator in ALLOCATORS {
        for workers in ["forks", "programs"] {
            for end in ["return", "exit", "_exit", "_Exit", "quick_exit", "handler"] {
                let steps = format!("{workers} {end} fork program");
                let peak = unwatched(&desk, allocator, &steps);
                assert_eq!(peak, (4, false), "{allocator}: {steps}");
            }
        }
    }
}

#[test]
fn the_peak_is_called_a_lower_bound_only_where_an_unknown_end_matters() {
    let desk = with_ends();
    for (steps, peak) in [
        ("forks kill", (1, true)),
        ("programs kill", (1, true)),
        ("forks exec", (1, true)),
        // Whenever these four have ended, there was more at another time.
        (
            "hold hold hold hold hold free free free free free forks kill",
            (5, false),
        ),
        // A program has ended by the time that its process starts the next.
        ("hold exec hold exec hold", (1, false)),
    ] {
        assert_eq!(unwatched(&desk, "own", steps), peak, "{steps}");
    }
}

#[test]
fn a_later_peak_that_is_as_high_ends_the_doubt() {
    let desk = with_ends();
    let steps = "stop forks kill continue pause hold hold hold hold pause";
    let command = format!("run --serve 127.0.0.1:0 ./ends {steps}");
    let mut served = Served::start(desk.jeheap(&command), 1);
    assert_eq!(verdict(&served.profile("peak")), (1, true));
    served.resume();
    assert_eq!(verdict(&served.profile("peak")), (4, false));
    served.finish();
}

#[test]
fn a_child_of_vfork_does_not_end_its_parent() {
    let desk = with_ends();
    for allocator in ALLOCATORS {
        assert_eq!(unwatched(&desk, allocator, "hold vfork fork"), (2, false));
    }
}

#[test]
fn a_library_that_has_its_own_exit_is_still_called() {
    let desk = with_ends();
    let source = "#include <unistd.h>\nvoid _exit(int status) { for (;;) syscall(SYS_exit_group, status + 1); }";
    let flags = ["-shared", "-fPIC", "-include", "sys/syscall.h"];
    compile(&desk, source, "own.so", &flags);
    let source = "#include <unistd.h>\nint main(void) { _exit(7); }";
    compile(&desk, source, "leaver", &["./own.so"]);
    for allocator in ALLOCATORS {
        (desk.run(&format!("run --allocator {allocator} ./leaver"))).exits(8, "");
    }
}

#[test]
fn a_writer_that_is_stopped_in_mid_record_leaves_the_peak_true() {
    let desk = with_ends();
    // The free is behind the unfinished record, and the program's block is in another ring.
    let steps = "hold stall free fork fork program pause unstall pause";
    for allocator in ALLOCATORS {
        let command = format!("run --allocator {allocator} --serve 127.0.0.1:0 ./ends {steps}");
        let mut served = Served::start(desk.jeheap(&command), 1);
        let during = verdict(&served.profile("peak"));
        served.resume();
        let after = verdict(&served.profile("peak"));
        served.finish();
        assert_eq!([during, after], [(1, false); 2]);
    }
}

#[test]
fn a_process_that_is_killed_has_lived_for_as_long_as_it_was_seen() {
    let desk = with_ends();
    let command = "run --view leaks -o out --serve 127.0.0.1:0 ./ends hold pause kill";
    let served = Served::start(desk.jeheap(command), 1);
    std::thread::sleep(Duration::from_secs(1));
    served.profile("heap");
    served.finish();
    let mut profile = saved(&desk, "out");
    profile.focus(|name| name == "hold");
    let age = profile.samples().next().unwrap().label("age");
    assert_ne!(age.unwrap(), "<1s");
}
