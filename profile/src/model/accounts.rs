//! Where a node's resident memory is.

use std::fmt;

/// How many mappings keep their names, for each cause.
const NAMED: usize = 8;

/// One of the shares that add up to RSS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// Objects in use.
    Live,
    /// Holes in pages that live objects pin.
    Fragmentation,
    /// Freed, and not yet given back.
    Cached,
    /// The allocator's and the profiler's own.
    Metadata,
    /// The threads' stacks.
    Stacks,
    /// Mapped files and shared memory.
    Files,
    /// Anonymous memory that is not the allocator's.
    Other,
}

impl Part {
    /// In the order in which they are shown.
    pub const ALL: [Self; 7] = [
        Self::Live,
        Self::Fragmentation,
        Self::Cached,
        Self::Metadata,
        Self::Stacks,
        Self::Files,
        Self::Other,
    ];

    /// The part's name in reports, JSON and metrics.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Live => "live",
            Self::Fragmentation => "fragmentation",
            Self::Cached => "cached",
            Self::Metadata => "metadata",
            Self::Stacks => "stacks",
            Self::Files => "files",
            Self::Other => "other",
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// What keeps a page resident. The numbers are saved in profiles. Their upper digit is the part,
/// so a reader can place a cause that it does not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    /// The allocator's objects.
    Objects = 0x00,
    /// Objects in an interpreter's own pools, as estimated from samples.
    PooledObjects = 0x01,
    /// Further copies of objects, in pages that were written after a fork, as estimated from samples.
    Copied = 0x02,
    /// Free places in slabs.
    Holes = 0x10,
    /// The extra page that each large object has with `cache_oblivious`.
    Padding = 0x11,
    /// glibc's free chunks, in pages that also hold something in use.
    FreeChunks = 0x12,
    /// Free pages that wait for `dirty_decay_ms`.
    Dirty = 0x20,
    /// Free pages that were given up with `MADV_FREE`, which the kernel has not yet taken.
    Muzzy = 0x21,
    /// Pages that jemalloc has given back or never used. Huge pages or `mlockall` keep them.
    Retained = 0x22,
    /// Free objects in the threads' caches.
    ThreadCaches = 0x23,
    /// Whole pages in the free chunks of glibc's main arena.
    MainFreePages = 0x24,
    /// Whole pages in the free chunks of glibc's other arenas.
    ThreadFreePages = 0x25,
    /// The free end of the heap that glibc has from `brk`.
    MainTop = 0x26,
    /// The free ends of glibc's other arenas, which `malloc_trim` leaves alone.
    OtherTops = 0x27,
    /// jemalloc's tables, with the profiler's stacks.
    Tables = 0x30,
    /// The profiler's samples.
    Samples = 0x31,
    /// The threads' stacks.
    Stacks = 0x40,
    /// Those of threads that have ended, and that nobody has joined or detached.
    UnjoinedStacks = 0x41,
    /// Mapped files.
    Files = 0x50,
    /// Shared mappings with no file on a disk: anonymous ones, SysV's, POSIX's and memfds.
    SharedMemory = 0x51,
    /// Any other anonymous memory.
    Anonymous = 0x60,
    /// The heap of the C library's own `malloc`.
    OtherMalloc = 0x61,
    /// Anonymous memory that may be the allocator's or not.
    Unsorted = 0x62,
    /// The variables of programs and libraries, and any other page of a file that was privately written.
    StaticData = 0x63,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Entry {
    #[prost(uint32, tag = "1")]
    cause: u32,
    /// A mapping's name, or empty.
    #[prost(string, tag = "2")]
    name: String,
    #[prost(uint64, tag = "3")]
    bytes: u64,
}

impl Entry {
    fn part(&self) -> Part {
        let known = Part::ALL.get(self.cause as usize >> 4);
        known.copied().unwrap_or(Part::Other)
    }
}

/// One process of a tree.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Member {
    /// The process id.
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    /// The program's name.
    #[prost(string, tag = "2")]
    pub name: String,
    /// The resident bytes, without those that an older process has too.
    #[prost(uint64, tag = "3")]
    pub rss: u64,
}

/// What a walk of glibc's heaps has found. These bytes need not be resident.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Glibc {
    /// The most arenas that a process has.
    #[prost(uint32, tag = "1")]
    pub arenas: u32,
    /// Chunks in use, with those in the threads' caches.
    #[prost(uint64, tag = "2")]
    pub in_use: u64,
    /// Free chunks.
    #[prost(uint64, tag = "3")]
    pub free: u64,
    /// The part of those that is in fastbins.
    #[prost(uint64, tag = "4")]
    pub fast: u64,
    /// From this size on, an object gets a mapping to itself.
    #[prost(uint64, optional, tag = "5")]
    pub mmap_threshold: Option<u64>,
    /// From this size on, an arena's free end is given back.
    #[prost(uint64, optional, tag = "6")]
    pub trim_threshold: Option<u64>,
}

impl Glibc {
    fn merge(&mut self, other: &Self) {
        self.arenas = self.arenas.max(other.arenas);
        self.in_use = self.in_use.saturating_add(other.in_use);
        self.free = self.free.saturating_add(other.free);
        self.fast = self.fast.saturating_add(other.fast);
        self.mmap_threshold = self.mmap_threshold.max(other.mmap_threshold);
        self.trim_threshold = self.trim_threshold.max(other.trim_threshold);
    }
}

/// What is known of processes that run on their own allocator, and not on our jemalloc.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Native {
    /// glibc's heaps, if they are in use and could be read.
    #[prost(message, optional, tag = "1")]
    pub glibc: Option<Glibc>,
    /// Another allocator that is loaded, such as `mimalloc`, or empty.
    #[prost(string, tag = "2")]
    pub allocator: String,
    /// A runtime with a heap of its own, such as `Java`, or empty.
    #[prost(string, tag = "3")]
    pub runtime: String,
    /// The process's id, if it was only read and has no samples.
    #[prost(uint32, optional, tag = "4")]
    pub unsampled_pid: Option<u32>,
    /// Whether that process has our agent or crate, which could be asked instead.
    #[prost(bool, tag = "5")]
    pub has_profiler: bool,
    /// Whether there was no permission to read a process's memory.
    #[prost(bool, tag = "6")]
    pub is_forbidden: bool,
}

impl Native {
    fn merge(&mut self, other: &Self) {
        if let Some(glibc) = &other.glibc {
            self.glibc.get_or_insert_default().merge(glibc);
        }
        for (own, other) in [
            (&mut self.allocator, &other.allocator),
            (&mut self.runtime, &other.runtime),
        ] {
            if own.is_empty() {
                own.clone_from(other);
            }
        }
        self.unsampled_pid = self.unsampled_pid.or(other.unsampled_pid);
        self.has_profiler |= other.has_profiler;
        self.is_forbidden |= other.is_forbidden;
    }
}

/// The resident bytes of a process or a tree of them, by cause. It is saved as it stands here.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Accounts {
    #[prost(message, repeated, tag = "1")]
    entries: Vec<Entry>,
    /// The kernel's figure, less what is [`repeated`](Self::repeated).
    #[prost(uint64, optional, tag = "2")]
    pub rss: Option<u64>,
    /// Bytes of live objects that are not resident: never touched, or in swap.
    #[prost(uint64, tag = "3")]
    pub absent: u64,
    /// Bytes in swap.
    #[prost(uint64, tag = "4")]
    pub swap: u64,
    /// Only in files of earlier releases: bytes that count for each forked process that has them.
    #[prost(uint64, tag = "5")]
    pub shared: u64,
    /// The cgroup's limit.
    #[prost(uint64, optional, tag = "6")]
    pub limit: Option<u64>,
    /// What counts towards that limit.
    #[prost(uint64, optional, tag = "7")]
    pub used: Option<u64>,
    /// The longest of any arena that has dirty pages, where -1 is for ever.
    #[prost(sint64, optional, tag = "8")]
    pub dirty_decay_ms: Option<i64>,
    /// Whether jemalloc has its own threads to give pages back.
    #[prost(bool, tag = "9")]
    pub background_thread: bool,
    /// The processes, if there are several, the largest first.
    #[prost(message, repeated, tag = "10")]
    pub members: Vec<Member>,
    /// The environment variable that holds this jemalloc's options, if it is known.
    #[prost(string, tag = "11")]
    pub variable: String,
    /// Whether sampling began when a profiler attached, so that older objects have no samples.
    #[prost(bool, tag = "12")]
    pub attached: bool,
    /// Set if any of the processes is not on our jemalloc.
    #[prost(message, optional, tag = "13")]
    pub native: Option<Native>,
    /// The process's size just before a profiler attached, if that is known.
    #[prost(message, optional, tag = "14")]
    pub before: Option<Size>,
    /// What the sum of the processes' RSS has beyond this, by counting shared pages for each.
    #[prost(uint64, tag = "15")]
    pub repeated: u64,
    /// The RSS of the agent's collector, which is in no part.
    #[prost(uint64, tag = "16")]
    pub collector: u64,
    /// Set if these are the accounts of a run, from as near to its peak as they could be counted.
    #[prost(message, optional, tag = "20")]
    pub peak: Option<Peak>,
    /// A bit for each part that was not measured.
    #[prost(uint32, tag = "21")]
    unmeasured: u32,
}

/// The most that a run's processes have taken together.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Peak {
    /// The resident bytes, with each page counted once.
    #[prost(uint64, tag = "1")]
    pub rss: u64,
    /// That, less the files and shared memory of the highest reading, if there was any reading.
    #[prost(uint64, optional, tag = "2")]
    pub anonymous: Option<u64>,
    /// The kernel's highest mark for any one process, or 0 if there is none from this run.
    #[prost(uint64, tag = "3")]
    pub largest_process: u64,
}

/// What a process's growth is measured by.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Size {
    /// The resident bytes that are neither files nor metadata.
    #[prost(uint64, tag = "1")]
    pub anonymous: u64,
    /// The bytes of the allocator's live objects, resident or not, if its heap can be read.
    #[prost(uint64, optional, tag = "2")]
    pub objects: Option<u64>,
}

fn sum(bytes: impl Iterator<Item = u64>) -> u64 {
    bytes.fold(0, u64::saturating_add)
}

impl Accounts {
    /// Adds bytes to a cause. `name` is a mapping's, or empty.
    pub fn add(&mut self, cause: Cause, name: &str, bytes: u64) {
        self.add_entry(cause as u32, name, bytes);
    }

    fn add_entry(&mut self, cause: u32, name: &str, bytes: u64) {
        let is_it = |entry: &&mut Entry| entry.cause == cause && entry.name == name;
        if let Some(entry) = self.entries.iter_mut().find(is_it) {
            entry.bytes = entry.bytes.saturating_add(bytes);
        } else if bytes > 0 {
            let name = name.to_owned();
            self.entries.push(Entry { cause, name, bytes });
        }
        // The smallest mapping gives up its name, and keeps its bytes.
        let named = (self.entries.iter().enumerate())
            .filter(|(_, entry)| entry.cause == cause && !entry.name.is_empty());
        if named.clone().count() > NAMED
            && let Some((at, _)) = named.min_by_key(|(_, entry)| entry.bytes)
        {
            let smallest = self.entries.swap_remove(at);
            self.add_entry(cause, "", smallest.bytes);
        }
    }

    /// Moves up to `bytes` that have no name from one cause to another.
    pub fn transfer(&mut self, from: Cause, to: Cause, bytes: u64) {
        let is_it = |entry: &&mut Entry| entry.cause == from as u32 && entry.name.is_empty();
        if let Some(entry) = self.entries.iter_mut().find(is_it) {
            let moved = entry.bytes.min(bytes);
            entry.bytes -= moved;
            self.add(to, "", moved);
        }
    }

    pub(crate) fn variable(&self) -> &str {
        match self.variable.as_str() {
            "" => "MALLOC_CONF",
            name => name,
        }
    }

    /// Adds another process of the same tree.
    pub fn merge(&mut self, other: &Self) {
        for entry in &other.entries {
            self.add_entry(entry.cause, &entry.name, entry.bytes);
        }
        self.rss = self
            .rss
            .into_iter()
            .chain(other.rss)
            .reduce(u64::saturating_add);
        self.absent += other.absent;
        self.swap += other.swap;
        self.repeated += other.repeated;
        self.unmeasured |= other.unmeasured;
        let decays = self.dirty_decay_ms.into_iter().chain(other.dirty_decay_ms);
        self.dirty_decay_ms = decays.max_by_key(|&time| time as u64);
        self.background_thread |= other.background_thread;
        self.attached |= other.attached;
        if let Some(native) = &other.native {
            self.native.get_or_insert_default().merge(native);
        }
    }

    /// What was found in glibc's heaps, if any were walked.
    pub fn glibc(&self) -> Option<&Glibc> {
        self.native.as_ref()?.glibc.as_ref()
    }

    /// The id of a process that was only read, so that nothing is known of owners or growth.
    pub fn unsampled_pid(&self) -> Option<u32> {
        self.native.as_ref()?.unsampled_pid
    }

    /// Whether none of the processes is known to be on our jemalloc.
    pub fn is_all_native(&self) -> bool {
        self.native.is_some() && self.dirty_decay_ms.is_none()
    }

    /// The resident bytes that `malloc_trim(0)` would give back.
    pub fn trimmable(&self) -> u64 {
        let causes = [Cause::MainFreePages, Cause::ThreadFreePages, Cause::MainTop];
        sum(causes.into_iter().map(|cause| self.of(cause)))
    }

    /// Says that these parts were not measured.
    pub fn mark_unmeasured(&mut self, parts: &[Part]) {
        (parts.iter()).for_each(|&part| self.unmeasured |= 1 << part as u32);
    }

    /// Whether a part could be counted. If not, its bytes are under [`Part::Other`].
    pub fn knows(&self, part: Part) -> bool {
        let is_heap_unknown = self.is_all_native() && self.glibc().is_none();
        // Every process has a stack, so without one its pages were not counted.
        let is_hidden = self.is_all_native() && self.of(Cause::Stacks) == 0;
        self.part(part) > 0
            || self.unmeasured & 1 << part as u32 == 0
                && match part {
                    Part::Live | Part::Fragmentation | Part::Cached | Part::Metadata => {
                        !is_heap_unknown && !is_hidden
                    }
                    Part::Stacks => !is_hidden,
                    Part::Files | Part::Other => true,
                }
    }

    /// The present size.
    pub fn size(&self) -> Size {
        let rest = sum([Part::Files, Part::Metadata]
            .map(|part| self.part(part))
            .into_iter());
        let objects = self.of(Cause::Objects).saturating_add(self.absent);
        Size {
            anonymous: self.total().saturating_sub(rest),
            objects: self.glibc().map(|_| objects),
        }
    }

    /// The bytes of a cause.
    pub fn of(&self, cause: Cause) -> u64 {
        let entries = self.entries.iter().filter(|it| it.cause == cause as u32);
        sum(entries.map(|entry| entry.bytes))
    }

    /// The bytes of a cause that are in no named mapping.
    pub fn unnamed(&self, cause: Cause) -> u64 {
        let is_it = |entry: &&Entry| entry.cause == cause as u32 && entry.name.is_empty();
        sum(self.entries.iter().filter(is_it).map(|entry| entry.bytes))
    }

    /// The bytes of a part.
    pub fn part(&self, part: Part) -> u64 {
        let entries = self.entries.iter().filter(|entry| entry.part() == part);
        sum(entries.map(|entry| entry.bytes))
    }

    /// The sum of the parts.
    pub fn total(&self) -> u64 {
        sum(self.entries.iter().map(|entry| entry.bytes))
    }

    /// A part's named mappings, the largest first.
    pub fn mappings(&self, part: Part) -> Vec<(&str, u64)> {
        let named = |entry: &&Entry| entry.part() == part && !entry.name.is_empty();
        let named = self.entries.iter().filter(named);
        let mut mappings: Vec<_> = named.map(|it| (it.name.as_str(), it.bytes)).collect();
        mappings.sort_by_key(|&(name, bytes)| (std::cmp::Reverse(bytes), name));
        mappings
    }
}
