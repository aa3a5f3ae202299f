//! A profile that is made with little memory.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use jemalloc_profile::{Column, Counts, Mapping, View};
use jemalloc_sys_fork::{je_prof_counts_t, je_prof_stack_t, je_prof_status_t};

use crate::Result;
use crate::assemble::{Assembler, counts};
use crate::names::named;
use crate::room::{self, Budget};
use crate::snapshot::{Visitor, visit};

const STACKS: usize = 2000;
pub(super) const PREFIX: &str = "heap-";
pub(super) const SUFFIX: &str = ".pb.gz";

/// What was live when memory passed a mark: the 2,000 largest stacks, and the sum of the rest.
pub struct Capture {
    pprof: Vec<u8>,
    file_name: String,
    used: u64,
    limit: Option<u64>,
}

impl Capture {
    /// The profile as gzipped pprof, with function names and labels.
    pub fn pprof(&self) -> &[u8] {
        &self.pprof
    }

    /// `heap-MILLISECONDS-PID.pb.gz`, with the Unix time. Names sort by age.
    pub fn file_name(&self) -> &str {
        &self.file_name
    }

    /// The bytes that passed the mark: the cgroup's, or the resident set.
    pub fn used(&self) -> u64 {
        self.used
    }

    /// The cgroup's limit, if the mark was a fraction of it.
    pub fn limit(&self) -> Option<u64> {
        self.limit
    }

    pub(super) fn take(used: u64, limit: Option<u64>) -> Result<Self> {
        let mut largest = Largest {
            assembler: Assembler::new(View::Heap)?,
            budget: Budget::default(),
            frames: Vec::new(),
            live: Counts::default(),
            seen: 0,
            kept: BTreeMap::new(),
            rest: Counts::default(),
        };
        visit(&mut largest)?;
        largest.end_stack();
        let mut assembler = largest.assembler;
        for (frames, live) in largest.kept.into_values() {
            let site = assembler.site(&frames)?;
            assembler.add(site, None, live)?;
        }
        let mib = |bytes| bytes as f64 / 1048576.0;
        let mut notes = vec![match limit.map(mib) {
            Some(limit) => format!("captured at {:.1} MiB of {limit:.1} allowed", mib(used)),
            None => format!("captured at {:.1} MiB resident", mib(used)),
        }];
        if largest.seen > STACKS {
            let site = assembler.site(&[])?;
            assembler.add(site, None, largest.rest)?;
            let rest = largest.seen - STACKS;
            notes.push(format!("the sample with no stack sums {rest} smaller ones"));
        }
        let mut profile = named(assembler.finish())?;
        profile.info_mut().notes.append(&mut notes);
        let (time, process) = (unique_milliseconds(), std::process::id());
        Ok(Self {
            pprof: room::to_pprof(&profile)?,
            file_name: format!("{PREFIX}{time:013}-{process}{SUFFIX}"),
            used,
            limit,
        })
    }
}

fn unique_milliseconds() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    LAST.fetch_max(now.as_millis() as u64, Ordering::Relaxed);
    LAST.fetch_add(1, Ordering::Relaxed)
}

impl fmt::Debug for Capture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Capture")
            .field("file_name", &self.file_name)
            .field("used", &self.used)
            .field("limit", &self.limit)
            .finish_non_exhaustive()
    }
}

/// Keeps a fixed number of stacks, however many go by.
struct Largest {
    assembler: Assembler,
    budget: Budget,
    /// These two are of the stack whose threads are going by.
    frames: Vec<u64>,
    live: Counts,
    /// Stacks with something live.
    seen: usize,
    /// By bytes, and then by arrival.
    kept: BTreeMap<(u64, usize), (Vec<u64>, Counts)>,
    rest: Counts,
}

impl Largest {
    fn end_stack(&mut self) {
        let live = std::mem::take(&mut self.live);
        let bytes = live[Column::InuseSpace].value as u64;
        if bytes == 0 {
            return;
        }
        self.seen += 1;
        let stack = (std::mem::take(&mut self.frames), live);
        self.kept.insert((bytes, self.seen), stack);
        if self.kept.len() > STACKS
            && let Some((_, (frames, live))) = self.kept.pop_first()
        {
            self.frames = frames;
            self.rest += live;
        }
    }
}

impl Visitor for Largest {
    const STACKS: bool = true;

    fn status(&mut self, status: &je_prof_status_t) -> Result<()> {
        self.assembler.status(status)
    }

    fn mapping(&mut self, mapping: Mapping) -> Result<()> {
        self.assembler.mapping(mapping)
    }

    fn stack(&mut self, _: &je_prof_stack_t, frames: &[u64]) -> Result<()> {
        self.end_stack();
        // After that, a smaller stack makes way for each one.
        if self.seen <= STACKS || self.frames.capacity() < frames.len() {
            self.budget.spend(size_of_val(frames))?;
        }
        self.frames.clear();
        self.frames.extend_from_slice(frames);
        Ok(())
    }

    fn live(&mut self, _: u64, live: &je_prof_counts_t) -> Result<()> {
        self.live += counts(Counts::inuse, live);
        Ok(())
    }
}
