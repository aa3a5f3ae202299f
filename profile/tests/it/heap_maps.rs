//! What follows a dump's stacks: the maps of each system, and our jemalloc's description.

use fastrand::Rng;
use jemalloc_profile::{Column, Key, Profile};

use crate::heap_text::STOCK;
use crate::mutation::{mutate, rounds};
use crate::support::*;

const STACKS: &str = "heap_v2/0
  t*: 5: 5000 [0: 0]
@ 0x801235 0x201a41
  t*: 4: 4000 [0: 0]
@ 0x201a41
  t*: 1: 1000 [0: 0]
";

fn parse(text: &str) -> Profile {
    Profile::parse(text.as_bytes()).unwrap()
}

fn error(text: &str) -> String {
    Profile::parse(text.as_bytes()).unwrap_err().to_string()
}

fn functions(profile: &Profile) -> Vec<String> {
    let rows = top(profile, &[Key::Function]);
    rows.into_iter().map(|row| row.0).collect()
}

fn has_note(profile: &Profile, part: &str) -> bool {
    profile.info().notes.iter().any(|note| note.contains(part))
}

#[test]
fn the_maps_of_freebsd_and_macos_are_read() {
    let freebsd = "
0x200000 0x203000 3 5 0xfffff80012340000 r-x 2 1 0x1000 COW NC vnode /opt/my shop NCH -1
0x203000 0x204000 1 0 0xfffff80012350000 rw- 1 0 0x3000 COW NNC swap - CH 1001
0x800000 0x801000 1 4 0xfffff80012360000 r-- 4 2 0x1000 COW NC vnode /lib/libstore.so.1 NCH -1
0x801000 0x820000 32 40 0xfffff80012360000 r-x 4 2 0x1000 COW NC vnode /lib/libstore.so.1 NCH -1
0x900000 0x901000 4 4 0 rw- 1 0 0x3000 NCOW NNC none - NCH -1";
    let macos = "
0000000000800000-0000000000820000: /lib/libstore.1.dylib
0000000000200000-0000000000210000: /opt/my shop";
    for (maps, library) in [
        (freebsd, "libstore.so.1 (offset unknown)+0x1234"),
        (macos, "libstore.1.dylib+0x1234"),
    ] {
        let profile = parse(&format!("{STACKS}\nMAPPED_LIBRARIES:{maps}"));
        assert_eq!(functions(&profile), [library, "my shop+0x1a40"]);
        assert_eq!(profile.mappings()[0].path, b"/opt/my shop");
        assert!(!has_note(&profile, "skipped"));
    }
}

#[test]
fn the_header_tells_a_dump_with_no_maps_from_one_that_was_cut() {
    let whole = parse(STACKS);
    assert_eq!(whole.total()[Column::InuseSpace].value, 5000.0);
    assert!(has_note(&whole, "no `MAPPED_LIBRARIES:`") && !has_note(&whole, "truncated"));
    assert!(error(STACKS.split("@ 0x201a41").next().unwrap()).contains("truncated"));
    let nearly = parse(&STACKS.replace("5: 5000", "6: 5001"));
    assert!(has_note(&nearly, "truncated"));

    let real = include_str!("../data/jemalloc4.heap");
    let stacks = real.split("MAPPED").next().unwrap();
    assert!(!has_note(&parse(stacks), "truncated"));
    assert_eq!(parse(stacks).total(), parse(real).total());
}

#[test]
fn lines_that_jeprof_skips_are_skipped_with_a_note() {
    let fork = STOCK
        .replace(" worker one\n", " worker one\nfrag_util: 3 4\n")
        .replace(
            "  t1: 4: 2000 [4: 2000]\n",
            "  f: 120 4096\n  t1: 4: 2000 [4: 2000]\n",
        )
        .replace("  t0: 2: 1000", "  t9: 9: 9 [9: 9] extra\n  t0: 2: 1000")
        + "build=/opt\n";
    let profile = parse(&fork);
    assert_eq!(contents(&profile), contents(&parse(STOCK)));
    assert!(has_note(&profile, "unknown kinds: 4"), "{profile:?}");
    let cooked = STOCK.replace("MAPPED_LIBRARIES:", "--- Memory map: ---");
    assert_eq!(contents(&parse(&cooked)), contents(&parse(STOCK)));
    assert!(error(&STOCK.repeat(2)).contains("second dump"));
}

/// A dump of a process whose names are at `names`, numbered from `first`.
fn described(names: u64, first: u64) -> String {
    let (frame, label) = (names + 16 * first + 8, names + 0x80008 + 16 * first);
    let lines = [
        "code 1000 2000 0 ab01 /opt/link".to_owned(),
        "unloaded 7e00000100000000 7e00000100001000 1000 - /opt/lib%20a.so".to_owned(),
        format!("frame {frame:x} 12 GET%20/ a.lua"),
        format!("label {label:x} tenant %2d later-word"),
        "total rss     4096".to_owned(),
        "later-kind 1 2".to_owned(),
        "end".to_owned(),
    ];
    let prefix = "0-0 ---p 0 00:00 0 jemalloc:";
    format!(
        "heap_v2/0\n@ 0x7e00000100000011 {frame:#x} 0x1101 {label:#x}\n  t*: 1: 10 [0: 0]\n\n\
         MAPPED_LIBRARIES:\n{prefix}begin\n1000-2000 r-xp 0 00:00 1 /opt/app\n{}",
        lines.map(|line| format!("{prefix}{line}\n")).concat()
    )
}

#[test]
fn described_dumps_of_different_processes_merge_by_name() {
    let mut profile = parse(&described(0x7f00_0000_0000_0000, 7));
    let main = &profile.mappings()[0];
    assert_eq!((&*main.path, &*main.build_id), (&b"/opt/app"[..], "ab01"));
    // The other has 32 bits, and was saved on Windows.
    let other = described(0xffe0_0000, 9).replace('\n', "\r\n");
    profile.merge(&parse(&other)).unwrap();
    profile.labels_as_frames(&["tenant"]);
    assert_eq!(
        profile.to_folded(Column::InuseSpace),
        "tenant=-;app+0x100;GET /;lib a.so+0x1010 20\n"
    );
    assert_eq!(profile.info().total("rss"), Some(8192));
}

#[test]
fn a_described_dump_is_refused_wherever_its_maps_are_cut() {
    let text = described(0x7f00_0000_0000_0000, 7);
    for len in text.find("begin").unwrap()..text.len() - 1 {
        assert!(Profile::parse(&text.as_bytes()[..len]).is_err(), "{len}");
    }
}

#[test]
fn mutated_descriptions_never_panic() {
    let text = described(0x7f00_0000_0000_0000, 7);
    for seed in 0..rounds(3000) {
        let mut bytes = text.clone().into_bytes();
        mutate(&mut Rng::with_seed(seed), &mut bytes);
        if let Ok(profile) = Profile::parse(&bytes) {
            assert!(Profile::parse(&profile.to_pprof()).is_ok(), "seed {seed}");
        }
    }
}
