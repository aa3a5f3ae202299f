//! The operations, how often each is drawn, and how often each has run.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use fastrand::Rng;

use crate::{audit, control, heap, process, views, watchdog};

/// A name, a weight and the work.
type Op = (&'static str, u32, fn(&mut Rng));

const OPS: [Op; 27] = [
    ("allocate", 200, heap::allocate),
    ("reallocate", 100, heap::reallocate),
    ("free", 30, heap::free),
    ("frames", 40, heap::frames),
    ("short thread", 80, process::short_thread),
    ("destructors", 20, process::destructors),
    ("fork", 3, process::fork),
    ("dlopen", 30, process::dlopen),
    ("reset", 8, control::reset),
    ("reset peak", 4, control::reset_peak),
    ("pause", 4, control::pause),
    ("thread switches", 10, control::thread_switches),
    ("swap hooks", 10, control::swap_hooks),
    ("swap dump hook", 2, control::swap_dump_hook),
    ("dump", 2, views::dump),
    ("dump_into", 4, views::dump_into),
    ("dump_to", 8, views::dump_to),
    ("prof.dump", 4, views::stock_dump),
    ("snapshot", 2, views::snapshot),
    ("pprof", 1, views::pprof),
    ("peak", 1, views::peak),
    ("leaks", 1, views::leaks),
    ("churn", 1, views::churn),
    ("status", 8, views::status),
    ("events", 8, views::events),
    ("track", 3, views::track),
    ("witness", 3, views::witness),
];

static DONE: [AtomicU64; OPS.len()] = [const { AtomicU64::new(0) }; OPS.len()];

/// One round's operations, each as many times as it is likely.
pub struct Mix(Vec<usize>);

impl Mix {
    /// Every fourth round has all operations. The others drop some and favour others, because a
    /// race between two shows far sooner when little else goes on.
    pub fn draw(rng: &mut Rng, round: u64) -> Self {
        let mut mix = vec![0];
        for (index, op) in OPS.iter().enumerate() {
            let factor = match round % 4 {
                0 => 1,
                _ => [0, 0, 0, 1, 1, 10][rng.usize(..6)],
            };
            mix.extend((0..op.1 * factor).map(|_| index));
        }
        Self(mix)
    }

    pub fn work(&self, slot: usize, mut rng: Rng, end: Instant) {
        while Instant::now() < end {
            let index = self.0[rng.usize(..self.0.len())];
            watchdog::doing(slot, OPS[index].0);
            OPS[index].2(&mut rng);
            DONE[index].fetch_add(1, Ordering::Relaxed);
        }
        watchdog::doing(slot, "its exit");
    }
}

pub fn counts() -> String {
    let effects = [
        ("allocations", &heap::ALLOCATIONS),
        ("samples", &audit::SAMPLED),
        ("hook calls", &control::HOOK_CALLS),
        ("automatic dumps", &control::AUTOMATIC_DUMPS),
        ("exact snapshots", &views::WITNESSED),
    ];
    let ops = OPS.iter().map(|op| op.0).zip(&DONE);
    let counts = effects.into_iter().chain(ops);
    let counts = counts.map(|(name, count)| format!("{name} {}", count.load(Ordering::Relaxed)));
    counts.collect::<Vec<_>>().join(", ")
}
