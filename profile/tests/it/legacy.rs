//! The `heap profile:` text of gperftools, tcmalloc and Go, and Java's `heapz`.

use fastrand::Rng;
use jemalloc_profile::{Column, Error, Key, Position, Profile};

use crate::mutation::{mutate, rounds};
use crate::support::*;

const EXACT: &str = "\
heap profile:    103:  3555328 [   213:  7520256] @ heapprofile
     3:  3145728 [     6:  6291456] @ 0x00401235 0x00402001
   100:   409600 [   207:  1228800] @ 0x00401a41 0x00402001

MAPPED_LIBRARIES:
00200000-00210000 r-xp 00000000 08:01 12    /lib/libc.so.6
00300000-00310000 rw-p 00000000 08:01 1234  /opt/my shop
00400000-00410000 r-xp 00001000 08:01 1234  /opt/my shop
";

const GO: &str = "\
heap profile: 3: 3145728 [6: 6291456] @ heap/2
3: 3145728 [6: 6291456] @ 0x40c001 0x4a1235 0x4a2001
#\t0x4a1234\tmain.(*Cart).load+0x34\t\tC:/my src/cart.go:12
#\t0x4a2000\tmain.main+0x20\t/src/main.go:30

# runtime.MemStats
# Alloc = 56000000
";

pub const JAVA: &str = "\
--- heapz 1 ---
format = java
resolution = bytes
  7048     1 @ 0x00000003 0x00000004
  104857600  2 @ 0x00000005 0x00000004

 0x00000003 shop.Cart.load (Cart.java:103)
 0x00000004 shop.Main.main (Main.java:-1)
 0x00000005 GC
";

fn read(text: &str) -> Profile {
    Profile::parse(text.as_bytes()).unwrap()
}

fn totals(profile: &Profile) -> [f64; 4] {
    Column::ALL.map(|column| profile.total()[column].value)
}

#[test]
fn an_exact_profile_has_no_error_and_keeps_its_mappings() {
    let saved = format!("\u{feff}{}", EXACT.replace('\n', "\r\n"));
    for text in [EXACT, &saved] {
        let profile = read(text);
        assert_eq!(totals(&profile), [213.0, 7520256.0, 103.0, 3555328.0]);
        assert_eq!(profile.total()[Column::InuseSpace].variance, 0.0);
        assert_eq!(profile.info().notes, [""; 0]);
        assert_eq!(
            profile.to_folded(Column::InuseObjects),
            "my shop+0x3000;my shop+0x2234 3\nmy shop+0x3000;my shop+0x2a40 100\n"
        );
        let files: Vec<_> = profile.mappings().iter().map(|it| it.file_name()).collect();
        assert_eq!(files, ["my shop", "libc.so.6"]);
    }
}

#[test]
fn each_kind_is_scaled_by_its_own_rule() {
    // One object of half the rate: 1 / (1 - exp(-0.5)) = 2.5415 under Poisson sampling.
    for (kind, bytes) in [
        ("@ heap_v2/131072", 166559.0),
        ("@ heapz_v2/131072", 166559.0),
        ("@ heap/262144", 166559.0),
        ("@ heapz/262144", 131072.0),
        ("", 131072.0),
        ("@ heapprofile", 65536.0),
        ("@ growthz", 65536.0),
        ("@ fragmentation", 65536.0),
    ] {
        let line = "1: 65536 [1: 65536]";
        let profile = read(&format!("heap profile: {line} {kind}\n{line} @ 0x10\n"));
        assert_eq!(totals(&profile)[3], bytes, "{kind}");
        let counts_frees = matches!(kind, "@ heap/262144" | "@ heapprofile");
        assert_eq!(
            profile.check_column(Column::AllocSpace).is_ok(),
            counts_frees,
            "{kind}"
        );
    }
}

#[test]
fn names_come_from_the_file() {
    let go = read(GO);
    assert_eq!(
        go.to_folded(Column::AllocObjects),
        "main.main;main.(*Cart).load 6\n"
    );
    let leaf = go.samples().next().unwrap().frames().next().unwrap();
    assert_eq!(
        (leaf.file, leaf.line),
        (Some("C:/my src/cart.go"), Some(12))
    );

    let java = read(JAVA);
    assert_eq!(
        java.to_folded(Column::InuseSpace),
        "shop.Main.main;GC 104857600\nshop.Main.main;shop.Cart.load 527819\n"
    );
    assert_eq!(java.info().notes, [""; 0]);

    let table = "%warn\n%warn odd\n--- symbol\nbinary=shop\n0x401235 load--grow\n0x402000 main\n---\n--- heap\n";
    let symbolized = read(&format!("{table}{EXACT}"));
    assert!(
        symbolized
            .to_folded(Column::InuseObjects)
            .starts_with("main;load;grow 3\n")
    );
    assert_eq!(symbolized.info().notes, ["odd"]);
}

#[test]
fn brief_maps_give_offsets_and_build_ids() {
    let maps = "--- Memory map: ---\n  build=/opt\n  00400000-00410000: $build/shop (@1000) AB12\n";
    let profile = read(&format!(
        "{}{maps}",
        &EXACT[..EXACT.find("MAPPED").unwrap()]
    ));
    let main = &profile.mappings()[0];
    assert_eq!(
        (&main.path[..], main.file_offset, &*main.build_id),
        (&b"/opt/shop"[..], 0x1000, "ab12")
    );
}

#[test]
fn damage_is_never_silent() {
    let last_stack = EXACT.rfind("] @").unwrap() + 3;
    for len in EXACT.find('\n').unwrap()..last_stack {
        let notes = read(&EXACT[..len]).info().notes.concat();
        assert!(notes.contains("truncated"), "{len}: {notes}");
    }
    let notes = read(&EXACT.replace("409600", "4o9600"))
        .info()
        .notes
        .concat();
    assert!(notes.contains("skipped: 1, from line 3"), "{notes}");
    assert!(matches!(
        Profile::parse(b"%warn\nheap profile: 1: 2 ["),
        Err(Error::Malformed {
            position: Position::Line(2),
            ..
        })
    ));
}

#[test]
fn mutated_text_never_panics_and_its_values_stay_finite() {
    let sampled = EXACT.replace("heapprofile", "heap_v2/524288");
    let mut accepted = 0;
    for seed in 0..rounds(3000) {
        let mut bytes = [EXACT, &sampled, GO, JAVA][seed as usize % 4]
            .as_bytes()
            .to_vec();
        mutate(&mut Rng::with_seed(seed), &mut bytes);
        if let Ok(profile) = Profile::parse(&bytes) {
            accepted += 1;
            assert!(
                totals(&profile).iter().all(|sum| sum.is_finite()),
                "seed {seed}"
            );
            top(&profile, &[Key::Caller]);
            assert!(Profile::parse(&profile.to_pprof()).is_ok(), "seed {seed}");
        }
    }
    assert!(accepted > 0);
}
