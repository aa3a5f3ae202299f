//! The requests of the soak, and the threads, forks and plugins that some of them run in.

use std::collections::{HashSet, VecDeque};
use std::hint::black_box;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::{ptr, thread};

use fastrand::Rng;
use jemalloc_prof::{Churn, Frame, Label};

use crate::process::{in_child, through_plugin};
use crate::watchdog;

pub static REQUESTS: AtomicU64 = AtomicU64::new(0);
/// What the requests' blocks add up to. Their sizes are size classes.
pub static ALLOCATED: AtomicU64 = AtomicU64::new(0);

pub const LEAK_BYTES: usize = 256 << 20;

/// One request in each so many runs in these.
const THREAD: u64 = 101;
const PLUGIN: u64 = 37;
const FORK: u64 = 5003;

/// Each thread sees to it that the plugin is loaded at so many addresses, which fills their table.
const PLACES: usize = 2500;

/// How many blocks each thread holds.
const HELD: usize = 500;

/// Allocates at the end of a chain of calls that spells the number.
#[inline(never)]
fn descend(number: u64, size: usize) -> Vec<u8> {
    #[inline(never)]
    fn turn<const DIGIT: u64>(rest: u64, size: usize) -> Vec<u8> {
        black_box((descend(rest, size), DIGIT)).0
    }
    let turns = [turn::<0>, turn::<1>, turn::<2>, turn::<3>];
    match number {
        0 => black_box(Vec::with_capacity(size)),
        _ => turns[number as usize % 4](number / 4, size),
    }
}

fn request(id: u64) -> Vec<u8> {
    // One is sampled in a slot, and the other in place.
    let size = [12 << 10, 32 << 10][id as usize % 2];
    ALLOCATED.fetch_add(size as u64, SeqCst);
    let tenant = Label::new("tenant", ["acme", "globex", "initech"][id as usize % 3]);
    let label = Label::new("request_id", &id.to_string());
    let route = Frame::new(&format!("GET /user/{id}"));
    tenant.scope(|| label.scope(|| route.scope(|| descend(id, size))))
}

/// Runs `work` with some pages taken, so that what it loads lands at a new address.
fn elsewhere<R>(rng: &mut Rng, work: impl FnOnce() -> R) -> R {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // The kernel may align a library to 2 MiB.
    let size = rng.usize(1..1 << 15) << 21;
    // SAFETY: the mapping is new, nothing uses it, and it is unmapped once.
    unsafe {
        let pages = libc::mmap(ptr::null_mut(), size, libc::PROT_NONE, flags, -1, 0);
        assert_ne!(pages, libc::MAP_FAILED);
        let result = work();
        libc::munmap(pages, size);
        result
    }
}

/// Takes a page for good. While the address space has a hole that the plugin fits, it lands there each time.
fn plug(address: usize) {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
    let page = ptr::without_provenance_mut(address & !0xfff);
    // SAFETY: the call replaces nothing, and fails if the page is in use.
    unsafe { libc::mmap(page, 1, libc::PROT_NONE, flags, -1, 0) };
}

pub fn serve(slot: usize, mut rng: Rng, churn: &Mutex<Churn>, is_over: &AtomicBool) {
    let mut held = VecDeque::with_capacity(HELD + 1);
    let mut places = HashSet::with_capacity(PLACES);
    while !is_over.load(SeqCst) {
        watchdog::doing(slot, "a request");
        let id = REQUESTS.fetch_add(1, SeqCst) + 1;
        let mut work = || held.push_front(request(id));
        if id.is_multiple_of(THREAD) {
            thread::scope(|scope| scope.spawn(work).join().unwrap());
        } else if id.is_multiple_of(PLUGIN) {
            let place = elsewhere(&mut rng, || through_plugin("large", &mut work));
            if places.len() < PLACES && !places.insert(place) && id.is_multiple_of(8) {
                plug(place);
            }
        } else {
            work();
        }
        held.truncate(HELD);
        if id.is_multiple_of(FORK) {
            in_child("a request", || {
                held.push_front(request(u64::MAX - id));
                assert!(jemalloc_prof::status().samples > 0);
            });
        }
        if id.is_multiple_of(256) {
            churn.lock().unwrap().update().unwrap();
        }
    }
    watchdog::idle(slot);
}

#[inline(never)]
fn leak() {
    const BLOCK: usize = 64 << 10;
    for _ in 0..LEAK_BYTES / BLOCK {
        black_box(Vec::<u8>::with_capacity(BLOCK).leak());
    }
}

/// Leaks under a label, a frame, a library and a stack that are all new.
pub fn newcomer() {
    let (tenant, route) = (Label::new("tenant", "newcomer"), Frame::new("POST /upload"));
    tenant.scope(|| route.scope(|| through_plugin("narrow", &mut leak)));
}

pub fn counts() -> String {
    let all = REQUESTS.load(SeqCst);
    let (threads, forks, loads) = (
        all / THREAD,
        all / FORK,
        all / PLUGIN - all / PLUGIN / THREAD,
    );
    format!("{all} requests, {threads} threads, {forks} forks, {loads} library loads")
}
