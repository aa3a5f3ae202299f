//! How soon to look again.

use std::time::{Duration, Instant};

use jemalloc_prof_ledger::process::cgroup::Usage;

/// Memory that has been steady may start to rise this many bytes a second at any moment.
const SUDDEN: f64 = (2u64 << 30) as f64;
/// But it is not read more often than this, since a service can stay near its limit for months.
const STEADY_PAUSE: f64 = 0.010;
/// Memory that rises is read this many times in what it would take to reach the limit.
const LOOKS: f64 = 32.0;
const RISING_PAUSE: f64 = 0.001;

/// The last reading against one limit.
#[derive(Default)]
pub(super) struct Pace(Option<(Instant, u64)>);

impl Pace {
    /// The longest pause that is safe after this reading.
    pub(super) fn pause(&mut self, usage: Usage, now: Instant) -> Duration {
        let room = usage.limit.saturating_sub(usage.used) as f64;
        let mut pause = (room / SUDDEN).max(STEADY_PAUSE);
        if let Some((then, before)) = self.0.replace((now, usage.used))
            && usage.used > before
        {
            let speed = (usage.used - before) as f64 / (now - then).as_secs_f64();
            pause = pause.min((room / speed / LOOKS).max(RISING_PAUSE));
        }
        Duration::from_secs_f64(pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_shorten_near_the_limit_and_while_memory_rises() {
        let (mut pace, mut now) = (Pace::default(), Instant::now());
        let mut after_100_ms = |mib: u64| {
            now += Duration::from_millis(100);
            let (used, limit) = (mib << 20, 1 << 30);
            pace.pause(Usage { used, limit }, now).as_millis()
        };
        let levels = [0, 0, 512, 512, 896, 896, 1020, 1020, 2000];
        assert_eq!(
            levels.map(&mut after_100_ms),
            [500, 500, 3, 250, 1, 62, 1, 10, 1]
        );
    }
}
