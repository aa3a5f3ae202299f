//! Profiles in a process whose Rust heap runs out, at one point of the work after another.

#![cfg(target_os = "linux")]

mod common;
mod wire;

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::hint::black_box;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::{ptr, thread};

use common::{SIZE, block_at, isolated};
use jemalloc_prof::{Churn, Column, Error, Frame, Jemalloc, Label, Leaks, Names, Profile};

#[global_allocator]
static ALLOC: Limited = Limited;

/// jemalloc, but with no more than [`LIMIT`] bytes live. Growing a block needs room for both.
struct Limited;

static LIVE: AtomicUsize = AtomicUsize::new(0);
static MOST: AtomicUsize = AtomicUsize::new(0);
static LIMIT: AtomicUsize = AtomicUsize::new(usize::MAX);
thread_local!(static EXEMPT: Cell<bool> = const { Cell::new(false) });

// SAFETY: it passes each call on, or returns null.
unsafe impl GlobalAlloc for Limited {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if LIVE.load(SeqCst) + layout.size() > LIMIT.load(SeqCst) && !EXEMPT.get() {
            return ptr::null_mut();
        }
        MOST.fetch_max(
            LIVE.fetch_add(layout.size(), SeqCst) + layout.size(),
            SeqCst,
        );
        // SAFETY: the caller's promise.
        unsafe { Jemalloc.alloc(layout) }
    }

    unsafe fn dealloc(&self, ptr: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), SeqCst);
        // SAFETY: the caller's promise.
        unsafe { Jemalloc.dealloc(ptr, layout) }
    }
}

const EXACT: &str = "lg_prof_sample:0,prof_thread_active_init:false";
const THREADS: usize = 300;
const STACKS: usize = THREADS * 10;

/// Fills each of a profile's tables: every stack has a frame and a label of its own.
fn fill_heap() {
    for first in (0..STACKS).step_by(STACKS / THREADS) {
        let work = move || {
            for path in first..first + STACKS / THREADS {
                let text = format!("{path:0100}");
                let (frame, label) = (Frame::new(&text), Label::new("tenant", &text));
                jemalloc_prof::set_thread_sampling(true).unwrap();
                std::mem::forget(label.scope(|| frame.scope(|| block_at(path))));
                jemalloc_prof::set_thread_sampling(false).unwrap();
            }
        };
        thread::spawn(work).join().unwrap();
    }
}

/// The system's limit alone would let the work into the memory that jemalloc has to spare. It is
/// higher by what is set aside for jemalloc's own tables.
fn with_room<R>(room: usize, work: impl FnOnce() -> R) -> R {
    LIMIT.store(LIVE.load(SeqCst) + room, SeqCst);
    let result = common::with_address_space(room + (8 << 20), work);
    LIMIT.store(usize::MAX, SeqCst);
    result
}

/// From `least` on, each a twelfth more than the last.
fn rooms(least: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(least), |room| Some(room + room / 12 + (16 << 10))).take(150)
}

/// Gives `work` more and more room, and returns its first success. A failure must keep nothing.
#[track_caller]
fn first_success<T>(work: impl Fn() -> Result<T, Error>) -> T {
    work().unwrap();
    for (failures, room) in rooms(0).enumerate() {
        let before = LIVE.load(SeqCst);
        match with_room(room, &work) {
            Ok(result) if failures > 10 => return result,
            Ok(_) => panic!("it hardly ever failed"),
            Err(Error::OutOfMemory) => assert_eq!(LIVE.load(SeqCst), before, "it leaked"),
            Err(error) => panic!("{error}"),
        }
    }
    panic!("it never worked");
}

#[track_caller]
fn assert_whole(profile: &Profile) {
    let bytes = profile.total()[Column::InuseSpace].value;
    assert_eq!(bytes, (STACKS * SIZE) as f64);
}

#[test]
fn pprof_is_whole_or_an_error() {
    isolated(EXACT, || {
        fill_heap();
        assert_whole(&first_success(jemalloc_prof::snapshot));
        let profile = Profile::parse(&first_success(jemalloc_prof::pprof)).unwrap();
        assert_whole(&profile);
        let named = common::under(&profile, "block_at", Column::InuseObjects);
        assert_eq!(named.value, STACKS as f64);
    });
}

#[test]
fn the_peak_and_the_leaks_are_whole_or_an_error() {
    isolated(EXACT, || {
        fill_heap();
        assert_whole(&first_success(|| Leaks::new().profile()));
        jemalloc_prof::reset_peak().unwrap();
        assert_whole(&first_success(jemalloc_prof::peak));
    });
}

#[test]
fn churn_goes_on_once_there_is_memory_again() {
    isolated(EXACT, || {
        let mut churn = Churn::start().unwrap();
        fill_heap();
        let mut failed = |&room: &usize| match with_room(room, || churn.update()) {
            Ok(()) => false,
            Err(Error::OutOfMemory) => true,
            Err(error) => panic!("{error}"),
        };
        assert!((11..150).contains(&rooms(0).take_while(&mut failed).count()));

        fill_heap();
        assert!(failed(&0));
        let live = churn.finish().unwrap().total()[Column::InuseSpace].value;
        assert_eq!(live, (2 * STACKS * SIZE) as f64);
    });
}

#[test]
fn churn_takes_memory_for_stacks_and_not_for_samples() {
    // jemalloc then lets go of the stack at each free.
    let options = format!("{EXACT},prof_totals_max:0,prof_peak:false");
    isolated(&options, || {
        let mut churn = Churn::start().unwrap();
        let live = [(); 2].map(|()| {
            jemalloc_prof::set_thread_sampling(true).unwrap();
            (0..5000).for_each(|_| drop(black_box(Vec::<u8>::with_capacity(SIZE))));
            jemalloc_prof::set_thread_sampling(false).unwrap();
            churn.update().unwrap();
            LIVE.load(SeqCst)
        });
        assert!(live[1] < live[0] + (16 << 10), "{live:?}");
        let profile = churn.finish().unwrap();
        assert_eq!(profile.total()[Column::AllocObjects].value, 10_000.0);
    });
}

#[test]
fn a_refusal_leaves_the_program_its_address_space() {
    isolated(EXACT, || {
        (0..3).for_each(|_| fill_heap());
        let mut profile = jemalloc_prof::snapshot().unwrap();
        let needed = profile.working_memory();
        let mut refusals = 0;
        for room in (0..3 * needed).step_by(needed / 8) {
            let before = common::address_space();
            let name = || jemalloc_prof::symbolize(&mut profile, Names::Functions);
            if common::with_address_space(room, name).is_ok() {
                break;
            }
            refusals += 1;
            assert!(common::address_space() - before <= room / 2);
        }
        assert!((8..24).contains(&refusals), "{refusals}");
    });
}

#[test]
fn each_operation_stays_within_the_working_memory() {
    isolated(EXACT, || {
        fill_heap();
        let earlier = jemalloc_prof::snapshot().unwrap();
        fill_heap();
        let check = |name: &str, allowed: usize, work: &mut dyn FnMut()| {
            let before = LIVE.load(SeqCst);
            MOST.store(before, SeqCst);
            work();
            let used = MOST.load(SeqCst) - before;
            assert!(used <= allowed, "{name} took {used} of {allowed}");
        };
        let now = jemalloc_prof::snapshot().unwrap();
        let both = now.working_memory() + earlier.working_memory();
        check("since", both, &mut || drop(now.since(&earlier).unwrap()));
        check("interval", both, &mut || {
            drop(now.interval(&earlier).unwrap());
        });

        let named = jemalloc_prof::profile().unwrap();
        type Operation = fn(&mut Profile);
        let operations: [(&str, Operation); 5] = [
            ("to_pprof", |profile| drop(profile.to_pprof())),
            ("cap", |profile| profile.cap(100, 100_000)),
            ("ignore", |profile| {
                profile.ignore(|name| name.contains('7'))
            }),
            ("fold_runtime", Profile::fold_runtime),
            ("labels_as_frames", |profile| {
                profile.labels_as_frames(&profile.label_keys());
            }),
        ];
        for (name, operation) in operations {
            let mut profile = named.clone();
            check(name, named.working_memory(), &mut || {
                operation(&mut profile)
            });
        }
    });
}

#[cfg(feature = "http")]
#[test]
fn a_node_refuses_what_it_has_no_memory_for() {
    isolated(EXACT, || {
        fill_heap();
        EXEMPT.set(true);
        let node = jemalloc_prof::serve("127.0.0.1:0").unwrap().local_addr();
        // Its own thread has started once it answers.
        wire::get(node, "").is(200, "");
        for route in ["heap?max_samples=100&labels=frames", "flamegraph"] {
            // The least is for the connection itself. The worker's thread starts with the first few.
            let few = (512 << 10..6 << 20).step_by(256 << 10);
            let mut answers = few.chain(rooms(6 << 20).step_by(3)).map(|room| {
                let answer = with_room(room, || wire::get(node, route));
                (room, answer)
            });
            let (room, answer) = loop {
                match answers.next().expect("it never worked") {
                    (room, answer) if answer.second_word() == "200" => break (room, answer),
                    (_, refusal) => refusal.is(503, "no memory"),
                };
            };
            assert!(room > 8 << 20, "{route} hardly ever failed");
            match route {
                "flamegraph" => drop(answer.is(200, "block_at")),
                _ => assert_whole(&answer.profile()),
            }
        }
    });
}
