//! The process to attach to, as `/proc` shows it. Nothing here disturbs it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use jemalloc_prof_ledger::process::{Line, Process};

use crate::failure::Failure;

pub const GONE: &str = "it has ended, or has started another program";

pub struct Target {
    pub pid: u32,
    pub process: Process,
    /// Its memory. After an `exec` this reads and writes nothing, so stale addresses are never used.
    pub memory: File,
}

/// The `status` file of a process or a thread.
pub struct Status(String);

impl Status {
    pub fn of(process: &Process) -> Option<Self> {
        process.text("status").map(Self)
    }

    /// A line's value, or nothing if this kernel has no such line.
    pub fn text(&self, key: &str) -> &str {
        let mut lines = self.0.lines();
        let value = lines.find_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
        value.unwrap_or_default().trim()
    }

    pub fn number(&self, key: &str) -> Option<u64> {
        self.text(key).parse().ok()
    }

    /// How often a thread has gone to sleep.
    pub fn sleeps(&self) -> Option<u64> {
        self.number("voluntary_ctxt_switches")
    }

    /// A set of signals or capabilities.
    pub fn bits(&self, key: &str) -> u64 {
        u64::from_str_radix(self.text(key), 16).unwrap_or(0)
    }
}

/// The failure for a process that cannot be attached to. `reason` names the cause and the fix.
pub fn refusal(pid: u32, reason: impl std::fmt::Display) -> Failure {
    Failure::Failed(format!("cannot attach to {pid}: {reason}"))
}

/// The 8 bytes at `offset`, as a number.
pub fn word_at(bytes: &[u8], offset: usize) -> u64 {
    let word = bytes.get(offset..).and_then(|rest| rest.first_chunk());
    word.map_or(0, |word| u64::from_ne_bytes(*word))
}

/// The mapping that holds an address.
pub fn mapping_at(maps: &[Line], address: u64) -> Option<&Line> {
    let line = maps.get(maps.partition_point(|line| line.range.end <= address));
    line.filter(|line| line.range.contains(&address))
}

impl Target {
    pub fn open(pid: u32) -> io::Result<Self> {
        let process = Process::of(pid);
        let mut options = File::options();
        let memory = options.read(true).write(true).open(process.path("mem"))?;
        Ok(Self {
            pid,
            process,
            memory,
        })
    }

    /// Whether the program that it ran when it was opened is no more.
    pub fn is_gone(&self) -> bool {
        // While it lasts, this address gives an error.
        matches!(self.memory.read_at(&mut [0], 0), Ok(0))
    }

    /// Anything can seem wrong with a process that has gone, so that cause comes first.
    pub fn refusal(&self, reason: impl std::fmt::Display) -> Failure {
        match self.is_gone() {
            true => refusal(self.pid, GONE),
            false => refusal(self.pid, reason),
        }
    }

    pub fn read(&self, address: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.memory.read_exact_at(&mut bytes, address)?;
        Ok(bytes)
    }

    pub fn word(&self, address: u64) -> io::Result<u64> {
        Ok(word_at(&self.read(address, 8)?, 0))
    }

    /// The start of a C string.
    pub fn string(&self, address: u64) -> String {
        let mut bytes = [0; 512];
        let _ = self.memory.read_at(&mut bytes, address);
        let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
        String::from_utf8_lossy(text).into_owned()
    }

    /// The ids of its threads, in our pid namespace.
    pub fn threads(&self) -> Vec<i32> {
        self.process.threads().map(|id| id as i32).collect()
    }

    /// The soft limit on a line of `limits`, such as `Max stack size`, if there is one.
    pub fn limit(&self, name: &str) -> Option<u64> {
        let limits = self.process.text("limits")?;
        let values = limits.lines().find_map(|line| line.strip_prefix(name))?;
        values.split_whitespace().next()?.parse().ok()
    }
}
