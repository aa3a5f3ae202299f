//! The stacks of glibc's threads, read from the descriptor that is at the top of each.
//!
//! The descriptor is private, and most of its offsets differ between versions. What is used here lies
//! around the head of its list of robust mutexes, whose layout is the kernel's. Each value is checked
//! against where it was found, so memory that is no descriptor gives nothing.

use std::ops::Range;

use super::{Line, Pages, Peek, page_size};
use crate::error::Result;
use crate::memory::Budget;

/// A list head's second word: how far a mutex's lock is from its link.
const FUTEX_OFFSET: u64 = -32i64 as u64;
/// The head is among the first so many bytes of a descriptor.
const HEAD_WITHIN: u64 = 1024;
/// In words from the head: back to the thread's id, and on to its flags.
const ID_BEFORE: usize = 2;
const FLAGS_AFTER: usize = 5;
/// The flags of a thread that has begun to exit, and of one whose stack glibc has taken back.
const EXITING: u32 = 0x10;
const TERMINATED: u32 = 0x20;
/// The stack's start, size and guard are side by side, within so many words after the head.
const BOUNDS_WITHIN: usize = 128;
/// No stack is smaller.
const SMALLEST: u64 = 16 << 10;
/// How far below a stack's top its head is sought. On aarch64 the thread's own variables lie between.
const BELOW_TOP: u64 = if cfg!(target_arch = "x86_64") {
    4 << 10
} else {
    16 << 10
};
/// How far below the top it can be at all.
const FARTHEST: u64 = 1 << 20;

/// Why a stack is still mapped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Life {
    Running,
    /// Its thread has ended, and nobody has joined or detached it.
    Unjoined,
    /// glibc keeps it for the next thread.
    Cached,
}

/// One thread's.
#[derive(Debug)]
pub(crate) struct Stack {
    /// With its guard.
    pub range: Range<u64>,
    pub life: Life,
}

impl Stack {
    /// `words` begin [`ID_BEFORE`] words before the address `head`.
    fn parse(head: u64, words: &[[u8; 8]]) -> Option<Self> {
        let word = |at: usize| words.get(ID_BEFORE + at).map(|&it| u64::from_ne_bytes(it));
        word(1).filter(|&it| it == FUTEX_OFFSET)?;
        let range = (0..BOUNDS_WITHIN).find_map(|at| {
            let (start, size, guard) = (word(at)?, word(at + 1)?, word(at + 2)?);
            let end = start.checked_add(size)?;
            let is_stack = size >= SMALLEST
                && (1..head.saturating_sub(guard)).contains(&start)
                && (head..head + FARTHEST).contains(&end)
                && (start | guard).is_multiple_of(page_size());
            is_stack.then(|| start..end.next_multiple_of(page_size()))
        })?;
        let id = i32::from_ne_bytes(*words[0].first_chunk()?);
        let flags = u32::from_ne_bytes(*words.get(ID_BEFORE + FLAGS_AFTER)?.first_chunk()?);
        // The threads that a forked child has lost never began to exit.
        let life = match flags & (EXITING | TERMINATED) {
            _ if id > 0 => Life::Running,
            EXITING => Life::Unjoined,
            _ => Life::Cached,
        };
        Some(Self { range, life })
    }
}

/// A process's memory, for reading descriptors.
pub(crate) struct Stacks(pub Peek);

impl Stacks {
    /// The first whose list head is in a range.
    fn within(&mut self, heads: Range<u64>, pages: &mut Pages) -> Option<Stack> {
        // Reading a page that is not resident could wait for a disk, or for the program itself.
        let first = pages.first(heads.clone(), true)?;
        let end = heads.end + 8 * (BOUNDS_WITHIN as u64 + 2);
        let end = pages.first(first..end, false).unwrap_or(end);
        let start = (first - 8 * ID_BEFORE as u64).max(first - first % page_size());
        let mut bytes = vec![0; (end - start) as usize];
        let len = self.0.read(start, &mut bytes)?;
        let words = bytes[..len].as_chunks().0;
        let places = (start + 8 * ID_BEFORE as u64..heads.end).step_by(8);
        (places.zip(0..words.len())).find_map(|(head, at)| Stack::parse(head, &words[at..]))
    }

    /// That of the thread for which `pthread_self` gave this address, if it is still mapped.
    pub fn of_thread(&mut self, address: u64, pages: &mut Pages) -> Option<Stack> {
        let is_sane = (SMALLEST..1 << 62).contains(&address);
        self.within(is_sane.then(|| address..address + HEAD_WITHIN)?, pages)
    }

    /// All that are at the top of a mapping, or lie side by side below such a one, by rising address.
    ///
    /// From glibc 2.42 a guard is no mapping of its own, so the kernel shows many stacks as one.
    /// `ends` are those of the stacks that the kernel knows to be in use, in rising order.
    pub fn all(
        &mut self,
        lines: &[Line],
        ends: &[u64],
        pages: &mut Pages,
        budget: &mut Budget,
    ) -> Result<Vec<Stack>> {
        let mut all = Vec::<Stack>::new();
        for line in lines
            .iter()
            .filter(|it| it.is_private_data && it.name.is_empty())
        {
            let (mut top, first) = (line.range.end, all.len());
            while top >= line.range.start + BELOW_TOP {
                let stack = self.within(top - BELOW_TOP..top, pages);
                if let Some(stack) = stack.filter(|it| it.range.end == top) {
                    budget.entry(0)?;
                    top = stack.range.start;
                    all.push(stack);
                } else {
                    let below = ends[..ends.partition_point(|&end| end < top)].last();
                    top = below.copied().unwrap_or(0);
                }
            }
            all[first..].reverse();
        }
        Ok(all)
    }
}
