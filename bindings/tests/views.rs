//! The peak, leaks and churn.

mod common;

use std::hint::black_box;
use std::thread;
use std::time::{Duration, SystemTime};

use common::{MIB, assert_estimates, is_child, isolated, passes, rerun, under};
use jemalloc_prof::{Churn, Column, Error, Frame, Key, Leaks, Profile, peak};

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

/// The list of them is not counted under `name`.
fn blocks(name: &str, count: usize, size: usize) -> Vec<Vec<u8>> {
    let mut heap = Vec::with_capacity(count);
    Frame::new(name).scope(|| heap.resize_with(count, || black_box(Vec::with_capacity(size))));
    heap
}

fn live(profile: &Profile, name: &str) -> f64 {
    under(profile, name, Column::InuseSpace).value
}

#[test]
fn a_brief_spike_is_in_the_peak_long_after() {
    isolated("", || {
        let steady = blocks("@steady", 1, 64 * MIB);
        drop(blocks("@earlier", 100, MIB));
        let before = SystemTime::now();
        let spike = thread::spawn(|| drop(blocks("@spike", 300, MIB)));
        spike.join().unwrap();
        let after = SystemTime::now();
        thread::sleep(Duration::from_millis(300));
        drop((blocks("@later", 100, MIB), steady));

        let peak = peak().unwrap();
        assert_estimates(under(&peak, "@spike", Column::InuseSpace), 300 * MIB);
        let others = ["@steady", "@earlier", "@later"].map(|name| live(&peak, name) as usize);
        assert_eq!(others, [64 * MIB, 0, 0]);
        let (time, slack) = (peak.info().peak_time.unwrap(), Duration::from_millis(150));
        assert!(before - slack < time && time < after + slack);
        assert_eq!(live(&jemalloc_prof::profile().unwrap(), "@spike"), 0.0);

        jemalloc_prof::reset_peak().unwrap();
        drop(blocks("@small", 1, 32 * MIB));
        let peak = jemalloc_prof::peak().unwrap();
        let found = ["@small", "@spike"].map(|name| live(&peak, name) as usize);
        assert_eq!(found, [32 * MIB, 0]);
    });
}

#[test]
fn growing_a_block_does_not_count_it_twice() {
    isolated("", || {
        let mut block = Vec::<u8>::with_capacity(64 * MIB);
        black_box(&mut block).reserve_exact(128 * MIB);
        drop(block);
        let total = peak().unwrap().total()[Column::InuseSpace].value as usize;
        assert!((128 * MIB..140 * MIB).contains(&total), "{total}");
    });
}

#[test]
fn the_peak_can_be_turned_off() {
    isolated("prof_peak:false", || {
        assert!(matches!(peak(), Err(Error::PeakOff)));
    });
}

#[test]
fn a_window_shows_what_it_left_and_no_steady_cache() {
    isolated("lg_prof_sample:16", || {
        let cache = blocks("@cache", 4096, 16 << 10);
        let window = Leaks::from_now().unwrap();
        drop(blocks("@temporary", 4096, 16 << 10));
        let leaked = blocks("@leaked", 2048, 16 << 10);
        let window = window.until_now().unwrap();
        let later = blocks("@later", 1, 64 * MIB);

        let left = window.profile().unwrap();
        assert_estimates(under(&left, "@leaked", Column::InuseSpace), 32 * MIB);
        let others = ["@cache", "@temporary", "@later"].map(|name| live(&left, name));
        assert_eq!(others, [0.0; 3]);
        let suppressed = window.suppress("@leak").profile().unwrap();
        assert_eq!(live(&suppressed, "@leaked"), 0.0);
        drop((cache, leaked, later));
    });
}

#[test]
fn memory_is_found_by_its_age() {
    isolated("", || {
        let startup = blocks("@startup", 1, 64 * MIB);
        let started = jemalloc_prof::status().sampling_for;
        let old = blocks("@old", 1, 64 * MIB);
        thread::sleep(Duration::from_millis(1100));
        let since_young = std::time::Instant::now();
        let young = blocks("@young", 1, 64 * MIB);

        let question = Leaks::new().after_startup(started);
        let found = question.older_than(Duration::from_secs(1)).profile();
        let found = found.unwrap();
        assert_eq!(live(&found, "@startup"), 0.0);
        assert_eq!(live(&found, "@old") as usize, 64 * MIB);
        // On a stalled machine, the young block has grown old too.
        assert!(live(&found, "@young") == 0.0 || since_young.elapsed().as_secs() >= 1);
        let mut ages = found.samples().map(|sample| sample.label("age").unwrap());
        assert!(ages.all(|age| ["1s-10s", "10s-1m", "1m-10m"].contains(&age)));
        drop((startup, old, young));
    });
}

#[inline(never)]
fn forgotten_buffer() {
    black_box(Vec::<u8>::with_capacity(64 * MIB)).leak();
}

#[inline(never)]
fn intended_singleton() {
    black_box(Vec::<u8>::with_capacity(32 * MIB)).leak();
}

#[test]
fn the_report_at_exit_names_leaks_but_not_suppressed_ones() {
    if is_child() {
        let leaks = Leaks::from_now().unwrap().suppress("intended_singleton");
        leaks.report_at_exit().unwrap();
        forgotten_buffer();
        return intended_singleton();
    }
    let report = String::from_utf8(passes(&mut rerun("")).stderr).unwrap();
    assert!(report.contains("still allocated at exit"), "{report}");
    let expected = "67108864 bytes in 1 allocations:\n    views::forgotten_buffer\n";
    assert!(report.contains(expected), "{report}");
    assert!(
        report.contains("allocations\n  views::forgotten_buffer "),
        "{report}"
    );
    assert!(!report.contains("intended_singleton"), "{report}");
}

#[test]
fn an_open_churn_window_stops_growing_and_still_names_a_heavy_site() {
    isolated("lg_prof_sample:12", || {
        let names: Vec<_> = (0..250).map(|n| Frame::new(&n.to_string())).collect();
        let mut churn = Churn::start().unwrap();
        let mut new_stacks = |outer: &[Frame]| {
            for outer in outer {
                let work = || drop(black_box(Vec::<u8>::with_capacity(64 << 10)));
                outer.scope(|| names.iter().for_each(|inner| inner.scope(work)));
                churn.update().unwrap();
            }
            jemalloc_prof::stats().unwrap().allocated
        };
        // jemalloc's own totals are full by then too.
        let (full, later) = (new_stacks(&names[..150]), new_stacks(&names[150..]));
        assert!(later < full + MIB as u64, "{full} {later}");
        drop(blocks("@heavy", 1024, 64 << 10));

        let profile = churn.finish().unwrap();
        let heavy = under(&profile, "@heavy", Column::AllocSpace).value;
        assert!(heavy > 60.0 * MIB as f64, "{heavy}");
        let blocks = profile.total()[Column::AllocSpace].value / 65536.0;
        assert!((blocks - (250.0 * 250.0 + 1024.0)).abs() < 5.0, "{blocks}");
        assert!(profile.info().notes.concat().contains("too many stacks"));
        assert_eq!(jemalloc_prof::status().limits[0].name, "churn_stacks");
    });
}

#[test]
fn a_churn_window_that_is_not_read_stays_unbiased() {
    isolated("", || {
        let churn = Churn::start().unwrap();
        let cycle = |name| {
            let work = |_| drop(black_box(Vec::<u8>::with_capacity(8 * MIB)));
            Frame::new(name).scope(|| (0..150_000).for_each(work));
        };
        thread::scope(|scope| _ = ["@one", "@two"].map(|name| scope.spawn(move || cycle(name))));
        cycle("@last");
        let profile = churn.finish().unwrap();
        for name in ["@one", "@two", "@last"] {
            let objects = under(&profile, name, Column::AllocObjects);
            assert_estimates(objects, 150_000);
            assert!((1.0..7_500.0).contains(&objects.standard_error()));
            assert_eq!(under(&profile, name, Column::InuseSpace).value, 0.0);
        }
        let notes = &profile.info().notes;
        assert!(
            notes.len() == 1 && notes[0].contains("read too seldom"),
            "{notes:?}"
        );
    });
}

#[test]
fn churn_tells_short_lives_from_long_ones_and_sizes_apart() {
    isolated("lg_prof_sample:14", || {
        let earlier = blocks("@earlier", 1, 64 * MIB);
        let mut churn = Churn::start().unwrap();
        drop(earlier);
        let held = blocks("@held", 1000, 8 << 10);
        let kept = blocks("@kept", 10, 2 * MIB);
        Frame::new("@fleeting").scope(|| {
            (0..100_000).for_each(|_| drop(black_box(Vec::<u8>::with_capacity(128))));
        });
        churn.update().unwrap();
        thread::sleep(Duration::from_millis(150));
        drop(held);
        let profile = churn.finish().unwrap();
        assert!(profile.info().duration.unwrap() >= Duration::from_millis(150));
        assert_eq!(under(&profile, "@earlier", Column::AllocSpace).value, 0.0);

        for (name, objects, size, short_lived) in [
            ("@fleeting", 100_000, "64B-256B", 0.95..=1.0),
            ("@held", 1000, "4KiB-16KiB", 0.0..=0.0),
            ("@kept", 10, "1MiB-4MiB", 0.0..=0.0),
        ] {
            let mut site = profile.clone();
            site.focus(|function| function == name);
            let rows = site.top(Column::AllocObjects, &[Key::Label("size".into())]);
            assert_eq!((rows.len(), rows[0].keys[0].as_deref()), (1, Some(size)));
            assert_estimates(rows[0].counts[Column::AllocObjects], objects);
            assert!(
                short_lived.contains(&rows[0].short_lived.unwrap()),
                "{name}"
            );
            assert_eq!(live(&site, name) > 0.0, name == "@kept");
        }
        drop(kept);
    });
}
