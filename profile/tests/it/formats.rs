use std::time::{Duration, SystemTime};

use jemalloc_profile::{Builder, Column, Error, Info, Key, Mapping, Position, Profile, View};
use prost::Message;

use crate::support::*;

/// The parts of profile.proto that collectors validate, declared apart from the crate's own.
#[derive(Message)]
struct Wire {
    #[prost(message, repeated, tag = "1")]
    types: Vec<Pair>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<WireSample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Pair>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<WireLocation>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Pair>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(int64, tag = "10")]
    duration: i64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<Pair>,
    #[prost(int64, tag = "12")]
    period: i64,
}

#[derive(Message)]
struct Pair(
    #[prost(uint64, tag = "1")] u64,
    #[prost(uint64, tag = "2")] u64,
);

#[derive(Message)]
struct WireSample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Pair>,
}

#[derive(Message)]
struct WireLocation {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "3")]
    address: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Pair>,
}

fn wire(profile: &Profile) -> Wire {
    Wire::decode(&gunzip(&profile.to_pprof())[..]).unwrap()
}

#[test]
fn pprof_round_trips_values_errors_names_and_labels() {
    // The last is large enough for location ids of three bytes.
    for (seed, samples) in (0..30)
        .map(|seed| (seed, seed as usize * 3))
        .chain([(large_seed(), 6000)])
    {
        let profile = random(seed, 0x5000_0000, samples);
        let read = Profile::parse(&profile.to_pprof()).unwrap();
        let (before, after) = (contents(&profile), contents(&read));
        assert!(before.keys().eq(after.keys()), "seed {seed}");
        for (before, after) in before.values().zip(after.values()) {
            assert_eq!(values(before), values(after));
            for column in Column::ALL {
                let (a, b) = (
                    before[column].standard_error(),
                    after[column].standard_error(),
                );
                assert!(
                    (a - b).abs() <= a * 0.002,
                    "seed {seed}: error {a} became {b}"
                );
                assert_eq!(before.samples(column), after.samples(column));
            }
        }
        assert!(samples < 6000 || wire(&profile).locations.len() > 1 << 14);
    }
}

fn large_seed() -> u64 {
    (0..)
        .find(|&seed| fastrand::Rng::with_seed(seed).u32(1..16) == 15)
        .unwrap()
}

#[test]
fn pprof_meets_the_rules_of_parca_alloy_and_pyroscope() {
    let mut profile = random(7, 0x5000_0000, 300);
    profile.ignore(|name| name == "a;b");
    profile.labels_as_frames(&["tenant"]);
    let wire = wire(&profile);
    let name = |pair: &Pair| {
        format!(
            "{}/{}",
            wire.strings[pair.0 as usize], wire.strings[pair.1 as usize]
        )
    };
    let types: Vec<_> = wire.types.iter().map(name).collect();
    assert_eq!(
        types,
        [
            "alloc_objects/count",
            "alloc_space/bytes",
            "inuse_objects/count",
            "inuse_space/bytes"
        ]
    );
    assert_eq!(name(wire.period_type.as_ref().unwrap()), "space/bytes");
    assert_eq!((wire.strings[0].as_str(), wire.duration), ("", 0));
    assert!(
        wire.mappings
            .iter()
            .zip(1..)
            .all(|(mapping, id)| mapping.0 == id)
    );
    assert!(
        wire.functions
            .iter()
            .zip(1..)
            .all(|(function, id)| function.0 == id)
    );
    assert!(
        wire.locations
            .iter()
            .zip(1..)
            .all(|(location, id)| location.id == id && location.address != 0)
    );
    let mut identities = std::collections::HashSet::new();
    for sample in &wire.samples {
        assert_eq!(sample.values.len(), 4);
        assert!(sample.labels.is_empty(), "threads must not become labels");
        let addresses: Vec<_> = sample
            .locations
            .iter()
            .map(|&id| wire.locations[id as usize - 1].address)
            .collect();
        assert!(
            identities.insert(addresses),
            "Alloy would confuse two samples"
        );
    }
}

#[test]
fn return_addresses_are_adjusted_and_placed() {
    let mut builder = Builder::new(Info::default());
    let stack = builder.stack([0x2000, 0x1000, jemalloc_profile::NAMED_FRAMES.start + 8]);
    builder.add(stack, Default::default(), None, live(1024.0));
    builder.mapping(Mapping::new(
        0x1000,
        0x2000,
        0x400,
        b"/bin/\xffapp",
        &[0x0a, 0xff],
    ));
    let profile = Profile::parse(&builder.finish().to_pprof()).unwrap();
    let names: Vec<_> = profile
        .samples()
        .next()
        .unwrap()
        .frames()
        .map(|frame| frame.name())
        .collect();
    assert_eq!(names, ["\u{fffd}app+0x13ff", "0xfff", "[frames]+0x8"]);
    assert_eq!(profile.mappings()[0].build_id, "0aff");
}

fn described() -> Profile {
    let mut profile = named(&[(
        &["load", "main"],
        &[("tenant", "acme")],
        live(32.0 * MIB) + allocated(128.0 * MIB),
    )]);
    let at = |seconds| Some(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds));
    let info = profile.info_mut();
    (info.view, info.default_column, info.is_diff) = (View::Peak, Column::AllocSpace, true);
    (info.time, info.peak_time, info.sampling_since) =
        (at(1_700_000_100), at(1_700_000_090), at(1_700_000_000));
    info.duration = Some(Duration::from_secs(5));
    info.totals = vec![("allocated".into(), 40 << 20), ("rss".into(), 50 << 20)];
    info.notes = vec!["12 events dropped".into()];
    profile
}

/// The file was written by version 1 of the format. Never regenerate it.
#[test]
fn a_saved_version_1_file_still_opens() {
    let expected = described();
    for bytes in [
        &include_bytes!("../data/v1.pb.gz")[..],
        &expected.to_pprof(),
    ] {
        let read = Profile::parse(bytes).unwrap();
        assert_eq!(read.info(), expected.info());
        assert_eq!(contents(&read), contents(&expected));
        assert_eq!(read.total()[Column::InuseSpace].standard_error(), 4.0 * MIB);
    }
}

#[test]
fn a_newer_format_is_refused() {
    let mut bytes = gunzip(&described().to_pprof());
    // Field 1001 again, holding version 2.
    bytes.extend([0xca, 0x3e, 2, 0x08, 2]);
    assert!(
        Profile::parse(&bytes)
            .unwrap_err()
            .to_string()
            .contains("upgrade")
    );
}

#[test]
fn foreign_pprof_gets_errors_from_its_period() {
    let foreign = |kinds: [&str; 2], labels: Vec<Pair>| Wire {
        strings: [
            "",
            kinds[0],
            kinds[1],
            "bytes",
            "_ZN3app4load17h0123456789abcdefE",
        ]
        .map(String::from)
        .into(),
        types: vec![Pair(1, 0), Pair(2, 0)],
        samples: vec![WireSample {
            locations: vec![9],
            values: vec![1, 32 << 20],
            labels,
        }],
        locations: vec![WireLocation {
            id: 9,
            address: 1,
            lines: vec![Pair(5, 0)],
        }],
        functions: vec![Pair(5, 0)],
        period: 524288,
        ..Wire::default()
    };
    let error = |wire: Wire| {
        Profile::parse(&wire.encode_to_vec())
            .map(|read| read.total()[Column::InuseSpace].standard_error())
    };
    assert_eq!(
        error(foreign(["objects", "space"], vec![])).unwrap(),
        4.0 * MIB
    );
    // Go states the size, and an object this large is always sampled.
    assert!(error(foreign(["inuse_objects", "inuse_space"], vec![Pair(3, 0)])).unwrap() < 1.0);
    let cpu = error(foreign(["samples", "cpu"], vec![]))
        .unwrap_err()
        .to_string();
    assert!(
        cpu.contains("not a heap profile") && cpu.contains("cpu"),
        "{cpu}"
    );
}

#[test]
fn every_truncation_is_refused_with_a_position() {
    let packed = described().to_pprof();
    let plain = gunzip(&packed);
    for len in 0..packed.len() {
        assert!(
            matches!(Profile::parse(&packed[..len]), Err(Error::Malformed { .. })),
            "{len}"
        );
    }
    let Err(Error::Malformed {
        position: Position::Byte(at),
        ..
    }) = Profile::parse(&plain[..plain.len() - 1])
    else {
        panic!("a cut field was accepted");
    };
    assert!(at > plain.len() - 20);
}

#[test]
fn oversized_input_is_refused_packed_or_not() {
    let too_large = |result| matches!(result, Err(Error::TooLarge { limit: 10_000, .. }));
    assert!(too_large(Profile::read_limited(
        std::io::repeat(b'x'),
        10_000
    )));
    assert!(too_large(Profile::read_limited(
        &gzip(&[0; 100_000])[..],
        10_000
    )));
}

fn awkward() -> Profile {
    let stacks = AWKWARD_NAMES.map(|name| [name, name, "main"]);
    named(
        &stacks
            .iter()
            .map(|stack| (&stack[..], &[][..], live(1024.0)))
            .collect::<Vec<_>>(),
    )
}

#[test]
fn folded_stacks_keep_names_as_text() {
    let profile = named(&[
        (&["b", "a"], &[("k", "1")], live(1024.0)),
        (&["b", "a"], &[], live(2048.0)),
        (&[], &[], live(1024.0)),
    ]);
    assert_eq!(
        profile.to_folded(Column::InuseSpace),
        "[no stack] 1024\na;b 3072\n"
    );
    let folded = awkward().to_folded(Column::InuseSpace);
    assert_eq!(folded.lines().count(), AWKWARD_NAMES.len());
    assert!(
        folded
            .lines()
            .all(|line| line.split(';').count() == 3 && line.ends_with(" 1024")),
        "{folded}"
    );
}

#[cfg(feature = "flamegraph")]
#[test]
fn flame_graphs_keep_names_as_text() {
    let svg = awkward()
        .to_flamegraph(Column::InuseSpace, "<b>\0")
        .unwrap();
    assert_eq!(svg.matches("(1,024 bytes").count(), 2 * AWKWARD_NAMES.len());
    assert!(
        svg.contains("&lt;script&gt;alert")
            && !svg.contains("<script>alert")
            && !svg.contains("<b>")
    );
    assert!(!svg.contains(['\0', '\u{1b}', '\u{ffff}']));
    assert!(matches!(
        awkward().to_flamegraph(Column::AllocSpace, ""),
        Err(Error::NothingToDraw)
    ));
}

#[test]
fn jeprof_text_round_trips_stacks_without_scaling() {
    let read = Profile::parse(awkward().to_jeprof().as_bytes()).unwrap();
    assert_eq!(top(&read, &[Key::Function]).len(), AWKWARD_NAMES.len());
    assert!(read.samples().all(|sample| sample.frames().count() == 3));
    for seed in 0..10 {
        let profile = random(seed, 0x5000_0000, 50);
        let read = Profile::parse(profile.to_jeprof().as_bytes()).unwrap();
        assert_eq!(values(&read.total()), values(&profile.total()));
        assert_eq!(
            top(&read, &[Key::Function]).len(),
            top(&profile, &[Key::Function]).len()
        );
    }
}
