//! Hooks that run inside the allocator.

mod common;
mod frames_common;

use std::ffi::{CStr, c_char, c_uint, c_void};
use std::hint::black_box;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::{mem, ptr, thread};

use common::{finish, forked, is_child, isolated, rerun, scratch};
use frames_common::{ALL, deep, keep, outlines, under_load, wait_until};
use jemalloc_prof::hooks::{BACKTRACE, Backtrace, BacktraceHook, SAMPLES, SampleHook};
use jemalloc_prof::{Column, DumpHook, Error, Event, EventKind, Events, Frame, Label, SampleRate};
use jemalloc_sys_fork as sys;

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

struct Trace(fn(&mut Backtrace<'_>));

// SAFETY: each test's function keeps the contract.
unsafe impl BacktraceHook for Trace {
    fn backtrace(&self, backtrace: &mut Backtrace<'_>) {
        self.0(backtrace);
    }
}

struct Sample(fn(&Event<'_>));

// SAFETY: each test's function keeps the contract.
unsafe impl SampleHook for Sample {
    fn event(&self, event: &Event<'_>) {
        self.0(event);
    }
}

/// Adds a frame at the root.
struct Root(&'static str);

// SAFETY: it touches nothing but the backtrace.
unsafe impl BacktraceHook for Root {
    fn backtrace(&self, backtrace: &mut Backtrace<'_>) {
        backtrace.walk();
        assert!(backtrace.push(Frame::new(self.0)));
    }
}

/// Counts the events of objects of one size.
struct Counter(usize, AtomicUsize);

impl Counter {
    const fn of(size: usize) -> Self {
        Self(size, AtomicUsize::new(0))
    }

    fn note(&self, size: usize) {
        self.1.fetch_add((size == self.0).into(), SeqCst);
    }

    fn take(&self) -> usize {
        self.1.swap(0, SeqCst)
    }
}

// SAFETY: it touches only an atomic.
unsafe impl SampleHook for Counter {
    fn event(&self, event: &Event<'_>) {
        self.note(event.size());
    }
}

fn churn(size: usize) {
    drop(black_box(Vec::<u8>::with_capacity(size)));
}

#[test]
fn backtrace_hooks_stack_and_are_replaced() {
    isolated(ALL, || {
        let step = |name| Frame::new(name).scope(keep);
        BACKTRACE.push(&Root("a")).unwrap();
        step("1");
        BACKTRACE.push(&Root("b")).unwrap();
        step("2");
        BACKTRACE.replace(&Root("c")).unwrap();
        step("3");
        BACKTRACE.pop().unwrap();
        step("4");
        BACKTRACE.clear().and(BACKTRACE.pop()).unwrap();
        step("5");
        assert_eq!(outlines(), ["5", "a;1", "a;4", "b;a;2", "c;a;3"]);
    });
}

#[test]
fn a_hook_adds_none_of_its_own_native_frames() {
    isolated(ALL, || {
        let mut events = Events::subscribe(1 << 20).unwrap();
        let lengths = [(); 3].map(|()| {
            churn(777);
            BACKTRACE.push(&Trace(|trace| trace.walk())).unwrap();
            let mut next = || events.try_recv().map(|e| (e.size(), e.stack().len()));
            std::iter::from_fn(&mut next).filter(|e| e.0 == 777).last()
        });
        assert!(
            lengths[0].is_some() && lengths == [lengths[0]; 3],
            "{lengths:?}"
        );
    });
}

#[test]
fn a_hook_can_add_a_leaf_or_top_a_deep_stack() {
    isolated(ALL, || {
        static LEAF: Trace = Trace(|trace| {
            trace.push(Frame::new("leaf"));
            trace.walk();
        });
        BACKTRACE.push(&LEAF).unwrap();
        BACKTRACE.push(&Root("root")).unwrap();
        Frame::new("own").scope(|| deep(300, &keep));
        BACKTRACE.clear().unwrap();
        assert_eq!(outlines(), ["root;own;[truncated];leaf"]);
    });
}

#[test]
fn a_hook_can_replace_the_stack() {
    static HOOKS: [Trace; 3] = [
        Trace(|trace| _ = trace.push(Frame::new("only"))),
        Trace(|_| {}),
        Trace(|trace| {
            assert!(trace.remaining() >= 256);
            while trace.push_address(0x1001) {}
            trace.walk();
        }),
    ];
    isolated(ALL, || {
        for hook in &HOOKS {
            BACKTRACE.replace(hook).unwrap();
            Label::new("k", "v").scope(|| Frame::new("own").scope(keep));
        }
        BACKTRACE.clear().unwrap();
        let mut profile = jemalloc_prof::profile().unwrap();
        profile.retain(|sample| sample.label("k") == Some("v"));
        let folded = profile.to_folded(Column::InuseSpace).replace(";0x1000", "");
        let mut lines: Vec<_> = folded.lines().collect();
        lines.sort();
        assert_eq!(
            lines,
            ["own;[no stack] 8", "own;[truncated] 8", "own;only 8"]
        );
    });
}

#[test]
fn all_sample_hooks_are_called() {
    isolated(ALL, || {
        static HOOKS: [Counter; 3] = [const { Counter::of(777) }; 3];
        let called = || {
            churn(777);
            HOOKS.each_ref().map(Counter::take)
        };
        SAMPLES.push(&HOOKS[0]).unwrap();
        SAMPLES.push(&HOOKS[1]).unwrap();
        assert_eq!(called(), [2, 2, 0]);
        SAMPLES.replace(&HOOKS[2]).unwrap();
        assert_eq!(called(), [2, 0, 2]);
        SAMPLES.clear().unwrap();
        assert_eq!(called(), [0, 0, 0]);
    });
}

#[test]
fn a_hook_may_allocate_and_free_a_sampled_object() {
    static VICTIM: AtomicPtr<[u8; 777]> = AtomicPtr::new(ptr::null_mut());
    static SEEN: [Counter; 2] = [Counter::of(777), Counter::of(778)];
    fn meddle() {
        churn(778);
        let victim = VICTIM.swap(ptr::null_mut(), SeqCst);
        if !victim.is_null() {
            // SAFETY: it is a box, and the swap has made it ours.
            drop(unsafe { Box::from_raw(victim) });
        }
    }
    static IN_BACKTRACE: Trace = Trace(|trace| {
        meddle();
        trace.walk();
    });
    for options in [ALL, "lg_prof_sample:0,prof_accum:true"] {
        isolated(options, || {
            let offer = || VICTIM.store(Box::into_raw(Box::new([0; 777])), SeqCst);
            let mut events = Events::subscribe(16 << 20).unwrap();
            SEEN.iter().for_each(|hook| SAMPLES.push(hook).unwrap());
            let nested = jemalloc_prof::status().nested_events;

            // In an allocation's event, in a free's, and in a backtrace.
            SAMPLES.push(&Sample(|_| meddle())).unwrap();
            offer();
            let other = black_box(Box::new(1u8));
            offer();
            drop(other);
            SAMPLES.pop().and(BACKTRACE.push(&IN_BACKTRACE)).unwrap();
            offer();
            churn(1);

            assert!(VICTIM.load(SeqCst).is_null());
            assert_eq!(SEEN.each_ref().map(Counter::take), [3, 0]);
            assert_eq!(jemalloc_prof::status().nested_events - nested, 3);
            let mut next = || events.try_recv().map(|event| (event.kind(), event.size()));
            let frees = std::iter::from_fn(&mut next).filter(|&e| e == (EventKind::Free, 777));
            assert_eq!(frees.count(), 3);
        });
        if is_child() {
            break;
        }
    }
}

#[test]
fn a_hook_that_dumps_resets_or_replaces_itself_gets_an_error() {
    static REFUSED: AtomicUsize = AtomicUsize::new(0);
    fn misbehave() {
        let results = [
            SAMPLES.replace(&Sample(|_| {})),
            BACKTRACE.clear(),
            jemalloc_prof::reset(),
            jemalloc_prof::dump_into(&mut [0; 64]).map(drop),
            jemalloc_prof::pprof().map(drop),
            Events::subscribe(1).map(drop),
            DumpHook::new().install(|_| {}).map(drop),
        ];
        assert!(results.iter().all(|r| matches!(r, Err(Error::InsideHook))));
        REFUSED.fetch_add(1, SeqCst);
    }
    isolated(ALL, || {
        SAMPLES.push(&Sample(|_| misbehave())).unwrap();
        BACKTRACE.push(&Trace(|_| misbehave())).unwrap();
        let before = REFUSED.load(SeqCst);
        churn(1);
        churn(2);
        assert!(REFUSED.load(SeqCst) - before >= 6);
    });
}

#[test]
fn a_panic_in_a_hook_aborts() {
    if is_child() {
        let none = libc::rlimit {
            rlim_cur: 0,
            rlim_max: 0,
        };
        // SAFETY: it only reads the limit.
        unsafe { libc::setrlimit(libc::RLIMIT_CORE, &none) };
        match std::env::var("HOOK").unwrap().as_str() {
            "sample" => SAMPLES.push(&Sample(|_| panic!("on purpose"))).unwrap(),
            _ => BACKTRACE.push(&Trace(|_| panic!("on purpose"))).unwrap(),
        }
        let _ = std::panic::catch_unwind(|| churn(1));
        std::process::exit(0);
    }
    for hook in ["sample", "backtrace"] {
        let output = finish(rerun(ALL).env("HOOK", hook));
        assert_eq!(output.status.signal(), Some(libc::SIGABRT), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains("on purpose"));
    }
}

#[test]
fn a_rate_that_changes_during_a_hook_does_not_reweigh_its_sample() {
    static STAGE: AtomicUsize = AtomicUsize::new(0);
    fn allocate_after_the_change(trace: &mut Backtrace<'_>) {
        if STAGE.compare_exchange(2, 3, SeqCst, SeqCst).is_ok() {
            wait_until(|| STAGE.load(SeqCst) == 4);
            churn(1);
        }
        trace.walk();
    }
    isolated(ALL, || {
        let mut events = Events::subscribe(1 << 20).unwrap();
        BACKTRACE.push(&Trace(allocate_after_the_change)).unwrap();
        let changer = thread::spawn(|| {
            STAGE.store(1, SeqCst);
            wait_until(|| STAGE.load(SeqCst) == 3);
            jemalloc_prof::reset_with_rate(SampleRate::from_bytes(1 << 30).unwrap()).unwrap();
            STAGE.store(4, SeqCst);
        });
        wait_until(|| STAGE.compare_exchange(1, 2, SeqCst, SeqCst).is_ok());
        churn(777);
        changer.join().unwrap();
        let mut next = || events.try_recv().map(|e| (e.size(), e.weight()));
        let sample = std::iter::from_fn(&mut next).find(|e| e.0 == 777);
        assert_eq!(sample, Some((777, 1.0)));
    });
}

#[test]
fn hooks_change_while_threads_allocate() {
    isolated(ALL, || {
        static BOTTOM: Counter = Counter::of(777);
        static OTHERS: [Counter; 2] = [const { Counter::of(100) }; 2];
        static ROOTS: [Root; 2] = [Root("a"), Root("b")];
        SAMPLES.push(&BOTTOM).unwrap();
        let change = |at: usize| {
            SAMPLES.push(&OTHERS[at])?;
            BACKTRACE.push(&ROOTS[at])?;
            churn(777);
            SAMPLES.replace(&OTHERS[1 - at])?;
            BACKTRACE.replace(&ROOTS[1 - at])?;
            thread::yield_now();
            SAMPLES.pop().and(BACKTRACE.pop())
        };
        let rounds = AtomicUsize::new(0);
        let changer = |at| {
            wait_until(|| {
                change(at).unwrap();
                rounds.fetch_add(1, SeqCst) > 100 && OTHERS[at].1.load(SeqCst) > 100
            });
        };
        under_load(|| {
            thread::scope(|threads| {
                threads.spawn(|| changer(0));
                changer(1);
            });
        });
        assert_eq!(BOTTOM.take(), 2 * rounds.into_inner());
        let left = format!("{SAMPLES:?} {BACKTRACE:?}");
        assert_eq!(left, "HookStack(1 hooks) HookStack(0 hooks)");
    });
}

#[test]
fn hooks_run_in_thread_local_destructors_and_forked_children() {
    struct Last;
    impl Drop for Last {
        fn drop(&mut self) {
            churn(777);
            keep();
        }
    }
    thread_local!(static LAST: Last = const { Last });
    static COUNTER: Counter = Counter::of(777);
    isolated(ALL, || {
        SAMPLES.push(&COUNTER).unwrap();
        BACKTRACE.push(&Root("hooked")).unwrap();
        thread::spawn(|| LAST.with(|_| {})).join().unwrap();
        assert_eq!((COUNTER.take(), outlines()), (2, vec!["hooked".into()]));

        let child = || {
            BACKTRACE.replace(&Root("child")).unwrap();
            churn(777);
            assert_eq!(COUNTER.take(), 2);
            jemalloc_prof::dump().unwrap();
        };
        under_load(|| (0..20).for_each(|_| assert!(forked(child))));
    });
}

#[test]
fn libraries_come_and_go_while_hooks_run() {
    if !is_child() {
        let dir = scratch();
        let source = "int at_library(void (*back)(void)) { back(); return 1; }";
        common::compile_library(&dir, source, "-o a.so");
        common::passes(rerun(ALL).env("LIBRARY", dir.join("a.so")));
        return;
    }
    extern "C" fn back() {
        Frame::new("back").scope(keep);
    }
    let path = std::env::var("LIBRARY").unwrap();
    let load_and_call = || {
        let (library, function) = common::load(path.as_ref(), "at_library");
        // SAFETY: the function has this type.
        let function: extern "C" fn(extern "C" fn()) -> i32 = unsafe { mem::transmute(function) };
        Frame::new("caller").scope(|| function(back));
        library
    };
    let _events = Events::subscribe(1 << 20).unwrap();
    BACKTRACE.push(&Root("hooked")).unwrap();
    under_load(|| {
        for _ in 0..30 {
            // SAFETY: nothing is using the library.
            unsafe { libc::dlclose(load_and_call()) };
        }
    });
    assert_eq!(outlines(), ["hooked;caller;at_library;back"]);
    jemalloc_prof::reset().unwrap();
    load_and_call();
    assert_eq!(outlines(), ["hooked;caller;at_library;back"]);
}

/// Sets a hook through `mallctl`, and returns the one that was there.
///
/// # Safety
///
/// `name` must take `hook`.
unsafe fn swap(name: &CStr, mut hook: *const ()) -> *mut () {
    let (mut old, mut len) = (ptr::null_mut::<()>(), size_of::<usize>());
    let (to, from) = ((&raw mut old).cast(), (&raw mut hook).cast());
    // SAFETY: the caller's promise.
    let code = unsafe { sys::mallctl(name.as_ptr(), to, &mut len, from, size_of::<usize>()) };
    assert_eq!(code, 0, "{name:?}");
    old
}

#[test]
fn upstreams_hooks_and_c_hooks_work_beside_ours() {
    type Unwind = unsafe extern "C" fn(*mut usize, *mut c_uint, c_uint);
    static ORIGINAL: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());
    static CALLS: [Counter; 6] = [const { Counter::of(1024) }; 6];
    unsafe extern "C" fn backtrace(frames: *mut usize, len: *mut c_uint, max: c_uint) {
        CALLS[0].note(1024);
        // SAFETY: it is the hook that jemalloc had.
        unsafe { mem::transmute::<*mut (), Unwind>(ORIGINAL.load(SeqCst))(frames, len, max) }
    }
    extern "C" fn sample(_: *const c_void, size: usize, _: *const usize, _: c_uint, _: usize) {
        CALLS[1].note(size);
    }
    extern "C" fn free(_: *const c_void, size: usize) {
        CALLS[2].note(size);
    }
    extern "C" fn dumped(_: *const c_char) {
        let refused = matches!(jemalloc_prof::reset(), Err(Error::InsideHook));
        CALLS[3].note(if refused && forked(|| {}) { 1024 } else { 0 });
    }
    unsafe extern "C" fn event(_: *mut c_void, event: *const sys::je_prof_event_t) {
        // SAFETY: the event lasts for the call.
        CALLS[4].note(unsafe { (*event).size });
    }
    const EVENT: &sys::je_prof_event_hook_t = &sys::je_prof_event_hook_t {
        event: Some(event),
        opaque: ptr::null_mut(),
    };
    isolated(ALL, || {
        jemalloc_prof::pause().unwrap();
        // SAFETY: each function has its slot's signature.
        unsafe {
            let original = swap(c"experimental.hooks.prof_backtrace", backtrace as _);
            ORIGINAL.store(original, SeqCst);
            swap(c"experimental.hooks.prof_sample", sample as _);
            swap(c"experimental.hooks.prof_sample_free", free as _);
            swap(c"experimental.hooks.prof_dump", dumped as _);
            swap(c"prof.event_hook", ptr::from_ref(EVENT).cast());
        }
        SAMPLES.push(&CALLS[5]).unwrap();
        BACKTRACE.push(&Root("ours")).unwrap();
        let mut file = c"/dev/null".as_ptr();
        jemalloc_prof::resume().unwrap();

        churn(1024);
        // SAFETY: the name takes a path.
        let code = unsafe {
            let (none, new) = (ptr::null_mut(), (&raw mut file).cast());
            sys::mallctl(
                c"prof.dump".as_ptr(),
                none,
                none.cast(),
                new,
                size_of::<usize>(),
            )
        };
        assert_eq!(
            (code, CALLS.each_ref().map(Counter::take)),
            (0, [1, 1, 1, 1, 2, 2])
        );
        Label::new("k", "v").scope(|| Frame::new("own").scope(keep));
        assert_eq!(outlines(), ["k=v;ours;own"]);
    });
}
