//! What Pyroscope accepts with its default settings.

/// Samples in one profile.
pub(crate) const PYROSCOPE_SAMPLES: usize = 16_000;
/// Bytes before compression. Its burst limit is 2 MiB, and also counts the series' labels.
pub(crate) const PYROSCOPE_BYTES: usize = 2_000_000;
