//! Aborts the process when one operation takes too long. It never touches the allocator.

use std::io::{Cursor, Write};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

/// One for the main thread, and one for each worker.
pub const SLOTS: usize = 65;

/// What each is doing, and for how many of the watchdog's seconds.
static DOING: [Mutex<Option<(&str, u64)>>; SLOTS] = [const { Mutex::new(None) }; SLOTS];
static LIMIT: AtomicU64 = AtomicU64::new(0);

pub fn doing(slot: usize, what: &'static str) {
    *DOING[slot].lock().unwrap() = Some((what, 0));
}

pub fn idle(slot: usize) {
    *DOING[slot].lock().unwrap() = None;
}

pub fn limit_seconds() -> u64 {
    LIMIT.load(Ordering::Relaxed)
}

/// Returns once the watchdog has made the last allocation that it needs.
pub fn start(limit_seconds: u64) {
    LIMIT.store(limit_seconds, Ordering::Relaxed);
    let watchdog = thread::spawn(|| {
        LIMIT.fetch_add(1, Ordering::Relaxed);
        loop {
            thread::sleep(Duration::from_secs(1));
            look();
        }
    });
    drop(watchdog);
    while self::limit_seconds() == limit_seconds {
        thread::yield_now();
    }
}

fn look() {
    let mut buffer = [0; 8192];
    let mut text = Cursor::new(&mut buffer[..]);
    let mut hung = false;
    for (slot, doing) in DOING.iter().enumerate() {
        if let Some((what, seconds)) = &mut *doing.lock().unwrap() {
            *seconds += 1;
            hung |= *seconds > limit_seconds();
            let _ = writeln!(text, "HANG: thread {slot} is {seconds} s into {what}");
        }
    }
    if hung {
        let len = text.position() as usize;
        // SAFETY: the buffer holds `len` bytes.
        unsafe { libc::write(libc::STDERR_FILENO, buffer.as_ptr().cast(), len) };
        std::process::abort();
    }
}
