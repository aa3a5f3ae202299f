//! Makes a `Profile` of a view's rows, and fails cleanly if memory runs out.

mod labels;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;
use jemalloc_profile::internal::change::{Origin, set_origin};
use jemalloc_profile::{
    Builder, Column, Counts, Info, LabelsId, Mapping, NAMED_FRAMES, Profile, StackId, ThreadId,
    View,
};

use crate::error::Result;
use crate::event::Identity;
use crate::limits;
use crate::memory::{Budget, Grow, preflight};
use labels::Labels;

/// Room in the builder is made for this many frames at a time.
const BATCH: usize = 4096;
/// A stack or a sample uses up a batch as this many frames do.
const ENTRY: usize = 16;

/// Text of the program's own, which stands in a stack as an address: a named frame, or a label.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    /// Whether it is a label.
    pub is_label: bool,
    /// A frame's function, or a label's key.
    pub text: Cow<'static, str>,
    /// A frame's file, or a label's value.
    pub detail: Cow<'static, str>,
    /// A frame's line, or 0.
    pub line: u32,
}

impl Name {
    /// As a tool shows it that knows only frames: a label is `key=value`.
    pub fn into_frame(self) -> String {
        match self.is_label {
            true => format!("{}={}", self.text, self.detail),
            false => self.text.into_owned(),
        }
    }

    /// The cap that this is the placeholder of, if any.
    pub fn placeholder_of(&self) -> Option<limits::Limit> {
        limits::of_placeholder(&self.text, self.is_label.then_some(&self.detail))
    }
}

/// What the addresses in a source's stacks mean, where they are not code.
pub struct Legend {
    /// The addresses that may stand for names. Each has all the bits of the first.
    pub addresses: Range<u64>,
    /// Gives the name at one of them.
    pub look_up: Box<dyn Fn(u64) -> Option<Name> + Send>,
}

/// A stack of one process, with the labels that were in it set apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    stack: StackId,
    labels: LabelsId,
    /// As in [`Identity`], or 0 if the source is of one process.
    executable: u64,
}

/// Given a stack and the profile's mappings, gives the frames to use instead, if they differ.
pub type Place = fn(&[u64], &[Mapping]) -> Option<Vec<u64>>;

/// A [`Builder`] that knows a source's named frames and labels.
pub struct Assembler {
    /// What the profile will say of itself. The source fills it in.
    pub info: Info,
    /// For what a view keeps beside the profile.
    pub(crate) budget: Budget,
    legend: Legend,
    builder: Builder,
    /// How many more frames the builder has room for.
    reserved: usize,
    mappings: Vec<Mapping>,
    /// The counts so far of each program, by its executable.
    programs: HashMap<u64, Counts>,
    /// See [`sum`](Self::sum).
    sums: HashMap<(Site, Option<u64>), Counts>,
    threads: HashMap<u64, ThreadId>,
    /// The latest of `threads`, which saves most lookups.
    last_thread: Option<(u64, ThreadId)>,
    /// Whether each address of the legend's that has been met is a label.
    is_label: HashMap<u64, bool>,
    labels: Labels,
    /// The sampler's id and clock, as an [`Origin`] has them. The source sets them if its samples
    /// stay the same from one profile to the next.
    pub sampler: Option<(u64, u64)>,
    /// For a source whose stacks are older than its mappings.
    pub place: Option<Place>,
    /// Whether some stacks' totals are summed under a placeholder.
    has_other_stacks: bool,
}

impl Assembler {
    /// Starts an empty profile.
    pub fn new(legend: Legend) -> Result<Self> {
        preflight(0)?;
        Ok(Self {
            info: Info::default(),
            budget: Budget::default(),
            legend,
            builder: Builder::new(Info::default()),
            reserved: 0,
            mappings: Vec::new(),
            programs: HashMap::new(),
            sums: HashMap::new(),
            threads: HashMap::new(),
            last_thread: None,
            is_label: HashMap::new(),
            labels: Labels::default(),
            sampler: None,
            place: None,
            has_other_stacks: false,
        })
    }

    /// Makes room for this many stacks and samples at once.
    pub fn reserve(&mut self, stacks: usize, samples: usize) -> Result<()> {
        // What is not used is never touched, while growing would copy all of it.
        let (stacks, samples) = (stacks + BATCH / ENTRY, samples + BATCH / ENTRY);
        // Test for all the tables first. If only some were reserved, jemalloc would keep their
        // address space for large blocks, and the program's small allocations could not use it.
        preflight(stacks * 256 + samples * 128)?;
        self.reserve_exactly(stacks, stacks * 48, 0, samples)
    }

    /// Repeats the preflight, after something else may have taken memory.
    pub fn resume(&mut self) -> Result<()> {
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

    /// What the source's addresses mean.
    pub fn legend(&self) -> &Legend {
        &self.legend
    }

    /// Adds a note to the profile, unless it has that one.
    pub fn note(&mut self, note: String) {
        if !self.info.notes.contains(&note) {
            self.info.notes.push(note);
        }
    }

    /// Adds a mapping. A source of one process gives the executable's first.
    pub fn mapping(&mut self, mapping: Mapping) -> Result<()> {
        self.budget.entry(mapping.path.len())?;
        if let Some(limit) = limits::of_placeholder(&mapping.file_name(), None) {
            self.note(limit.advice());
        }
        self.mappings.push(mapping);
        Ok(())
    }

    /// Adds a thread. One that has no name need not be added.
    pub fn thread(&mut self, id: u64, name: &str) -> Result<ThreadId> {
        self.budget.entry(name.len())?;
        let thread = self.builder.thread(id, name);
        self.threads.insert(id, thread);
        Ok(thread)
    }

    /// Adds a stack. Each is to be added once for each process that has it.
    pub fn site(&mut self, frames: &[u64], process: Option<&Arc<Identity>>) -> Result<Site> {
        self.make_room(frames.len())?;
        let placed = self.place.and_then(|place| place(frames, &self.mappings));
        let frames = placed.as_deref().unwrap_or(frames);
        let named = self.legend.addresses.clone();
        // This test is quick, and right whenever it says no.
        let bits = frames.iter().fold(0, |bits, address| bits | address);
        if bits & named.start != named.start && process.is_none() {
            return Ok(Site {
                stack: self.builder.new_stack(frames.iter().copied()),
                labels: LabelsId::default(),
                executable: 0,
            });
        }
        let (mut stack, mut labels) = (Vec::with_capacity(frames.len()), Vec::new());
        for &address in frames {
            if !named.contains(&address) {
                stack.push(address);
            } else if self.declare(address)? {
                labels.push(address);
            } else {
                stack.push(self.portable(address));
            }
        }
        // Without their labels and their processes, two stacks may be equal after all.
        let stack = if labels.is_empty() && process.is_none() {
            self.builder.new_stack(stack)
        } else {
            self.builder.stack(stack)
        };
        let site = Site {
            stack,
            labels: self.programs_labels(labels)?,
            executable: process.map_or(0, |process| process.executable),
        };
        process.map_or(Ok(site), |process| self.label_process(site, process))
    }

    /// The address that profiles use for a name, whatever the source uses.
    fn portable(&self, address: u64) -> u64 {
        address - self.legend.addresses.start + NAMED_FRAMES.start
    }

    /// Tells the builder of the name at an address, the first time. Returns whether it is a label.
    fn declare(&mut self, address: u64) -> Result<bool> {
        if let Some(&is_label) = self.is_label.get(&address) {
            return Ok(is_label);
        }
        let Some(name) = (self.legend.look_up)(address) else {
            return Ok(false);
        };
        self.budget.entry(name.text.len() + name.detail.len())?;
        self.is_label.insert(address, name.is_label);
        self.has_other_stacks |= name.text == limits::OTHER_STACKS;
        // The note goes when the last sample with the placeholder does.
        if let Some(limit) = name.placeholder_of() {
            self.note(limit.advice());
        }
        if !name.is_label {
            let (address, file) = (self.portable(address), Some(&*name.detail));
            (self.builder).named_frame(address, &name.text, file, name.line);
        }
        Ok(name.is_label)
    }

    /// Adds a sample.
    #[inline]
    pub fn add(&mut self, site: Site, thread: Option<u64>, counts: Counts) -> Result<()> {
        self.make_room(0)?;
        let thread = thread.map(|id| self.thread_id(id)).transpose()?;
        if site.executable != 0 {
            let programs = self.programs.with_room()?;
            *programs.entry(site.executable).or_default() += counts;
        }
        self.builder.add(site.stack, site.labels, thread, counts);
        Ok(())
    }

    /// Adds a row of the timeline.
    pub(crate) fn add_row(&mut self, site: Site, bytes: &[f32]) -> Result<()> {
        self.budget.block(2 * size_of_val(bytes))?;
        Ok(self.builder.add_row(site.stack, site.labels, bytes)?)
    }

    /// Like [`add`](Self::add), for counts that come one object at a time. It takes memory only
    /// for each distinct site and thread.
    pub fn sum(&mut self, site: Site, thread: Option<u64>, counts: Counts) -> Result<()> {
        *self.sums.with_room()?.entry((site, thread)).or_default() += counts;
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
            None => self.thread(id, "")?,
        };
        self.last_thread = Some((id, found));
        Ok(found)
    }

    /// Has the profile say which samples it has, for a view that gives each stack all of its live ones.
    pub(crate) fn keep_origin(&mut self, has_totals: bool) {
        let origin = self.sampler.map(|(id, time)| Origin {
            id,
            time,
            has_whole_totals: has_totals && !self.has_other_stacks,
            marked_before: None,
        });
        set_origin(&mut self.info, origin);
    }

    /// The profile, with addresses only.
    pub fn finish(mut self, view: View) -> Result<Profile> {
        for ((site, thread), counts) in std::mem::take(&mut self.sums) {
            self.add(site, thread, counts)?;
        }
        // A profile has one main executable. It is that of the program with the most memory.
        let main = self.programs.iter().max_by_key(|&(start, counts)| {
            let bytes = |column: Column| counts[column].value as u64;
            (bytes(Column::InuseSpace), bytes(Column::AllocSpace), start)
        });
        let is_main = |mapping: &Mapping| main.is_some_and(|main| *main.0 == mapping.start);
        if let Some(at) = self.mappings.iter().position(is_main) {
            self.mappings[..=at].rotate_right(1);
        }
        self.budget.block(2 * size_of_val(&self.mappings[..]))?;
        (self.mappings.into_iter()).for_each(|mapping| self.builder.mapping(mapping));
        let mut profile = self.builder.finish();
        *profile.info_mut() = self.info;
        profile.info_mut().view = view;
        Ok(profile)
    }
}
