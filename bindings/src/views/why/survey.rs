//! All that `why` needs to know of one process, which may be another than this one.

use std::path::Path;
use std::time::Duration;

use jemalloc_profile::internal::why::{Accounts, Cause, Evidence, Step};
use jemalloc_profile::{Counts, Info};

use super::blame::Blame;
use super::effort::Effort;
use super::maps::{self, Area, Sums};
use super::pages::Pages;
use super::samples::{Sample, Samples};
use super::walk::Walk;
use crate::error::{CONF_VARIABLE, Error, Result};
use crate::ffi::census::Allocator;
use crate::runtime::cgroup::Cgroup;
use crate::runtime::memory::{Map, preflight};
use crate::views::assemble::one;

/// The parts may miss RSS by this share, or by this many bytes, before that gets a note.
const TOLERANCE: (f64, f64) = (0.03, 1_048_576.0);

/// The process to survey.
pub struct Subject<'a> {
    /// Its directory in `/proc`.
    pub directory: &'a Path,
    /// Its jemalloc, or why that cannot be read.
    pub allocator: Result<Allocator<'a>, String>,
    /// jemalloc's own totals, if they can be had. They serve where pages cannot be counted.
    pub totals: &'a dyn Fn() -> Vec<(&'static str, u64)>,
}

/// The findings, for one process or several.
pub struct Survey {
    pub accounts: Accounts,
    /// The samples of a detailed profile, by the key of their stack.
    rows: Map<(u64, Evidence), Counts>,
    pub notes: Vec<String>,
    effort: Effort,
}

impl Survey {
    pub fn new(effort: Effort) -> Self {
        let mut accounts = Accounts::default();
        accounts.variable = CONF_VARIABLE.to_owned();
        let usage = Cgroup::find(None).and_then(|cgroup| cgroup.usage());
        if let Ok(Some(usage)) = usage {
            (accounts.limit, accounts.used) = (Some(usage.limit), Some(usage.used));
        }
        let (rows, notes) = (Map::new(), Vec::new());
        Self {
            accounts,
            rows,
            notes,
            effort,
        }
    }

    fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// Takes in one of the longest lives of a stack's freed samples.
    pub fn add_life(&mut self, key: u64, nanoseconds: u64) -> Result<()> {
        let mark = Evidence::Freed(Step::of(Duration::from_nanos(nanoseconds)));
        *self.rows.entry((key, mark))?.or_default() += Evidence::one_life();
        Ok(())
    }

    /// Takes in a process with its live samples, and returns its RSS.
    pub fn add(&mut self, mut subject: Subject<'_>, mut samples: Samples) -> Result<u64> {
        // In bytes: jemalloc's, and those in an interpreter's pools.
        let mut sampled = [0.0; 2];
        for sample in &samples.kept {
            let counts = one(Counts::inuse, sample.size, sample.weight);
            *self
                .rows
                .entry((sample.key, Evidence::Age(sample.age)))?
                .or_default() += counts;
            sampled[usize::from(sample.proxy == Sample::POOLED)] += sample.bytes();
        }
        let sampled = sampled.map(|bytes| bytes as u64);
        let mut accounts = match self.count_pages(&mut subject, &mut samples.kept) {
            Ok(accounts) => accounts,
            Err(Error::OutOfMemory) => return Err(Error::OutOfMemory),
            Err(error) => {
                self.note(format!("the parts of RSS are rough: {error}"));
                from_totals(&subject)
            }
        };
        let unsorted = accounts.of(Cause::Unsorted) > 0;
        let from = if unsorted {
            Cause::Unsorted
        } else {
            Cause::Anonymous
        };
        if unsorted && accounts.of(Cause::Objects) == 0 {
            accounts.transfer(from, Cause::Objects, sampled[0]);
        }
        accounts.transfer(from, Cause::PooledObjects, sampled[1]);
        self.accounts.merge(&accounts);
        Ok(accounts.rss.unwrap_or(0))
    }

    fn count_pages(
        &mut self,
        subject: &mut Subject<'_>,
        samples: &mut [Sample],
    ) -> Result<Accounts> {
        preflight(0)?;
        let directory = subject.directory;
        let before = Sums::read(directory);
        let arenas = match &mut subject.allocator {
            Ok(allocator) => allocator.arenas()?,
            Err(_) => None,
        };
        let (pages, refusal) = match Pages::open(directory) {
            Ok(pages) => (Some(pages), None),
            Err(source) => (None, Some(source)),
        };
        // Holes can be blamed without `/proc` too, on the assumption that they are resident.
        let areas = match pages {
            Some(_) => maps::read(directory)?,
            None => vec![Area::everything()],
        };
        let tables = arenas.as_ref().map_or(&[][..], |arenas| &arenas.0);
        let mut walk = Walk::new(pages, tables, Blame::new(samples), self.effort);
        for area in &areas {
            let allocator = subject.allocator.as_mut().ok();
            walk.area(area, allocator.filter(|_| arenas.is_some()))?;
        }
        let sums = before.zip(Sums::read(directory)).map(|(a, b)| a.mean(b));
        let accounts = sums.map(|sums| (walk.accounts(sums), sums));
        for (key, holes) in walk.blame.finish() {
            *self.rows.entry((key, Evidence::Holes))?.or_default() += holes;
        }

        if let Some(source) = refusal {
            return Err(Error::io("read the page map in /proc", source));
        }
        let (mut accounts, sums) = accounts.ok_or(Error::Invalid("a process has ended".into()))?;
        (accounts.rss, accounts.swap) = (Some(sums.rss), sums.swap);
        if let Some((_, arenas)) = arenas {
            accounts.transfer(Cause::Objects, Cause::ThreadCaches, arenas.thread_caches);
            accounts.transfer(Cause::Objects, Cause::Tables, arenas.internal);
            accounts.dirty_decay_ms = Some(arenas.dirty_decay_ms);
            accounts.background_thread = arenas.background_thread != 0;
        } else {
            accounts.transfer(Cause::Anonymous, Cause::Unsorted, u64::MAX);
            let reason = subject.allocator.as_ref().err();
            self.note(format!(
                "a process's holes, cached pages and metadata are under `other`: {}",
                reason.map_or("its memory cannot be read", String::as_str)
            ));
        }
        let missed = accounts.total().abs_diff(sums.rss) as f64;
        if missed > (TOLERANCE.0 * sums.rss as f64).max(TOLERANCE.1) {
            let reason =
                "memory changed while it was counted, or is PROT_NONE, or in files on hugetlbfs";
            self.note(format!("the parts do not add up to RSS: {reason}"));
        }
        Ok(accounts)
    }

    /// Takes out the samples of the detailed profile, by key.
    pub fn rows(&mut self) -> Result<Vec<(u64, Evidence, Counts)>> {
        let mut rows = Vec::new();
        (rows.try_reserve_exact(self.rows.0.len())).map_err(|_| Error::OutOfMemory)?;
        let all = std::mem::take(&mut self.rows.0).into_iter();
        rows.extend(all.map(|((key, mark), counts)| (key, mark, counts)));
        rows.sort_unstable_by_key(|row| (row.0, row.1));
        if let Effort::Until(_) = self.effort {
            // A stack's ages come before its other marks. One with nothing live is left out.
            let mut live = None;
            rows.retain(|&(key, mark, _)| {
                live = if let Evidence::Age(_) = mark {
                    Some(key)
                } else {
                    live
                };
                live == Some(key)
            });
        }
        Ok(rows)
    }
}

fn from_totals(subject: &Subject<'_>) -> Accounts {
    let sums = Sums::read(subject.directory);
    let mut info = Info::default();
    let totals = (subject.totals)()
        .into_iter()
        .filter(|total| total.0 != "rss");
    let totals = totals.chain(sums.map(|sums| ("rss", sums.anonymous)));
    info.totals = totals.map(|(name, bytes)| (name.into(), bytes)).collect();
    let mut accounts = Accounts::from_totals(&info, 0);
    if let Some(sums) = sums {
        accounts.add(Cause::Files, "", sums.rss.saturating_sub(sums.anonymous));
        (accounts.rss, accounts.swap) = (Some(sums.rss), sums.swap);
    }
    accounts
}
