//! jemalloc's automatic dumps, as bytes for a closure.

mod common;
mod frames_common;

use std::ffi::{c_char, c_int, c_void};
use std::hint::black_box;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Barrier, Mutex, OnceLock};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, ptr, thread};

use common::{MIB, forked, is_child, isolated, passes, rerun, scratch};
use frames_common::{ALL, NotReentrant, keep, outlines_of, under_load, wait_until};
use jemalloc_prof::DumpCause::{self, HighWater, Interval};
use jemalloc_prof::hooks::{BACKTRACE, Backtrace, BacktraceHook};
use jemalloc_prof::{Column, Dump, DumpHook, Frame, InstalledDumpHook, Label, Profile};
use jemalloc_sys_fork::{je_prof_dump_hook_t, mallctl};

#[global_allocator]
static ALLOC: NotReentrant = NotReentrant;

const PATIENCE: Duration = Duration::from_secs(120);

fn churn(mebibytes: usize) {
    for _ in 0..mebibytes {
        drop(black_box(Vec::<u8>::with_capacity(MIB)));
    }
}

fn keep_distinct_stacks(count: usize) {
    (0..count).for_each(|n| Frame::new(&n.to_string()).scope(keep));
}

/// Installs a hook that sends what `take` makes of each dump. The channel closes with the hook.
fn install<T: Send + 'static>(
    hook: DumpHook,
    take: impl Fn(&Dump) -> T + Send + 'static,
) -> (InstalledDumpHook, Receiver<T>) {
    let (send, receive) = channel();
    let installed = hook.install(move |dump| _ = send.send(take(dump)));
    (installed.unwrap(), receive)
}

fn rest<T>((hook, dumps): (InstalledDumpHook, Receiver<T>)) -> Vec<T> {
    hook.remove().unwrap();
    dumps.iter().collect()
}

/// Runs `test` in an empty folder, and returns what it printed and how many files it left.
fn in_folder(options: &str, test: impl FnOnce()) -> Option<(String, usize)> {
    if is_child() {
        test();
        return None;
    }
    let dir = scratch();
    let output = passes(rerun(options).current_dir(&dir));
    let printed = String::from_utf8(output.stderr).unwrap();
    Some((printed, fs::read_dir(dir).unwrap().count()))
}

#[test]
fn a_large_dump_arrives_whole_and_has_names() {
    for options in [ALL, "lg_prof_sample:0,prof_accum:true"] {
        isolated(options, || {
            Label::new("k", "v").scope(|| keep_distinct_stacks(400));
            let started = SystemTime::now();
            let (_, dumps) = install(DumpHook::new().every(64 * MIB), move |dump| {
                assert!(dump.cause() == Interval && dump.time() >= started);
                (dump.bytes().to_vec(), dump.profile().unwrap())
            });
            churn(64);
            let (text, mut profile) = dumps.recv_timeout(PATIENCE).unwrap();
            assert!(text.len() > 64 << 10 && Profile::parse(&text).is_ok());
            let outlines = outlines_of(&profile);
            assert_eq!((outlines.len(), outlines[0].as_str()), (400, "k=v;0"));
            profile.focus(|name| name.ends_with("::keep"));
            // The text holds only rounded numbers; the records are exact.
            assert_eq!(profile.total()[Column::InuseSpace].value, 400.0 * 8.0);
            let totals = &Profile::parse(&text).unwrap().info().totals.clone();
            assert!(!totals.is_empty() && *totals == profile.info().totals);
        });
        if is_child() {
            break;
        }
    }
}

#[test]
fn dumps_do_not_count_towards_the_next() {
    isolated(ALL, || {
        keep_distinct_stacks(400);
        let hook = install(DumpHook::new().every(2 * MIB), |dump| dump.bytes().len());
        let installed = hook.0;
        churn(80);
        let sizes = rest(hook);
        let due = sizes.len() as u64 + installed.dropped();
        assert!((40..=41).contains(&due), "{due}");
        assert!(sizes[0] * 40 > 4 * MIB);
    });
}

#[test]
fn the_closures_own_allocations_set_off_no_dump() {
    isolated("lg_prof_sample:0,lg_prof_interval:27", || {
        let hook = install(DumpHook::new().every(16 * MIB), |_| churn(160));
        churn(16);
        hook.1.recv_timeout(PATIENCE).unwrap();
        assert_eq!(rest(hook).len(), 0);
    });
}

#[test]
fn jemallocs_own_options_go_to_the_hook_and_then_to_files_again() {
    let left = in_folder("lg_prof_sample:0,lg_prof_interval:26", || {
        let hook = install(DumpHook::new(), Dump::cause);
        churn(128);
        assert_eq!(rest(hook), [Interval; 2]);
        assert_eq!(fs::read_dir(".").unwrap().count(), 0);
        churn(64);
    });
    assert!(left.is_none_or(|(_, files)| files == 1));
}

/// Keeps stacks, and so dumps, short.
struct NamesOnly;

// SAFETY: it does nothing.
unsafe impl BacktraceHook for NamesOnly {
    fn backtrace(&self, _: &mut Backtrace<'_>) {}
}

/// Stock jemalloc hangs here: its tables grow under a lock, which sets off a dump.
#[test]
fn high_water_dumps_survive_many_new_stacks() {
    let left = in_folder(ALL, || {
        BACKTRACE.push(&NamesOnly).unwrap();
        let started = Instant::now();
        let hook = install(
            DumpHook::new().on_high_water().queue_bytes(MIB),
            Dump::cause,
        );
        keep_distinct_stacks(3000);
        let (dropped, causes) = (hook.0.dropped(), rest(hook));
        // The heap has grown in hundreds of steps.
        let most = started.elapsed().as_millis() / 100 + 2;
        assert!(causes.len() as u128 + u128::from(dropped) <= most);
        assert!(!causes.is_empty() && causes.iter().all(|&cause| cause == HighWater));
        black_box(Vec::<u8>::with_capacity(64 * MIB).leak());
    });
    assert!(left.is_none_or(|(_, files)| files == 0));
}

#[test]
fn the_closure_may_lock_dump_reset_and_fork() {
    static LOCK: Mutex<()> = Mutex::new(());
    isolated(ALL, || {
        let hook = install(DumpHook::new().every(64 * MIB), |_| {
            let _held = LOCK.lock().unwrap();
            jemalloc_prof::dump().is_ok()
                && jemalloc_prof::reset().is_ok()
                && forked(|| _ = jemalloc_prof::dump().unwrap())
        });
        // The dump falls due inside an allocation, under the lock that the closure wants.
        let held = LOCK.lock().unwrap();
        churn(64);
        drop(held);
        assert_eq!(rest(hook), [true]);
    });
}

#[test]
fn a_full_queue_counts_what_it_drops() {
    static GATE: Mutex<()> = Mutex::new(());
    isolated(ALL, || {
        keep_distinct_stacks(100);
        let capacity = 4 * jemalloc_prof::dump().unwrap().len();
        let closed = GATE.lock().unwrap();
        let options = DumpHook::new().every(16 * MIB).queue_bytes(capacity);
        let (hook, dumps) = install(options, |dump| GATE.lock().map(|_| dump.bytes().len()).ok());
        churn(16 * 10);
        wait_until(|| hook.dropped() >= 6);
        drop(closed);
        assert_eq!(rest((hook, dumps)).len() as u64 + hook.dropped(), 10);
        let limit = &jemalloc_prof::status().limits[0];
        assert_eq!((limit.name, limit.count), ("dumps", hook.dropped()));
    });
}

#[test]
#[cfg(target_os = "linux")]
fn the_records_of_waiting_dumps_count_and_are_given_back() {
    static GATE: Mutex<()> = Mutex::new(());
    isolated(ALL, || {
        let hook = install(DumpHook::new().every(MIB).queue_bytes(MIB), |_| {
            drop(GATE.lock())
        });
        churn(16);
        let before = common::address_space();
        for _ in 0..20 {
            let closed = GATE.lock().unwrap();
            let dropped = hook.0.dropped();
            churn(100);
            wait_until(|| hook.0.dropped() > dropped + 50);
            drop(closed);
        }
        // Each dump's records take some 50 KiB.
        assert!(common::address_space() < before + 16 * MIB);
        assert!(hook.0.dropped() > 0 && !rest(hook).is_empty());
    });
}

/// Whoever makes a dump touches new pages for all of its text.
#[test]
#[cfg(target_os = "linux")]
fn the_thread_that_sets_off_a_dump_does_not_make_it() {
    isolated(ALL, || {
        let faults = || {
            // SAFETY: the structure is all integers, and the call only fills it.
            unsafe {
                let mut usage: libc::rusage = std::mem::zeroed();
                libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
                usage.ru_minflt as usize
            }
        };
        keep_distinct_stacks(20_000);
        churn(64);
        let hook = install(DumpHook::new().every(64 * MIB), |dump| dump.bytes().len());
        let before = faults();
        churn(64);
        let touched = (faults() - before) * 4096;
        assert!(touched < rest(hook)[0] / 4, "{touched}");
    });
}

#[test]
fn a_panic_loses_only_that_dump() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    isolated(ALL, || {
        let hook = install(DumpHook::new().every(16 * MIB), |_| {
            assert_ne!(CALLS.fetch_add(1, SeqCst), 0, "on purpose");
        });
        churn(48);
        assert_eq!(rest(hook).len(), 2);
    });
}

#[test]
fn the_closure_may_replace_itself() {
    static SECOND: OnceLock<DumpCause> = OnceLock::new();
    isolated(ALL, || {
        let options = || DumpHook::new().every(16 * MIB);
        let (first, dumps) = install(options(), move |_| {
            options()
                .install(|dump| _ = SECOND.set(dump.cause()))
                .is_ok()
        });
        churn(16);
        assert_eq!(Vec::from_iter(dumps), [true]);
        // It is no longer the hook, so this leaves the second in place.
        first.remove().unwrap();
        churn(16);
        wait_until(|| SECOND.get() == Some(&Interval));
    });
}

#[test]
fn hooks_are_replaced_and_the_process_forks_under_load() {
    isolated(ALL, || {
        let options = || DumpHook::new().every(256 << 10);
        under_load(|| {
            for _ in 0..10 {
                let (inherited, dumps) = install(options(), Dump::cause);
                churn(1);
                assert_eq!(dumps.recv_timeout(PATIENCE), Ok(Interval));
                assert!(forked(|| {
                    churn(1);
                    assert!(inherited.dropped() > 0);
                    let own = install(options(), Dump::cause);
                    churn(1);
                    assert!(!rest(own).is_empty());
                }));
            }
        });
    });
}

/// A child that is forked at such a moment cannot start a thread of `std`'s.
#[test]
fn a_child_installs_a_hook_though_threads_were_starting_at_the_fork() {
    struct Slow;
    // SAFETY: it only sleeps.
    unsafe impl BacktraceHook for Slow {
        fn backtrace(&self, _: &mut Backtrace<'_>) {
            thread::sleep(Duration::from_micros(200));
        }
    }
    isolated(ALL, || {
        // The lock is held for longest when `std`'s table of threads grows.
        BACKTRACE.push(&Slow).unwrap();
        let child = || {
            let own = install(DumpHook::new().every(MIB), Dump::cause);
            churn(2);
            assert!(!rest(own).is_empty());
        };
        thread::scope(|threads| {
            let forks = threads.spawn(|| (0..100).all(|_| forked(child)));
            while !forks.is_finished() {
                let all_started = Barrier::new(40);
                thread::scope(|short| (0..40).for_each(|_| _ = short.spawn(|| all_started.wait())));
            }
            assert!(forks.join().unwrap());
        });
    });
}

fn slowly_print(dump: &Dump) {
    thread::sleep(Duration::from_millis(100));
    let profile = dump.profile().unwrap();
    eprintln!("{:?} {:?}", dump.cause(), outlines_of(&profile));
}

#[test]
fn the_exit_dump_arrives_once_and_passes_a_full_queue() {
    for options in [ALL, "lg_prof_sample:0,prof_final:true"] {
        let left = in_folder(options, || {
            let hook = DumpHook::new().at_exit().every(16 * MIB).queue_bytes(1);
            let hook = hook.install(slowly_print).unwrap();
            churn(16 * 20);
            wait_until(|| hook.dropped() > 0);
            Frame::new("last").scope(keep);
        });
        let Some((printed, files)) = left else { return };
        let (earlier, last) = printed.split_once("Exit ").unwrap();
        // Dumps of one byte's queue are too large for it, and arrive all the same.
        assert!(earlier.starts_with("Interval"), "{options}");
        assert_eq!((last, files), ("[\"last\"]\n", 0), "{options}");
    }
}

#[test]
fn an_exit_waits_for_the_dumps_of_a_removed_hook() {
    let left = in_folder(ALL, || {
        let hook = DumpHook::new().at_exit().every(64 * MIB);
        let hook = hook.install(slowly_print).unwrap();
        churn(64);
        hook.remove().unwrap();
    });
    assert!(left.is_none_or(|left| left == ("Interval []\n".into(), 0)));
}

type TextFn = unsafe extern "C" fn(*mut c_void, c_int, *const c_char, usize);

/// Sets `prof.dump_hook`, as a C program would.
fn set_c_hook(dump: TextFn) {
    let mut hook = &*Box::leak(Box::new(je_prof_dump_hook_t {
        dump: Some(dump),
        opaque: ptr::null_mut(),
    }));
    let (name, none) = (c"prof.dump_hook".as_ptr(), ptr::null_mut());
    let (new, len) = ((&raw mut hook).cast(), size_of::<usize>());
    // SAFETY: the name takes a pointer to a hook, and this one lasts for good.
    assert_eq!(unsafe { mallctl(name, none, none.cast(), new, len) }, 0);
}

#[test]
fn a_c_hook_and_the_closure_both_get_each_dump() {
    static C_DUMPS: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn count(_: *mut c_void, _: c_int, _: *const c_char, len: usize) {
        C_DUMPS.fetch_add(usize::from(len > 0), SeqCst);
    }
    isolated(ALL, || {
        Label::new("k", "v").scope(|| keep_distinct_stacks(1));
        let hook = install(DumpHook::new().every(64 * MIB), Dump::profile);
        set_c_hook(count);
        churn(64);
        let mut profile = rest(hook).remove(0).unwrap();
        assert_eq!(outlines_of(&profile), ["k=v;0"]);
        profile.focus(|name| name.ends_with("::keep"));
        assert_eq!(profile.total()[Column::InuseSpace].value, 8.0);
        assert_eq!(C_DUMPS.load(SeqCst), 1);
    });
}

#[test]
fn a_c_hook_keeps_its_interval_and_its_dumps_in_a_forked_child() {
    static C_DUMPS: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn count(_: *mut c_void, _: c_int, _: *const c_char, _: usize) {
        C_DUMPS.fetch_add(1, SeqCst);
    }
    let gets_a_dump = || {
        let before = C_DUMPS.load(SeqCst);
        churn(8);
        C_DUMPS.load(SeqCst) > before
    };
    isolated(ALL, || {
        set_c_hook(count);
        let (name, none, mut bytes) = (c"prof.dump_interval".as_ptr(), ptr::null_mut(), 4 * MIB);
        let (new, len) = ((&raw mut bytes).cast(), size_of::<usize>());
        // SAFETY: the name takes a size_t.
        assert_eq!(unsafe { mallctl(name, none, none.cast(), new, len) }, 0);

        DumpHook::new().install(|_| ()).unwrap();
        assert!(forked(|| assert!(gets_a_dump())));
        let rarely = DumpHook::new().every(1024 * MIB);
        rarely.install(|_| ()).unwrap().remove().unwrap();
        assert!(gets_a_dump());
    });
}

#[test]
fn the_exit_dump_arrives_beside_a_c_hook() {
    extern "C" fn ignore(_: *mut c_void, _: c_int, _: *const c_char, _: usize) {}
    let left = in_folder(ALL, || {
        DumpHook::new().at_exit().install(slowly_print).unwrap();
        set_c_hook(ignore);
        Frame::new("last").scope(keep);
    });
    if let Some(left) = left {
        assert_eq!(left, ("Exit [\"last\"]\n".into(), 0));
    }
}
