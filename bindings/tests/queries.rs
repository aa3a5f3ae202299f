//! Parameters on every view, and requests that are odd or unwelcome.

#![cfg(feature = "http")]

mod common;
mod wire;

use std::hint::black_box;
use std::io::Write;
use std::net::SocketAddr;

use common::{MIB, isolated, under};
use jemalloc_prof::Column::{AllocSpace, InuseSpace};
use jemalloc_prof::http::Routes;
use jemalloc_prof::{Churn, Frame, Label, Leaks, Profile};
use wire::{Message, ask, connect, get};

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
            ] {
                assert_eq!(blocks(&answer(query).profile()), expected, "{view}?{query}");
            }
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
fn only_a_get_moves_the_delta_and_seconds_does_not_delay_it() {
    isolated("", || {
        let node = start(Routes::new());
        get(node, "delta_heap").profile();
        drop(hold("tenant", "a"));
        ask(node, "HEAD /debug/pprof/delta_heap", "", "").is(200, "");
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
