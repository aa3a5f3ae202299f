//! Finds out whether the peak depends on just when some process ended.
//!
//! The end of one that was killed, or has run another program, is only known to lie between two times.
//! The book takes the earlier, so its peak is never too high. This works out the peak for the later.

use std::collections::VecDeque;

/// The peak is in doubt if it may be higher by this part of itself, and by so many samples.
const SHARE: f64 = 0.03;
const SAMPLES: f64 = 2.0;

/// Memory that has left the book with its process, and may have been held until a later time.
pub struct Lingering {
    /// As the process saw it.
    pub pid: u32,
    pub bytes: f64,
    pub until: u64,
}

#[derive(Default)]
pub struct Doubt {
    /// The bytes that are live in the book. It is exact at each new peak, and an estimate once a
    /// process has ended that shared objects with others.
    live: f64,
    /// About in the order of their times, and the sum of their bytes.
    lingering: VecDeque<Lingering>,
    lingering_bytes: f64,
    /// The most that may have been live while any memory lingered.
    highest: f64,
}

impl Doubt {
    /// An object has entered the book, whose peak is now `peak` bytes.
    pub fn rise(&mut self, time: u64, bytes: f64, peak: f64, is_new_peak: bool) {
        self.live = match is_new_peak {
            true => peak,
            false => peak.min(self.live + bytes),
        };
        self.pass(time);
        if !self.lingering.is_empty() {
            self.highest = self.highest.max(self.live + self.lingering_bytes);
        }
    }

    /// So many bytes have left the book.
    pub fn fall(&mut self, bytes: f64) {
        self.live = (self.live - bytes).max(0.0);
    }

    pub fn linger(&mut self, memory: Lingering) {
        self.lingering_bytes += memory.bytes;
        self.lingering.push_back(memory);
    }

    /// Forgets the memory that was certainly gone at this time.
    pub fn pass(&mut self, time: u64) {
        while self.lingering.front().is_some_and(|it| it.until < time) {
            self.forget(0);
        }
    }

    /// A program has started, so whichever its process ran before is gone.
    pub fn start(&mut self, pid: u32) {
        if let Some(at) = self.lingering.iter().rposition(|it| it.pid == pid) {
            self.forget(at);
        }
    }

    fn forget(&mut self, at: usize) {
        self.lingering_bytes -= self.lingering.remove(at).map_or(0.0, |it| it.bytes);
    }

    /// Whether the true peak may be well above the book's. `rate` is the mean bytes between samples.
    pub fn is_about(&self, peak: f64, rate: u64) -> bool {
        self.highest - peak > (SHARE * peak).max(SAMPLES * rate as f64)
    }
}
