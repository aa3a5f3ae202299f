//! A process whose allocation fails leaves a profile, and then aborts as it would have.

#![cfg(target_os = "linux")]

mod common;

use std::hint::black_box;
use std::os::unix::process::ExitStatusExt;
use std::sync::{Barrier, Mutex, mpsc};
use std::time::Duration;
use std::{fs, thread};

use common::{MIB, finish, forked, is_child, isolated, rerun, scratch, with_address_space};
use jemalloc_prof::Column::InuseSpace;
use jemalloc_prof::watch::Watcher;
use jemalloc_prof::{Key, Label, Profile};

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

#[inline(never)]
fn leak(size: usize, times: usize) {
    for _ in 0..times {
        black_box(Vec::<u8>::with_capacity(size).leak());
    }
}

/// Four threads leak until they abort. `limit` runs what it is given with little memory.
fn dies_and_leaves_a_profile(limit: fn(&dyn Fn())) {
    if is_child() {
        let watcher = Watcher::new().at_failed_allocation(64 * MIB);
        let watcher = watcher.poll_every(Duration::MAX);
        watcher.to_directory(".", MIB as u64).start().unwrap();
        let (start, tenant) = (&Barrier::new(5), Label::new("tenant", "acme"));
        return thread::scope(|threads| {
            for size in [64, 4000, 100_000, 3 * MIB] {
                threads.spawn(move || {
                    tenant.scope(|| leak(size, 10));
                    start.wait();
                    start.wait();
                    tenant.scope(|| leak(size, usize::MAX));
                });
            }
            start.wait();
            limit(&|| {
                start.wait();
                thread::sleep(Duration::from_secs(200));
            });
        });
    }
    let directory = scratch();
    let output = finish(rerun("lg_prof_sample:16").current_dir(&directory));
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.signal(), Some(libc::SIGABRT), "{said}");
    assert!(said.contains("memory allocation of"), "{said}");
    let mut files = fs::read_dir(directory)
        .unwrap()
        .map(|it| it.unwrap().path());
    let capture = files.find(|path| path.extension().is_some_and(|end| end == "gz"));
    let profile = Profile::parse(&fs::read(capture.expect(&said)).unwrap()).unwrap();
    let top = profile.top(InuseSpace, &[Key::Label("tenant".into()), Key::Function]);
    let expected = ["acme", "failed_allocation::leak"];
    assert_eq!(top[0].keys, expected.map(|key| Some(key.to_owned())));
    assert!(profile.info().notes.concat().contains("bytes has failed"));
}

#[test]
fn under_a_limit_on_address_space() {
    dies_and_leaves_a_profile(|work| with_address_space(200 * MIB, work));
}

/// Unlike the first, this limit cannot be met by giving memory back: every new mapping is refused.
#[test]
fn when_mmap_is_refused() {
    dies_and_leaves_a_profile(|work| {
        let nothing = libc::rlimit {
            rlim_cur: 0,
            rlim_max: 0,
        };
        // SAFETY: the structure is valid.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &nothing) }, 0);
        work();
    });
}

fn fail() {
    assert!(black_box(Vec::<u8>::new().try_reserve(1 << 60)).is_err());
}

#[test]
fn failures_that_are_handled_cost_one_capture_and_the_program_goes_on() {
    isolated("", || {
        let watcher = Watcher::new().at_failed_allocation(64 * MIB);
        let watcher = watcher.min_gap(Duration::MAX).to_callback(|_| fail());
        let worker = watcher.start().unwrap();
        assert!(forked(fail) && worker.delivered() == 0);
        (0..100).for_each(|_| fail());
        assert_eq!((worker.delivered(), worker.failures()), (1, 0));
        worker.stop();
        fail();
    });
}

#[test]
fn a_callback_that_needs_the_failing_threads_lock_only_delays_it() {
    static LOCK: Mutex<()> = Mutex::new(());
    isolated("", || {
        let (sender, captures) = mpsc::channel();
        let callback = move |_: &_| sender.send(LOCK.lock().is_ok()).unwrap();
        let watcher = Watcher::new().at_failed_allocation(64 * MIB);
        watcher.to_callback(callback).start().unwrap();
        let held = LOCK.lock();
        (0..100).for_each(|_| fail());
        drop(held);
        assert_eq!(captures.recv(), Ok(true));
    });
}

#[test]
fn a_reserve_that_is_too_small_is_reported() {
    isolated("", || {
        let watcher = Watcher::new().at_failed_allocation(0).to_callback(|_| ());
        let worker = watcher.start().unwrap();
        let _heap: Vec<_> = (0..20_000).map(|_| Vec::<u8>::with_capacity(MIB)).collect();
        with_address_space(0, fail);
        let is_reported = |error: String| error.contains("give `at_failed_allocation` more");
        assert!(worker.last_error().is_some_and(is_reported), "{worker:?}");
    });
}
