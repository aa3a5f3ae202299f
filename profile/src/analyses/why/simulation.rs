//! How often [`Ages::slope`] is wrong, on seeded workloads. `--nocapture` prints the rates.

use std::f64::consts::TAU;
use std::time::Duration;

use fastrand::Rng;

use super::details::Step;
use super::growth::Ages;

const RUNS: u32 = 300;
const FOR_EVER: f64 = f64::INFINITY;

/// One stack's samples. Times are shares of the process's life.
struct Workload {
    random: Rng,
    /// In seconds.
    uptime: f64,
    /// About this many are live at the end.
    samples: f64,
    ages: Ages,
}

impl Workload {
    /// Even on a logarithmic scale.
    fn between(&mut self, low: f64, high: f64) -> f64 {
        low * (high / low).powf(self.random.f64())
    }

    fn exponential(&mut self) -> f64 {
        -(1.0 - self.random.f64()).ln()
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
            let uptime = self.uptime;
            let step = |share: f64| Step::of(Duration::from_secs_f64(share * uptime));
            match life(self, born) {
                Some(life) if born + life < 1.0 => self.ages.add_lives(step(life), 1),
                Some(_) => self.ages.add_live(step(1.0 - born), 1.0, 1.0),
                None => {}
            }
        }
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

    /// Objects that live for `mean` on average. Only the last 10 turns are played.
    fn turn_over(&mut self, mean: f64, life: impl Fn(&mut Self) -> f64) {
        let span = (10.0 * mean).min(1.0);
        let count = self.samples * span / mean;
        self.allocate((1.0 - span, 1.0), count, |it, _| Some(mean * life(it)));
    }

    fn start_up(&mut self) {
        let end = self.between(0.0001, 0.05);
        self.keep((0.0, end));
    }

    fn requests(&mut self) {
        let mean = self.between(0.01, 1.0) / self.uptime;
        self.turn_over(mean, Self::exponential);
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
        it.turn_over(life, |_| 1.0);
    }),
    ("a cache that evicts by chance", |it| {
        let life = it.between(0.001, 0.3);
        it.turn_over(life, Workload::exponential);
    }),
    ("sessions with a long tail", |it| {
        let life = it.between(0.001, 0.05);
        it.turn_over(life, |it| (it.exponential() / 1.5).exp() / 3.0);
    }),
    ("a buffer that is flushed", |it| {
        let period = it.between(0.02, 0.4);
        it.allocate((0.0, 1.0), it.samples / period, |_, born| {
            Some(period - born % period)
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
];

/// The share of runs in which growth is found, with so many live samples.
fn found(play: Play, samples: (f64, f64)) -> f64 {
    let finds = |&seed: &u32| {
        let mut it = Workload {
            random: Rng::with_seed(seed.into()),
            uptime: 0.0,
            samples: 0.0,
            ages: Ages::default(),
        };
        it.uptime = it.between(60.0, 30.0 * 86_400.0);
        it.samples = it.between(samples.0, samples.1);
        play(&mut it);
        it.ages.slope(it.uptime).is_some()
    };
    (0..RUNS).filter(finds).count() as f64 / f64::from(RUNS)
}

/// The mean rates of error with few samples and with many.
fn errors(workloads: &[(&str, Play)], is_leak: bool) -> [f64; 2] {
    let mut means = [0.0; 2];
    for &(name, play) in workloads {
        let found = [(20.0, 60.0), (60.0, 1000.0)].map(|samples| found(play, samples));
        let [few, many] = found.map(|found| if is_leak { 1.0 - found } else { found });
        println!("{name:36} {:5.1}% {:5.1}%", 100.0 * few, 100.0 * many);
        means = [means[0] + few, means[1] + many];
    }
    means.map(|sum| sum / workloads.len() as f64)
}

#[test]
fn false_alarms_are_rare() {
    let [few, many] = errors(HARMLESS, false);
    assert!(few < 0.02 && many < 0.01, "{few}, {many}");
}

#[test]
fn misses_are_rare() {
    let [few, many] = errors(LEAKS, true);
    assert!(few < 0.15 && many < 0.02, "{few}, {many}");
}
