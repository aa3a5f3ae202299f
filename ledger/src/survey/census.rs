//! What a survey needs to know of an allocator.

use std::ops::Range;

use jemalloc_profile::internal::why::Cause;

use crate::error::Result;

/// Tells what an allocator uses each of its pages for. The process runs on meanwhile.
pub trait Census {
    /// What holds for the whole allocator, or `None` if the process cannot be read.
    fn arenas(&mut self) -> Result<Option<Arenas>>;

    /// Replaces `extents` by the first few in `range`, if any, and moves the range's start on.
    fn extents(&mut self, range: &mut Range<u64>, extents: &mut Vec<Extent>);

    /// The allocator's own totals by name, if they can be had. They serve where pages cannot be counted.
    fn totals(&self) -> Vec<(&'static str, u64)>;
}

/// Sums and settings of all of an allocator's arenas.
pub struct Arenas {
    /// The allocator's ranges that are in no extent, by address.
    pub tables: Vec<Extent>,
    /// Bytes in objects that are the allocator's own.
    pub internal: u64,
    /// Bytes in objects that wait in threads' caches.
    pub thread_caches: u64,
    /// How long unused pages are kept, or -1 for ever, if the allocator goes by time.
    pub dirty_decay_ms: Option<i64>,
    /// Whether a thread gives them back while the program is idle.
    pub background_thread: bool,
}

/// A run of pages with one use.
#[derive(Clone, Debug)]
pub struct Extent {
    /// Its addresses.
    pub range: Range<u64>,
    /// The size of each object in it.
    pub object_size: u64,
    /// How many of those are in use.
    pub objects: u32,
    /// What the rest of it is. Only a slab's rest is [`Cause::Holes`].
    pub unused: Cause,
}
