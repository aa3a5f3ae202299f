//! What the tests of frames, hooks and events share.

#![allow(dead_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use jemalloc_prof::jemalloc_profile::NAMED_FRAMES;
use jemalloc_prof::{Column, Jemalloc, Profile};

/// Every allocation is sampled.
pub const ALL: &str = "lg_prof_sample:0";

/// Leaks one object, whose stack [`outlines`] will show.
#[inline(never)]
pub fn keep() {
    black_box(Box::leak(Box::new(black_box(0x6b65_6570_u64))));
}

/// The distinct live stacks that go through [`keep`], sorted. Each has its labels, and then from
/// the root its named frames and its functions whose names start with `at_`.
pub fn outlines_of(profile: &Profile) -> Vec<String> {
    let mut profile = profile.clone();
    profile.focus(|name| name.ends_with("::keep"));
    profile.retain(|sample| sample.counts()[Column::InuseObjects].value > 0.0);
    let outlines = profile.samples().map(|sample| {
        let labels = sample.labels().map(|(key, value)| format!("{key}={value}"));
        let frames = sample.frames().rev().filter_map(|frame| {
            let name = frame.name();
            if NAMED_FRAMES.contains(&frame.address) {
                return Some(name.into_owned());
            }
            let last = name.split("::<").next()?.rsplit("::").next()?;
            last.starts_with("at_").then(|| last.to_owned())
        });
        labels.chain(frames).collect::<Vec<_>>().join(";")
    });
    let mut outlines: Vec<_> = outlines.collect();
    outlines.sort();
    outlines.dedup();
    outlines
}

pub fn outlines() -> Vec<String> {
    outlines_of(&jemalloc_prof::profile().unwrap())
}

/// Runs `work` under `depth` native frames.
#[inline(never)]
pub fn deep(depth: usize, work: &dyn Fn()) {
    match depth {
        0 => work(),
        _ => deep(depth - 1, work),
    }
    black_box(());
}

/// Runs `work` while three other threads allocate, grow and free.
pub fn under_load(work: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let stopped = AtomicBool::new(false);
    thread::scope(|threads| {
        let _stop = Stop(&stopped);
        for _ in 0..3 {
            threads.spawn(|| {
                while !stopped.load(Ordering::Relaxed) {
                    black_box(Vec::<u8>::with_capacity(100)).reserve(5000);
                    thread::yield_now();
                }
            });
        }
        work();
    });
}

#[track_caller]
pub fn wait_until(mut done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !done() {
        assert!(started.elapsed().as_secs() < 120, "it never happened");
        thread::sleep(Duration::from_micros(200));
    }
}

/// jemalloc, but it aborts if it is re-entered: the safe hooks must never call the global allocator.
pub struct NotReentrant;

fn alone<R>(call: impl FnOnce() -> R) -> R {
    thread_local!(static INSIDE: Cell<bool> = const { Cell::new(false) });
    if INSIDE.replace(true) {
        std::process::abort();
    }
    let result = call();
    INSIDE.set(false);
    result
}

// SAFETY: it passes each call on.
unsafe impl GlobalAlloc for NotReentrant {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        alone(|| unsafe { Jemalloc.alloc(layout) })
    }

    unsafe fn dealloc(&self, ptr: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        alone(|| unsafe { Jemalloc.dealloc(ptr, layout) });
    }

    unsafe fn realloc(&self, ptr: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        alone(|| unsafe { Jemalloc.realloc(ptr, layout, size) })
    }
}
