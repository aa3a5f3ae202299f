//! What all views share in making a `Profile` from jemalloc's records.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, SystemTime};

use jemalloc_profile::{
    Builder, Counts, Estimate, Info, LabelsId, Mapping, Profile, StackId, ThreadId, View,
};
use jemalloc_sys_fork::{je_prof_counts_t, je_prof_status_t};

use crate::frames::name::{self, Name};
use crate::room::{self, Budget};
use crate::snapshot::{self, Visitor};
use crate::{Error, Problem, Result, Stats, ctl};

/// Room in the builder is made for this many frames at a time.
const BATCH: usize = 4096;
/// A stack or a sample uses up a batch as this many frames do.
const ENTRY: usize = 16;

/// A stack, with the labels that were in it set apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Site {
    stack: StackId,
    labels: LabelsId,
}

pub(crate) struct Assembler {
    builder: Builder,
    /// What is left of the last batch.
    reserved: usize,
    /// For everything but stacks and samples.
    budget: Budget,
    view: View,
    /// Read before the work, which would otherwise be in them.
    stats: Option<Stats>,
    status: Option<(je_prof_status_t, SystemTime)>,
    threads: HashMap<u64, ThreadId>,
    /// Saves most lookups of those.
    last_thread: Option<(u64, ThreadId)>,
    declared: HashSet<u64>,
    by_addresses: HashMap<Vec<u64>, LabelsId>,
    texts: HashMap<LabelsId, Vec<(&'static str, &'static str)>>,
    with_extras: HashMap<(LabelsId, [&'static str; 2]), LabelsId>,
}

/// Go's `inuse` or `alloc` pair of columns.
pub(crate) type Columns = fn(Estimate, Estimate, u64) -> Counts;

#[inline]
pub(crate) fn counts(columns: Columns, counts: &je_prof_counts_t) -> Counts {
    columns(
        Estimate::new(counts.objects, counts.objects_variance),
        Estimate::new(counts.bytes, counts.bytes_variance),
        counts.samples,
    )
}

/// One sampled object of `size` bytes that stands for `weight` of them.
pub(crate) fn one(columns: Columns, size: u64, weight: f64) -> Counts {
    let (size, variance) = (size as f64, weight * (weight - 1.0));
    columns(
        Estimate::new(weight, variance),
        Estimate::new(weight * size, variance * size * size),
        1,
    )
}

impl Assembler {
    pub(crate) fn new(view: View) -> Result<Self> {
        room::check(0)?;
        Ok(Self {
            stats: crate::stats().ok(),
            builder: Builder::new(Info::default()),
            reserved: 0,
            budget: Budget::default(),
            view,
            status: None,
            threads: HashMap::new(),
            last_thread: None,
            declared: HashSet::new(),
            by_addresses: HashMap::new(),
            texts: HashMap::new(),
            with_extras: HashMap::new(),
        })
    }

    pub(crate) fn reserve(&mut self, stacks: usize, samples: usize) -> Result<()> {
        // What is not used is never touched, while growing would copy all of it.
        let (stacks, samples) = (stacks + BATCH / ENTRY, samples + BATCH / ENTRY);
        // Addresses that went to tables which then find no room for the rest would be lost to the
        // program's small allocations.
        room::check(stacks * 256 + samples * 128)?;
        self.reserve_exactly(stacks, stacks * 48, 0, samples)
    }

    /// Comes before work that goes on after the program has run, and perhaps taken the room.
    pub(crate) fn resume(&mut self) -> Result<()> {
        self.budget.expire();
        room::check(0)
    }

    fn reserve_exactly(
        &mut self,
        stacks: usize,
        frames: usize,
        addresses: usize,
        samples: usize,
    ) -> Result<()> {
        let reserved = self.builder.try_reserve(stacks, frames, addresses, samples);
        if !reserved.map_err(|_| Error::OutOfMemory)? {
            return Ok(());
        }
        self.budget.expire();
        // For the copies of one stack that are made on its way into the builder.
        room::check(addresses * 32)
    }

    #[inline]
    fn make_room(&mut self, frames: usize) -> Result<()> {
        let cost = ENTRY + frames;
        if self.reserved < cost {
            let batch = BATCH.max(cost);
            self.reserve_exactly(batch / ENTRY, batch, batch, batch / ENTRY)?;
            self.reserved = batch;
        }
        self.reserved -= cost;
        Ok(())
    }

    /// Equal stacks get the same site.
    pub(crate) fn site(&mut self, frames: &[u64]) -> Result<Site> {
        self.site_of(frames, false)
    }

    /// For the stacks of one snapshot, which has each of them once.
    pub(crate) fn new_site(&mut self, frames: &[u64]) -> Result<Site> {
        self.site_of(frames, true)
    }

    fn stack(&mut self, frames: &[u64], is_new: bool) -> StackId {
        match is_new {
            true => self.builder.new_stack(frames.iter().copied()),
            false => self.builder.stack(frames.iter().copied()),
        }
    }

    fn site_of(&mut self, frames: &[u64], is_new: bool) -> Result<Site> {
        self.make_room(frames.len())?;
        if !name::may_hold_name(frames) {
            return Ok(Site {
                stack: self.stack(frames, is_new),
                labels: LabelsId::default(),
            });
        }
        let mut stack = Vec::with_capacity(frames.len());
        let mut labels = Vec::new();
        for &address in frames {
            if !name::is_name(address) {
                stack.push(address);
            } else if name::is_label(address) {
                labels.push(address);
            } else {
                stack.push(self.declare(address)?);
            }
        }
        Ok(Site {
            // Without their labels, two stacks may be equal after all.
            stack: self.stack(&stack, is_new && labels.is_empty()),
            labels: self.labels(labels)?,
        })
    }

    /// [`site`](Self::site) for a stack of this machine's words.
    pub(crate) fn site_of_event(&mut self, frames: &[usize]) -> Result<Site> {
        let frames: Vec<_> = frames.iter().map(|&address| address as u64).collect();
        self.site(&frames)
    }

    fn declare(&mut self, address: u64) -> Result<u64> {
        let portable = name::portable(address);
        if !self.declared.contains(&address)
            && let Some(Name { text, detail, line }) = name::lookup(address)
        {
            self.budget.spend(text.len() + detail.len())?;
            self.declared.insert(address);
            let file = Some(detail).filter(|file| !file.is_empty());
            self.builder.named_frame(portable, text, file, line);
        }
        Ok(portable)
    }

    fn labels(&mut self, innermost_first: Vec<u64>) -> Result<LabelsId> {
        if let Some(&known) = self.by_addresses.get(&innermost_first) {
            return Ok(known);
        }
        let outermost_first = innermost_first.iter().rev();
        let texts: Vec<_> = outermost_first
            .filter_map(|&address| name::lookup(address))
            .map(|name| (name.text, name.detail))
            .collect();
        let id = self.label_set(texts)?;
        self.by_addresses.insert(innermost_first, id);
        Ok(id)
    }

    fn label_set(&mut self, texts: Vec<(&'static str, &'static str)>) -> Result<LabelsId> {
        let sizes = texts
            .iter()
            .map(|(key, value)| 64 + key.len() + value.len());
        self.budget.spend(sizes.sum())?;
        let id = self.builder.labels(texts.iter().copied());
        self.texts.insert(id, texts);
        Ok(id)
    }

    /// `site` with one more label.
    pub(crate) fn label(
        &mut self,
        site: Site,
        key: &'static str,
        value: &'static str,
    ) -> Result<Site> {
        let extended = (site.labels, [key, value]);
        if let Some(&labels) = self.with_extras.get(&extended) {
            return Ok(Site { labels, ..site });
        }
        let mut texts = self.texts.get(&site.labels).cloned().unwrap_or_default();
        texts.push((key, value));
        let labels = self.label_set(texts)?;
        self.with_extras.insert(extended, labels);
        Ok(Site { labels, ..site })
    }

    #[inline]
    pub(crate) fn add(&mut self, site: Site, thread: Option<u64>, counts: Counts) -> Result<()> {
        self.make_room(0)?;
        let thread = thread.map(|id| self.thread_id(id)).transpose()?;
        self.builder.add(site.stack, site.labels, thread, counts);
        Ok(())
    }

    #[inline]
    fn thread_id(&mut self, id: u64) -> Result<ThreadId> {
        if let Some((last, known)) = self.last_thread
            && last == id
        {
            return Ok(known);
        }
        let found = match self.threads.get(&id) {
            Some(&found) => found,
            None => self.new_thread(id, "")?,
        };
        self.last_thread = Some((id, found));
        Ok(found)
    }

    fn new_thread(&mut self, id: u64, name: &str) -> Result<ThreadId> {
        self.budget.spend(name.len())?;
        let thread = self.builder.thread(id, name);
        self.threads.insert(id, thread);
        Ok(thread)
    }

    /// Finishes a profile whose samples did not come from a snapshot.
    pub(crate) fn finish_with_mappings(mut self) -> Result<Profile> {
        self.stats = crate::stats().ok();
        snapshot::visit(&mut self)?;
        Ok(self.finish())
    }

    pub(crate) fn finish(self) -> Profile {
        let mut profile = self.builder.finish();
        let info = profile.info_mut();
        info.view = self.view;
        if let Some((status, now)) = self.status {
            let at = |time| now.checked_sub(Duration::from_nanos(status.now.saturating_sub(time)));
            info.time = Some(now);
            info.sample_rate = status.sample_interval;
            info.sampling_since = at(status.since);
            info.peak_time = at(status.peak_time).filter(|_| self.view == View::Peak);
            if !ctl::flag(c"prof.active") {
                info.notes.push(Problem::Paused.to_string());
            } else if status.interrupted != 0 {
                info.notes.push(Problem::WasPaused.to_string());
            }
        }
        if let Some(stats) = self.stats {
            let named = stats.named();
            info.totals = named.map(|(name, bytes)| (name.into(), bytes)).collect();
            if !crate::status::is_global_allocator() {
                info.notes.push(Problem::NotGlobalAllocator.to_string());
            }
        }
        profile
    }
}

/// Takes in all of a snapshot but its stacks and samples.
impl Visitor for Assembler {
    const STACKS: bool = false;

    fn status(&mut self, status: &je_prof_status_t) -> Result<()> {
        // The snapshot began a while ago.
        let since = ctl::ready().map_or(0, |later| later.now.saturating_sub(status.now));
        self.status = Some((*status, SystemTime::now() - Duration::from_nanos(since)));
        Ok(())
    }

    fn mapping(&mut self, mapping: Mapping) -> Result<()> {
        self.budget.spend(mapping.path.len())?;
        self.builder.mapping(mapping);
        Ok(())
    }

    fn thread(&mut self, id: u64, name: &str) -> Result<()> {
        if !name.is_empty() {
            self.new_thread(id, name)?;
        }
        Ok(())
    }
}

/// The name of the first bucket whose limit is above `value`.
pub(crate) fn bucket(buckets: &[(u64, &'static str)], value: u64) -> &'static str {
    let found = buckets.iter().find(|bucket| value < bucket.0);
    found.or(buckets.last()).map_or("", |bucket| bucket.1)
}
