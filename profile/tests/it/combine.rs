use std::time::{Duration, SystemTime};

use jemalloc_profile::{Column, Counts, Error, Estimate, Key, Profile, View};

use crate::support::*;

#[test]
fn processes_merge_wherever_they_were_loaded() {
    let one = random(5, 0x5000_0000, 200);
    let mut merged = Profile::default();
    let mut sizes = Vec::new();
    for process in 0..3 {
        merged
            .merge(&random(5, 0x5000_0000 + (process << 24), 200))
            .unwrap();
        sizes.push(merged.samples().len());
    }
    assert_eq!(sizes, [sizes[0]; 3]);
    let tripled = contents(&one)
        .into_iter()
        .map(|(key, counts)| (key, counts + counts + counts));
    assert_eq!(contents(&merged), tripled.collect());
}

#[test]
fn named_frames_merge_by_name_and_totals_add_up() {
    let mut first = named(&[(&["a"], &[], live(1024.0)), (&["b"], &[], live(2048.0))]);
    let mut second = named(&[(&["b"], &[], live(4096.0)), (&["c"], &[], live(8192.0))]);
    first.info_mut().totals = vec![("rss".into(), 1)];
    second.info_mut().totals = vec![("rss".into(), 2)];
    first.merge(&second).unwrap();
    assert_eq!(
        top(&first, &[Key::Function]),
        [
            ("c".into(), 8192.0),
            ("b".into(), 6144.0),
            ("a".into(), 1024.0)
        ]
    );
    assert_eq!(
        (first.samples().len(), first.info().total("rss")),
        (3, Some(3))
    );
    second.info_mut().view = View::Peak;
    assert!(matches!(
        first.merge(&second),
        Err(Error::DifferentViews(View::Heap, View::Peak))
    ));
}

/// Samples `objects` of 4 KiB once per 512 KiB, as the allocator does.
fn sampled(rng: &mut fastrand::Rng, objects: usize) -> Counts {
    let p = 1.0 - (-4096.0 / 524288.0f64).exp();
    let gaps = std::iter::repeat_with(|| (-(1.0 - rng.f64()).ln() * 128.0).ceil() as usize);
    let positions = gaps.scan(0, |position, gap| {
        *position += gap;
        Some(*position)
    });
    let hits = positions
        .take_while(|&position| position <= objects)
        .count() as f64;
    let estimate =
        |size: f64| Estimate::new(hits * size / p, hits * size * size * (1.0 - p) / (p * p));
    Counts::inuse(estimate(1.0), estimate(4096.0), hits as u64)
}

#[test]
fn a_steady_cache_is_noise_and_a_leak_is_not() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut false_alarms = 0;
    for _ in 0..2000 {
        let [before, after] = [0, 20_000].map(|leaked| {
            let (cache, leak) = (sampled(&mut rng, 16_384), sampled(&mut rng, leaked));
            named(&[(&["cache"], &[], cache), (&["leak"], &[], leak)])
        });
        let rows = after
            .diff(&before)
            .unwrap()
            .top(Column::InuseSpace, &[Key::Function]);
        assert_eq!(rows[0].keys, [Some("leak".into())]);
        assert!(!rows[0].counts[Column::InuseSpace].is_noise());
        false_alarms += rows[1..]
            .iter()
            .filter(|row| !row.counts[Column::InuseSpace].is_noise())
            .count();
    }
    // Three standard errors are passed 0.27% of the time: 5.4 times in 2000.
    assert!((1..=12).contains(&false_alarms), "{false_alarms}");
}

#[test]
fn windows_subtract_cumulative_columns_and_notice_restarts() {
    let at = |seconds| Some(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds));
    let idle = (&["idle"][..], &[][..], allocated(MIB));
    let mut earlier = named(&[
        (&["f"], &[], live(8.0 * MIB) + allocated(100.0 * MIB)),
        idle,
        (&["gone"], &[], allocated(MIB)),
    ]);
    let mut later = named(&[
        idle,
        (&["f"], &[], live(2.0 * MIB) + allocated(132.0 * MIB)),
    ]);
    (earlier.info_mut().time, later.info_mut().time) = (at(100), at(130));

    let change = later.since(&earlier).unwrap();
    assert_eq!(
        (change.samples().len(), change.info().duration),
        (1, Some(Duration::from_secs(30)))
    );
    assert_eq!(
        change.total()[Column::AllocSpace],
        allocated(32.0 * MIB)[Column::AllocSpace]
    );
    assert_eq!(
        change.total()[Column::InuseSpace],
        Estimate::new(-6.0 * MIB, 5.0 * MIB * MIB)
    );
    let pushed = later.interval(&earlier).unwrap();
    assert_eq!(
        values(&pushed.total()),
        values(&(live(2.0 * MIB) + allocated(32.0 * MIB)))
    );
    later.info_mut().sampling_since = at(110);
    assert_eq!(
        later.interval(&earlier).unwrap().total()[Column::AllocSpace].value,
        133.0 * MIB
    );
}

/// A profile whose stacks are one named frame each: a function, its file and line, and its MiB.
fn of_frames(frames: &[(&str, &str, u32, f64)]) -> Profile {
    let mut builder = jemalloc_profile::Builder::new(Default::default());
    let addresses = (jemalloc_profile::NAMED_FRAMES.start + 8..).step_by(16);
    for (&(name, file, line, mib), address) in frames.iter().zip(addresses) {
        builder.named_frame(address, name, Some(file), line);
        let [objects, bytes] = [1.0, mib * 1048576.0].map(jemalloc_profile::Estimate::exact);
        let (stack, counts) = (
            builder.stack([address]),
            jemalloc_profile::Counts::inuse(objects, bytes, 1),
        );
        builder.add(stack, Default::default(), None, counts);
    }
    builder.finish()
}

#[test]
fn a_difference_knows_a_function_under_another_spelling() {
    let changes = |old: &[_], new: &[_]| {
        let diff = of_frames(new).diff(&of_frames(old)).unwrap();
        let rows = diff.top(Column::InuseSpace, &[jemalloc_profile::Key::Line]);
        let row = |it: &jemalloc_profile::Row| {
            let mib = it.counts[Column::InuseSpace].value / 1048576.0;
            format!("{} {mib:+}", it.keys[0].as_ref().unwrap())
        };
        rows.iter().map(row).collect::<Vec<_>>()
    };
    // Tiers, and a function that is new.
    assert_eq!(
        changes(
            &[("o+load", "/a/x.js", 3, 50.0), ("o*", "/a/x.js", 9, 20.0)],
            &[
                ("load", "/b/x.js", 5, 51.0),
                ("<anonymous>", "/b/x.js", 11, 20.0),
                ("add", "/b/x.js", 3, 7.0)
            ],
        ),
        ["add /b/x.js:3 +7", "load /b/x.js +1"]
    );
    // Closures that have all moved down stay apart.
    let old = [
        ("A.lambda$f$0", "A.java", 3, 50.0),
        ("A.lambda$f$1", "A.java", 4, 20.0),
    ];
    let moved = |first, second| {
        [
            ("A.lambda$f$1", "A.java", 4, first),
            ("A.lambda$f$2", "A.java", 5, second),
        ]
    };
    assert_eq!(
        changes(&old, &moved(50.0, 23.0)),
        ["A.lambda$f$2 A.java +3"]
    );
    // They become one if they may have changed places, or if there is one more.
    assert_eq!(changes(&old, &moved(20.0, 53.0)), ["A.lambda$f$ A.java +3"]);
    let more = [
        &moved(50.0, 20.0)[..],
        &[("A.lambda$f$0", "A.java", 3, 90.0)],
    ]
    .concat();
    assert_eq!(changes(&old, &more), ["A.lambda$f$ A.java +90"]);
    // The body of an `async fn`, in two spellings.
    assert_eq!(
        changes(
            &[("a::f::{{closure}}", "a.rs", 3, 50.0)],
            &[("a::f", "a.rs", 4, 52.0)]
        ),
        ["a::f a.rs +2"]
    );
}
