//! Months of a careless service in minutes, with no reset.
//!
//! Every request has a stack, a label and a frame that no other has, so every table fills. The
//! profiler's memory must then level off, its totals must stay right, and a leak that begins at the
//! very end must be named.

mod scraper;
mod traffic;

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use jemalloc_prof::Column::{AllocSpace, InuseSpace};
use jemalloc_prof::{Churn, Column, DumpHook, Key, Profile};

use crate::{Settings, watchdog};
use scraper::Scraper;
use traffic::{ALLOCATED, LEAK_BYTES, REQUESTS};

/// In both, nearly every request is sampled. The second keeps fewer totals, so its scrapes are quick.
pub const CONFIGURATIONS: [(&str, &str); 2] = [
    ("soak", "lg_prof_sample:12"),
    ("small-soak", "lg_prof_sample:12,prof_totals_max:1024"),
];

/// By this many requests, the tables of names and stacks are full.
const WARM_UP: u64 = 80_000;
/// However short the run, it goes on for this many requests, and this many scrapes after the warm-up.
const FEWEST: (u64, usize) = (3 * WARM_UP, 4);
/// How much more the process may have at the end than after the warm-up: from jemalloc, and resident.
const GROWTH_MAX: [u64; 2] = [8 << 20, 48 << 20];

/// The bytes that jemalloc has handed out or keeps for itself, and the resident set.
fn memory() -> [u64; 2] {
    crate::raw::purge();
    let stats = jemalloc_prof::stats().unwrap();
    [stats.allocated + stats.metadata, stats.rss.unwrap_or(0)]
}

/// How soon this is so depends on where the system puts the plugin.
fn has_filled_the_libraries() -> bool {
    let limits = jemalloc_prof::status().limits;
    limits.iter().any(|limit| limit.name == "libraries")
}

/// Scrapes until the time is up, and returns the memory after each scrape past the warm-up.
fn scrape_all_along(scraper: &mut Scraper, length: Duration) -> Vec<[u64; 2]> {
    let (started, mut next_line, mut levels) = (Instant::now(), Duration::ZERO, Vec::new());
    loop {
        watchdog::doing(0, "a scrape");
        let is_warm = REQUESTS.load(SeqCst) >= WARM_UP;
        scraper.scrape();
        let (level, at, requests) = (memory(), started.elapsed(), REQUESTS.load(SeqCst));
        levels.extend(is_warm.then_some(level));
        let is_last = at >= length
            && requests >= FEWEST.0
            && levels.len() >= FEWEST.1
            && (has_filled_the_libraries() || requests >= 20 * FEWEST.0);
        if at >= next_line || is_last {
            next_line = at + (length / 10).max(Duration::from_secs(5));
            let status = jemalloc_prof::status();
            println!(
                "soak: {:4} s, {requests:8} requests: {} stacks; KiB: records {}, heap {}, rss {}",
                at.as_secs(),
                status.stacks,
                status.record_bytes >> 10,
                level[0] >> 10,
                level[1] >> 10,
            );
        }
        if is_last {
            return levels;
        }
        thread::sleep(Duration::from_millis(200));
    }
}

/// A reading can include a dump that is under way, so each quarter of the run counts by its least.
fn assert_levels_off(levels: &[[u64; 2]]) {
    let quarter = (levels.len() / 4).max(2);
    for (kind, most) in GROWTH_MAX.into_iter().enumerate() {
        let least = |part: &[[u64; 2]]| part.iter().map(|level| level[kind]).min().unwrap();
        let (first, last) = (
            levels.split_at(quarter).0,
            &levels[levels.len() - quarter..],
        );
        let (first, last) = (least(first), least(last));
        assert!(last <= first + most, "{first} bytes have grown to {last}");
    }
}

fn assert_near(what: &str, found: f64, truth: f64) {
    let off = 100.0 * (found / truth - 1.0);
    println!("soak: {what}: {found:.0} bytes, {off:+.2}% from the truth");
    assert!(off.abs() < 2.0);
}

fn assert_names_the_leak(view: &str, mut profile: Profile, column: Column) {
    profile.retain(|sample| sample.label("tenant") == Some("newcomer"));
    let top = profile.top(column, &[Key::Function]);
    assert_eq!(
        top[0].keys[0].as_deref(),
        Some("stress::soak::traffic::leak")
    );
    let stacks = profile.to_folded(column);
    // A churn window has no names for a library that is gone.
    let has_library = stacks.contains("plugin_call;") || view == "churn";
    assert!(stacks.contains("POST /upload;") && has_library, "{stacks}");
    let what = format!("the new tenant's leak in {view}");
    assert_near(&what, profile.total()[column].value, LEAK_BYTES as f64);
}

pub fn run(settings: &Settings) {
    let mut scraper = Scraper::start();
    let dumps = DumpHook::new().every(2 << 30);
    let dumps = dumps.install(|dump| assert!(dump.bytes().starts_with(b"heap_v2")));
    let (dumps, churn) = (dumps.unwrap(), Mutex::new(Churn::start().unwrap()));
    let (mut rng, is_over) = (Rng::with_seed(settings.seed), AtomicBool::new(false));
    let levels = thread::scope(|scope| {
        for slot in 1..=settings.threads as usize {
            let (rng, churn, is_over) = (rng.fork(), &churn, &is_over);
            scope.spawn(move || traffic::serve(slot, rng, churn, is_over));
        }
        let levels = scrape_all_along(&mut scraper, Duration::from_secs(settings.seconds));
        is_over.store(true, SeqCst);
        levels
    });
    assert_levels_off(&levels);

    watchdog::doing(0, "the last scrapes");
    scraper.scrape();
    assert_near(
        "the sum of all deltas",
        scraper.allocated,
        ALLOCATED.load(SeqCst) as f64,
    );
    thread::spawn(traffic::newcomer).join().unwrap();
    assert_names_the_leak("heap", scraper.profile("heap"), InuseSpace);
    assert_names_the_leak("delta_heap", scraper.profile("delta_heap"), AllocSpace);
    let churn = churn.into_inner().unwrap().finish().unwrap();
    assert_names_the_leak("churn", churn, InuseSpace);

    for (route, text) in [
        ("status", "`request_id`"),
        ("metrics", r#"{limit="label_values",cause="request_id"}"#),
        ("metrics", r#"{limit="frame_names",cause="GET /user/"}"#),
        ("metrics", r#"{limit="churn_stacks",cause=""}"#),
        ("metrics", r#"{limit="libraries",cause=""}"#),
        ("metrics", "jemalloc_prof_totals_full 1"),
    ] {
        let answer = String::from_utf8(scraper.get(route)).unwrap();
        assert!(answer.contains(text), "no {text} in:\n{answer}");
    }
    for limit in jemalloc_prof::status().limits {
        println!("soak: {limit}");
    }
    let (counts, scrapes, dropped) = (traffic::counts(), scraper.scrapes, dumps.dropped());
    println!("soak: passed; {counts}, {scrapes} scrapes, {dropped} dumps dropped");
}
