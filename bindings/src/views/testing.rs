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

use std::collections::BTreeSet;
use std::fmt;
use std::time::{Duration, Instant};

use jemalloc_prof_ledger::process::Process;
use jemalloc_profile::internal::query::Query;
use jemalloc_profile::internal::report::blame;
use jemalloc_profile::{Column, Counts, Estimate, Names, Profile, View};

use super::status::is_global_allocator;
use super::symbolize::resolve;
use super::{reader, select};
use crate::error::{Error, Result};
use crate::ffi::control::{SampleAll, Unsampled};
use crate::ffi::ctl;
use crate::hooks::tally::{Amount, Members, Open, Tally};
use crate::runtime::family::Family;
use crate::runtime::stack::with_stack;

/// How long [`track_threads`] waits for threads that are still running.
const PATIENCE: Duration = Duration::from_secs(1);
/// A thread that sleeps for less may only be waiting for a lock, on its way out.
const IDLE: Duration = Duration::from_millis(50);

/// Runs `work` with every allocation of this thread sampled, and returns its result with what it
/// used.
///
/// Other threads are neither counted nor disturbed, so tests can run in parallel. That includes
/// threads that `work` starts, for which there is [`track_threads`]; their frees of its objects do
/// count. Each live object takes twice its size and about 70 bytes meanwhile.
pub fn track<R>(work: impl FnOnce() -> R) -> Result<(R, Usage)> {
    let _own = prepare()?;
    let open = Open::new(Members::Thread(ctl::ready()?.thread))?;
    let result = SampleAll::enter().map(|_all| work())?;
    Ok((result, Usage(open.close()?)))
}

/// The same as [`track`], and also counts the threads that `work` starts, and those that they start.
/// So it follows the tasks of a runtime or pool that `work` builds. A thread that was there before
/// is counted while it is in a [`Context`](crate::Context) that was taken in `work`.
///
/// Other tests' threads are still left alone. Afterwards it waits up to a second for the threads
/// to end or go idle, since a thread frees the last of its memory after its closure has returned.
/// It needs Linux.
///
/// ```
/// # #[global_allocator]
/// # static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;
/// # fn main() -> jemalloc_prof::Result<()> {
/// let fill = || std::hint::black_box(vec![1u8; 1 << 20]).len();
/// let (_, usage) = jemalloc_prof::testing::track_threads(|| std::thread::spawn(fill).join())?;
/// assert!(usage.peak_bytes() > 1 << 20);
/// # Ok(()) }
/// ```
pub fn track_threads<R>(work: impl FnOnce() -> R) -> Result<(R, Usage)> {
    let _own = prepare()?;
    if !ctl::flag(c"prof.thread_active_init") {
        return Err(Error::Invalid(
            "new threads are not sampled; remove `prof_thread_active_init:false` from the \
             configuration"
                .to_owned(),
        ));
    }
    let founded = Family::found()?;
    let open = Open::new(Members::Family(founded.family))?;
    let result = {
        let _visit = founded.family.visit();
        work()
    };
    wait_for_threads(&open);
    let mut tally = open.close()?;
    leave_out_list_of_threads(&mut tally)?;
    Ok((result, Usage(tally)))
}

/// Returns when nothing is live, or no other thread that could free it is at work.
fn wait_for_threads(open: &Open) {
    let started = Instant::now();
    let mut idle_since = None;
    while started.elapsed() < PATIENCE {
        let (looked, threads) = (Instant::now(), open.threads_that_may_free());
        if threads.is_empty() {
            return;
        }
        let mut states = (threads.into_iter()).filter_map(|id| Process::own().thread(id).stat());
        if states.any(|state| state.is_running) {
            idle_since = None;
        } else if looked - *idle_since.get_or_insert_with(Instant::now) >= IDLE {
            return;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// The standard library keeps one list of all threads. Whose start makes it grow is chance.
fn leave_out_list_of_threads(tally: &mut Tally) -> Result<()> {
    let addresses: BTreeSet<_> = tally.sites.keys().flat_map(|it| &it.0).copied().collect();
    let addresses = Vec::from_iter(addresses);
    let is_list =
        |name: &String| name.starts_with("std::sys::") && name.contains("::stack_overflow::");
    let named = addresses.iter().zip(resolve(&addresses)?);
    let list: Vec<_> = named
        .filter(|it| it.1.as_ref().is_some_and(is_list))
        .map(|it| it.0)
        .collect();
    tally.leave_out(|stack| stack.iter().any(|address| list.contains(&address)));
    Ok(())
}

fn prepare() -> Result<Unsampled> {
    let own = Unsampled::enter()?;
    if !ctl::flag(c"prof.active") {
        return Err(Error::Paused);
    }
    if !is_global_allocator() {
        return Err(Error::NotGlobalAllocator);
    }
    Ok(own)
}

/// What a closure allocated. Sizes are those that it asked for, and a reallocation counts as a
/// free and an allocation.
///
/// The assertions panic with the owners that are to blame, and with the feature `dwarf` their lines.
pub struct Usage(Tally);

/// When the inuse columns of a profile are taken.
#[derive(Clone, Copy)]
enum Moment {
    Peak,
    End,
}

impl Usage {
    /// How many allocations it made.
    pub fn allocations(&self) -> u64 {
        self.0.total.objects
    }

    /// The bytes in all of them.
    pub fn bytes(&self) -> u64 {
        self.0.total.bytes
    }

    /// The most bytes that were live at once.
    pub fn peak_bytes(&self) -> u64 {
        self.0.peak_bytes
    }

    /// How many were still live when it returned, those in its result included.
    pub fn leaked_allocations(&self) -> u64 {
        self.0.live.objects
    }

    /// The bytes in those.
    pub fn leaked_bytes(&self) -> u64 {
        self.0.live.bytes
    }

    /// All allocations in the alloc columns, and the leaked ones in the inuse columns.
    pub fn profile(&self) -> Result<Profile> {
        with_stack(|| self.profile_at(Moment::End, Names::Functions))
    }

    fn profile_at(&self, moment: Moment, names: Names) -> Result<Profile> {
        let _own = Unsampled::enter()?;
        let exact = |columns: fn(Estimate, Estimate, u64) -> Counts, amount: Amount| {
            let [objects, bytes] =
                [amount.objects, amount.bytes].map(|n| Estimate::exact(n as f64));
            columns(objects, bytes, amount.objects)
        };
        let mut assembler = reader::assembler()?;
        for ((stack, libraries), site) in &self.0.sites {
            let live = match moment {
                Moment::Peak => site.at_peak(self.0.peaks),
                Moment::End => site.live,
            };
            let mut counts = exact(Counts::alloc, site.total);
            counts += exact(Counts::inuse, live);
            let frames = stack.iter().map(|&address| address as u64);
            let frames: Vec<_> = frames.chain(libraries.trailer()).collect();
            let site = assembler.site(&frames, None)?;
            assembler.add(site, None, counts)?;
        }
        let mut query = Query::from(View::Heap);
        query.names = Some(names);
        let mut profile = select(&query, assembler.finish(View::Heap)?)?;
        profile.info_mut().sample_rate = 1;
        Ok(profile)
    }

    #[track_caller]
    fn check(&self, what: &str, found: u64, limit: u64, moment: Moment, column: Column) -> &Self {
        if found > limit {
            #[cfg(feature = "dwarf")]
            let (names, hint) = (Names::Lines, "");
            #[cfg(not(feature = "dwarf"))]
            let (names, hint) = (
                Names::Functions,
                "for files and lines, turn on jemalloc-prof's feature `dwarf`\n",
            );
            let owners = with_stack(|| Ok(blame(&self.profile_at(moment, names)?, column)));
            let owners = owners.unwrap_or_else(|error: Error| format!("no owners: {error}\n"));
            panic!("expected at most {limit} {what}, but there were {found}\n{owners}{hint}");
        }
        self
    }

    /// Panics if it made more than `limit` allocations.
    #[track_caller]
    pub fn assert_allocations_at_most(&self, limit: u64) -> &Self {
        let found = self.allocations();
        self.check(
            "allocations",
            found,
            limit,
            Moment::End,
            Column::AllocObjects,
        )
    }

    /// Panics if it allocated more than `limit` bytes in all.
    #[track_caller]
    pub fn assert_bytes_at_most(&self, limit: u64) -> &Self {
        let found = self.bytes();
        self.check(
            "bytes allocated",
            found,
            limit,
            Moment::End,
            Column::AllocSpace,
        )
    }

    /// Panics if more than `limit` bytes were live at once.
    #[track_caller]
    pub fn assert_peak_at_most(&self, limit: u64) -> &Self {
        let found = self.peak_bytes();
        self.check(
            "bytes at the peak",
            found,
            limit,
            Moment::Peak,
            Column::InuseSpace,
        )
    }

    /// Panics if any allocation was still live when it returned.
    #[track_caller]
    pub fn assert_no_leaks(&self) -> &Self {
        let found = self.leaked_allocations();
        self.check(
            "leaked allocations",
            found,
            0,
            Moment::End,
            Column::InuseSpace,
        )
    }
}

impl fmt::Debug for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Usage")
            .field("allocations", &self.allocations())
            .field("bytes", &self.bytes())
            .field("peak_bytes", &self.peak_bytes())
            .field("leaked_allocations", &self.leaked_allocations())
            .field("leaked_bytes", &self.leaked_bytes())
            .finish()
    }
}
