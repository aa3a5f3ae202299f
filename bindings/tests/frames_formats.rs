//! Frames and labels in each format, and in the tools that read them.

mod common;
mod frames_common;

use std::hint::black_box;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use common::{MIB, finish, is_child, passes, rerun, scratch};
use frames_common::{ALL, deep};
use jemalloc_prof::hooks::{BACKTRACE, Backtrace, BacktraceHook};
use jemalloc_prof::{Column, Frame, Key, Label, Profile};

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

#[inline(never)]
fn handler(mebibytes: usize) {
    black_box(Vec::<u8>::with_capacity(mebibytes * MIB).leak());
}

struct NoStack;

// SAFETY: it does nothing.
unsafe impl BacktraceHook for NoStack {
    fn backtrace(&self, _: &mut Backtrace<'_>) {}
}

fn run_node(node: &str) {
    for tenant in ["acme", "globex"] {
        let leaks = (tenant, node) == ("globex", "two");
        let request = || Frame::new("GET /cart").scope(|| handler(if leaks { 64 } else { 1 }));
        Label::new("tenant", tenant).scope(request);
    }
    Frame::with_location("load", "game.lua", 12).scope(|| deep(200, &|| handler(2)));
    BACKTRACE.push(&NoStack).unwrap();
    handler(4);
    BACKTRACE.pop().unwrap();
    fs::write(node, jemalloc_prof::pprof().unwrap()).unwrap();
}

/// Runs three nodes, on one of which one tenant leaks, and checks their merged profile.
fn with_fleet(check: impl FnOnce(Profile, &Path)) {
    if is_child() {
        return run_node(&env::var("NODE").unwrap());
    }
    let dir = scratch();
    let [mut all, two, three] = ["one", "two", "three"].map(|node| {
        passes(rerun(ALL).env("NODE", node).current_dir(&dir));
        let mut profile = Profile::parse(&fs::read(dir.join(node)).unwrap()).unwrap();
        profile.set_label("node", node);
        profile
    });
    all.merge(&two).and_then(|()| all.merge(&three)).unwrap();
    check(all, &dir);
}

#[test]
fn a_merged_profile_names_the_tenant_and_the_node() {
    with_fleet(|mut profile, _| {
        let keys = ["tenant", "node"].map(|key| Key::Label(key.into()));
        let first = &profile.top(Column::InuseSpace, &keys)[0];
        assert_eq!(first.keys, [Some("globex".into()), Some("two".into())]);
        assert_eq!(first.counts[Column::InuseSpace].value, (64 * MIB) as f64);

        profile.labels_as_frames(&["node", "tenant"]);
        let folded = profile.to_folded(Column::InuseSpace);
        let leak = folded.lines().find(|line| line.ends_with(" 67108864"));
        let leak = leak.unwrap();
        assert!(leak.starts_with("node=two;tenant=globex;"), "{leak}");
        let (_, inside) = leak.split_once(";GET /cart;").unwrap();
        assert!(inside.contains("frames_formats::handler"), "{leak}");
        assert!(folded.contains("node=one;load;[truncated];"));
        assert!(folded.contains("node=one;[no stack] 4194304\n"));

        let svg = profile.to_flamegraph(Column::InuseSpace, "heap").unwrap();
        for name in ["tenant=globex", "GET /cart", "load", "[truncated]"] {
            assert!(svg.contains(&format!("<title>{name} (")), "{name}");
        }
    });
}

/// Runs a tool, and fails unless each row's words are together on some line of its output.
fn prints(dir: &Path, command: &str, rows: &[&[&str]]) {
    let output = finish(Command::new("sh").args(["-c", command]).current_dir(dir));
    assert!(output.status.success(), "{command}: {output:?}");
    let text = String::from_utf8_lossy(&output.stdout);
    for row in rows {
        let found = |line: &str| row.iter().all(|word| line.contains(word));
        assert!(text.lines().any(found), "{command}: no {row:?} in\n{text}");
    }
}

#[test]
#[ignore = "needs Go"]
fn go_tool_pprof_shows_frames_and_tags() {
    with_fleet(|profile, dir| {
        fs::write(dir.join("all"), profile.to_pprof()).unwrap();
        let pprof = |options: &str, rows: &[&[&str]]| {
            prints(dir, &format!("go tool pprof -unit=B {options}"), rows);
        };
        pprof("-top two", &[&["68157440B", " GET /cart"]]);
        pprof(
            "-tags two",
            &[&["67108864", "globex"], &["1048576", "acme"]],
        );
        pprof("-tags -tagfocus=tenant=globex all", &[&["67108864", "two"]]);
        pprof("-top -lines all", &[&["6291456B", " load game.lua:12"]]);
        let marks: [&[&str]; 2] = [&["6291456B", "[truncated]"], &["12582912B", "[no stack]"]];
        pprof("-top all", &marks);
    });
}

#[test]
#[ignore = "needs jeprof"]
fn jeprof_shows_frames() {
    with_fleet(|mut profile, dir| {
        profile.labels_as_frames(&["tenant"]);
        fs::write(dir.join("all.heap"), profile.to_jeprof()).unwrap();
        let rows: [&[&str]; 5] = [
            &["72351744", " GET /cart"],
            &["69206016", " tenant=globex"],
            &["6291456", " load"],
            &["6291456", " [truncated]"],
            &["12582912", " [no stack]"],
        ];
        let command = r#"perl "${JEPROF:?set it to the script}" --text --show_bytes all.heap"#;
        prints(dir, command, &rows);
    });
}
