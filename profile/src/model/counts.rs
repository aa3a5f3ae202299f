//! Estimates and the four columns that hold them.

use std::fmt;
use std::ops::{Add, AddAssign, Index, IndexMut, Neg, Sub};

/// A change within this many standard errors is noise.
pub(crate) const NOISE_ERRORS: f64 = 3.0;

/// A quantity estimated from samples. Sums and differences treat their terms as independent.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Estimate {
    /// The unbiased estimate. It is negative in a diff where the quantity fell.
    pub value: f64,
    /// The variance of `value`.
    pub variance: f64,
}

impl Estimate {
    /// An estimate with the given variance.
    pub const fn new(value: f64, variance: f64) -> Self {
        Self { value, variance }
    }

    /// A quantity that is known exactly.
    pub const fn exact(value: f64) -> Self {
        Self::new(value, 0.0)
    }

    /// One standard error: the truth is this close to `value` about two times in three.
    pub fn standard_error(self) -> f64 {
        self.variance.max(0.0).sqrt()
    }

    /// Whether `value` is within three standard errors of zero. In a diff, sampling alone can
    /// explain such a change.
    pub fn is_noise(self) -> bool {
        self.value.abs() <= NOISE_ERRORS * self.standard_error()
    }
}

impl Add for Estimate {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self::new(self.value + other.value, self.variance + other.variance)
    }
}

impl AddAssign for Estimate {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Neg for Estimate {
    type Output = Self;
    fn neg(self) -> Self {
        Self::new(0.0 - self.value, self.variance)
    }
}

impl Sub for Estimate {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

/// One of the four columns of a Go heap profile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Column {
    /// Objects allocated, freed or not.
    AllocObjects,
    /// Bytes allocated, freed or not.
    AllocSpace,
    /// Live objects.
    InuseObjects,
    /// Live bytes.
    #[default]
    InuseSpace,
}

impl Column {
    /// The columns in pprof's order.
    pub const ALL: [Self; 4] = [
        Self::AllocObjects,
        Self::AllocSpace,
        Self::InuseObjects,
        Self::InuseSpace,
    ];

    /// The columns that count what was freed too.
    pub(crate) const CUMULATIVE: [Self; 2] = [Self::AllocObjects, Self::AllocSpace];

    /// The name in pprof, such as `inuse_space`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::AllocObjects => "alloc_objects",
            Self::AllocSpace => "alloc_space",
            Self::InuseObjects => "inuse_objects",
            Self::InuseSpace => "inuse_space",
        }
    }

    /// The column with this [name](Self::name).
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|column| column.name() == name)
    }

    /// Whether it counts bytes rather than objects.
    pub const fn is_bytes(self) -> bool {
        matches!(self, Self::AllocSpace | Self::InuseSpace)
    }

    /// The columns of bytes and of objects, of which this is one.
    #[cfg(feature = "internal")]
    pub(crate) const fn bytes_and_objects(self) -> (Self, Self) {
        match self {
            Self::AllocObjects | Self::AllocSpace => (Self::AllocSpace, Self::AllocObjects),
            Self::InuseObjects | Self::InuseSpace => (Self::InuseSpace, Self::InuseObjects),
        }
    }

    pub(crate) const fn unit(self) -> &'static str {
        if self.is_bytes() { "bytes" } else { "count" }
    }
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A number of objects and their bytes, from a producer that records no errors.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Amount {
    pub objects: f64,
    pub bytes: f64,
}

/// What a stack has allocated in all, and what of that is live.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Amounts {
    pub alloc: Amount,
    pub inuse: Amount,
}

impl Amount {
    pub fn map(self, change: impl Fn(f64) -> f64) -> Self {
        let (objects, bytes) = (change(self.objects), change(self.bytes));
        Self { objects, bytes }
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.objects += other.objects;
        self.bytes += other.bytes;
    }
}

impl Amounts {
    pub fn map(self, change: impl Fn(Amount) -> Amount) -> Self {
        let (alloc, inuse) = (change(self.alloc), change(self.inuse));
        Self { alloc, inuse }
    }
}

/// An [`Estimate`] for each [`Column`]: `counts[Column::InuseSpace]`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    columns: [Estimate; 4],
    pub(crate) alloc_samples: u64,
    pub(crate) inuse_samples: u64,
}

impl Counts {
    /// Live objects and bytes, estimated from `samples` sampled allocations.
    #[inline]
    pub fn inuse(objects: Estimate, bytes: Estimate, samples: u64) -> Self {
        let zero = Estimate::default();
        Self {
            columns: [zero, zero, objects, bytes],
            alloc_samples: 0,
            inuse_samples: samples,
        }
    }

    /// Cumulative objects and bytes, estimated from `samples` sampled allocations.
    #[inline]
    pub fn alloc(objects: Estimate, bytes: Estimate, samples: u64) -> Self {
        let zero = Estimate::default();
        Self {
            columns: [objects, bytes, zero, zero],
            alloc_samples: samples,
            inuse_samples: 0,
        }
    }

    /// How many sampled allocations stand behind a column. For input that does not record the
    /// number, it is inferred from the sample rate.
    pub fn samples(&self, column: Column) -> u64 {
        match column {
            Column::AllocObjects | Column::AllocSpace => self.alloc_samples,
            Column::InuseObjects | Column::InuseSpace => self.inuse_samples,
        }
    }

    /// Counts for amounts that were sampled once per `rate` bytes, with no record of their errors.
    ///
    /// An object of `size` bytes is sampled with probability `p = 1 - exp(-size / rate)`, which adds
    /// `size * (1 - p) / p` to the variance for each byte. That is below `rate` for every size, so
    /// `rate` serves unless the objects are known to be of `one_size`.
    pub(crate) fn inferred(amounts: Amounts, rate: u64, one_size: bool) -> Self {
        let infer = |Amount { objects, bytes }, counts: fn(Estimate, Estimate, u64) -> Self| {
            let (count, space, rate) = (objects.abs(), bytes.abs(), rate as f64);
            let (of_objects, of_bytes, samples) = if rate <= 1.0 {
                (0.0, 0.0, count.round())
            } else if count == 0.0 || space == 0.0 {
                (count * count, space * rate, (space / rate).ceil())
            } else {
                let size = space / count;
                let p = -(-size / rate).exp_m1();
                let odds = (1.0 - p) / p;
                let per_byte = if one_size { size * odds } else { rate };
                (count * odds, space * per_byte, (count * p).round().max(1.0))
            };
            let objects = Estimate::new(objects, of_objects);
            counts(objects, Estimate::new(bytes, of_bytes), samples as u64)
        };
        infer(amounts.alloc, Self::alloc) + infer(amounts.inuse, Self::inuse)
    }

    #[inline]
    pub(crate) fn is_zero(&self) -> bool {
        self.columns.iter().all(|estimate| estimate.value == 0.0)
    }
}

impl Index<Column> for Counts {
    type Output = Estimate;
    fn index(&self, column: Column) -> &Estimate {
        &self.columns[column as usize]
    }
}

impl IndexMut<Column> for Counts {
    fn index_mut(&mut self, column: Column) -> &mut Estimate {
        &mut self.columns[column as usize]
    }
}

impl AddAssign for Counts {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        for column in Column::ALL {
            self[column] += other[column];
        }
        self.alloc_samples = self.alloc_samples.saturating_add(other.alloc_samples);
        self.inuse_samples = self.inuse_samples.saturating_add(other.inuse_samples);
    }
}

impl Add for Counts {
    type Output = Self;
    fn add(mut self, other: Self) -> Self {
        self += other;
        self
    }
}

impl Neg for Counts {
    type Output = Self;
    fn neg(self) -> Self {
        Self {
            columns: self.columns.map(Neg::neg),
            ..self
        }
    }
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), Add::add)
    }
}
