//! One process's `malloc`: how it is found, and the order in which its chunks are gone through.

use std::ops::Range;

use super::arena::{self, Arena};
use super::chunk::{Chunk, SMALL_PAGE};
use super::heaps::{Heap, Origin};
use super::lists::fast_chunks;
use super::mapped;
use super::reader::{Reader, join};
use super::set::ChunkSet;
use super::settings::Settings;
use super::walk::Walk;
use crate::error::Result;
use crate::memory::{Budget, Grow, preflight};
use crate::process::{Line, Memory, Process};
use crate::survey::Effort;

/// Of a static program's data, this much is searched for the main arena.
const MOST_DATA: u64 = 32 << 20;

/// glibc's `malloc` in another process.
pub struct Malloc {
    pub(super) reader: Reader,
    pub(super) arenas: Vec<Arena>,
    pub(super) settings: Option<Settings>,
    /// The mappings in which a chunk with a mapping to itself may lie, by address.
    mappings: Vec<Range<u64>>,
    /// The mappings of the memory from `brk`.
    breaks: Vec<Range<u64>>,
}

/// A main arena that has heaps which nothing points to.
struct Scattered {
    arena: Arena,
    fast: ChunkSet,
    /// The bytes that have yet to be found.
    missing: u64,
}

fn is_libc(line: &Line) -> bool {
    let name = line.file_name();
    name.starts_with("libc.so") || name.starts_with("libc-2.")
}

/// The mappings that can hold a main arena: libc's data, or else a static program's.
fn data(maps: &[Line]) -> impl Iterator<Item = Range<u64>> {
    let is_static = !maps.iter().any(is_libc);
    let program = maps.iter().find(|line| line.name.starts_with('/'));
    let is_program = move |line: &Line| program.is_some_and(|it| it.name == line.name);
    let lines = (maps.iter()).filter(move |it| is_libc(it) || (is_static && is_program(it)));
    let lines = lines.filter(|line| line.is_private_data);
    lines.map(|line| line.range.start..line.range.end.min(line.range.start + MOST_DATA))
}

impl Malloc {
    /// `None` if the process has no such `malloc`, or has never called it.
    pub fn find(process: &Process, memory: Memory) -> Result<Option<Self>> {
        let maps = process.maps(&mut Budget::default())?;
        let mut reader = Reader::new(process, memory, &maps);
        let (mut arenas, mut settings) = (Vec::new(), Vec::new());
        for range in data(&maps) {
            preflight(2 * (range.end - range.start) as usize)?;
            let words = reader.resident_words(range.clone());
            arenas.extend(arena::find(&reader, &words, range.start));
            settings.extend(Settings::find(&reader, &words, range.start));
        }
        // With a second copy of libc, as from `dlmopen`, one record does not count everything.
        let mains = arenas.iter().filter(|arena| arena.is_main).count();
        let settings = settings.pop().filter(|_| mains == 1);
        let mut mappings = Vec::<Range<u64>>::new();
        for line in maps.iter().filter(|line| line.could_be_heap()) {
            join(&mut mappings, line.range.clone());
        }
        let breaks = maps.iter().filter(|line| line.name == "[heap]");
        let breaks = breaks.map(|line| line.range.clone()).collect();
        let found = Self {
            reader,
            arenas,
            settings,
            mappings,
            breaks,
        };
        Ok((found.system_memory() > 0).then_some(found))
    }

    /// The bytes that glibc itself says it has from the system, as far as that is known.
    pub(super) fn system_memory(&self) -> u64 {
        let heaps = self.arenas.iter().map(|it| it.system_memory(&self.reader));
        heaps.chain(self.mapped()).fold(0, u64::saturating_add)
    }

    fn mapped(&self) -> Option<u64> {
        self.settings.as_ref()?.mapped(&self.reader)
    }

    /// Gives every chunk. Those of one heap come in a row, by address.
    pub fn chunks(
        &mut self,
        effort: Effort,
        mut visit: impl FnMut(Chunk, Origin) -> Result<()>,
    ) -> Result<()> {
        let visit = &mut visit;
        let (mut walked, mut scattered) = (Vec::<Range<u64>>::new(), Vec::new());
        for arena in self.arenas.clone() {
            let heaps = self.heaps(arena);
            let fast = fast_chunks(&mut self.reader, arena, &heaps, effort)?;
            let mut missing = arena.system_memory(&self.reader);
            for heap in heaps {
                if walked.iter().any(|it| it.contains(&heap.range.start)) {
                    continue;
                }
                let end = self.walk(&heap, &fast, effort, visit)?;
                missing = missing.saturating_sub(end - heap.range.start);
                walked.with_room()?.push(heap.range.start..end);
            }
            if arena.is_main && missing > 0 && !arena.is_contiguous(&self.reader) {
                scattered.push(Scattered {
                    arena,
                    fast,
                    missing,
                });
            }
        }
        walked.sort_unstable_by_key(|range| range.start);
        self.search(&walked, &mut scattered, effort, visit)
    }

    /// The heaps of an arena that can be found without a search.
    fn heaps(&self, arena: Arena) -> Vec<Heap> {
        let reader = &self.reader;
        if !arena.is_main {
            return Heap::of_thread(reader, arena);
        } else if arena.is_contiguous(reader) {
            return Heap::contiguous(reader, arena).into_iter().collect();
        }
        let start = self.settings.as_ref().map(|settings| settings.first_heap);
        let first = start.and_then(|start| {
            self.breaks.iter().find(|it| it.contains(&start))?;
            let mut heap = Heap::of_main(reader, arena, Origin::Break, start)?;
            heap.range.end = self.breaks.last()?.end;
            Some(heap)
        });
        first.into_iter().collect()
    }

    /// Returns where the heap ends.
    fn walk(
        &mut self,
        heap: &Heap,
        fast: &ChunkSet,
        effort: Effort,
        visit: &mut impl FnMut(Chunk, Origin) -> Result<()>,
    ) -> Result<u64> {
        match Walk::new(&mut self.reader, heap) {
            Some(walk) => walk.run(
                fast,
                effort,
                #[inline(always)]
                |chunk| visit(chunk, heap.origin),
            ),
            None => Ok(heap.range.start),
        }
    }

    /// Looks at the start of each resident page outside the heaps that have been `walked`, until
    /// all mapped chunks and scattered heaps are found.
    fn search(
        &mut self,
        walked: &[Range<u64>],
        scattered: &mut [Scattered],
        effort: Effort,
        visit: &mut impl FnMut(Chunk, Origin) -> Result<()>,
    ) -> Result<()> {
        let mut found = 0;
        // New mappings go at the top, and the large heaps of Go and Java lie far below them.
        for mapping in self.mappings.clone().into_iter().rev() {
            let (mut at, mut expected) = (mapping.start, self.mapped());
            while let Some(page) = self.reader.next_resident(at..mapping.end) {
                let has_all = expected.is_some_and(|it| it.abs_diff(found) < SMALL_PAGE);
                if has_all && scattered.iter().all(|it| it.missing == 0) {
                    return Ok(());
                }
                effort.check_time()?;
                let next = walked.get(walked.partition_point(|it| it.end <= page));
                if let Some(heap) = next.filter(|it| it.start < page + SMALL_PAGE) {
                    at = heap.end.next_multiple_of(SMALL_PAGE);
                    continue;
                }
                let limit = next.map_or(mapping.end, |it| it.start.min(mapping.end));
                at = page + SMALL_PAGE;
                let Some(header) = self.reader.fresh_header(page) else {
                    continue;
                };
                if let Some(chunk) = mapped::chunk_at(&mut self.reader, page, header, limit) {
                    visit(chunk, Origin::Mapping)?;
                    (at, found, expected) = (chunk.end(), found + chunk.size, self.mapped());
                } else if header.previous_size == 0 && header.is_of_heap() && !header.follows_free()
                {
                    let end = self.walk_scattered(page..limit, scattered, effort, visit)?;
                    at = at.max(end.next_multiple_of(SMALL_PAGE));
                }
            }
        }
        Ok(())
    }

    /// Walks the heap that `range` begins with, if it does, and returns where that ends.
    fn walk_scattered(
        &mut self,
        range: Range<u64>,
        scattered: &mut [Scattered],
        effort: Effort,
        visit: &mut impl FnMut(Chunk, Origin) -> Result<()>,
    ) -> Result<u64> {
        let start = range.start;
        let Some(owner) = scattered.iter_mut().find(|it| it.missing > 0) else {
            return Ok(start);
        };
        let heap = Heap {
            arena: owner.arena,
            origin: Origin::Mapping,
            range,
            first_chunk: start,
        };
        if !Walk::new(&mut self.reader, &heap).is_some_and(|mut walk| walk.begins_row(start)) {
            return Ok(start);
        }
        let end = self.walk(&heap, &owner.fast, effort, visit)?;
        owner.missing = owner.missing.saturating_sub(end - start);
        Ok(end)
    }
}
