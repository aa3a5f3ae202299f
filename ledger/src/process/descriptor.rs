//! What glibc knows of a thread, read from the descriptor at the top of its stack.
//!
//! The descriptor is private, and its size and most of its offsets differ between versions. What is
//! used here has kept its place relative to the head of the list of robust mutexes, whose layout is
//! the kernel's. Memory that is no descriptor gives nothing.

use std::ops::Range;

use super::{Memory, page_size};

/// A list head's second word: how far a mutex's lock is from its link.
const FUTEX_OFFSET: u64 = -32i64 as u64;
/// The head is among the first so many words of a descriptor.
const HEAD_WITHIN: u64 = 128;
/// From the head: back to the thread's id, and on to its flags.
const ID_BEFORE: u64 = 16;
const FLAGS_AFTER: u64 = 40;
/// The flags of a thread that has begun to exit, and of one whose stack glibc has taken back.
const EXITING: u32 = 0x10;
const TERMINATED: u32 = 0x20;
/// The stack's start, size and guard are side by side, within so many words after the head.
const BOUNDS_WITHIN: usize = 128;
/// No stack is smaller.
const SMALLEST: u64 = 16 << 10;
/// How far the top may be above the head. On aarch64 the thread's own variables lie between.
const ABOVE: u64 = if cfg!(target_arch = "x86_64") {
    64 << 10
} else {
    16 << 20
};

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
pub(crate) struct Descriptor {
    /// With its guard.
    pub stack: Range<u64>,
    pub life: Life,
}

fn bytes<const N: usize>(memory: &mut Memory, address: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    memory.copy(address, &mut bytes).map(|()| bytes)
}

fn word(memory: &mut Memory, address: u64) -> Option<u64> {
    bytes(memory, address).map(u64::from_ne_bytes)
}

impl Descriptor {
    /// That at the address which `pthread_self` gives.
    pub fn at(memory: &mut Memory, address: u64) -> Option<Self> {
        Self::within(memory, address..address.checked_add(8 * HEAD_WITHIN)?)
    }

    /// The first whose list head is in a range.
    pub fn within(memory: &mut Memory, range: Range<u64>) -> Option<Self> {
        range.step_by(8).find_map(|head| Self::by_head(memory, head))
    }

    /// That with this list head, which the kernel knows of a running thread.
    pub fn by_head(memory: &mut Memory, head: u64) -> Option<Self> {
        if !(SMALLEST..1 << 62).contains(&head) || word(memory, head + 8)? != FUTEX_OFFSET {
            return None;
        }
        let after = (head..).step_by(8).take(BOUNDS_WITHIN);
        let words: Vec<_> = after.map_while(|at| word(memory, at)).collect();
        let stack = words.windows(3).find_map(|it| {
            let (start, size, guard) = (it[0], it[1], it[2]);
            let end = start.checked_add(size)?;
            let is_stack = (start | guard).is_multiple_of(page_size())
                && size >= SMALLEST
                && (1..head.saturating_sub(guard)).contains(&start)
                && (head..head + ABOVE).contains(&end);
            is_stack.then(|| start..end.next_multiple_of(page_size()))
        })?;
        let id = i32::from_ne_bytes(bytes(memory, head - ID_BEFORE)?);
        let flags = u32::from_ne_bytes(bytes(memory, head + FLAGS_AFTER)?);
        // The threads that a forked child has lost never began to exit.
        let life = match flags & (EXITING | TERMINATED) {
            _ if id > 0 => Life::Running,
            EXITING => Life::Unjoined,
            _ => Life::Cached,
        };
        Some(Self { stack, life })
    }
}
