//! Turns a snapshot of jemalloc's store into rows, and into what a profile says of this process.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use hashbrown::HashMap;
use jemalloc_prof_ledger::assemble::{Assembler, Legend, Site};
use jemalloc_prof_ledger::memory::Grow;
use jemalloc_prof_ledger::source::{
    Classify, Each, EachStack, Group, Measure, Object, Stack, ThreadSums,
};
use jemalloc_prof_ledger::sums::Sums;
use jemalloc_profile::{Column, Counts, Estimate, Gap, GapKind, Mapping};
use jemalloc_sys_fork::{je_prof_counts_t, je_prof_sample_t, je_prof_stack_t, je_prof_status_t};

use super::status::{Problem, is_global_allocator};
use crate::error::{Error, Result};
use crate::ffi::snapshot::{self, Records, Visitor};
use crate::ffi::stats::stats;
use crate::ffi::{ctl, libraries, names};

/// Gives each stack of a new snapshot.
pub(super) fn stacks(measure: Measure, view: EachStack<'_>) -> Result<Assembler> {
    if measure != Measure::Peak {
        return Ok(Reader::<true>::read(Rows::Stacks(measure, view), None)?.out);
    }
    ctl::ready()?;
    if !ctl::flag(c"opt.prof_peak") {
        return Err(Error::PeakOff);
    }
    // A peak that moves during the copy mixes two. If it does so every time, the heap has been
    // at its peak all along, and the mix is as good as any one of them.
    for _ in 0..2 {
        let read = Reader::<true, true>::read(Rows::SteadyPeak(view), None)?;
        if !matches!(read.rows, Rows::None) {
            return Ok(read.out);
        }
    }
    Ok(Reader::<true, true>::read(Rows::Stacks(measure, view), None)?.out)
}

/// Gives each live sample of a new snapshot as a group of its own.
pub(super) fn objects(classify: Classify<'_>, view: Each<'_, Group>) -> Result<Assembler> {
    let sites = HashMap::new();
    let rows = Rows::Objects {
        classify,
        view,
        sites,
    };
    Ok(Reader::<true, false, true>::read(rows, None)?.out)
}

/// Gives each stack of a snapshot that was taken earlier, with the totals of that time.
pub(super) fn stacks_of(records: &Records, view: EachStack<'_>) -> Result<Assembler> {
    Ok(Reader::<true>::read(Rows::Stacks(Measure::Heap, view), Some(records))?.out)
}

/// An empty profile of this process as of now, for samples that come from elsewhere.
pub(super) fn assembler() -> Result<Assembler> {
    let mut out = Reader::<false>::read(Rows::None, None)?.out;
    out.place = Some(libraries::place);
    Ok(out)
}

/// What a snapshot is read for, and the view that gets it.
enum Rows<'a> {
    None,
    Stacks(Measure, EachStack<'a>),
    /// Becomes `Stacks` if the peak has stood still during the copy, and otherwise `None`.
    SteadyPeak(EachStack<'a>),
    Objects {
        classify: Classify<'a>,
        view: Each<'a, Group>,
        /// The site of each stack that has something live, by its id.
        sites: HashMap<u64, Site>,
    },
}

/// Turns a snapshot's parts into rows. The parameters are those of [`Visitor`].
struct Reader<'a, const STACKS: bool, const PEAK: bool = false, const SAMPLES: bool = false> {
    out: Assembler,
    rows: Rows<'a>,
    /// When the snapshot was taken.
    now: u64,
    /// The stack whose counts are coming, and those so far.
    id: Option<u64>,
    frames: Vec<u64>,
    counts: Counts,
    threads: Vec<ThreadSums>,
}

#[inline]
fn sums(counts: &je_prof_counts_t) -> Sums {
    Sums {
        samples: counts.samples,
        objects: Estimate::new(counts.objects, counts.objects_variance),
        bytes: Estimate::new(counts.bytes, counts.bytes_variance),
    }
}

/// A number that differs after a reset, in a forked child, and after a restart with the same pid.
fn sampler_id(status: &je_prof_status_t) -> u64 {
    static FIRST_ASKED: AtomicU64 = AtomicU64::new(0);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let set = FIRST_ASKED.compare_exchange(0, now.as_nanos() as u64, Relaxed, Relaxed);
    let first = set.err().unwrap_or(now.as_nanos() as u64);
    BuildHasherDefault::<DefaultHasher>::new().hash_one((first, std::process::id(), status.resets))
}

impl<'a, const STACKS: bool, const PEAK: bool, const SAMPLES: bool>
    Reader<'a, STACKS, PEAK, SAMPLES>
{
    /// Reads `records`, or else a new snapshot.
    fn read(rows: Rows<'a>, records: Option<&Records>) -> Result<Self> {
        ctl::ready()?;
        let legend = Legend {
            addresses: names::ADDRESSES,
            look_up: Box::new(names::lookup),
        };
        let mut reader = Self {
            out: Assembler::new(legend)?,
            rows,
            now: 0,
            id: None,
            frames: Vec::new(),
            counts: Counts::default(),
            threads: Vec::new(),
        };
        // The totals are read first, or they would include the profile itself.
        let stats = records.is_none().then(stats).and_then(Result::ok);
        for (name, bytes) in stats.iter().flat_map(|stats| stats.named()) {
            reader.total(name, bytes)?;
        }
        if (stats.is_some() || records.is_some()) && !is_global_allocator() {
            let note = Problem::NotGlobalAllocator.to_string();
            (reader.out.info).add_gap(Gap::new(GapKind::Unsampled, note));
        }
        match records {
            Some(records) => records.visit(&mut reader)?,
            None => snapshot::visit(&mut reader)?,
        }
        reader.end_stack()?;
        Ok(reader)
    }

    fn measure(&self) -> Option<Measure> {
        match self.rows {
            Rows::Stacks(measure, _) => Some(measure),
            _ => None,
        }
    }

    /// Gives the latest stack to the view, now that all its counts are there.
    #[inline]
    fn end_stack(&mut self) -> Result<()> {
        let Some(id) = self.id.take() else {
            return Ok(());
        };
        let is_held = self.counts.samples(Column::InuseSpace) > 0;
        match &mut self.rows {
            Rows::Stacks(measure, view) if is_held || *measure != Measure::Peak => {
                let stack = Stack {
                    id,
                    process: None,
                    frames: &self.frames,
                    counts: self.counts,
                    threads: &self.threads,
                };
                view(&mut self.out, &stack)?;
            }
            Rows::Objects { sites, .. } if is_held => {
                let site = self.out.site(&self.frames, None)?;
                sites.with_room()?.insert(id, site);
            }
            _ => {}
        }
        Ok(())
    }

    fn describe(&mut self, status: &je_prof_status_t) {
        // The snapshot began a while ago.
        let age = ctl::ready().map_or(0, |later| later.now.saturating_sub(status.now));
        let now = SystemTime::now() - Duration::from_nanos(age);
        let at = |time| now.checked_sub(Duration::from_nanos(status.now.saturating_sub(time)));
        self.out.sampler = Some((sampler_id(status), status.now));
        let (has_totals, info) = (self.measure().is_some() && !PEAK, &mut self.out.info);
        info.time = Some(now);
        info.sample_rate = status.sample_interval;
        info.sampling_since = at(status.since);
        info.peak_time = at(status.peak_time).filter(|_| PEAK);
        if has_totals && status.totals_max == 0 {
            let reason = "the program keeps no totals; start it with prof_totals_max:32768";
            info.mark_unrecorded(&[Column::AllocObjects, Column::AllocSpace], reason);
        }
        if !ctl::flag(c"prof.active") {
            info.add_gap(Gap::new(GapKind::Paused, Problem::Paused.to_string()));
        } else if status.interrupted != 0 {
            info.add_gap(Gap::new(GapKind::Paused, Problem::WasPaused.to_string()));
        }
    }
}

impl<const STACKS: bool, const PEAK: bool, const SAMPLES: bool> Visitor
    for Reader<'_, STACKS, PEAK, SAMPLES>
{
    const STACKS: bool = STACKS;
    const PEAK: bool = PEAK;
    const SAMPLES: bool = SAMPLES;

    fn status(&mut self, status: &je_prof_status_t) -> Result<()> {
        // jemalloc has just made its copy, which may have taken all that was left.
        self.out.resume()?;
        self.now = status.now;
        self.rows = match std::mem::replace(&mut self.rows, Rows::None) {
            Rows::SteadyPeak(_) if ctl::ready()?.peak_generation != status.peak_generation => {
                Rows::None
            }
            Rows::SteadyPeak(view) => Rows::Stacks(Measure::Peak, view),
            rows => rows,
        };
        self.describe(status);
        let samples = match self.measure() {
            Some(Measure::Heap) => status.stacks,
            Some(Measure::HeapByThread) => status.stacks + status.totals_stacks,
            _ => return Ok(()),
        };
        Ok(self.out.reserve(status.stacks as usize, samples as usize)?)
    }

    fn mapping(&mut self, mapping: Mapping) -> Result<()> {
        Ok(self.out.mapping(mapping)?)
    }

    fn thread(&mut self, id: u64, name: &str) -> Result<()> {
        if !name.is_empty() {
            self.out.thread(id, name)?;
        }
        Ok(())
    }

    fn stack(&mut self, stack: &je_prof_stack_t, frames: &[u64]) -> Result<()> {
        self.end_stack()?;
        self.id = Some(stack.id);
        frames.clone_into(&mut self.frames);
        self.threads.clear();
        self.counts = match self.measure() {
            Some(Measure::Heap | Measure::HeapByThread) => sums(&stack.total).alloc(),
            _ => Counts::default(),
        };
        Ok(())
    }

    fn peak(&mut self, held: &je_prof_counts_t) -> Result<()> {
        self.counts = sums(held).inuse();
        Ok(())
    }

    fn live(&mut self, thread: u64, live: &je_prof_counts_t) -> Result<()> {
        let live = sums(live);
        if self.measure() == Some(Measure::HeapByThread) {
            self.threads.with_room()?.push(ThreadSums { thread, live });
        } else if !PEAK {
            self.counts += live.inuse();
        }
        Ok(())
    }

    fn sample(&mut self, sample: &je_prof_sample_t) -> Result<()> {
        self.end_stack()?;
        let (born, age) = (sample.time, self.now.saturating_sub(sample.time));
        if let Rows::Objects {
            classify,
            view,
            sites,
        } = &mut self.rows
            && let Some(class) = classify(&Object { born, age })
            && let Some(&site) = sites.get(&sample.stack_id)
        {
            let group = Group {
                thread: Some(sample.thread),
                class,
                sums: Sums::one(sample.usize_, sample.weight),
            };
            view(&mut self.out, site, &group)?;
        }
        Ok(())
    }

    fn total(&mut self, name: &str, bytes: u64) -> Result<()> {
        self.out.info.totals.push((name.into(), bytes));
        Ok(())
    }
}
