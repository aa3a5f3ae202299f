//! What the tests share.

#![allow(dead_code)]

use std::ffi::{CString, c_void};
use std::fs::{self, File};
use std::hint::black_box;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use jemalloc_prof::{Column, Estimate, Profile};

const CHILD: &str = "JEMALLOC_PROF_TEST_CHILD";
const TIME_LIMIT: Duration = Duration::from_secs(240);

pub const MIB: usize = 1 << 20;

/// Whether this process was started by [`rerun`]. If so, the test has it to itself from here on.
pub fn is_child() -> bool {
    let child = env::var_os(CHILD).is_some();
    if child {
        wait_for_harness();
    }
    child
}

/// The harness's main thread still allocates after it has started the test's thread, and then
/// sleeps until the test ends. On a busy machine, that could fall anywhere in the test.
fn wait_for_harness() {
    if !cfg!(target_os = "linux") {
        return;
    }
    let started = Instant::now();
    let mut text = [0; 128];
    let main_thread = format!("/proc/self/task/{}/stat", std::process::id());
    loop {
        // Nothing here allocates, so that thread cannot be asleep on an allocator's lock that this
        // one holds.
        let mut file = File::open(&main_thread).unwrap();
        let len = file.read(&mut text).unwrap();
        let name_end = text[..len].iter().rposition(|&byte| byte == b')').unwrap();
        if text[name_end + 2] == b'S' {
            return;
        }
        assert!(started.elapsed() < TIME_LIMIT, "the harness never sleeps");
        thread::yield_now();
    }
}

/// The command that runs the calling test alone, with `options` as jemalloc's configuration.
pub fn rerun(options: &str) -> Command {
    let thread = thread::current();
    // Under an emulator, the kernel cannot run this program by itself.
    let runner = env::var_os("JEMALLOC_PROF_TEST_RUNNER").into_iter();
    let mut words = runner.chain([env::current_exe().unwrap().into()]);
    let mut command = Command::new(words.next().unwrap());
    command
        .args(words)
        .args([thread.name().unwrap(), "--exact", "--include-ignored"])
        .args(["--nocapture", "--test-threads=1"])
        .env(CHILD, "1")
        .env("RUST_BACKTRACE", "0")
        .env_remove("MALLOC_CONF")
        .env_remove("_RJEM_MALLOC_CONF")
        .env(jemalloc_prof::status().conf_variable, options);
    command
}

/// Runs `command` to its end, and fails if that takes too long.
pub fn finish(command: &mut Command) -> Output {
    let piped = command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let child = piped.spawn().unwrap();
    let pid = child.id();
    let waiter = thread::spawn(|| child.wait_with_output().unwrap());
    let started = Instant::now();
    while !waiter.is_finished() {
        if started.elapsed() > TIME_LIMIT {
            // SAFETY: it only sends a signal, to our own child.
            unsafe { libc::kill(pid as i32, libc::SIGKILL) };
            panic!("the child hangs");
        }
        thread::sleep(Duration::from_millis(2));
    }
    waiter.join().unwrap()
}

/// Runs a command from [`rerun`], and fails unless its test ran and passed.
pub fn passes(command: &mut Command) -> Output {
    let output = finish(command);
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && stdout.contains(" 1 passed"),
        "{}\n{stdout}\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    output
}

/// Runs `test` in a process of its own, with `options` as jemalloc's configuration.
pub fn isolated(options: &str, test: impl FnOnce()) {
    if is_child() {
        test();
    } else {
        // The harness shows this only with `--nocapture`.
        let output = passes(&mut rerun(options));
        print!("{}", String::from_utf8_lossy(&output.stdout));
    }
}

/// Runs `work` in a forked child, and returns whether it came to its end.
pub fn forked(work: impl FnOnce()) -> bool {
    // SAFETY: the child runs only `work`, and leaves without unwinding into the harness.
    unsafe {
        let child = libc::fork();
        assert!(child >= 0);
        if child == 0 {
            libc::alarm(120);
            let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            libc::_exit(result.is_err().into());
        }
        let mut status = 0;
        libc::waitpid(child, &mut status, 0) == child && status == 0
    }
}

/// An empty folder for the calling test.
pub fn scratch() -> PathBuf {
    let test = thread::current().name().unwrap().to_owned();
    let dir = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(test);
    let _ = fs::remove_dir_all(&dir);
    fs::create_dir_all(&dir).unwrap();
    dir
}

/// Compiles C to a shared library in `dir`. `flags` name the output.
pub fn compile_library(dir: &Path, source: &str, flags: &str) {
    fs::write(dir.join("library.c"), source).unwrap();
    let mut cc = Command::new(env::var("CC").unwrap_or("cc".into()));
    cc.args(["-shared", "-fPIC", "library.c"]);
    cc.args(flags.split(' ')).current_dir(dir);
    assert!(cc.status().unwrap().success());
}

/// Loads a library from [`compile_library`]. Returns its handle, and the address of `function`.
pub fn load(library: &Path, function: &str) -> (*mut c_void, *mut c_void) {
    let path = CString::new(library.to_str().unwrap()).unwrap();
    let function = CString::new(function).unwrap();
    // SAFETY: both are C strings, and no such library runs code as it loads.
    unsafe {
        let handle = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        let address = libc::dlsym(handle, function.as_ptr());
        assert!(!handle.is_null() && !address.is_null());
        (handle, address)
    }
}

/// Of each block from [`block_at`].
pub const SIZE: usize = 64;

/// Allocates on a stack that has a frame for each bit of `path`.
#[inline(never)]
pub fn block_at(path: usize) -> Option<Vec<u8>> {
    if path == 0 {
        let mut block = Vec::new();
        block.try_reserve_exact(SIZE).ok().map(|()| block)
    } else if path & 1 == 0 {
        black_box((block_at(path >> 1), 0u8)).0
    } else {
        black_box((block_at(path >> 1), 1u64)).0
    }
}

/// The size of the address space. It allocates nothing.
pub fn address_space() -> usize {
    let mut text = [0; 128];
    let mut file = File::open("/proc/self/statm").unwrap();
    let len = file.read(&mut text).unwrap();
    let pages = str::from_utf8(&text[..len]).unwrap().split(' ').next();
    // SAFETY: it only reads a setting.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
    pages.unwrap().parse::<usize>().unwrap() * page as usize
}

/// Runs `work` with only `room` more bytes of address space to be had.
pub fn with_address_space<R>(room: usize, work: impl FnOnce() -> R) -> R {
    let mut before = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: the calls are given valid structures.
    unsafe {
        assert_eq!(libc::getrlimit(libc::RLIMIT_AS, &mut before), 0);
        let rlim_cur = (address_space() + room) as _;
        let tight = libc::rlimit { rlim_cur, ..before };
        assert_eq!(libc::setrlimit(libc::RLIMIT_AS, &tight), 0);
        let result = work();
        assert_eq!(libc::setrlimit(libc::RLIMIT_AS, &before), 0);
        result
    }
}

/// The sum of `column` over the stacks that have a frame whose name contains `name`.
pub fn under(profile: &Profile, name: &str, column: Column) -> Estimate {
    let mut profile = profile.clone();
    profile.focus(|function| function.contains(name));
    profile.total()[column]
}

/// Fails unless `truth` is within six standard errors of an estimate that is good to a fifth.
#[track_caller]
pub fn assert_estimates(estimate: Estimate, truth: usize) {
    let (truth, error) = (truth as f64, estimate.standard_error());
    assert!(
        (estimate.value - truth).abs() <= 6.0 * error + 0.001 * truth && error <= 0.2 * truth,
        "{} ± {error} is not {truth}",
        estimate.value
    );
}
