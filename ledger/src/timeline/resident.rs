//! RSS over time, as some thread notes it.

use std::time::Duration;

use super::series::{Points, ZEROS, advance, tick_of};
use crate::process::Footprint;

/// A reading stands for the time until the next one, unless that is longer than this.
const LONGEST_GAP: Duration = Duration::from_secs(60);

/// The series of RSS. A point is 0 where nobody noted it.
#[derive(Clone)]
pub struct Resident {
    /// Anonymous memory with swap, and the rest.
    pub(super) points: [Points; 2],
    pub(super) latest: [u64; 2],
    time: u64,
}

impl Default for Resident {
    fn default() -> Self {
        Self {
            points: [ZEROS; 2],
            latest: [0; 2],
            time: 0,
        }
    }
}

impl Resident {
    /// Takes in a reading of this time, in nanoseconds.
    pub fn note(&mut self, time: u64, reading: Option<Footprint>) {
        let time = time.max(self.time);
        let is_fresh = Duration::from_nanos(time - self.time) <= LONGEST_GAP;
        for (points, latest) in self.points.iter_mut().zip(self.latest) {
            let bytes = if is_fresh { latest } else { 0 };
            advance(points, tick_of(self.time), tick_of(time), bytes);
        }
        let parts = |it: Footprint| [it.anonymous + it.swap, it.rss.saturating_sub(it.anonymous)];
        (self.latest, self.time) = (reading.map(parts).unwrap_or_default(), time);
    }

    /// The time of the latest reading.
    pub(super) fn time(&self) -> u64 {
        self.time
    }

    /// How long to wait for the next reading.
    pub fn pause(&self) -> Duration {
        let share = Duration::from_nanos(self.time / 256);
        share.clamp(Duration::from_millis(50), Duration::from_secs(5))
    }
}
