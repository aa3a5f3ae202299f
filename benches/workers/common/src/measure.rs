//! Clocks and memory gauges.

use std::hint::black_box;
use std::time::Instant;

pub fn time<T>(work: impl FnOnce() -> T) -> u64 {
    let start = Instant::now();
    black_box(work());
    start.elapsed().as_nanos() as u64
}

/// The time of `count` calls.
pub fn repeat<T>(count: u64, mut work: impl FnMut() -> T) -> u64 {
    time(|| {
        for _ in 0..count {
            black_box(work());
        }
    })
}

/// User and system time, of all threads.
pub fn cpu_time<T>(work: impl FnOnce() -> T) -> u64 {
    let now = || {
        let mut now = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // SAFETY: `now` is a valid place for the result.
        unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut now) };
        now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
    };
    let start = now();
    black_box(work());
    now() - start
}

fn status(field: &str) -> u64 {
    let text = std::fs::read_to_string("/proc/self/status").expect("/proc is mounted");
    let line = text.lines().find_map(|line| line.strip_prefix(field));
    let kib = line.and_then(|line| line.split_whitespace().next()?.parse::<u64>().ok());
    kib.expect("a size in KiB") * 1024
}

pub fn rss() -> u64 {
    status("VmRSS:")
}

pub fn peak_rss() -> u64 {
    status("VmHWM:")
}

/// How far the resident set rose above its size before `work`, at its highest.
pub fn peak_growth(work: impl FnOnce()) -> u64 {
    std::fs::write("/proc/self/clear_refs", "5").expect("the high-water mark can be reset");
    let before = rss();
    work();
    peak_rss().saturating_sub(before)
}
