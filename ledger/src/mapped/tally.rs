//! Counts the resident pages of recorded mappings, each once however many processes have it.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;
use jemalloc_profile::internal::mapped::Use;

use super::Space;
use crate::assemble::Assembler;
use crate::error::Result;
use crate::event::{Call, Identity, MapKind};
use crate::memory::Grow;
use crate::process::{Descriptor, Life, Line, Pages, Process, Resident};
use crate::source::Each;
use crate::sums::Sums;

/// The name that `maps` has for shared anonymous memory.
const SHARED: &str = "/dev/zero (deleted)";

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

/// One process's part in a mapping.
struct Share {
    process: Arc<Identity>,
    usage: Use,
    /// The bytes that no other process has.
    own: f64,
    /// Those that others may have too.
    common: f64,
}

/// The mappings of some processes, while they are being counted.
pub struct Tally {
    now: u64,
    /// By the address of the call, which the processes that have inherited a mapping share.
    calls: HashMap<usize, (Arc<Call>, Vec<Share>)>,
    notes: Vec<String>,
}

/// The result of a [`Tally`].
#[derive(Clone, Default)]
pub struct Measured {
    rows: Vec<(Arc<Identity>, Arc<[u64]>, Mapped)>,
    notes: Vec<String>,
}

/// What is resident in the anonymous parts of a range, and whether those are shared memory.
fn count(pages: &mut Pages, lines: &[Line], range: Range<u64>) -> io::Result<(Resident, bool)> {
    let lines = &lines[lines.partition_point(|line| line.range.end <= range.start)..];
    let (mut sum, mut is_shared) = (Resident::default(), false);
    for line in lines.iter().take_while(|line| line.range.start < range.end) {
        let within = line.range.start.max(range.start)..line.range.end.min(range.end);
        if line.name == SHARED || line.name.starts_with("[anon_shmem:") {
            (sum, is_shared) = (sum + pages.resident(within)?, true);
        } else if line.could_be_heap() && line.name != "[heap]" {
            sum += pages.resident(within)?.anonymous();
        }
    }
    Ok((sum, is_shared))
}

impl Tally {
    /// `now` is on the clock of [`Call::born`].
    pub fn new(now: u64) -> Self {
        Self {
            now,
            calls: HashMap::new(),
            notes: Vec::new(),
        }
    }

    fn note(&mut self, process: &Identity, rest: &str) {
        let note = format!("{} {rest}", process.name);
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// Takes in a process. `memory` is as for [`Process::memory`]. Of relatives, the oldest comes first.
    pub fn add(
        &mut self,
        process: &Process,
        memory: Option<Arc<File>>,
        identity: &Arc<Identity>,
        space: &Space,
    ) -> Result<()> {
        if space.is_sampled {
            let rest = "has at times mapped memory or started threads too fast for each call to be \
                        recorded, so those are estimated, and a rare one among them may be missing";
            self.note(identity, rest);
        }
        if space.was_full {
            self.note(identity, "has too many mappings, and the latest are left out");
        }
        match self.measure(process, memory, identity, space) {
            Ok(shares) => shares.into_iter().try_for_each(|(call, share)| {
                let entry = self.calls.with_room()?.entry(Arc::as_ptr(&call).addr());
                entry.or_insert((call, Vec::new())).1.push(share);
                Ok(())
            }),
            Err(error) => {
                if process.is_alive() {
                    let rest = format!("has its mappings left out: /proc hides its pages ({error})");
                    self.note(identity, &rest);
                }
                Ok(())
            }
        }
    }

    fn measure(
        &mut self,
        process: &Process,
        memory: Option<Arc<File>>,
        identity: &Arc<Identity>,
        space: &Space,
    ) -> io::Result<Vec<(Arc<Call>, Share)>> {
        if space.pieces().next().is_none() {
            return Ok(Vec::new());
        }
        let (mut pages, lines) = (Pages::open(process)?, process.mappings());
        let mut memory = process.memory(memory).ok();
        let mut shares = HashMap::new();
        for (range, call) in space.pieces() {
            let (range, usage) = match (call.kind, &mut memory) {
                (MapKind::Private | MapKind::Shared, _) => (range, Use::Private),
                (MapKind::Arena, _) => (range, Use::Arena),
                (MapKind::Thread, None) => {
                    let rest = "has its threads' stacks left out, as its memory may not be read";
                    self.note(identity, rest);
                    continue;
                }
                // glibc may have unmapped the stack, and reading a page makes it resident.
                (MapKind::Thread, Some(_)) if !pages.is_resident_now(range.start) => continue,
                (MapKind::Thread, Some(memory)) => match Descriptor::at(memory, range.start) {
                    Some(Descriptor { stack, life }) => match life {
                        Life::Running => (stack, Use::Stack),
                        Life::Unjoined => (stack, Use::UnjoinedStack),
                        Life::Cached => (stack, Use::CachedStack),
                    },
                    None => continue,
                },
            };
            let (found, is_shared) = count(&mut pages, &lines, range)?;
            let share = Share {
                process: identity.clone(),
                usage: if is_shared { Use::Shared } else { usage },
                own: 0.0,
                common: 0.0,
            };
            let entry = shares.entry(Arc::as_ptr(call));
            let (_, share) = entry.or_insert((call.clone(), share));
            share.own += found.own;
            share.common += found.shared + found.file;
        }
        // A page that has only been read looks like one that a relative has too, and is not in RSS.
        let mut shares: Vec<_> = shares.into_values().collect();
        let private = || shares.iter().filter(|it| it.1.usage != Use::Shared);
        let own: f64 = private().map(|it| it.1.own).sum();
        let common: f64 = private().map(|it| it.1.common).sum();
        let room = (process.footprint()).map_or(0.0, |it| (it.anonymous as f64 - own).max(0.0));
        for (_, share) in shares.iter_mut().filter(|it| it.1.usage != Use::Shared) {
            share.common *= (room / common).min(1.0);
        }
        Ok(shares)
    }

    /// Of the pages that several processes may have, only those of the one with the most are counted.
    pub fn finish(self) -> Measured {
        let mut rows = Vec::new();
        for (call, shares) in self.calls.into_values() {
            let common = shares.iter().map(|it| it.common).fold(0.0, f64::max);
            // With no relative to share them, they are the kernel's page of zeros.
            let is_real = shares.len() > 1 || shares[0].usage == Use::Shared;
            let mut common = Some(common).filter(|_| is_real);
            for Share { process, usage, own, .. } in shares {
                let bytes = (own + common.take().unwrap_or(0.0)) as u64;
                let row = Mapped {
                    usage,
                    age: self.now.saturating_sub(call.born),
                    sums: Sums::one(bytes, call.weight),
                };
                rows.extend((bytes > 0).then(|| (process, call.stack.clone(), row)));
            }
        }
        // So that a site's rows are together.
        rows.sort_by_key(|(process, stack, _)| (Arc::as_ptr(process), stack.as_ptr()));
        let notes = self.notes;
        Measured { rows, notes }
    }
}

impl Measured {
    /// Gives each row to a view.
    pub fn give_rows(&self, out: &mut Assembler, view: Each<'_, Mapped>) -> Result<()> {
        self.notes.iter().for_each(|note| out.note(note.clone()));
        let sites = (self.rows).chunk_by(|a, b| Arc::ptr_eq(&a.0, &b.0) && Arc::ptr_eq(&a.1, &b.1));
        for rows in sites {
            let site = out.site(&rows[0].1, Some(&rows[0].0))?;
            rows.iter().try_for_each(|row| view(out, site, &row.2))?;
        }
        Ok(())
    }
}
