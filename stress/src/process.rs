//! Operations that change the process: threads, forks and libraries.

use std::cell::RefCell;
use std::ffi::{CString, c_int, c_void};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::OnceLock;
use std::{ptr, thread};

use fastrand::Rng;

use crate::heap::{self, Block};
use crate::{control, raw, views, watchdog};

/// A thread that leaves its objects for others to free.
pub fn short_thread(rng: &mut Rng) {
    let mut own = rng.fork();
    let thread = thread::Builder::new().stack_size(256 << 10);
    let thread = thread.spawn(move || match own.u8(..3) {
        0 => raw::sampling_all(|| Block::any(&mut own)).share(&mut own),
        1 => heap::free(&mut own),
        _ => heap::allocate(&mut own),
    });
    heap::free(rng);
    thread.unwrap().join().unwrap();
}

/// Goes on using the allocator and the profiler while its thread is torn down.
struct Straggler {
    rng: Rng,
    _held: Block,
    rounds: u8,
}

impl Straggler {
    fn new(rng: &mut Rng) -> Self {
        Self {
            rng: rng.fork(),
            _held: raw::sampling_all(|| Block::any(rng)),
            rounds: rng.u8(..3),
        }
    }

    fn act(&mut self) {
        heap::reallocate(&mut self.rng);
        match self.rng.u8(..32) {
            0 => views::dump(&mut self.rng),
            1 => views::snapshot(&mut self.rng),
            2 => control::reset(&mut self.rng),
            // It refuses once the thread's record is gone.
            3 => assert!(matches!(raw::stock_dump(), 0 | libc::EFAULT)),
            _ => {}
        }
    }
}

impl Drop for Straggler {
    fn drop(&mut self) {
        self.act();
    }
}

/// Its destructor runs after jemalloc's own, in one round or several.
fn late_key() -> libc::pthread_key_t {
    unsafe extern "C" fn destroy(value: *mut c_void) {
        // SAFETY: the key's values are boxes, and this call owns the one that it is given.
        let mut straggler = unsafe { Box::from_raw(value.cast::<Straggler>()) };
        if straggler.rounds > 0 {
            straggler.rounds -= 1;
            straggler.act();
            // SAFETY: the key exists, and takes over the box.
            unsafe { libc::pthread_setspecific(late_key(), Box::into_raw(straggler).cast()) };
        }
    }
    static KEY: OnceLock<libc::pthread_key_t> = OnceLock::new();
    *KEY.get_or_init(|| {
        let mut key = 0;
        // SAFETY: `key` is writable.
        let code = unsafe { libc::pthread_key_create(&mut key, Some(destroy)) };
        assert_eq!(code, 0);
        key
    })
}

pub fn destructors(rng: &mut Rng) {
    thread_local!(static EARLY: RefCell<Option<Straggler>> = const { RefCell::new(None) });
    let mut rng = rng.fork();
    let thread = thread::spawn(move || {
        EARLY.set(Some(Straggler::new(&mut rng)));
        let late = Box::into_raw(Box::new(Straggler::new(&mut rng)));
        // SAFETY: the key exists, and takes over the box.
        unsafe { libc::pthread_setspecific(late_key(), late.cast()) };
    });
    thread.join().unwrap();
}

/// The child inherits whatever the other threads were in the middle of.
pub fn fork(rng: &mut Rng) {
    let mut own = rng.fork();
    let looks: [(_, fn(&mut Rng)); 8] = [
        ("dump", views::dump),
        ("stock dump", views::stock_dump),
        ("snapshot", views::snapshot),
        ("pprof", views::pprof),
        ("status", views::status),
        ("events", views::events),
        ("frames", heap::frames),
        ("reset", control::reset),
    ];
    let (name, look) = looks[rng.usize(..looks.len())];
    in_child(name, || {
        heap::reallocate(&mut own);
        look(&mut own);
        heap::free_pool();
        jemalloc_prof::dump_to(std::io::sink()).unwrap();
    });
}

/// Runs `work` in a forked child, and waits for that to end well.
pub fn in_child(name: &str, work: impl FnOnce()) {
    // SAFETY: the child uses only jemalloc and the profiler, which are meant to work there, and
    // leaves by `_exit`.
    let status = unsafe {
        let child = libc::fork();
        assert!(child >= 0, "{}", std::io::Error::last_os_error());
        if child == 0 {
            libc::alarm((watchdog::limit_seconds() / 2 + 1) as u32);
            work();
            libc::_exit(0);
        }
        let mut status = 0;
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
        ExitStatus::from_raw(status)
    };
    assert!(
        status.success(),
        "a child failed or hung in `{name}`: {status}"
    );
}

/// Samples through a library that is gone a moment later.
pub fn dlopen(rng: &mut Rng) {
    let name = if rng.bool() { "narrow" } else { "wide" };
    through_plugin(name, &mut || {
        raw::sampling_all(|| Block::any(rng)).share(rng)
    });
}

/// Loads one of the libraries that build.rs makes, has it call `work`, and unloads it. Returns
/// the address that its code had.
pub fn through_plugin(name: &str, mut work: &mut dyn FnMut()) -> usize {
    type Callback = unsafe extern "C" fn(*mut c_void);
    unsafe extern "C" fn callback(work: *mut c_void) {
        // SAFETY: it is the closure that was passed below.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() }
    }
    let path = CString::new(format!("{}/{name}.so", env!("OUT_DIR"))).unwrap();
    // SAFETY: the library is plugin.c, whose function has this type and is used before it is closed.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        assert!(!library.is_null(), "cannot load {path:?}");
        let call: Option<unsafe extern "C" fn(Callback, *mut c_void) -> c_int> =
            std::mem::transmute(libc::dlsym(library, c"plugin_call".as_ptr()));
        call.unwrap()(callback, ptr::from_mut(&mut work).cast());
        assert_eq!(libc::dlclose(library), 0);
        call.unwrap() as usize
    }
}
