//! Estimates that objects can be added to and taken from.

use std::ops::{AddAssign, SubAssign};

use jemalloc_profile::{Counts, Estimate};

/// Estimates for a set of samples, before they are put in a profile's alloc or inuse columns.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sums {
    /// How many samples the set has.
    pub samples: u64,
    /// The estimate of its objects.
    pub objects: Estimate,
    /// The estimate of its bytes.
    pub bytes: Estimate,
}

impl Sums {
    /// One sampled object of `size` bytes that stands for `weight` of them.
    #[inline]
    pub fn one(size: u64, weight: f64) -> Self {
        let (size, variance) = (size as f64, (weight * (weight - 1.0)).max(0.0));
        Self {
            samples: 1,
            objects: Estimate::new(weight, variance),
            bytes: Estimate::new(weight * size, variance * size * size),
        }
    }

    /// Whether the set has no sample.
    pub fn is_empty(&self) -> bool {
        self.samples == 0
    }

    /// The sums, in the columns for what is live.
    #[inline]
    pub fn inuse(&self) -> Counts {
        Counts::inuse(self.objects, self.bytes, self.samples)
    }

    /// The sums, in the columns for what has been allocated.
    #[inline]
    pub fn alloc(&self) -> Counts {
        Counts::alloc(self.objects, self.bytes, self.samples)
    }
}

impl AddAssign for Sums {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.samples += other.samples;
        self.objects += other.objects;
        self.bytes += other.bytes;
    }
}

/// Takes away samples that were added, with their variance.
impl SubAssign for Sums {
    fn sub_assign(&mut self, other: Self) {
        let less = |all: Estimate, part: Estimate| {
            let variance = (all.variance - part.variance).max(0.0);
            Estimate::new(all.value - part.value, variance)
        };
        *self = match self.samples - other.samples {
            // Rounding would leave something.
            0 => Self::default(),
            samples => Self {
                samples,
                objects: less(self.objects, other.objects),
                bytes: less(self.bytes, other.bytes),
            },
        };
    }
}
