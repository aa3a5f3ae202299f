//! The watcher, on processes that really leak and cgroups that are made up.

mod common;
mod wire;

use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{env, fs, thread};

use common::{MIB, assert_estimates, is_child, isolated, rerun, under};
use jemalloc_prof::Column::InuseSpace;
use jemalloc_prof::watch::Watcher;
use jemalloc_prof::{Frame, Key, Label, Profile, Worker};
use wire::{PATIENCE, eventually};

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

const V2: [&str; 2] = ["memory.max", "memory.current"];
const V1: [&str; 2] = ["memory.limit_in_bytes", "memory.usage_in_bytes"];

fn scratch(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("watch-{name}"));
    let _ = fs::remove_dir_all(&path);
    fs::create_dir_all(&path).unwrap();
    path
}

/// Replaces a file in one step, as the kernel's seem to be.
fn set(directory: &Path, name: &str, value: impl ToString) {
    fs::write(directory.join("next"), value.to_string() + "\n").unwrap();
    fs::rename(directory.join("next"), directory.join(name)).unwrap();
}

/// Returns once the watcher has opened the file three more times, and so has acted on what it holds.
#[cfg(target_os = "linux")]
fn polled(file: &Path) {
    use std::{io::Read, os::fd::FromRawFd};

    let path = std::ffi::CString::new(file.as_os_str().as_encoded_bytes()).unwrap();
    // SAFETY: the descriptor is new, and the path is a C string.
    let mut events = unsafe {
        let fd = libc::inotify_init1(libc::IN_NONBLOCK | libc::IN_CLOEXEC);
        assert!(libc::inotify_add_watch(fd, path.as_ptr(), libc::IN_OPEN) >= 0);
        fs::File::from_raw_fd(fd)
    };
    (0..3).for_each(|_| eventually(|| events.read(&mut [0; 4096]).is_ok()));
}

fn cgroup(name: &str, [limit, usage]: [&str; 2]) -> PathBuf {
    let directory = scratch(name);
    set(&directory, limit, 1000);
    set(&directory, usage, 0);
    directory
}

fn quick() -> Watcher {
    let watcher = Watcher::new().min_gap(Duration::ZERO);
    watcher.poll_every(Duration::from_millis(1))
}

/// Each capture's `used` and `limit`.
fn start(watcher: Watcher) -> (Worker, impl Fn() -> (u64, u64)) {
    let (sender, captures): (_, Receiver<_>) = mpsc::channel();
    let watcher = watcher.to_callback(move |capture| {
        let _ = sender.send((capture.used(), capture.limit().unwrap_or(0)));
    });
    let next = move || captures.recv_timeout(PATIENCE).unwrap();
    (watcher.start().unwrap(), next)
}

fn captures(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap();
    let mut paths: Vec<_> = paths.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|end| end == "gz"));
    paths.sort();
    paths
}

#[inline(never)]
fn leak_a_session() {
    black_box(vec![1u8; MIB]).leak();
}

/// The child's part: it leaks 128 MiB, and then waits to be killed.
fn leak_under(watcher: Watcher) {
    let rss = jemalloc_prof::stats().unwrap().rss.unwrap();
    watcher.at_bytes(rss + 64 * MIB as u64).start().unwrap();
    for _ in 0..128 {
        Label::new("tenant", "acme").scope(leak_a_session);
        thread::sleep(Duration::from_millis(1));
    }
    thread::sleep(PATIENCE);
}

/// Starts the child with `place`, and kills it once `arrived` returns.
fn killed<T>(place: impl AsRef<std::ffi::OsStr>, arrived: impl FnOnce() -> T) -> T {
    let mut child = rerun("");
    let child = child.env("PLACE", place).stdout(Stdio::null()).spawn();
    let (mut child, found) = (child.unwrap(), arrived());
    child.kill().unwrap();
    assert_eq!(child.wait().unwrap().code(), None);
    found
}

fn assert_names_the_leak(pprof: &[u8]) {
    let profile = Profile::parse(pprof).unwrap();
    let top = profile.top(InuseSpace, &[Key::Label("tenant".into()), Key::Function]);
    let expected = ["acme", "watch::leak_a_session"].map(|key| Some(key.to_owned()));
    assert_eq!(top[0].keys, expected);
    assert!(top[0].counts[InuseSpace].value > 32.0 * MIB as f64);
    assert!(profile.info().notes.concat().contains("captured at"));
}

#[test]
fn a_directory_holds_the_leak_after_the_kill() {
    if is_child() {
        let place = env::var_os("PLACE").unwrap();
        return leak_under(Watcher::new().to_directory(place, MIB as u64));
    }
    let directory = scratch("killed");
    killed(&directory, || {
        eventually(|| !captures(&directory).is_empty());
    });
    assert_names_the_leak(&fs::read(&captures(&directory)[0]).unwrap());
}

#[cfg(feature = "push")]
#[test]
fn a_collector_holds_the_leak_after_the_kill() {
    if is_child() {
        let endpoint = jemalloc_prof::push::Endpoint::new(&env::var("PLACE").unwrap());
        return leak_under(Watcher::new().to_endpoint(endpoint.unwrap()));
    }
    let collector = wire::Collector::start();
    let url = format!("{}/captures?node=a", collector.url);
    let request = killed(url, || (collector.answer(503), collector.answer(204)).1);
    assert_eq!(request.second_word(), "/captures?node=a");
    assert!(
        request
            .header("content-disposition")
            .unwrap()
            .contains("heap-")
    );
    assert_names_the_leak(&request.body);
}

#[test]
fn memory_high_has_marks_of_its_own() {
    let directory = cgroup("high", V2);
    set(&directory, "memory.high", 500);
    let (worker, next) = start(quick().at_fraction(0.9).cgroup(&directory));
    for (used, limit) in [(460, 500), (910, 1000)] {
        set(&directory, "memory.current", used);
        assert_eq!(next(), (used, limit));
    }
    worker.stop();
}

#[cfg(target_os = "linux")]
#[test]
fn fractions_follow_either_version_of_cgroups() {
    let stats = [
        (
            V2,
            "file 999\ninactive_file 150\nactive_file 100\nslab_reclaimable 50\nslab 99",
        ),
        (
            V1,
            "active_file 1\ntotal_inactive_file 200\ntotal_active_file 100",
        ),
    ];
    for (files @ [limit, usage], stat) in stats {
        let directory = cgroup(limit, files);
        set(&directory, "memory.stat", stat);
        set(&directory, usage, 1000);
        let (worker, next) = start(quick().cgroup(&directory));
        polled(&directory.join(usage));
        set(&directory, usage, 1110);
        assert_eq!(next(), (810, 1000));
        polled(&directory.join(usage));
        set(&directory, limit, 820);
        assert_eq!(next(), (810, 820));

        set(&directory, usage, "garbled");
        eventually(|| worker.failures() > 0);
        polled(&directory.join(usage));
        assert!(worker.last_error().unwrap().contains(usage));
        assert_eq!((worker.delivered(), worker.failures()), (2, 1));
        worker.stop();
    }
}

#[test]
fn captures_keep_their_distance_and_none_is_forgotten() {
    let (directory, gap) = (cgroup("gap", V2), Duration::from_secs(1));
    let (worker, next) = start(quick().min_gap(gap).cgroup(&directory));
    let before = std::time::Instant::now();
    set(&directory, V2[1], 800);
    assert_eq!(next().0, 800);
    set(&directory, V2[1], 900);
    assert_eq!(next().0, 900);
    assert!(before.elapsed() >= gap);
    worker.stop();
}

#[test]
fn the_directory_keeps_the_newest_within_its_cap_and_nothing_else_is_touched() {
    let directory = scratch("cap");
    let old = |time: u64| directory.join(format!("heap-{time:013}-7.pb.gz"));
    let foreign = directory.join("heap-mine.pb.gz");
    for path in [old(1), old(2), foreign.clone()] {
        fs::write(path, vec![0; 3 * MIB]).unwrap();
    }
    let too_small = quick()
        .at_bytes(1)
        .to_directory(&directory, 10)
        .start()
        .unwrap();
    eventually(|| {
        too_small
            .last_error()
            .is_some_and(|it| it.contains("raise its cap"))
    });
    too_small.stop();
    let watcher = quick().at_bytes(1).to_callback(|_| panic!("on purpose"));
    let watcher = watcher.to_directory(&directory, 10);
    let worker = watcher.to_directory(&directory, 5 * MIB as u64).start();
    let worker = worker.unwrap();
    eventually(|| (worker.delivered(), worker.failures()) == (1, 2));
    let kept = captures(&directory);
    assert!(kept.len() == 3 && kept[0] == old(2) && kept[2] == foreign);
    Profile::parse(&fs::read(&kept[1]).unwrap()).unwrap();
    worker.stop();
}

#[test]
fn a_capture_keeps_the_largest_stacks_and_the_total() {
    isolated("lg_prof_sample:12", || {
        let small = |n| Frame::new(&format!("small {n}")).scope(|| Vec::with_capacity(128 << 10));
        let mut held: Vec<Vec<u8>> = (0..1500).map(small).collect();
        leak_a_session();
        held.extend((1500..3000).map(small));
        let (sender, captures) = mpsc::channel();
        let watcher = quick().at_bytes(1).to_callback(move |capture| {
            sender.send(Profile::parse(capture.pprof())).unwrap();
        });
        watcher.start().unwrap();
        let profile = captures.recv_timeout(PATIENCE).unwrap().unwrap();
        assert_eq!(profile.samples().len(), 2001);
        assert_estimates(under(&profile, "leak_a_session", InuseSpace), MIB);
        let total = profile.total()[InuseSpace].value / MIB as f64;
        assert!((376.0..380.0).contains(&total), "{total}");
        black_box(held);
    });
}

#[test]
fn what_cannot_work_fails_at_the_start() {
    let directory = cgroup("unlimited", V2);
    set(&directory, V2[0], "max");
    let v1 = cgroup("unlimited-v1", V1);
    set(&v1, V1[0], 9223372036854771712u64);
    let sink = || Watcher::new().to_callback(|_| ());
    let bytes = || Watcher::new().at_bytes(1);
    for (watcher, fix) in [
        (bytes(), "to_directory"),
        (sink().at_fraction(90.0), "such as 0.9"),
        (sink().at_fraction(f64::NAN), "such as 0.9"),
        (sink().cgroup(&directory), "at_bytes"),
        (sink().cgroup(&v1), "at_bytes"),
        (sink().cgroup(directory.join("none")), "none"),
        (bytes().to_directory(directory.join(V2[0]), 1), V2[0]),
    ] {
        let error = watcher.start().unwrap_err().to_string();
        assert!(error.contains(fix), "{error}");
    }
    set(&v1, "memory.stat", "hierarchical_memory_limit 500");
    set(&v1, V1[1], 450);
    let (worker, next) = start(quick().cgroup(&v1));
    assert_eq!(next(), (450, 500));
    worker.stop();
}

#[cfg(feature = "push")]
#[test]
fn an_endpoint_that_hangs_holds_up_nothing_else() {
    isolated("", || {
        let (directory, collector) = (cgroup("hanging", V2), wire::Collector::start());
        let endpoint = jemalloc_prof::push::Endpoint::new(&collector.url).unwrap();
        let watcher = quick().cgroup(&directory).at_fraction(0.5).at_fraction(0.9);
        let watcher = watcher
            .at_failed_allocation(64 * MIB)
            .to_endpoint(endpoint.timeout(10 * PATIENCE));
        let (worker, next) = start(watcher.to_directory(directory.join("captures"), MIB as u64));
        set(&directory, V2[1], 600);
        collector.answer_after(200, || {
            assert_eq!(next(), (600, 1000));
            set(&directory, V2[1], 950);
            assert_eq!(next(), (950, 1000));
            assert_eq!(captures(&directory.join("captures")).len(), 2);
            let failing =
                thread::spawn(|| black_box(Vec::<u8>::new().try_reserve(1 << 60)).is_err());
            let alarm = Profile::parse(&collector.answer(200).body).unwrap();
            assert!(alarm.info().notes.concat().contains("has failed") && failing.join().unwrap());
        });
        collector.answer(200);
        worker.stop();
    });
}
