//! A library that is loaded late, as a Python extension is, and profiles its own heap.

use std::hint::black_box;
use std::sync::mpsc;
use std::time::Duration;

use jemalloc_prof::hooks::{BACKTRACE, Backtrace, BacktraceHook};
use jemalloc_prof::watch::Watcher;
use jemalloc_prof::{Column, DumpHook, Events, Frame, Label};

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

const BLOCK: usize = 64 << 20;

struct Root;

// SAFETY: it touches nothing but the backtrace.
unsafe impl BacktraceHook for Root {
    fn backtrace(&self, backtrace: &mut Backtrace<'_>) {
        backtrace.walk();
        backtrace.push(Frame::new("hooked"));
    }
}

#[inline(never)]
fn load_model() -> Vec<u8> {
    black_box(Vec::with_capacity(BLOCK))
}

/// Keeps a large block from a new thread, and aborts unless each hook and the profile have seen it.
#[unsafe(no_mangle)]
pub extern "C" fn profile_own_heap() {
    BACKTRACE.push(&Root).unwrap();
    let mut events = Events::subscribe(1 << 20).unwrap();
    let (send, dumps) = mpsc::channel();
    let hook = DumpHook::new().every(BLOCK);
    hook.install(move |dump| _ = send.send(dump.bytes().starts_with(b"heap_v2/")))
        .unwrap();

    let work = || Label::new("tenant", "a").scope(|| Frame::new("script").scope(load_model));
    let _held = std::thread::spawn(work).join().unwrap();

    assert_eq!(dumps.recv_timeout(Duration::from_secs(30)), Ok(true));
    assert!(std::iter::from_fn(|| Some(events.try_recv()?.size())).any(|size| size == BLOCK));
    let mut profile = jemalloc_prof::profile().unwrap();
    profile.labels_as_frames(&profile.label_keys());
    for frame in ["tenant=a", "hooked", "script", "user::load_model"] {
        profile.focus(|name| name == frame);
        let bytes = profile.total()[Column::InuseSpace].value;
        assert_eq!(bytes, BLOCK as f64, "under {frame}");
    }
}

/// Gives the calling thread a destructor in this library's jemalloc, and does nothing else.
#[unsafe(no_mangle)]
pub extern "C" fn allocate() {
    drop(load_model());
}

/// Leaves a thread running in this library.
#[unsafe(no_mangle)]
pub extern "C" fn watch() {
    let watcher = Watcher::new().at_bytes(u64::MAX).to_callback(|_| {});
    let every = Duration::from_millis(1);
    watcher.poll_every(every).start().unwrap();
}
