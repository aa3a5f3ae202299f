use std::sync::{Arc, Barrier};

use jemalloc_profile::{Profile, View};

use crate::support::*;

const ACME: &[(&str, &str)] = &[("tenant", "acme")];

#[test]
fn collect_labels_each_node_as_it_was_given() {
    let (desk, a, b) = (
        Desk::new(),
        node(|_| ok(&[("load", ACME, 32.0)])),
        node(|_| ok(&[("load", ACME, 8.0)])),
    );
    let (a, b) = (a.name, format!("http://{}/", b.name));
    desk.write(
        "list",
        format!("\u{feff}# fleet\r\n\r\n  - \"{a}\", {b}  # two\r\n{a}"),
    );
    desk.run("collect --nodes list -o all.pb.gz")
        .exits(0, "given twice");
    let expected = [
        format!("{a} tenant=acme load 32 MiB ±4 80.0%"),
        format!("{b} tenant=acme load 8.0 MiB ±2.0 20.0%"),
    ];
    assert_eq!(desk.run("top all.pb.gz").ok().rows(), expected);
    assert_eq!(
        desk.run(&format!("top all.pb.gz --node {b} --by function"))
            .rows(),
        ["load 8.0 MiB ±2.0 100.0%"]
    );
    assert_eq!(
        desk.path().read_dir().unwrap().count(),
        2,
        "a temporary file was left"
    );

    desk.write("list", format!("{a}\n\nnode2\n"));
    desk.run("top --nodes list")
        .exits(2, "list, line 3: \"node2\" is not HOST:PORT");
}

#[test]
fn failed_nodes_are_named_and_the_rest_are_kept() {
    let desk = Desk::new();
    let good = node(|_| ok(&[("load", &[], 32.0)])).name;
    for (answer, reason) in [
        (
            response(
                "503 Service Unavailable\r\nContent-Type: text/plain",
                b"profiling is off\x1b[2J\n",
            ),
            "profiling is off\\u{1b}[2J",
        ),
        (response("401 Unauthorized", b""), "JEHEAP_TOKEN"),
        (response("404 Not Found", b""), "/debug/pprof/heap"),
        (
            response("302 Found\r\nLocation: /login", b""),
            "redirects to, /login",
        ),
        (response("200 OK", b"<html>Sign in</html>"), "Sign in"),
        (
            response("200 OK", &profile(&[]).to_pprof()[..40]),
            "truncated",
        ),
        (
            b"HTTP/1.1 200 OK\r\nContent-Length: 999999999999\r\n\r\n".to_vec(),
            "over the limit",
        ),
        (b"SSH-2.0-server\r\n\r\n".to_vec(), "protocol"),
    ] {
        let bad = node(move |_| answer.clone()).name;
        let run = desk
            .run(&format!("collect {bad} {good} -o out"))
            .exits(3, reason);
        assert!(
            run.err.contains(&bad) && !run.err.contains(&format!("{good}:")),
            "{}",
            run.err
        );
        let kept = desk.run("top out --json").json();
        assert_eq!(
            (&kept["rows"][0]["labels"]["node"], &kept["total"]["value"]),
            (&good.as_str().into(), &(32 << 20).into())
        );
        assert!(kept["notes"][0].as_str().unwrap().contains(&bad));
    }
}

#[test]
fn stalled_nodes_time_out_and_the_old_file_survives() {
    let desk = Desk::new();
    let (silent, halting) = (
        node(|_| Vec::new()).name,
        node(|_| ok(&[])[..60].to_vec()).name,
    );
    desk.write("out", "old");
    let run = desk
        .run(&format!("collect {silent} {halting} --timeout 1 -o out"))
        .exits(1, "no profile could be read");
    for node in [silent, halting] {
        let reason = format!("jeheap: {node}: no complete answer in 1 s; raise --timeout");
        assert!(run.err.contains(&reason), "{}", run.err);
    }
    assert_eq!(desk.read("out"), b"old");
}

#[test]
fn nodes_are_asked_at_the_same_time() {
    let barrier = Arc::new(Barrier::new(8));
    let waiting = |barrier: Arc<Barrier>| {
        node(move |_| {
            barrier.wait();
            ok(&[("load", &[], 1.0)])
        })
    };
    let names: Vec<_> = (0..8).map(|_| waiting(barrier.clone()).name).collect();
    assert_eq!(
        Desk::new()
            .run(&format!("top {}", names.join(" ")))
            .ok()
            .rows()
            .len(),
        8
    );
}

#[test]
fn views_and_the_token_reach_the_node() {
    let answer = |request: usize| {
        let mut profile = profile(&[("load", &[], 1.0)]);
        let views = [View::Heap, View::Heap, View::Peak, View::Leaks, View::Churn];
        profile.info_mut().view = views[request];
        profile.info_mut().duration = Some(std::time::Duration::from_secs(5));
        response("200 OK", &profile.to_pprof())
    };
    let (desk, node) = (Desk::new(), node(answer));
    desk.write("token", "s3cret\r\n");
    for (options, path) in [
        ("", "heap"),
        ("--view allocs --seconds 5", "allocs?seconds=5"),
        ("--view peak", "peak"),
        (
            "--view leaks --older-than 10m --after 30",
            "leaks?older_than=600&after=30",
        ),
        ("--view churn --seconds 2s", "churn?seconds=2"),
    ] {
        desk.run(&format!("top {} --token-file token {options}", node.name))
            .ok();
        let request = node.requests.lock().unwrap().pop().unwrap();
        assert!(
            request.starts_with(&format!("GET /debug/pprof/{path} "))
                && request.contains(": Bearer s3cret"),
            "{request}"
        );
    }
    desk.run(&format!("top {} --older-than 5", node.name))
        .exits(2, "--view leaks");
    desk.run(&format!("collect {} -o missing/out", node.name))
        .exits(1, "cannot write");
    assert!(node.requests.lock().unwrap().is_empty());
}

#[test]
fn diff_names_the_node_the_tenant_and_the_function() {
    let steady = node(|count| ok(&[("cache", &[], 640.0 + 45.0 * count as f64)])).name;
    let leaking = node(|count| {
        ok(&[
            ("cache", &[], 64.0),
            ("load_session", ACME, 5.0 + 39.0 * count as f64),
        ])
    })
    .name;
    let dying = node(|count| {
        if count == 0 {
            ok(&[("cache", &[], 64.0)])
        } else {
            response("500 Oops", b"")
        }
    })
    .name;
    let desk = Desk::new();
    let run = desk
        .run(&format!(
            "diff {steady} {leaking} {dying} --seconds 1 -o change"
        ))
        .exits(3, &dying);
    assert_eq!(
        run.rows(),
        [
            format!("{leaking} tenant=acme load_session +39 MiB ±5"),
            format!("{steady} - cache +45 MiB ±26 (noise)")
        ]
    );
    assert_eq!(desk.run("top change").ok().rows(), run.rows());
}

#[test]
fn diff_compares_two_nodes_or_a_saved_fleet_with_the_live_one() {
    let desk = Desk::new();
    let a = node(|count| ok(&[("load", &[], if count < 2 { 8.0 } else { 64.0 })])).name;
    let b = node(|count| {
        if count < 2 {
            ok(&[("load", &[], 64.0)])
        } else {
            response("500 Oops", b"")
        }
    })
    .name;
    assert_eq!(
        desk.run(&format!("diff {b} {a}")).ok().rows(),
        ["load -56 MiB ±6"]
    );
    desk.run(&format!("collect {a} {b} -o before")).ok();
    assert_eq!(
        desk.run(&format!("diff before {a} {b}"))
            .exits(3, &b)
            .rows(),
        [format!("{a} load +56 MiB ±6")]
    );
    desk.run(&format!("diff {a}")).exits(2, "--seconds");
}

#[test]
fn churn_shows_each_sites_short_lived_share() {
    let mut churn = profile(&[
        ("parse", &[("lifetime", "<1ms"), ("size", "64")], 24.0),
        ("parse", &[("lifetime", "live")], 8.0),
    ]);
    churn.info_mut().view = View::Churn;
    let node = node(move |_| response("200 OK", &churn.to_pprof())).name;
    let desk = Desk::new();
    let run = desk
        .run(&format!("top {node} --view churn --seconds 1"))
        .ok();
    assert!(run.out.starts_with("# alloc_space: 32 MiB"));
    assert_eq!(
        run.rows(),
        [format!("{node} parse 32 MiB ±4 100.0% 75% short-lived")]
    );
    let report = desk.run(&format!("top {node} --view churn --json")).json();
    assert_eq!(report["rows"][0]["short_lived"], 0.75);
    let saved = desk
        .run(&format!("collect {node} --view churn -o -"))
        .ok()
        .bytes;
    assert_eq!(
        Profile::parse(&saved).unwrap().label_keys(),
        ["lifetime", "node", "size"]
    );
}

#[test]
fn lines_are_asked_of_the_node_unless_it_has_none_to_give() {
    let refusal = "400 Bad Request\r\nContent-Type: text/plain";
    let node = node(move |count| match count {
        1 => response(refusal, b"`names=lines` needs the feature `dwarf`"),
        _ => {
            let mut peak = profile(&[("load", &[], 1.0)]);
            peak.info_mut().view = View::Peak;
            response("200 OK", &peak.to_pprof())
        }
    });
    let command = format!("top {} --view peak --by line", node.name);
    Desk::new().run(&command).ok();
    Desk::new().run(&command).exits(0, "dwarf");
    let requests = node.requests.lock().unwrap();
    let routes = requests.iter().map(|head| head.split(['/', ' ']).nth(4));
    let expected = ["peak?names=lines", "peak?names=lines", "peak"];
    assert_eq!(routes.flatten().collect::<Vec<_>>(), expected);
}

#[test]
fn nodes_and_the_token_can_be_given_in_other_ways() {
    let (desk, node) = (Desk::new(), node(|_| ok(&[("load", &[], 1.0)])));
    let asked_with = |token: &str| {
        let request = node.requests.lock().unwrap().pop().unwrap();
        assert!(request.starts_with("GET /debug/pprof/heap "), "{request}");
        assert!(request.contains(&format!(": Bearer {token}")), "{request}");
    };
    desk.pipe("top --nodes - --jobs 1 --token first", node.name.as_bytes())
        .ok();
    asked_with("first");

    desk.write("empty", "");
    let url = format!("http://{}/debug/pprof/heap", node.name);
    let mut top = desk.jeheap(&format!("top --json -j 1 {url} empty"));
    let output = top.env("JEHEAP_TOKEN", "second").output().unwrap();
    asked_with("second");
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["rows"][0]["labels"]["node"], url);
    assert_eq!(report["failed"][0]["source"], "empty");
    assert!(
        report["failed"][0]["error"]
            .as_str()
            .unwrap()
            .contains("empty")
    );
}
