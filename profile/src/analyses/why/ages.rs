//! Tells growth from the ages of live samples, and the lives of freed ones. They show what a
//! timeline is too coarse for, and are all that a profile without one has.
//!
//! Draw the bytes that have survived against the time of their allocation. Start-up is a step at
//! the left, a cache that has filled is a slope that ends, and a leak is a slope that reaches the
//! present. So is a cache that turns over, but its stack has freed objects as old as any that it
//! holds. Hence only ages beyond the stack's longest lives count.

use std::collections::BTreeMap;

use super::details::Step;
use super::trend::{LARGEST_FACTOR, OVERDUE, Rise, Series, shortest};
use crate::model::Estimate;

/// This much of a process's life is taken for start-up.
const STARTUP: f64 = 0.05;
/// Ages up to this many times the [`LIVES`]th longest life are those of objects in passing.
const PASSING: f64 = 1.25;
const LIVES: usize = 4;
const YOUNGEST_SECONDS: f64 = 0.05;
const FEWEST_SAMPLES: f64 = 14.0;
/// The newest sample may be this many mean gaps old. A steady leak's is older once in 3,000 times.
const LONGEST_PAUSE: f64 = 8.0;
/// How far the curve may stray from a straight line, as a share of its rise, beyond chance.
const UNEVENNESS: f64 = 0.12;

/// What is known of some stacks' objects.
#[derive(Clone, Default)]
pub(super) struct Ages {
    /// What is live, by age.
    live: BTreeMap<Step, Bin>,
    /// The longest lives of those that were freed, the longest first.
    lives: Vec<Step>,
}

/// Bytes that survive at a steady rate.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slope {
    pub bytes_per_second: Estimate,
    /// The least age that was measured, in seconds.
    pub youngest: f64,
    /// The greatest, which is how long the growth has gone on.
    pub oldest: f64,
}

#[derive(Clone, Copy, Default)]
struct Bin {
    from: f64,
    to: f64,
    bytes: f64,
    samples: f64,
}

impl Ages {
    pub fn add_live(&mut self, age: Step, bytes: f64, samples: f64) {
        if bytes > 0.0 {
            let (from, to) = (age.range().start, age.range().end);
            let bin = self.live.entry(age).or_insert(Bin {
                from,
                to,
                ..Bin::default()
            });
            bin.bytes += bytes;
            bin.samples += samples.max(1.0);
        }
    }

    pub fn add_lives(&mut self, life: Step, count: usize) {
        (self.lives).extend(std::iter::repeat_n(life, count.min(LIVES)));
        self.lives.sort_by(|a, b| b.cmp(a));
        self.lives.truncate(LIVES);
    }

    /// The youngest first.
    fn bins(&self) -> impl Iterator<Item = Bin> {
        self.live.values().copied()
    }

    /// The surviving bytes at each of `points` even times, from the start to the present.
    pub fn curve(&self, uptime: f64, points: usize) -> Vec<f64> {
        let age = |at: usize| uptime * (1.0 - at as f64 / points as f64);
        (1..=points).map(|at| self.older_than(age(at))).collect()
    }

    fn older_than(&self, age: f64) -> f64 {
        // Whatever seems older than the process is there from the first point on.
        let share = |bin: Bin| ((bin.to - age) / (bin.to - bin.from)).clamp(0.0, 1.0);
        self.bins().map(|bin| bin.bytes * share(bin)).sum()
    }

    pub fn younger_than(&self, age: f64) -> f64 {
        self.older_than(0.0) - self.older_than(age)
    }

    /// The growth of one block that is resized again and again, where the timeline has too few points
    /// for its steps. Each block before it has lived longer than the last, by the factor of their sizes.
    pub fn resizing(&self, series: &Series, least: f64) -> Option<Rise> {
        let block = self.bins().max_by(|a, b| a.bytes.total_cmp(&b.bytes))?;
        let lives = self.lives.iter().map(|life| life.range().end);
        let [last, before, third, ..] = lives.collect::<Vec<_>>()[..] else {
            return None;
        };
        let (age, now) = (block.from.midpoint(block.to), series.now());
        let earlier = series.points().filter(|point| point.0 < now - block.to);
        let (lowest, highest) = earlier
            .fold((block.bytes, 0.0), |(low, high): (f64, f64), point| {
                (low.min(point.1), high.max(point.1))
            });
        // All but the block is taken to have been there all along.
        let others = self.older_than(0.0) - block.bytes;
        let factor = (last / third).sqrt();
        let is_like = |ratio: f64| (1.25..=LARGEST_FACTOR).contains(&ratio);
        let seconds = (age + last * factor / (factor - 1.0)).min(now);
        let is_resized = block.samples <= 1.0
            && block.bytes - (lowest - others).max(0.0) >= least
            && [last / before, before / third].into_iter().all(is_like)
            && highest - others <= block.bytes / 1.25
            && age <= OVERDUE * factor * last
            && seconds >= shortest(now);
        // The last block's share of the growth took its whole life.
        let rate = block.bytes / factor * (1.0 - 1.0 / factor) / last;
        is_resized.then_some(Rise {
            // Lives are kept to an eighth of an octave.
            bytes_per_second: Estimate::new(rate, (0.1 * rate).powi(2)),
            start: now - seconds,
            next_step: Some(OVERDUE * factor * last - age),
        })
    }

    /// The steady growth that reaches the present, if there is any.
    pub fn slope(&self, uptime: f64) -> Option<Slope> {
        let passing = self.lives.get(LIVES - 1).map(|life| life.range().end);
        let passing = (PASSING * passing.unwrap_or(0.0)).max(YOUNGEST_SECONDS);
        let youngest = Step::of(std::time::Duration::from_secs_f64(passing));
        let (youngest, oldest) = (youngest.range().end, uptime * (1.0 - STARTUP));
        let bins = (self.bins()).filter(|bin| bin.to > youngest && bin.to <= oldest);
        let bins: Vec<_> = bins.collect();
        let shortest = shortest(uptime);
        let slopes = (1..=bins.len()).filter_map(|len| {
            let (window, earlier) = bins.split_at(len);
            let reach = window[len - 1].to;
            let is_long = reach - youngest >= shortest.max(youngest);
            let slope = is_long
                .then(|| straight(window, youngest, reach))
                .flatten()?;
            (reach >= uptime / 2.0 || begins(&slope, earlier, oldest)).then_some(slope)
        });
        // The score is greatest where the window reaches back just to the slope's beginning.
        let score = |it: &Slope| it.bytes_per_second.value * (it.oldest - it.youngest).sqrt();
        slopes.max_by(|a, b| score(a).total_cmp(&score(b)))
    }
}

/// The slope of `bins`, if they are spread evenly from `youngest` to `oldest`.
fn straight(bins: &[Bin], youngest: f64, oldest: f64) -> Option<Slope> {
    let span = oldest - youngest;
    let bytes: f64 = bins.iter().map(|bin| bin.bytes).sum();
    // A few large objects among many small ones count as few samples.
    let squares: f64 = bins.iter().map(|it| it.bytes.powi(2) / it.samples).sum();
    let samples = bytes * bytes / squares;
    if samples < FEWEST_SAMPLES {
        return None;
    }
    let (mut below, mut lead, mut lag) = (0.0, 0.0f64, 0.0f64);
    for bin in bins {
        lag = lag.max((bin.from - youngest) / span - below);
        below += bin.bytes / bytes;
        lead = lead.max(below - (bin.to - youngest) / span);
    }
    let chance = samples.sqrt().recip();
    // Too few young bytes mean that it is slowing, as a cache does that nears its size.
    let is_even = lead <= UNEVENNESS + chance && lag <= UNEVENNESS / 2.0 + chance;
    // Growth may come in bursts, but the present pause must be no longer than its others.
    let pauses = bins.windows(2).map(|pair| pair[1].from - pair[0].to);
    let pause = (1.5 * pauses.fold(0.0, f64::max)).max(LONGEST_PAUSE * span / samples);
    let rate = bytes / span;
    (is_even && bins[0].from - youngest <= pause).then_some(Slope {
        bytes_per_second: Estimate::new(rate, rate * rate / samples),
        youngest,
        oldest,
    })
}

/// Whether far less survives from just before the slope. Otherwise it is the tail of a curve that
/// is levelling off.
fn begins(slope: &Slope, earlier: &[Bin], oldest: f64) -> bool {
    let (youngest, since) = (slope.youngest, slope.oldest);
    let until = (2.0 * since - youngest).min(oldest);
    let earlier = earlier.iter().take_while(|bin| bin.from < until);
    let bytes: f64 = earlier.map(|bin| bin.bytes).sum();
    bytes <= 0.5 * slope.bytes_per_second.value * (until - since)
}
