//! The shapes that growth has between some point and the present.

use std::ops::Range;

use super::{Rise, Sampling, Series};
use crate::model::Estimate;

/// A stretch is a pause if it rises at less than this share of the window's mean rate.
const PAUSE_RATE: f64 = 0.2;
/// Between a table's steps, its entries may go on at up to this share.
const TREAD_RATE: f64 = 0.5;
/// How far steady growth may stray from a straight line, as a share of its rise and beyond chance:
/// below it, which is speeding up, and above it, which is slowing, as a cache does near its size.
const SPEEDING: f64 = 0.18;
const SLOWING: f64 = 0.07;
/// The newest sample may be this many mean gaps old. A steady leak's is older once in 3,000 times.
const LONGEST_GAP: f64 = 8.0;
/// Any pause is allowed that is under this share of the window.
const SHORT_PAUSE: f64 = 0.07;
/// A stair is at least this share of its staircase.
const SMALLEST_STEP: f64 = 0.04;
/// No container grows by more than this factor at once.
pub const LARGEST_FACTOR: f64 = 5.0;
/// A step is overdue after this many times its expected wait,
pub const OVERDUE: f64 = 1.15;
/// and is no longer expected after this many.
const GIVEN_UP: f64 = 1.6;

/// The points of a series from one of them on.
pub(super) struct Window<'a> {
    times: &'a [f64],
    bytes: &'a [f64],
    /// The curve that never falls and is nearest to `bytes`.
    fit: Vec<f64>,
    /// How far `bytes` is from that, as a root mean square.
    scatter: f64,
    /// The rise of the straight line that is nearest to `bytes`.
    line_rise: f64,
    /// The variance that sampling gives each byte.
    unit: f64,
}

/// A step of a staircase.
struct Step {
    time: Range<f64>,
    bytes: f64,
}

impl Step {
    fn middle(&self) -> f64 {
        self.time.start.midpoint(self.time.end)
    }
}

/// What a staircase says of the present.
pub(super) enum Stairs {
    Climbing(Rise),
    /// There are too few steps, or the next is late. It may come for this many more seconds.
    Unsure(f64),
}

/// Isotonic regression, by pooling adjacent violators.
fn rising_fit(values: &[f64], weights: &[f64]) -> Vec<f64> {
    // Each pool's mean, weight and length.
    let mut pools = Vec::<(f64, f64, usize)>::new();
    for (&value, &weight) in values.iter().zip(weights) {
        let mut pool = (value, weight, 1);
        while let Some(last) = pools.pop_if(|last| last.0 > pool.0) {
            let weight = last.1 + pool.1;
            pool = (
                (last.0 * last.1 + pool.0 * pool.1) / weight,
                weight,
                last.2 + pool.2,
            );
        }
        pools.push(pool);
    }
    let each = |(mean, _, len)| std::iter::repeat_n(mean, len);
    pools.into_iter().flat_map(each).collect()
}

impl<'a> Window<'a> {
    /// `first` is not the last point.
    pub fn new(series: &'a Series, first: usize, sampling: &Sampling) -> Self {
        let (times, bytes) = (&series.times[first..], &series.bytes[first..]);
        let last = times.len() - 1;
        let span = |at: usize| (times[last.min(at + 1)] - times[at.saturating_sub(1)]).max(1e-9);
        let weights: Vec<_> = (0..=last).map(span).collect();
        // One high point would hold up the curve after it, which then seemed to pause.
        let unspiked = |at: usize| match at {
            _ if at == 0 || at == last => bytes[at],
            _ => bytes[at].min(bytes[at - 1].max(bytes[at + 1])),
        };
        let fit = rising_fit(&(0..=last).map(unspiked).collect::<Vec<_>>(), &weights);
        let squares = (0..=last).map(|at| weights[at] * (bytes[at] - fit[at]).powi(2));
        let total: f64 = weights.iter().sum();
        let middle = times[0].midpoint(times[last]);
        let moment = |of: &dyn Fn(usize) -> f64| -> f64 {
            (0..=last)
                .map(|at| weights[at] * (times[at] - middle) * of(at))
                .sum()
        };
        let slope = moment(&|at| bytes[at]) / moment(&|at| times[at] - middle);
        Self {
            scatter: (squares.sum::<f64>() / total).sqrt(),
            line_rise: slope * (times[last] - times[0]),
            times,
            bytes,
            fit,
            unit: sampling.unit,
        }
    }

    pub fn start(&self) -> f64 {
        self.times[0]
    }

    fn now(&self) -> f64 {
        self.times[self.times.len() - 1]
    }

    pub fn seconds(&self) -> f64 {
        self.now() - self.start()
    }

    pub fn base(&self) -> f64 {
        self.fit[0]
    }

    pub fn rise(&self) -> f64 {
        self.rise_from(0)
    }

    /// The rise, without what the luck of the first and the last points adds to it.
    pub fn sure_rise(&self) -> f64 {
        match self.scatter > 0.0 {
            true => self.rise().min(self.line_rise),
            false => self.rise(),
        }
    }

    /// Whether most of the rise is still there.
    pub fn is_kept(&self) -> bool {
        self.bytes[self.bytes.len() - 1] >= self.base() + self.rise() / 2.0
    }

    fn rise_from(&self, at: usize) -> f64 {
        self.fit[self.fit.len() - 1] - self.fit[at]
    }

    /// The share of the rise that is in this last share of the time.
    pub fn late_share(&self, share: f64) -> f64 {
        let from = self.now() - share * self.seconds();
        self.rise_from(self.times.partition_point(|&time| time <= from) - 1) / self.rise()
    }

    pub fn rate(&self) -> f64 {
        self.rise() / self.seconds()
    }

    fn is_slower(&self, share: f64, from: usize, to: usize) -> bool {
        let seconds = self.times[to] - self.times[from];
        self.fit[to] - self.fit[from] < share * self.rate() * seconds
    }

    /// The stretches that rise at this share of the mean rate, or faster.
    fn steps(&self, share: f64) -> Vec<Step> {
        let mut steps = Vec::<Step>::new();
        for at in (1..self.times.len()).filter(|&at| !self.is_slower(share, at - 1, at)) {
            let (time, bytes) = (
                self.times[at - 1]..self.times[at],
                self.fit[at] - self.fit[at - 1],
            );
            let is_near =
                |last: &&mut Step| time.start - last.time.end <= SHORT_PAUSE / 3.0 * self.seconds();
            match steps.last_mut().filter(is_near) {
                Some(last) => (last.time.end, last.bytes) = (time.end, last.bytes + bytes),
                None => steps.push(Step { time, bytes }),
            }
        }
        steps
    }

    /// Whether a step is more than a few samples that came together by chance.
    fn is_real(&self, step: &Step) -> bool {
        let turnover = match self.scatter > 0.0 {
            true => 2.0 * (self.base() + self.rise()),
            false => step.bytes,
        };
        step.bytes >= 3.0 * (self.unit * turnover).sqrt()
    }

    /// The greatest fall from one point to the next, beyond what sampling explains.
    fn deepest_fall(&self) -> f64 {
        let fall = |it: &[f64]| it[0] - it[1] - 3.0 * (self.unit * (it[0] + it[1])).sqrt();
        self.bytes.windows(2).map(fall).fold(0.0, f64::max)
    }

    /// Whether it rises along a line, up to the present.
    pub fn is_steady(&self) -> bool {
        let (rise, seconds, last) = (self.rise(), self.seconds(), self.times.len() - 1);
        let (mut below, mut above) = (0.0f64, 0.0f64);
        for (time, bytes) in self.times.iter().zip(&self.fit) {
            let off = (bytes - self.base()) / rise - (time - self.start()) / seconds;
            (below, above) = (below.max(-off), above.max(off));
        }
        // Scatter beyond that of sampling is the program's own, and excuses only so much.
        let scatter = (self.scatter).min((self.unit * (self.base() + rise)).sqrt() + 0.05 * rise);
        let chance = (self.unit / rise + (2.0 * scatter / rise).powi(2)).sqrt();
        let is_straight = below <= SPEEDING + chance
            && above <= SLOWING + chance
            && below + above <= SPEEDING + 1.2 * chance;

        // Growth may come in bursts, but the present pause must be no longer than its others.
        let paused = (0..last).find(|&at| self.is_slower(PAUSE_RATE, at, last));
        let pause = paused.map_or(0.0, |at| self.now() - self.times[at]);
        let steps = self.steps(PAUSE_RATE);
        let gaps = steps.windows(2).map(|it| it[1].time.start - it[0].time.end);
        // Where objects also go, the level wanders by more than the rise alone would explain.
        let wander = |at: usize| {
            let expected = self.rate() * (self.times[at + 1] - self.times[at]);
            (self.bytes[at + 1] - self.bytes[at] - expected).powi(2)
        };
        let wander = ((0..last).map(wander).sum::<f64>() / rise).min(4.0 * self.unit);
        let unit = if self.scatter > 0.0 {
            wander.max(self.unit)
        } else {
            self.unit
        };
        let allowed = (2.0 * gaps.fold(0.0, f64::max))
            .max((LONGEST_GAP * unit).max(6.0 * self.scatter) / self.rate())
            // After a collection of garbage, it takes a while to get as high again.
            .max(2.5 * self.deepest_fall() / self.rate())
            .max(SHORT_PAUSE * seconds);
        is_straight && pause <= allowed
    }

    /// The window as a staircase that has been climbed for `shortest` seconds or more.
    ///
    /// A container that doubles takes what it will need for as long again, and a burst what will
    /// last until the next. So each step is followed by a pause in proportion to its height.
    pub fn stairs(&self, shortest: f64) -> Option<Stairs> {
        let mut steps = self.steps(TREAD_RATE);
        steps.retain(|step| step.bytes >= SMALLEST_STEP * self.rise());
        let [.., before, last] = &steps[..] else {
            return None;
        };
        let first = &steps[0];
        let climbing: f64 = steps.iter().map(|it| it.time.end - it.time.start).sum();
        let earlier = steps.iter().map(|step| step.bytes).sum::<f64>() - last.bytes;
        let seconds = last.middle() - first.middle();
        let rate = earlier / seconds;
        let is_staircase = climbing <= 0.7 * (self.now() - first.time.start)
            && [before, last].into_iter().all(|step| self.is_real(step))
            && earlier + last.bytes >= 0.65 * self.rise()
            && self.scatter <= 0.05 * self.rise()
            && last.bytes <= (LARGEST_FACTOR - 1.0) * earlier
            && steps
                .iter()
                .rev()
                .skip(1)
                .all(|step| step.bytes <= 0.6 * self.rise())
            && before.bytes / (last.middle() - before.middle()) >= 0.5 * rate
            && self.now() - first.middle() >= shortest;
        let gaps = steps.windows(2).map(|it| it[1].middle() - it[0].middle());
        let expected = (last.bytes / rate).max(1.2 * gaps.fold(0.0, f64::max));
        let waited = self.now() - last.middle();
        if !is_staircase || waited > GIVEN_UP * expected {
            return None;
        } else if waited > OVERDUE * expected || steps.len() == 2 || first.bytes > 0.5 * self.rise()
        {
            return Some(Stairs::Unsure(GIVEN_UP * expected - waited));
        }
        // A step may be anywhere in its stretch.
        let doubt = |step: &Step| (step.time.end - step.time.start).powi(2) / 12.0;
        let relative = (doubt(first) + doubt(last)) / seconds.powi(2) + self.unit / earlier;
        Some(Stairs::Climbing(Rise {
            bytes_per_second: Estimate::new(rate, rate * rate * relative),
            start: (first.middle() - first.bytes / rate).max(0.0),
            next_step: Some(OVERDUE * expected - waited),
        }))
    }

    /// How far the troughs and the crests have both risen from the first third to the last, if the
    /// second lies between.
    pub fn floor_rise(&self) -> Option<f64> {
        let mut thirds = [(f64::INFINITY, 0.0f64, 0); 3];
        for (time, &bytes) in self.times.iter().zip(self.bytes) {
            let third =
                &mut thirds[((3.0 * (time - self.start()) / self.seconds()) as usize).min(2)];
            *third = (third.0.min(bytes), third.1.max(bytes), third.2 + 1);
        }
        let [first, second, third] = thirds;
        let rise = (third.0 - first.0).min(third.1 - first.1);
        let is_between = |a: f64, b: f64, c: f64| (b - a).min(c - b) >= 0.2 * rise;
        let is_even =
            is_between(first.0, second.0, third.0) && is_between(first.1, second.1, third.1);
        (is_even && thirds.iter().all(|third| third.2 >= 4)).then_some(rise)
    }
}
