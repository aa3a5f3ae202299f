//! Parameters on every view, and requests that are odd or unwelcome.

#![cfg(feature = "http")]

mod common;
mod wire;

use std::hint::black_box;
use std::io::Write;
use std::net::SocketAddr;

use common::{MIB, isolated, under};
use jemalloc_prof::Column::{AllocSpace, InuseObjects, InuseSpace};
use jemalloc_prof::http::Routes;
use jemalloc_prof::{Churn, Frame, Label, Leaks, Profile};
use wire::{Message, ask, connect, eventually, get};

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

/// Large enough to be sampled for certain.
const BLOCK: usize = 32 * MIB;

#[inline(never)]
fn hold(key: &str, value: &str) -> Vec<u8> {
    Label::new(key, value).scope(|| black_box(Vec::with_capacity(BLOCK)))
}

fn start(routes: Routes) -> SocketAddr {
    routes.serve("127.0.0.1:0").unwrap().local_addr()
}

fn blocks(profile: &Profile) -> usize {
    profile.total()[InuseSpace].value as usize / BLOCK
}

#[test]
fn every_parameter_works_on_every_view() {
    isolated("", || {
        let node = start(Routes::new());
        let _held = [hold("tenant", "a b"), hold("tenant", "c")];
        for view in ["heap", "allocs", "delta_heap", "peak", "leaks"] {
            let answer = |query| get(node, &format!("{view}?{query}"));
            for (query, expected) in [
                ("label=tenant%3Da+b", 1),
                ("label=tenant=c&label=tenant=a%20b", 2),
                ("focus=%5Equeries::hold$&max_samples=1", 2),
                ("ignore=hold&fold_runtime=1", 0),
                ("column=inuse%5Fobjects", 2),
                (
                    "debug=0&names=functions&labels=tags&label=tenant=c&focus=hold",
                    1,
                ),
            ] {
                assert_eq!(blocks(&answer(query).profile()), expected, "{view}?{query}");
            }
            assert_eq!(
                answer("column=inuse_objects")
                    .profile()
                    .info()
                    .default_column,
                InuseObjects
            );
            // A gzip file ends with its length before compression.
            let length = |answer: &Message| u32::from_le_bytes(*answer.body.last_chunk().unwrap());
            let capped = answer("max_bytes=2000");
            assert!(length(&capped) <= 2000 && length(&answer("")) > 2000);
            assert_eq!(blocks(&capped.profile()), 2, "{view}");
            answer("debug=1&column=inuse_space").is(200, "tenant=c");
            let allocated = answer("column=alloc_space");
            match view {
                "peak" | "leaks" => _ = allocated.is(400, "take the allocs view"),
                _ => assert_eq!(blocks(&allocated.profile()), 2, "{view}"),
            }
            assert!(!answer("names=none").profile().mappings()[0].has_names());
            let lines = answer("names=lines").profile();
            let mut frames = lines.samples().flat_map(|sample| sample.frames());
            assert!(
                frames.any(|frame| frame.file.is_some_and(|file| file.ends_with("queries.rs")))
            );
            answer("format=folded&labels=frames&column=inuse_space").is(200, "tenant=c;");
            answer("format=jeprof&keep_allocator=1").is(200, "__rust_alloc");
            answer("focus=(").is(400, "regular expression");
        }
    });
}

#[test]
fn a_flame_graph_draws_any_view() {
    isolated("", || {
        let node = start(Routes::new());
        let _held = hold("tenant", "kept");
        drop(hold("tenant", "freed"));
        for (view, has_freed) in [
            ("heap", false),
            ("peak", true),
            ("leaks&older_than=0&after=0", false),
        ] {
            let graph = get(node, &format!("flamegraph?view={view}")).is(200, "tenant=kept");
            assert_eq!(graph.text().contains("tenant=freed"), has_freed, "{view}");
        }
        let tagged = get(node, "flamegraph?labels=tags").is(200, "queries::hold");
        assert!(!tagged.text().contains("tenant="));
        let churn = std::thread::spawn(move || get(node, "flamegraph?view=churn&seconds=1"));
        eventually(|| {
            drop(hold("tenant", "brief"));
            churn.is_finished()
        });
        churn.join().unwrap().is(200, "tenant=brief");
    });
}

#[test]
fn each_route_has_its_type_and_all_its_figures() {
    let (node, _held) = (start(Routes::new()), hold("tenant", "a"));
    for (route, kind) in [
        ("flamegraph", "image/svg+xml"),
        ("stats", "application/json"),
        ("metrics", "text/plain; version=0.0.4"),
        ("status", "text/plain"),
        ("heap?debug=1", "text/plain"),
        ("heap?seconds=0", "text/plain"),
    ] {
        assert!(
            get(node, route)
                .header("content-type")
                .unwrap()
                .starts_with(kind),
            "{route}"
        );
    }
    let heap = get(node, "heap");
    assert_eq!(
        heap.header("content-disposition"),
        Some("attachment; filename=\"heap.pb.gz\"")
    );

    let stats: serde_json::Value = serde_json::from_slice(&get(node, "stats").body).unwrap();
    let metrics = get(node, "metrics").text();
    let has = |name: &str| metrics.contains(&format!("\njemalloc_{name} "));
    for total in "allocated active resident metadata mapped retained rss".split(' ') {
        assert!(
            stats[total].is_u64() && has(&format!("{total}_bytes")),
            "{total}"
        );
    }
    let figures = "live_samples stacks record_bytes padding_bytes truncated_backtraces_total short_backtraces_total";
    for figure in figures.split(' ') {
        assert!(has(&format!("prof_{figure}")), "{figure}");
    }
}

#[test]
fn only_its_readers_get_moves_a_delta_and_seconds_does_not_delay_it() {
    isolated("", || {
        let node = start(Routes::new());
        get(node, "delta_heap").profile();
        drop(hold("tenant", "a"));
        ask(node, "HEAD /debug/pprof/delta_heap", "", "").is(200, "");
        ask(
            node,
            "GET /debug/pprof/delta_heap",
            "User-Agent: curl/8\r\n",
            "",
        )
        .is(200, "");
        get(node, "delta_heap?format=svg&focus=nothing").is(409, "");
        let delta = get(node, "delta_heap?seconds=3000").profile();
        common::assert_estimates(under(&delta, "hold", AllocSpace), BLOCK);
    });
}

#[test]
fn a_label_of_the_users_survives_beside_a_views_own() {
    isolated("", || {
        let churn = Churn::start().unwrap();
        let _held = ["age", "size", "lifetime"].map(|key| hold(key, "mine"));
        let _both = Label::new("user_age", "taken").scope(|| hold("age", "also mine"));
        let (leaks, churn) = (Leaks::new().profile().unwrap(), churn.finish().unwrap());
        for (profile, key, renamed, value) in [
            (&leaks, "age", "user_age", "mine"),
            (&leaks, "age", "user_user_age", "also mine"),
            (&churn, "size", "user_size", "mine"),
            (&churn, "lifetime", "user_lifetime", "mine"),
        ] {
            let mut samples = profile.samples();
            let sample = samples.find(|sample| sample.label(renamed) == Some(value));
            assert!(!sample.unwrap().label(key).unwrap().contains("mine"));
            assert!(
                profile
                    .info()
                    .notes
                    .iter()
                    .any(|note| note.contains(renamed))
            );
        }
    });
}

#[test]
fn names_and_labels_stay_text() {
    isolated("", || {
        let node = start(Routes::new());
        let nasty = "a\x1b[2J\nb\u{202e}";
        let _held = Frame::new(nasty).scope(|| hold(nasty, nasty));
        for route in [
            "heap?debug=1",
            "heap?format=folded",
            "heap?format=jeprof",
            "flamegraph",
        ] {
            let text = get(node, route).is(200, "a\\u{1b}[2J\\nb\\u{202e}").text();
            assert!(!text.contains(['\x1b', '\u{202e}']) && !text.contains("J\nb"));
        }
    });
}

#[test]
fn a_browser_must_use_a_name_that_no_web_page_can_own() {
    let asks = |node, host: &str, header: &str| {
        let mut stream = connect(node);
        write!(
            stream,
            "GET /debug/pprof/cmdline HTTP/1.1\r\nHost: {host}\r\n{header}\r\n\r\n"
        )
        .unwrap();
        Message::read(stream)
    };
    let node = start(Routes::new().allow_host("Heap.Example:80"));
    let machine = std::fs::read_to_string("/proc/sys/kernel/hostname");
    let machine = machine.unwrap_or("localhost".to_owned());
    for header in [
        "Accept-Language: en",
        "Origin: null",
        "Sec-Fetch-Mode: cors",
        "User-Agent: Mozilla/5.0",
    ] {
        for host in [
            "rebind.example",
            "127.0.0.1.example:80",
            "localhost.example",
            "",
        ] {
            asks(node, host, header).is(403, "allow_host");
        }
        for host in [
            "10.1.2.3:80",
            "[::1]:1",
            "LOCALHOST.",
            "heap.example:6060",
            machine.trim(),
        ] {
            asks(node, host, header).is(200, "");
        }
    }
    asks(node, "proxy.example", "User-Agent: Go-http-client/1.1").is(200, "");
    let guarded = start(Routes::new().token("t").unwrap());
    asks(
        guarded,
        "proxy.example",
        "Origin: null\r\nAuthorization: Bearer t",
    )
    .is(200, "");
}

#[test]
fn a_head_over_the_limit_is_refused() {
    let node = start(Routes::new());
    for (size, status) in [(31_000, 200), (33_000, 431), (40_000, 431)] {
        let header = format!("X-Padding: {}\r\n", "x".repeat(size));
        ask(node, "GET /debug/pprof/cmdline", &header, "").is(status, "");
    }
}
