//! Counts the resident pages of recorded mappings, each once however many processes have it.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use jemalloc_profile::internal::mapped::Use;

use super::Space;
use crate::assemble::{Assembler, Site};
use crate::error::Result;
use crate::event::{Call, Identity, MapKind};
use crate::memory::Grow;
use crate::process::{Kin, Life, Line, Pages, Peek, Process, Resident, Stacks, Tally};
use crate::sums::Sums;

/// What one process has resident of one recorded mapping.
#[derive(Clone, Copy, Debug)]
pub struct Mapped {
    /// What it is for.
    pub usage: Use,
    /// How many nanoseconds ago it was made.
    pub age: u64,
    /// What it stands for.
    pub sums: Sums,
}

/// A process whose mappings are to be counted.
pub struct Subject<'a> {
    /// Where `/proc` shows it.
    pub process: Process,
    /// As for [`Process::memory`].
    pub memory: Option<Arc<File>>,
    /// What labels say of it.
    pub identity: &'a Arc<Identity>,
    /// Its place among the others.
    pub kin: Kin,
    /// What it has mapped.
    pub space: &'a Space,
}

/// The resident mappings of some processes.
#[derive(Clone, Default)]
pub struct Measured {
    rows: Vec<(Arc<Identity>, Arc<[u64]>, Mapped)>,
    /// Whatever makes them rough or incomplete.
    pub notes: Vec<String>,
}

/// One process's pages, while they are counted.
struct Counter<'a> {
    pages: Pages,
    lines: Vec<Line>,
    tally: &'a mut Tally,
}

impl Counter<'_> {
    /// What is resident in the anonymous parts of a range, and whether those are shared memory.
    fn count(&mut self, range: Range<u64>) -> io::Result<(Resident, bool)> {
        let lines = &self.lines[self.lines.partition_point(|it| it.range.end <= range.start)..];
        let (mut sum, mut is_shared) = (Resident::default(), false);
        for line in lines.iter().take_while(|line| line.range.start < range.end) {
            let within = line.range.start.max(range.start)..line.range.end.min(range.end);
            let mut found =
                || (self.pages).resident(within.clone(), line.backing, Some(self.tally));
            if line.name.starts_with("/dev/zero") || line.name.starts_with("[anon_shmem:") {
                (sum, is_shared) = (sum + found()?, true);
            } else if line.could_be_heap() && line.name != "[heap]" {
                sum += found()?.anonymous();
            }
        }
        Ok((sum, is_shared))
    }

    /// See [`Resident::real`]. It takes a look at all of the process's data.
    fn real(&mut self, process: &Process) -> io::Result<f64> {
        let mut all = Resident::default();
        for line in self.lines.iter().filter(|it| it.is_accessible) {
            let found = self
                .pages
                .resident(line.range.clone(), line.backing, None)?;
            all += if line.could_be_heap() {
                found.anonymous()
            } else {
                found
            };
        }
        Ok(all.real(process.footprint().map_or(0, |it| it.anonymous)))
    }
}

impl Measured {
    /// Counts the processes' pages. What relatives share counts for the first of them. `now` is on
    /// the clock of [`Call::born`].
    pub fn take(subjects: &[Subject<'_>], now: u64) -> Result<Self> {
        let (mut this, mut tally) = (Self::default(), Tally::default());
        for it in subjects {
            if !it.space.sampled.is_empty() {
                let rest = "has at times mapped memory or started threads too fast to record each \
                            call, so those are estimated, and a rare one among them may be missing";
                this.note(it, rest);
            }
            if it.space.was_full {
                this.note(it, "has too many mappings, and the latest are left out");
            }
            tally.begin(it.kin);
            let found = this.measure(it, &mut tally).unwrap_or_else(|error| {
                if it.process.is_alive() {
                    let rest =
                        format!("has its mappings left out: /proc hides its pages ({error})");
                    this.note(it, &rest);
                }
                Vec::new()
            });
            let mut widened = HashSet::new();
            for (call, usage, bytes) in found.into_iter().filter(|it| it.2 > 0) {
                let mut sums = Sums::one(bytes, call.weight);
                // Where few of a flood's mappings stay, all of those may have been passed over. So a
                // stack's error allows for one sample more, of the heaviest kind.
                let thinnest = it.space.sampled.get(&call.stack);
                if let Some(thin) = thinnest.filter(|_| widened.insert(&call.stack)) {
                    let unseen = Sums::one(bytes.min(thin.len), thin.weight);
                    sums.objects.variance += unseen.objects.variance;
                    sums.bytes.variance += unseen.bytes.variance;
                }
                let row = Mapped {
                    usage,
                    age: now.saturating_sub(call.born),
                    sums,
                };
                (this.rows.with_room()?).push((it.identity.clone(), call.stack.clone(), row));
            }
        }
        // So that a site's rows are together.
        (this.rows).sort_by_key(|(process, stack, _)| (Arc::as_ptr(process), stack.as_ptr()));
        Ok(this)
    }

    fn note(&mut self, subject: &Subject<'_>, rest: &str) {
        let note = format!("{} {rest}", subject.identity.name);
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// Each call's resident bytes, over all that is left of its mapping.
    fn measure<'a>(
        &mut self,
        subject: &Subject<'a>,
        tally: &mut Tally,
    ) -> io::Result<Vec<(&'a Call, Use, u64)>> {
        let (process, mut pieces) = (&subject.process, subject.space.pieces().peekable());
        if pieces.peek().is_none() {
            return Ok(Vec::new());
        }
        let mut counter = Counter {
            pages: Pages::open(process)?,
            lines: process.mappings(),
            tally,
        };
        if subject.kin.has_relatives {
            counter.pages.memory = Peek::open(process, subject.memory.clone());
        }
        let mut stacks = Peek::open(process, subject.memory.clone()).map(Stacks);
        let mut calls = HashMap::new();
        for (range, call) in pieces {
            let (range, usage) = match (call.kind, &mut stacks) {
                (MapKind::Private, _) => (range, Use::Private),
                (MapKind::Shared, _) => (range, Use::Shared),
                (MapKind::Arena, _) => (range, Use::Arena),
                (MapKind::Heap, _) => (range, Use::Heap),
                (MapKind::Thread, None) => {
                    let rest = "has its threads' stacks left out, as its memory may not be read";
                    self.note(subject, rest);
                    continue;
                }
                (MapKind::Thread, Some(stacks)) => {
                    let Some(stack) = stacks.of_thread(range.start, &mut counter.pages) else {
                        continue;
                    };
                    match stack.life {
                        Life::Running => (stack.range, Use::Stack),
                        Life::Unjoined => (stack.range, Use::UnjoinedStack),
                        Life::Cached => (stack.range, Use::CachedStack),
                    }
                }
            };
            // `mremap` does not tell what kind of mapping it has moved.
            let (found, is_shared) = counter.count(range)?;
            let usage = if is_shared { Use::Shared } else { usage };
            let entry = calls.entry(Arc::as_ptr(call));
            entry.or_insert((&**call, usage, Resident::default())).2 += found;
        }
        // With no relative to share it, a page that is mapped twice is the page of zeros.
        let real = match subject.kin.has_relatives && calls.values().any(|it| it.2.shared > 0.0) {
            true => counter.real(process)?,
            false => 0.0,
        };
        let calls = calls.into_values();
        Ok(Vec::from_iter(
            calls.map(|it| (it.0, it.1, it.2.counted(real) as u64)),
        ))
    }

    /// Gives each row to a view.
    pub fn give_rows(
        &self,
        out: &mut Assembler,
        view: &mut dyn FnMut(&mut Assembler, Site, &Mapped) -> Result<()>,
    ) -> Result<()> {
        let sites = (self.rows).chunk_by(|a, b| Arc::ptr_eq(&a.0, &b.0) && Arc::ptr_eq(&a.1, &b.1));
        for rows in sites {
            let site = out.site(&rows[0].1, Some(&rows[0].0))?;
            rows.iter().try_for_each(|row| view(out, site, &row.2))?;
        }
        Ok(())
    }
}
