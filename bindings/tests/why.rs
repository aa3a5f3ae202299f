//! The fragmentation view and the parts of RSS, on heaps whose truth is known.

#![cfg(target_os = "linux")]

mod common;
mod wire;

use std::hint::black_box;
use std::sync::mpsc;
use std::time::Duration;
use std::{ptr, thread};

use common::{MIB, isolated, under};
use jemalloc_prof::jemalloc_profile::View;
use jemalloc_prof::jemalloc_profile::internal::why::{Accounts, Explanation, Part, details};
use jemalloc_prof::watch::{Capture, Watcher};
use jemalloc_prof::{Column, Key, Label, Profile, fragmentation};

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

type Object = Box<[u8; 256]>;

macro_rules! sites {
    ($($name:ident = $byte:literal),*) => {$(
        #[inline(never)]
        fn $name() -> Object {
            black_box(Box::new([$byte; 256]))
        }
    )*};
}

sites!(
    whole = 1,
    sparse = 2,
    half_one = 3,
    half_three = 4,
    leaking = 5
);

/// Allocates `mib` with `site`, which is told each object's number.
fn fill(mib: usize, site: impl Fn(usize) -> Object) -> Vec<Object> {
    (0..mib * MIB / 256).map(site).collect()
}

fn keep_one_in(every: usize, objects: &mut Vec<Object>) {
    let mut at = 0;
    objects.retain(|_| (at % every == 0, at += 1).0);
}

#[test]
fn holes_are_blamed_on_the_objects_that_pin_them() {
    const RUNS: usize = 40;
    isolated("lg_prof_sample:15,tcache:false", || {
        // Two sites share the slabs that are half full, so only samples can tell their shares.
        let truths = [("sparse", 15.0), ("half_one", 2.0), ("half_three", 6.0)];
        let mut runs = Vec::new();
        for _ in 0..RUNS {
            let kept = fill(8, |_| whole());
            let mut few = fill(16, |_| sparse());
            let mut halves = fill(16, |at| {
                if at % 8 == 0 {
                    half_one()
                } else {
                    half_three()
                }
            });
            keep_one_in(16, &mut few);
            keep_one_in(2, &mut halves);
            let profile = fragmentation().unwrap();
            assert_eq!(profile.info().view, View::Fragmentation);
            let holes = |name| under(&profile, name, Column::InuseSpace);
            assert!(holes("::whole").value < 0.01 * holes("").value);
            runs.push(truths.map(|(name, _)| holes(name)));
            drop((kept, few, halves));
        }
        for (at, (name, truth)) in truths.into_iter().enumerate() {
            let (truth, runs) = (truth * MIB as f64, runs.iter().map(|run| run[at]));
            let mean = runs.clone().map(|it| it.value).sum::<f64>() / RUNS as f64;
            let squares = runs.clone().map(|it| (it.value - mean).powi(2));
            let spread = (squares.sum::<f64>() / (RUNS - 1) as f64).sqrt();
            let claimed = (runs.map(|it| it.variance).sum::<f64>() / RUNS as f64).sqrt();
            let error = claimed.max(spread) / (RUNS as f64).sqrt();
            println!(
                "{name}: {mean:.0} ± {error:.0} for {truth}; spread {spread:.0}, claimed {claimed:.0}"
            );
            // The rest of the process has a few slabs of this class too.
            assert!((mean - truth).abs() < 3.0 * error + 16_384.0, "{name}");
            assert!(spread < 1.5 * claimed && claimed < 0.3 * truth, "{name}");
        }
    });
}

#[test]
fn holes_have_labels_and_unsampled_ones_are_unattributed() {
    isolated("lg_prof_sample:14,tcache:false", || {
        let mut seen = Label::new("tenant", "acme").scope(|| fill(16, |_| sparse()));
        jemalloc_prof::pause().unwrap();
        let mut unseen = fill(48, |_| sparse());
        jemalloc_prof::resume().unwrap();
        keep_one_in(16, &mut seen);
        keep_one_in(16, &mut unseen);

        let profile = fragmentation().unwrap();
        let rows = profile.top(
            Column::InuseSpace,
            &[Key::Label("tenant".into()), Key::Owner],
        );
        assert_eq!(rows[0].keys, [None, Some("[unattributed]".into())]);
        assert_eq!(rows[1].keys[0].as_deref(), Some("acme"));
        common::assert_estimates(rows[1].counts[Column::InuseSpace], 15 * MIB);
        let total = profile.total()[Column::InuseSpace].value / MIB as f64;
        assert!((60.0..62.0).contains(&total), "{total}");
    });
}

/// What `jeheap why` would make of a watcher's capture.
fn explain() -> Explanation {
    let capture = || {
        let (sender, captures) = mpsc::channel();
        let send = move |capture: &Capture| drop(sender.send(capture.pprof().to_vec()));
        let _watcher = Watcher::new().at_bytes(1).to_callback(send).start();
        Profile::parse(&captures.recv().unwrap()).unwrap()
    };
    // A capture is in a hurry, and on a busy machine it goes without the pages.
    let is_whole = |it: &Profile| !it.info().notes.iter().any(|note| note.contains("no time"));
    let mut captures = std::iter::repeat_with(capture).take(20);
    let mut profile = captures.find(is_whole).unwrap();
    assert_eq!(profile.label_keys(), [""; 0]);
    let found = Explanation::new("", &details(&mut profile)[0].profile);
    let (rss, total) = (found.accounts.rss.unwrap(), found.accounts.total());
    assert!(total.abs_diff(rss) < rss * 3 / 100, "{total} for {rss}");
    found
}

/// Fails unless each part has grown by its figure in MiB, or else by nothing.
#[track_caller]
fn assert_grown(before: &Accounts, after: &Accounts, expected: &[(Part, f64)]) {
    for part in Part::ALL {
        let grown = (after.part(part) as f64 - before.part(part) as f64) / MIB as f64;
        let mib = expected
            .iter()
            .find(|it| it.0 == part)
            .map_or(0.0, |it| it.1);
        assert!(
            (grown - mib).abs() < 5.0,
            "{part} by {grown} MiB, not {mib}"
        );
    }
}

/// Anonymous memory, with this advice, in which every page has been written or only read.
fn map(mib: usize, advice: i32, is_written: bool) -> *mut libc::c_void {
    let (len, flags) = (mib * MIB, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the mapping is new, and each access is within it.
    unsafe {
        let start = libc::mmap(
            ptr::null_mut(),
            len,
            libc::PROT_READ | libc::PROT_WRITE,
            flags,
            -1,
            0,
        );
        assert_ne!(start, libc::MAP_FAILED);
        libc::madvise(start, len, advice);
        for page in (0..len).step_by(4096).map(|at| start.cast::<u8>().add(at)) {
            match is_written {
                true => page.write_volatile(1),
                false => drop(black_box(page.read_volatile())),
            }
        }
        start
    }
}

#[test]
fn each_kind_of_memory_goes_to_its_part() {
    isolated("dirty_decay_ms:0", || {
        explain();
        let mut last = explain().accounts;
        let mut check = |expected: &[(Part, f64)]| {
            let found = explain();
            assert_grown(&last, &found.accounts, expected);
            last = found.accounts.clone();
            found
        };

        let mut objects = fill(64, |_| sparse());
        let found = check(&[(Part::Live, 66.0), (Part::Metadata, 2.5)]);
        assert!(
            found.headline().starts_with("why::sparse holds"),
            "{}",
            found.headline()
        );
        keep_one_in(16, &mut objects);
        let found = check(&[(Part::Live, -60.0), (Part::Fragmentation, 60.0)]);
        assert!(
            found.headline().starts_with("why::sparse pins"),
            "{}",
            found.headline()
        );

        let untouched = black_box(Vec::<u8>::with_capacity(256 * MIB));
        map(64, libc::MADV_NOHUGEPAGE, false);
        map(64, libc::MADV_HUGEPAGE, false);
        assert!(check(&[]).remarks()[0].contains("never touched"));
        drop(untouched);

        map(48, libc::MADV_NOHUGEPAGE, true);
        map(48, libc::MADV_HUGEPAGE, true);
        assert_eq!(check(&[(Part::Other, 96.0)]).verdict(), Part::Other);

        let (deep, is_deep) = mpsc::channel();
        let dive = move || {
            black_box(&mut [1u8; 24 * MIB]);
            deep.send(()).unwrap();
            thread::sleep(Duration::MAX);
        };
        thread::Builder::new()
            .stack_size(32 * MIB)
            .spawn(dive)
            .unwrap();
        is_deep.recv().unwrap();
        check(&[(Part::Stacks, 24.0)]);
    });
}

/// The kernel shows these two as one mapping, whenever a new thread's stack lands just below.
#[test]
#[cfg(target_env = "gnu")]
fn a_mapping_right_above_a_stack_is_no_part_of_it() {
    use std::sync::atomic::{AtomicBool, Ordering};
    static HAS_STARTED: AtomicBool = AtomicBool::new(false);
    extern "C" fn rest(_: *mut libc::c_void) -> *mut libc::c_void {
        HAS_STARTED.store(true, Ordering::Release);
        loop {
            thread::park();
        }
    }
    isolated("", || {
        explain();
        let before = explain().accounts;
        let (guard, start) = (64 << 10, map(64, libc::MADV_NOHUGEPAGE, true));
        // SAFETY: the guard and the stack are within the mapping, which nothing else uses or
        // unmaps. The options are used only after their `init`.
        unsafe {
            assert_eq!(libc::mprotect(start, guard, libc::PROT_NONE), 0);
            let (mut thread, mut options) = std::mem::zeroed();
            libc::pthread_attr_init(&mut options);
            libc::pthread_attr_setstack(&mut options, start.byte_add(guard), 16 * MIB);
            let code = libc::pthread_create(&mut thread, &options, rest, ptr::null_mut());
            assert_eq!(code, 0);
        }
        // The thread tells the kernel of its descriptor as it starts.
        while !HAS_STARTED.load(Ordering::Acquire) {
            thread::yield_now();
        }
        let expected = [(Part::Stacks, 16.0), (Part::Other, 48.0)];
        assert_grown(&before, &explain().accounts, &expected);
    });
}

fn assert_cached(advice: &str) {
    drop(fill(96, |_| whole()));
    // Pages decay only while something calls the allocator.
    wire::eventually(|| {
        let (name, none) = (c"arena.4096.decay".as_ptr(), ptr::null_mut());
        // SAFETY: the name, which is for all arenas, takes nothing.
        let code = unsafe { jemalloc_sys_fork::mallctl(name, none, ptr::null_mut(), none, 0) };
        assert_eq!(code, 0);
        explain().next_step().contains(advice)
    });
    let found = explain();
    let cached = found.accounts.part(Part::Cached);
    assert!(cached > 90 * MIB as u64, "{:?}", found.accounts);
    assert_eq!(found.verdict(), Part::Cached);
    assert!(found.next_step().contains(advice), "{}", found.next_step());
}

#[test]
fn dirty_pages_get_their_option() {
    isolated("dirty_decay_ms:-1", || {
        assert_cached("MALLOC_CONF=dirty_decay_ms:10000")
    });
}

#[test]
fn lazily_freed_pages_get_their_option() {
    isolated("dirty_decay_ms:1,muzzy_decay_ms:-1", || {
        assert_cached("muzzy_decay_ms:0")
    });
}

#[test]
fn a_leak_grows_and_a_cache_that_turns_over_does_not() {
    isolated("lg_prof_sample:13", || {
        let catalog = fill(4, |_| whole());
        let (mut leaked, mut cache) = (Vec::with_capacity(1 << 20), Vec::new());
        cache.resize_with(16_000, || None);
        let asker = thread::spawn(|| {
            thread::sleep(Duration::from_secs(8));
            // The leak seems to have ended if its thread has just been kept waiting.
            let mut answers = std::iter::repeat_with(|| explain().growing().to_vec()).take(5);
            answers.find(|growing| !growing.is_empty())
        });
        // By the clock, so that a busy machine delays a few objects and does not bend the curve.
        let started = std::time::Instant::now();
        while !asker.is_finished() {
            thread::sleep(Duration::from_millis(5));
            while leaked.len() < started.elapsed().as_millis() as usize * 8 {
                cache[leaked.len() % 16_000] = Some(half_one());
                leaked.push(leaking());
            }
        }
        let growing = asker.join().unwrap().expect("nothing grows");
        let owners: Vec<_> = growing.iter().map(|it| it.owner.as_str()).collect();
        assert_eq!(owners, ["why::leaking"]);
        let rate = growing[0].bytes_per_second.value / (8000.0 * 256.0);
        assert!((0.7..1.3).contains(&rate), "{rate}");
        drop(catalog);
    });
}
