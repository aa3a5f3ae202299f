//! A node's timeline, and the errors of its changes, on heaps whose truth is known.

#![cfg(all(target_os = "linux", feature = "http"))]

mod common;
mod wire;

use std::collections::VecDeque;
use std::hint::black_box;
use std::thread;
use std::time::{Duration, SystemTime};

use common::{MIB, isolated, under};
use jemalloc_prof::jemalloc_profile::internal::change::{mark_by_ages, origin};
use jemalloc_prof::jemalloc_profile::internal::timeline::axis;
use jemalloc_prof::jemalloc_profile::internal::why::details;
use jemalloc_prof::{Column, Estimate, Profile};
use wire::get;

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

#[test]
fn each_point_has_the_heap_and_rss_of_its_time() {
    isolated("dirty_decay_ms:0", || {
        let node = jemalloc_prof::serve("127.0.0.1:0").unwrap().local_addr();
        let (mut blocks, mut stages) = (Vec::with_capacity(8), Vec::with_capacity(8));
        for count in [1, 3, 0, 4, 2] {
            blocks.resize_with(count, || black_box(vec![1u8; 32 * MIB]));
            // The clock of the points is a little behind, and RSS is noted only so often.
            let from = SystemTime::now() + Duration::from_millis(400);
            thread::sleep(Duration::from_millis(800));
            stages.push((from..SystemTime::now() - Duration::from_millis(50), count));
        }
        let mut answer = get(node, "why").profile();
        let profile = &mut details(&mut answer)[0].profile;
        let (start, axis) = (profile.info().sampling_since.unwrap(), axis(profile));
        let count = |bytes: u64| (bytes as f64 / (32 * MIB) as f64).round() as usize;
        for (span, truth) in stages {
            let is_in =
                |&at: &usize| span.contains(&(start + Duration::from_nanos(axis.times[at])));
            let points: Vec<_> = (0..axis.times.len()).filter(is_in).collect();
            let has = |series: &[u64]| points.iter().any(|&at| count(series[at]) == truth);
            assert!(has(&axis.heap) && has(&axis.anonymous), "{truth}: {axis:?}");
        }
        assert_eq!(count(axis.heap[axis.peak.unwrap() as usize]), 4);
    });
}

#[inline(never)]
fn session() -> Box<[u8; 256]> {
    black_box(Box::new([1; 256]))
}

/// One stack holds much, drops its oldest, gains more, and has objects in passing.
#[test]
fn a_change_has_the_error_of_the_samples_that_came_or_went() {
    const ROUNDS: usize = 60;
    const RATE: f64 = 16_384.0;
    isolated("lg_prof_sample:14", || {
        let node = jemalloc_prof::serve("127.0.0.1:0").unwrap().local_addr();
        let ask = |route: &str| get(node, route).profile();
        let mut kept = VecDeque::with_capacity(1 << 20);
        let mut found = [const { Vec::<(f64, Estimate)>::new() }; 3];
        let mut last: Option<(Profile, Profile, String)> = None;
        for round in 0..=ROUNDS {
            let (came, went) = if round == 0 {
                (32 * MIB, 0)
            } else {
                (2 * MIB, MIB)
            };
            kept.drain(..went / 256);
            for at in 0..4 * came / 256 {
                kept.extend(Some(session()).filter(|_| at % 4 == 0));
            }
            // Ages are kept to 4%, so the earlier profile is taken a while after the last change.
            thread::sleep(Duration::from_millis(20));
            let mark = wire::ask(node, "POST /debug/pprof/mark", "X-Viewer: 1\r\n", "");
            let now = (ask("heap"), ask("why"), mark.text().trim().to_owned());
            if let Some((heap, why, mark)) = &last {
                let marked = ask(&format!("heap?kept_since={}", origin(heap).unwrap().time));
                let mut later = now.1.clone();
                mark_by_ages(&mut later, why);
                let changes = [
                    marked.since(heap).unwrap(),
                    later.diff(why).unwrap(),
                    ask(&format!("heap?mark={mark}")),
                ];
                for (found, change) in found.iter_mut().zip(changes) {
                    assert_eq!(change.label_keys(), [""; 0]);
                    let change = under(&change, "::session", Column::InuseSpace);
                    found.push(((came - went) as f64, change));
                }
            }
            last = Some(now);
        }
        for (way, found) in ["two requests", "two files", "a mark"].iter().zip(found) {
            let errors =
                |&(truth, it): &(f64, Estimate)| (it.value - truth).abs() / it.standard_error();
            let within = |most| found.iter().filter(|it| errors(it) <= most).count();
            let variance = found.iter().map(|it| it.1.variance).sum::<f64>() / ROUNDS as f64;
            let ratio = (variance / (3.0 * MIB as f64 * RATE)).sqrt();
            println!(
                "{way}: {} and {} of {ROUNDS}; {ratio:.2}",
                within(1.0),
                within(2.0)
            );
            // With the profiles' own errors, it would be 4.7 or more.
            assert!(
                (0.9..if *way == "two files" { 2.0 } else { 1.1 }).contains(&ratio),
                "{way}"
            );
            assert!(within(1.0) >= 23 && within(2.0) >= 46, "{way}");
        }
    });
}
