//! A quantity at the points of a timeline.

use crate::model::timeline::Axis;

/// A run that is over may have spent this share of its time tidying up,
const TIDYING: f64 = 0.25;
/// which has begun once the heap is below this share of its height in that time.
const TIDIED: f64 = 0.9;

/// Bytes against seconds since sampling began. The last point is the present.
#[derive(Clone, Default)]
pub struct Series {
    pub times: Vec<f64>,
    pub bytes: Vec<f64>,
}

impl Axis {
    /// The seconds from the start of sampling to the last point.
    pub(crate) fn seconds(&self) -> f64 {
        self.times.last().map_or(0.0, |&time| time as f64 / 1e9)
    }

    /// The points that a trend is judged by. The peak is left out, as it was picked for being high.
    pub(crate) fn judged(&self) -> Vec<usize> {
        let is_fixed = |&at: &usize| Some(at as u32) != self.peak;
        let mut points: Vec<_> = (0..self.times.len()).filter(is_fixed).collect();
        if self.has_ended {
            let is_late =
                |&&at: &&usize| self.times[at] as f64 / 1e9 >= (1.0 - TIDYING) * self.seconds();
            let height = points.iter().filter(is_late).map(|&at| self.heap[at]).max();
            let least = TIDIED * height.unwrap_or(0) as f64;
            while points
                .pop_if(|at| (self.heap[*at] as f64) < least)
                .is_some()
            {}
        }
        points
    }

    /// The series that has `value` at some of the points.
    pub(crate) fn series(&self, points: &[usize], value: impl Fn(usize) -> f64) -> Series {
        Series {
            times: points
                .iter()
                .map(|&at| self.times[at] as f64 / 1e9)
                .collect(),
            bytes: points.iter().map(|&at| value(at)).collect(),
        }
    }

    /// The highest that a row is in each of so many even spans of time, so that no spike is lost.
    pub(crate) fn curve(&self, row: &[f64], spans: usize) -> Vec<f64> {
        let all: Vec<_> = (0..self.times.len()).collect();
        let (series, span) = (
            self.series(&all, |at| row[at]),
            self.seconds() / spans as f64,
        );
        let fixed = self.series(&self.judged(), |at| row[at]);
        let highest = |at: usize| {
            let (from, to) = (at as f64 * span, (at + 1) as f64 * span);
            let within = series
                .points()
                .filter(|it| it.0 > from && it.0 <= to + 1e-9);
            let highest = within.map(|it| it.1).reduce(f64::max);
            highest.unwrap_or_else(|| fixed.at(from.midpoint(to)))
        };
        (0..spans).map(highest).collect()
    }
}

impl Series {
    /// Each point's time and bytes.
    pub fn points(&self) -> impl Iterator<Item = (f64, f64)> {
        self.times.iter().copied().zip(self.bytes.iter().copied())
    }

    /// The time of the last point.
    pub fn now(&self) -> f64 {
        self.times.last().copied().unwrap_or(0.0)
    }

    /// The bytes at any time, on the line between the nearest points.
    pub fn at(&self, time: f64) -> f64 {
        let after = self.times.partition_point(|&it| it < time);
        if after == 0 || after == self.times.len() {
            return self
                .bytes
                .get(after.saturating_sub(1))
                .copied()
                .unwrap_or(0.0);
        }
        let share = (time - self.times[after - 1]) / (self.times[after] - self.times[after - 1]);
        self.bytes[after - 1] + share * (self.bytes[after] - self.bytes[after - 1])
    }

    /// The change from one time to another.
    pub fn change(&self, from: f64, to: f64) -> f64 {
        self.at(to) - self.at(from)
    }

    /// The lowest point of the last third of the time since `start`, less that of the first third.
    pub fn floor_change(&self, start: f64) -> f64 {
        let third = (self.now() - start) / 3.0;
        let lowest = |from: f64| {
            let within = self
                .points()
                .filter(|it| (from..=from + third).contains(&it.0));
            within.map(|it| it.1).fold(f64::INFINITY, f64::min)
        };
        lowest(self.now() - third) - lowest(start)
    }

    /// Whether it ever falls, from this point on.
    pub fn falls(&self, from: usize) -> bool {
        // Points are rounded, so that a level can seem to fall a little.
        (self.bytes[from..].windows(2)).any(|pair| pair[1] < 0.999 * pair[0])
    }

    /// Takes out the points that fell within a move to another block, when both blocks were there or
    /// neither was.
    pub(super) fn without_moves(mut self) -> Self {
        for at in 1..self.bytes.len().saturating_sub(1) {
            let [before, here, after] = [at - 1, at, at + 1].map(|at| self.bytes[at]);
            let has_both = (here - before - after).abs() <= 0.1 * before;
            if before <= after && (has_both || here <= 0.02 * before) {
                self.bytes[at] = before;
            }
        }
        self
    }
}
