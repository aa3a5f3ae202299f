//! Whether an estimate breaks its budget, is within it, or is too rough to tell.
//!
//! `docs/regressions.md` gives the rules.

use jemalloc_profile::Estimate;

/// Sampling alone goes this many standard errors too high about once in 740 runs.
const ERRORS: f64 = 3.0;
/// A peak is the luckiest of many moments. This covers a heap that is replaced 100,000 times.
const PEAK_ERRORS: f64 = 6.0;
/// No rate is advised for telling apart less than this share of a budget.
const FINEST: f64 = 0.01;

/// A number from the command line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Amount {
    /// Of bytes, or of objects.
    Plain(f64),
    Bytes(f64),
    Percent(f64),
}

pub fn growth(text: &str) -> Result<Amount, String> {
    let text = text.trim();
    let (number, unit) = text.split_at(
        text.find(|c: char| c.is_alphabetic() || c == '%')
            .unwrap_or(text.len()),
    );
    let number = number.trim_end().parse::<f64>().ok();
    let unit = unit.to_ascii_lowercase();
    let power = |prefix| {
        ["", "b", "i", "ib"]
            .iter()
            .any(|end| unit == format!("{prefix}{end}"))
    };
    let scale = ['k', 'm', 'g', 't'].into_iter().position(power);
    match (number.filter(|number| *number >= 0.0), &*unit, scale) {
        (Some(number), "", _) => Ok(Amount::Plain(number)),
        (Some(number), "b", _) => Ok(Amount::Bytes(number)),
        (Some(number), "%", _) => Ok(Amount::Percent(number)),
        (Some(number), _, Some(at)) => Ok(Amount::Bytes(number * 1024f64.powi(at as i32 + 1))),
        _ => Err("write it like 200MiB, 1.5GiB or 4096, or for growth 10%".to_owned()),
    }
}

pub fn size(text: &str) -> Result<Amount, String> {
    match growth(text)? {
        Amount::Percent(_) => {
            Err("write a size such as 200MiB; a percentage goes with --max-growth".to_owned())
        }
        size => Ok(size),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Budget {
    Max(Amount),
    Growth(Amount),
    /// Of all resident memory, and not of the samples.
    Rss(Amount),
}

impl Budget {
    /// How many times the baseline counts towards what is allowed.
    fn factor(self) -> f64 {
        match self {
            Self::Growth(Amount::Percent(percent)) => 1.0 + percent / 100.0,
            Self::Growth(_) => 1.0,
            Self::Max(_) | Self::Rss(_) => 0.0,
        }
    }

    pub fn allowed(self, baseline: f64) -> f64 {
        let (Self::Growth(amount) | Self::Max(amount) | Self::Rss(amount)) = self;
        match amount {
            Amount::Plain(size) | Amount::Bytes(size) => self.factor() * baseline + size,
            Amount::Percent(_) => self.factor() * baseline,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Broken,
    /// With a sampling rate that should tell, if the rate is known and there is a finer one.
    Undecided(Option<u64>),
    /// The profile ends before its run did, so the budget may have been broken later.
    Unfinished,
    /// The profile lacks what it would take to say that the budget holds.
    Unsupported,
    Within,
}

/// How two profiles were taken.
#[derive(Clone, Copy, Default)]
pub struct Sampling {
    /// Mean bytes between samples, or 0 if unknown.
    pub rate: u64,
    pub baseline_rate: u64,
    /// How much of the column a byte is: 1, or for a count of objects one over the size of a small one.
    pub per_byte: f64,
    pub is_peak: bool,
    /// The share by which the baseline may be low, whatever the rate.
    pub rounding: f64,
    /// How many verdicts there are. Each is a chance of a false alarm.
    pub verdicts: usize,
}

impl Sampling {
    pub fn judge(&self, budget: Budget, now: Estimate, baseline: Estimate) -> Verdict {
        let (factor, allowed) = (budget.factor(), budget.allowed(baseline.value));
        let weight = |rate: u64| rate as f64 * self.per_byte;
        // A coarser baseline may have missed all that is there now, and then has no error bar.
        let unseen = match self.baseline_rate > self.rate {
            true => weight(self.baseline_rate) * now.value,
            false => 0.0,
        };
        let variance = now.variance + factor * factor * baseline.variance.max(unseen);

        // Two peaks at one rate lean high alike.
        let cancels = factor > 0.0 && self.rate == self.baseline_rate;
        let errors = if self.is_peak && !cancels {
            PEAK_ERRORS
        } else {
            ERRORS
        };
        let errors = (errors * errors + 2.0 * (self.verdicts.max(1) as f64).ln()).sqrt();
        let room = allowed - now.value;
        if -room > errors * variance.sqrt() + self.rounding * factor * baseline.value {
            return Verdict::Broken;
        }
        // Were the budget just spent, the room would be filled by objects that no sample has hit.
        let spread = |room: f64| (variance + weight(self.rate) * room).sqrt();
        if room >= 0.0 && room >= ERRORS * spread(room) {
            return Verdict::Within;
        }
        let slack = match budget {
            Budget::Max(_) | Budget::Rss(_) => room.abs(),
            Budget::Growth(_) => allowed - baseline.value,
        };
        let slack = slack.max(FINEST * allowed.max(now.value));
        // The variance falls with the rate. The three further errors are for the next run's luck.
        let share = (slack / ((ERRORS + errors) * spread(slack)))
            .powi(2)
            .min(0.5);
        let coarsest = self.rate.max(self.baseline_rate);
        let rate = ((coarsest as f64 * share) as u64).max(1);
        Verdict::Undecided((coarsest > 1).then(|| 1 << rate.ilog2()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: f64 = 1048576.0;

    /// The estimate of so many bytes in small objects.
    fn sampled(random: &mut fastrand::Rng, bytes: f64, rate: u64) -> Estimate {
        let (rate, mut at, mut count) = (rate as f64, 0.0, -1.0);
        while at < bytes {
            at -= rate * (1.0 - random.f64()).ln();
            count += 1.0;
        }
        Estimate::new(count * rate, count * rate * rate)
    }

    fn at(rate: u64, baseline_rate: u64, verdicts: usize) -> Sampling {
        Sampling {
            rate,
            baseline_rate,
            per_byte: 1.0,
            verdicts,
            ..Sampling::default()
        }
    }

    #[test]
    fn an_unchanged_program_fails_less_than_once_in_300_runs() {
        const RUNS: usize = 6000;
        let mut random = fastrand::Rng::with_seed(1);
        let no_growth = Budget::Growth(Amount::Percent(0.0));
        for (mib, rates, owners) in [
            (0.5, [19, 19], 1),
            (8.0, [19, 19], 1),
            (100.0, [19, 19], 1),
            (0.25, [12, 19], 1),
            (8.0, [19, 16], 1),
            (10.0, [19, 19], 20),
        ] {
            let (bytes, [rate, baseline_rate]) = (mib * MIB, rates.map(|log| 1 << log));
            let sampling = at(rate, baseline_rate, owners);
            for budget in [no_growth, Budget::Max(Amount::Bytes(bytes))] {
                let mut fails = || {
                    let [now, then] =
                        [rate, baseline_rate].map(|it| sampled(&mut random, bytes, it));
                    sampling.judge(budget, now, then) == Verdict::Broken
                };
                let failed = (0..RUNS).filter(|_| (0..owners).any(|_| fails())).count();
                assert!(
                    failed < RUNS / 300,
                    "{failed}: {mib} MiB, {rates:?}, {budget:?}"
                );
            }
        }
    }

    #[test]
    fn the_advised_rate_decides() {
        let mut random = fastrand::Rng::with_seed(2);
        let budget = Budget::Growth(Amount::Percent(10.0));
        let mut run = |rate, mib: f64| {
            let [now, then] = [mib, 20.0].map(|mib| sampled(&mut random, mib * MIB, rate));
            at(rate, rate, 1).judge(budget, now, then)
        };
        for _ in 0..20 {
            let Verdict::Undecided(Some(rate)) = run(1 << 19, 20.0) else {
                panic!("40 samples cannot show 10%");
            };
            assert!((512..=4096).contains(&rate), "{rate}");
            assert_eq!(run(rate, 20.0), Verdict::Within);
            assert_eq!(run(rate, 24.0), Verdict::Broken);
        }
    }

    #[test]
    fn no_samples_are_no_proof_of_a_small_heap() {
        let judge = |mib: f64| {
            let (budget, nothing) = (Budget::Max(Amount::Bytes(mib * MIB)), Estimate::default());
            at(1 << 19, 0, 1).judge(budget, nothing, nothing)
        };
        assert_eq!(judge(1.0), Verdict::Undecided(Some(16 << 10)));
        assert_eq!(judge(5.0), Verdict::Within);
    }

    #[test]
    fn sizes_are_read_as_people_write_them() {
        for text in ["1.5GiB", "1.5 GB", "1536m", " 1536Mi ", "1572864KB"] {
            assert_eq!(size(text), Ok(Amount::Bytes(1536.0 * MIB)), "{text}");
        }
        assert_eq!(growth("+2.5 %"), Ok(Amount::Percent(2.5)));
        for text in ["", "MiB", "-1MiB", "1,5GiB", "inf", "1e9", "3 bits", "10%"] {
            assert!(size(text).is_err(), "{text}");
        }
    }
}
