use std::collections::BTreeSet;

use jemalloc_prof_ledger::process::Process;
use jemalloc_prof_ledger::survey::glibc::{GlibcCensus, Malloc, State, Totals};
use jemalloc_prof_ledger::survey::{Effort, Samples, Survey};
use jemalloc_profile::internal::why::{Accounts, Cause, Part};

use crate::probe::objects;
use crate::subject::{MIB, Subject};

fn malloc(subject: &Subject) -> Option<Malloc> {
    let process = Process::of(subject.pid());
    Malloc::find(&process, process.memory(None).ok()?).ok()?
}

fn count(subject: &Subject) -> Totals {
    let malloc = malloc(subject).expect("glibc's malloc is in use");
    GlibcCensus::new(malloc, Effort::Full).count().unwrap()
}

fn survey(subject: &Subject) -> Survey {
    let (process, mut survey) = (Process::of(subject.pid()), Survey::new(Effort::Full, ""));
    let (memory, samples) = (process.memory(None), Samples::new(Effort::Full, 1));
    (survey.add_native(&process, memory, ToString::to_string, samples)).unwrap();
    survey
}

fn accounts(subject: &Subject) -> Accounts {
    let survey = survey(subject);
    assert_eq!(survey.notes, [""; 0]);
    survey.accounts
}

#[track_caller]
fn assert_near(found: u64, truth: u64, slack: u64) {
    assert!(found.abs_diff(truth) <= slack, "{found} for {truth}");
}

const MIXED: &str = "make 20000 1 120; make 5000 100 3000; make 100 30000 100000";

#[test]
fn at_rest_it_agrees_with_mallinfo_to_the_byte() {
    let large = "touch 1; +make 1500 90000 110000; touch 0";
    let aligned =
        "align 32 200000; align 64 300000; align 4096 200000; align 2097152 200000; align 512 100";
    for commands in [
        "make 1 1 1".to_owned(),
        "make 1 1000000 1000000".to_owned(),
        format!("{MIXED}; free 60 2 3"),
        format!("{MIXED}; free 100 1 1"),
        format!("{MIXED}; free 70 0 50; trim"),
        "make 200000 1 120; +make 50000 1 120; free 50 2 1".to_owned(),
        format!("+make 9000 1 200; +make 3000 1 9000; {large}; {MIXED}; +free 50 2 2; free 70 0 1"),
        format!("make 9 200000 900000; map 1048576; {aligned}; map 8192; make 9 200000 300000"),
        format!("{MIXED}; sbrk 100000; {MIXED}; sbrk 13; {MIXED}; free 50 2 2"),
        format!("{MIXED}; block; {MIXED}; make 3 200000 300000; map 8192; {MIXED}; free 50 2 2"),
        format!("block; {MIXED}; free 50 2 2"),
    ] {
        // Another glibc is only there as a shared library.
        let ways = 2 + usize::from(std::env::var_os("HEAPS_FLAGS").is_none());
        for flags in &["", "-no-pie", "-static"][..ways] {
            let mut subject = Subject::start(flags, &[], &commands);
            let (told, found) = (subject.run("tell"), count(&subject));
            assert_eq!(
                [found.in_use + found.foreign, found.free, found.fast],
                [told.in_use, told.free, told.fast],
                "{flags} {commands}: {found:?}"
            );
            assert_eq!(found.unread + found.unfound, 0, "{flags} {commands}");
        }
    }
}

#[test]
fn an_aligned_mapping_is_followed_through_realloc() {
    let mut subject = Subject::after(
        "align 65536 200000 900000; align 256 900000 300000; align 2097152 200000 9000000",
    );
    // glibc 2.43 itself miscounts by 16 bytes for each.
    assert_near(count(&subject).in_use, subject.run("tell").in_use, 48);
}

#[test]
fn every_live_object_is_among_the_chunks() {
    let mut subject = Subject::after(&format!(
        "{MIXED}; +make 2000 1 5000; free 50 2 2; make 3 200000 300000; align 32 200000; \
         align 4096 200000; align 1048576 200000; align 65536 200000 900000"
    ));
    let mut found = BTreeSet::new();
    let mut malloc = malloc(&subject).unwrap();
    let walked = malloc.chunks(Effort::Full, |chunk, _| {
        found.extend(match chunk.state {
            State::InUse => Some(chunk.start + 16),
            State::Mapped { object } => Some(object),
            _ => None,
        });
        Ok(())
    });
    walked.unwrap();
    let live = objects(&mut subject).into_iter().filter(|it| !it.is_freed);
    let live: BTreeSet<_> = live.map(|object| object.address).collect();
    assert_eq!(live.difference(&found).next(), None);
    // The others wait in the main thread's cache, or are libc's own.
    assert!(found.len() < live.len() + 64 * 16 + 20);
}

#[test]
fn the_threads_caches_are_found() {
    let mut subject = Subject::after("make 5 1000 1000; make 3 24 24; make 100 648 648");
    let before = count(&subject);
    assert_eq!(before.thread_caches, 0);
    subject.run("free 100 0 1");
    let after = count(&subject);
    // What was freed and still seems in use is in the cache. The cache itself may be new.
    let freed = 5 * 1008 + 3 * 32 + 100 * 656;
    let seems_in_use = after.in_use + freed - before.in_use;
    assert_near(after.thread_caches, seems_in_use, 0x300);
    assert!(after.thread_caches >= 5 * 1008 + 3 * 32 + 7 * 656);
}

#[test]
fn under_load_it_is_within_a_hundredth() {
    for arenas in ["1", "8"] {
        let commands = "make 20000 1 8000; free 30 2 1; churn 3";
        let mut subject = Subject::start("", &[("MALLOC_ARENA_MAX", arenas)], commands);
        let mut worst: f64 = 0.0;
        for _ in 0..10 {
            let before = subject.run("tell");
            let found = count(&subject);
            let after = subject.run("tell");
            let off = |found: u64, a: u64, b: u64| found.abs_diff(found.clamp(a.min(b), a.max(b)));
            let off = off(found.in_use, before.in_use, after.in_use).max(off(
                found.free,
                before.free,
                after.free,
            ));
            worst = worst.max(off as f64 / (after.in_use + after.free) as f64);
            assert!(worst < 0.01, "{before:?} {found:?} {after:?}");
        }
        println!(
            "with up to {arenas} arenas, at worst {:.3}% off",
            100.0 * worst
        );
    }
}

#[test]
fn it_foretells_what_malloc_trim_returns() {
    let raise = "make 1 20000000 20000000; free 100 0 1";
    for commands in [
        "make 20000 500 3000; free 90 2 20".to_owned(),
        "make 300000 1 120; free 90 0 300".to_owned(),
        "+make 10000 500 3000; +make 10000 500 3000; free 90 2 20".to_owned(),
        "+make 200000 1 120; make 200000 1 120; free 100 0 1".to_owned(),
        format!("{raise}; +make 10 900000 990000; make 10 900000 990000; free 100 1 1"),
        "block; make 20000 500 3000; free 90 2 20".to_owned(),
    ] {
        // The first call brings in the pages of its own code.
        let mut subject = Subject::after(&format!("trim; {commands}"));
        let anonymous = |it: &Subject| Process::of(it.pid()).footprint().unwrap().anonymous;
        let (before, foretold) = (anonymous(&subject), accounts(&subject).trimmable());
        subject.run("trim");
        let returned = before.saturating_sub(anonymous(&subject));
        println!("{foretold} foretold and {returned} returned after {commands}");
        // The kernel's own count lags by some pages for each core.
        assert_near(foretold, returned, returned / 100 + MIB / 2);
        assert!(accounts(&subject).trimmable() < MIB / 8);
    }
}

#[test]
fn the_parts_are_resident_bytes() {
    let mut subject = Subject::after("make 16384 1016 1016; map 4194304");
    let slack = MIB / 2;
    assert_near(accounts(&subject).part(Part::Live), 16 * MIB, slack);
    subject.run("touch 1; make 1 67108864 67108864; touch 0");
    let found = accounts(&subject);
    assert_near(found.part(Part::Live), 16 * MIB, slack);
    assert_near(found.absent, 64 * MIB, slack);
    assert_near(found.part(Part::Other), 4 * MIB, slack);

    let found = accounts(&Subject::after("make 65536 248 248; free 50 2 1"));
    assert_near(found.part(Part::Live), 8 * MIB, slack);
    assert_near(found.of(Cause::FreeChunks), 8 * MIB, slack);
    assert_near(found.part(Part::Cached), 0, slack);
}

#[test]
fn the_thresholds_are_read() {
    let thresholds = |commands| {
        let accounts = accounts(&Subject::after(commands));
        let glibc = accounts.glibc().unwrap();
        [glibc.mmap_threshold, glibc.trim_threshold].map(Option::unwrap)
    };
    assert_eq!(thresholds("make 1 1 1"), [128 << 10; 2]);
    // Freeing a mapped chunk raises both.
    let [mmap, trim] = thresholds("make 1 1 1; make 1 4194304 4194304; free 100 0 1");
    assert_near(mmap, 4 * MIB, 64 << 10);
    assert_eq!(trim, 2 * mmap);
}

#[test]
fn reading_adds_nothing_to_the_process() {
    let subject = Subject::after("touch 1; make 2000 100000 100000; make 4 50000000 50000000");
    let sizes = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", subject.pid())).unwrap();
        let is_size = |line: &&str| line.starts_with("VmRSS") || line.starts_with("VmPTE");
        status.lines().filter(is_size).collect::<String>()
    };
    let before = sizes();
    assert!(count(&subject).in_use > 380 * MIB);
    assert_eq!(sizes(), before);
}

#[test]
fn a_damaged_heap_gives_bounded_figures() {
    for seed in 0..48 {
        let mut subject = Subject::after(&format!(
            "seed {seed}; make 3000 1 120; make 500 1 3000; +make 3000 1 700; make 1 9 9"
        ));
        let places: Vec<_> = objects(&mut subject).iter().map(|it| it.address).collect();
        let arena = places[places.len() - 2] & !((64 << 20) - 1);
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", subject.pid())).unwrap();
        let libc = maps
            .lines()
            .find(|it| it.contains("/libc") && it.contains("rw-p"));
        let libc = u64::from_str_radix(libc.unwrap().split('-').next().unwrap(), 16).unwrap();
        let told = subject.run("free 50 2 1; make 2 200000 300000; tell");
        let words = 1 << (seed % 12);
        subject.send(&match seed % 4 {
            0 => format!("damage {} {arena} 2304", 1 + seed),
            1 => format!("damage {} {} 2304", 1 + seed / 8, libc + 0xa00),
            _ => format!("damage {words}"),
        });
        // The program may die of it, and is then read as it does.
        subject.answer();
        let Some(malloc) = malloc(&subject) else {
            continue;
        };
        let found = GlibcCensus::new(malloc, Effort::Full).count().unwrap();
        let (all, accounts) = (told.in_use + told.free, survey(&subject).accounts);
        assert!(
            accounts.rss.is_none_or(|rss| accounts.total() < rss + MIB),
            "{seed}"
        );
        if seed % 4 >= 2 && words <= 8 {
            assert_near(found.in_use + found.free, all, all / 5);
        }
    }
}
