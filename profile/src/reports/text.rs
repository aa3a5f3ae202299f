//! A profile as text for people.

use std::collections::HashMap;
use std::fmt::Write;

use super::table::{Table, call_site, frame_line};
use crate::analyses::owner::Owners;
use crate::analyses::owner::calls::Call;
use crate::analyses::top::Key;
use crate::formats::printable::printable;
use crate::model::{Column, Counts, Profile};

const ROWS: usize = 20;
const STACKS: usize = 10;
const FRAMES: usize = 12;

/// The entries whose size does not round to zero or less, the largest first.
fn ranked<K: Ord, V>(entries: HashMap<K, V>, size: impl Fn(&V) -> f64) -> Vec<(K, V)> {
    let mut entries: Vec<_> = (entries.into_iter())
        .filter(|(_, value)| size(value) >= 0.5)
        .collect();
    entries.sort_by(|a, b| size(&b.1).total_cmp(&size(&a.1)).then(a.0.cmp(&b.0)));
    entries
}

/// A profile's facts, its largest owners with their labels, and its largest stacks.
pub(crate) fn summary(profile: &Profile, column: Column) -> String {
    let (info, caveats) = (profile.info(), profile.caveats());
    let remarks = info.remarks(&caveats);
    let facts = [caveats, info.facts(), remarks].into_iter().flatten();
    let mut text: String = facts.map(|fact| printable(&fact) + "\n").collect();
    let _ = writeln!(text, "\n{column:>15} {:>12}  owner", "± error");
    // Each row has only its own labels. A column for every key would be quadratic.
    let owners = Owners::new(profile);
    let mut groups = HashMap::<_, (Counts, Vec<u32>)>::new();
    for (record, at) in profile.records.iter().zip(0..) {
        let owner = owners.of(record.site.stack);
        let name = owner.map_or("-".into(), |owner| owners.frame(owner.frame).name());
        let (counts, records) = groups.entry((name, record.site.labels)).or_default();
        *counts += record.counts;
        records.push(at);
    }
    let groups = ranked(groups, |(counts, _)| counts[column].value.abs());
    for ((name, labels), (counts, records)) in groups.iter().take(ROWS) {
        let mut row = name.to_string();
        for (key, value) in &profile.labels[*labels as usize] {
            let _ = write!(row, "  {key}={value}");
        }
        let (value, error) = (counts[column].value, counts[column].standard_error());
        let _ = write!(text, "{value:>15.0} {error:>12.0}  {}", printable(&row));
        let records = records.iter().map(|&at| &profile.records[at as usize]);
        let samples = records.map(|record| (record.site, record.counts));
        let Call { via, file, line } = owners.largest_call(samples, column, value);
        let parts = call_site(via.as_deref(), file, line);
        let parts = parts.iter().filter(|part| !part.is_empty());
        text.extend(parts.flat_map(|part| ["  ", part]));
        text.push('\n');
    }
    text + "\n" + &amount(&profile.total(), column) + "\n" + &stacks(profile, column)
}

/// The total, and then the owners and the stacks that hold the most of `column`.
pub fn largest_owners(profile: &Profile, column: Column) -> String {
    let owners = Table::new(profile, column, vec![Key::Owner], STACKS, 0);
    let total = amount(&profile.total(), column);
    total + "\n" + &owners.indented(None) + "\n" + &stacks(profile, column)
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
            let _ = writeln!(text, "{}", frame_line("    ", frame, None));
        }
    }
    if owners.omitted > 0 {
        let _ = writeln!(text, "  and {} more owners", owners.omitted);
    }
    text
}

fn amount(counts: &Counts, column: Column) -> String {
    let (bytes, objects) = column.bytes_and_objects();
    let (bytes, objects) = (counts[bytes].value, counts[objects].value);
    format!("{bytes:.0} bytes in {objects:.0} allocations")
}

fn stacks(profile: &Profile, column: Column) -> String {
    let mut sums = HashMap::<String, Counts>::new();
    for sample in profile.samples() {
        let frames = sample.frames().take(FRAMES);
        let lines = frames.map(|frame| format!("    {}\n", printable(&frame.name())));
        *sums.entry(lines.collect()).or_default() += *sample.counts();
    }
    let stacks = ranked(sums, |counts| counts[column].value);

    let mut text = String::new();
    for (stack, counts) in stacks.iter().take(STACKS) {
        let _ = write!(text, "  {}:\n{stack}", amount(counts, column));
    }
    if stacks.len() > STACKS {
        let _ = writeln!(text, "  and {} more stacks", stacks.len() - STACKS);
    }
    text
}
