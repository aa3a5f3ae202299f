//! The names of one process's generated code, as they were at the time of each sample.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use jemalloc_prof::jemalloc_profile::internal::symbols::perf_map;
use jemalloc_prof_ledger::limits::Cap;
use jemalloc_prof_ledger::process::{Process, open_perf_map};
use rustix::fs::{FallocateFlags, fallocate};

/// Beyond this many pieces of code, new ones get no names.
const ENTRIES: usize = 1 << 20;

/// Where a process's map is, and what it takes to trust it.
pub struct Place {
    /// As the collector sees it, if it does, and as the process does.
    pub pid: Option<u32>,
    pub own_pid: u32,
    pub started: SystemTime,
}

impl Place {
    fn open(&self) -> Option<File> {
        let path = perf_map::path(self.own_pid);
        let process = self.pid.map(Process::of);
        let mut users = vec![rustix::process::geteuid().as_raw()];
        users.extend(process.as_ref().and_then(Process::user));
        // A process that still runs may have a `/tmp` of its own.
        let inside = process.and_then(|process| process.inside(path.as_ref()));
        let inside = inside.filter(|inside| fs::symlink_metadata(inside).is_ok());
        open_perf_map(&inside.unwrap_or(path.into()), &users, self.started)
    }
}

#[derive(Default)]
pub struct PerfMap {
    file: Option<File>,
    /// How much of the file has been read.
    position: u64,
    /// The end and the symbol of each piece of code, by its start.
    entries: BTreeMap<u64, (u64, Box<str>)>,
    pub scratch: Option<Scratch>,
    /// Whether the process has met an address in no file, and has no map for it.
    pub is_missed: bool,
}

impl PerfMap {
    /// Whether there is no file yet, or the JIT has begun another.
    pub fn must_open(&self) -> bool {
        let facts = self.file.as_ref().and_then(|file| file.metadata().ok());
        let is_replaced = |facts: fs::Metadata| facts.len() < self.position || facts.nlink() == 0;
        facts.is_none_or(|facts| self.scratch.is_none() && is_replaced(facts))
    }

    /// Reads on to where the file ended at the time of a sample. Returns whether there is a map.
    pub fn read_to(&mut self, len: u64, to_open: Option<Place>) -> bool {
        if let Some(place) = to_open {
            (self.file, self.position, self.entries) = (place.open(), 0, BTreeMap::new());
        }
        let Some(mut file) = self.file.as_ref() else {
            return false;
        };
        // Two threads can send their lengths in the wrong order.
        let (entries, unread) = (&mut self.entries, len.saturating_sub(self.position));
        let add = |code: std::ops::Range<u64>, symbol: &str| {
            // Whatever was at any of these addresses is gone.
            while let Some((&start, _)) =
                (entries.range(..code.end).next_back()).filter(|(_, entry)| entry.0 > code.start)
            {
                entries.remove(&start);
            }
            if entries.len() < ENTRIES {
                entries.insert(code.start, (code.end, symbol.into()));
            } else {
                Cap::AgentPerfMap.count(1);
            }
        };
        let read = (file.seek(SeekFrom::Start(self.position)))
            .and_then(|_| perf_map::read(BufReader::new(file.take(unread)), add));
        self.position += read.unwrap_or(0);
        true
    }

    /// Takes charge of the map that the agent has made for the process.
    pub fn adopt(&mut self, place: Place) {
        self.file = place.open();
        let again = |file: &File| {
            let path = format!("/proc/self/fd/{}", file.as_raw_fd());
            File::options().write(true).open(path).ok()
        };
        let file = self.file.as_ref().and_then(again);
        self.scratch = file.map(|file| Scratch { file, place });
    }

    /// V8 adds to its map for as long as it runs. What has been read need not take up the disk.
    pub fn release_space(&self) {
        if let Some(scratch) = &self.scratch {
            let mode = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let _ = fallocate(&scratch.file, mode, 0, self.position);
        }
    }

    /// Whether all the code that matters has a name. A runtime that writes the map for the agent
    /// leaves out only a copy of its built-in functions.
    pub fn is_complete(&self) -> bool {
        self.scratch.is_some()
    }

    /// The symbol of the code that makes the call which returns to `address`.
    pub fn symbol(&self, address: u64) -> Option<&str> {
        let (_, (end, symbol)) = self.entries.range(..address).next_back()?;
        (address <= *end).then_some(symbol)
    }
}

/// A perf map that nobody wants but us.
pub struct Scratch {
    file: File,
    place: Place,
}

impl Scratch {
    /// Removes the file unless its process still runs, and returns whether it did.
    pub fn remove(&self) -> bool {
        if (self.place.pid).is_some_and(|pid| Process::of(pid).is_alive()) {
            return false;
        }
        // After an `exec`, the name may be that of the next program's file.
        let identity = |facts: fs::Metadata| (facts.dev(), facts.ino());
        let path = perf_map::path(self.place.own_pid);
        if fs::symlink_metadata(&path).map(identity).ok() == self.file.metadata().map(identity).ok()
        {
            let _ = fs::remove_file(path);
        }
        true
    }
}
