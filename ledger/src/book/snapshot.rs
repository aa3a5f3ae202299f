//! Copies of a book's rows, so that a view can work on them with the book unlocked.

use std::sync::Arc;

use hashbrown::HashMap;
use jemalloc_profile::Counts;

use super::sites::{Site, SiteId};
use super::{Book, WindowId};
use crate::assemble::Assembler;
use crate::error::Result;
use crate::event::{Identity, ProcessId};
use crate::memory::Grow;
use crate::source::{
    Classify, Cohort, Each, EachStack, Fate, Group, Measure, Object, Stack, ThreadSums,
};
use crate::sums::Sums;
use crate::survey::{Effort, Life, Sample, Samples};

/// Shorter lives say nothing of what grows.
const SHORTEST_LIFE_NANOSECONDS: u64 = 16_000_000;

/// What to do with the objects that were live when their processes ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Unfreed {
    /// Leave them out, as their memory is gone.
    Gone,
    /// Count them as live, for a report on a whole run.
    Live,
}

struct CopiedStack {
    id: SiteId,
    process: Option<Arc<Identity>>,
    frames: Arc<[u64]>,
    counts: Counts,
}

/// Some stacks, and rows that belong to them.
pub struct Snapshot<Row> {
    stacks: Vec<CopiedStack>,
    pub(super) rows: Vec<(SiteId, Row)>,
}

impl<Row> Snapshot<Row> {
    fn by_stack(
        mut self,
        mut visit: impl FnMut(&CopiedStack, &[(SiteId, Row)]) -> Result<()>,
    ) -> Result<()> {
        self.rows.sort_unstable_by_key(|row| row.0);
        self.stacks.iter().try_for_each(|stack| {
            let rows = &self.rows[self.rows.partition_point(|row| row.0 < stack.id)..];
            visit(
                stack,
                &rows[..rows.partition_point(|row| row.0 == stack.id)],
            )
        })
    }

    /// Gives each row to a view.
    pub fn give_rows(self, out: &mut Assembler, view: Each<'_, Row>) -> Result<()> {
        self.by_stack(|stack, rows| {
            if rows.is_empty() {
                return Ok(());
            }
            let site = out.site(&stack.frames, stack.process.as_ref())?;
            rows.iter().try_for_each(|(_, row)| view(out, site, row))
        })
    }
}

impl Snapshot<ThreadSums> {
    /// Gives each stack to a view.
    pub fn give_stacks(self, out: &mut Assembler, view: EachStack<'_>) -> Result<()> {
        self.by_stack(|stack, rows| {
            let stack = Stack {
                id: stack.id.get(),
                process: stack.process.as_ref(),
                frames: &stack.frames,
                counts: stack.counts,
                threads: &rows.iter().map(|row| row.1).collect::<Vec<_>>(),
            };
            view(out, &stack)
        })
    }
}

impl Site {
    fn unfreed(&self, unfreed: Unfreed) -> &[(u64, Sums)] {
        match unfreed {
            Unfreed::Gone => &[],
            Unfreed::Live => &self.unfreed,
        }
    }
}

fn collect<T>(items: impl Iterator<Item = T>) -> Result<Vec<T>> {
    let mut all = Vec::new();
    for item in items {
        all.with_room()?.push(item);
    }
    Ok(all)
}

/// Where a live sample is in its allocator's heap.
pub struct Block {
    /// The sample's.
    pub id: u64,
    /// That of the object, or of its proxy.
    pub address: u64,
    /// The usable size.
    pub usable: u64,
    /// As in its [`Allocation`](crate::event::Allocation).
    pub is_cleared: bool,
}

impl Book {
    fn live_objects(&self) -> impl Iterator<Item = &super::Object> {
        self.processes.values().flat_map(|it| it.objects.values())
    }

    /// Copies `rows`, and the sites for which `counts` gives any.
    fn snapshot<Row>(
        &self,
        counts: impl Fn(&Site) -> Option<Counts>,
        rows: impl Iterator<Item = (SiteId, Row)>,
    ) -> Result<Snapshot<Row>> {
        let stacks = collect(self.sites.iter().filter_map(|(&id, site)| {
            Some(CopiedStack {
                counts: counts(site)?,
                id,
                process: site.identity.clone(),
                frames: site.frames.clone(),
            })
        }))?;
        let rows = collect(rows)?;
        Ok(Snapshot { stacks, rows })
    }

    /// For [`Source::stacks`](crate::source::Source::stacks).
    pub fn copy_stacks(
        &mut self,
        measure: Measure,
        unfreed: Unfreed,
    ) -> Result<Snapshot<ThreadSums>> {
        // A report on a whole run is never subtracted from another.
        if matches!(measure, Measure::Heap | Measure::HeapByThread) && unfreed == Unfreed::Gone {
            self.show_totals();
        }
        let mut by_thread = HashMap::<_, Sums>::new();
        if measure == Measure::HeapByThread {
            for object in self.live_objects() {
                let key = (object.site, object.thread);
                *by_thread.with_room()?.entry(key).or_default() += object.sums();
            }
        }
        let counts = |site: &Site| {
            let left: Counts = site.unfreed(unfreed).iter().map(|it| it.1.inuse()).sum();
            let at_peak = Some(site.at_peak(self.peak.generation)).filter(|it| !it.is_empty());
            Some(match measure {
                Measure::Heap => site.total.alloc() + site.live.inuse() + left,
                Measure::HeapByThread => site.total.alloc() + left,
                Measure::Live => site.live.inuse() + left,
                Measure::Peak => at_peak?.inuse(),
            })
        };
        let row = |((site, thread), live)| (site, ThreadSums { thread, live });
        self.snapshot(counts, by_thread.into_iter().map(row))
    }

    /// For [`Source::objects`](crate::source::Source::objects).
    pub fn copy_objects(
        &self,
        classify: Classify<'_>,
        now: u64,
        unfreed: Unfreed,
    ) -> Result<Snapshot<Group>> {
        let mut groups = HashMap::<_, Sums>::new();
        let mut add = |site, thread, born, age, sums| -> Result<()> {
            if let Some(class) = classify(&Object { born, age }) {
                *groups
                    .with_room()?
                    .entry((site, thread, class))
                    .or_default() += sums;
            }
            Ok(())
        };
        for it in self.live_objects() {
            let age = now.saturating_sub(it.time);
            add(it.site, Some(it.thread), it.time, age, it.sums())?;
        }
        for (&id, site) in &self.sites {
            let mut left = site.unfreed(unfreed).iter();
            left.try_for_each(|&(age, sums)| add(id, None, 0, age, sums))?;
        }
        let row = |((site, thread, class), sums)| {
            (
                site,
                Group {
                    thread,
                    class,
                    sums,
                },
            )
        };
        let has_any = |site: &Site| !site.live.is_empty() || !site.unfreed(unfreed).is_empty();
        let rows = groups.into_iter().map(row);
        self.snapshot(|it| has_any(it).then(Counts::default), rows)
    }

    /// For [`Window::close`](crate::source::Window::close). The window stays open.
    pub fn copy_window(&self, window: WindowId) -> Result<Snapshot<Cohort>> {
        let (window, mut live) = (&self.windows[&window], HashMap::<_, Sums>::new());
        for (&origin, process) in &self.processes {
            for object in process
                .objects
                .values()
                .filter(|it| it.time >= window.start)
            {
                let key = self.cohort(origin, object, Fate::Live);
                *live.with_room()?.entry(key).or_default() += object.sums();
            }
        }
        let rows = live.iter().chain(&window.settled).map(|(key, &sums)| {
            let row = Cohort {
                requested: key.requested,
                fate: key.fate,
                sums,
            };
            (key.site, row)
        });
        self.snapshot(|_| Some(Counts::default()), rows)
    }

    /// For a survey: the live samples that count for each process.
    pub fn copy_samples(&self, effort: Effort, now: u64) -> Result<HashMap<ProcessId, Samples>> {
        let mut all = HashMap::new();
        for object in self.live_objects() {
            let samples = all.entry(self.sites[&object.site].process);
            let samples = samples.or_insert_with(|| Samples::new(effort, self.processes.len()));
            samples.push(Sample {
                stack: object.site.get(),
                kind: object.kind,
                size: object.usable,
                weight: object.weight,
                age: Sample::age_between(object.time, now),
                proxy: object.block,
                serial: object.born.get(),
            })?;
        }
        Ok(all)
    }

    /// Up to `most` of the objects that a process has allocated and not freed, in no order.
    pub fn copy_blocks(&self, process: ProcessId, most: usize) -> Result<Vec<Block>> {
        let objects = self
            .processes
            .get(&process)
            .into_iter()
            .flat_map(|it| &it.objects);
        let live = objects.filter(|(_, object)| object.freed.is_none() && object.block != 0);
        collect(live.take(most).map(|(&id, object)| Block {
            id,
            address: object.block,
            is_cleared: object.is_cleared,
            usable: object.usable,
        }))
    }

    /// Whether a process has allocated this sample, and not freed it.
    pub fn is_live(&self, process: ProcessId, id: u64) -> bool {
        let object = self
            .processes
            .get(&process)
            .and_then(|it| it.objects.get(&id));
        object.is_some_and(|object| object.freed.is_none())
    }

    /// For a survey: the longest lives of each site's freed objects.
    pub fn copy_lives(&self) -> Result<Vec<Life>> {
        collect(self.sites.iter().flat_map(|(id, site)| {
            let lives = site.lives.into_iter();
            let lives = lives.filter(|&life| life >= SHORTEST_LIFE_NANOSECONDS);
            lives.map(|nanoseconds| Life {
                stack: id.get(),
                nanoseconds,
            })
        }))
    }
}
