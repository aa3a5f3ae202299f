//! Tells what each mapping is, from its name and its neighbours.

use std::fs::File;
use std::iter;
use std::ops::Range;
use std::sync::Arc;

use jemalloc_profile::internal::why::Cause;

use crate::error::Result;
use crate::memory::{Budget, Grow};
use crate::process::{Backing, Life, Line, Pages, Peek, Process, Stacks, zeroed_data};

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
    /// What its pages are, unless they are the allocator's.
    pub cause: Cause,
    pub is_anonymous: bool,
    pub backing: Backing,
}

impl Area {
    /// The whole address space, for a system that does not tell its mappings.
    pub fn everything() -> Self {
        Self::anonymous(0..u64::MAX)
    }

    fn anonymous(range: Range<u64>) -> Self {
        Self::of(range, (Cause::Anonymous, ""))
    }

    /// Anonymous memory with a cause and a name.
    fn of(range: Range<u64>, (cause, name): (Cause, &str)) -> Self {
        Self {
            range,
            name: name.to_owned(),
            cause,
            is_anonymous: true,
            backing: Backing::default(),
        }
    }
}

/// How much of a mapping above a guard is a stack: all before the address that this returns.
fn end_of_stack(mapping: &Range<u64>, stack_ends: &[u64]) -> Option<u64> {
    let next = stack_ends.get(stack_ends.partition_point(|&end| end <= mapping.start));
    let is_usual = mapping.end - mapping.start <= USUAL_STACK;
    let known = next.copied().filter(|&end| end <= mapping.end);
    known.or(is_usual.then_some(mapping.end))
}

/// Whether `next`, which follows `line`, is what glibc has reserved for a thread's heap to grow into.
pub(super) fn is_rest_of_heap(line: &Line, next: &Line) -> bool {
    let is_aligned = (line.range.start | next.range.end).is_multiple_of(GLIBC_HEAP);
    next.is_reserved() && is_aligned && line.range.start >= GLIBC_HEAPS_FROM
}

/// Whether a mapping has no file on a disk, so that the kernel cannot drop its pages.
fn is_shared_memory(name: &str) -> bool {
    let starts = ["/dev/zero", "/SYSV", "/memfd:", "/dev/shm/", "[anon_shmem:"];
    // `jeheap attach` loads the agent from a memfd, which is none of the program's shared memory.
    starts.iter().any(|start| name.starts_with(start)) && !name.starts_with("/memfd:libjeheap")
}

fn areas(lines: &[Line], stack_ends: &[u64]) -> Vec<Area> {
    let area = |(at, line): (usize, &Line)| {
        let Range { start, end } = line.range;
        let before = lines[..at].last().filter(|it| it.range.end == start);
        let after = lines.get(at + 1).filter(|it| it.range.start == end);
        let is_guard = |it: &Line| it.is_reserved() && start - it.range.start <= LARGEST_GUARD;
        let is_guarded = line.name.is_empty() && before.is_some_and(is_guard);
        let stack_end = end_of_stack(&line.range, stack_ends).filter(|_| is_guarded);
        let (cause, name) = match line.name.as_str() {
            "" if after.is_some_and(|it| is_rest_of_heap(line, it)) => (Cause::OtherMalloc, ""),
            "" if stack_end.is_some() => (Cause::Stacks, ""),
            "" => (Cause::Anonymous, ""),
            "[heap]" => (Cause::OtherMalloc, ""),
            name if name == "[stack]" || name.contains("pthread stack") => (Cause::Stacks, ""),
            name if name.starts_with("[anon:") => (Cause::Anonymous, name),
            // The agent's ring.
            name if name.starts_with("/memfd:jemalloc-prof") => (Cause::Samples, ""),
            name if is_shared_memory(name) => (Cause::SharedMemory, name),
            name => (Cause::Files, name),
        };
        let cut = stack_end.filter(|_| cause == Cause::Stacks).unwrap_or(end);
        let area = Area {
            range: start..cut,
            name: name.to_owned(),
            cause,
            is_anonymous: !matches!(cause, Cause::Files | Cause::SharedMemory | Cause::Samples),
            backing: line.backing,
        };
        iter::once(area).chain((cut < end).then(|| Area::anonymous(cut..end)))
    };
    // RSS leaves out the pages of hugetlbfs.
    let counts = |line: &Line| line.is_accessible && !line.name.starts_with("/anon_hugepage");
    let lines = lines.iter().enumerate().filter(|entry| counts(entry.1));
    lines.flat_map(area).collect()
}

/// Whether a file's name is that of an agent's library. An unpacked copy has a hash after it.
pub(super) fn is_agent(name: &str) -> bool {
    name.starts_with("libjeheap") || name.starts_with("libjemalloc_prof")
}

/// What the static data of a file counts as, and under which name. The agent's is the profiler's own.
pub(super) fn static_data(file: &str) -> (Cause, &str) {
    let name = file.rsplit(['/', ':']).next().unwrap_or_default();
    match is_agent(name) {
        true => (Cause::Tables, ""),
        false => (Cause::StaticData, file),
    }
}

/// Cuts the ranges that are `known` out of an area, whose neighbours only allow a guess.
fn with_known(area: Area, known: &[Area]) -> Vec<Area> {
    let (mut from, end) = (area.range.start, area.range.end);
    let known = &known[known.partition_point(|it| it.range.end <= from)..];
    if !area.is_anonymous || known.first().is_none_or(|it| it.range.start >= end) {
        return vec![area];
    }
    let mut pieces = Vec::new();
    let mut cut = |to: u64, like: &Area| {
        let range = from..to.clamp(from, end);
        from = range.end;
        pieces.extend((!range.is_empty()).then(|| Area::of(range, (like.cause, &like.name))));
    };
    for it in known.iter().take_while(|it| it.range.start < end) {
        cut(it.range.start, &area);
        cut(it.range.end, it);
    }
    cut(end, &area);
    pieces
}

/// A process's areas, by address. `memory` is as for [`Process::memory`].
pub(super) fn read(
    process: &Process,
    memory: Option<Arc<File>>,
    pages: &mut Pages,
) -> Result<Vec<Area>> {
    let mut budget = Budget::default();
    let lines = process.maps(&mut budget)?;
    let ends = process.stack_ends(&mut budget)?;
    let mut known = Vec::new();
    if let Some(mut memory) = Peek::open(process, memory) {
        let zeroed = zeroed_data(&lines, &mut memory, pages);
        known.extend(zeroed.map(|(range, file)| Area::of(range, static_data(file))));
        for stack in Stacks(memory).all(&lines, &ends, pages, &mut budget)? {
            let cause = match stack.life {
                Life::Unjoined => Cause::UnjoinedStacks,
                Life::Running | Life::Cached => Cause::Stacks,
            };
            known.with_room()?.push(Area::of(stack.range, (cause, "")));
        }
    }
    known.sort_unstable_by_key(|it| it.range.start);
    let areas = areas(&lines, &ends).into_iter();
    Ok(areas.flat_map(|area| with_known(area, &known)).collect())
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
            (Cause::Anonymous, ""),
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
