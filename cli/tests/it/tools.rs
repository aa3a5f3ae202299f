//! Against stock jemalloc, jeprof and OpenSSL. `.ci/run tools-agree` runs these.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::names::add_build_ids;
use crate::support::*;

fn stock_dump() -> Desk {
    let text = include_str!("../data/stacks.c");
    Desk::with_stock_dump("cc -g -Wl,--build-id", "app.c", text, "5000")
}

#[test]
#[ignore = "needs stock jemalloc and jeprof"]
fn a_stock_dump_reads_as_it_does_in_jeprof() {
    let desk = stock_dump();
    let ours = desk
        .run("top app.heap --json")
        .exits(0, "no build ids")
        .json();
    let theirs = desk
        .shell(r#"perl "${JEPROF:?}" --text --show_bytes app app.heap"#)
        .ok()
        .out;
    for (at, function) in ["load_session", "walk"].into_iter().enumerate() {
        let row = theirs
            .lines()
            .find(|line| line.ends_with(&format!(" {function}")))
            .unwrap();
        let cumulative: f64 = row.split_whitespace().nth(3).unwrap().parse().unwrap();
        assert_eq!(ours["rows"][at]["function"], function);
        assert!(
            (ours["rows"][at]["value"].as_f64().unwrap() / cumulative - 1.0).abs() < 0.002,
            "{ours}\n{theirs}"
        );
    }
    let number = |field: &str| ours["rows"][1][field].as_f64().unwrap();
    assert!(
        (number("value") - 5000.0 * 64.0).abs() < 5.0 * number("error"),
        "{ours}"
    );
}

#[test]
#[ignore = "needs stock jemalloc and binutils"]
fn names_come_only_from_the_right_build() {
    let desk = stock_dump();
    add_build_ids(&desk);

    desk.shell("objcopy --only-keep-debug app symbols; strip app")
        .ok();
    desk.run("top app.pb.gz").exits(0, "app is stripped");
    desk.shell("cc -O1 -Wl,--build-id app.c -o app; touch -d tomorrow app")
        .ok();
    for (input, warning) in [
        ("app.heap", "newer than the profile"),
        ("app.pb.gz", "build id"),
    ] {
        assert!(
            !desk
                .run(&format!("top {input} --by caller"))
                .exits(0, warning)
                .out
                .contains("load_session")
        );
        let named = desk
            .run(&format!(
                "top {input} --debug-file symbols --by line --focus load_session"
            ))
            .ok();
        assert!(
            named.rows()[0].starts_with("load_session ")
                && named.rows()[0].contains("app.c:32 1.00 MiB"),
            "{}",
            named.out
        );
    }
    desk.run("top app.pb.gz --debug-file app")
        .exits(1, "is not in the profile");
}

#[test]
#[ignore = "needs OpenSSL"]
fn https_needs_a_trusted_certificate() {
    let desk = Desk::new();
    desk.write("saved.pb.gz", profile(&[("load", &[], 32.0)]).to_pprof());
    desk.shell("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=test \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE").ok();
    let mut server = Command::new("timeout");
    server.args(
        "60 openssl s_server -accept 127.0.0.1:0 -naccept 2 -key key -cert cert -WWW".split(' '),
    );
    let mut server = server
        .current_dir(desk.path())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    let address = lines
        .find_map(|line| Some(line.unwrap().strip_prefix("ACCEPT ")?.to_owned()))
        .unwrap();
    let command = format!("top https://{address}/saved.pb.gz --by function");
    let (untrusted, trusted) = (
        desk.run(&command),
        desk.run(&format!("{command} --ca-file cert")),
    );
    server.wait().unwrap();
    untrusted.exits(1, "--ca-file");
    assert_eq!(trusted.ok().rows(), ["load 32 MiB ±4 100.0%"]);
}
