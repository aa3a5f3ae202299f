//! Keeps the live objects of one or more processes, and their sums by site, from [`Event`]s.
//!
//! A *site* is one stack, with its labels, in one process. The book has each site's sums as of now
//! and as of the peak, its timeline, each live sampled object, and for each open window what became of its objects.
//!
//! In a book for a window, an event that finds no memory is an error that changes nothing, so it can
//! be applied again. A book for a run has a process to itself, and aborts if there is no memory to
//! follow a fork or to sum up sites.

mod heavy;
mod inheritance;
mod past;
mod sites;
mod snapshot;
#[cfg(test)]
mod tests;
mod totals;

use std::num::NonZeroU64;
use std::sync::Arc;

use hashbrown::HashMap;

use crate::buckets::{AGE, LIFETIME, SIZE};
use crate::error::Result;
use crate::event::{Allocation, Event, Kind, ProcessId, Summed};
use crate::limits::Cap;
use crate::mapped::Space;
use crate::memory::{Budget, Grow};
use crate::source::Fate;
use crate::sums::Sums;
use crate::timeline::pool::Pool;
use heavy::Vote;
use inheritance::Process;
use sites::{Site, SiteId};
pub use snapshot::{Block, Snapshot, Unfreed};
use totals::Totals;

/// How many live samples a book for a window follows. Each free that is lost leaves one for good.
const FOLLOWED: u64 = 400_000;

/// The place of an event among all that the book has had. Times can be equal, and these cannot.
type Serial = NonZeroU64;

/// What views need of an [`Allocation`]. There can be millions, some inside the profiled program.
#[derive(Clone, Copy)]
struct Object {
    kind: Kind,
    /// Its place in the allocator's heap: that of its proxy, if it has one. 0 if that is not known.
    block: u64,
    is_cleared: bool,
    /// No bucket of sizes begins above what this holds.
    requested: u32,
    usable: u64,
    weight: f64,
    thread: u64,
    /// The site that it counts for. After a fork, that may be an heir's.
    site: SiteId,
    time: u64,
    /// The events in which its own process allocated it, and freed it.
    born: Serial,
    freed: Option<Serial>,
}

impl Object {
    fn sums(&self) -> Sums {
        Sums::one(self.usable, self.weight)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct CohortKey {
    site: SiteId,
    requested: u64,
    fate: Fate,
}

/// A window that is open in a book.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowId(Serial);

/// The objects that were allocated from `start` on, and that the book no longer follows.
struct Window {
    start: u64,
    settled: HashMap<CohortKey, Sums>,
}

/// How a book bounds its sites.
enum Bounds {
    /// Sites are never dropped, so a late stack has to earn one.
    Window(Vote),
    /// Any stack gets a site, and idle ones are summed up later.
    Run,
}

/// When the heap was largest.
#[derive(Clone, Copy, Default)]
pub struct Peak {
    /// Its size.
    pub bytes: f64,
    /// Counts the peaks so far.
    pub generation: u64,
    /// The time of the latest.
    pub time: u64,
}

/// The state of a source that knows only events.
pub struct Book {
    processes: HashMap<ProcessId, Process>,
    /// For each process that has mapped anything.
    spaces: HashMap<ProcessId, Space>,
    /// Boxed, since most of a table's room is empty, and it is held twice while it grows.
    sites: HashMap<SiteId, Box<Site>>,
    site_ids: HashMap<(ProcessId, Arc<[u64]>), SiteId>,
    /// For the stacks of new sites.
    budget: Budget,
    /// The address of the frame `[other stacks]`.
    other_stacks: u64,
    bounds: Bounds,
    totals: Totals,
    windows: HashMap<WindowId, Window>,
    serial: Serial,
    changes: u64,
    live: Sums,
    peak: Peak,
    unfollowed: u64,
    /// The time of the latest event. It never goes back.
    time: u64,
    pool: Pool,
    next_sweep: u64,
}

impl Book {
    /// A book for the whole run of a process tree. `other_stacks` is the address of the frame
    /// [`OTHER_STACKS`](crate::limits::OTHER_STACKS).
    pub fn for_run(other_stacks: u64) -> Self {
        Self {
            processes: HashMap::new(),
            spaces: HashMap::new(),
            sites: HashMap::new(),
            site_ids: HashMap::new(),
            budget: Budget::default(),
            other_stacks,
            bounds: Bounds::Run,
            totals: Totals::default(),
            windows: HashMap::new(),
            serial: Serial::MIN,
            changes: 0,
            live: Sums::default(),
            peak: Peak::default(),
            unfollowed: 0,
            time: 0,
            pool: Pool::default(),
            next_sweep: 0,
        }
    }

    /// A book for one window, inside the process that it follows, and so with tighter caps. `rate`
    /// is the mean bytes between samples.
    pub fn for_window(other_stacks: u64, rate: u64) -> Self {
        Self {
            bounds: Bounds::Window(Vote::new(rate)),
            ..Self::for_run(other_stacks)
        }
    }

    /// Takes in an event of a process, which happened at `time`.
    pub fn apply(&mut self, process: ProcessId, time: u64, event: Event<'_>) -> Result<()> {
        if let Event::Alloc { .. } | Event::Free { .. } | Event::Summed { .. } = event {
            for window in self.windows.values_mut() {
                window.settled.with_room()?;
            }
        }
        self.pass_time(time);
        // Frees and ends make sites too, for heirs.
        if matches!(self.bounds, Bounds::Run) && self.sites.len() >= self.totals.next_cut {
            self.sum_up_small_sites();
        }
        match event {
            Event::Start(identity) => self.add_process(process, identity, None),
            Event::Fork { child, identity } => {
                self.add_process(child, Some(identity), Some(process));
                if let Some(space) = self.spaces.get(&process).cloned() {
                    self.spaces.insert(child, space);
                }
            }
            Event::Alloc {
                id,
                allocation,
                stack,
            } => self.alloc(process, time, id, allocation, stack)?,
            Event::Free { id } => self.free(process, time, id),
            Event::Summed { summed, stack } => self.add_summed(process, time, summed, stack)?,
            Event::Map { range, call } => self.spaces.entry(process).or_default().map(range, call),
            Event::Unmap { range, until } => {
                (self.spaces.entry(process)).and_modify(|space| space.unmap(range, until));
            }
            Event::End => {
                self.spaces.remove(&process);
                self.end(process, time);
            }
        }
        Ok(())
    }

    /// Forgets the last test for memory, after something else may have taken some.
    pub fn resume(&mut self) {
        self.budget.expire();
    }

    fn next_serial(&mut self) -> Serial {
        self.serial = self.serial.saturating_add(1);
        self.serial
    }

    fn alloc(
        &mut self,
        process: ProcessId,
        time: u64,
        id: u64,
        allocation: Allocation,
        stack: &[u64],
    ) -> Result<()> {
        // A sample from the moment of joining can come twice.
        match self.processes.get_mut(&process) {
            Some(known) if !known.objects.contains_key(&id) => known.objects.with_room()?,
            _ => return Ok(()),
        };
        let object = Object {
            kind: allocation.kind,
            block: match allocation.proxy {
                0 => allocation.address,
                proxy => proxy,
            },
            is_cleared: allocation.is_cleared,
            requested: allocation.requested.try_into().unwrap_or(u32::MAX),
            usable: allocation.usable,
            weight: allocation.weight,
            thread: allocation.thread,
            site: self.site_for(process, stack, allocation.usable as f64 * allocation.weight)?,
            time,
            born: self.next_serial(),
            freed: None,
        };
        self.changes += 1;
        if matches!(self.bounds, Bounds::Window(_)) && self.live.samples >= FOLLOWED {
            self.unfollowed += 1;
            Cap::ChurnSamples.count(1);
            self.settle_in_windows(process, &object, Fate::Live);
            return Ok(());
        }
        self.add_live(&object).total += object.sums();
        self.process(process).objects.insert(id, object);
        if self.live.bytes.value > self.peak.bytes {
            self.peak = Peak {
                bytes: self.live.bytes.value,
                generation: self.peak.generation + 1,
                time,
            };
        }
        Ok(())
    }

    fn add_summed(
        &mut self,
        process: ProcessId,
        time: u64,
        summed: Summed,
        stack: &[u64],
    ) -> Result<()> {
        let id = self.site_for(process, stack, summed.sums.bytes.value)?;
        self.changes += 1;
        let site = self.site_to_change(id);
        site.total += summed.sums;
        site.record_life(summed.life);
        let (requested, lifetime) = summed.buckets();
        let cohort = CohortKey {
            site: id,
            requested,
            fate: Fate::Freed(lifetime),
        };
        self.settle(cohort, time, summed.sums);
        Ok(())
    }

    fn add_live(&mut self, object: &Object) -> &mut Site {
        self.live += object.sums();
        let site = self.site_to_change(object.site);
        site.live += object.sums();
        site
    }

    fn remove_live(&mut self, object: &Object) -> &mut Site {
        self.live -= object.sums();
        let site = self.site_to_change(object.site);
        site.live -= object.sums();
        site
    }

    /// Records what became of an object that no process has any more.
    fn retire(&mut self, origin: ProcessId, object: &Object, time: u64, is_exit: bool) {
        let (life, site) = (time.saturating_sub(object.time), self.remove_live(object));
        // Also at an exit: the objects of workers that are replaced turn over with them.
        site.record_life(life);
        // A child that never freed its copy of what its parent has freed did not leak it.
        let fate = if is_exit && object.freed.is_none() {
            *site.unfreed_at(AGE.round_down(life)) += object.sums();
            Fate::Abandoned
        } else {
            Fate::Freed(LIFETIME.round_down(life))
        };
        self.settle_in_windows(origin, object, fate);
    }

    /// A window is about allocation, so an object counts for the site of its origin, not of an heir.
    fn cohort(&self, origin: ProcessId, object: &Object, fate: Fate) -> CohortKey {
        CohortKey {
            site: self.site_in(origin, object.site),
            requested: SIZE.round_down(object.requested.into()),
            fate,
        }
    }

    fn settle_in_windows(&mut self, origin: ProcessId, object: &Object, fate: Fate) {
        if self.windows.is_empty() {
            return;
        }
        self.settle(
            self.cohort(origin, object, fate),
            object.time,
            object.sums(),
        );
    }

    fn settle(&mut self, cohort: CohortKey, born: u64, sums: Sums) {
        for window in self.windows.values_mut().filter(|it| born >= it.start) {
            *window.settled.entry(cohort).or_default() += sums;
        }
    }

    /// Starts to keep what becomes of the objects that are allocated from `start` on.
    pub fn open_window(&mut self, start: u64) -> WindowId {
        let (id, settled) = (WindowId(self.next_serial()), HashMap::new());
        self.windows.insert(id, Window { start, settled });
        id
    }

    /// Forgets a window.
    pub fn close_window(&mut self, window: WindowId) {
        self.windows.remove(&window);
    }

    /// What a process has mapped. The copy costs nothing until one of the two changes.
    pub fn space(&self, process: ProcessId) -> Space {
        self.spaces.get(&process).cloned().unwrap_or_default()
    }

    /// Counts the allocations and frees so far.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// When the heap was largest.
    pub fn peak(&self) -> Peak {
        self.peak
    }

    /// How many sampled objects are live.
    pub fn live_samples(&self) -> u64 {
        self.live.samples
    }

    /// How many samples came while a book for a window was full, and so count as live for good.
    pub fn unfollowed(&self) -> u64 {
        self.unfollowed
    }
}
