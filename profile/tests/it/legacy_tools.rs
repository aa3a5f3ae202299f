//! Legacy profiles have the totals that the real `go tool pprof` and jeprof give them.

use std::fmt::Write;
use std::fs::File;
use std::path::Path;
use std::process::Command;

use fastrand::Rng;
use jemalloc_profile::{Column, Key, Names, Profile};

use crate::names::{run, scratch};
use crate::support::*;

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data");

fn read(path: &Path) -> Profile {
    Profile::read(File::open(path).unwrap()).unwrap()
}

/// Reads a file, and checks every column against what pprof reads.
fn as_pprof_reads(path: &Path) -> Profile {
    let raw = run(Command::new("go")
        .args(["tool", "pprof", "-raw", "-symbolize=none"])
        .arg(path));
    let mut lines = raw.lines().skip_while(|line| *line != "Samples:").skip(1);
    let types: Vec<_> = lines.next().unwrap().split_whitespace().collect();
    let rows = lines
        .take_while(|line| *line != "Locations")
        .filter_map(|line| {
            let values = line.split_once(':')?.0.split_whitespace();
            values
                .map(|value| value.parse().ok())
                .collect::<Option<Vec<f64>>>()
        });
    let rows: Vec<_> = rows.collect();
    let profile = read(path);
    assert!(types.len() >= 2 && !rows.is_empty(), "{raw}");
    for (at, kind) in types.iter().enumerate() {
        let name = kind.split('/').next().unwrap();
        let column = Column::from_name(name)
            .or(Column::from_name(&format!("inuse_{name}")))
            .unwrap();
        profile.check_column(column).unwrap();
        let theirs: f64 = rows.iter().map(|row| row[at]).sum();
        // Go's `exp` and ours may differ in their last bit, and so a line by one.
        let ours = profile.total()[column].value;
        assert!(
            (ours - theirs).abs() <= 2.0,
            "{column} of {path:?}: {ours}, not {theirs}"
        );
    }
    profile
}

fn generated(seed: u64, kind: &str, has_cumulative: bool) -> String {
    let mut rng = Rng::with_seed(seed);
    let (mut text, mut sums) = (String::new(), [0; 4]);
    for _ in 0..200 {
        let (size, live) = (rng.u64(8..16) << rng.u8(..20), rng.u64(1..50));
        let all = live + if has_cumulative { rng.u64(..99) } else { 0 };
        let row @ [a, b, c, d] = [live, live * size, all, all * size];
        sums = std::array::from_fn(|at| sums[at] + row[at]);
        let (leaf, root) = (rng.u64(0x1000..0x1040), rng.u64(0x2000..0x2004));
        writeln!(text, "{a:6}: {b:8} [{c:6}: {d:8}] @ {leaf:#x} {root:#x}").unwrap();
    }
    let [a, b, c, d] = sums;
    format!("heap profile: {a:6}: {b:8} [{c:6}: {d:8}]{kind}\n{text}")
}

#[test]
#[ignore = "needs Go"]
fn every_kind_has_the_totals_of_pprof() {
    let path = scratch("generated.heap");
    let kinds = "heapprofile heap_v2/524288 heapz_v2/2097152 heap_v2/1 heap_v2 heap/1048576 heap/2 heap \
                 growth growthz fragmentation fragmentationz";
    for (kind, seed) in kinds.split(' ').zip(0..) {
        for has_cumulative in [false, true] {
            std::fs::write(
                &path,
                generated(seed, &format!(" @ {kind}"), has_cumulative),
            )
            .unwrap();
            as_pprof_reads(&path);
        }
    }
    std::fs::write(&path, crate::legacy::JAVA).unwrap();
    as_pprof_reads(&path);
}

#[test]
#[ignore = "needs jeprof"]
fn the_kinds_that_only_jeprof_reads_have_its_totals() {
    let path = scratch("oldest.heap");
    for (kind, has_cumulative) in [
        ("", false),
        ("", true),
        (" @ heapz/65536", false),
        (" @ peakheap_v2/4096", true),
    ] {
        let table = "--- symbol\nbinary=app\n0x0000000000001000 load\n---\n--- heap\n";
        std::fs::write(
            &path,
            table.to_owned() + &generated(1, kind, has_cumulative),
        )
        .unwrap();
        let jeprof = std::env::var_os("JEPROF").expect("JEPROF is the path of jeprof");
        let report = run(Command::new("perl")
            .arg(jeprof)
            .args(["--text", "--show_bytes"])
            .arg(&path));
        let theirs: f64 = report.split_whitespace().nth(1).unwrap().parse().unwrap();
        let ours = read(&path).total()[Column::InuseSpace].value;
        assert!(
            (ours / theirs - 1.0).abs() < 1e-6,
            "{kind:?}: {ours}, not {theirs}"
        );
    }
}

#[test]
#[ignore = "needs Go, a C++ compiler and gperftools"]
fn gperftools_profiles_are_read_and_named() {
    let program = scratch("tcmalloc");
    let source = format!("{DATA}/tcmalloc.cpp");
    run(Command::new("c++")
        .args([&source, "-ltcmalloc", "-o"])
        .arg(&program));
    run(Command::new(&program)
        .arg(&program)
        .env("TCMALLOC_SAMPLE_PARAMETER", "65536"));
    for kind in ["exact", "sampled", "growth"] {
        let mut profile = as_pprof_reads(&program.with_extension(kind));
        let notes = profile.info().notes.concat();
        assert!(
            !notes.contains("skipped") && !notes.contains("truncated"),
            "{notes}"
        );
        profile.symbolize(Names::Functions, |mapping| {
            (mapping.file_name() == "tcmalloc")
                .then(|| File::open(&program))
                .transpose()
        });
        profile.focus(|name| name == "keep_blocks");
        let mib = profile.total()[Column::InuseSpace].value / MIB;
        assert!(
            if kind == "exact" {
                mib == 64.0
            } else {
                (32.0..200.0).contains(&mib)
            },
            "{kind}: {mib}"
        );
    }
}

#[test]
#[ignore = "needs Go"]
fn go_text_has_the_names_and_values_of_its_pprof() {
    let prefix = scratch("go-heap");
    run(Command::new("go")
        .args(["run", &format!("{DATA}/heap.go")])
        .arg(&prefix));
    let [text, pprof] = ["txt", "pb.gz"].map(|kind| {
        let profile = as_pprof_reads(&prefix.with_extension(kind));
        top(&profile, &[Key::Function]).swap_remove(0)
    });
    assert_eq!(text.0, "main.keepBlocks");
    assert_eq!(text, pprof);
}
