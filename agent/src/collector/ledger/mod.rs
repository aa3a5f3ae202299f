//! The live objects of a process tree, and their sums by site.
//!
//! An object that was live at a `fork` is in both processes. It is counted once, for as long as any
//! of them has it: for the one that allocated it, and after that for an heir.

mod rows;
mod sums;
#[cfg(test)]
mod tests;
mod totals;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use jemalloc_prof::internal::{AGES, LIFETIMES, SIZES, bucket};
use jemalloc_prof::jemalloc_profile::View;

pub use rows::Row;
use sums::Sums;
use totals::SITES;

/// Inheritance is followed through this many generations.
const GENERATIONS: usize = 64;

pub type ProcessId = u64;
type SiteId = u64;

/// What a profile's labels say of a process.
#[derive(Default)]
pub struct Identity {
    /// 0 until the process has run.
    pub pid: AtomicU32,
    pub name: String,
    /// Where its executable is in the common address space.
    pub executable: u64,
}

/// One stack, with its labels, in one process.
struct Site {
    process: Arc<Identity>,
    frames: Arc<[u64]>,
    total: Sums,
    /// Whether a scrape has shown its total, and what earlier ones showed as other stacks' instead.
    is_named: bool,
    unnamed_bytes: f64,
    live: Sums,
    /// What it held at the peak of this generation. At any later peak, it held `live`.
    saved: (Sums, u64),
    /// What was live when its process ended, by age.
    unfreed: Vec<(&'static str, Sums)>,
    /// The longest lives of its freed objects, in nanoseconds, the shortest first. 0 is none.
    lives: [u64; 4],
}

impl Site {
    fn unfreed_at(&mut self, age: &'static str) -> &mut Sums {
        let at = self.unfreed.iter().position(|entry| entry.0 == age);
        let at = at.unwrap_or_else(|| {
            self.unfreed.push((age, Sums::default()));
            self.unfreed.len() - 1
        });
        &mut self.unfreed[at].1
    }

    fn at_peak(&self, generation: u64) -> Sums {
        if self.saved.1 == generation {
            self.saved.0
        } else {
            self.live
        }
    }
}

#[derive(Clone, Copy)]
struct Object {
    site: SiteId,
    size: u64,
    weight: f64,
    proxy: u64,
    time: u64,
    /// The numbers of the events in which its own process allocated it, and freed it.
    born: u64,
    freed: Option<u64>,
    /// The process that it is counted for.
    holder: ProcessId,
}

impl Object {
    fn amount(&self) -> (u64, f64) {
        (self.size, self.weight)
    }
}

#[derive(Default)]
struct Process {
    identity: Arc<Identity>,
    has_ended: bool,
    /// By the sample's id. Objects stay here after a free or the end, while an heir has them.
    objects: HashMap<u64, Object>,
    parent: Option<ProcessId>,
    /// The number of the event that forked it.
    forked: u64,
    children: Vec<ProcessId>,
    /// Inherited objects that it has freed, each with the number of that event.
    dropped: HashMap<u64, u64>,
    /// Inherited objects that are counted for it, each with the process that allocated it.
    adopted: HashSet<(ProcessId, u64)>,
}

/// The labels that a view adds to a row.
pub type ViewLabels = [Option<(&'static str, &'static str)>; 2];

/// What has been allocated and freed since a time.
struct Window {
    start: u64,
    freed: HashMap<(SiteId, ViewLabels), Sums>,
}

#[derive(Default)]
pub struct Ledger {
    processes: HashMap<ProcessId, Process>,
    sites: HashMap<SiteId, Site>,
    site_ids: HashMap<(ProcessId, Arc<[u64]>), SiteId>,
    /// The number of sites at which small ones are next summed up.
    sites_limit: usize,
    /// How many sites scrapes have named.
    named: usize,
    /// The stack that stands for the others.
    other_stacks: Arc<[u64]>,
    windows: HashMap<u64, Window>,
    /// Numbers events, and gives every other id here.
    counter: u64,
    /// The number of the latest allocation or free.
    changed: u64,
    live: Sums,
    peak_bytes: f64,
    peak_generation: u64,
    pub peak_time: u64,
    /// How many processes were too many generations down to inherit.
    pub orphans: u64,
}

fn churn_labels(object: &Object, lifetime: &'static str) -> ViewLabels {
    [
        Some(("lifetime", lifetime)),
        Some(("size", bucket(SIZES, object.size))),
    ]
}

fn age(object: &Object, now: u64) -> &'static str {
    bucket(AGES, now.saturating_sub(object.time) / 1_000_000_000)
}

impl Ledger {
    /// `other_stacks` is the address of the frame `[other stacks]`.
    pub fn new(other_stacks: u64) -> Self {
        Self {
            sites_limit: SITES,
            other_stacks: [other_stacks].into(),
            ..Self::default()
        }
    }

    fn next(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    /// It differs whenever a profile of `view` that has what was never freed would.
    pub fn version(&self, view: View) -> u64 {
        if view == View::Peak {
            self.peak_generation
        } else {
            self.changed
        }
    }

    pub fn sizes(&self) -> (u64, u64) {
        (self.sites.len() as u64, self.live.samples as u64)
    }

    /// The process and its ancestors, each with the last event of its that the process inherited.
    fn lineage(&self, process: ProcessId) -> impl Iterator<Item = (ProcessId, u64)> {
        std::iter::successors(Some((process, u64::MAX)), |(process, _)| {
            let process = self.processes.get(process)?;
            Some((process.parent?, process.forked))
        })
    }

    pub fn add_process(&mut self, identity: Arc<Identity>, parent: Option<ProcessId>) -> ProcessId {
        let id = self.next();
        let is_far = parent.is_some_and(|parent| self.lineage(parent).count() >= GENERATIONS);
        self.orphans += u64::from(is_far);
        let parent = parent.filter(|_| !is_far);
        if let Some(parent) = parent.and_then(|parent| self.processes.get_mut(&parent)) {
            parent.children.push(id);
        }
        let process = Process {
            identity,
            parent,
            forked: id,
            ..Process::default()
        };
        self.processes.insert(id, process);
        id
    }

    fn site(&mut self, process: ProcessId, frames: Arc<[u64]>) -> SiteId {
        let next = self.next();
        *(self.site_ids.entry((process, frames))).or_insert_with_key(|(_, frames)| {
            let identity = self
                .processes
                .get(&process)
                .map(|found| found.identity.clone());
            let site = Site {
                process: identity.unwrap_or_default(),
                frames: frames.clone(),
                total: Sums::default(),
                is_named: false,
                unnamed_bytes: 0.0,
                live: Sums::default(),
                saved: (Sums::default(), self.peak_generation),
                unfreed: Vec::new(),
                lives: [0; 4],
            };
            self.sites.insert(next, site);
            next
        })
    }

    /// Adds an object to what is live, or takes it away. A new peak copies nothing: each site saves
    /// its sums when they next change.
    fn count(&mut self, object: &Object, sign: f64) -> &mut Site {
        self.live.count(object.amount(), sign);
        let site = (self.sites.get_mut(&object.site)).expect("a site with live objects is kept");
        site.saved = (site.at_peak(self.peak_generation), self.peak_generation);
        site.live.count(object.amount(), sign);
        site
    }

    pub fn alloc(
        &mut self,
        process: ProcessId,
        id: u64,
        (size, weight, proxy): (u64, f64, u64),
        frames: Arc<[u64]>,
        time: u64,
    ) {
        // A sample from the moment of joining can come twice.
        if (self.processes.get(&process)).is_none_or(|known| known.objects.contains_key(&id)) {
            return;
        }
        if self.sites.len() >= self.sites_limit {
            self.sum_up_small_sites();
        }
        let site = self.site(process, frames);
        self.changed = self.next();
        let object = Object {
            site,
            size,
            weight,
            proxy,
            time,
            born: self.changed,
            freed: None,
            holder: process,
        };
        self.count(&object, 1.0).total.count(object.amount(), 1.0);
        self.process(process).objects.insert(id, object);
        if self.live.bytes > self.peak_bytes {
            (self.peak_bytes, self.peak_time) = (self.live.bytes, time);
            self.peak_generation += 1;
        }
    }

    fn process(&mut self, id: ProcessId) -> &mut Process {
        (self.processes.get_mut(&id)).expect("a process is kept while anything refers to it")
    }

    pub fn free(&mut self, process: ProcessId, id: u64, time: u64) {
        let allocated = |&(ancestor, inherited): &(ProcessId, u64)| {
            let object = self
                .processes
                .get(&ancestor)
                .and_then(|found| found.objects.get(&id));
            object.is_some_and(|object| object.born < inherited)
        };
        let Some((origin, _)) = self.lineage(process).find(allocated) else {
            return;
        };
        self.changed = self.next();
        let (event, freer) = (self.changed, self.process(process));
        match freer.objects.get_mut(&id).filter(|_| origin == process) {
            Some(object) => object.freed = Some(event),
            None => _ = freer.dropped.insert(id, event),
        }
        self.settle(origin, id, time, false);
    }

    /// The process has exited, or has run another program.
    pub fn end(&mut self, process: ProcessId, time: u64) {
        let ended = self.process(process);
        ended.has_ended = true;
        let own = ended.objects.keys().map(|&id| (process, id));
        for (origin, id) in own.chain(ended.adopted.iter().copied()).collect::<Vec<_>>() {
            self.settle(origin, id, time, true);
        }
        let mut next = Some(process);
        while let Some(id) =
            next.filter(|id| self.processes[id].has_ended && self.processes[id].children.is_empty())
        {
            next = self.processes.remove(&id).and_then(|gone| gone.parent);
            if let Some(parent) = next {
                self.process(parent).children.retain(|&child| child != id);
            }
        }
    }

    /// A process that still has an object: `process` itself, or else a descendant that was forked
    /// after the event `born` and before the event `freed`.
    fn holder(
        &self,
        process: ProcessId,
        id: u64,
        born: u64,
        freed: Option<u64>,
    ) -> Option<ProcessId> {
        let found = &self.processes[&process];
        if !found.has_ended && freed.is_none() {
            return Some(process);
        }
        // Children are in the order of their forks, and a child's id is the number of that event.
        let heirs = &found.children[found.children.partition_point(|&child| child < born)..];
        // A child that has not run may never: its fork may have failed. It is given the benefit of
        // the doubt only where its parent has ended, as a daemon's does.
        let has_run =
            |child: &ProcessId| self.processes[child].identity.pid.load(Ordering::Relaxed) != 0;
        let heirs = heirs
            .iter()
            .take_while(|&&child| child < freed.unwrap_or(u64::MAX));
        heirs
            .filter(|child| freed.is_none() || has_run(child))
            .find_map(|&heir| {
                self.holder(
                    heir,
                    id,
                    born,
                    self.processes[&heir].dropped.get(&id).copied(),
                )
            })
    }

    /// Counts an object for whichever process has it now, or no longer counts it.
    fn settle(&mut self, origin: ProcessId, id: u64, time: u64, is_exit: bool) {
        let object = self.processes[&origin].objects[&id];
        let holder = self.holder(origin, id, object.born, object.freed);
        if holder == Some(object.holder) {
            return;
        }
        self.process(object.holder).adopted.remove(&(origin, id));
        let site = self.count(&object, -1.0);
        if let Some(holder) = holder {
            let frames = site.frames.clone();
            let object = Object {
                site: self.site(holder, frames),
                holder,
                ..object
            };
            self.count(&object, 1.0);
            self.process(holder).adopted.insert((origin, id));
            self.process(origin).objects.insert(id, object);
            return;
        }
        // A child that never freed its copy of what its parent has freed did not leak it.
        let leaked = is_exit && object.freed.is_none();
        if leaked {
            site.unfreed_at(age(&object, time))
                .count(object.amount(), 1.0);
        }
        let life = time.saturating_sub(object.time);
        if !is_exit && life > site.lives[0] {
            site.lives[0] = life;
            site.lives.sort_unstable();
        }
        self.process(origin).objects.remove(&id);
        let lifetime = bucket(LIFETIMES, life / 1000);
        let labels = churn_labels(&object, if leaked { "live" } else { lifetime });
        for window in self
            .windows
            .values_mut()
            .filter(|window| object.time >= window.start)
        {
            (window.freed.entry((object.site, labels)).or_default()).count(object.amount(), 1.0);
        }
    }

    /// Starts to follow what is allocated from `start` on, for [`churn`](Self::churn).
    pub fn open_window(&mut self, start: u64) -> u64 {
        let (id, freed) = (self.next(), HashMap::new());
        self.windows.insert(id, Window { start, freed });
        id
    }

    pub fn close_window(&mut self, window: u64) {
        self.windows.remove(&window);
    }
}
