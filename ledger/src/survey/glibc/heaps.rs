//! Finds where an arena's heaps are.

use std::ops::Range;

use super::arena::{Arena, TRIES};
use super::chunk::{HEADER, SMALL_PAGE};
use super::reader::Reader;

/// A thread arena's heap is aligned to the most that it can hold: 64 MiB, or four huge pages.
const ALIGNMENTS: [u64; 3] = [64 << 20, 8 << 20, 4 << 30];
/// Such a heap begins with a record, of this size or one step less.
const LARGEST_RECORD: u64 = 48;

/// Where the memory of a chunk came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The main arena's memory from `brk`. The program may have taken some in between.
    Break,
    /// A mapping that nothing points to: one chunk's, or the main arena's after `brk` has failed.
    Mapping,
    /// A thread arena's heap.
    Thread,
}

#[derive(Clone)]
pub(super) struct Heap {
    pub arena: Arena,
    pub origin: Origin,
    /// For the main arena, this may go on past the heap's end.
    pub range: Range<u64>,
    pub first_chunk: u64,
}

/// Where a heap ends at one moment.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    /// Where the arena's top chunk begins, if that is in this heap.
    pub top: Option<u64>,
    pub end: u64,
}

impl Heap {
    /// The main arena's heap that begins at `start`.
    pub fn of_main(reader: &Reader, arena: Arena, origin: Origin, start: u64) -> Option<Self> {
        Some(Self {
            arena,
            origin,
            range: start..reader.mapping_at(start)?.end,
            first_chunk: start.next_multiple_of(HEADER),
        })
    }

    /// The heap of a main arena that has only used `brk`.
    pub fn contiguous(reader: &Reader, arena: Arena) -> Option<Self> {
        let start = || (arena.top(reader)?.end).checked_sub(arena.system_memory(reader));
        let start = (0..TRIES).find_map(|_| start().filter(|&first| start() == Some(first)))?;
        Self::of_main(reader, arena, Origin::Break, start)
    }

    /// A thread arena's heaps, the newest first.
    pub fn of_thread(reader: &Reader, arena: Arena) -> Vec<Self> {
        let record_size = arena.address % SMALL_PAGE;
        let at = |start: u64| {
            let mapping = reader.mapping_at(start)?;
            let [owner, previous, size] = reader.words(start)?;
            let is_first = arena.address.wrapping_sub(start) == record_size;
            let first_chunk = match is_first {
                true => arena.end().next_multiple_of(HEADER),
                false => start + record_size,
            };
            let heap = Self {
                arena,
                origin: Origin::Thread,
                range: start..start.saturating_add(size).min(mapping.end),
                first_chunk,
            };
            let is_aligned = (start | size).is_multiple_of(SMALL_PAGE);
            (owner == arena.address && is_aligned && size > 0).then_some((heap, previous))
        };
        if record_size > LARGEST_RECORD || !record_size.is_multiple_of(HEADER) {
            return Vec::new();
        }
        let mut next = (0..TRIES).find_map(|_| {
            let top = arena.top(reader)?.start;
            ALIGNMENTS.into_iter().find_map(|it| at(top - top % it))
        });
        let mut heaps = Vec::<Self>::new();
        while let Some((heap, previous)) = next {
            heaps.push(heap);
            let is_new = heaps.iter().all(|it| it.range.start != previous);
            next = at(previous).filter(|_| is_new && previous.is_multiple_of(ALIGNMENTS[1]));
        }
        heaps
    }

    /// Its end as of now, or `None` if it is gone.
    pub fn bounds(&self, reader: &Reader) -> Option<Bounds> {
        let start = self.range.start;
        let mut end = reader.mapping_at(start)?.end;
        if self.origin == Origin::Thread {
            let [owner, _, size] = reader.words(start)?;
            (owner == self.arena.address).then_some(())?;
            end = end.min(start.saturating_add(size));
        } else {
            end = end.min(self.range.end);
        }
        let top = self.arena.top(reader);
        Some(match top.filter(|top| (start..end).contains(&top.start)) {
            Some(top) => Bounds {
                top: Some(top.start),
                end: end.min(top.end),
            },
            None => Bounds { top: None, end },
        })
    }
}
