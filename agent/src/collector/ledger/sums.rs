//! Estimates that objects can be added to and taken from.

use jemalloc_prof::Estimate;
use jemalloc_prof::jemalloc_profile::Counts;

/// Estimates for a set of samples.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sums {
    pub samples: f64,
    objects: f64,
    pub bytes: f64,
    objects_variance: f64,
    bytes_variance: f64,
}

impl Sums {
    /// Adds an object of this size and weight if `sign` is 1, or takes it away if it is -1.
    pub fn count(&mut self, (size, weight): (u64, f64), sign: f64) {
        let (size, variance) = (size as f64, weight * (weight - 1.0));
        self.add(&Self {
            samples: sign,
            objects: sign * weight,
            bytes: sign * weight * size,
            objects_variance: sign * variance,
            bytes_variance: sign * variance * size * size,
        });
    }

    pub fn add(&mut self, other: &Self) {
        self.samples += other.samples;
        self.objects += other.objects;
        self.bytes += other.bytes;
        self.objects_variance += other.objects_variance;
        self.bytes_variance += other.bytes_variance;
        if self.is_empty() {
            // Rounding has left something.
            *self = Self::default();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.samples == 0.0
    }

    pub fn counts(&self, columns: fn(Estimate, Estimate, u64) -> Counts) -> Counts {
        columns(
            Estimate::new(self.objects, self.objects_variance.max(0.0)),
            Estimate::new(self.bytes, self.bytes_variance.max(0.0)),
            self.samples as u64,
        )
    }
}
