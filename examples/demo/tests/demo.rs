//! The README's main command, and the routes inside other people's servers.

#[path = "../../../bindings/tests/wire/mod.rs"]
mod wire;

use std::hint::black_box;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{fs, thread};

use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use jemalloc_prof::http::Routes;
use wire::{ask, eventually, get, send};

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

#[test]
fn the_demo_names_the_node_the_tenant_and_the_function() {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("demo");
    let _ = fs::remove_dir_all(&directory);
    let mut demo = Command::new(env!("CARGO_BIN_EXE_demo"));
    let mut demo = demo.arg(&directory).stdout(Stdio::piped()).spawn().unwrap();
    eventually(|| demo.try_wait().unwrap().is_some());
    let output = demo.wait_with_output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}");

    let after = |mark| text.split_once(mark).unwrap().1;
    let faulty = after("node 2: http://").split('/').next().unwrap();
    let first = after("$ jeheap why").lines().nth(1).unwrap();
    let leak = [faulty, "tenant=acme", "demo::node::load_session"];
    assert!(leak.iter().all(|part| first.contains(part)), "{text}");
    let report = fs::read_to_string(after("file://").trim_end()).unwrap();
    assert!(report.contains("demo::node::load_session has grown"));
    let path = after("--stacks")
        .lines()
        .filter_map(|line| line.strip_prefix("      "));
    let path: Vec<_> = path
        .filter_map(|line| line.split_whitespace().next())
        .collect();
    let expected = [
        "demo::node::load_session",
        "demo::node::Service::handle_request",
    ];
    assert!(path.starts_with(&expected), "{text}");
    let graph = fs::read_to_string(directory.join("nodes.svg")).unwrap();
    assert!(leak.iter().all(|part| graph.contains(part)));
}

/// Runs a server on one thread, in a runtime that has no timer.
fn host<F: Future>(
    server: impl FnOnce(tokio::net::TcpListener) -> F + Send + 'static,
) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(|| {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_io().build().unwrap();
        runtime.block_on(async { server(listener.try_into().unwrap()).await });
    });
    address
}

#[inline(never)]
fn hold_session() -> Vec<u8> {
    black_box(Vec::with_capacity(32 << 20))
}

#[test]
fn the_routes_mount_in_axum_and_leave_its_one_thread_free() {
    let app = axum::Router::new()
        .route("/", axum::routing::get(async || "shop"))
        .nest_service("/debug", Routes::new())
        .nest_service("/admin", Routes::new());
    let node = host(|listener| axum::serve(listener, app).into_future());
    let _session = hold_session();
    let _waiting = send(node, "GET /debug/pprof/heap?seconds=3600", "", "");
    get(node, "heap?debug=1").is(200, "hold_session");
    ask(node, "GET /", "", "").is(200, "shop");
    ask(node, "GET /debug/jemalloc/pprof/heap", "", "").is(200, "heap_v2/");
    ask(node, "GET /admin/debug/pprof/", "", "").is(200, "<h1>");
    let address = format!("{:#x}", hold_session as fn() -> _ as usize);
    ask(node, "POST /debug/pprof/symbol", "", &address).is(200, "hold_session");
}

#[test]
fn the_routes_mount_in_hyper() {
    let node = host(async |listener| {
        let service = TowerToHyperService::new(Routes::new());
        while let Ok((stream, _)) = listener.accept().await {
            let http = hyper::server::conn::http1::Builder::new();
            tokio::spawn(http.serve_connection(TokioIo::new(stream), service.clone()));
        }
    });
    let _session = hold_session();
    get(node, "flamegraph").is(200, "hold_session");
}
