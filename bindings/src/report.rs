//! A profile's largest stacks, as text for people.

use std::collections::HashMap;
use std::fmt::Write;

use jemalloc_profile::{Column, Counts, Profile};

const STACKS: usize = 10;
const FRAMES: usize = 12;

/// The total, and then the stacks that hold the most of `column`.
pub(crate) fn largest_stacks(profile: &Profile, column: Column) -> String {
    let columns = match column {
        Column::AllocObjects | Column::AllocSpace => [Column::AllocSpace, Column::AllocObjects],
        _ => [Column::InuseSpace, Column::InuseObjects],
    };
    let amount = |counts: &Counts| {
        let [bytes, objects] = columns.map(|column| counts[column].value);
        format!("{bytes:.0} bytes in {objects:.0} allocations")
    };

    let mut sums = HashMap::<String, Counts>::new();
    for sample in profile.samples() {
        let mut stack = String::new();
        for frame in sample.frames().take(FRAMES) {
            let _ = writeln!(stack, "    {}", frame.name());
        }
        *sums.entry(stack).or_default() += *sample.counts();
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.retain(|sum| sum.1[column].value > 0.0);
    sums.sort_by(|a, b| {
        let by_size = b.1[column].value.total_cmp(&a.1[column].value);
        by_size.then_with(|| a.0.cmp(&b.0))
    });

    let mut text = amount(&profile.total()) + "\n";
    for (stack, counts) in sums.iter().take(STACKS) {
        let _ = write!(text, "  {}:\n{stack}", amount(counts));
    }
    if sums.len() > STACKS {
        let _ = writeln!(text, "  and {} more stacks", sums.len() - STACKS);
    }
    text
}
