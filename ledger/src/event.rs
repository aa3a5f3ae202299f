//! What can happen in a process, in the one form that every sampler reports it in.

use std::ops::{AddAssign, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::buckets::{LIFETIME, SIZE};
use crate::sums::Sums;

/// A source's own number for a process, from 1 on. Unlike a pid, it is never used again.
pub type ProcessId = u64;

/// Something that a process did.
#[derive(Debug)]
pub enum Event<'a> {
    /// The process has begun, with an empty heap. A source of one process needs no identity.
    Start(Option<Arc<Identity>>),
    /// An allocation was sampled.
    Alloc {
        /// Unique within the process and the children that inherit the object.
        id: u64,
        /// The sampled object.
        allocation: Allocation,
        /// Return addresses, named frames and labels, leaf first.
        stack: &'a [u64],
    },
    /// A sampled object was freed. One that the book does not know is ignored.
    Free {
        /// As in its `Alloc`.
        id: u64,
    },
    /// Objects were sampled and freed, too fast to tell of each. The event's time is the first one's birth.
    Summed {
        /// The objects.
        summed: Summed,
        /// As in `Alloc`.
        stack: &'a [u64],
    },
    /// Anonymous memory was mapped, or a thread was started. It replaces all that was in its range.
    Map {
        /// Whole pages; or for a thread, the first byte of its descriptor.
        range: Range<u64>,
        /// The call that did it.
        call: Call,
    },
    /// Memory was unmapped.
    Unmap {
        /// Its addresses.
        range: Range<u64>,
        /// What was [born](Call::born) later stays: another thread has had the addresses since.
        until: u64,
    },
    /// The process is about to fork. The child inherits all that is live.
    Fork {
        /// The number that the child's events will come under.
        child: ProcessId,
        /// What labels say of the child.
        identity: Arc<Identity>,
    },
    /// The process has exited, or has run another program.
    End,
}

/// Whose memory an object is in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// The allocator's.
    #[default]
    Heap,
    /// An interpreter's own pools, which it maps for itself.
    Pooled,
}

/// What a [`Call`] has made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MapKind {
    /// A mapping that a child gets a copy of.
    Private,
    /// One that it shares.
    Shared,
    /// A thread, with a stack from glibc.
    Thread,
    /// A mapping for [pooled](Kind::Pooled) objects, which have samples of their own.
    Arena,
    /// The same for a `malloc` whose heap cannot be read.
    Heap,
}

/// One recorded call that maps memory.
#[derive(Debug)]
pub struct Call {
    /// What it has made.
    pub kind: MapKind,
    /// When, in nanoseconds on the machine's monotonic clock.
    pub born: u64,
    /// How many such calls it stands for.
    pub weight: f64,
    /// As in [`Event::Alloc`].
    pub stack: Arc<[u64]>,
}

/// One sampled object.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Allocation {
    /// Whose memory it is in.
    pub kind: Kind,
    /// Where the program has it, or 0 if that is not known.
    pub address: u64,
    /// The block that keeps its place in a slab, or 0 if it has none.
    pub proxy: u64,
    /// Whether its first word was zero when it was sampled. A free list's link there is then a new one.
    pub is_cleared: bool,
    /// The bytes that were asked for.
    pub requested: u64,
    /// The bytes that were given, which is what profiles count.
    pub usable: u64,
    /// How many such objects it stands for.
    pub weight: f64,
    /// The sampler's number for the thread that allocated it, within its process.
    pub thread: u64,
}

/// Freed objects that no view tells apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summed {
    /// The bytes that were asked for, for one of them.
    pub requested: u64,
    /// The longest of their lives, in nanoseconds.
    pub life: u64,
    /// What they stand for.
    pub sums: Sums,
}

impl Summed {
    /// One object, which has lived for so long.
    pub fn one(object: &Allocation, life: u64) -> Self {
        Self {
            requested: object.requested,
            life,
            sums: Sums::one(object.usable, object.weight),
        }
    }

    /// Their size and lifetime as views have them. Only objects that agree in both may be added up.
    pub fn buckets(&self) -> (u64, u64) {
        (
            SIZE.round_down(self.requested),
            LIFETIME.round_down(self.life),
        )
    }
}

impl AddAssign for Summed {
    fn add_assign(&mut self, other: Self) {
        self.life = self.life.max(other.life);
        self.sums += other.sums;
    }
}

/// What a profile's labels say of a process.
#[derive(Debug, Default)]
pub struct Identity {
    /// The pid, or 0 until the process has run.
    pub pid: AtomicU32,
    /// The name of its program.
    pub name: String,
    /// The start of its executable's mapping, as stacks have it.
    pub executable: u64,
}

impl Identity {
    /// The pid, once the process has run.
    pub fn pid(&self) -> Option<u32> {
        Some(self.pid.load(Ordering::Relaxed)).filter(|&pid| pid != 0)
    }
}
