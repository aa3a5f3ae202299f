//! What our threads and calls must not do to the program around them.

#![cfg(all(feature = "http", target_os = "linux"))]

mod common;
mod wire;

use std::hint::black_box;
use std::io::{Read, Write};
use std::mem::MaybeUninit;
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;
use std::{fs, ptr, thread};

use common::{MIB, finish, forked, is_child, isolated, rerun};
use jemalloc_prof::hooks::{SAMPLES, SampleHook};
use jemalloc_prof::http::Routes;
use jemalloc_prof::watch::Watcher;
use jemalloc_prof::{Churn, DumpHook, Error, Event, Leaks, Names, Profile, serve};
use wire::{connect, eventually, get, send};

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

/// The name of each thread, and the signals that it blocks.
fn masks() -> Vec<(String, u64)> {
    let mask = |task: fs::DirEntry| {
        let status = fs::read_to_string(task.path().join("status")).ok()?;
        let field = |key| status.lines().find_map(|line| line.strip_prefix(key));
        let blocked = u64::from_str_radix(field("SigBlk:")?.trim(), 16).unwrap();
        Some((field("Name:")?.trim().to_owned(), blocked))
    };
    let tasks = fs::read_dir("/proc/self/task").unwrap();
    tasks.flatten().filter_map(mask).collect()
}

#[test]
fn a_signal_that_the_program_blocks_later_waits_for_it() {
    // The forked child has no thread but this one and ours.
    let test = || {
        let before = masks().remove(0);
        let node = serve("127.0.0.1:0").unwrap().local_addr();
        DumpHook::new().install(|_| {}).unwrap();
        let watcher = Watcher::new().at_bytes(u64::MAX).to_callback(|_| {});
        watcher.start().unwrap();
        let _window = send(node, "GET /debug/pprof/churn?seconds=600", "", "");
        let runs = |name| masks().iter().any(|thread| thread.0 == name);
        let names = [
            "jemalloc-http",
            "jemalloc-worker",
            "jemalloc-dumps",
            "jemalloc-watch",
        ];
        eventually(|| names.into_iter().all(runs));
        assert_eq!(masks()[0], before);

        // SAFETY: the set is filled before it is read, and the signal goes to this process.
        unsafe {
            let (mut set, mut signal) = (MaybeUninit::uninit(), 0);
            libc::sigemptyset(set.as_mut_ptr());
            libc::sigaddset(set.as_mut_ptr(), libc::SIGTERM);
            libc::pthread_sigmask(libc::SIG_BLOCK, set.as_ptr(), ptr::null_mut());
            libc::kill(libc::getpid(), libc::SIGTERM);
            get(node, "heap").profile();
            libc::sigwait(set.as_ptr(), &mut signal);
            assert_eq!(signal, libc::SIGTERM);
        }
    };
    isolated("", || assert!(forked(test)));
}

#[test]
fn a_daemon_holds_no_dead_socket_and_can_serve_where_its_parent_did() {
    isolated("", || {
        let (mut results, mut daemon) = UnixStream::pair().unwrap();
        assert!(forked(move || {
            let node = serve("127.0.0.1:0").unwrap().local_addr();
            let mut client = connect(node);
            // Connections are accepted in order, so the first one has been by now.
            get(node, "status").is(200, "");
            // SAFETY: the parent ends at once.
            if unsafe { libc::fork() } == 0 {
                assert_eq!(client.read(&mut [0]).unwrap(), 0);
                eventually(|| TcpListener::bind(node).is_ok());
                serve(node).unwrap();
                get(node, "heap").profile();
                daemon.write_all(b"served").unwrap();
            }
        }));
        let mut result = String::new();
        results.read_to_string(&mut result).unwrap();
        assert_eq!(result, "served");
    });
}

#[test]
fn a_child_serves_the_routes_that_it_inherited() {
    isolated("", || {
        let routes = Routes::new();
        let start = || routes.clone().serve("127.0.0.1:0").unwrap().local_addr();
        let (node, done) = (start(), AtomicBool::new(false));
        thread::scope(|scope| {
            // The forks then fall at every point of a request.
            scope.spawn(|| {
                while !done.load(SeqCst) {
                    get(node, "status").is(200, "");
                }
            });
            let all_served = (0..20).all(|_| forked(|| drop(get(start(), "status").is(200, ""))));
            done.store(true, SeqCst);
            assert!(all_served);
        });
    });
}

#[test]
fn a_workers_handle_does_nothing_in_a_child() {
    isolated("", || {
        let watcher = Watcher::new().at_bytes(1).to_callback(|_| {});
        let mut worker = watcher.start().ok();
        eventually(|| worker.as_ref().unwrap().delivered() == 1);
        assert!(forked(|| worker.take().unwrap().stop()));
        worker.unwrap().stop();
    });
}

struct Hook(fn());

// SAFETY: the functions below keep the contract, or panic on purpose.
unsafe impl SampleHook for Hook {
    fn event(&self, _: &Event<'_>) {
        self.0();
    }
}

#[test]
fn a_hook_that_panics_while_a_backtrace_is_captured_aborts_with_its_message() {
    if is_child() {
        static ARMED: AtomicBool = AtomicBool::new(false);
        // SAFETY: it only keeps the abort from leaving a core file.
        unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0) };
        let hook = &Hook(|| assert!(!ARMED.load(SeqCst), "on purpose"));
        SAMPLES.push(hook).unwrap();
        ARMED.store(true, SeqCst);
        // It allocates with std's backtrace lock held.
        drop(black_box(std::backtrace::Backtrace::force_capture()));
        std::process::exit(0);
    }
    let output = finish(&mut rerun("lg_prof_sample:0"));
    assert_eq!(output.status.signal(), Some(libc::SIGABRT), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains("on purpose"));
}

#[test]
fn naming_and_resetting_the_peak_are_refused_inside_a_hook() {
    static REFUSALS: AtomicU32 = AtomicU32::new(0);
    fn try_both() {
        let named = jemalloc_prof::symbolize(&mut Profile::default(), Names::Functions);
        for result in [named, jemalloc_prof::reset_peak()] {
            assert!(matches!(result, Err(Error::InsideHook)));
            REFUSALS.fetch_add(1, SeqCst);
        }
    }
    isolated("", || {
        SAMPLES.push(&Hook(try_both)).unwrap();
        black_box(Vec::<u8>::with_capacity(64 * MIB));
        assert!(REFUSALS.load(SeqCst) >= 2);
    });
}

#[test]
fn every_view_works_on_a_small_stack() {
    isolated("", || {
        let _held = black_box(Vec::<u8>::with_capacity(64 * MIB));
        let work = || {
            jemalloc_prof::dump().unwrap();
            jemalloc_prof::peak().unwrap();
            Leaks::new().profile().unwrap();
            Churn::measure(Duration::from_millis(1)).unwrap();
            jemalloc_prof::pprof().unwrap()
        };
        for kib in (32..=128).step_by(16) {
            let small = thread::Builder::new().stack_size(kib << 10).spawn(work);
            let profile = Profile::parse(&small.unwrap().join().unwrap()).unwrap();
            let held = common::under(&profile, "small_stack", jemalloc_prof::Column::InuseSpace);
            common::assert_estimates(held, 64 * MIB);
        }
    });
}
