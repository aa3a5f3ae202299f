//! Exact counts for a closure. These share one process on purpose, as a user's tests do.

mod common;

use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use jemalloc_prof::testing::{Usage, track, track_threads};
use jemalloc_prof::{Column, Context, Error};

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

#[inline(never)]
fn many_small(count: usize) {
    (0..count).for_each(|_| drop(black_box(Box::new([0u8; 10]))));
}

#[inline(never)]
fn one_large() {
    drop(black_box(Vec::<u8>::with_capacity(50_000)));
}

#[inline(never)]
fn leaky() {
    black_box(Vec::<u8>::with_capacity(33)).leak();
}

fn figures(usage: &Usage) -> [u64; 5] {
    [
        usage.allocations(),
        usage.bytes(),
        usage.peak_bytes(),
        usage.leaked_allocations(),
        usage.leaked_bytes(),
    ]
}

#[test]
fn counts_are_exact_on_many_threads_at_once() {
    thread::scope(|scope| {
        for count in (1..=6).map(|thread| thread * 300) {
            scope.spawn(move || {
                for _ in 0..5 {
                    let ((), usage) = track(|| many_small(count)).unwrap();
                    let count = count as u64;
                    assert_eq!(figures(&usage), [count, count * 10, 10, 0, 0]);
                }
            });
        }
        scope.spawn(|| (0..20).for_each(|_| jemalloc_prof::reset().unwrap()));
    });
}

#[test]
fn each_failure_names_the_function_to_blame() {
    let ((), usage) = track(|| {
        many_small(100);
        one_large();
        leaky();
    })
    .unwrap();
    assert_eq!(figures(&usage), [102, 51_033, 50_000, 1, 33]);
    let profile = usage.profile().unwrap();
    assert_eq!(profile.total()[Column::InuseSpace].value, 33.0);
    usage
        .assert_allocations_at_most(102)
        .assert_bytes_at_most(51_033)
        .assert_peak_at_most(50_000);

    type Check = fn(&Usage) -> &Usage;
    let checks: [(Check, _); 4] = [
        (|usage| usage.assert_allocations_at_most(101), "many_small"),
        (|usage| usage.assert_bytes_at_most(51_032), "one_large"),
        (|usage| usage.assert_peak_at_most(49_999), "one_large"),
        (|usage| usage.assert_no_leaks(), "leaky"),
    ];
    for (check, culprit) in checks {
        let payload = catch_unwind(AssertUnwindSafe(|| check(&usage))).unwrap_err();
        let message = payload.downcast::<String>().unwrap();
        let first_frame = message.lines().nth(3).unwrap();
        assert!(first_frame.contains(culprit), "{message}");
    }
}

#[test]
fn a_reallocation_is_a_free_and_an_allocation() {
    let (block, usage) = track(|| {
        let mut block = black_box(Vec::<u8>::with_capacity(100));
        block.reserve_exact(300);
        block
    })
    .unwrap();
    assert_eq!(figures(&usage), [2, 400, 300, 1, block.capacity() as u64]);
}

#[test]
fn it_nests_and_survives_a_panic() {
    let (inner, outer) = track(|| {
        many_small(3);
        let inner = track(|| many_small(5)).unwrap().1;
        many_small(7);
        inner
    })
    .unwrap();
    assert_eq!((inner.allocations(), outer.allocations()), (5, 15));

    assert!(catch_unwind(|| track(|| std::panic::resume_unwind(Box::new(())))).is_err());
    assert!(jemalloc_prof::thread_sampling().unwrap());
    let mut events = jemalloc_prof::Events::subscribe(1 << 26).unwrap();
    drop(black_box([(); 50].map(|()| Box::new([0u8; 7]))));
    let mut sampled = 0;
    while let Some(event) = events.try_recv() {
        sampled += usize::from(event.size() == 7 && event.weight() == 1.0);
    }
    assert_eq!(sampled, 0, "every allocation is still being sampled");
}

#[test]
fn it_refuses_to_count_nothing_while_paused() {
    common::isolated("prof_active:false", || {
        assert!(matches!(track(|| ()), Err(Error::Paused)));
    });
}

/// How many objects the stacks through `function` allocated.
fn allocations_under(usage: &Usage, function: &str) -> f64 {
    let mut profile = usage.profile().unwrap();
    profile.focus(|name| name.contains(function));
    profile.total()[Column::AllocObjects].value
}

#[test]
fn each_closure_gets_its_own_threads_and_their_threads() {
    let family = |count| {
        thread::scope(|scope| {
            scope.spawn(|| many_small(count));
            scope.spawn(|| thread::spawn(move || many_small(count)).join().unwrap());
        })
    };
    let callers = [100, 200, 300].map(|count| {
        thread::spawn(move || {
            // A thread's first scope allocates its handle for good.
            family(0);
            for _ in 0..20 {
                let ((), usage) = track_threads(|| family(count)).unwrap();
                assert_eq!(allocations_under(&usage, "many_small"), 2.0 * count as f64);
                usage.assert_no_leaks();
            }
            let ((), usage) = track(|| family(count)).unwrap();
            assert_eq!(allocations_under(&usage, "many_small"), 0.0);
        })
    });
    callers.into_iter().for_each(|it| it.join().unwrap());
}

#[test]
fn tasks_count_on_a_new_runtime_and_on_an_old_one_with_a_context() {
    let runtime = || tokio::runtime::Builder::new_multi_thread().build().unwrap();
    let ((), usage) = track_threads(|| {
        let runtime = runtime();
        let tasks = [
            runtime.spawn(async { many_small(30) }),
            runtime.spawn_blocking(|| many_small(12)),
        ];
        tasks
            .into_iter()
            .for_each(|task| runtime.block_on(task).unwrap());
    })
    .unwrap();
    assert_eq!(allocations_under(&usage, "many_small"), 42.0);

    let old = runtime();
    let ((), usage) = track_threads(|| {
        let carried = Context::current().instrument(async { many_small(30) });
        old.block_on(old.spawn(carried)).unwrap();
        old.block_on(old.spawn(async { many_small(12) })).unwrap();
    })
    .unwrap();
    assert_eq!(allocations_under(&usage, "many_small"), 30.0);
}

#[test]
fn the_threads_of_an_inner_closure_count_for_the_outer_too() {
    let on_a_thread = |count| thread::spawn(move || many_small(count)).join().unwrap();
    let (inner, outer) = track_threads(|| {
        on_a_thread(3);
        let inner = track_threads(|| on_a_thread(5)).unwrap().1;
        on_a_thread(7);
        inner
    })
    .unwrap();
    let counts = [inner, outer].map(|usage| allocations_under(&usage, "many_small"));
    assert_eq!(counts, [5.0, 15.0]);
}

#[test]
fn a_context_from_elsewhere_hides_nothing() {
    let in_context = |context: &Context| {
        let usage = track_threads(|| context.scope(|| many_small(4))).unwrap().1;
        allocations_under(&usage, "many_small")
    };
    let (ended, _) = track_threads(Context::current).unwrap();
    assert_eq!(in_context(&ended), 4.0);
    assert_eq!(
        track_threads(|| in_context(&Context::current())).unwrap().0,
        4.0
    );
}

#[test]
fn a_million_live_objects_and_more_that_come_and_go_are_all_counted() {
    let ((), usage) = track(|| {
        let mut boxes = Vec::with_capacity(1_000_000);
        (0..1_000_000u64).for_each(|number| boxes.push(Box::new(number)));
        many_small(200_000);
        black_box(boxes);
    })
    .unwrap();
    assert_eq!(figures(&usage), [1_200_001, 18_000_000, 16_000_010, 0, 0]);
}

#[cfg(feature = "dwarf")]
#[test]
fn a_failure_far_below_the_owner_names_it_and_its_line() {
    use std::collections::{BTreeMap, HashMap};

    let (nested, line) = ("[[[[[[\"text\"]]]]]]", line!() + 2);
    let (_kept, usage) = track(|| {
        serde_json::from_str::<HashMap<u8, BTreeMap<u8, serde_json::Value>>>(&format!(
            r#"{{"1":{{"2":{nested}}}}}"#
        ))
    })
    .unwrap();
    let payload = catch_unwind(AssertUnwindSafe(|| usage.assert_no_leaks())).unwrap_err();
    let message = payload.downcast::<String>().unwrap();
    let lines: Vec<_> = message.lines().collect();
    assert!(lines[2].contains("via serde_json::"), "{message}");
    assert!(lines[3].contains("a_failure_far_below"), "{message}");
    assert!(
        lines[3].ends_with(&format!("testing.rs:{line}")),
        "{message}"
    );
}
