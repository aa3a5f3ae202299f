//! The truth about a heap, and how far from it sampling alone can take an estimate.

use std::ffi::{c_int, c_void};

use jemalloc_prof::{Column, Profile, SampleRate};
use jemalloc_sys_fork as sys;

/// A right estimate fails one check with a probability below 10^-10, and there are fewer than
/// 10,000 checks. This is ln(2 / 10^-10).
const LOG_ODDS: f64 = 23.8;

/// A check is sharp if it allows less than this.
const SHARP: f64 = 0.008;

/// A sum of independent terms, one for each object. It comes from theory, and owes nothing to the
/// weights and variances that the profiler states.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sum {
    pub truth: f64,
    pub variance: f64,
    /// No term is larger.
    largest: f64,
    /// What the fixed-point weights can add up to.
    rounding: f64,
}

impl Sum {
    /// Adds `count` objects, which are each worth `value` and kept in multiples of `unit`.
    fn add(&mut self, count: f64, value: f64, unit: f64, probability: f64) {
        self.truth += count * value;
        self.variance += count * value * value * (1.0 - probability) / probability;
        self.largest = self.largest.max(value / probability);
        self.rounding += count * probability * unit / 2.0;
    }

    /// By Bernstein's inequality, which unlike the normal curve also holds for few samples.
    fn tolerance(&self) -> f64 {
        let skew = LOG_ODDS * self.largest / 3.0;
        skew + (skew * skew + 2.0 * LOG_ODDS * self.variance).sqrt() + self.rounding
    }

    #[track_caller]
    fn check(&self, estimate: f64, what: &str) {
        assert!(
            (estimate - self.truth).abs() <= self.tolerance(),
            "{what}: {estimate} is off by {:+.3}% of {}, and chance explains {:.3}%",
            100.0 * (estimate / self.truth - 1.0),
            self.truth,
            100.0 * self.tolerance() / self.truth
        );
    }

    #[track_caller]
    fn assert_sharp(&self, what: &str) {
        let allowed = self.tolerance() / self.truth;
        assert!(allowed < SHARP, "{what}: the check allows {allowed}");
    }
}

/// What has been allocated since the last reset.
#[derive(Clone, Debug, Default)]
pub struct Ledger([Sum; 4]);

fn index(column: Column) -> usize {
    Column::ALL.iter().position(|&c| c == column).unwrap()
}

impl Ledger {
    /// Notes `made` objects of `size` usable bytes, of which `kept` are live, at one sample per
    /// 2^`lg` bytes.
    pub fn note(&mut self, lg: u32, size: usize, made: usize, kept: usize) {
        let (size, made, kept) = (size as f64, made as f64, kept as f64);
        let probability = 1.0 - (1.0 - 0.5f64.powi(lg as i32)).powf(size);
        for (objects, bytes, count) in [
            (Column::AllocObjects, Column::AllocSpace, made),
            (Column::InuseObjects, Column::InuseSpace, kept),
        ] {
            if count > 0.0 {
                self.0[index(objects)].add(count, 1.0, 1.0 / 1024.0, probability);
                self.0[index(bytes)].add(count, size, 1.0, probability);
            }
        }
    }

    pub fn sum(&self, column: Column) -> Sum {
        self.0[index(column)]
    }

    #[track_caller]
    pub fn check(&self, profile: &Profile, columns: &[Column], what: &str) {
        for &column in columns {
            let estimate = profile.total()[column].value;
            self.sum(column)
                .check(estimate, &format!("{what}, {}", column.name()));
        }
    }

    /// Fails unless a bias of 1% is beyond what [`check`](Self::check) allows.
    #[track_caller]
    pub fn assert_sharp(&self, columns: &[Column], what: &str) {
        for &column in columns {
            self.sum(column).assert_sharp(what);
        }
    }
}

/// The alloc columns of many profiles, each relative to its own truth.
#[derive(Default)]
pub struct Pool([(Sum, f64); 2]);

pub const ALLOC: [Column; 2] = [Column::AllocObjects, Column::AllocSpace];

impl Pool {
    #[track_caller]
    pub fn add(&mut self, ledger: &Ledger, profile: &Profile, what: &str) {
        ledger.check(profile, &Column::ALL, what);
        for (column, (pooled, estimate)) in ALLOC.into_iter().zip(&mut self.0) {
            let sum = ledger.sum(column);
            pooled.truth += 1.0;
            pooled.variance += sum.variance / sum.truth / sum.truth;
            pooled.largest = pooled.largest.max(sum.largest / sum.truth);
            pooled.rounding += sum.rounding / sum.truth;
            *estimate += profile.total()[column].value / sum.truth;
        }
    }

    #[track_caller]
    pub fn check(&self, what: &str) {
        for (sum, estimate) in &self.0 {
            sum.assert_sharp(what);
            sum.check(*estimate, what);
        }
    }
}

/// Blocks that are never touched, so that they cost address space only.
pub struct Blocks(Vec<usize>);

impl Blocks {
    /// It never allocates again, so it stays out of the profile.
    pub fn with_room(count: usize) -> Self {
        Self(Vec::with_capacity(count))
    }

    pub fn keep(&mut self, block: *mut c_void) {
        assert!(!block.is_null() && self.0.len() < self.0.capacity());
        self.0.push(block as usize);
    }

    /// Allocates `made` blocks, keeps the first `kept`, and returns their usable size.
    pub fn make(&mut self, size: usize, flags: c_int, made: usize, kept: usize) -> usize {
        // SAFETY: no size is zero, and each block is freed once.
        unsafe {
            let allocate = || match flags {
                0 => sys::malloc(size),
                _ => sys::mallocx(size, flags),
            };
            (0..kept).for_each(|_| self.keep(allocate()));
            let mut left = made - kept;
            while left > 0 {
                sys::free(std::hint::black_box(allocate()));
                left -= 1;
            }
            sys::nallocx(size, flags)
        }
    }
}

impl Drop for Blocks {
    fn drop(&mut self) {
        for &block in &self.0 {
            // SAFETY: each is jemalloc's, and is freed only here.
            unsafe { sys::free(block as *mut c_void) };
        }
    }
}

/// Threads start unsampled, so that a profile holds only what is allocated under this.
pub fn sampled<R>(work: impl FnOnce() -> R) -> R {
    jemalloc_prof::set_thread_sampling(true).unwrap();
    let result = work();
    jemalloc_prof::set_thread_sampling(false).unwrap();
    result
}

pub fn reset(lg: u32) {
    jemalloc_prof::reset_with_rate(SampleRate::from_bytes(1 << lg).unwrap()).unwrap();
}
