//! Lets a queue that is filling up take fewer samples, each of which then stands for more.
//!
//! Whether a sample is kept is chance, so estimates stay unbiased and their errors stay true.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A queue's capacity has this many steps. Each one after the first quarter halves the chance of a
/// sample, but only so often. A queue that fills even so drops events, and counts them.
const STEPS: usize = 64;
const MOST_HALVINGS: usize = 10;
const PLACES: usize = 1 << 12;

/// The ids of samples that were left out a moment ago, so that their frees can be too. A free that
/// is not found here is queued, and does no harm.
pub(super) struct Thinning {
    left_out: Box<[AtomicU64]>,
    /// The largest factor that a sample has been given, or would have been.
    pub(super) largest_factor: AtomicU64,
}

/// Bits that look random, and differ for each id.
fn scramble(id: u64) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let round = |bits: u64| (bits ^ bits >> 29).wrapping_mul(ODD);
    round(round(round(id.wrapping_add(ODD))))
}

impl Thinning {
    pub(super) fn new() -> Self {
        Self {
            left_out: (0..PLACES).map(|_| AtomicU64::new(0)).collect(),
            largest_factor: AtomicU64::new(1),
        }
    }

    fn place(&self, id: u64) -> &AtomicU64 {
        &self.left_out[(scramble(id) >> 16) as usize % PLACES]
    }

    /// The factor for a sample's weight, or `None` if it is to be left out of a queue that has
    /// `used` of `capacity` bytes.
    pub(super) fn admit(&self, id: u64, used: usize, capacity: usize) -> Option<f64> {
        let halvings = (used / (capacity / STEPS).max(1)).saturating_sub(STEPS / 4);
        let halvings = halvings.min(MOST_HALVINGS);
        if 1 << halvings > self.largest_factor.load(Relaxed) {
            self.largest_factor.fetch_max(1 << halvings, Relaxed);
        }
        if scramble(id).leading_zeros() as usize >= halvings {
            return Some(2f64.powi(halvings as i32));
        }
        self.place(id).store(!id, Relaxed);
        None
    }

    pub(super) fn has_left_out(&self, id: u64) -> bool {
        self.place(id).load(Relaxed) == !id
    }
}
