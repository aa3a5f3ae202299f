//! Input that describes far more than it holds is refused, and a flame graph has a bounded size.

use jemalloc_profile::{Error, Profile};

/// A length-delimited protobuf field.
pub fn field(number: u8, body: &[u8]) -> Vec<u8> {
    let mut bytes = vec![number << 3 | 2];
    prost::encode_length_delimiter(body.len(), &mut bytes).unwrap();
    [&bytes, body].concat()
}

/// Sample types with these names and units, which are the strings from 1 on.
pub fn pprof_head(types: &[(&str, &str)]) -> Vec<u8> {
    let mut bytes = field(6, b"");
    for ((name, unit), at) in types.iter().zip((1..).step_by(2)) {
        bytes.extend(field(1, &[8, at, 16, at + 1]));
        bytes.extend([field(6, name.as_bytes()), field(6, unit.as_bytes())].concat());
    }
    bytes
}

#[track_caller]
fn refused(parts: &[&[u8]], counted: &str) {
    match Profile::parse(&parts.concat()) {
        Err(error @ Error::OverLimit { .. }) => {
            assert!(error.to_string().contains(counted), "{error}")
        }
        other => panic!("{other:?}"),
    }
}

#[test]
fn pprof_that_expands_is_refused() {
    let head = &pprof_head(&[("space", "bytes")]);
    let sample = |stack: &[u8]| field(2, &[field(1, stack), field(2, &[1])].concat());
    refused(&[head, &sample(&vec![1; 2 << 20])], "in one pprof entry");
    refused(&[head, &field(6, b"").repeat(9 << 20)], "tables in memory");
    refused(&[head, &field(13, &vec![0; 20 << 20])], "tables in memory");

    // String 3 is long, and many comments are that string.
    let long = &field(6, &vec![b'x'; 1 << 20]);
    refused(&[head, long, &field(13, &[3; 200])], "tables in memory");

    // A stack of 20,000 locations, each of 20,000 inlined functions.
    let function = &field(5, &[8, 1, 16, 1]);
    let location = &field(
        4,
        &[&[8, 1][..], &field(4, &[8, 1]).repeat(20_000)].concat(),
    );
    refused(
        &[head, function, location, &sample(&[1; 20_000])],
        "frames in all samples",
    );
}

#[test]
fn text_that_expands_is_refused() {
    for head in ["heap_v2/1\n", "heap profile: 1: 1 [1: 1] @ heapprofile\n"] {
        refused(
            &[head.as_bytes(), b"@", &b" 1".repeat(1 << 20)],
            "in one line",
        );
        refused(
            &[head.as_bytes(), &b"@\n".repeat(5 << 20)],
            "tables in memory",
        );
    }
    let inlined = [&b"0x1 "[..], &b"f--".repeat(300_000), b"\n"].concat();
    refused(&[b"--- symbol\n", &inlined.repeat(20)], "tables in memory");
}

#[test]
fn a_mangled_name_that_expands_stays_mangled() {
    // Each template argument holds the one before it twice.
    let name = |arguments: u32| {
        let digit = |at| char::from_digit(at, 36).unwrap().to_ascii_uppercase();
        let more: String = (2..2 + arguments)
            .map(|at| format!("S0_IS{0}_S{0}_E", digit(at)))
            .collect();
        let symbol = format!("_Z1fI1AI1BE{more}Evv");
        let text = format!("--- symbol\n0x10 {symbol}\n---\nheap_v2/1\n@ 0x10\nt*: 1: 64 [0: 0]\n");
        Profile::parse(text.as_bytes())
            .unwrap()
            .to_folded(Default::default())
    };
    assert_eq!(name(1), "f<A<B>, A<A<B>, A<B> > > 64\n");
    assert!(name(30).starts_with("_Z1f"));
}

#[cfg(feature = "flamegraph")]
mod flame_graphs {
    use fastrand::Rng;
    use jemalloc_profile::{Builder, Column, Info, NAMED_FRAMES};

    use crate::support::*;

    /// The name and bytes of each box.
    fn boxes(svg: &str) -> Vec<(&str, u64)> {
        let titles = svg.split("<title>").skip(1).map(|rest| {
            let (name, bytes) = rest
                .split_once(" bytes, ")
                .unwrap()
                .0
                .rsplit_once(" (")
                .unwrap();
            (name, bytes.replace(',', "").parse().unwrap())
        });
        let mut titles: Vec<_> = titles.collect();
        titles.sort();
        titles
    }

    #[test]
    fn each_box_has_the_sum_of_its_folded_stacks() {
        for seed in 0..20 {
            let profile = random(seed, 0x5000_0000, 12);
            let folded = profile.to_folded(Column::InuseSpace);
            let mut sums = std::collections::BTreeMap::new();
            for line in folded.lines() {
                let (stack, value) = line.rsplit_once(' ').unwrap();
                let path: Vec<_> = ["all"].into_iter().chain(stack.split(';')).collect();
                for depth in 1..=path.len() {
                    *sums.entry(path[..depth].to_vec()).or_default() +=
                        value.parse::<u64>().unwrap();
                }
            }
            let mut expected: Vec<_> = sums
                .iter()
                .map(|(path, &sum)| (path[path.len() - 1], sum))
                .collect();
            expected.sort();
            let svg = profile.to_flamegraph(Column::InuseSpace, "").unwrap();
            let entities = [
                ("&lt;", "<"),
                ("&gt;", ">"),
                ("&quot;", "\""),
                ("&apos;", "'"),
                ("&amp;", "&"),
            ];
            let svg = entities
                .iter()
                .fold(svg, |svg, (entity, text)| svg.replace(entity, text));
            assert_eq!(boxes(&svg), expected, "seed {seed}");
            assert!(!svg.contains("left out"));
        }
    }

    #[test]
    fn a_large_graph_keeps_its_widest_frames_and_its_total() {
        let (mut builder, mut rng) = (Builder::new(Info::default()), Rng::with_seed(1));
        let address = |number: u64| NAMED_FRAMES.start + 16 * number;
        for number in 0..100 {
            builder.named_frame(
                address(number),
                &format!("{}{number}", "<&>".repeat(300)),
                None,
                0,
            );
        }
        builder.named_frame(address(100), "widest", None, 0);
        for _ in 0..1000 {
            let stack = builder.stack((0..20).map(|_| address(rng.u64(..100))));
            builder.add(stack, Default::default(), None, live(1024.0));
        }
        let stack = builder.stack([address(100); 50]);
        builder.add(stack, Default::default(), None, live(102400.0));

        let svg = builder
            .finish()
            .to_flamegraph(Column::InuseSpace, "")
            .unwrap();
        assert!(svg.len() <= 16 << 20 && svg.contains("the narrowest frames are left out"));
        let boxes = boxes(&svg);
        assert!(boxes.contains(&("all", 1100 * 1024)));
        assert_eq!(
            boxes.iter().filter(|&&it| it == ("widest", 102400)).count(),
            50
        );
    }
}
