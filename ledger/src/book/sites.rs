//! The sums of each stack in each process.

use std::sync::Arc;

use hashbrown::Equivalent;

use super::{Book, Bounds, Serial};
use crate::error::Result;
use crate::event::{Identity, ProcessId};
use crate::limits::Cap;
use crate::memory::Grow;
use crate::sums::Sums;
use crate::timeline::pool::Cursor;
use crate::timeline::tick_of;

pub(super) type SiteId = Serial;

/// The process of the site `[other stacks]`, which sums those of all processes.
const NO_PROCESS: ProcessId = 0;

#[derive(Default)]
pub(super) struct Site {
    pub process: ProcessId,
    pub identity: Option<Arc<Identity>>,
    pub frames: Arc<[u64]>,
    /// All that it has allocated, less `hidden_bytes`.
    pub total: Sums,
    /// Whether a scrape has shown its total.
    pub is_shown: bool,
    /// What earlier scrapes showed as `[other stacks]` instead.
    pub hidden_bytes: f64,
    pub live: Sums,
    /// What it held at the peak of `saved_generation`. At any later peak, it held `live`.
    saved: Sums,
    saved_generation: u64,
    /// What was live when its process ended, by the bucket of its age.
    pub unfreed: Vec<(u64, Sums)>,
    /// The longest lives of its freed objects, the shortest first. 0 is none.
    pub lives: [u64; 4],
    pub cursor: Cursor,
}

impl Site {
    pub fn at_peak(&self, generation: u64) -> Sums {
        if self.saved_generation == generation {
            self.saved
        } else {
            self.live
        }
    }

    pub fn unfreed_at(&mut self, age: u64) -> &mut Sums {
        let at = self.unfreed.iter().position(|entry| entry.0 == age);
        let at = at.unwrap_or_else(|| {
            self.unfreed.push((age, Sums::default()));
            self.unfreed.len() - 1
        });
        &mut self.unfreed[at].1
    }

    pub fn record_life(&mut self, life: u64) {
        if life > self.lives[0] {
            self.lives[0] = life;
            self.lives.sort_unstable();
        }
    }
}

/// Finds a site without a copy of its stack. It hashes as the key that owns one does.
#[derive(Hash)]
struct Borrowed<'a>(ProcessId, &'a [u64]);

impl Equivalent<(ProcessId, Arc<[u64]>)> for Borrowed<'_> {
    fn equivalent(&self, key: &(ProcessId, Arc<[u64]>)) -> bool {
        self.0 == key.0 && *self.1 == *key.1
    }
}

impl Book {
    /// The site for new objects of so many bytes: their stack's own, if the book's bounds allow that.
    pub(super) fn site_for(
        &mut self,
        process: ProcessId,
        stack: &[u64],
        bytes: f64,
    ) -> Result<SiteId> {
        if let Some(&known) = self.site_ids.get(&Borrowed(process, stack)) {
            return Ok(known);
        }
        self.sites.with_room()?;
        self.site_ids.with_room()?;
        self.budget
            .block(size_of::<Site>() + 64 + 2 * size_of_val(stack))?;
        if let Bounds::Window(vote) = &mut self.bounds
            && !vote.admits(self.sites.len(), stack, bytes)?
        {
            Cap::ChurnStacks.count(1);
            return Ok(self.other_site());
        }
        Ok(self.site(process, stack.into()))
    }

    /// The book's own copy of a stack that samples are about to have, for a source to share.
    pub fn share_stack(&mut self, process: ProcessId, stack: Vec<u64>) -> Arc<[u64]> {
        match self.site_for(process, &stack, 0.0) {
            Ok(site) => self.sites[&site].frames.clone(),
            Err(_) => stack.into(),
        }
    }

    pub(super) fn site(&mut self, process: ProcessId, frames: Arc<[u64]>) -> SiteId {
        let id = self.next_serial();
        *(self.site_ids.entry((process, frames))).or_insert_with_key(|(_, frames)| {
            let site = Site {
                process,
                identity: (self.processes.get(&process)).and_then(|it| it.identity.clone()),
                frames: frames.clone(),
                is_shown: process == NO_PROCESS,
                saved_generation: self.peak.generation,
                ..Site::default()
            };
            self.sites.insert(id, Box::new(site));
            id
        })
    }

    /// The site in `process` that has the stack of `site`, or else `site` itself.
    pub(super) fn site_in(&self, process: ProcessId, site: SiteId) -> SiteId {
        let found = Some(&self.sites[&site]).filter(|it| it.process != process);
        let same = found.and_then(|it| self.site_ids.get(&Borrowed(process, &it.frames)));
        same.map_or(site, |&same| same)
    }

    pub(super) fn other_site(&mut self) -> SiteId {
        self.site(NO_PROCESS, [self.other_stacks].into())
    }

    /// A site whose live sums are about to change. A new peak copies nothing: each site saves its
    /// sums here instead, and fills in its timeline.
    pub(super) fn site_to_change(&mut self, id: SiteId) -> &mut Site {
        let site = (self.sites.get_mut(&id)).expect("a site with live objects is kept");
        site.saved = site.at_peak(self.peak.generation);
        site.saved_generation = self.peak.generation;
        let bytes = site.live_bytes();
        self.pool.save(&mut site.cursor, tick_of(self.time), bytes);
        site
    }

    /// How many sites there are.
    pub fn stacks(&self) -> u64 {
        self.sites.len() as u64
    }

    /// Every address of every site and mapping.
    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        let of_sites = self.sites.values().map(|site| &site.frames);
        let of_calls = self.spaces.values().flat_map(|space| space.stacks());
        of_sites.chain(of_calls).flat_map(|it| it.iter().copied())
    }
}
