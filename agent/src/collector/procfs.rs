//! What `/proc` tells of other processes.

use std::sync::LazyLock;
use std::{fs, process};

/// The kernel's flag for a thread that has begun to exit.
const PF_EXITING: u64 = 4;

/// From `/proc/PID/stat`.
pub struct Stat {
    /// Whether its first thread has begun to exit, or has.
    pub is_exiting: bool,
    pub threads: u64,
    /// In clock ticks since boot.
    started: u64,
}

impl Stat {
    pub fn of(pid: u32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // proc(5) numbers the fields from 1, and these begin with its third.
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Self {
            is_exiting: field(9)? & PF_EXITING != 0,
            threads: field(20)?,
            started: field(22)?,
        })
    }

    /// If so, it is no child that the tree has forked since.
    pub fn is_older_than_the_collector(&self) -> bool {
        static OWN: LazyLock<Option<Stat>> = LazyLock::new(|| Stat::of(process::id()));
        OWN.as_ref().is_some_and(|own| self.started < own.started)
    }
}

/// The children of a process's first thread, other than the collector and the one that started it.
pub fn children(pid: u32) -> Vec<u32> {
    let list = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    let ours = [process::id(), std::os::unix::process::parent_id()];
    let children = list
        .split_whitespace()
        .filter_map(|child| child.parse().ok());
    children.filter(|child| !ours.contains(child)).collect()
}

/// A process's resident set, in bytes.
pub fn resident(pid: u32) -> Option<u64> {
    let pages = fs::read_to_string(format!("/proc/{pid}/statm")).ok()?;
    // SAFETY: it only reads a setting.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
    Some(pages.split(' ').nth(1)?.parse::<u64>().ok()? * page as u64)
}
