//! Against elfutils' debuginfod, and against servers that answer badly.

use std::io::Write;
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use super::*;

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn top_with(desk: &Desk, environment: &str, arguments: &str) -> Run {
    command(
        desk,
        &format!(
            r#"env -i HOME="$PWD" {environment} "$JEHEAP" top --json --by function {arguments}"#
        ),
    )
}

/// debuginfod listens on every interface, so `.ci/run tools-agree` gives the test a network of its own.
#[test]
#[ignore = "needs binutils, dwz and debuginfod"]
fn a_real_server_fills_the_cache_that_elfutils_reads() {
    let interfaces = std::fs::read_to_string("/proc/net/route").unwrap();
    assert_eq!(
        interfaces.lines().count().saturating_sub(1),
        0,
        "run this with `.ci/run tools-agree`"
    );
    let desk = built(
        "library; program; cp app twin; mkdir served; dwz -m served/common -M /nowhere/common app twin
         split app served/a; split libstore.so served/b; dump",
    );
    add_build_ids(&desk);
    let port = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let server = Command::new("debuginfod")
        .args(["-F", "-d", ":memory:", "-p", &port.to_string(), "served"])
        .current_dir(desk.path())
        .env_remove("DEBUGINFOD_URLS")
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn();
    let server = Server(server.unwrap());
    let urls = format!("DEBUGINFOD_URLS=http://127.0.0.1:{port}/");
    let is_indexed = format!(
        r#"rm -rf probe; for file in served/*; do {urls} DEBUGINFOD_CACHE_PATH="$PWD/probe" debuginfod-find debuginfo "$(id_of $file)"; done"#
    );
    eventually(|| (command(&desk, &is_indexed).code == 0).then_some(()));

    assert_eq!(functions(&top_with(&desk, "", "app.heap")), ["?", "?", "?"]);
    assert_eq!(functions(&top_with(&desk, &urls, "app.heap")), NAMED);
    let with_inlined = ["grow_table", "load_cart", "add_item"];
    assert_eq!(
        functions(&top_with(&desk, &urls, "app.heap --lines")),
        with_inlined
    );

    drop(server);
    sh(
        &desk,
        &format!(
            r#"cmp served/a "$(env -i HOME="$PWD" {urls} debuginfod-find debuginfo "$(id_of app)")"; rm app libstore.so"#
        ),
    );
    for cache in ["", "DEBUGINFOD_CACHE_PATH=probe"] {
        let cached = top_with(&desk, &format!("{urls} {cache}"), "app.pb.gz --lines");
        assert_eq!(functions(&cached), with_inlined);
    }
}

#[test]
fn a_bad_answer_is_reported_and_never_cached() {
    let desk = built("library; program -DOTHER; mv app other; program; dump");
    add_build_ids(&desk);
    let (right, other) = (desk.read("app"), desk.read("other"));
    let id = jemalloc_profile::build_id(std::io::Cursor::new(&right)).unwrap();
    sh(&desk, "rm app");
    let whole = response("200 OK", &right);
    let serving = |answer: &[u8]| {
        let answer = answer.to_vec();
        node(move |_| answer.clone())
    };
    for (answer, limit, message) in [
        (
            response("200 OK", &other),
            "",
            "not an ELF file with that build id",
        ),
        (
            response("200 OK", b"<html>"),
            "",
            "not an ELF file with that build id",
        ),
        (response("503 Service Unavailable", b""), "", "HTTP 503"),
        (
            whole[..whole.len() - 9].to_vec(),
            "DEBUGINFOD_MAXTIME=1",
            "DEBUGINFOD_URLS",
        ),
        (
            whole.clone(),
            "DEBUGINFOD_MAXSIZE=100",
            "raise DEBUGINFOD_MAXSIZE",
        ),
        (
            Vec::new(),
            "DEBUGINFOD_TIMEOUT=1",
            "raise DEBUGINFOD_TIMEOUT",
        ),
    ] {
        let urls = format!("DEBUGINFOD_URLS={} {limit}", serving(&answer).name);
        let run = top_with(&desk, &urls, "app.pb.gz");
        assert_eq!(functions(&run), ["grow_table", "?", "?"]);
        says(&run.err, &[&id, message]);
        assert_eq!(sh(&desk, "find . -path './.cache/*' -type f"), "");
    }

    let (without, with) = (serving(&response("404 Not Found", b"")), serving(&whole));
    let urls = format!(
        "DEBUGINFOD_URLS='{} {}' JEHEAP_TOKEN=secret",
        without.name, with.name
    );
    assert_eq!(functions(&top_with(&desk, &urls, "app.pb.gz")), NAMED);
    let request = with.requests.lock().unwrap()[0].clone();
    assert!(
        request.starts_with(&format!("GET /buildid/{id}/debuginfo "))
            && !request.contains("secret")
    );
    top_with(
        &desk,
        &format!("{urls} DEBUGINFOD_TIMEOUT=soon"),
        "app.pb.gz",
    )
    .exits(2, "whole number");
}

/// A profile whose program is gone, that program's build id, and the answer of a server that has it.
fn wanting_a_file() -> (Desk, String, Vec<u8>) {
    let desk = built("library; program; dump");
    add_build_ids(&desk);
    let app = desk.read("app");
    sh(&desk, "rm app");
    let id = jemalloc_profile::build_id(std::io::Cursor::new(&app)).unwrap();
    (desk, id, response("200 OK", &app))
}

fn requests_for(server: &Node, id: &str) -> Vec<String> {
    let mut requests = server.requests.lock().unwrap().clone();
    requests.retain(|request| request.contains(id));
    requests
}

#[test]
fn a_body_that_stalls_or_trickles_is_given_up() {
    let (desk, id, whole) = wanting_a_file();
    let start = whole[..whole.len() - 9].to_vec();
    let stalling = node(move |_| start.clone()).name;
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let trickling = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut piece = &b"HTTP/1.1 200 OK\r\nContent-Length: 9999999\r\n\r\n"[..];
            while stream.write_all(piece).is_ok() {
                std::thread::sleep(Duration::from_millis(100));
                piece = b"x";
            }
        }
    });
    for server in [stalling, trickling] {
        let urls = format!("DEBUGINFOD_URLS={server} DEBUGINFOD_TIMEOUT=1");
        let run = top_with(&desk, &urls, "app.pb.gz");
        assert_eq!(functions(&run), ["grow_table", "?", "?"]);
        says(&run.err, &[&id, "raise DEBUGINFOD_TIMEOUT"]);
    }
}

#[test]
fn a_server_gets_the_headers_and_another_try() {
    let (desk, id, whole) = wanting_a_file();
    let server = node(move |count| match count {
        0 | 1 => response("503 Service Unavailable", b""),
        _ => whole.clone(),
    });
    let urls = format!(
        "DEBUGINFOD_URLS={} DEBUGINFOD_HEADERS_FILE=headers",
        server.name
    );
    top_with(&desk, &urls, "app.pb.gz").exits(1, "DEBUGINFOD_HEADERS_FILE");
    desk.write("headers", "X-Team: heap\nsecret\n");
    let refused = top_with(&desk, &urls, "app.pb.gz").exits(1, "line 2 is no header");
    assert!(!refused.err.contains("secret"));

    desk.write("headers", "Authorization: Bearer a:b\n \t\nX-Team:heap\n");
    assert_eq!(functions(&top_with(&desk, &urls, "app.pb.gz")), NAMED);
    let requests = requests_for(&server, &id);
    let has_both =
        |it: &String| it.contains("authorization: Bearer a:b") && it.contains("x-team: heap");
    assert!(
        requests.len() == 3 && requests.iter().all(has_both),
        "{requests:?}"
    );
}

#[test]
fn a_miss_is_remembered_for_as_long_as_the_cache_says() {
    let (desk, id, whole) = wanting_a_file();
    let without = node(|_| response("404 Not Found", b""));
    let ask = |server: &Node| {
        let urls = format!(
            "DEBUGINFOD_URLS={} DEBUGINFOD_CACHE_PATH=cache",
            server.name
        );
        let names = functions(&top_with(&desk, &urls, "app.pb.gz"));
        (names == NAMED, requests_for(server, &id).len())
    };
    assert_eq!([ask(&without), ask(&without)], [(false, 1); 2]);
    sh(
        &desk,
        &format!("touch -d '11 minutes ago' cache/{id}/debuginfo"),
    );
    assert_eq!([ask(&without), ask(&without)], [(false, 2); 2]);
    desk.write("cache/cache_miss_s", "0\n");
    assert_eq!(ask(&node(move |_| whole.clone())), (true, 1));
}
