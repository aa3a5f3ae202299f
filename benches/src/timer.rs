//! Criterion, with the worker's own clock and the medians kept for ratios.

use std::time::Duration;

use criterion::{Criterion, SamplingMode};

use crate::Worker;

const SAMPLES: usize = 10;

pub struct Timer(Criterion);

impl Timer {
    /// Each measurement lasts about `seconds`, or ten iterations if that is longer.
    pub fn new(seconds: f64) -> Self {
        let criterion = Criterion::default()
            .sample_size(SAMPLES)
            .nresamples(2_000)
            .warm_up_time(Duration::from_secs_f64(seconds / 4.0))
            .measurement_time(Duration::from_secs_f64(seconds));
        Self(criterion.configure_from_args())
    }

    /// The median of what the worker answers to `command N`, divided by N; NaN if the command
    /// line's filter leaves the measurement out.
    pub fn median(&mut self, group: &str, name: &str, worker: &mut Worker, command: &str) -> f64 {
        let mut results = Vec::new();
        let mut group = self.0.benchmark_group(group);
        group.sampling_mode(SamplingMode::Flat);
        group.bench_function(name, |bencher| {
            bencher.iter_custom(|count| {
                let nanos = worker.ask(&format!("{command} {count}"))[0];
                results.push(nanos / count as f64);
                Duration::from_nanos(nanos as u64)
            });
        });
        group.finish();

        // The earlier ones were criterion's warm-up.
        let mut results = results.split_off(results.len().saturating_sub(SAMPLES));
        results.sort_by(f64::total_cmp);
        results.get(results.len() / 2).copied().unwrap_or(f64::NAN)
    }
}
