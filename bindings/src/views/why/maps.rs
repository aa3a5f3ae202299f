//! What the kernel says of a process's address space.
//!
//! `smaps` would count each mapping's pages too, but it holds up every `mmap` while it does.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::path::Path;

use jemalloc_profile::pipeline::why::Cause;

use crate::error::{Error, Result};
use crate::runtime::memory::Budget;

/// A thread's stack lies above a guard of at most this size.
const LARGEST_GUARD: u64 = 64 << 10;
/// glibc's heaps for threads are reserved in this size, and aligned to it.
const GLIBC_HEAP: u64 = 64 << 20;
/// Go and Java reserve their heaps in the same way, but below this address.
const GLIBC_HEAPS_FROM: u64 = 1 << 40;

/// A mapping that can be accessed.
#[derive(Debug, PartialEq)]
pub(super) struct Area {
    pub range: Range<u64>,
    /// Its file or the name that the program gave it, or empty.
    pub name: String,
    /// What its pages are, unless they are jemalloc's.
    pub cause: Cause,
    pub is_anonymous: bool,
}

impl Area {
    /// The whole address space, for a system that does not tell its mappings.
    pub fn everything() -> Self {
        Self {
            range: 0..u64::MAX,
            name: String::new(),
            cause: Cause::Anonymous,
            is_anonymous: true,
        }
    }
}

struct Line {
    range: Range<u64>,
    is_accessible: bool,
    name: String,
}

impl Line {
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let address = |text| u64::from_str_radix(text, 16).ok();
        Some(Self {
            range: address(start)?..address(end)?,
            is_accessible: !fields.next()?.starts_with("---"),
            name: fields.nth(3).unwrap_or_default().trim_start().to_owned(),
        })
    }

    fn is_reserved(&self) -> bool {
        !self.is_accessible && self.name.is_empty()
    }
}

fn areas(lines: &[Line]) -> Vec<Area> {
    let executable = lines.iter().find(|line| line.name.starts_with('/'));
    let area = |(at, line): (usize, &Line)| {
        let Range { start, end } = line.range;
        let before = lines[..at].last().filter(|it| it.range.end == start);
        let after = lines.get(at + 1).filter(|it| it.range.start == end);
        let is_guard = |it: &Line| it.is_reserved() && start - it.range.start <= LARGEST_GUARD;
        let is_rest_of_heap = |it: &Line| {
            let is_aligned = (start | it.range.end).is_multiple_of(GLIBC_HEAP);
            it.is_reserved() && is_aligned && start >= GLIBC_HEAPS_FROM
        };
        let program = before.filter(|it| executable.is_some_and(|main| main.name == it.name));
        let (cause, name) = match line.name.as_str() {
            "" if after.is_some_and(is_rest_of_heap) => (Cause::OtherMalloc, ""),
            "" if before.is_some_and(is_guard) => (Cause::Stacks, ""),
            // The executable's zeroed data.
            "" => (Cause::Anonymous, program.map_or("", |it| &it.name)),
            "[heap]" => (Cause::OtherMalloc, ""),
            name if name == "[stack]" || name.contains("pthread stack") => (Cause::Stacks, ""),
            name if name.starts_with("[anon:") => (Cause::Anonymous, name),
            // The agent's ring.
            name if name.starts_with("/memfd:jemalloc-prof") => (Cause::Samples, ""),
            name => (Cause::Files, name),
        };
        Area {
            range: line.range.clone(),
            name: name.to_owned(),
            cause,
            is_anonymous: !matches!(cause, Cause::Files | Cause::Samples),
        }
    };
    // RSS leaves out the pages of hugetlbfs.
    let counts = |line: &Line| line.is_accessible && !line.name.starts_with("/anon_hugepage");
    let lines = lines.iter().enumerate().filter(|entry| counts(entry.1));
    lines.map(area).collect()
}

/// The mappings of the process with this directory in `/proc`, by address.
pub(super) fn read(process: &Path) -> Result<Vec<Area>> {
    let path = process.join("maps");
    let failed = |source| Error::io(format!("read {}", path.display()), source);
    let (mut lines, mut budget) = (Vec::<Line>::new(), Budget::default());
    for line in BufReader::new(File::open(&path).map_err(failed)?).split(b'\n') {
        let line = line.map_err(failed)?;
        budget.spend(line.len())?;
        // The file is made piece by piece, so a mapping that grows meanwhile can come twice.
        let from = lines.last().map_or(0, |last| last.range.end);
        let line = Line::parse(&String::from_utf8_lossy(&line));
        lines.extend(line.filter(|line| line.range.end > from).map(|line| Line {
            range: line.range.start.max(from)..line.range.end,
            ..line
        }));
    }
    Ok(areas(&lines))
}

/// The kernel's sums, in bytes.
#[derive(Clone, Copy)]
pub(super) struct Sums {
    pub rss: u64,
    /// The part of that which belongs to no file.
    pub anonymous: u64,
    pub swap: u64,
}

impl Sums {
    pub fn read(process: &Path) -> Option<Self> {
        let status = fs::read(process.join("status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let field = |key| {
            let value = status.lines().find_map(|line| line.strip_prefix(key))?;
            Some(value.strip_suffix("kB")?.trim().parse::<u64>().ok()? << 10)
        };
        let rss = field("VmRSS:")?;
        Some(Self {
            rss,
            anonymous: field("RssAnon:").unwrap_or(rss),
            swap: field("VmSwap:").unwrap_or(0),
        })
    }

    pub fn mean(self, other: Self) -> Self {
        Self {
            rss: self.rss.midpoint(other.rss),
            anonymous: self.anonymous.midpoint(other.anonymous),
            swap: self.swap.midpoint(other.swap),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mappings_are_told_by_their_names_and_neighbours() {
        let maps = "\
400000-500000 rw-p 00000000 08:01 7     /opt/my shop
500000-600000 rw-p 00000000 00:00 0
700000-800000 rw-p 00000000 00:00 0     [heap]
c000000000-c000400000 rw-p 00000000 00:00 0
c000400000-c004000000 ---p 00000000 00:00 0
7f0000000000-7f0000100000 rw-p 00000000 00:00 0
7f0000100000-7f0004000000 ---p 00000000 00:00 0
7f0004000000-7f0005000000 rw-p 00000000 00:00 0
7f0005000000-7f0005001000 ---p 00000000 00:00 0
7f0005001000-7f0005801000 rw-p 00000000 00:00 0
7f0006000000-7f0006001000 rw-p 00000000 08:01 9     /lib/libc.so.6
7f0006001000-7f0006009000 rw-p 00000000 00:00 0
7f0007000000-7f0008000000 rw-p 00000000 00:00 0     [anon:pool]";
        let lines: Vec<_> = maps.lines().filter_map(Line::parse).collect();
        let found = areas(&lines);
        let found: Vec<_> = found.iter().map(|it| (it.cause, &*it.name)).collect();
        let expected = [
            (Cause::Files, "/opt/my shop"),
            (Cause::Anonymous, "/opt/my shop"),
            (Cause::OtherMalloc, ""),
            (Cause::Anonymous, ""),
            (Cause::OtherMalloc, ""),
            (Cause::Anonymous, ""),
            (Cause::Stacks, ""),
            (Cause::Files, "/lib/libc.so.6"),
            (Cause::Anonymous, ""),
            (Cause::Anonymous, "[anon:pool]"),
        ];
        assert_eq!(found, expected);
    }
}
