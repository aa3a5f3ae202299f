//! A profile as text for people.

use std::collections::HashMap;
use std::fmt::Write;

use super::table::{Table, call_site, fitted, place};
use crate::analyses::owner::Owners;
use crate::analyses::owner::calls::Call;
use crate::analyses::top::Key;
use crate::formats::printable::printable;
use crate::model::{Column, Counts, Profile, Sample};

const ROWS: usize = 20;
const STACKS: usize = 10;
const FRAMES: usize = 12;

/// Sums the samples that `describe` gives the same text, the largest in `column` first.
fn ranked(
    profile: &Profile,
    column: Column,
    describe: impl Fn(Sample<'_>) -> String,
) -> Vec<(String, Counts)> {
    let mut sums = HashMap::<String, Counts>::new();
    for sample in profile.samples() {
        *sums.entry(describe(sample)).or_default() += *sample.counts();
    }
    let size = |counts: &Counts| counts[column].value.abs();
    let mut sums: Vec<_> = sums.into_iter().filter(|sum| size(&sum.1) >= 0.5).collect();
    sums.sort_by(|a, b| size(&b.1).total_cmp(&size(&a.1)).then(a.0.cmp(&b.0)));
    sums
}

/// A profile's facts, its largest owners with their labels, and its largest stacks.
pub(crate) fn summary(profile: &Profile, column: Column) -> String {
    let facts = profile.info().describe().into_iter();
    let mut text: String = facts.map(|fact| printable(&fact) + "\n").collect();
    let _ = writeln!(text, "\n{column:>15} {:>12}  owner", "± error");
    // Each row has only its own labels. A column for every key would be quadratic.
    let owners = Owners::new(profile);
    let mut groups = HashMap::<_, (Counts, Vec<u32>)>::new();
    for (record, at) in profile.records.iter().zip(0..) {
        let owner = owners.of(record.site.stack);
        let name = owner.map_or("-".into(), |owner| owners.frame(owner.frame).name());
        let group = groups.entry((name, record.site.labels)).or_default();
        group.0 += record.counts;
        group.1.push(at);
    }
    let size = |counts: &Counts| counts[column].value.abs();
    let mut groups: Vec<_> = (groups.into_iter())
        .filter(|group| size(&group.1.0) >= 0.5)
        .collect();
    groups.sort_by(|a, b| size(&b.1.0).total_cmp(&size(&a.1.0)).then(a.0.cmp(&b.0)));
    for ((name, labels), (counts, records)) in groups.iter().take(ROWS) {
        let mut row = name.to_string();
        for (key, value) in &profile.labels[*labels as usize] {
            let _ = write!(row, "  {key}={value}");
        }
        let (value, error) = (counts[column].value, counts[column].standard_error());
        let _ = write!(text, "{value:>15.0} {error:>12.0}  {}", printable(&row));
        let Call { via, file, line } = owners.largest_call(records, column, value);
        let parts = call_site(via.as_deref(), file, line);
        text.extend(
            parts
                .iter()
                .filter(|part| !part.is_empty())
                .flat_map(|part| ["  ", part]),
        );
        text.push('\n');
    }
    text + "\n" + &largest_stacks(profile, column)
}

/// The total, and then the owners and the stacks that hold the most of `column`.
pub fn largest_owners(profile: &Profile, column: Column) -> String {
    let mut rows = Vec::new();
    let owners = Table::new(profile, column, vec![Key::Owner], STACKS, 0);
    // Writing to a vector cannot fail.
    let _ = owners.write_rows(&mut rows, None);
    let mut text = amount(&profile.total(), column) + "\n";
    text.extend(
        String::from_utf8_lossy(&rows)
            .lines()
            .flat_map(|row| ["  ", row, "\n"]),
    );
    text + "\n" + &stacks(profile, column)
}

/// The total, and then the owners of the most of `column`, each with its largest path and the lines.
pub fn blame(profile: &Profile, column: Column) -> String {
    let owners = Table::new(profile, column, vec![Key::Owner], STACKS, 1);
    let mut text = amount(&profile.total(), column) + "\n";
    for (row, paths) in &owners.rows {
        let via = paths.first().and_then(|path| path.via.as_deref());
        let via = via.map_or(String::new(), |via| format!(", via {}", printable(via)));
        let _ = writeln!(text, "  {}{via}:", amount(&row.counts, column));
        for frame in paths.iter().flat_map(|path| &path.frames) {
            let (name, place) = (printable(&frame.name()), place(frame.file, frame.line));
            let _ = writeln!(text, "{}", fitted("    ", &name, &place, None));
        }
    }
    if owners.omitted > 0 {
        let _ = writeln!(text, "  and {} more owners", owners.omitted);
    }
    text
}

/// The total, and then the stacks that hold the most of `column`.
fn largest_stacks(profile: &Profile, column: Column) -> String {
    amount(&profile.total(), column) + "\n" + &stacks(profile, column)
}

fn amount(counts: &Counts, column: Column) -> String {
    let columns = match column {
        Column::AllocObjects | Column::AllocSpace => [Column::AllocSpace, Column::AllocObjects],
        _ => [Column::InuseSpace, Column::InuseObjects],
    };
    let [bytes, objects] = columns.map(|column| counts[column].value);
    format!("{bytes:.0} bytes in {objects:.0} allocations")
}

fn stacks(profile: &Profile, column: Column) -> String {
    let mut stacks = ranked(profile, column, |sample| {
        let frames = sample.frames().take(FRAMES);
        (frames.map(|frame| format!("    {}\n", printable(&frame.name())))).collect()
    });
    stacks.retain(|stack| stack.1[column].value > 0.0);

    let mut text = String::new();
    for (stack, counts) in stacks.iter().take(STACKS) {
        let _ = write!(text, "  {}:\n{stack}", amount(counts, column));
    }
    if stacks.len() > STACKS {
        let _ = writeln!(text, "  and {} more stacks", stacks.len() - STACKS);
    }
    text
}
