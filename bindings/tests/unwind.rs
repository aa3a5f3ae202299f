//! The built-in unwinder on Rust programs: each sample's stack is compared with libgcc's.
#![cfg(all(
    target_os = "linux",
    target_env = "gnu",
    target_pointer_width = "64",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]

mod common;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_int, c_uint, c_void};
use std::hint::black_box;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{panic, ptr, thread};

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

type Hook = unsafe extern "C" fn(frames: *mut usize, len: *mut c_uint, max: c_uint);

unsafe extern "C" {
    fn _Unwind_Backtrace(
        each: extern "C" fn(*mut c_void, &mut Trace) -> c_int,
        trace: &mut Trace,
    ) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
    fn qsort(base: *mut u64, len: usize, size: usize, compare: extern "C" fn(&u64, &u64) -> c_int);
}

#[repr(C)]
struct Trace {
    frames: [usize; 512],
    len: usize,
}

extern "C" fn add_frame(context: *mut c_void, trace: &mut Trace) -> c_int {
    const GO_ON: c_int = 0;
    const STOP: c_int = 5;
    // SAFETY: libgcc passed this context, for this call.
    let ip = unsafe { _Unwind_GetIP(context) };
    if ip == 0 || trace.len == trace.frames.len() {
        return STOP;
    }
    trace.frames[trace.len] = ip;
    trace.len += 1;
    GO_ON
}

static BUILTIN: OnceLock<Hook> = OnceLock::new();
static DIFFERENT: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// This thread's samples that were the same as libgcc's.
    static SAME: Cell<usize> = const { Cell::new(0) };
}

/// Whether two walks from one function agree. They start at different calls in it, ours possibly
/// a frame deeper, and ours stops at `max` frames.
fn agree(ours: &[usize], theirs: &[usize], max: usize) -> bool {
    let callers = &theirs[1..];
    let same = |rest: &[usize]| rest == callers || (ours.len() == max && callers.starts_with(rest));
    ours.len() > 2 && (same(&ours[1..]) || same(&ours[2..]))
}

unsafe extern "C" fn compare(frames: *mut usize, len: *mut c_uint, max: c_uint) {
    let mut theirs = Trace {
        frames: [0; 512],
        len: 0,
    };
    // SAFETY: the built-in hook gets jemalloc's own arguments, and writes `*len` frames.
    let ours = unsafe {
        BUILTIN.wait()(frames, len, max);
        std::slice::from_raw_parts(frames, *len as usize)
    };
    // SAFETY: the callback has the type that libgcc expects.
    unsafe { _Unwind_Backtrace(add_frame, &mut theirs) };

    if agree(ours, &theirs.frames[..theirs.len], max as usize) {
        SAME.set(SAME.get() + 1);
    } else if DIFFERENT.fetch_add(1, Relaxed) == 0 {
        eprintln!("{ours:x?}\nis not\n{:x?}", &theirs.frames[..theirs.len]);
    }
}

/// # Safety
///
/// `old` and `new` are null or point to the control's type.
unsafe fn mallctl<T>(name: &CStr, old: *mut T, new: *const T) {
    let mut len = size_of::<T>();
    let old_len = if old.is_null() {
        ptr::null_mut()
    } else {
        &raw mut len
    };
    let new_len = if new.is_null() { 0 } else { len };
    let new = new.cast_mut().cast();
    // SAFETY: by this function's contract.
    let error =
        unsafe { jemalloc_sys_fork::mallctl(name.as_ptr(), old.cast(), old_len, new, new_len) };
    assert_eq!(error, 0, "{name:?}");
}

fn start_comparing() {
    let name = c"experimental.hooks.prof_backtrace";
    let mut builtin: Option<Hook> = None;
    // SAFETY: this control gives and takes a hook.
    unsafe {
        mallctl(name, &raw mut builtin, ptr::null());
        BUILTIN.set(builtin.expect("there is always a hook")).ok();
        mallctl(name, ptr::null_mut(), &(compare as Hook));
    }
}

/// How many of this thread's samples `work` adds.
fn samples_in(work: impl FnOnce()) -> usize {
    let before = SAME.get();
    work();
    SAME.get() - before
}

/// Runs `work`, which counts its samples, with every allocation in the process sampled and compared.
fn assert_same_as_libgcc(at_least: usize, work: impl FnOnce() -> usize) {
    common::isolated("lg_prof_sample:0", || {
        start_comparing();
        let samples = work();
        assert_eq!(DIFFERENT.load(Relaxed), 0, "stacks differ from libgcc's");
        assert!(samples >= at_least, "only {samples} samples");
    });
}

fn allocate() {
    black_box(Box::new(0u64));
}

#[inline(never)]
fn at_depth(depth: usize, work: &dyn Fn()) {
    match depth {
        0 => work(),
        _ => at_depth(black_box(depth - 1), work),
    }
    black_box(depth);
}

#[test]
fn collections_and_formatting() {
    assert_same_as_libgcc(1000, || {
        samples_in(|| {
            let mut map: BTreeMap<String, Vec<String>> = BTreeMap::new();
            for i in 0..500 {
                let key = format!("{:?}", (i % 97, [f64::from(i); 2]));
                map.entry(key).or_default().push(i.to_string());
            }
            let mut keys: Vec<String> = map.clone().into_keys().collect();
            keys.sort_by_key(|key| key.chars().rev().collect::<String>());
            black_box(format!("{map:#?}{keys:?}"));
        })
    });
}

#[test]
fn stacks_of_every_depth_up_to_and_past_the_limit() {
    assert_same_as_libgcc(300, || {
        samples_in(|| (0..300).for_each(|depth| at_depth(depth, &allocate)))
    });
}

#[test]
fn large_and_realigned_frames() {
    #[repr(align(4096))]
    struct Aligned([u8; 4096]);

    assert_same_as_libgcc(1, || {
        samples_in(|| {
            let large = [0u8; 300_000];
            black_box(&large);
            at_depth(1, &|| {
                let aligned = Aligned([0; 4096]);
                black_box(&aligned.0);
                allocate();
                black_box(&aligned.0);
            });
            black_box(&large);
        })
    });
}

#[test]
fn callbacks_from_libc() {
    extern "C" fn order(a: &u64, b: &u64) -> c_int {
        allocate();
        a.cmp(b) as c_int
    }

    assert_same_as_libgcc(200, || {
        let mut numbers: Vec<u64> = (0..200).map(|n| n * 7919 % 200).collect();
        // SAFETY: the array has this many elements of this size.
        samples_in(|| unsafe {
            qsort(numbers.as_mut_ptr(), numbers.len(), size_of::<u64>(), order)
        })
    });
}

#[test]
fn thread_local_destructors() {
    static SAMPLES: AtomicUsize = AtomicUsize::new(0);
    struct Allocates;
    impl Drop for Allocates {
        fn drop(&mut self) {
            SAMPLES.fetch_add(samples_in(allocate), Relaxed);
        }
    }
    thread_local!(static LOCAL: Allocates = const { Allocates });

    assert_same_as_libgcc(1, || {
        thread::spawn(|| LOCAL.with(|_| allocate())).join().unwrap();
        SAMPLES.load(Relaxed)
    });
}

#[test]
fn tasks_on_tokio() {
    async fn nested(depth: usize) -> usize {
        tokio::task::yield_now().await;
        let inner = match depth {
            0 => tokio::task::spawn_blocking(|| samples_in(allocate))
                .await
                .unwrap(),
            _ => Box::pin(nested(depth - 1)).await,
        };
        inner + samples_in(allocate)
    }

    assert_same_as_libgcc(200, || {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads(2).build().unwrap().block_on(async {
            let tasks: Vec<_> = (0..100).map(|i| tokio::spawn(nested(i % 6))).collect();
            let mut samples = 0;
            for task in tasks {
                samples += task.await.unwrap();
            }
            samples
        })
    });
}

#[test]
fn while_threads_panic() {
    struct Allocates;
    impl Drop for Allocates {
        fn drop(&mut self) {
            allocate();
        }
    }

    fn panic_often() -> usize {
        let panic = || {
            let _in_the_landing_pad = Allocates;
            panic::resume_unwind(Box::new(0u64));
        };
        samples_in(|| {
            for round in 0..300 {
                assert!(panic::catch_unwind(|| at_depth(round % 10, &panic)).is_err());
            }
        })
    }

    assert_same_as_libgcc(3 * 600, || {
        let threads = [(); 3].map(|()| thread::spawn(panic_often));
        threads.map(|thread| thread.join().unwrap()).iter().sum()
    });
}
