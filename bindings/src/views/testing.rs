//! Exact counts of what a closure allocates, for tests.
//!
//! ```
//! # #[global_allocator]
//! # static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;
//! # fn main() -> jemalloc_prof::Result<()> {
//! let (sum, usage) = jemalloc_prof::testing::track(|| {
//!     let numbers: Vec<u64> = std::hint::black_box((0..100).collect());
//!     numbers.iter().sum::<u64>()
//! })?;
//! assert_eq!((sum, usage.allocations(), usage.bytes()), (4950, 1, 800));
//! usage.assert_peak_at_most(1024).assert_no_leaks();
//! # Ok(()) }
//! ```

use std::collections::HashMap;
use std::fmt;

use jemalloc_profile::pipeline::largest_stacks;
use jemalloc_profile::{Column, Counts, Profile, View};

use super::assemble::{Assembler, Columns, one};
use super::named;
use super::status::is_global_allocator;
use crate::error::{Error, Result};
use crate::ffi::control::{Unsampled, set_thread_sampling};
use crate::ffi::ctl;
use crate::hooks::events::{EventKind, Events};
use crate::runtime::stack::with_stack;

/// Enough for about a million allocations and their frees.
const QUEUE_BYTES: usize = 1 << 30;

/// Runs `work` with every allocation of this thread sampled, and returns its result with what it
/// used.
///
/// Other threads are neither counted nor disturbed, so tests can run in parallel. That includes
/// threads that `work` starts, but their frees of its objects do count. Each live object takes up to
/// twice its size and a record meanwhile, and about a million allocations can be followed.
pub fn track<R>(work: impl FnOnce() -> R) -> Result<(R, Usage)> {
    let own = Unsampled::enter()?;
    if !ctl::flag(c"prof.active") {
        return Err(Error::Paused);
    }
    if !is_global_allocator() {
        return Err(Error::NotGlobalAllocator);
    }
    let mut events = Events::of_thread(QUEUE_BYTES, ctl::ready()?.thread)?;
    let result = {
        let _all = SampleAll::enter()?;
        work()
    };
    events.close();
    if events.dropped() > 0 {
        return Err(Error::Invalid(format!(
            "{} of the closure's allocations and frees could not be followed; track less work at \
             a time",
            events.dropped()
        )));
    }
    let usage = Usage::replay(&mut events);
    drop(own);
    Ok((result, usage))
}

/// Sampling is off for the thread before and after this.
struct SampleAll {
    before: bool,
}

impl SampleAll {
    fn enter() -> Result<Self> {
        // SAFETY: the name takes and gives a bool.
        let before = unsafe { ctl::exchange(c"thread.prof.sample_all", &true) }?;
        let all = Self { before };
        set_thread_sampling(true)?;
        Ok(all)
    }
}

impl Drop for SampleAll {
    fn drop(&mut self) {
        // Both worked on the way in.
        let _ = set_thread_sampling(false);
        // SAFETY: the name takes a bool.
        let _ = unsafe { ctl::write(c"thread.prof.sample_all", Some(&self.before)) };
    }
}

struct Object {
    stack: u64,
    size: u64,
    /// The numbers of its two events.
    born: usize,
    freed: Option<usize>,
}

/// What a closure allocated. Sizes are those that it asked for, and a reallocation counts as a
/// free and an allocation.
///
/// The assertions panic with the stacks that are to blame.
pub struct Usage {
    objects: Vec<Object>,
    stacks: HashMap<u64, Vec<usize>>,
    peak_bytes: u64,
    peak_event: usize,
}

impl Usage {
    fn replay(events: &mut Events) -> Self {
        let mut usage = Self {
            objects: Vec::new(),
            stacks: HashMap::new(),
            peak_bytes: 0,
            peak_event: 0,
        };
        let (mut live, mut live_bytes) = (HashMap::new(), 0);
        for number in 0.. {
            let Some(event) = events.try_recv() else {
                break;
            };
            let size = event.size() as u64;
            if event.kind() == EventKind::Alloc {
                let stack = event.facts.sample.stack_id;
                let frames = || event.stack().to_vec();
                usage.stacks.entry(stack).or_insert_with(frames);
                live.insert(event.id(), usage.objects.len());
                usage.objects.push(Object {
                    stack,
                    size,
                    born: number,
                    freed: None,
                });
                live_bytes += size;
                if live_bytes > usage.peak_bytes {
                    (usage.peak_bytes, usage.peak_event) = (live_bytes, number);
                }
            } else if let Some(at) = live.remove(&event.id()) {
                usage.objects[at].freed = Some(number);
                live_bytes -= size;
            }
        }
        usage
    }

    fn leaked(&self) -> impl Iterator<Item = &Object> {
        self.objects.iter().filter(|object| object.freed.is_none())
    }

    /// How many allocations it made.
    pub fn allocations(&self) -> u64 {
        self.objects.len() as u64
    }

    /// The bytes in all of them.
    pub fn bytes(&self) -> u64 {
        self.objects.iter().map(|object| object.size).sum()
    }

    /// The most bytes that were live at once.
    pub fn peak_bytes(&self) -> u64 {
        self.peak_bytes
    }

    /// How many were still live when it returned, those in its result included.
    pub fn leaked_allocations(&self) -> u64 {
        self.leaked().count() as u64
    }

    /// The bytes in those.
    pub fn leaked_bytes(&self) -> u64 {
        self.leaked().map(|object| object.size).sum()
    }

    /// All allocations in the alloc columns, and the leaked ones in the inuse columns.
    pub fn profile(&self) -> Result<Profile> {
        with_stack(|| self.profile_at(usize::MAX))
    }

    /// With what was live just after `event` in the inuse columns.
    fn profile_at(&self, event: usize) -> Result<Profile> {
        let _own = Unsampled::enter()?;
        let mut sums = HashMap::<u64, Counts>::new();
        for object in &self.objects {
            let exact = |columns: Columns| one(columns, object.size, 1.0);
            let sum = sums.entry(object.stack).or_default();
            *sum += exact(Counts::alloc);
            if object.born <= event && object.freed.is_none_or(|freed| freed > event) {
                *sum += exact(Counts::inuse);
            }
        }
        let mut assembler = Assembler::new(View::Heap)?;
        for (stack, counts) in sums {
            let site = assembler.site_of_event(&self.stacks[&stack])?;
            assembler.add(site, None, counts)?;
        }
        let mut profile = named(assembler.finish(&mut ())?)?;
        profile.info_mut().sample_rate = 1;
        Ok(profile)
    }

    #[track_caller]
    fn check(&self, what: &str, found: u64, limit: u64, event: usize, column: Column) -> &Self {
        if found > limit {
            let stacks = self.profile_at(event).map_or_else(
                |error| format!("no stacks: {error}"),
                |mut profile| {
                    profile.fold_runtime();
                    largest_stacks(&profile, column)
                },
            );
            panic!("expected at most {limit} {what}, but there were {found}\n{stacks}");
        }
        self
    }

    /// Panics if it made more than `limit` allocations.
    #[track_caller]
    pub fn assert_allocations_at_most(&self, limit: u64) -> &Self {
        let found = self.allocations();
        self.check("allocations", found, limit, 0, Column::AllocObjects)
    }

    /// Panics if it allocated more than `limit` bytes in all.
    #[track_caller]
    pub fn assert_bytes_at_most(&self, limit: u64) -> &Self {
        let found = self.bytes();
        self.check("bytes allocated", found, limit, 0, Column::AllocSpace)
    }

    /// Panics if more than `limit` bytes were live at once.
    #[track_caller]
    pub fn assert_peak_at_most(&self, limit: u64) -> &Self {
        let (found, event) = (self.peak_bytes, self.peak_event);
        self.check("bytes at the peak", found, limit, event, Column::InuseSpace)
    }

    /// Panics if any allocation was still live when it returned.
    #[track_caller]
    pub fn assert_no_leaks(&self) -> &Self {
        let (found, end) = (self.leaked_allocations(), usize::MAX);
        self.check("leaked allocations", found, 0, end, Column::InuseSpace)
    }
}

impl fmt::Debug for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Usage")
            .field("allocations", &self.allocations())
            .field("bytes", &self.bytes())
            .field("peak_bytes", &self.peak_bytes)
            .field("leaked_allocations", &self.leaked_allocations())
            .field("leaked_bytes", &self.leaked_bytes())
            .finish()
    }
}
