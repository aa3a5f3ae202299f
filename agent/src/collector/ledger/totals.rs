//! Keeps the number of sites bounded, without moving a total that a scraper has seen.
//!
//! Whoever subtracts two profiles would take such a move for new allocation under `[other stacks]`.
//! So a site that a scrape has named stays for good, and there are only so many names to give.

use super::sums::Sums;
use super::{Ledger, Site, SiteId};

/// At this many sites, the smaller half of those that nothing keeps is summed up.
pub(super) const SITES: usize = 200_000;
/// Any site gets one of the first names. The rest are a reserve for heavy sites.
const NAMES: usize = SITES / 2;
const RESERVE: usize = NAMES / 4;
/// What makes a site heavy while the reserve is untouched.
const HEAVY_BYTES: f64 = (4 << 20) as f64;

impl Site {
    fn allocated(&self) -> u64 {
        (self.total.bytes + self.unnamed_bytes) as u64
    }
}

impl Ledger {
    /// Whether only heavy sites get names now.
    pub fn totals_are_full(&self) -> bool {
        self.named >= NAMES
    }

    /// Every address of every site.
    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        (self.sites.values()).flat_map(|site| site.frames.iter().copied())
    }

    fn other_site(&mut self) -> SiteId {
        let id = self.site(0, self.other_stacks.clone());
        (self.sites.entry(id)).and_modify(|site| site.is_named = true);
        id
    }

    fn deserves_a_name(&self, bytes: u64) -> bool {
        let left = NAMES + RESERVE - self.named;
        // Four times as much whenever half of the reserve has gone.
        let scarcity = RESERVE as f64 / left as f64;
        left > RESERVE || bytes as f64 >= HEAVY_BYTES * scarcity * scarcity
    }

    /// Comes before each scrape. Names the largest of the sites that have no name, and moves what
    /// the others have allocated since the last scrape to `[other stacks]`.
    pub fn name_totals(&mut self) {
        let waiting =
            (self.sites.iter()).filter(|(_, site)| !site.is_named && !site.total.is_empty());
        let mut waiting: Vec<_> = waiting.map(|(&id, site)| (site.allocated(), id)).collect();
        waiting.sort_unstable();
        let mut rest = Sums::default();
        for (bytes, id) in waiting.into_iter().rev() {
            let is_named = self.deserves_a_name(bytes);
            self.named += usize::from(is_named);
            self.sites.entry(id).and_modify(|site| {
                site.is_named = is_named;
                if !is_named {
                    site.unnamed_bytes += site.total.bytes;
                    rest.add(&std::mem::take(&mut site.total));
                }
            });
        }
        if !rest.is_empty() {
            let other = self.other_site();
            (self.sites.entry(other)).and_modify(|site| site.total.add(&rest));
        }
    }

    pub(super) fn sum_up_small_sites(&mut self) {
        let other = self.other_site();
        let is_idle = |(_, site): &(&SiteId, &Site)| {
            !site.is_named && site.live.is_empty() && site.at_peak(self.peak_generation).is_empty()
        };
        let idle = self.sites.iter().filter(is_idle);
        let mut idle: Vec<_> = idle.map(|(&id, site)| (site.allocated(), id)).collect();
        idle.sort_unstable();
        for (_, id) in &idle[..idle.len() / 2] {
            if let (Some(small), Some(sum)) = (self.sites.remove(id), self.sites.get_mut(&other)) {
                sum.total.add(&small.total);
                (small.unfreed.iter()).for_each(|(age, sums)| sum.unfreed_at(age).add(sums));
            }
        }
        self.site_ids.retain(|_, id| self.sites.contains_key(id));
        for window in self.windows.values_mut() {
            for ((id, labels), sums) in std::mem::take(&mut window.freed) {
                let id = if self.sites.contains_key(&id) {
                    id
                } else {
                    other
                };
                window.freed.entry((id, labels)).or_default().add(&sums);
            }
        }
        self.sites_limit = SITES.max(self.sites.len() / 4 * 5);
    }
}
