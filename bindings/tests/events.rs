//! Samples and frees as events, through the bounded queue.

mod common;
mod frames_common;

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::c_void;
use std::hint::black_box;
use std::thread;
use std::time::Duration;

use common::{MIB, forked, isolated};
use frames_common::{ALL, NotReentrant, keep, under_load};
use jemalloc_prof::EventKind::{Alloc, Free};
use jemalloc_prof::{Events, Frame, Label, set_thread_sampling};

#[global_allocator]
static ALLOC: NotReentrant = NotReentrant;

fn churn(size: usize, times: usize) {
    for _ in 0..times {
        drop(black_box(Vec::<u8>::with_capacity(size)));
    }
}

/// Takes all events, and counts those of objects of one size.
fn count(events: &mut Events, size: usize) -> usize {
    std::iter::from_fn(|| events.try_recv().map(|event| event.size()))
        .filter(|&seen| seen == size)
        .count()
}

#[test]
fn an_event_has_its_size_weight_and_stack() {
    isolated(ALL, || {
        let mut events = Events::subscribe(MIB).unwrap();
        Label::new("tenant", "a").scope(|| Frame::new("job").scope(keep));
        set_thread_sampling(false).unwrap();
        let event = events.try_recv().unwrap();
        assert_eq!(
            (event.kind(), event.size(), event.weight()),
            (Alloc, 8, 1.0)
        );
        let names = jemalloc_prof::resolve(event.stack()).unwrap();
        let at = |end: &str| {
            let is_it = |name: &Option<String>| name.as_ref().is_some_and(|n| n.ends_with(end));
            names.iter().position(is_it).expect(end)
        };
        assert!(at("::keep") < at("job") && at("tenant=a") == names.len() - 1);
    });
}

#[test]
fn a_realloc_in_place_gives_events_that_pair_up() {
    isolated(ALL, || {
        let mut events = Events::subscribe(MIB).unwrap();
        let mut buffer = black_box(Vec::<u8>::with_capacity(MIB - 2));
        let address = buffer.as_ptr().addr();
        buffer.reserve_exact(MIB - 1);
        drop(black_box(buffer));

        set_thread_sampling(false).unwrap();
        let (mut seen, mut ids) = (Vec::new(), Vec::new());
        while let Some(event) = events.try_recv() {
            if event.usable_size() == MIB {
                assert_eq!(event.address(), address);
                seen.push((event.kind(), MIB - event.size()));
                ids.push((event.id(), event.stack().to_vec()));
            }
        }
        assert_eq!(seen, [(Alloc, 2), (Free, 2), (Alloc, 1), (Free, 1)]);
        assert!(ids[0] == ids[1] && ids[2] == ids[3] && ids[0].0 != ids[2].0);
    });
}

#[test]
fn events_of_many_threads_pair_up_in_order() {
    isolated(ALL, || {
        set_thread_sampling(false).unwrap();
        let mut events = Events::subscribe(256 * MIB).unwrap();
        let (send, receive) = std::sync::mpsc::sync_channel(8);
        let makers = [(); 3].map(|()| {
            let send = send.clone();
            thread::spawn(move || (0..500).for_each(|_| send.send(vec![1u8; 777]).unwrap()))
        });
        let freer = thread::spawn(move || receive.iter().take(1500).count());

        let (mut live, mut freed) = (HashMap::new(), 0);
        while freed < 1500 {
            let event = events.recv_timeout(Duration::from_secs(120)).unwrap();
            let facts = (event.address(), event.thread(), event.time() - event.age());
            match (event.size(), event.kind()) {
                (777, Alloc) => assert_eq!(live.insert(event.id(), facts), None),
                (777, _) => {
                    assert_eq!(live.remove(&event.id()), Some(facts));
                    freed += 1;
                }
                _ => {}
            }
        }
        makers.into_iter().for_each(|maker| maker.join().unwrap());
        assert_eq!((freer.join().unwrap(), events.dropped()), (1500, 0));
    });
}

#[test]
fn weights_add_up_to_what_was_allocated() {
    isolated("lg_prof_sample:16", || {
        let mut events = Events::subscribe(64 * MIB).unwrap();
        churn(1024, 200_000);
        let mut objects = 0.0;
        while let Some(event) = events.try_recv() {
            if (event.kind(), event.size()) == (Alloc, 1024) {
                objects += event.weight();
            }
        }
        // About 3,100 samples, so this is six standard errors.
        assert!((objects / 200_000.0 - 1.0f64).abs() < 0.11, "{objects}");
    });
}

#[test]
fn a_full_queue_counts_what_it_drops_and_recovers() {
    isolated(ALL, || {
        let mut small = Events::subscribe(4096).unwrap();
        let mut large = Events::subscribe(16 * MIB).unwrap();
        churn(777, 100);
        let kept = count(&mut small, 777);
        assert!((1..4096 / 100).contains(&kept), "{kept}");
        assert_eq!(kept as u64 + small.dropped(), 200);
        assert_eq!((count(&mut large, 777), large.dropped()), (200, 0));
        churn(778, 1);
        assert_eq!(count(&mut small, 778), 2);
    });
}

#[test]
fn a_new_subscriber_starts_afresh() {
    isolated(ALL, || {
        under_load(|| {
            for _ in 0..50 {
                let full = Events::subscribe(1000).unwrap();
                churn(777, 5);
                assert!(full.dropped() > 0);
                drop(full);
                let mut events = Events::subscribe(1024 * MIB).unwrap();
                churn(778, 1);
                let mut next = || events.try_recv().map(|event| event.size());
                let ours = std::iter::from_fn(&mut next).find(|size| (777..=778).contains(size));
                assert_eq!(ours, Some(778));
            }
        });
    });
}

// On musl, Rust's destructors run after jemalloc's, and what they allocate is not sampled.
#[cfg(not(target_env = "musl"))]
#[test]
fn frees_arrive_from_threads_that_are_ending() {
    isolated(ALL, || {
        struct Last(Vec<u8>);
        impl Drop for Last {
            fn drop(&mut self) {
                churn(self.0.len() + 1, 1);
            }
        }
        thread_local!(static LAST: RefCell<Option<Last>> = const { RefCell::new(None) });

        /// This runs after jemalloc has torn down its own state for the thread.
        unsafe extern "C" fn free_late(object: *mut c_void) {
            // SAFETY: it is the box that the thread stored.
            drop(unsafe { Box::from_raw(object.cast::<[u8; 779]>()) });
            Frame::new("late").scope(|| churn(100, 1));
        }

        let mut key = 0;
        // SAFETY: the key is made before it is used.
        unsafe { libc::pthread_key_create(&mut key, Some(free_late)) };
        let mut queues = [(); 3].map(|()| Events::subscribe(MIB).unwrap());
        let end = move || {
            LAST.set(Some(Last(vec![1; 777])));
            // SAFETY: the key's destructor takes this type.
            unsafe { libc::pthread_setspecific(key, Box::into_raw(Box::new([1u8; 779])).cast()) };
        };
        thread::spawn(end).join().unwrap();
        for (events, size) in queues.iter_mut().zip(777..) {
            assert_eq!(count(events, size), 2, "{size}");
        }
    });
}

#[test]
fn a_forked_child_gets_its_own_events() {
    isolated(ALL, || {
        let _busy = Events::subscribe(MIB).unwrap();
        under_load(|| {
            for _ in 0..20 {
                assert!(forked(|| {
                    let mut events = Events::subscribe(MIB).unwrap();
                    Frame::new("child").scope(|| churn(777, 3));
                    assert_eq!(count(&mut events, 777), 6);
                }));
            }
        });
    });
}
