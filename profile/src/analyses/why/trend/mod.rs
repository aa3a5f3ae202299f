//! Tells from a timeline whether something grows.
//!
//! Each stretch from some point to the present is a *window*. Something grows if a window is long
//! enough, has risen by more than sampling explains, and has one of three shapes: a line, a staircase
//! whose next step is not overdue, or teeth on a rising floor. What has fallen by a like amount before
//! is taken for a batch or a cycle, however it rises now.

mod series;
mod window;

pub use series::Series;
pub(super) use window::{LARGEST_FACTOR, OVERDUE};
use window::{Stairs, Window};

use crate::model::Estimate;

/// The first point is after 3% to 7% of a life. What comes before it is taken for start-up.
const STARTUP: f64 = 0.03;
/// Growth must have lasted for this share of the process's life, or for this long.
const SHORTEST_SHARE: f64 = 0.1;
const LONG_ENOUGH_SECONDS: f64 = 600.0;
/// Any less, and it could be a program that has only just started.
const SHORTEST_SECONDS: f64 = 2.0;
/// Growth must be this many samples, and this many standard errors.
pub(super) const FEWEST_SAMPLES: f64 = 12.0;
const ERRORS: f64 = 3.4;
const MORE_ERRORS: f64 = 4.2;

/// How long growth must have lasted, in a process of this age.
pub(super) fn shortest(life: f64) -> f64 {
    (life * SHORTEST_SHARE).clamp(SHORTEST_SECONDS, LONG_ENOUGH_SECONDS)
}

/// How a series was measured.
pub(super) struct Sampling<'a> {
    /// The variance of each byte: the sample rate for small objects, and 0 for what is exact.
    pub unit: f64,
    /// The fewest bytes that count as growth.
    pub least: f64,
    /// How many of the live bytes were allocated after a time, if that is known.
    pub newer: Option<&'a dyn Fn(f64) -> f64>,
}

/// Growth that reaches the present.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rise {
    pub bytes_per_second: Estimate,
    /// When it began, in seconds since sampling did.
    pub start: f64,
    /// If it comes in steps, the seconds within which the next is due.
    pub next_step: Option<f64>,
}

/// A rise that may turn out to be growth.
#[derive(Clone, Copy, Debug)]
pub struct Doubt {
    /// Its height.
    pub bytes: f64,
    /// It lies within the last so many seconds.
    pub seconds: f64,
    /// How many more it will take to tell.
    pub wait: f64,
    /// Whether the rest of the heap has fallen by about as much meanwhile.
    pub is_offset: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Trend {
    Level,
    Undecided(Doubt),
    Growing(Rise),
}

impl Trend {
    pub fn rise(self) -> Option<Rise> {
        match self {
            Self::Growing(rise) => Some(rise),
            _ => None,
        }
    }

    pub fn doubt(self) -> Option<Doubt> {
        match self {
            Self::Undecided(doubt) => Some(doubt),
            _ => None,
        }
    }
}

impl Sampling<'_> {
    /// The variance of a series' change since a time: that of the samples that came or went.
    pub fn variance(&self, series: &Series, since: f64, rise: f64) -> f64 {
        let first = series.times.partition_point(|&time| time < since);
        let came = match self.newer {
            _ if !series.falls(first) => rise,
            Some(newer) => newer(since),
            None => series.at(series.now()),
        };
        self.unit * (2.0 * came.max(rise) - rise)
    }
}

struct Judge<'a> {
    series: Series,
    sampling: &'a Sampling<'a>,
    /// The first point after start-up.
    first: usize,
    shortest: f64,
}

impl Judge<'_> {
    fn errors(&self, window: &Window, rise: f64) -> f64 {
        rise / (self.sampling.variance(&self.series, window.start(), rise)).sqrt()
    }

    /// How often it has fallen by more than `bytes` since a time, beyond what sampling explains.
    fn falls(&self, since: f64, bytes: f64) -> usize {
        let (mut crest, mut falls) = (0.0f64, 0);
        // A fall counts once, however far it goes on.
        let mut trough = None;
        for (_, level) in self
            .series
            .points()
            .skip(self.first)
            .filter(|it| it.0 >= since)
        {
            let is_apart = |high: f64, low: f64| {
                high - low - 2.0 * (self.sampling.unit * (high + low)).sqrt() > bytes
            };
            match trough {
                Some(low) if is_apart(level, low) => (crest, trough) = (level, None),
                Some(low) => trough = Some(level.min(low)),
                None if is_apart(crest, level) => (falls, trough) = (falls + 1, Some(level)),
                None => crest = crest.max(level),
            }
        }
        falls
    }

    /// How often it has been halfway up the window's rise or more, and come down again.
    fn precedents(&self, window: &Window) -> usize {
        let (before, rise) = (self.series.points().skip(self.first), window.sure_rise());
        let crest = before.filter(|it| it.0 < window.start()).map(|it| it.1);
        let crest = crest.fold(0.0, f64::max);
        let sure = crest - 1.5 * (self.sampling.unit * crest).sqrt();
        let was_as_high = sure > window.base() + rise / 2.0;
        // Two falls are no chance, even if they are smaller.
        match self.falls(0.0, rise / 3.5) {
            0 | 1 => self.falls(0.0, rise / 2.0).max(was_as_high.into()),
            falls => falls,
        }
    }

    /// Whether a straight window is only the tail of a curve that is levelling off.
    fn is_tail(&self, window: &Window) -> bool {
        let (start, first) = (window.start(), self.series.times[self.first]);
        let before = (start - 2.0 * window.seconds()).max(first);
        let is_late = window.seconds() < self.series.now() / 2.0 && before < start;
        is_late && self.series.change(before, start) > 1.25 * window.rate() * (start - before)
    }

    fn line(&self, window: &Window, rise: f64, seconds: f64) -> Rise {
        let variance = self.sampling.variance(&self.series, window.start(), rise);
        Rise {
            bytes_per_second: Estimate::new(rise / seconds, variance / (seconds * seconds)),
            start: window.start(),
            next_step: None,
        }
    }

    fn is_clear(&self, window: &Window, rise: f64) -> bool {
        // Short windows are many, and where objects come and go, one of them is lucky.
        let is_one_of_many =
            window.seconds() < self.series.now() / 2.0 && self.series.falls(self.first);
        let errors = if is_one_of_many { MORE_ERRORS } else { ERRORS };
        rise >= self.sampling.least && self.errors(window, rise) >= errors
    }

    /// Growth under a batch or a cycle.
    fn floor(&self, window: &Window) -> Option<Rise> {
        let rise = window
            .floor_rise()
            .filter(|&rise| self.is_clear(window, rise))?;
        let has_teeth = self.falls(window.start(), window.rise() / 8.0) >= 3;
        let is_new = self.falls(0.0, 2.0 * rise) == 0;
        (has_teeth && is_new).then(|| self.line(window, rise, window.seconds() * 2.0 / 3.0))
    }

    fn judge(&self, window: &Window) -> Trend {
        let (rise, seconds) = (window.sure_rise(), window.seconds());
        if rise < self.sampling.least / 2.0 {
            return Trend::Level;
        }
        let is_long = seconds >= self.shortest;
        if let Some(floor) = is_long.then(|| self.floor(window)).flatten() {
            return Trend::Growing(floor);
        }
        if !window.is_kept() {
            return Trend::Level;
        }
        let precedents = self.precedents(window);
        let is_steady = window.is_steady() && !self.is_tail(window);
        let (is_clear, bytes) = (self.is_clear(window, rise), rise);
        let doubt = |wait: f64| {
            let wait = wait.max(self.shortest);
            Trend::Undecided(Doubt {
                bytes,
                seconds,
                wait,
                is_offset: false,
            })
        };
        if is_long && is_clear && precedents == 0 {
            match window.stairs(self.shortest) {
                _ if is_steady => return Trend::Growing(self.line(window, rise, seconds)),
                Some(Stairs::Climbing(rise)) => return Trend::Growing(rise),
                Some(Stairs::Unsure(wait)) => return doubt(wait),
                None => {}
            }
        }
        let is_recent = seconds <= (2.0 * SHORTEST_SHARE * self.series.now()).max(self.shortest);
        match precedents {
            0 if is_clear && is_recent && window.late_share(0.5) >= 0.15 => doubt(0.0),
            // It has none of the shapes, but has not stopped either.
            0 if is_clear && window.late_share(0.2) >= 0.08 && window.late_share(0.5) >= 0.25 => {
                doubt(0.2 * seconds)
            }
            // It has been as high once. If it gets twice as high, that was no cycle.
            1 if is_clear && is_steady => doubt(seconds),
            0 if is_long && is_steady && self.errors(window, rise) >= 0.7 * ERRORS => {
                let needed =
                    (self.sampling.least / rise).max((ERRORS / self.errors(window, rise)).powi(2));
                doubt(seconds * (1.2 * needed - 1.0))
            }
            _ => Trend::Level,
        }
    }
}

/// Whether a series grows.
pub(super) fn of(series: &Series, sampling: &Sampling) -> Trend {
    let (life, last) = (series.now(), series.times.len().saturating_sub(1));
    let lowest = series.bytes.iter().copied().fold(f64::INFINITY, f64::min);
    let highest = series.bytes.iter().copied().fold(0.0, f64::max);
    if highest - lowest < sampling.least / 2.0 {
        return Trend::Level;
    }
    let judge = Judge {
        series: series.clone().without_moves(),
        sampling,
        first: series.times.partition_point(|&time| time < STARTUP * life),
        shortest: shortest(life),
    };
    let windows = (judge.first..last).map(|first| Window::new(&judge.series, first, sampling));
    let verdicts = windows.map(|window| {
        // This is greatest where the window reaches back just to the rise's beginning.
        let score = window.rise() / window.seconds().max(judge.shortest).sqrt();
        (judge.judge(&window), score)
    });
    let rank = |trend: &Trend| (trend.rise().is_some(), trend.doubt().is_some());
    let best = verdicts.max_by(|a, b| rank(&a.0).cmp(&rank(&b.0)).then(a.1.total_cmp(&b.1)));
    best.map_or(Trend::Level, |best| best.0)
}
