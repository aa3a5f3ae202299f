//! Reads what `/proc` tells of a process: this one, or any other.

pub mod cgroup;
mod files;
mod maps;
mod memory;
mod pages;
mod program;
mod stacks;
mod statics;
mod tally;
mod threads;

use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub use files::{open_build, open_perf_map, path_of};
pub(crate) use maps::Backing;
pub use maps::Line;
pub(crate) use memory::Peek;
pub use memory::{Memory, Witness};
pub(crate) use pages::{Pages, Resident, page_size};
pub use program::{Obstacle, Program};
pub(crate) use stacks::{Life, Stacks};
pub(crate) use statics::zeroed_data;
pub use tally::{Kin, Tally};

/// The kernel's flag for a thread that has begun to exit.
const PF_EXITING: u64 = 4;
/// Its flag for a thread of its own.
const PF_KTHREAD: u64 = 0x20_0000;

/// A process, by its directory in `/proc`. It may have ended, so each reading can fail.
pub struct Process(PathBuf);

/// From a process's or a thread's `stat`.
pub struct Stat {
    /// Whether it is on a core, or waits for one or for a disk.
    pub is_running: bool,
    /// Whether a signal or a debugger has stopped it.
    pub is_stopped: bool,
    /// Whether its first thread has begun to exit, or has.
    pub is_exiting: bool,
    /// Whether it is one of the kernel's own threads.
    pub is_kernel: bool,
    /// Its parent's pid, or 0 if that is outside the namespace.
    pub parent: u64,
    /// The processor time that it has taken, in clock ticks.
    pub ticks: u64,
    /// How many threads it has.
    pub threads: u64,
    /// When it started, in clock ticks since boot.
    pub started: u64,
}

/// The kernel's sums of a process's memory, in bytes.
#[derive(Clone, Copy)]
pub struct Footprint {
    /// The resident set.
    pub rss: u64,
    /// The part of that which belongs to no file.
    pub anonymous: u64,
    /// What has been swapped out.
    pub swap: u64,
    /// The largest that the resident set has been. Of several processes, that of any one.
    pub highest: u64,
}

/// The name of the program in a command line whose arguments end in NUL. A program that has set
/// its title may have put all of them, with spaces, into the first.
pub fn program_name(command_line: &[u8]) -> &[u8] {
    let first = command_line.split(|&byte| byte == 0).next();
    let first = first.unwrap_or_default();
    let is_path = first.contains(&b' ') && Path::new(OsStr::from_bytes(first)).is_file();
    let path = first.split(|&byte| byte == b' ' && !is_path).next();
    let name = path.and_then(|path| path.rsplit(|&byte| byte == b'/').next());
    let name = name.unwrap_or_default();
    name.strip_suffix(b":").unwrap_or(name)
}

impl Process {
    /// The calling process.
    pub fn own() -> Self {
        Self("/proc/self".into())
    }

    /// The process with this pid in the caller's namespace.
    pub fn of(pid: u32) -> Self {
        Self(format!("/proc/{pid}").into())
    }

    /// One of its threads, which `/proc` shows in the same way.
    pub fn thread(&self, id: i64) -> Self {
        Self(self.path(format!("task/{id}")))
    }

    /// A file in its directory.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.join(name)
    }

    /// What a file in its directory says.
    pub fn text(&self, name: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&fs::read(self.path(name)).ok()?).into_owned())
    }

    /// The user that it runs as.
    pub fn user(&self) -> Option<u32> {
        Some(fs::metadata(&self.0).ok()?.uid())
    }

    /// Its state.
    pub fn stat(&self) -> Option<Stat> {
        let stat = self.text("stat")?;
        // proc(5) numbers the fields from 1, and these begin with its third.
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Stat {
            is_running: matches!(fields[0], "R" | "D"),
            is_stopped: matches!(fields[0], "T" | "t"),
            // gVisor shows no flags.
            is_exiting: field(9)? & PF_EXITING != 0 || fields[0] == "Z",
            is_kernel: field(9)? & PF_KTHREAD != 0,
            parent: field(4)?,
            ticks: field(14)? + field(15)?,
            threads: field(20)?,
            started: field(22)?,
        })
    }

    /// Whether it exists, and has not begun to exit.
    pub fn is_alive(&self) -> bool {
        self.stat().is_some_and(|stat| !stat.is_exiting)
    }

    /// The id of the process, which differs from that of any thread but the first.
    pub fn leader(&self) -> Option<u32> {
        let status = self.text("status")?;
        let id = status.lines().find_map(|line| line.strip_prefix("Tgid:"))?;
        id.trim().parse().ok()
    }

    /// The children of a [thread](Self::thread).
    pub fn children(&self) -> Vec<u32> {
        let list = self.text("children").unwrap_or_default();
        let pids = list.split_whitespace();
        pids.filter_map(|pid| pid.parse().ok()).collect()
    }

    /// How much memory it has.
    pub fn footprint(&self) -> Option<Footprint> {
        Footprint::parse(&fs::read(self.path("status")).ok()?)
    }
}

impl Footprint {
    /// That of this process. It allocates nothing, so it works when memory has run out.
    pub fn own() -> Option<Self> {
        // The figures come in the first lines, after the user's groups.
        let (mut file, mut room) = (fs::File::open("/proc/self/status").ok()?, [0; 16 << 10]);
        let len = file.read(&mut room).ok()?;
        Self::parse(&room[..len])
    }

    /// These bytes, less what has gone between two readings of their process. `after` is `None` if
    /// that has ended.
    pub fn less_fall(self, before: Self, after: Option<Self>) -> Self {
        let parts = |it: Self| [it.anonymous, it.rss.saturating_sub(it.anonymous)];
        let (own, before, after) = (parts(self), parts(before), after.map_or([0; 2], parts));
        let [anonymous, files] =
            [0, 1].map(|at| own[at].saturating_sub(before[at].saturating_sub(after[at])));
        Self {
            rss: anonymous + files,
            anonymous,
            ..self
        }
    }

    fn parse(status: &[u8]) -> Option<Self> {
        let field = |key: &str| {
            let mut lines = status.split(|&byte| byte == b'\n');
            let value = lines.find_map(|line| line.strip_prefix(key.as_bytes()))?;
            let value = str::from_utf8(value).ok()?.strip_suffix("kB")?;
            Some(value.trim().parse::<u64>().ok()? << 10)
        };
        let rss = field("VmRSS:")?;
        Some(Self {
            rss,
            anonymous: field("RssAnon:").unwrap_or(rss),
            swap: field("VmSwap:").unwrap_or(0),
            highest: field("VmHWM:").unwrap_or(rss),
        })
    }
}

impl std::ops::Add for Footprint {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self {
            rss: self.rss + other.rss,
            anonymous: self.anonymous + other.anonymous,
            swap: self.swap + other.swap,
            highest: self.highest.max(other.highest),
        }
    }
}
