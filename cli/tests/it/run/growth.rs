//! What `why`, `run` and `diff` say of programs that grow by the clock.

use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::host::{Served, compile};
use crate::support::{Desk, MIB};

fn with_program() -> Desk {
    let desk = Desk::new();
    compile(&desk, include_str!("../../data/growing.c"), "app", &[]);
    desk
}

fn serve(desk: &Desk, flags: &str, ways: &str) -> Served {
    let command = format!("run --rate 64KiB {flags} --serve 127.0.0.1:0 ./app {ways}");
    Served::start(desk.jeheap(&command), 1)
}

/// The first answer that passes. One can fail because the program has just been kept waiting.
#[track_caller]
fn answer(desk: &Desk, served: &Served, passes: impl Fn(&Value) -> bool) -> Value {
    let (command, started) = (
        format!("why --json -o saved {}", served.address),
        Instant::now(),
    );
    loop {
        let node = desk.run(&command).ok().json()["nodes"][0].take();
        if passes(&node) {
            return node;
        }
        assert!(started.elapsed().as_secs() < 40, "{node:#}");
        thread::sleep(Duration::from_millis(700));
    }
}

fn owners(node: &Value) -> Vec<&str> {
    let growing = node["growing"].as_array().unwrap().iter();
    growing.map(|it| it["owner"].as_str().unwrap()).collect()
}

fn is_near(growth: &Value, bytes_per_second: f64) -> bool {
    let rate = growth["bytes_per_second"].as_f64().unwrap_or(0.0);
    (0.7..1.4).contains(&(rate / bytes_per_second))
}

#[test]
fn a_vector_and_a_queue_grow_and_a_cache_that_turns_over_does_not() {
    let desk = with_program();
    for allocator in ["own", "jemalloc"] {
        let served = serve(&desk, &format!("--allocator {allocator}"), "vq");
        let node = answer(&desk, &served, |node| {
            owners(node) == ["record_latency", "enqueue"]
                && is_near(&node["growing"][0], 8e6)
                && is_near(&node["growing"][1], 4e6)
                && node["growing_outside"].is_null()
        });
        served.finish();
        assert_eq!(node["growing"][0]["in_steps"], true);
        let text = desk.run("why saved").ok().out;
        assert!(text.starts_with("record_latency has grown by"), "{text}");
        let rest = desk
            .run("why --json --ignore record_latency saved")
            .ok()
            .json();
        assert_eq!(owners(&rest["nodes"][0]), ["enqueue"]);
    }
}

#[test]
fn growth_outside_the_heap_gets_its_part() {
    let desk = with_program();
    let served = serve(&desk, "", "m");
    let node = answer(&desk, &served, |node| {
        node["growing_outside"]["parts"] == json!(["other"])
            && node["growing_outside"]["owner"] == "map_region"
            && is_near(&node["growing_outside"], 8e6)
    });
    served.finish();
    assert!(
        node["next_step"]
            .as_str()
            .unwrap()
            .starts_with("Open map_region")
    );
    let first = node["answer"].as_str().unwrap();
    assert!(
        first.starts_with("RSS has grown by") && owners(&node).is_empty(),
        "{node:#}"
    );
}

#[test]
fn what_forked_processes_share_is_no_growth_and_what_they_copy_is() {
    let desk = with_program();
    let served = serve(&desk, "", "fw");
    // Six children come in three seconds, and share 100 MB. Their parent copies 2 MB of that a second.
    let is_copied = |node: &Value| {
        let rate = node["growing_outside"]["bytes_per_second"].as_f64();
        assert!(rate < Some(20e6), "{node:#}");
        rate > Some(1e6)
    };
    answer(&desk, &served, is_copied);
    served.finish();
}

#[test]
fn a_run_does_not_clear_a_process_that_it_never_saw() {
    let table = with_program().run("run env -i ./app q 3").ok().err;
    assert!(
        table.contains("Nothing is known of the growth of a process"),
        "{table}"
    );
}

#[test]
fn nothing_grows_is_said_only_once_that_is_known() {
    let (desk, started) = (with_program(), Instant::now());
    let served = serve(&desk, "", "-");
    answer(&desk, &served, |node| {
        let remark = node["growth_remark"].as_str().unwrap_or_default();
        let is_known = remark == "Nothing grows steadily.";
        assert!(!is_known || started.elapsed().as_secs() >= 4);
        assert_eq!(
            remark.contains("Ask again in"),
            node["wait_seconds"].is_number()
        );
        is_known
    });
    served.finish();
}

#[test]
fn a_run_shows_each_owners_course_and_what_grew_before_it_tidied_up() {
    let desk = with_program();
    let ends_right = |_: &u32| {
        let table = desk.run("run --rate 64KiB -o out ./app q 5").ok().err;
        let row = |owner| table.lines().find(|line| line.starts_with(owner)).unwrap();
        assert!(row("load_catalog").contains("██████"), "{table}");
        assert!(
            row("enqueue").contains('▄') && row("enqueue").contains('█'),
            "{table}"
        );
        table.contains("Still growing at the end\n  enqueue")
    };
    assert!((0..3).find(ends_right).is_some());
    let node = &desk.run("why --json out").ok().json()["nodes"][0];
    assert_eq!(owners(node), ["enqueue"]);
}

#[test]
fn a_diff_of_a_node_has_no_error_for_what_has_stayed() {
    let desk = with_program();
    let served = serve(&desk, "", "q");
    thread::sleep(Duration::from_secs(4));
    for command in ["diff", "top"] {
        let command = format!("{command} --json --by owner --seconds 1 {}", served.address);
        let (started, diff) = (Instant::now(), desk.run(&command).ok().json());
        let rows = diff["rows"].as_array().unwrap();
        let row = rows.iter().find(|row| row["owner"] == "enqueue").unwrap();
        // In a second, 8 MB come and 4 MB go. The two profiles together have 36 MB or more.
        let moved = row["error"].as_f64().unwrap().powi(2) / (64.0 * 1024.0);
        assert!(
            moved > 3.0 * MIB && moved < 14e6 * started.elapsed().as_secs_f64(),
            "{diff:#}"
        );
    }
    served.finish();
}
