//! The profile and its tables.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::ops::Range;

use hashbrown::HashMap;

use super::counts::{Column, Counts};
use super::error::{Error, Result};
use super::info::Info;
use super::storage::{Keyed, Stacks, Table, id};
use super::timeline::Timeline;
use super::view::View;

/// The addresses that stand for [named frames](crate::Builder::named_frame). No code lives there. The
/// upper half is for the frames that this crate adds.
pub const NAMED_FRAMES: Range<u64> = 0x7f00_0000_0000_0000..0x7f01_0000_0000_0000;

/// The address of a frame that stands for all of a file's code that has no names.
pub(crate) const ANY_ADDRESS: u64 = 0;

/// Stacks with estimated bytes and objects, and what is needed to name them.
///
/// Make one with a [`Builder`](crate::Builder), or read one with [`parse`](Self::parse).
#[derive(Clone, Default)]
pub struct Profile {
    pub(crate) info: Info,
    pub(crate) mappings: Vec<Mapping>,
    pub(crate) functions: Table<Function>,
    pub(crate) locations: Table<Location>,
    pub(crate) stacks: Stacks,
    pub(crate) labels: Table<Labels>,
    pub(crate) threads: Table<Thread>,
    pub(crate) records: Table<Record>,
    pub(crate) owner_hints: OwnerHints,
    pub(crate) details: Vec<Details>,
    /// For a whole run: a detailed profile from near the peak of its RSS.
    pub(crate) at_peak: Option<Box<Profile>>,
    pub(crate) timeline: Timeline,
}

/// One node's detailed profile.
#[derive(Clone)]
pub struct Details {
    /// The node's name, or empty.
    pub node: String,
    /// The node's samples, with their evidence.
    pub profile: Profile,
}

/// What a profile keeps for finding owners, beside its stacks. It is in no saved form.
#[derive(Clone, Default)]
pub(crate) struct OwnerHints {
    /// By a frame's name: whether the user called it theirs, or said to skip it.
    pub is_mine: HashMap<String, bool>,
    /// By a leaf's location: the function that it called before trimming, if that was always the
    /// same one.
    pub trimmed: HashMap<u32, Option<u32>>,
}

impl OwnerHints {
    /// The hints that hold for any profile with the same names.
    #[cfg(feature = "json")]
    pub fn without_locations(&self) -> Self {
        let (is_mine, trimmed) = (self.is_mine.clone(), HashMap::new());
        Self { is_mine, trimmed }
    }

    pub fn note_trimmed(&mut self, leaf: u32, callee: Option<u32>) {
        let known = self.trimmed.entry(leaf).or_insert(callee);
        *known = known.filter(|&known| Some(known) == callee);
    }
}

/// A range of a process's addresses that holds code from one file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mapping {
    /// The first address.
    pub start: u64,
    /// The address after the last.
    pub limit: u64,
    /// The position in the file of the byte at `start`.
    pub file_offset: u64,
    /// The file's path in that process.
    pub path: Vec<u8>,
    /// The file's GNU build id in lower-case hex, or empty.
    pub build_id: String,
    pub(crate) detail: Detail,
    /// The name that a program was run by, if that is not its file's. Otherwise it is empty.
    pub(crate) alias: String,
}

/// How much has been looked up for a mapping's addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Detail {
    #[default]
    Addresses,
    Functions,
    Lines,
}

/// The thread that made an allocation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Thread {
    /// The producer's number for it.
    pub id: u64,
    /// The thread's name, or empty.
    pub name: String,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Function {
    pub name: String,
    /// The linker's name. Empty where there is none, or it equals `name`.
    pub system_name: String,
    pub file: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Line {
    pub function: u32,
    pub line: u32,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Location {
    pub mapping: Option<u32>,
    /// Inside the call instruction, so that it needs no adjustment.
    pub address: u64,
    /// The innermost inlined function first. Empty if the address has no name.
    pub lines: Vec<Line>,
}

/// Sorted by key, with each key once.
pub(crate) type Labels = Vec<(String, String)>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Site {
    pub stack: u32,
    pub labels: u32,
    pub thread: Option<u32>,
}

/// Several records may have the same site.
#[derive(Clone, Copy)]
pub(crate) struct Record {
    pub site: Site,
    pub counts: Counts,
}

impl Keyed for Record {
    type Key = Site;
    fn key(&self) -> &Site {
        &self.site
    }
}

/// Viewers look for no file behind a mapping whose name is in brackets.
const NAMED_FRAMES_PATH: &[u8] = b"[frames]";

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

impl Mapping {
    /// A mapping of `path` at `start..limit`. `build_id` is raw bytes, and may be empty.
    pub fn new(start: u64, limit: u64, file_offset: u64, path: &[u8], build_id: &[u8]) -> Self {
        Self {
            start,
            limit,
            file_offset,
            path: path.to_vec(),
            build_id: hex(build_id),
            detail: Detail::Addresses,
            alias: String::new(),
        }
    }

    /// The last part of the path, as text.
    pub fn file_name(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(
            self.path
                .rsplit(|&byte| byte == b'/')
                .next()
                .unwrap_or_default(),
        )
    }

    /// What to call it: the name that a program was run by, as through a symbolic link, or else
    /// its [file's](Self::file_name).
    pub fn name(&self) -> Cow<'_, str> {
        match self.alias.as_str() {
            "" => self.file_name(),
            alias => alias.into(),
        }
    }

    /// Says that it is a program's, which was run by this name.
    #[doc(hidden)]
    pub fn set_run_name(&mut self, name: &str) {
        // A login shell's name begins with a dash. The loader's is not that of what it loads.
        let name = name.trim_start_matches('-');
        let is_loader = name.starts_with("ld") && name.contains(".so");
        let is_other = !is_loader && self.file_name() != name;
        self.alias = if is_other { name } else { "" }.to_owned();
    }

    /// What tells its build from others: the build id, or for want of that the path.
    pub(crate) fn build(&self) -> &[u8] {
        match self.build_id.as_bytes() {
            [] => &self.path,
            id => id,
        }
    }

    /// The position in the file of one of its addresses.
    pub(crate) fn offset_of(&self, address: u64) -> u64 {
        (address.wrapping_sub(self.start)).wrapping_add(self.file_offset)
    }

    /// Whether its addresses have been given function names.
    pub fn has_names(&self) -> bool {
        self.detail >= Detail::Functions
    }

    /// Whether the file is jemalloc as a shared library.
    pub(crate) fn is_allocator(&self) -> bool {
        self.file_name().starts_with("libjemalloc")
    }

    pub(crate) fn holds_named_frames(&self) -> bool {
        self.path == NAMED_FRAMES_PATH
    }
}

impl Profile {
    /// Facts about the profile as a whole.
    pub fn info(&self) -> &Info {
        &self.info
    }

    /// The facts of [`info`](Self::info), to change.
    pub fn info_mut(&mut self) -> &mut Info {
        &mut self.info
    }

    /// The files that the process had mapped, the main executable first.
    pub fn mappings(&self) -> &[Mapping] {
        &self.mappings
    }

    /// Says which name the main executable was run by.
    #[doc(hidden)]
    pub fn set_run_name(&mut self, name: &str) {
        let main = self.mappings.first().map(|main| main.path.clone());
        let is_main =
            |it: &&mut Mapping| it.path.starts_with(b"/") && Some(&it.path) == main.as_ref();
        (self.mappings.iter_mut().filter(is_main)).for_each(|it| it.set_run_name(name));
    }

    /// The sum of all samples.
    pub fn total(&self) -> Counts {
        self.records.iter().map(|record| record.counts).sum()
    }

    /// Fails with [`Error::NotRecorded`] if `column` was never recorded, here or in a profile that
    /// this one was made from. Call it before showing a column, since its zeros would be wrong.
    pub fn check_column(&self, column: Column) -> Result<()> {
        let view = self.info.view;
        let is_live_only = matches!(
            view,
            View::Peak | View::Leaks | View::Fragmentation | View::Mapped
        ) && Column::CUMULATIVE.contains(&column)
            && self.records.iter().all(|it| it.counts[column].value == 0.0);
        let reason = match &self.info.unrecorded[column as usize] {
            _ if is_live_only => {
                format!("the {view} view has live memory only; take the allocs view")
            }
            Some(reason) => reason.clone(),
            None => return Ok(()),
        };
        Err(Error::NotRecorded { column, reason })
    }

    /// A generous estimate of the bytes that one operation on it allocates: naming its functions,
    /// trimming, capping, or writing pprof. For a difference, add the other profile's. DWARF and
    /// the text formats can take more.
    ///
    /// Operations abort when memory runs out, as a `Vec` does. A program that must not abort can
    /// test for this much first.
    pub fn working_memory(&self) -> usize {
        let text = |labels: &Labels| -> usize {
            let sizes = labels.iter().map(|(key, value)| key.len() + value.len());
            sizes.map(|size| 256 + 3 * size).sum()
        };
        let names = |it: &Function| it.name.len() + it.system_name.len() + it.file.len();
        (1 << 20)
            + 2 * self.functions.iter().map(names).sum::<usize>()
            + 1024 * (self.locations.len() + self.mappings.len() + self.threads.len())
            + self.labels.iter().map(text).sum::<usize>()
            + 16 * self.stacks.frames()
            + 4 * size_of::<Record>() * self.records.len()
            + 2 * self.timeline.size()
            + self.at_peak.as_ref().map_or(0, |it| it.working_memory())
            + (self.details.iter().map(|it| it.profile.working_memory())).sum::<usize>()
    }

    /// The counts of the record for `site`, which is started if there is none.
    pub(crate) fn counts_at(&mut self, site: Site) -> &mut Counts {
        let counts = Counts::default();
        let at = self.records.intern(Record { site, counts });
        &mut self.records.value_mut(at).counts
    }

    /// The site of each sample, and of each row of the timeline, to change.
    pub(crate) fn sites_mut(&mut self) -> impl Iterator<Item = &mut Site> {
        let records = self.records.edit().iter_mut().map(|it| &mut it.site);
        records.chain(&mut self.timeline.sites)
    }

    /// Each stack whose sum in `column` is not zero, with that sum.
    pub(crate) fn by_stack(&self, column: Column) -> impl Iterator<Item = (&[u32], f64)> {
        let mut sums = vec![0.0; self.stacks.len()];
        for record in self.records.iter() {
            sums[record.site.stack as usize] += record.counts[column].value;
        }
        let sums = (0..).zip(sums).filter(|&(_, sum)| sum != 0.0);
        sums.map(|(stack, sum)| (self.stacks.get(stack), sum))
    }

    /// One record for each stack and set of labels, summed over threads.
    pub(crate) fn by_stack_and_labels(&self) -> impl Iterator<Item = Record> {
        let mut order: Vec<_> = self
            .records
            .iter()
            .zip(0u32..)
            .map(|(record, at)| (record.site.stack, record.site.labels, at))
            .collect();
        order.sort();
        let mut order = order.into_iter().peekable();
        std::iter::from_fn(move || {
            let (stack, labels, at) = order.next()?;
            let mut counts = self.records[at as usize].counts;
            while let Some((_, _, at)) = order.next_if(|next| (next.0, next.1) == (stack, labels)) {
                counts += self.records[at as usize].counts;
            }
            Some(Record {
                site: Site {
                    stack,
                    labels,
                    thread: None,
                },
                counts,
            })
        })
    }

    /// Interns labels in any order. Of two values for a key the later wins. Empty keys and values
    /// are left out, because pprof cannot hold them.
    pub(crate) fn intern_labels(&mut self, mut labels: Labels) -> u32 {
        labels.reverse();
        labels.sort_by(|a, b| a.0.cmp(&b.0));
        labels.dedup_by(|a, b| a.0 == b.0);
        labels.retain(|(key, value)| !key.is_empty() && !value.is_empty());
        self.labels.intern(labels)
    }

    /// The lines of a location that has one function, with no linker name.
    pub(crate) fn one_line(&mut self, name: &str, file: &str, line: u32) -> Vec<Line> {
        let function = self.functions.intern(Function {
            name: name.to_owned(),
            file: file.to_owned(),
            ..Function::default()
        });
        vec![Line { function, line }]
    }

    pub(crate) fn mapping_of(&self, location: &Location) -> Option<&Mapping> {
        location
            .mapping
            .map(|mapping| &self.mappings[mapping as usize])
    }

    pub(crate) fn named_frames_mapping(&mut self) -> u32 {
        let known = self.mappings.iter().position(Mapping::holds_named_frames);
        id(known.unwrap_or_else(|| {
            let Range { start, end } = NAMED_FRAMES;
            let mut mapping = Mapping::new(start, end, 0, NAMED_FRAMES_PATH, &[]);
            mapping.detail = Detail::Lines;
            self.mappings.push(mapping);
            self.mappings.len() - 1
        }))
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profile")
            .field("info", &self.info)
            .field("samples", &self.records.len())
            .field("total", &self.total())
            .finish_non_exhaustive()
    }
}
