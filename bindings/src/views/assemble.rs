//! What all views share in making a `Profile` from jemalloc's records.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::time::{Duration, SystemTime};

use jemalloc_profile::internal::why::{EVIDENCE, Evidence};
use jemalloc_profile::{
    Builder, Column, Counts, Estimate, Info, LabelsId, Mapping, Profile, StackId, ThreadId, View,
};
use jemalloc_sys_fork::{je_prof_counts_t, je_prof_sample_t, je_prof_stack_t, je_prof_status_t};

use super::status::{Problem, is_global_allocator};
use crate::error::Result;
use crate::ffi::ctl;
use crate::ffi::names::{self, Name};
use crate::ffi::snapshot::{self, Records, Visitor};
use crate::ffi::stats::stats;
use crate::runtime::limits::note_mark;
use crate::runtime::memory::{Budget, Map, preflight};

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

type LabelTexts = Vec<(Cow<'static, str>, Cow<'static, str>)>;

/// What a view reads from a snapshot, in the order of these methods. Each adds its samples to `out`.
#[expect(unused_variables, reason = "the defaults ignore their part")]
pub(crate) trait Reader {
    /// Whether to copy the stacks, with their counts by thread.
    const STACKS: bool = true;
    /// Whether to copy what each stack held at the peak.
    const PEAK: bool = false;
    /// Whether to copy each live sample.
    const SAMPLES: bool = false;

    fn status(&mut self, out: &mut Assembler, status: &je_prof_status_t) -> Result<()> {
        Ok(())
    }

    fn stack(
        &mut self,
        out: &mut Assembler,
        stack: &je_prof_stack_t,
        frames: &[u64],
    ) -> Result<()> {
        Ok(())
    }

    fn peak(&mut self, out: &mut Assembler, held: &je_prof_counts_t) -> Result<()> {
        Ok(())
    }

    fn live(&mut self, out: &mut Assembler, thread: u64, live: &je_prof_counts_t) -> Result<()> {
        Ok(())
    }

    fn sample(&mut self, out: &mut Assembler, sample: &je_prof_sample_t) -> Result<()> {
        Ok(())
    }

    fn end(&mut self, out: &mut Assembler) -> Result<()> {
        Ok(())
    }
}

/// For a profile whose samples came from elsewhere, and which needs only the mappings.
impl Reader for () {
    const STACKS: bool = false;
}

/// A [`Builder`] that knows this process's named frames and labels, and that returns an error
/// when memory runs out.
pub(crate) struct Assembler {
    builder: Builder,
    /// How many more frames the builder has room for.
    reserved: usize,
    /// For everything but stacks and samples.
    pub(super) budget: Budget,
    info: Info,
    /// See [`sum`](Self::sum).
    sums: Map<(Site, Option<u64>), Counts>,
    threads: HashMap<u64, ThreadId>,
    /// The latest of `threads`, which saves most lookups.
    last_thread: Option<(u64, ThreadId)>,
    /// The named frames that the builder has been told of.
    declared: HashSet<u64>,
    /// Sets of labels: by their addresses, as text, and with a label of the view's added.
    by_addresses: HashMap<Vec<u64>, LabelsId>,
    texts: HashMap<LabelsId, LabelTexts>,
    with_extras: HashMap<(LabelsId, [&'static str; 2]), LabelsId>,
    with_marks: HashMap<(LabelsId, Evidence), LabelsId>,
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
        ctl::ready()?;
        preflight(0)?;
        let mut info = Info::default();
        info.view = view;
        Ok(Self {
            builder: Builder::new(Info::default()),
            reserved: 0,
            budget: Budget::default(),
            info,
            sums: Map::new(),
            threads: HashMap::new(),
            last_thread: None,
            declared: HashSet::new(),
            by_addresses: HashMap::new(),
            texts: HashMap::new(),
            with_extras: HashMap::new(),
            with_marks: HashMap::new(),
        })
    }

    pub(crate) fn reserve(&mut self, stacks: usize, samples: usize) -> Result<()> {
        // What is not used is never touched, while growing would copy all of it.
        let (stacks, samples) = (stacks + BATCH / ENTRY, samples + BATCH / ENTRY);
        // Test for all the tables first. If only some were reserved, jemalloc would keep their
        // address space for large blocks, and the program's small allocations could not use it.
        preflight(stacks * 256 + samples * 128)?;
        self.reserve_exactly(stacks, stacks * 48, 0, samples)
    }

    /// Repeats the preflight, for work that goes on after the program has had time to allocate.
    pub(crate) fn resume(&mut self) -> Result<()> {
        self.budget.expire();
        preflight(0)
    }

    fn reserve_exactly(
        &mut self,
        stacks: usize,
        frames: usize,
        addresses: usize,
        samples: usize,
    ) -> Result<()> {
        if !(self.builder).try_reserve(stacks, frames, addresses, samples)? {
            return Ok(());
        }
        self.budget.expire();
        // For the copies of one stack that are made on its way into the builder.
        preflight(addresses * 32)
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
        if !names::may_hold_name(frames) {
            return Ok(Site {
                stack: self.stack(frames, is_new),
                labels: LabelsId::default(),
            });
        }
        let mut stack = Vec::with_capacity(frames.len());
        let mut labels = Vec::new();
        for &address in frames {
            if !names::is_name(address) {
                stack.push(address);
            } else if names::is_label(address) {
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
        let portable = names::portable(address);
        if !self.declared.contains(&address)
            && let Some(Name { text, detail, line }) = names::lookup(address)
        {
            self.budget.spend(text.len() + detail.len())?;
            self.declared.insert(address);
            note_mark(&mut self.info.notes, &text, None);
            let file = Some(&*detail).filter(|file| !file.is_empty());
            self.builder.named_frame(portable, &text, file, line);
        }
        Ok(portable)
    }

    fn labels(&mut self, innermost_first: Vec<u64>) -> Result<LabelsId> {
        if let Some(&known) = self.by_addresses.get(&innermost_first) {
            return Ok(known);
        }
        let outermost_first = innermost_first.iter().rev();
        let texts: Vec<_> = outermost_first
            .filter_map(|&address| names::lookup(address))
            .map(|name| (name.text, name.detail))
            .collect();
        (texts.iter()).for_each(|(key, value)| note_mark(&mut self.info.notes, key, Some(value)));
        let id = self.label_set(texts)?;
        self.by_addresses.insert(innermost_first, id);
        Ok(id)
    }

    fn label_set(&mut self, texts: LabelTexts) -> Result<LabelsId> {
        let sizes = texts
            .iter()
            .map(|(key, value)| 64 + key.len() + value.len());
        self.budget.spend(sizes.sum())?;
        let id = (self.builder).labels(texts.iter().map(|(key, value)| (&**key, &**value)));
        self.texts.insert(id, texts);
        Ok(id)
    }

    /// `site` with a label of the view's.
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
        add_label(&mut texts, key, value, &mut self.info.notes);
        let labels = self.label_set(texts)?;
        self.with_extras.insert(extended, labels);
        Ok(Site { labels, ..site })
    }

    /// `site` with the mark of a detailed profile.
    pub(crate) fn mark(&mut self, site: Site, mark: Evidence) -> Result<Site> {
        if let Some(&labels) = self.with_marks.get(&(site.labels, mark)) {
            return Ok(Site { labels, ..site });
        }
        let mut texts = self.texts.get(&site.labels).cloned().unwrap_or_default();
        texts.push((EVIDENCE.into(), mark.to_string().into()));
        let labels = self.label_set(texts)?;
        self.with_marks.insert((site.labels, mark), labels);
        Ok(Site { labels, ..site })
    }

    #[inline]
    pub(crate) fn add(&mut self, site: Site, thread: Option<u64>, counts: Counts) -> Result<()> {
        self.make_room(0)?;
        let thread = thread.map(|id| self.thread_id(id)).transpose()?;
        self.builder.add(site.stack, site.labels, thread, counts);
        Ok(())
    }

    /// Like [`add`](Self::add), for counts that come one object at a time. It takes memory only
    /// for each distinct site and thread.
    pub(crate) fn sum(&mut self, site: Site, thread: Option<u64>, counts: Counts) -> Result<()> {
        *self.sums.entry((site, thread))?.or_default() += counts;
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

    /// Takes a snapshot for `reader`, and gives the profile with addresses only.
    pub(crate) fn finish(mut self, reader: &mut impl Reader) -> Result<Profile> {
        // The totals are read first, or they would include the profile itself.
        if let Ok(stats) = stats() {
            let totals = stats.named().map(|(name, bytes)| (name.into(), bytes));
            self.info.totals = totals.collect();
            if !is_global_allocator() {
                (self.info.notes).push(Problem::NotGlobalAllocator.to_string());
            }
        }
        snapshot::visit(&mut (&mut self, &mut *reader))?;
        self.into_profile(reader)
    }

    /// The same for a snapshot that was taken earlier, with the totals of that time.
    pub(crate) fn finish_from(
        mut self,
        records: &Records,
        reader: &mut impl Reader,
    ) -> Result<Profile> {
        records.visit(&mut (&mut self, &mut *reader))?;
        if !is_global_allocator() {
            (self.info.notes).push(Problem::NotGlobalAllocator.to_string());
        }
        self.into_profile(reader)
    }

    fn into_profile(mut self, reader: &mut impl Reader) -> Result<Profile> {
        reader.end(&mut self)?;
        for ((site, thread), counts) in std::mem::take(&mut self.sums.0) {
            self.add(site, thread, counts)?;
        }
        let mut profile = self.builder.finish();
        *profile.info_mut() = self.info;
        Ok(profile)
    }

    fn describe(&mut self, status: &je_prof_status_t) {
        // The snapshot began a while ago.
        let age = ctl::ready().map_or(0, |later| later.now.saturating_sub(status.now));
        let now = SystemTime::now() - Duration::from_nanos(age);
        let at = |time| now.checked_sub(Duration::from_nanos(status.now.saturating_sub(time)));
        let info = &mut self.info;
        info.time = Some(now);
        info.sample_rate = status.sample_interval;
        info.sampling_since = at(status.since);
        info.peak_time = at(status.peak_time).filter(|_| info.view == View::Peak);
        if info.view == View::Heap && status.totals_max == 0 {
            let reason = "the program keeps no totals; start it with prof_totals_max:32768";
            info.mark_unrecorded(&[Column::AllocObjects, Column::AllocSpace], reason);
        }
        if !ctl::flag(c"prof.active") {
            info.notes.push(Problem::Paused.to_string());
        } else if status.interrupted != 0 {
            info.notes.push(Problem::WasPaused.to_string());
        }
    }
}

/// The assembler takes what every view needs, and the reader the rest.
impl<R: Reader> Visitor for (&mut Assembler, &mut R) {
    const STACKS: bool = R::STACKS;
    const PEAK: bool = R::PEAK;
    const SAMPLES: bool = R::SAMPLES;

    fn status(&mut self, status: &je_prof_status_t) -> Result<()> {
        // jemalloc has just made its copy, which may have taken all that was left.
        self.0.resume()?;
        self.0.describe(status);
        self.1.status(self.0, status)
    }

    fn mapping(&mut self, mapping: Mapping) -> Result<()> {
        self.0.budget.spend(mapping.path.len())?;
        note_mark(&mut self.0.info.notes, &mapping.file_name(), None);
        self.0.builder.mapping(mapping);
        Ok(())
    }

    fn thread(&mut self, id: u64, name: &str) -> Result<()> {
        if !name.is_empty() {
            self.0.new_thread(id, name)?;
        }
        Ok(())
    }

    fn stack(&mut self, stack: &je_prof_stack_t, frames: &[u64]) -> Result<()> {
        self.1.stack(self.0, stack, frames)
    }

    fn peak(&mut self, held: &je_prof_counts_t) -> Result<()> {
        self.1.peak(self.0, held)
    }

    fn live(&mut self, thread: u64, live: &je_prof_counts_t) -> Result<()> {
        self.1.live(self.0, thread, live)
    }

    fn sample(&mut self, sample: &je_prof_sample_t) -> Result<()> {
        self.1.sample(self.0, sample)
    }

    fn total(&mut self, name: &str, bytes: u64) -> Result<()> {
        self.0.info.totals.push((name.into(), bytes));
        Ok(())
    }
}

/// Adds a label of ours. One of the user's that has this key stays, with `user_` before its key.
pub fn add_label<'a>(
    labels: &mut Vec<(Cow<'a, str>, Cow<'a, str>)>,
    key: &'a str,
    value: &'a str,
    notes: &mut Vec<String>,
) {
    if labels.iter().any(|label| label.0 == key) {
        let mut renamed = format!("user_{key}");
        while labels.iter().any(|label| label.0 == renamed) {
            renamed.insert_str(0, "user_");
        }
        for label in labels.iter_mut().filter(|label| label.0 == key) {
            label.0 = renamed.clone().into();
        }
        let note = format!("`{key}` is the profiler's label, so the program's is `{renamed}`");
        if !notes.contains(&note) {
            notes.push(note);
        }
    }
    labels.push((key.into(), value.into()));
}

/// The name of the first bucket whose limit is above `value`.
pub fn bucket(buckets: &[(u64, &'static str)], value: u64) -> &'static str {
    let found = buckets.iter().find(|bucket| value < bucket.0);
    found.or(buckets.last()).map_or("", |bucket| bucket.1)
}
