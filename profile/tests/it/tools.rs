//! The real `go tool pprof` and jeprof read our output. `.ci/run tools-agree` runs these.

use std::path::{Path, PathBuf};
use std::process::Command;

use jemalloc_profile::{Column, Key, Names, Profile};

use crate::names::{open, program, run, scratch};
use crate::support::*;

fn saved(name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
    let path = scratch(name);
    std::fs::write(&path, bytes).unwrap();
    path
}

fn pprof(options: &[&str], files: &[&Path]) -> String {
    run(Command::new("go")
        .args(["tool", "pprof", "-unit=B"])
        .args(options)
        .args(files))
}

/// The flat value and the name of the first row of `-top`.
fn first_row(report: &str) -> (&str, String) {
    let row = report
        .lines()
        .skip_while(|line| !line.contains("flat%"))
        .nth(1)
        .unwrap_or_else(|| panic!("{report}"));
    let words: Vec<_> = row.split_whitespace().collect();
    (words[0], words[5..].join(" "))
}

#[test]
#[ignore = "needs Go"]
fn pprof_shows_the_embedded_names_labels_and_totals() {
    let (path, mut profile) = program("embedded", &[]);
    profile.symbolize(Names::Functions, open(&path));
    profile.trim_allocator();
    profile.info_mut().totals = vec![("rss".into(), 5 << 20)];
    let file = saved("embedded.pb.gz", profile.to_pprof());
    assert_eq!(
        first_row(&pprof(&["-top"], &[&path, &file])),
        ("3145728B", "handle".into())
    );
    assert!(pprof(&["-tags"], &[&file]).contains("acme"));
    assert!(pprof(&["-comments"], &[&file]).contains("rss 5.0 MiB"));

    let mut later = profile.clone();
    later.merge(&profile).unwrap();
    let later = saved("embedded-later.pb.gz", later.to_pprof());
    let report = pprof(
        &["-top", &format!("-diff_base={}", file.display())],
        &[&path, &later],
    );
    assert_eq!(first_row(&report), ("3145728B", "handle".into()));

    // The binary is replaced on disk.
    program("embedded", &["-O0"]);
    assert_eq!(
        first_row(&pprof(&["-top"], &[&file])),
        ("3145728B", "handle".into())
    );
}

#[test]
#[ignore = "needs Go and binutils"]
fn a_debug_file_names_a_stripped_program() {
    for (name, flag) in [
        ("split", "-pie"),
        ("split-fixed", "-no-pie"),
        ("split-64k", "-Wl,-z,noseparate-code,-z,max-page-size=65536"),
    ] {
        let (path, mut profile) = program(name, &[flag]);
        let debug = scratch(&format!("{name}.debug"));
        run(Command::new("objcopy")
            .arg("--only-keep-debug")
            .args([&path, &debug]));
        run(Command::new("strip").arg(&path));
        assert!(profile.symbolize(Names::Functions, open(&path)).is_empty());
        let file = saved(&format!("{name}.pb.gz"), profile.to_pprof());
        assert_eq!(
            first_row(&pprof(&["-top"], &[&debug, &file])),
            ("3145728B", "handle".into()),
            "{name}"
        );

        let mut read = Profile::parse(&profile.to_pprof()).unwrap();
        assert!(read.symbolize(Names::Functions, open(&debug)).is_empty());
        assert_eq!(
            read.to_folded(Column::InuseSpace),
            "main;handle;_rjem_malloc 3145728\n",
            "{name}"
        );
    }
}

#[test]
#[ignore = "needs Go"]
fn what_pprof_rewrites_reads_back() {
    let name = "<alloc::vec::Vec<u8> as app::Load>::load";
    let file = saved(
        "generic.pb.gz",
        named(&[(&[name, "main"], &[("tenant", "a")], live(32.0 * MIB))]).to_pprof(),
    );
    assert_eq!(
        first_row(&pprof(&["-top"], &[&file])),
        ("33554432B", name.into())
    );
    let rewritten = scratch("rewritten.pb.gz");
    pprof(
        &["-proto", &format!("-output={}", rewritten.display())],
        &[&file],
    );
    let read = Profile::parse(&std::fs::read(rewritten).unwrap()).unwrap();
    assert_eq!(
        top(&read, &[Key::Label("tenant".into()), Key::Function]),
        [(format!("a {name}"), 32.0 * MIB)]
    );
    assert_eq!(read.total()[Column::InuseSpace].standard_error(), 4.0 * MIB);
}

#[test]
#[ignore = "needs jeprof"]
fn jeprof_reads_our_text_with_no_binary() {
    let stacks = AWKWARD_NAMES.map(|name| [name, "main"]);
    let mut entries: Vec<Entry> = stacks
        .iter()
        .map(|stack| (&stack[..], &[][..], live(1024.0)))
        .collect();
    entries.push((
        &["<app::Cart as core::clone::Clone>::clone", "main"],
        &[],
        live(3.0 * MIB),
    ));
    entries.push((&[], &[], live(2048.0)));
    let file = saved("symbolized.heap", named(&entries).to_jeprof());
    let report = run(Command::new("perl")
        .arg(std::env::var_os("JEPROF").expect("JEPROF is the path of jeprof"))
        .args(["--text", "--show_bytes"])
        .arg(&file));
    let rows: Vec<Vec<_>> = report
        .lines()
        .skip(1)
        .map(|line| line.split_whitespace().collect())
        .collect();
    assert_eq!(
        (rows[0][0], rows[0][5]),
        ("3145728", "[app::Cart_as_core::clone::Clone]::clone"),
        "{report}"
    );
    assert_eq!(rows[1][0], "2048", "{report}");
    assert_eq!(
        rows.iter().filter(|row| row[0] == "1024").count(),
        AWKWARD_NAMES.len(),
        "{report}"
    );
    assert!(!report.contains("(inline)"), "{report}");
}
