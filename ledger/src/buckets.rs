//! The ranges of age, lifetime and size by which views label samples.

/// A label whose values are ranges of a number.
pub struct Buckets {
    /// The label's key.
    pub key: &'static str,
    /// Each range's lower end, which it includes, and its name. The first begins at 0.
    ranges: &'static [(u64, &'static str)],
}

const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1000 * MILLISECOND;

/// How long a live object has lived, in nanoseconds.
pub const AGE: Buckets = Buckets {
    key: "age",
    ranges: &[
        (0, "<1s"),
        (SECOND, "1s-10s"),
        (10 * SECOND, "10s-1m"),
        (60 * SECOND, "1m-10m"),
        (600 * SECOND, "10m-1h"),
        (3600 * SECOND, "1h-1d"),
        (86_400 * SECOND, ">1d"),
    ],
};

/// How long a freed object had lived, in nanoseconds.
pub const LIFETIME: Buckets = Buckets {
    key: "lifetime",
    ranges: &[
        (0, "<1ms"),
        (MILLISECOND, "1ms-10ms"),
        (10 * MILLISECOND, "10ms-100ms"),
        (100 * MILLISECOND, "100ms-1s"),
        (SECOND, "1s-10s"),
        (10 * SECOND, ">10s"),
    ],
};

/// The bytes that the program asked for.
pub const SIZE: Buckets = Buckets {
    key: "size",
    ranges: &[
        (0, "<16B"),
        (16, "16B-64B"),
        (64, "64B-256B"),
        (256, "256B-1KiB"),
        (1 << 10, "1KiB-4KiB"),
        (4 << 10, "4KiB-16KiB"),
        (16 << 10, "16KiB-64KiB"),
        (64 << 10, "64KiB-256KiB"),
        (256 << 10, "256KiB-1MiB"),
        (1 << 20, "1MiB-4MiB"),
        (4 << 20, "4MiB-16MiB"),
        (16 << 20, ">16MiB"),
    ],
};

impl Buckets {
    fn range(&self, value: u64) -> (u64, &'static str) {
        self.ranges[self.ranges.partition_point(|range| range.0 <= value) - 1]
    }

    /// The lower end of the range that holds `value`.
    pub fn round_down(&self, value: u64) -> u64 {
        self.range(value).0
    }

    /// The name of the range that holds `value`.
    pub fn name(&self, value: u64) -> &'static str {
        self.range(value).1
    }
}
