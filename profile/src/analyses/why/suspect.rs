//! Weighs all the evidence on one part of the heap: its timeline, its ages, the rest, and RSS.

use super::detailed::Detailed;
use super::trend::{self, Doubt, FEWEST_SAMPLES, Rise, Sampling, Series, Trend};
use crate::analyses::top::Members;
use crate::model::{Column, Estimate, Profile, Site};

/// With more samples than this, a rise needs no second opinion from RSS.
const FEW_SAMPLES: f64 = 150.0;

/// What every part of one profile's heap is judged beside.
pub(super) struct Context<'a> {
    pub profile: &'a Profile,
    pub detailed: Detailed<'a>,
    /// The timeline's points that count.
    points: Vec<usize>,
    pub heap: Series,
    /// The anonymous part of RSS, where it was noted.
    pub anonymous: Series,
    /// The seconds from the start of sampling to the last of the points.
    pub uptime: f64,
}

/// Growth, with the stacks that have it and the bytes that each has added.
pub(super) struct Found {
    pub rise: Rise,
    pub seconds: f64,
    pub sites: Vec<(Site, f64)>,
}

impl Found {
    /// The bytes added since the growth began.
    pub fn grown(&self) -> f64 {
        self.rise.bytes_per_second.value * self.seconds
    }
}

impl<'a> Context<'a> {
    /// `None` if the profile does not say how long it has sampled.
    pub fn new(profile: &'a Profile) -> Option<Self> {
        let (axis, info) = (&profile.timeline.axis, &profile.info);
        let points = axis.judged();
        let heap = axis.series(&points, |at| axis.heap[at] as f64);
        let uptime = match profile.timeline.is_empty() {
            true => (info.time?.duration_since(info.sampling_since?).ok()?).as_secs_f64(),
            false => heap.now(),
        };
        let mut context = Self {
            profile,
            detailed: Detailed::new(profile),
            anonymous: Series::default(),
            points,
            heap,
            uptime,
        };
        context.anonymous = context.noted(&axis.anonymous);
        Some(context)
    }

    /// A part of RSS, at the points where that was noted.
    pub fn noted(&self, part: &[u64]) -> Series {
        let axis = &self.profile.timeline.axis;
        let mut points = self.points.clone();
        points.retain(|&at| axis.anonymous[at] > 0);
        axis.series(&points, |at| part[at] as f64)
    }

    pub fn series(&self, rows: &[u32]) -> Series {
        let timeline = &self.profile.timeline;
        let sums = timeline.sum(rows.iter().copied());
        timeline.axis.series(&self.points, |at| sums[at])
    }

    /// The variance of each of these samples' bytes.
    fn unit(&self, records: &[u32]) -> f64 {
        let live = records.iter().filter(|&&at| self.detailed.is_live(at));
        let live = live.map(|&at| self.profile.records[at as usize].counts[Column::InuseSpace]);
        let sum = live.reduce(|a, b| a + b).filter(|sum| sum.value > 0.0);
        sum.map_or(self.rate(), |sum| sum.variance / sum.value)
    }

    pub fn rate(&self) -> f64 {
        self.profile.info.sample_rate.max(1) as f64
    }

    /// The fewest bytes that count as growth.
    pub fn least(&self) -> f64 {
        FEWEST_SAMPLES * self.rate()
    }

    /// Whether these stacks have ever held enough to be worth a closer look.
    pub fn is_notable(&self, members: &Members) -> bool {
        let sums = self.profile.timeline.sum(members.rows.iter().copied());
        sums.is_empty() || sums.iter().any(|&bytes| bytes >= self.least() / 2.0)
    }

    /// Whether these stacks have kept gaining all the while that RSS has, and in no other's place.
    pub fn keeps_rising(&self, members: &Members, rss: Rise) -> bool {
        let start = rss.start;
        let (series, half) = (self.series(&members.rows), start.midpoint(self.uptime));
        let rise = series.change(start, self.uptime);
        let least = (series.change(start, half)).min(series.change(half, self.uptime));
        // Steps of RSS may be only the new highs of something that swings.
        let has_new_floor = series.floor_change(start) >= 0.4 * rise;
        rise >= self.least() / 2.0
            && (!series.falls(0) || least > 0.0 && (rss.next_step.is_none() || has_new_floor))
            && !self.replaces(&series, start)
    }

    /// The end of the first part of a rise, which may have the rest of the program's start-up in it.
    fn after_start_up(&self, start: f64) -> f64 {
        start + 0.2 * (self.uptime - start)
    }

    /// Whether the rest of the heap has shrunk by about as much, ever since it had time to start up.
    fn replaces(&self, series: &Series, start: f64) -> bool {
        let rest = |from, to| self.heap.change(from, to) - series.change(from, to);
        let start = self.after_start_up(start);
        let (half, rise) = (
            start.midpoint(self.uptime),
            series.change(start, self.uptime),
        );
        if self.profile.timeline.axis.is_attached && rise > 0.0 {
            // The rest has no samples, so RSS must tell. A vector's may be half of its size.
            let gained = self.anonymous.change(start, self.uptime);
            if gained < 0.25 * rise && self.profile.info.accounts.is_none() {
                return true;
            }
        }
        let halves = [rest(start, half), rest(half, self.uptime)];
        rise > 0.0
            && halves.iter().all(|&change| change <= -0.15 * rise)
            && halves.iter().sum::<f64>() <= -0.55 * rise
    }

    /// Whether RSS rose with it at first, and has stood still for a while. RSS is exact, so it shows
    /// that a cache has filled long before a few samples can.
    fn has_settled(&self, start: f64, grown: f64) -> bool {
        let seconds = self.uptime - start;
        let (rate, late) = (grown / seconds, self.uptime - 0.25 * seconds);
        let from = self.after_start_up(start);
        let early = self.anonymous.change(from, late) / (late - from);
        let since = self.anonymous.change(late, self.uptime) / (self.uptime - late);
        early >= 0.4 * rate && since.abs() <= 0.25 * early.min(rate)
    }

    /// Whether RSS has stood still under a rise that could be chance, or be in another's place.
    fn is_not_borne_out(&self, series: &Series, start: f64) -> bool {
        let from = self.after_start_up(start);
        let [rise, heap, rss] =
            [series, &self.heap, &self.anonymous].map(|it| it.change(from, self.uptime));
        let whole = series.change(start, self.uptime);
        !self.anonymous.times.is_empty()
            && rss.abs() < 0.25 * whole
            && (series.falls(0) || heap < 0.75 * rise)
            && !self.has_settled(start, whole)
    }

    /// What the timeline says of some stacks.
    fn trend(&self, members: &Members, series: &Series) -> Trend {
        let (ages, unit) = (
            self.detailed.ages(&members.records),
            self.unit(&members.records),
        );
        let newer = |time: f64| ages.younger_than(self.uptime - time);
        let has_ages = self.profile.info.accounts.is_some();
        let sampling = Sampling {
            unit,
            least: self.least(),
            newer: has_ages.then_some(&newer),
        };
        let trend = match trend::of(series, &sampling) {
            Trend::Growing(rise) => Trend::Growing(rise),
            other => (ages.resizing(series, sampling.least)).map_or(other, Trend::Growing),
        };
        let start = match trend {
            Trend::Level => return trend,
            Trend::Undecided(doubt) => self.uptime - doubt.seconds,
            Trend::Growing(rise) => rise.start,
        };
        let is_stepped = trend.rise().is_some_and(|rise| rise.next_step.is_some());
        let is_rough = series.at(self.uptime) < FEW_SAMPLES * unit;
        let is_offset = self.replaces(series, start);
        if is_offset || is_rough && self.is_not_borne_out(series, start) {
            // New entries may be replacing old ones, or a cache may be giving way to a leak. Either
            // ends when the rest has no more to give.
            let (bytes, seconds) = (series.change(start, self.uptime), self.uptime - start);
            let rest = self.heap.at(self.uptime) - series.at(self.uptime);
            Trend::Undecided(Doubt {
                bytes,
                seconds,
                wait: (seconds * (rest / bytes).min(1.0)).max(trend::shortest(self.uptime)),
                is_offset,
            })
        } else if is_rough
            && !is_stepped
            && self.has_settled(start, series.change(start, self.uptime))
        {
            Trend::Level
        } else {
            trend
        }
    }

    /// Growth of these stacks, at this rate and from this time.
    pub fn found(&self, members: &Members, rise: Rise) -> Found {
        let gain = |&at: &u32| {
            let gain = self.series(&[at]).change(rise.start, self.uptime);
            (self.profile.timeline.sites[at as usize], gain)
        };
        Found {
            rise,
            seconds: self.uptime - rise.start,
            sites: members
                .rows
                .iter()
                .map(gain)
                .filter(|it| it.1 > 0.0)
                .collect(),
        }
    }

    /// The growth of what has outlived all that these stacks have freed.
    fn survivors(&self, members: &Members) -> Option<Found> {
        let (slope, records) = self.detailed.slope(&members.records, self.uptime)?;
        let site = |&at: &u32| {
            let record = &self.profile.records[at as usize];
            (record.site, record.counts[Column::InuseSpace].value)
        };
        Some(Found {
            rise: Rise {
                bytes_per_second: slope.bytes_per_second,
                start: self.uptime - slope.oldest,
                next_step: None,
            },
            seconds: slope.oldest,
            sites: records.iter().map(site).collect(),
        })
    }

    /// Whether these stacks grow, or else whether they may.
    pub fn judge(&self, members: &Members) -> Result<Found, Option<Doubt>> {
        if self.profile.timeline.is_empty() {
            return self.survivors(members).ok_or(None);
        }
        let series = self.series(&members.rows);
        let trend = self.trend(members, &series);
        if let Some(rise) = trend.rise() {
            return Ok(self.found(members, rise));
        }
        // A leak can be lost among objects that come and go, or be on stacks that got no timeline.
        // Otherwise the ages only repeat what the timeline has said.
        let knows_more = series.falls(0) || series.change(0.0, self.uptime) == 0.0;
        let survivors = knows_more.then(|| self.survivors(members)).flatten();
        let stands = |it: &Found| {
            let (start, grown) = (it.rise.start, it.grown());
            let is_shown = series.change(start, self.uptime) > grown / 2.0;
            !(self.has_settled(start, grown) || is_shown && self.replaces(&series, start))
        };
        survivors.filter(stands).ok_or(trend.doubt())
    }

    /// The change of these stacks' bytes since a time, for each second.
    pub fn rate_since(&self, members: &Members, start: f64) -> Estimate {
        let (series, seconds) = (self.series(&members.rows), self.uptime - start);
        let ages = self.detailed.ages(&members.records);
        let newer = |time: f64| ages.younger_than(self.uptime - time);
        let sampling = Sampling {
            unit: self.unit(&members.records),
            least: 0.0,
            newer: self.profile.info.accounts.is_some().then_some(&newer),
        };
        let change = series.change(start, self.uptime);
        let variance = sampling.variance(&series, start, change.max(0.0));
        Estimate::new(change / seconds, variance / (seconds * seconds))
    }
}
