//! `tikv-jemalloc-ctl`'s hook setters beside our hooks. It needs a facade, and so a project outside
//! the workspace, which `.ci/run override` makes.

use std::ffi::{c_uint, c_void};
use std::hint::black_box;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use jemalloc_prof::hooks::{BACKTRACE, Backtrace, BacktraceHook};
use jemalloc_prof::{Column, Events, Frame, Label};
use tikv_jemalloc_ctl::profiling::{self, ProfBacktraceHook};

#[global_allocator]
static ALLOC: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// An object this large is sampled all but surely.
const SIZE: usize = 64 << 20;

static ORIGINAL: OnceLock<ProfBacktraceHook> = OnceLock::new();
static BACKTRACES: AtomicUsize = AtomicUsize::new(0);
static SAMPLES: AtomicUsize = AtomicUsize::new(0);
static FREES: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" fn backtrace(frames: *mut *mut c_void, len: *mut c_uint, max: c_uint) {
    BACKTRACES.fetch_add(1, SeqCst);
    if let Some(original) = ORIGINAL.get() {
        // SAFETY: the arguments are jemalloc's.
        unsafe { original(frames, len, max) }
    }
}

extern "C" fn sample(_: *const c_void, size: usize, _: *mut *mut c_void, _: c_uint, _: usize) {
    SAMPLES.fetch_add((size == SIZE).into(), SeqCst);
}

extern "C" fn free(_: *const c_void, size: usize) {
    FREES.fetch_add((size == SIZE).into(), SeqCst);
}

struct Ours;

// SAFETY: it touches nothing but the backtrace.
unsafe impl BacktraceHook for Ours {
    fn backtrace(&self, backtrace: &mut Backtrace<'_>) {
        backtrace.walk();
        backtrace.push(Frame::new("ours"));
    }
}

/// Allocates and frees one object, and returns its folded stack.
#[inline(never)]
fn stack_of_an_object() -> String {
    let allocate = || Frame::new("own").scope(|| black_box(Vec::<u8>::with_capacity(SIZE)));
    let _object = Label::new("k", "v").scope(allocate);
    let mut profile = jemalloc_prof::profile().unwrap();
    profile.retain(|sample| sample.label("k") == Some("v"));
    profile.to_folded(Column::InuseSpace)
}

fn main() {
    let mut events = Events::subscribe(1 << 20).unwrap();
    BACKTRACE.push(&Ours).unwrap();
    // SAFETY: the hooks touch only atomics, and the hook that was there.
    unsafe {
        assert!(
            profiling::set_prof_sample_hook(Some(sample))
                .unwrap()
                .is_none()
        );
        assert!(
            profiling::set_prof_sample_free_hook(Some(free))
                .unwrap()
                .is_none()
        );
        let original = profiling::set_prof_backtrace_hook(backtrace).unwrap();
        ORIGINAL.set(original.unwrap()).unwrap();
    }
    let stack = stack_of_an_object();
    assert!(
        stack.starts_with("ours;own;") && stack.contains("::stack_of_an_object"),
        "{stack}"
    );
    assert!(BACKTRACES.load(SeqCst) > 0);

    // SAFETY: that hook does nothing.
    unsafe { profiling::set_prof_backtrace_hook(profiling::noop_prof_backtrace_hook) }.unwrap();
    assert_eq!(
        stack_of_an_object(),
        format!("ours;own;[no stack] {SIZE}\n")
    );

    assert_eq!([&SAMPLES, &FREES].map(|count| count.load(SeqCst)), [2, 2]);
    let sizes = std::iter::from_fn(|| events.try_recv().map(|event| event.size()));
    assert_eq!(sizes.filter(|&size| size == SIZE).count(), 4);
    println!("both sets of hooks ran");
}
