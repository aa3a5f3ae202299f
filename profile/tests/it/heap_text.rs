use jemalloc_profile::{Column, Error, Key, Position, Profile};

use crate::support::*;

pub const STOCK: &str = include_str!("../data/stock.heap");

#[test]
fn a_dump_is_scaled_once_and_keeps_threads_and_mappings() {
    let profile = Profile::parse(STOCK.as_bytes()).unwrap();
    let rounded = |rows: Vec<(String, f64)>| {
        rows.into_iter()
            .map(|(key, bytes)| (key, bytes.round()))
            .collect::<Vec<_>>()
    };
    // 2097152 / (1 - e^-2), and 3000 / (1 - e^(-500/524288)).
    let expected = [
        ("server+0x1300".to_owned(), 3147228.0),
        ("server+0x1100".to_owned(), 2425393.0),
    ];
    assert_eq!(rounded(top(&profile, &[Key::Function])), expected);
    assert_eq!(
        rounded(top(&profile, &[Key::Thread]))[1],
        ("worker one".to_owned(), 2098152.0)
    );
    assert_eq!(profile.total()[Column::AllocSpace].value.round(), 7998015.0);
    assert_eq!(profile.mappings()[0].path, b"/opt/my app/server");
    assert_eq!(
        rounded(top(
            &Profile::parse(&profile.to_pprof()).unwrap(),
            &[Key::Function]
        )),
        expected
    );
}

#[test]
fn the_way_a_dump_was_saved_does_not_matter() {
    let expected = contents(&Profile::parse(STOCK.as_bytes()).unwrap());
    let windows = format!("\u{feff}{}", STOCK.replace('\n', "\r\n"));
    for bytes in [
        windows.as_bytes(),
        &gzip(windows.as_bytes()),
        STOCK.trim_end().as_bytes(),
        format!("\n{STOCK}").as_bytes(),
    ] {
        assert_eq!(contents(&Profile::parse(bytes).unwrap()), expected);
    }
}

#[test]
fn faults_are_reported_with_their_line() {
    let line = |text: &str| match Profile::parse(text.as_bytes()) {
        Err(Error::Malformed {
            position: Position::Line(line),
            ..
        }) => line,
        other => panic!("{other:?} for {text}"),
    };
    // From the last stack's total on, a cut loses no bytes, and may look like a dump with no maps.
    let maps = STOCK.find("MAPPED").unwrap();
    for len in (1..STOCK.find("[6: 3000]").unwrap()).chain(maps + 1..maps + 10) {
        let cut = &STOCK[..len];
        match Profile::parse(cut.as_bytes()) {
            Ok(profile) => assert!(profile.info().notes[0].contains("truncated"), "{cut}"),
            Err(_) => assert_eq!(line(cut), cut.lines().count()),
        }
    }
    assert_eq!(
        line(&STOCK.replace("0x55d0c0001301", "0x55d0c000130100000")),
        8
    );
    assert_eq!(line(&STOCK.replace("t*: 6:", "t*: -6:")), 9);
    assert_eq!(
        line(&STOCK.replace("@ 0x55d0c0001301 0x55d0c0001201\n", "")),
        8
    );
    assert_eq!(line(&STOCK.replace("r--p 00000000", "r--p")), 15);
    assert_eq!(line("<html>Sign in</html>"), 1);
}

/// jemalloc 4.5.0 wrote the dump for jeheap's `stacks.c`; only its paths were changed.
#[test]
fn a_dump_of_jemalloc_4_reads_as_it_does_in_that_versions_jeprof() {
    let profile = Profile::parse(include_bytes!("../data/jemalloc4.heap")).unwrap();
    assert_eq!(profile.samples().len(), 10);
    // jeprof rounds each stack to whole bytes.
    let bytes = profile.total()[Column::InuseSpace].value;
    assert!((bytes - 1058082.0).abs() <= 5.0, "{bytes}");
    assert_eq!(profile.mappings()[0].path, b"/opt/app/app");
}
