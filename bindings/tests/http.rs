//! The routes, over real sockets, on heaps whose truth is known.

#![cfg(feature = "http")]

mod common;
mod wire;

use std::hint::black_box;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::thread;
use std::time::Duration;

use common::{MIB, assert_estimates, isolated, under};
use jemalloc_prof::Column::{AllocSpace, InuseSpace};
use jemalloc_prof::http::Routes;
use jemalloc_prof::{Label, Profile, SampleRate};
use wire::{Message, ask, connect, eventually, get, post, send};

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

/// Large enough to be sampled for certain.
const BLOCK: usize = 32 * MIB;

#[inline(never)]
fn hold_session() -> Vec<u8> {
    Label::new("tenant", "acme").scope(|| black_box(Vec::with_capacity(BLOCK)))
}

#[inline(never)]
fn make_garbage() {
    drop(black_box(Vec::<u8>::with_capacity(BLOCK)));
}

fn start(routes: Routes) -> SocketAddr {
    routes.serve("127.0.0.1:0").unwrap().local_addr()
}

fn blocks(profile: &Profile, name: &str, column: jemalloc_prof::Column) -> f64 {
    (under(profile, name, column).value / BLOCK as f64).round()
}

#[test]
fn snapshots_are_what_scrapers_expect() {
    isolated("", || {
        let node = jemalloc_prof::serve("127.0.0.1:0").unwrap().local_addr();
        let _session = hold_session();
        make_garbage();
        for (route, column) in [("heap?gc=1", InuseSpace), ("allocs", AllocSpace)] {
            let answer = get(node, route);
            let content_type = answer.header("content-type");
            assert_eq!(content_type, Some("application/octet-stream"));
            assert!(answer.header("content-encoding").is_none() && answer.body[0] == 0x1f);
            let profile = answer.profile();
            let info = profile.info();
            assert!(info.time.is_some() && info.duration.is_none());
            assert_eq!(info.default_column, column);
            assert_estimates(under(&profile, "hold_session", InuseSpace), BLOCK);
            assert_estimates(under(&profile, "make_garbage", AllocSpace), BLOCK);
            assert_eq!(profile.label_keys(), ["tenant"]);
        }
        let peak = get(node, "peak").profile();
        assert_eq!(blocks(&peak, "make_garbage", InuseSpace), 1.0);
        for (query, held) in [("", 1.0), ("older_than=9999", 0.0), ("after=9999", 0.0)] {
            let leaks = get(node, &format!("leaks?{query}")).profile();
            assert_eq!(blocks(&leaks, "hold_session", InuseSpace), held, "{query}");
        }

        let framed = get(node, "heap?labels=frames").profile();
        assert_eq!(blocks(&framed, "tenant=acme", InuseSpace), 1.0);
        let bare = get(node, "heap?names=none").profile();
        assert!(!bare.mappings()[0].has_names() && bare.total()[InuseSpace].value >= BLOCK as f64);
        let capped = get(node, "allocs?max_samples=1").profile();
        assert!(
            capped.samples().len() == 1 && capped.total()[AllocSpace].value > 1.9 * BLOCK as f64
        );

        get(node, "heap?debug=1").is(200, "http::hold_session  tenant=acme");
        get(node, "flamegraph").is(200, "tenant=acme");
        get(node, "flamegraph?view=allocs").is(200, "make_garbage");
    });
}

#[test]
fn windows_hold_only_what_happened_in_them() {
    #[inline(never)]
    fn grow() -> Vec<u8> {
        black_box(Vec::with_capacity(BLOCK))
    }

    isolated("", || {
        let node = start(Routes::new());
        let _session = hold_session();
        let asking = ["heap", "leaks", "churn"]
            .map(|view| thread::spawn(move || get(node, &format!("{view}?seconds=2")).profile()));
        let mut grown = Vec::new();
        while !asking.iter().all(|asking| asking.is_finished()) {
            if grown.len() < 400 {
                grown.push(grow());
            }
            make_garbage();
            thread::sleep(Duration::from_millis(50));
        }
        let [heap, leaks, churn] = asking.map(|asking| asking.join().unwrap());
        for profile in [&heap, &leaks, &churn] {
            assert_eq!(blocks(profile, "hold_session", InuseSpace), 0.0);
            assert!(blocks(profile, "grow", InuseSpace) >= 1.0);
        }
        for profile in [&heap, &churn] {
            assert!(blocks(profile, "make_garbage", AllocSpace) >= 1.0);
            assert!(profile.info().duration > Some(Duration::from_secs(1)));
        }
        assert!(churn.label_keys().contains(&"lifetime".to_owned()));
    });
}

#[test]
fn delta_heap_counts_each_allocation_once_and_is_never_negative() {
    isolated("", || {
        let node = start(Routes::new());
        let session = hold_session();
        let next = || {
            let profile = get(node, "delta_heap").profile();
            let garbage = blocks(&profile, "make_garbage", AllocSpace);
            (blocks(&profile, "hold_session", InuseSpace), garbage)
        };
        make_garbage();
        assert_eq!(next(), (1.0, 0.0));
        make_garbage();
        assert_eq!(next(), (1.0, 1.0));
        drop(session);
        assert_eq!(next(), (0.0, 0.0));
    });
}

#[test]
fn jeprofs_five_requests() {
    let node = start(Routes::new());
    let at = |method, route, body| {
        let line = format!("{method} /debug/jemalloc/pprof/{route}");
        ask(node, &line, "", body).is(200, "")
    };
    assert_eq!(at("GET", "symbol", "").text(), "num_symbols: 1\n");
    let program = std::env::current_exe().unwrap();
    assert_eq!(
        program.file_name().unwrap(),
        &*at("GET", "cmdline", "").text()
    );
    assert!(at("GET", "heap", "").text().starts_with("heap_v2/"));
    assert!(at("HEAD", "symbol", "").body.is_empty());
    let address = make_garbage as fn() as usize;
    let list = format!("{address:#018x}+0x1");
    let names = format!("num_symbols: 1\n{address:#x} http::make_garbage\n");
    assert_eq!(at("POST", "symbol?retain=x", &list).text(), names);
    assert_eq!(get(node, &format!("symbol?{list}")).text(), names);
}

#[test]
fn figures_and_the_viewer() {
    let node = start(Routes::new());
    let json = |route| serde_json::from_slice::<serde_json::Value>(&get(node, route).body).unwrap();
    let _session = hold_session();
    assert!(json("stats")["allocated"].as_u64() > Some(BLOCK as u64));
    assert!(json("stats?full=1")["jemalloc"]["stats"].is_object());
    get(node, "metrics").is(200, "\njemalloc_prof_sample_interval_bytes 524288\n");
    let status = get(node, "status").is(200, "sampling: yes");
    assert!(!status.text().contains("this thread"));

    get(node, "").is(200, "<h1>");
    // An unknown route is told the known ones.
    let refusal = get(node, "heap/").is(404, "under it are").text();
    let (_, routes) = refusal.split_once("under it are ").unwrap();
    for route in routes.trim().replace(" and", ",").split(", ") {
        let window = if route == "churn" { "?seconds=1" } else { "" };
        let answer = get(node, &format!("{route}{window}"));
        match route {
            // Only the agent sees mappings.
            "mapped" => answer.is(400, "start the program with `jeheap run --serve"),
            _ => answer.is(200, ""),
        };
    }
    for (path, target) in [("/", "debug/pprof/"), ("/debug/pprof", "pprof/")] {
        let answer = ask(node, &format!("GET {path}"), "", "").is(302, "");
        assert_eq!(answer.header("location"), Some(target));
    }
}

#[test]
fn bad_requests_are_told_the_fix() {
    let node = start(Routes::new());
    for (route, status, fix) in [
        ("heap?seconds=0", 400, "from 1 to 3600"),
        ("heap?seconds=3601", 400, "from 1 to 3600"),
        ("heap?seconds=1&seconds=2", 400, "give one"),
        ("heap?file=a.heap", 400, "not a parameter"),
        ("leaks?older-than=5", 400, "older_than"),
        ("peak?seconds=1", 400, "not a parameter"),
        ("flamegraph?view=cpu", 400, "heap, allocs"),
        ("flamegraph?view=leaks&after=99999", 409, "another column"),
        ("symbol?main", 400, "0x1a2b"),
        ("goroutine", 404, "scrape config"),
        ("pause", 405, "POST"),
    ] {
        let answer = get(node, route).is(status, fix);
        assert_eq!(answer.header("x-go-pprof"), Some("1"));
    }
    post(node, "heap").is(405, "GET");
    post(node, "pause").is(403, "allow_control");
    let mut stream = connect(node);
    let huge = "POST /debug/pprof/symbol HTTP/1.1\r\nContent-Length: 4194305\r\n\r\n";
    stream.write_all(huge.as_bytes()).unwrap();
    Message::read(stream).is(413, "4 MiB");

    let words = "seconds view names max_samples debug = = & & % 0 -1 99999999999999999999 heap";
    let (words, mut random) = (
        Vec::from_iter(words.split(' ')),
        fastrand::Rng::with_seed(1),
    );
    for _ in 0..100 {
        let query: String = (0..5).map(|_| *random.choice(&words).unwrap()).collect();
        let answer = get(node, &format!("peak?{query}"));
        assert!(matches!(answer.second_word(), "200" | "400"), "{query}");
    }
    assert!(jemalloc_prof::status().sampling);
}

#[test]
fn with_profiling_off_every_request_says_so() {
    isolated("prof:false", || {
        let node = start(Routes::new());
        for route in ["heap", "churn?seconds=1", "flamegraph", "heap"] {
            get(node, route).is(503, "prof:true");
        }
        get(node, "status").is(200, "prof:true");
        get(node, "metrics").is(200, "jemalloc_prof_sampling 0");
    });
}

#[test]
fn control_routes_steer_sampling() {
    isolated("", || {
        let node = start(Routes::new().allow_control());
        let held = |route, name| blocks(&get(node, route).profile(), name, InuseSpace);
        let _seen = hold_session();
        let origin = "Origin: http://127.0.0.1:1\r\n";
        ask(node, "POST /debug/pprof/pause", origin, "").is(403, "web pages");
        post(node, "pause").is(200, "sampling: no");
        let _unseen = hold_session();
        post(node, "resume").is(200, "sampling: yes");
        assert_eq!(held("heap", "hold_session"), 1.0);

        make_garbage();
        assert_eq!(held("peak", "make_garbage"), 1.0);
        post(node, "reset_peak").is(200, "");
        assert_eq!(held("peak", "make_garbage"), 0.0);

        post(node, "rate").is(400, "bytes=");
        post(node, "rate?bytes=1").is(400, "4096");
        post(node, "rate?bytes=100000").is(400, "65536");
        assert_eq!(held("heap", "hold_session"), 1.0);
        post(node, "rate?bytes=65536").is(200, "per 65536 bytes");
        let _again = hold_session();
        post(node, "reset").is(200, "per 65536 bytes");
        assert_eq!(held("heap", "hold_session"), 0.0);
    });
}

#[test]
fn a_token_guards_every_route() {
    let routes = Routes::new().allow_control().token("sesame\n").unwrap();
    assert!(!format!("{routes:?}").contains("sesame"));
    let node = start(routes);
    for route in ["", "heap", "cmdline", "symbol", "metrics", "unknown"] {
        get(node, route).is(401, "Bearer");
    }
    post(node, "pause").is(401, "Bearer");
    for (value, status) in [
        ("Bearer sesame", 200),
        ("bearer sesame", 200),
        ("Basic bWU6c2VzYW1l", 200),
        ("Basic c2VzYW1lOg==", 401),
        ("Bearer sesam", 401),
        ("Bearer sesamesesame", 401),
        ("Bearer ", 401),
    ] {
        let header = format!("Authorization: {value}\r\n");
        ask(node, "GET /debug/pprof/status", &header, "").is(status, "");
    }
    assert!(Routes::new().token(" \n").is_err());
}

#[test]
fn serve_refuses_what_it_should_and_shutdown_frees_the_port() {
    let error = |address: &str| jemalloc_prof::serve(address).unwrap_err().to_string();
    // These are refused before any socket is made.
    for address in ["0.0.0.0:0", "[::]:0"] {
        assert!(error(address).contains("allow_public_without_token"));
    }
    assert!(error("6060").contains("127.0.0.1:6060"));
    isolated("", || {
        let server = jemalloc_prof::serve("127.0.0.1:0").unwrap();
        let node = server.local_addr();
        assert!(error(&node.to_string()).contains("in use"));
        server.shutdown();
        TcpListener::bind(node).unwrap();
    });
}

#[test]
fn idle_clients_are_dropped() {
    let node = start(Routes::new().idle_timeout(Duration::from_millis(500)));
    let half_a_body = "POST /debug/pprof/symbol HTTP/1.1\r\nContent-Length: 9\r\n\r\n0x";
    let clients = ["", "GET /debug/pp", half_a_body].map(|start| {
        let mut stream = connect(node);
        stream.write_all(start.as_bytes()).unwrap();
        stream
    });
    for mut stream in clients {
        let outcome = stream.read_to_end(&mut Vec::new());
        let was_reset = |error: std::io::Error| error.kind() == std::io::ErrorKind::ConnectionReset;
        assert!(outcome.err().is_none_or(was_reset));
    }
}

#[test]
fn a_client_that_keeps_asking_and_never_reads_is_dropped() {
    let mut stream = connect(start(
        Routes::new().idle_timeout(Duration::from_millis(500)),
    ));
    stream.set_write_timeout(Some(wire::PATIENCE)).unwrap();
    let requests = "GET /debug/pprof/ HTTP/1.1\r\n\r\n".repeat(1000);
    let mut writes = std::iter::repeat_with(|| stream.write_all(requests.as_bytes()));
    let error = writes.find_map(Result::err).unwrap();
    assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn windows_are_bounded_and_a_hang_up_frees_one() {
    let node = start(Routes::new());
    let open = |n| send(node, &format!("GET /debug/pprof/leaks?seconds={n}"), "", "");
    let clients: Vec<_> = (3000..3005).map(open).collect();
    let answered = |stream: &&std::net::TcpStream| {
        stream.set_nonblocking(true).unwrap();
        let answered = stream.peek(&mut [0]).is_ok();
        stream.set_nonblocking(false).unwrap();
        answered
    };
    eventually(|| clients.iter().any(|stream| answered(&stream)));
    let refused = Message::read(clients.iter().find(answered).unwrap()).is(503, "when one ends");
    assert!(refused.header("retry-after").is_some());
    get(node, "heap").profile();
    drop(clients);
    eventually(|| get(node, "leaks?seconds=1").second_word() == "200");
}

#[test]
fn a_crowd_shares_dumps_and_leaves_no_trace_in_them() {
    isolated("", || {
        // SAFETY: it installs no handler. As in a C program, a broken pipe is now fatal.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        let node = start(Routes::new());
        let _session = hold_session();
        let clients: Vec<_> = (0..200)
            .map(|_| send(node, "GET /debug/pprof/heap", "", ""))
            .collect();
        // A third never read, and a third hang up.
        let (mut silent, mut times) = (Vec::new(), std::collections::HashSet::new());
        for (at, stream) in clients.into_iter().enumerate() {
            if at % 3 == 0 {
                silent.push(stream);
            } else if at % 3 == 1 {
                let profile = Message::read(stream).profile();
                assert_eq!(blocks(&profile, "hold_session", InuseSpace), 1.0);
                times.insert(profile.info().time);
            }
        }
        assert!(times.len() < 67, "no two clients shared a dump");

        jemalloc_prof::set_thread_sampling(false).unwrap();
        jemalloc_prof::reset_with_rate(SampleRate::ALL).unwrap();
        for route in ["heap", "allocs?debug=1", "", "metrics", "symbol?0x1", "no"] {
            get(node, route);
        }
        let mut profile = get(node, "allocs").profile();
        profile.focus(|name| {
            ["jemalloc_prof", "hyper"]
                .iter()
                .any(|own| name.contains(own))
        });
        assert_eq!(profile.to_folded(AllocSpace), "");
    });
}

#[test]
fn a_forked_child_cannot_shut_its_parents_server_down() {
    isolated("", || {
        let mut server = Some(jemalloc_prof::serve("127.0.0.1:0").unwrap());
        let node = server.as_ref().unwrap().local_addr();
        assert!(common::forked(|| server.take().unwrap().shutdown()));
        get(node, "heap").profile();
        server.unwrap().shutdown();
    });
}

#[test]
fn a_column_that_is_not_kept_is_refused_but_scrapers_still_get_the_rest() {
    isolated("prof_totals_max:0", || {
        let address = start(Routes::new());
        for (route, fix) in [
            ("allocs?debug=1", "prof_totals_max"),
            ("heap?column=alloc_objects", "prof_totals_max"),
            ("flamegraph?view=allocs", "prof_totals_max"),
            ("peak?column=alloc_space", "allocs view"),
        ] {
            get(address, route).is(400, fix);
        }
        let scraped = get(address, "allocs").profile();
        assert!(
            scraped.check_column(InuseSpace).is_ok() && scraped.check_column(AllocSpace).is_err()
        );
    });
}
