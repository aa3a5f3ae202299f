//! Finds out where the RSS of some processes is, and which stacks' objects pin the holes.

mod areas;
mod blame;
mod census;
mod effort;
pub mod glibc;
mod native;
mod relatives;
mod residence;
mod samples;
mod walk;

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use jemalloc_profile::internal::report::size;
use jemalloc_profile::internal::why::{Accounts, Cause, Evidence, Part, Step};
use jemalloc_profile::{Counts, Info};

pub use census::{Arenas, Census, Extent};
pub use effort::Effort;
pub use relatives::Lineage;
pub use samples::{Life, Sample, Samples};

use crate::error::{Error, Result};
use crate::event::Kind;
use crate::mapped::Measured;
use crate::memory::{Grow, preflight};
use crate::process::cgroup::Cgroup;
use crate::process::{Pages, Peek, Process};
use crate::sums::Sums;
use areas::Area;
use blame::Blame;
use relatives::Relatives;
use residence::Copies;
use walk::Walk;

/// Fewer bytes of jemalloc's internal tables than this are worth no note.
const LARGE_TABLES: u64 = 16 << 20;

/// The parts may miss RSS by this share, or by this many bytes, before that gets a note.
const TOLERATED_SHARE: f64 = 0.03;
const TOLERATED_BYTES: f64 = 1_048_576.0;

/// A process's allocator, or why that cannot be read.
pub type Allocator<'a> = Result<&'a mut dyn Census, String>;

/// An [`Allocator`] that has no reason if a note has given that already.
type MaybeNoted<'a> = Result<&'a mut dyn Census, Option<String>>;

/// What has been found, in one process or several.
pub struct Survey {
    /// The parts of RSS.
    pub accounts: Accounts,
    /// Whatever makes them rough.
    pub notes: Vec<String>,
    /// By the stack's number.
    findings: HashMap<(u64, Evidence), Counts>,
    effort: Effort,
    /// Whether the findings lack some samples, for which others stand.
    pub(crate) is_thinned: bool,
    /// Set if there are several processes.
    relatives: Option<Relatives>,
    /// The memory of the process that is added next, if it has handed that over itself.
    pub memory: Option<Arc<File>>,
    /// The profiler's own ranges in that process, by address, if it runs on another allocator.
    pub guest: Vec<Extent>,
    /// Who has mapped what, if the source knows.
    pub mapped: Measured,
}

/// One sample of a detailed profile.
pub(crate) struct Finding {
    pub stack: u64,
    pub evidence: Evidence,
    pub counts: Counts,
}

impl Survey {
    /// A survey of no process yet. `variable` is the one that the allocator reads its options from.
    pub fn new(effort: Effort, variable: &str) -> Self {
        Self::within(&Cgroup::find(None), effort, variable)
    }

    /// As [`new`](Self::new), for processes in another cgroup than the caller's.
    pub fn within(cgroup: &Cgroup, effort: Effort, variable: &str) -> Self {
        let mut accounts = Accounts::default();
        accounts.variable = variable.to_owned();
        if let Ok(Some(usage)) = cgroup.usage() {
            (accounts.limit, accounts.used) = (Some(usage.limit), Some(usage.used));
        }
        Self {
            accounts,
            notes: Vec::new(),
            findings: HashMap::new(),
            effort,
            is_thinned: false,
            relatives: None,
            memory: None,
            guest: Vec::new(),
            mapped: Measured::default(),
        }
    }

    /// Says that several processes are to come, so that the pages that they share count once.
    pub fn expect_several(&mut self) {
        self.relatives = Some(Relatives::default());
    }

    /// Says which of them is added next. They must come in the order of their births.
    pub fn turn_to(&mut self, lineage: &Lineage) {
        if let Some(relatives) = &mut self.relatives {
            relatives.begin(lineage);
        }
    }

    fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    fn record(&mut self, stack: u64, evidence: Evidence, counts: Counts) -> Result<()> {
        let findings = self.findings.with_room()?;
        *findings.entry((stack, evidence)).or_default() += counts;
        Ok(())
    }

    /// Takes in how long a freed sample lived.
    pub fn add_life(&mut self, life: Life) -> Result<()> {
        let evidence = Evidence::Freed(Step::of(Duration::from_nanos(life.nanoseconds)));
        self.record(life.stack, evidence, Evidence::one_life())
    }

    /// Takes in a process with its live samples, and returns the RSS that it adds.
    pub fn add(
        &mut self,
        process: &Process,
        allocator: Allocator<'_>,
        samples: Samples,
    ) -> Result<u64> {
        let accounts = self.measure(process, allocator.map_err(Some), samples)?;
        self.accounts.merge(&accounts);
        Ok(accounts.rss.unwrap_or(0))
    }

    /// Records a process's findings, and returns its own accounts.
    fn measure(
        &mut self,
        process: &Process,
        mut allocator: MaybeNoted<'_>,
        mut samples: Samples,
    ) -> Result<Accounts> {
        let (mut in_heap, mut in_pools) = (0.0, 0.0);
        self.is_thinned |= samples.is_thinned();
        for sample in &samples.kept {
            let counts = Sums::one(sample.size, sample.weight).inuse();
            self.record(sample.stack, Evidence::Age(sample.age), counts)?;
            match sample.kind {
                Kind::Heap => in_heap += sample.bytes(),
                Kind::Pooled => in_pools += sample.bytes(),
            }
        }
        samples.kept.sort_unstable_by_key(|sample| sample.proxy);
        let (mut accounts, copies) = match self.count_pages(process, &mut allocator, &samples.kept)
        {
            Ok(found) => found,
            Err(Error::OutOfMemory) => return Err(Error::OutOfMemory),
            Err(error) => {
                if !matches!(allocator, Err(None)) {
                    self.note(format!("the parts of RSS are rough: {error}"));
                }
                (from_totals(process, &allocator), Copies::default())
            }
        };
        let unsorted = accounts.of(Cause::Unsorted) > accounts.unnamed(Cause::Anonymous);
        let from = if unsorted {
            Cause::Unsorted
        } else {
            Cause::Anonymous
        };
        if unsorted && accounts.of(Cause::Objects) == 0 {
            accounts.transfer(from, Cause::Objects, in_heap as u64);
        }
        accounts.transfer(from, Cause::PooledObjects, in_pools as u64);
        accounts.transfer(from, Cause::Copied, copies.in_pools as u64);
        // What its own samples stand for is no copy, even where an inherited object once lay.
        let (from, most) = match unsorted {
            true => (from, u64::MAX),
            false => (
                Cause::Objects,
                accounts.of(Cause::Objects).saturating_sub(in_heap as u64),
            ),
        };
        accounts.transfer(from, Cause::Copied, most.min(copies.in_heap as u64));
        if let Some(relatives) = &mut self.relatives {
            accounts.absent = relatives.more_untouched(accounts.absent);
            relatives.bequeath(samples.kept);
        }
        Ok(accounts)
    }

    fn count_pages(
        &mut self,
        process: &Process,
        allocator: &mut MaybeNoted<'_>,
        samples: &[Sample],
    ) -> Result<(Accounts, Copies)> {
        let guest = std::mem::take(&mut self.guest);
        preflight(0)?;
        let before = process.footprint();
        // Holes can be blamed without `/proc` too, on the assumption that they are resident.
        let (mut pages, areas, refusal) = match Pages::open(process) {
            Ok(mut pages) => {
                if self.relatives.as_ref().is_some_and(Relatives::may_share) {
                    pages.memory = Peek::open(process, self.memory.clone());
                }
                let areas = areas::read(process, self.memory.take(), &mut pages)?;
                (Some(pages), areas, None)
            }
            Err(source) => (None, vec![Area::everything()], Some(source)),
        };
        // After the areas, so that it knows all of them. A walk of glibc's heaps takes long.
        let arenas = allocator.as_mut().map_or(Ok(None), |it| it.arenas())?;
        pages.iter_mut().for_each(Pages::forget);
        let own = arenas.as_ref().map(|arenas| &arenas.tables);
        let tables = own.filter(|it| !it.is_empty()).unwrap_or(&guest);
        let inherited = self
            .relatives
            .as_ref()
            .map(Relatives::inherited)
            .transpose()?;
        let tally = self.relatives.as_mut().map(|it| &mut it.tally);
        let mut walk = Walk::new(pages, tally, tables, Blame::new(samples), self.effort);
        for area in &areas {
            let census = allocator.as_deref_mut().ok();
            walk.area(area, census.filter(|_| arenas.is_some()))?;
        }
        let whole = (before.zip(process.footprint())).map(|it| walk.all().moment(it.0, it.1));
        let accounts = whole.map(|whole| walk.accounts(whole));
        let (mut untouched, mut copies) = (Vec::new(), Copies::default());
        if let (Some(whole), None, Effort::Full) = (whole, &refusal, self.effort) {
            let real = walk.all().real(whole.anonymous);
            untouched = residence::untouched(&mut walk, samples, real)?;
            copies = residence::copies(&mut walk, &inherited.unwrap_or_default(), real)?;
        }
        for (stack, holes) in walk.blame.finish()? {
            self.record(stack, Evidence::Holes, holes)?;
        }
        for (stack, counts) in untouched {
            self.record(stack, Evidence::Untouched, counts)?;
        }

        if let Some(source) = refusal {
            return Err(Error::io("read the page map in /proc", source));
        }
        let mut accounts = accounts.ok_or(Error::Invalid("a process has ended".into()))?;
        if let Some(arenas) = arenas {
            accounts.transfer(Cause::Objects, Cause::ThreadCaches, arenas.thread_caches);
            accounts.transfer(Cause::Objects, Cause::Tables, arenas.internal);
            // jemalloc counts these whole, and does not tell which of their pages are resident.
            if arenas.internal > (accounts.part(Part::Live) / 10).max(LARGE_TABLES) {
                self.note(format!(
                    "`live` is a lower bound: it is too low by what is untouched of {} of \
                     threads' tables, which `metadata` has whole",
                    size(arenas.internal)
                ));
            }
            accounts.dirty_decay_ms = arenas.dirty_decay_ms;
            accounts.background_thread = arenas.background_thread;
        } else {
            accounts.transfer(Cause::Anonymous, Cause::Unsorted, u64::MAX);
            let reason = match allocator {
                Ok(_) => Some("its memory cannot be read"),
                Err(reason) => reason.as_deref(),
            };
            match reason {
                Some(reason) => self.note(format!(
                    "a process's holes, cached pages and metadata are under `other`: {reason}"
                )),
                None => accounts.transfer(Cause::OtherMalloc, Cause::Unsorted, u64::MAX),
            }
        }
        let rss = accounts.rss.unwrap_or(0);
        let missed = accounts.total().abs_diff(rss) as f64;
        if missed > (TOLERATED_SHARE * rss as f64).max(TOLERATED_BYTES) {
            let reason =
                "memory changed while it was counted, or is PROT_NONE, or in files on hugetlbfs";
            self.note(format!("the parts do not add up to RSS: {reason}"));
        }
        Ok((accounts, copies))
    }

    /// Takes out the findings, in the order of their stacks' numbers.
    pub(crate) fn findings(&mut self) -> Result<Vec<Finding>> {
        let mut all = Vec::new();
        (all.try_reserve_exact(self.findings.len())).map_err(|_| Error::OutOfMemory)?;
        for ((stack, evidence), counts) in std::mem::take(&mut self.findings) {
            all.push(Finding {
                stack,
                evidence,
                counts,
            });
        }
        all.sort_unstable_by_key(|finding| (finding.stack, finding.evidence));
        if let Effort::Until(_) = self.effort {
            // Stacks with nothing live are left out. A stack's ages come before its other findings.
            let mut live = None;
            all.retain(|finding| {
                if let Evidence::Age(_) = finding.evidence {
                    live = Some(finding.stack);
                }
                live == Some(finding.stack)
            });
        }
        Ok(all)
    }
}

/// Rough accounts, for where pages cannot be counted.
fn from_totals(process: &Process, allocator: &MaybeNoted<'_>) -> Accounts {
    let footprint = process.footprint();
    let totals = allocator.iter().flat_map(|census| census.totals());
    let totals = totals.filter(|total| total.0 != "rss");
    let totals = totals.chain(footprint.map(|it| ("rss", it.anonymous)));
    let mut info = Info::default();
    info.totals = totals.map(|(name, bytes)| (name.into(), bytes)).collect();
    let mut accounts = Accounts::from_totals(&info, 0);
    if let Some(found) = footprint {
        accounts.add(Cause::Files, "", found.rss.saturating_sub(found.anonymous));
        (accounts.rss, accounts.swap) = (Some(found.rss), found.swap);
    }
    accounts
}
