//! Keeps the number of sites bounded over a whole run, without moving a total that a scraper has seen.
//!
//! Whoever subtracts two profiles would take such a move for new allocation under `[other stacks]`.
//! So a site that a scrape has shown stays for good, and only so many are ever shown.

use super::heavy::scarcity;
use super::sites::Site;
use super::{Book, CohortKey};
use crate::sums::Sums;

/// At this many sites, the smaller half of those that nothing keeps is summed up.
pub(super) const SITES: usize = 72_000;
/// Any site is shown until this many are, as in a Rust node. The rest are a reserve for heavy sites.
const FIRST: usize = 32_768;
const RESERVE: usize = FIRST / 4;
/// What makes a site heavy while the reserve is untouched.
const HEAVY_BYTES: f64 = (4 << 20) as f64;

pub(super) struct Totals {
    /// The number of sites at which small ones are next summed up.
    pub next_cut: usize,
    /// How many sites scrapes have shown.
    shown: usize,
}

impl Default for Totals {
    fn default() -> Self {
        Self {
            next_cut: SITES,
            shown: 0,
        }
    }
}

impl Totals {
    fn may_show(&self, bytes: u64) -> bool {
        let left = FIRST + RESERVE - self.shown;
        left > RESERVE || bytes as f64 >= HEAVY_BYTES * scarcity(left, RESERVE)
    }
}

impl Site {
    fn allocated(&self) -> u64 {
        (self.total.bytes.value + self.hidden_bytes) as u64
    }
}

impl Book {
    /// Whether only heavy sites get totals of their own now.
    pub fn totals_are_full(&self) -> bool {
        // The next scrape would show no more than this many, whether or not there has been one.
        self.sites.len() >= FIRST
    }

    /// Comes before each scrape. Shows the largest of the sites that have not been shown, and moves
    /// what the others have allocated since the last scrape to `[other stacks]`.
    pub(super) fn show_totals(&mut self) {
        let waiting = (self.sites.values_mut()).filter(|it| !it.is_shown && !it.total.is_empty());
        let mut waiting: Vec<_> = waiting.collect();
        waiting.sort_unstable_by_key(|site| std::cmp::Reverse(site.allocated()));
        let mut rest = Sums::default();
        for site in waiting {
            site.is_shown = self.totals.may_show(site.allocated());
            if site.is_shown {
                self.totals.shown += 1;
            } else {
                site.hidden_bytes += site.total.bytes.value;
                rest += std::mem::take(&mut site.total);
            }
        }
        if !rest.is_empty() {
            let other = self.other_site();
            self.site_to_change(other).total += rest;
        }
    }

    pub(super) fn sum_up_small_sites(&mut self) {
        let other = self.other_site();
        let idle = self.sites.iter().filter(|(_, site)| {
            !site.is_shown && site.live.is_empty() && site.at_peak(self.peak.generation).is_empty()
        });
        let mut idle: Vec<_> = idle.map(|(&id, site)| (site.allocated(), id)).collect();
        idle.sort_unstable();
        for (_, id) in &idle[..idle.len() / 2] {
            if let (Some(mut small), Some(sum)) =
                (self.sites.remove(id), self.sites.get_mut(&other))
            {
                self.pool.release(&mut small.cursor);
                sum.total += small.total;
                (small.unfreed.into_iter()).for_each(|(age, sums)| *sum.unfreed_at(age) += sums);
            }
        }
        self.site_ids.retain(|_, id| self.sites.contains_key(id));
        for window in self.windows.values_mut() {
            for (key, sums) in std::mem::take(&mut window.settled) {
                let site = Some(key.site).filter(|id| self.sites.contains_key(id));
                let site = site.unwrap_or(other);
                *window.settled.entry(CohortKey { site, ..key }).or_default() += sums;
            }
        }
        self.totals.next_cut = SITES.max(self.sites.len() / 4 * 5);
    }
}
