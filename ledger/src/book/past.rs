//! The sites' timelines.

use super::sites::Site;
use super::{Book, Bounds};
use crate::error::Result;
use crate::memory::Grow;
use crate::timeline::{Past, points_at, tick_of};

/// While the pool is short, cells that are of no more use are looked for this often.
const SWEEP_NANOSECONDS: u64 = 10_000_000_000;

impl Site {
    pub(super) fn live_bytes(&self) -> u64 {
        self.live.bytes.value as u64
    }
}

impl Book {
    /// Moves the book's clock on to an event's time. A book for a window keeps no timelines.
    pub(super) fn pass_time(&mut self, time: u64) {
        if matches!(self.bounds, Bounds::Window(_)) {
            return;
        }
        self.time = self.time.max(time);
        if self.pool.is_short() && self.time >= self.next_sweep {
            // Sites outlast their processes, but their points go as the timeline is thinned.
            let kept = points_at(self.time);
            for site in self.sites.values_mut().filter(|it| it.live.is_empty()) {
                self.pool.save(&mut site.cursor, tick_of(self.time), 0);
                self.pool.release_if_blank(&mut site.cursor, &kept);
            }
            self.next_sweep = self.time + SWEEP_NANOSECONDS;
        }
    }

    /// The time of the latest event.
    pub fn time(&self) -> u64 {
        self.time
    }

    /// The past of each site that has held memory, by the site's number.
    pub fn copy_pasts(&self) -> Result<Vec<(u64, Past)>> {
        let mut pasts = Vec::new();
        for (id, site) in &self.sites {
            let peak = site.at_peak(self.peak.generation).bytes.value as u64;
            if site.cursor.has_cell() || site.live_bytes() + peak > 0 {
                let past = self.pool.past(site.cursor, site.live_bytes(), peak);
                pasts.with_room()?.push((id.get(), past));
            }
        }
        Ok(pasts)
    }
}
