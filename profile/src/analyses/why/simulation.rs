//! How often growth is misjudged, on seeded workloads. `--nocapture` prints the rates.
//!
//! Lives here last up to months, which no real program can be watched for. They have no RSS, so the
//! samples must do alone. `benches/growth` has real programs.

use std::f64::consts::TAU;
use std::time::{Duration, SystemTime};

use fastrand::Rng;

use super::details::{EVIDENCE, Evidence, Step};
use super::growing;
use crate::model::timeline::Axis;
use crate::model::{Builder, Counts, Estimate, Info, LabelsId, NAMED_FRAMES, Profile};

const RUNS: u32 = 300;
const FOR_EVER: f64 = f64::INFINITY;
const RATE: f64 = 524_288.0;

/// A sampled object. Its size is in samples' worth, and above 1 it is exact.
struct Object {
    born: f64,
    life: f64,
    size: f64,
}

/// One stack's samples. Times are shares of the process's life.
struct Workload {
    random: Rng,
    /// In seconds.
    uptime: f64,
    /// About this many are live at the end.
    samples: f64,
    objects: Vec<Object>,
}

impl Workload {
    /// Even on a logarithmic scale.
    fn between(&mut self, low: f64, high: f64) -> f64 {
        low * (high / low).powf(self.random.f64())
    }

    fn exponential(&mut self) -> f64 {
        -(1.0 - self.random.f64()).ln()
    }

    /// The points that a source keeps at this age.
    fn points(&self) -> Vec<f64> {
        let ticks = self.uptime * 1e9 / f64::from(1 << 24);
        let coarse = ((ticks / 31.0).log2().floor() + 1.0).exp2() / ticks;
        let mut points: Vec<_> = (1..31).map(|at| f64::from(at) * coarse).collect();
        let gaps = (1..=10).map(|ring| coarse / f64::from(1 << ring));
        for gap in gaps.filter(|&gap| gap >= (coarse / 4.0).min(255.0 / ticks)) {
            let last = ((1.0 / gap + 1.0) / 2.0).floor();
            points.extend([1.0, 3.0, 5.0].map(|back| (2.0 * last - back) * gap));
        }
        points.retain(|&point| point < 1.0);
        points.sort_by(f64::total_cmp);
        points.push(1.0);
        points
    }

    /// Samples come by chance from `from` to `to`, `count` on average. `life` is given each one's
    /// birth, and may say that there is no such sample.
    fn allocate(
        &mut self,
        (from, to): (f64, f64),
        count: f64,
        life: impl Fn(&mut Self, f64) -> Option<f64>,
    ) {
        let mut born = from;
        loop {
            born += self.exponential() * (to - from) / count;
            if born >= to {
                return;
            }
            let (life, size) = (life(self, born), 1.0);
            (self.objects).extend(life.map(|life| Object { born, life, size }));
        }
    }

    /// One block that is replaced by a larger one as it fills, from `from` to `to`, and freed at `end`.
    fn resize(&mut self, (from, to): (f64, f64), end: f64, factor: f64) {
        let mut size = self.between(1.0, factor) / 64.0;
        let (mut born, rate) = (from, self.samples / (to - from));
        while born < to {
            let full = from + size / rate;
            let life = if full < to { full } else { end } - born;
            if size > 1.0 || self.random.f64() < size {
                let size = size.max(1.0);
                self.objects.push(Object { born, life, size });
            }
            (born, size) = (full, size * factor);
        }
    }

    fn factor(&mut self) -> f64 {
        self.random.choice([2.0, 2.0, 1.5, 1.125]).unwrap()
    }

    fn flush(&mut self, period: f64) {
        self.allocate((0.0, 1.0), self.samples / period, |_, born| {
            Some(period - born % period)
        });
    }

    /// The detailed profile that a source would give.
    fn profile(&self) -> Profile {
        let mut info = Info::default();
        let time = |share: f64| Duration::from_secs_f64(share * self.uptime);
        info.sampling_since = Some(SystemTime::UNIX_EPOCH);
        info.time = Some(SystemTime::UNIX_EPOCH + time(1.0));
        (info.sample_rate, info.accounts) = (RATE as u64, Some(Default::default()));
        let mut builder = Builder::new(info);
        builder.named_frame(NAMED_FRAMES.start, "owner", None, 0);
        let stack = builder.stack([NAMED_FRAMES.start]);
        let mut add = |evidence: Evidence, counts| {
            let labels = builder.labels([(EVIDENCE, &*evidence.to_string())]);
            builder.add(stack, labels, None, counts);
        };
        let (live, mut freed): (Vec<_>, Vec<_>) =
            (self.objects.iter()).partition(|it| it.born + it.life >= 1.0);
        for it in live {
            let bytes = Estimate::new(it.size * RATE, f64::from(it.size <= 1.0) * RATE * RATE);
            let counts = Counts::inuse(Estimate::exact(1.0), bytes, 1);
            add(Evidence::Age(Step::of(time(1.0 - it.born))), counts);
        }
        if freed.len() > 4 {
            freed.select_nth_unstable_by(4, |a, b| b.life.total_cmp(&a.life));
        }
        for it in freed.iter().take(4) {
            add(
                Evidence::Freed(Step::of(time(it.life))),
                Evidence::one_life(),
            );
        }
        let points = self.points();
        let mut row = vec![0.0; points.len()];
        for it in &self.objects {
            let [from, to] =
                [it.born, it.born + it.life].map(|time| points.partition_point(|&it| it < time));
            (row[from..to].iter_mut()).for_each(|bytes| *bytes += (it.size * RATE) as f32);
        }
        builder.add_row(stack, LabelsId::default(), &row).unwrap();
        let mut profile = builder.finish();
        profile.timeline.axis = Axis {
            times: points
                .iter()
                .map(|&it| time(it).as_nanos() as u64)
                .collect(),
            heap: row.iter().map(|&bytes| bytes as u64).collect(),
            anonymous: vec![0; points.len()],
            files: vec![0; points.len()],
            ..Axis::default()
        };
        profile
    }

    fn keep(&mut self, span: (f64, f64)) {
        self.allocate(span, self.samples, |_, _| Some(FOR_EVER));
    }

    /// Keeps them at a rate that is `shape` of its highest, and `mean` of that on average.
    fn keep_shaped(&mut self, mean: f64, shape: impl Fn(f64) -> f64) {
        self.allocate((0.0, 1.0), self.samples / mean, |it, born| {
            (it.random.f64() < shape(born)).then_some(FOR_EVER)
        });
    }

    /// Objects that live for `mean` on average. Only the last 10 turns before each point are played.
    fn turn_over(&mut self, mean: f64, life: impl Fn(&mut Self, f64) -> Option<f64>) {
        let mut played = 0.0f64;
        for point in self.points() {
            let from = played.max(point - 10.0 * mean);
            let count = self.samples * (point - from) / mean;
            self.allocate((from, point), count, |it, born| {
                Some(mean * life(it, born)?)
            });
            played = point;
        }
    }

    fn start_up(&mut self) {
        let end = self.between(0.0001, 0.05);
        self.keep((0.0, end));
    }

    fn requests(&mut self) {
        let mean = self.between(0.01, 1.0) / self.uptime;
        self.turn_over(mean, |it, _| Some(it.exponential()));
    }
}

type Play = fn(&mut Workload);

const HARMLESS: &[(&str, Play)] = &[
    ("start-up", Workload::start_up),
    ("requests in flight", Workload::requests),
    ("a cache that has filled", |it| {
        let end = it.between(0.05, 0.7);
        it.keep((0.0, end));
    }),
    ("a cache that nears its size", |it| {
        let time = it.between(0.02, 0.25);
        it.keep_shaped(time, |born| (-born / time).exp());
    }),
    ("a cache with a time to live", |it| {
        let life = it.between(0.001, 0.5);
        it.turn_over(life, |_, _| Some(1.0));
    }),
    ("a cache that evicts by chance", |it| {
        let life = it.between(0.001, 0.3);
        it.turn_over(life, |it, _| Some(it.exponential()));
    }),
    ("sessions with a long tail", |it| {
        let life = it.between(0.001, 0.05);
        it.turn_over(life, |it, _| Some((it.exponential() / 1.5).exp() / 3.0));
    }),
    ("a buffer that is flushed", |it| {
        let period = it.between(0.02, 0.4);
        it.flush(period);
    }),
    ("a vector that is dropped and regrown", |it| {
        let (period, factor) = (it.between(0.02, 0.4), it.factor());
        for from in (0..(1.0 / period).ceil() as u32).map(|turn| f64::from(turn) * period) {
            it.resize((from, from + period), from + period, factor);
        }
        it.objects.retain(|object| object.born < 1.0);
    }),
    ("a table that has filled", |it| {
        let (end, factor) = (it.between(0.05, 0.5), it.factor());
        it.resize((0.0, end), FOR_EVER, factor);
    }),
    ("a queue that has reached its bound", |it| {
        let (full, taken) = (it.between(0.05, 0.6), it.between(0.05, 0.87));
        let (wait, count) = (
            full * (1.0 - taken) / taken,
            it.samples / full / (1.0 - taken),
        );
        it.allocate((0.0, full), count * full, |_, born| {
            Some(born * wait / full)
        });
        it.allocate((full, 1.0), count * taken * (1.0 - full), |_, _| Some(wait));
    }),
    ("a daily cycle", |it| {
        let (days, phase) = (it.between(2.0, 60.0), it.random.f64());
        it.uptime = days * 86_400.0;
        let life = it.between(1.0, 3600.0) / it.uptime;
        it.turn_over(life, |it, born| {
            (it.random.f64() < 0.6 + 0.4 * (TAU * (days * born + phase)).sin()).then_some(1.0)
        });
    }),
];

const LEAKS: &[(&str, Play)] = &[
    ("a leak from the start", |it| it.keep((0.0, 1.0))),
    ("a leak that began later", |it| {
        let span = it.between(0.15, 0.9);
        it.keep((1.0 - span, 1.0));
    }),
    ("a leak since last night", |it| {
        it.uptime = it.between(3.0, 90.0) * 86_400.0;
        let span = it.between(4.0, 16.0) * 3600.0 / it.uptime;
        it.keep((1.0 - span, 1.0));
    }),
    ("a leak in bursts", |it| {
        let period = it.between(0.01, 0.1);
        it.keep_shaped(0.05, |born| f64::from(born % period < 0.05 * period));
    }),
    ("a leak that follows the day's load", |it| {
        let days = it.between(2.0, 30.0);
        it.uptime = days * 86_400.0;
        it.keep_shaped(0.6, |born| 0.6 + 0.4 * (TAU * days * born).sin());
    }),
    ("a leak that speeds up", |it| {
        it.keep_shaped(0.5, |born| born)
    }),
    ("a leak among start-up and requests", |it| {
        it.start_up();
        it.requests();
        it.keep((0.0, 1.0));
    }),
    ("a leak under a batch that is flushed", |it| {
        let period = it.between(0.02, 0.1);
        it.flush(period);
        it.keep((0.0, 1.0));
    }),
    ("a vector that only grows", |it| {
        let factor = it.factor();
        it.resize((0.0, 1.0), FOR_EVER, factor);
    }),
    ("a vector that has grown since last night", |it| {
        it.uptime = it.between(3.0, 90.0) * 86_400.0;
        let (span, factor) = (it.between(4.0, 16.0) * 3600.0 / it.uptime, it.factor());
        it.resize((1.0 - span, 1.0), FOR_EVER, factor);
    }),
    ("a queue behind a slow consumer", |it| {
        let taken = 0.05 + 0.82 * it.random.f64();
        let count = it.samples / (1.0 - taken);
        it.allocate((0.0, 1.0), count, |_, born| Some(born / taken - born));
    }),
];

/// The share of runs in which growth is found, with so many live samples.
fn found(play: Play, samples: (f64, f64)) -> f64 {
    let finds = |&seed: &u32| {
        let mut it = Workload {
            random: Rng::with_seed(seed.into()),
            uptime: 0.0,
            samples: 0.0,
            objects: Vec::new(),
        };
        it.uptime = it.between(60.0, 30.0 * 86_400.0);
        it.samples = it.between(samples.0, samples.1);
        play(&mut it);
        !growing::find(&it.profile()).unwrap().owners.is_empty()
    };
    (0..RUNS).filter(finds).count() as f64 / f64::from(RUNS)
}

/// The mean rates of error with few samples and with many.
fn errors(workloads: &[(&str, Play)], is_leak: bool) -> [f64; 2] {
    let mut means = [0.0; 2];
    for &(name, play) in workloads {
        let found = [(20.0, 60.0), (60.0, 1000.0)].map(|samples| found(play, samples));
        let [few, many] = found.map(|found| if is_leak { 1.0 - found } else { found });
        println!("{name:42} {:5.1}% {:5.1}%", 100.0 * few, 100.0 * many);
        means = [means[0] + few, means[1] + many];
    }
    means.map(|sum| sum / workloads.len() as f64)
}

#[test]
fn false_alarms_are_rare() {
    let [few, many] = errors(HARMLESS, false);
    assert!(few < 0.01 && many < 0.01, "{few}, {many}");
}

#[test]
fn misses_are_rare() {
    let [few, many] = errors(LEAKS, true);
    assert!(few < 0.03 && many < 0.02, "{few}, {many}");
}
