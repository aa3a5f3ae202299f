//! `jeheap why` on processes under the agent, whose RSS is known.

use serde_json::Value;

use super::host::{FRONT, Served, compile, preloaded, saved};
use crate::support::{Desk, MIB, node, ok, response};

fn with_shapes() -> Desk {
    let desk = Desk::new();
    compile(&desk, include_str!("../../data/shapes.c"), "host", &[]);
    desk
}

fn serve(desk: &Desk, steps: &str, processes: usize) -> Served {
    let variables = [("SERVE", "127.0.0.1:0"), ("RATE", "65536")];
    Served::start(preloaded(desk, &variables, steps), processes)
}

fn why(desk: &Desk, sources: &str) -> Vec<Value> {
    let answer = desk.run(&format!("why --json {sources}")).ok().json();
    answer["nodes"].as_array().unwrap().clone()
}

fn mib(bytes: &Value) -> f64 {
    bytes.as_f64().unwrap() / MIB
}

/// Fails unless the parts add up to RSS, and each of `expected` has about so many MiB.
#[track_caller]
fn assert_parts(node: &Value, expected: &[(&str, f64)]) {
    let sum: f64 = node["parts"].as_object().unwrap().values().map(mib).sum();
    assert!((sum / mib(&node["rss"]) - 1.0).abs() < 0.03, "{node:#}");
    for (part, truth) in expected {
        assert!((mib(&node["parts"][part]) - truth).abs() < 3.0, "{node:#}");
    }
}

#[test]
fn a_node_and_its_saved_answer_name_who_pins_the_holes() {
    let desk = with_shapes();
    let mut served = serve(&desk, "catalog open pause close", 1);
    let address = served.address.clone();
    assert_parts(&why(&desk, &address)[0], &[("live", 192.0)]);
    served.resume();

    let text = desk.run(&format!("why {address} -o saved")).ok().out;
    assert!(text.starts_with("open_sessions pins 11"), "{text}");
    let node = &why(&desk, "saved")[0];
    assert_parts(node, &[("live", 80.0), ("fragmentation", 112.0)]);
    assert_eq!(node["verdict"], "fragmentation");
    assert_eq!(node["owners"][0]["owner"], "open_sessions");
    assert_eq!(node["growing"], serde_json::json!([]));
    assert_eq!(desk.run("why saved").ok().out, text);

    // To everything else, the file is the live heap.
    let outside = saved(&desk, "saved");
    assert_eq!(outside.label_keys(), ["node", "pid", "process"]);
    let live = desk.run("top --json saved").ok().json();
    assert!((mib(&live["total"]["value"]) - 80.0).abs() < 12.0, "{live}");

    let view = desk.run(&format!("top --view fragmentation --by owner {address}"));
    assert!(view.ok().rows()[0].starts_with("open_sessions 11"));
    assert!(served.text("why?debug=1").starts_with("open_sessions pins"));
    let metrics = served.text("metrics");
    let (_, rest) = metrics.split_once("{part=\"fragmentation\"} ").unwrap();
    let bytes: f64 = rest.lines().next().unwrap().parse().unwrap();
    assert!((bytes / MIB - 112.0).abs() < 3.0, "{metrics}");
    served.finish();
}

#[test]
fn large_blocks_are_read_right_with_or_without_their_size_classes() {
    let desk = with_shapes();
    for disabled in [true, false] {
        let mut command = preloaded(&desk, &[("SERVE", "127.0.0.1:0")], "catalog buffers");
        command.env(
            "MALLOC_CONF",
            format!("disable_large_size_classes:{disabled}"),
        );
        let served = Served::start(command, 1);
        assert_parts(&why(&desk, &served.address)[0], &[("live", 130.0)]);
        served.finish();
    }
}

#[test]
fn a_tree_is_one_node_and_what_it_shares_counts_once() {
    let desk = with_shapes();
    let served = serve(&desk, "catalog fork open", 2);
    let node = &why(&desk, &served.address)[0];
    assert!(
        (mib(&node["parts"]["live"]) / 192.0 - 1.0).abs() < 0.05,
        "{node:#}"
    );
    assert_parts(node, &[]);
    assert_eq!(node["owners"][0]["owner"], "open_sessions");
    assert!(node["notes"].to_string().contains("what they share"));
    served.finish();
}

#[test]
fn the_node_that_differs_comes_first() {
    let desk = with_shapes();
    let fleet = ["catalog", "file", "catalog"].map(|steps| serve(&desk, steps, 1));
    let addresses = fleet.each_ref().map(|served| served.address.as_str());
    desk.run(&format!("why {} -o fleet", addresses.join(" ")))
        .ok();
    let nodes = why(&desk, "fleet");
    let verdicts: Vec<_> = nodes.iter().map(|node| &node["verdict"]).collect();
    assert_eq!(verdicts, ["files", "live", "live"]);
    assert_eq!(nodes[0]["node"], addresses[1]);
    assert!(nodes[0]["answer"].as_str().unwrap().ends_with("/index.db."));
    assert_eq!(
        why(&desk, &format!("fleet --node {}", addresses[2])).len(),
        1
    );
    fleet.into_iter().for_each(|served| drop(served.finish()));
}

#[test]
fn diff_says_when_only_rss_has_moved() {
    let desk = with_shapes();
    let mut served = serve(&desk, "catalog pause file", 1);
    desk.run(&format!("collect {} -o before", served.address))
        .ok();
    served.resume();
    let text = desk
        .run(&format!("diff before {}", served.address))
        .ok()
        .out;
    assert!(text.contains("RSS moved by +6"), "{text}");
    served.finish();
}

#[test]
fn a_server_without_the_route_gives_what_its_heap_tells() {
    let old = node(|count| match count {
        0 => response("404 Not Found", b""),
        _ => ok(&[("load_catalog", &[], 100.0)]),
    });
    let desk = Desk::new();
    let text = desk.run(&format!("why {}", old.name)).ok().out;
    assert!(text.starts_with("load_catalog holds 100 MiB"), "{text}");
    assert!(text.contains("no page counts or ages"), "{text}");
    assert!(text.contains("unknown") && !text.contains(" 0 B"), "{text}");
    (desk.run(&format!("why {} --view peak", old.name))).exits(2, "leave out --view");
    desk.run("run --view why -- true")
        .exits(2, "possible values");
}

/// `preload` comes after the agent that keeps the program's allocator.
fn serve_as_it_is(desk: &Desk, preload: &str, steps: &str) -> Served {
    let mut command = preloaded(desk, &[("SERVE", "127.0.0.1:0"), ("RATE", "65536")], steps);
    command.env("LD_PRELOAD", format!("{FRONT} {preload}"));
    Served::start(command, 1)
}

#[test]
fn on_glibc_the_parts_are_counted_and_the_holes_have_no_owners() {
    let desk = with_shapes();
    let mut served = serve_as_it_is(&desk, "", "catalog open pause close");
    let address = served.address.clone();
    let node = &why(&desk, &address)[0];
    assert_parts(node, &[("live", mib(&node["glibc"]["in_use"]))]);
    assert_eq!(node["owners"][0]["owner"], "open_sessions");
    served.resume();

    let node = &why(&desk, &address)[0];
    assert_parts(node, &[("fragmentation", mib(&node["glibc"]["free"]))]);
    assert_eq!(node["verdict"], "fragmentation");
    let text = desk.run(&format!("why {address}")).ok().out;
    assert!(!text.contains("Owners of") && !text.contains("[unattributed]"));
    assert!(
        !text.contains("Growing") && node["growth_remark"].is_string(),
        "{text}"
    );
    let view = desk.run(&format!("top --view fragmentation {address}"));
    view.exits(1, "--allocator jemalloc");
    served.finish();
}

#[test]
#[ignore = "needs the system's libjemalloc.so.2"]
fn on_another_allocator_live_memory_is_from_samples() {
    let desk = with_shapes();
    let served = serve_as_it_is(&desk, "libjemalloc.so.2", "catalog");
    let node = &why(&desk, &served.address)[0];
    assert!(
        (mib(&node["parts"]["live"]) - 64.0).abs() < 12.0,
        "{node:#}"
    );
    assert!(node["parts"]["cached"].is_null(), "{node:#}");
    assert!(node["notes"].to_string().contains("it uses jemalloc"));
    served.finish();
}
