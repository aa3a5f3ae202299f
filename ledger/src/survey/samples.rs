//! A process's live samples, in bounded memory.

use std::time::Duration;

use jemalloc_profile::internal::why::Step;

use super::Effort;
use crate::error::Result;
use crate::event::Kind;
use crate::memory::Grow;

/// One live sampled object.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// The source's number for its stack.
    pub stack: u64,
    /// Whose memory it is in.
    pub kind: Kind,
    /// Its usable size.
    pub size: u64,
    /// How many objects it stands for.
    pub weight: f64,
    /// How long it has lived.
    pub age: Step,
    /// The address of its block in a slab, or else its own if the source knows that, or 0.
    pub proxy: u64,
    /// The number of the event that made it, if the source has [forks](super::Lineage).
    pub serial: u64,
}

/// One of the longest lives of a stack's freed samples.
#[derive(Clone, Copy)]
pub struct Life {
    /// The source's number for the stack.
    pub stack: u64,
    /// How long the sample lived.
    pub nanoseconds: u64,
}

impl Sample {
    /// The age at `now` of a sample from the time `born`, both in nanoseconds.
    pub fn age_between(born: u64, now: u64) -> Step {
        Step::of(Duration::from_nanos(now.saturating_sub(born)))
    }

    pub(super) fn bytes(&self) -> f64 {
        self.size as f64 * self.weight
    }
}

/// Keeps one in every so many bytes of samples, with a greater weight. Larger ones all stay.
#[derive(Default)]
struct Sieve {
    bytes: f64,
    /// What has gone by since the last that was kept.
    passed: f64,
}

impl Sieve {
    fn keeps(&mut self, sample: &mut Sample) -> bool {
        let bytes = sample.bytes();
        if bytes >= self.bytes {
            return true;
        }
        self.passed += bytes;
        let is_kept = self.passed >= self.bytes;
        if is_kept {
            self.passed -= self.bytes;
            sample.weight *= self.bytes / bytes;
        }
        is_kept
    }
}

/// A process's live samples. Beyond a number, they are thinned out.
pub struct Samples {
    pub(super) kept: Vec<Sample>,
    most: usize,
    sieve: Sieve,
}

impl Samples {
    /// An empty set, for one of so many `processes` in a survey.
    pub fn new(effort: Effort, processes: usize) -> Self {
        let most = match effort {
            Effort::Full | Effort::Accounts => 1 << 18,
            Effort::Until(_) => 1 << 12,
        };
        Self {
            kept: Vec::new(),
            most: (most / processes.max(1)).max(256),
            sieve: Sieve::default(),
        }
    }

    pub(super) fn is_thinned(&self) -> bool {
        self.sieve.bytes > 0.0
    }

    /// Adds a sample.
    pub fn push(&mut self, mut sample: Sample) -> Result<()> {
        if self.kept.len() >= self.most {
            let total: f64 = self.kept.iter().map(Sample::bytes).sum();
            let bytes = (2.0 * total / self.most as f64).max(self.sieve.bytes);
            let passed = bytes / 2.0;
            self.sieve = Sieve { bytes, passed };
            self.kept.retain_mut(|sample| self.sieve.keeps(sample));
        }
        if self.sieve.keeps(&mut sample) {
            self.kept.with_room()?.push(sample);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thinning_keeps_each_stacks_bytes() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut samples, mut truth) = (Samples::new(Effort::Full, 64), [0.0; 4]);
        for _ in 0..200_000 {
            let key = random.u64(..4);
            let sample = Sample {
                stack: key,
                kind: Kind::Heap,
                size: random.u64(1..100 << key),
                weight: 1.0 + random.f64(),
                age: Sample::age_between(0, 0),
                proxy: 0,
                serial: 0,
            };
            truth[key as usize] += sample.bytes();
            samples.push(sample).unwrap();
        }
        assert!((2000..=4096).contains(&samples.kept.len()));
        for (truth, key) in truth.into_iter().zip(0..) {
            let kept = samples.kept.iter().filter(|sample| sample.stack == key);
            let error = truth / (kept.clone().count() as f64).sqrt();
            let found: f64 = kept.map(Sample::bytes).sum();
            assert!((found - truth).abs() < 4.0 * error, "{found} for {truth}");
        }
    }
}
