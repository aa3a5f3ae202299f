use std::collections::BTreeMap;
use std::io::Read;

use fastrand::Rng;
use jemalloc_profile::{
    Builder, Column, Counts, Estimate, Info, Key, Mapping, NAMED_FRAMES, Profile,
};

pub const MIB: f64 = 1048576.0;

pub const AWKWARD_NAMES: [&str; 12] = [
    "a;b",
    "line\nbreak\r\n",
    "<script>alert(1)</script>",
    "]]>&amp;\"'",
    "a--b",
    "-dash-",
    "tenant 5",
    "# comment",
    "nul\0\u{1b}[31m\u{ffff}",
    "<alloc::vec::Vec<u8> as app::Load>::load",
    "@ 0x1",
    "日本語",
];

/// Live bytes in 1 KiB objects, with the variance that sampling at 512 KiB gives.
pub fn live(bytes: f64) -> Counts {
    Counts::inuse(
        Estimate::new(bytes / 1024.0, bytes / 2.0),
        Estimate::new(bytes, bytes * 524288.0),
        1,
    )
}

pub fn allocated(bytes: f64) -> Counts {
    let counts = live(bytes);
    Counts::alloc(counts[Column::InuseObjects], counts[Column::InuseSpace], 1)
}

pub type Entry<'a> = (&'a [&'a str], &'a [(&'a str, &'a str)], Counts);

/// A profile of named frames, leaf first, numbered in the order of their first use.
pub fn named(entries: &[Entry]) -> Profile {
    let mut info = Info::default();
    info.sample_rate = 524288;
    let mut builder = Builder::new(info);
    let mut addresses = BTreeMap::new();
    for (frames, labels, counts) in entries {
        let mut stack = Vec::new();
        for name in *frames {
            let next = NAMED_FRAMES.start + 16 * addresses.len() as u64 + 8;
            let address = *addresses.entry(name).or_insert(next);
            builder.named_frame(address, name, None, 0);
            stack.push(address);
        }
        let (stack, labels) = (builder.stack(stack), builder.labels(labels.iter().copied()));
        builder.add(stack, labels, None, *counts);
    }
    builder.finish()
}

/// The same stacks and counts for a seed, wherever the program is loaded. Values are whole numbers.
pub fn random(seed: u64, base: u64, samples: usize) -> Profile {
    let mut rng = Rng::with_seed(seed);
    let mut builder = Builder::new(Info::default());
    builder.mapping(Mapping::new(
        base,
        base + 0x10_0000,
        0x1000,
        b"/bin/app",
        &[0xab, 0xcd],
    ));
    let frame = |at: usize| NAMED_FRAMES.start + 16 * at as u64 + 8;
    for (at, name) in AWKWARD_NAMES.iter().enumerate() {
        builder.named_frame(frame(at), name, Some("script.lua"), at as u32);
    }
    let spread = 1 << rng.u32(1..16);
    for _ in 0..samples {
        let frames: Vec<_> = (0..rng.usize(..12))
            .map(|_| match rng.u8(..10) {
                0 => frame(rng.usize(..AWKWARD_NAMES.len())),
                1 => 0x10 + rng.u64(..3),
                _ => base + 1 + 4 * rng.u64(..spread),
            })
            .collect();
        let stack = builder.stack(frames);
        let tenant = AWKWARD_NAMES[rng.usize(..3)];
        let labels = builder.labels([("tenant", tenant)].into_iter().filter(|_| rng.bool()));
        let thread = builder.thread(rng.u64(..3), "");
        builder.add(
            stack,
            labels,
            Some(thread),
            live(f64::from(rng.u32(1..9999)) * 1024.0),
        );
        builder.add(
            stack,
            labels,
            None,
            allocated(f64::from(rng.u32(..9999)) * 1024.0),
        );
    }
    builder.finish()
}

/// Counts by frame names and labels.
pub fn contents(profile: &Profile) -> BTreeMap<String, Counts> {
    let mut sums = BTreeMap::<_, Counts>::new();
    for sample in profile.samples() {
        let frames: Vec<_> = sample
            .frames()
            .map(|frame| (frame.name(), frame.file, frame.line))
            .collect();
        *sums
            .entry(format!(
                "{frames:?} {:?}",
                sample.labels().collect::<Vec<_>>()
            ))
            .or_default() += *sample.counts();
    }
    sums
}

pub fn values(counts: &Counts) -> [f64; 4] {
    Column::ALL.map(|column| counts[column].value)
}

/// Rows as their keys, joined by spaces, and their live bytes.
pub fn top(profile: &Profile, keys: &[Key]) -> Vec<(String, f64)> {
    let text = |keys: Vec<Option<String>>| {
        keys.into_iter()
            .map(|key| key.unwrap_or("-".into()))
            .collect::<Vec<_>>()
            .join(" ")
    };
    let rows = profile.top(Column::InuseSpace, keys).into_iter();
    rows.map(|row| (text(row.keys), row.counts[Column::InuseSpace].value))
        .collect()
}

pub fn gunzip(bytes: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    flate2::read::GzDecoder::new(bytes)
        .read_to_end(&mut plain)
        .unwrap();
    plain
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    flate2::read::GzEncoder::new(bytes, flate2::Compression::fast())
        .read_to_end(&mut packed)
        .unwrap();
    packed
}
