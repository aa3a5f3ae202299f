//! Exact counts for a closure. These share one process on purpose, as a user's tests do.

mod common;

use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use jemalloc_prof::testing::{Usage, track};
use jemalloc_prof::{Column, Error};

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
