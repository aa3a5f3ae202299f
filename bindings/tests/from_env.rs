//! A Rust program that is set up by the `JEMALLOC_PROF_` variables.

#![cfg(all(feature = "http", feature = "push"))]

mod common;
mod wire;

use std::hint::black_box;

use common::{MIB, assert_estimates, is_child, passes, rerun, under};
use jemalloc_prof::Column::InuseSpace;
use jemalloc_prof::{Profile, from_env};

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

#[inline(never)]
fn spike() {
    black_box(Vec::<u8>::with_capacity(64 * MIB));
}

#[test]
fn it_serves_with_the_token_the_rate_and_the_labels_and_leaves_the_peak() {
    if is_child() {
        let node = from_env().unwrap().unwrap();
        spike();
        wire::get(node, "heap").is(401, "token");
        let token = "Authorization: Bearer sesame\r\n";
        let peak = wire::ask(node, "GET /debug/pprof/peak", token, "").profile();
        assert_eq!(peak.info().sample_rate, 65536);
        assert!(
            peak.samples()
                .all(|sample| sample.label("zone") == Some("a b"))
        );
        return;
    }
    let output = common::scratch().join("out.pb.gz");
    let mut command = rerun("");
    command.env("JEMALLOC_PROF_OUTPUT", &output).envs([
        ("JEMALLOC_PROF_SERVE", "127.0.0.1:0"),
        ("JEMALLOC_PROF_TOKEN", "sesame\n"),
        ("JEMALLOC_PROF_RATE", "64 KiB"),
        ("JEMALLOC_PROF_LABELS", "service=shop, zone=a b,"),
    ]);
    passes(&mut command);
    let saved = Profile::parse(&std::fs::read(output).unwrap()).unwrap();
    assert_estimates(under(&saved, "spike", InuseSpace), 64 * MIB);
    assert_eq!(saved.label_keys(), ["service", "zone"]);
}

#[test]
fn it_pushes_under_the_service_label() {
    if is_child() {
        assert_eq!(from_env().unwrap(), None);
        loop {
            std::thread::park();
        }
    }
    let collector = wire::Collector::start();
    let mut command = rerun("");
    command.env("JEMALLOC_PROF_PUSH", &collector.url);
    let mut child = command
        .env("JEMALLOC_PROF_LABELS", "service=shop")
        .spawn()
        .unwrap();
    let request = collector.answer(200);
    child.kill().and_then(|()| child.wait()).unwrap();
    assert!(request.second_word().starts_with("/ingest?name=shop"));
}

#[test]
fn it_starts_nothing_unasked_and_names_a_bad_variable() {
    if is_child() {
        match std::env::var("BAD") {
            Ok(name) => assert!(from_env().unwrap_err().to_string().contains(&name)),
            Err(_) => assert_eq!(from_env().unwrap(), None),
        }
        return;
    }
    passes(rerun("").env("JEMALLOC_PROF_SERVE", ""));
    for (name, value) in [("SERVE", "0.0.0.0:0"), ("RATE", "3"), ("OUTPUT", "/")] {
        let name = format!("JEMALLOC_PROF_{name}");
        passes(rerun("").env("BAD", &name).env(&name, value));
    }
}

#[test]
fn children_get_no_token() {
    if is_child() {
        assert!(from_env().unwrap().is_some());
        let seen = std::process::Command::new("env").output().unwrap().stdout;
        return assert!(!String::from_utf8_lossy(&seen).contains("sesame"));
    }
    let variables = [
        ("JEMALLOC_PROF_SERVE", "127.0.0.1:0"),
        ("JEMALLOC_PROF_TOKEN", "sesame"),
    ];
    passes(rerun("").envs(variables));
}

#[cfg(target_os = "linux")]
#[test]
fn a_second_process_leaves_the_file_to_the_first_until_that_has_ended() {
    use std::process::Stdio;

    if is_child() {
        from_env().unwrap();
        let label = jemalloc_prof::Label::new("role", &std::env::var("ROLE").unwrap());
        label.scope(spike);
        std::io::read_to_string(std::io::stdin()).unwrap();
        return;
    }
    let folder = common::scratch();
    let start = |role: &str| {
        let mut command = rerun("");
        command
            .env("JEMALLOC_PROF_OUTPUT", folder.join("out"))
            .env("ROLE", role);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()
            .unwrap()
    };
    // The role in a file, and whether that is unfinished.
    let read = |name: &str| {
        let profile = Profile::parse(&std::fs::read(folder.join(name)).ok()?).unwrap();
        let role = profile.samples().find_map(|it| it.label("role"))?;
        Some((role.to_owned(), profile.info().is_unfinished()))
    };
    let mut service = start("service");
    wire::eventually(|| read("out") == Some(("service".into(), true)));
    assert!(start("probe").wait().unwrap().success());
    assert_eq!(
        (read("out").unwrap().0, read("out.1")),
        ("service".into(), None)
    );

    let mut successor = start("successor");
    service.kill().and_then(|()| service.wait()).unwrap();
    wire::eventually(|| read("out") == Some(("successor".into(), true)));
    assert!(successor.wait().unwrap().success());
    assert_eq!(read("out"), Some(("successor".into(), false)));
    assert_eq!(read("out.1"), Some(("service".into(), true)));
}
