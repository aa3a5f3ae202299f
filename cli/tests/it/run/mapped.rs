//! The mapped view, and what `why` makes of it, on a program whose mappings are known.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};

use jemalloc_profile::Column::InuseSpace;
use jemalloc_profile::{Estimate, Profile, View};

use super::host::{AGENT, FRONT, Served, compile, preloaded, saved};
use crate::support::{Desk, MIB, eventually};

fn with_mappings() -> Desk {
    let (desk, source) = (Desk::new(), include_str!("../../data/mappings.c"));
    compile(&desk, source, "host", &["-pthread"]);
    desk
}

/// Runs `check` under each agent, once so many processes have taken the steps.
fn under_both(steps: &str, processes: usize, check: impl Fn(&Desk, &mut Served)) {
    let desk = with_mappings();
    for library in [FRONT, AGENT] {
        let mut command = preloaded(&desk, &[("SERVE", "127.0.0.1:0")], steps);
        command.env("LD_PRELOAD", library);
        let mut served = Served::start(command, processes);
        check(&desk, &mut served);
        served.finish();
    }
}

/// The bytes whose innermost frame is a function's, and whose label `mapping` ends so.
fn bytes(profile: &Profile, function: &str, usage: &str) -> Estimate {
    let mut profile = profile.clone();
    profile.retain(|it| {
        it.frames().next().unwrap().name() == function
            && it.label("mapping").unwrap().ends_with(usage)
    });
    profile.total()[InuseSpace]
}

fn mib(profile: &Profile, function: &str) -> f64 {
    bytes(profile, function, "").value / MIB
}

fn total(profile: &Profile) -> f64 {
    profile.total()[InuseSpace].value / MIB
}

fn why(desk: &Desk, source: &str) -> serde_json::Value {
    desk.run(&format!("why --json {source}")).ok().json()["nodes"][0].clone()
}

fn text(node: &serde_json::Value, key: &str) -> String {
    node[key].as_str().unwrap().to_owned()
}

#[test]
fn mappings_keep_their_owners_through_every_call() {
    let steps = "load_table touch_little extend_log share use_malloc fail overlay overlay_file \
                 shrink cut_hole";
    under_both(steps, 1, |_, served| {
        let profile = served.profile("mapped");
        let expected = [
            ("load_table", 32.0),
            ("touch_little", 8.0),
            ("overlay", 8.0),
            ("extend_log", 16.0),
            ("share", 12.0),
        ];
        assert_eq!(expected.map(|it| (it.0, mib(&profile, it.0))), expected);
        // Neither malloc's mappings nor the agent's are there.
        assert_eq!((profile.info().view, total(&profile)), (View::Mapped, 76.0));
        assert_eq!(bytes(&profile, "share", "shared").value, 12.0 * MIB);
    });
}

#[test]
fn what_a_fork_shares_counts_once() {
    under_both(
        "load_table touch_little share fork_worker",
        2,
        |_, served| {
            let profile = served.profile("mapped");
            assert!((mib(&profile, "load_table") - 72.0).abs() < 1.0);
            assert!((total(&profile) - 92.0).abs() < 2.0, "{}", total(&profile));
            assert_eq!(mib(&profile, "share"), 12.0);
        },
    );
    under_both("load_table fork_worker", 2, |_, served| {
        let table = mib(&served.profile("mapped"), "load_table");
        assert!((table - 72.0).abs() < 0.5, "{table}");
    });
}

#[test]
fn a_stack_belongs_to_whoever_last_started_a_thread_on_it() {
    let steps = "start_and_join pause_here start_workers bring_stack";
    under_both(steps, 1, |_, served| {
        let cached = bytes(&served.profile("mapped"), "start_and_join", "cached stack");
        assert!(cached.value > 0.0);
        served.resume();
        let profile = served.profile("mapped");
        assert_eq!(mib(&profile, "start_and_join"), 0.0);
        assert!((8.0..8.5).contains(&mib(&profile, "start_workers")));
        assert_eq!(mib(&profile, "bring_stack"), 4.0);
    });
}

#[test]
fn threads_that_were_never_joined_are_called_that_with_or_without_guards() {
    for steps in ["forget_threads", "drop_guards forget_threads"] {
        under_both(steps, 1, |desk, served| {
            let node = why(desk, &served.address);
            let (notes, step) = (node["notes"].to_string(), text(&node, "next_step"));
            assert!(notes.contains("ended and were never joined"), "{node:#}");
            assert!(step.starts_with("Open forget_threads. Join"), "{node:#}");
            let stacks = node["parts"]["stacks"].as_f64().unwrap();
            let found = bytes(
                &served.profile("mapped"),
                "forget_threads",
                "unjoined stack",
            );
            assert!(stacks > 3000.0 * 12000.0, "{node:#}");
            assert!((found.value - stacks).abs() < MIB + 6.0 * found.standard_error());
        });
    }
}

#[test]
fn a_flood_is_estimated_and_costs_other_sizes_nothing() {
    under_both("flood load_table", 1, |_, served| {
        let profile = served.profile("mapped");
        let (found, truth) = (bytes(&profile, "flood", ""), 20000.0 * 16384.0);
        assert!(
            (found.value - truth).abs() < 8.0 * found.standard_error(),
            "{found:?}"
        );
        assert!(
            profile
                .info()
                .notes
                .iter()
                .any(|it| it.contains("estimated"))
        );
        assert_eq!(
            bytes(&profile, "load_table", ""),
            Estimate::exact(64.0 * MIB)
        );
    });
}

#[test]
fn threads_and_signal_handlers_leave_no_record_behind() {
    under_both("race use_malloc load_table", 1, |_, served| {
        let profile = served.profile("mapped?label=mapping=private");
        assert_eq!((mib(&profile, "load_table"), total(&profile)), (64.0, 64.0));
    });
}

#[test]
fn a_pool_has_its_name_and_not_its_first_callers() {
    under_both("first_customer", 1, |desk, served| {
        let profile = served.profile("mapped");
        assert_eq!(mib(&profile, "[an allocator, in host]"), 48.0);
        let whole = served.profile("mapped?keep_allocator=1");
        assert_eq!(mib(&whole, "slab_refill"), 48.0);
        let answer = desk.run(&format!("why {}", served.address)).ok().out;
        assert!(
            answer.starts_with("48 MiB is in an allocator, in host"),
            "{answer}"
        );
        assert!(!answer.contains("first_customer"), "{answer}");
    });
}

#[test]
fn growth_is_put_down_to_who_maps_it_and_not_to_the_largest() {
    let desk = with_mappings();
    let command = preloaded(&desk, &[("SERVE", "127.0.0.1:0")], "load_table leak");
    let served = Served::start(command, 1);
    let owner = || {
        why(&desk, &served.address)["growing_outside"]["owner"]
            .as_str()
            .map(String::from)
    };
    assert_eq!(eventually(owner), "leak_frames");
    served.finish();
}

#[test]
fn a_run_ends_on_the_mappings_of_its_peak() {
    let desk = with_mappings();
    let said = desk.run("run -o out ./host load_table linger").ok().err;
    assert!(said.contains("load_table has mapped 64 MiB"), "{said}");
    assert_eq!(why(&desk, "out")["owners"][0]["owner"], "load_table");
    desk.run("run -o out --view mapped ./host load_table linger")
        .ok();
    assert_eq!(mib(&saved(&desk, "out"), "load_table"), 64.0);
}

/// Lets a program with no agent go on to its next pause.
fn resume(program: &mut Child, line: &[u8]) {
    program.stdin.as_mut().unwrap().write_all(line).unwrap();
    program
        .stdout
        .as_mut()
        .unwrap()
        .read_exact(&mut [0; 6])
        .unwrap();
}

#[test]
fn after_attaching_new_mappings_have_owners() {
    let desk = with_mappings();
    let mut program = Command::new(desk.path().join("host"));
    program.args([
        "forget_threads",
        "touch_little",
        "pause_here",
        "load_table",
        "start_workers",
    ]);
    let mut program = (program.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()).unwrap();
    resume(&mut program, b"");
    let pid = format!("pid:{}", program.id());
    assert!(text(&why(&desk, &pid), "answer").contains("never joined"));

    let mut attach = desk.jeheap(&format!("attach {pid} --serve 127.0.0.1:0"));
    let mut attach = attach
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut errors, mut said) = (BufReader::new(attach.stderr.take().unwrap()), String::new());
    while !(said.contains("attached to") && said.contains("http://")) {
        assert!(errors.read_line(&mut said).unwrap() > 0, "{said}");
    }
    resume(&mut program, b"\n");
    let address = said
        .split_once("http://")
        .unwrap()
        .1
        .split('/')
        .next()
        .unwrap();
    desk.run(&format!("collect --view mapped {address} -o out"))
        .ok();
    let profile = saved(&desk, "out");
    assert_eq!(
        ["load_table", "touch_little"].map(|it| mib(&profile, it)),
        [64.0, 0.0]
    );
    assert!(mib(&profile, "start_workers") >= 8.0);
    drop(program.stdin.take());
    assert!(program.wait().unwrap().success() && attach.wait().unwrap().success());
}

#[test]
fn odd_ways_to_map_come_to_no_harm() {
    let (desk, source) = (Desk::new(), include_str!("../../data/odd_mappers.c"));
    compile(&desk, source, "plain", &["-pthread"]);
    compile(&desk, source, "wraps", &["-pthread", "-DWRAPS", "-ldl"]);
    for allocator in ["own", "jemalloc"] {
        for way in [
            "wraps wrap",
            "plain reuse_hole",
            "plain jump_out",
            "plain map_in_fork",
        ] {
            let flags = format!("--allocator {allocator} -o out");
            desk.run(&format!("run {flags} timeout -s KILL 60 ./{way}"))
                .ok();
            let profile = saved(&desk, "out");
            assert!(total(&profile) >= 64.0, "{allocator} {way}");
            assert!(profile.is_whole(), "{way}: {:?}", profile.gaps());
        }
    }
}
