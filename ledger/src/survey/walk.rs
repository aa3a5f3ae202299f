//! Goes through an address space once, and gives each resident page its cause.

use std::collections::HashMap;
use std::ops::Range;

use jemalloc_profile::internal::why::{Accounts, Cause};

use super::areas::{Area, static_data};
use super::blame::Blame;
use super::census::{Census, Extent};
use super::effort::Effort;
use super::samples::Sample;
use crate::error::{Error, Result};
use crate::process::{Backing, Footprint, Pages, Resident, Tally, page_size};

pub(super) struct Walk<'a> {
    /// Without this, every page is taken to be resident.
    pages: Option<Pages>,
    /// What earlier processes have counted, if there are several.
    tally: Option<&'a mut Tally>,
    /// That of the present mapping.
    backing: Backing,
    /// The allocator's ranges that are in no extent, from the first that has not been passed.
    tables: &'a [Extent],
    pub blame: Blame<'a>,
    effort: Effort,
    /// All before this address has been counted.
    done: u64,
    nameless: Vec<(Cause, Resident)>,
    named: HashMap<(Cause, &'a str), Resident>,
    /// The size of all objects, resident or not.
    allocated: f64,
}

impl<'a> Walk<'a> {
    pub fn new(
        pages: Option<Pages>,
        tally: Option<&'a mut Tally>,
        tables: &'a [Extent],
        blame: Blame<'a>,
        effort: Effort,
    ) -> Self {
        Self {
            pages,
            tally,
            backing: Backing::default(),
            tables,
            blame,
            effort,
            done: 0,
            nameless: Vec::new(),
            named: HashMap::new(),
            allocated: 0.0,
        }
    }

    fn resident(&mut self, range: Range<u64>) -> Result<Resident> {
        let Some(pages) = &mut self.pages else {
            let own = range.end.saturating_sub(range.start) as f64;
            return Ok(Resident {
                own,
                ..Resident::default()
            });
        };
        pages
            .resident(range, self.backing, self.tally.as_deref_mut())
            .map_err(|source| Error::io("read the page map", source))
    }

    fn add(&mut self, cause: Cause, name: &'a str, resident: Resident) {
        if !name.is_empty() {
            *self.named.entry((cause, name)).or_default() += resident;
        } else if let Some(sum) = self.nameless.iter_mut().find(|sum| sum.0 == cause) {
            sum.1 += resident;
        } else {
            self.nameless.push((cause, resident));
        }
    }

    /// Counts the next mapping.
    pub fn area(&mut self, area: &'a Area, census: Option<&mut (dyn Census + '_)>) -> Result<()> {
        self.effort.check_time()?;
        (self.done, self.backing) = (self.done.max(area.range.start), area.backing);
        if !area.is_anonymous {
            let resident = self.resident(self.done..area.range.end)?;
            // A private mapping's pages are no longer the file's once they are written.
            let (file, file_again) = (resident.file, resident.file_again);
            self.add(
                area.cause,
                &area.name,
                Resident {
                    file,
                    file_again,
                    ..Resident::default()
                },
            );
            let (cause, name) = static_data(&area.name);
            self.add(
                cause,
                name,
                Resident {
                    file: 0.0,
                    file_again: 0.0,
                    ..resident
                },
            );
            return Ok(());
        }
        // The kernel joins neighbours into one mapping. Its cause is that of the first of them.
        let mut rest = (area.cause, area.name.as_str());
        if let Some(census) = census {
            let (mut ahead, mut extents) = (self.done..area.range.end, Vec::new());
            while !ahead.is_empty() {
                self.effort.check_time()?;
                census.extents(&mut ahead, &mut extents);
                for extent in &extents {
                    self.gap(extent.range.start, &mut rest)?;
                    self.extent(extent)?;
                    rest = (Cause::Anonymous, "");
                }
            }
        }
        self.gap(area.range.end, &mut rest)
    }

    /// Counts up to `end`, where there is no extent. What is not metadata either goes to `rest`.
    fn gap(&mut self, end: u64, rest: &mut (Cause, &'a str)) -> Result<()> {
        while self.done < end {
            let passed = self
                .tables
                .iter()
                .take_while(|it| it.range.end <= self.done);
            self.tables = &self.tables[passed.count()..];
            let ((cause, name), until) = match self.tables.first() {
                Some(table) if table.range.start <= self.done => {
                    *rest = (Cause::Anonymous, "");
                    ((table.unused, ""), table.range.end.min(end))
                }
                next => (*rest, next.map_or(end, |it| it.range.start.min(end))),
            };
            let resident = self.resident(self.done..until)?.anonymous();
            self.add(cause, name, resident);
            self.done = until;
        }
        Ok(())
    }

    fn extent(&mut self, extent: &Extent) -> Result<()> {
        // The extent may have grown over pages that have been counted, or begin with a guard page.
        let Range { start, end } = extent.range.clone();
        let from = self.done.clamp(start, end);
        let resident = self.resident(from..end)?.anonymous();
        self.done = self.done.max(end);
        let share = (end - from) as f64 / (end - start).max(1) as f64;
        let used = share * extent.object_size as f64 * f64::from(extent.objects);
        let live = (used / resident.total().max(1.0)).min(1.0);
        self.allocated += used;
        self.add(Cause::Objects, "", resident * live);
        let unused = resident * (1.0 - live);
        match extent.unused {
            Cause::Holes => self.blame.slab(extent, unused.counted(1.0))?,
            Cause::Padding => self.blame.padded(extent, unused.counted(1.0)),
            _ => {}
        }
        self.add(extent.unused, "", unused);
        Ok(())
    }

    fn entries(&self) -> impl Iterator<Item = (Cause, &'a str, Resident)> {
        let nameless = (self.nameless.iter()).map(|&(cause, resident)| (cause, "", resident));
        let named = (self.named.iter()).map(|(&(cause, name), &resident)| (cause, name, resident));
        nameless.chain(named)
    }

    /// All the pages so far.
    pub fn all(&self) -> Resident {
        (self.entries()).fold(Resident::default(), |sum, entry| sum + entry.2)
    }

    /// After the last mapping: what is resident of a sampled object. One within a page or two is
    /// taken to be as its pages are.
    pub fn object(&mut self, sample: &Sample) -> Result<Resident> {
        let (page, end) = (page_size(), sample.proxy.saturating_add(sample.size));
        let pages = sample.proxy / page * page..end.div_ceil(page).saturating_mul(page);
        let share = sample.size as f64 / (pages.end - pages.start).max(1) as f64;
        self.backing = Backing::default();
        Ok(self.resident(pages)?.anonymous() * share)
    }

    /// `whole` has the kernel's sums.
    pub fn accounts(&self, whole: Footprint) -> Accounts {
        let (all, mut accounts) = (self.all(), Accounts::default());
        let (real, mut objects) = (all.real(whole.anonymous), 0.0);
        for (cause, name, resident) in self.entries() {
            accounts.add(cause, name, resident.counted(real).round() as u64);
            if cause == Cause::Objects {
                objects += resident.counted(real) + resident.again(real);
            }
        }
        (accounts.rss, accounts.swap) = (Some(all.without_repeats(whole).rss), whole.swap);
        accounts.repeated = whole.rss.saturating_sub(accounts.rss.unwrap_or(0));
        accounts.absent = (self.allocated - objects) as u64;
        accounts
    }
}
