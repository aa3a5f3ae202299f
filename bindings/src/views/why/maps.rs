//! What the kernel says of a process's address space.
//!
//! `smaps` would count each mapping's pages too, but it holds up every `mmap` while it does.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::iter;
use std::ops::Range;
use std::path::Path;

use jemalloc_profile::internal::why::Cause;

use super::threads::stack_ends;
use crate::error::{Error, Result};
use crate::runtime::memory::Budget;

/// A thread's stack lies above a guard of at most this size.
const LARGEST_GUARD: u64 = 64 << 10;
/// Where no thread is known to use it, a larger mapping than this is not taken for a stack.
const USUAL_STACK: u64 = 8 << 20;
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
        Self::anonymous(0..u64::MAX)
    }

    fn anonymous(range: Range<u64>) -> Self {
        Self {
            range,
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

/// How much of a mapping above a guard is a stack: all before the address that this returns.
fn end_of_stack(mapping: &Range<u64>, stack_ends: &[u64]) -> Option<u64> {
    let next = stack_ends.get(stack_ends.partition_point(|&end| end <= mapping.start));
    let is_usual = mapping.end - mapping.start <= USUAL_STACK;
    let known = next.copied().filter(|&end| end <= mapping.end);
    known.or(is_usual.then_some(mapping.end))
}

fn areas(lines: &[Line], stack_ends: &[u64]) -> Vec<Area> {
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
        let is_guarded = line.name.is_empty() && before.is_some_and(is_guard);
        let stack_end = end_of_stack(&line.range, stack_ends).filter(|_| is_guarded);
        let (cause, name) = match line.name.as_str() {
            "" if after.is_some_and(is_rest_of_heap) => (Cause::OtherMalloc, ""),
            "" if stack_end.is_some() => (Cause::Stacks, ""),
            // The executable's zeroed data.
            "" => (Cause::Anonymous, program.map_or("", |it| &it.name)),
            "[heap]" => (Cause::OtherMalloc, ""),
            name if name == "[stack]" || name.contains("pthread stack") => (Cause::Stacks, ""),
            name if name.starts_with("[anon:") => (Cause::Anonymous, name),
            // The agent's ring.
            name if name.starts_with("/memfd:jemalloc-prof") => (Cause::Samples, ""),
            name => (Cause::Files, name),
        };
        let cut = stack_end.filter(|_| cause == Cause::Stacks).unwrap_or(end);
        let area = Area {
            range: start..cut,
            name: name.to_owned(),
            cause,
            is_anonymous: !matches!(cause, Cause::Files | Cause::Samples),
        };
        iter::once(area).chain((cut < end).then(|| Area::anonymous(cut..end)))
    };
    // RSS leaves out the pages of hugetlbfs.
    let counts = |line: &Line| line.is_accessible && !line.name.starts_with("/anon_hugepage");
    let lines = lines.iter().enumerate().filter(|entry| counts(entry.1));
    lines.flat_map(area).collect()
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
    Ok(areas(&lines, &stack_ends(process, &mut budget)?))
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
        let found = areas(&lines, &[]);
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

    #[test]
    fn a_large_mapping_is_a_stack_only_as_far_as_a_thread_uses_it() {
        let maps = "\
1000-2000 ---p 00000000 00:00 0
2000-4000000 rw-p 00000000 00:00 0";
        let lines: Vec<_> = maps.lines().filter_map(Line::parse).collect();
        let cut = |stack_ends: &[u64]| -> Vec<_> {
            let areas = areas(&lines, stack_ends).into_iter();
            areas.map(|it| (it.cause, it.range.end)).collect()
        };
        let (stack, other) = (Cause::Stacks, Cause::Anonymous);
        assert_eq!(cut(&[0x9000]), [(stack, 0x9000), (other, 0x400_0000)]);
        assert_eq!(cut(&[0x400_0000]), [(stack, 0x400_0000)]);
        assert_eq!(cut(&[0x1000, 0x500_0000]), [(other, 0x400_0000)]);
    }
}
