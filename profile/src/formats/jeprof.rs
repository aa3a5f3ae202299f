//! jeprof's self-contained symbolized text.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use super::printable::printable;
use crate::model::{Column, Counts, NO_STACK, Profile, UNFINISHED, View, id};

/// Begins the line that tells the view and the column, for which the format has no place of its own.
pub(crate) const VIEW: &str = "this profile is of the view ";

/// Spells a function's name for jeprof, as [`Profile::to_jeprof`] does.
///
/// jeprof deletes `<...>` groups and whatever precedes a space and a path, which leaves `::clone` of
/// `<A as B>::clone`. It splits names at `--`. So these are spelled in ways that it leaves alone.
pub fn jeprof_name(name: &str) -> String {
    let mut text = printable(name.trim())
        .replace('<', "[")
        .replace('>', "]")
        .replace("--", "\u{2010}\u{2010}");
    if text.contains("::") {
        text = text.replace(' ', "_");
    }
    if let Some(rest) = text.strip_prefix('-') {
        text = format!("\u{2010}{rest}");
    }
    match text.strip_suffix('-') {
        Some(rest) => format!("{rest}\u{2010}"),
        None if text.is_empty() => "[]".to_owned(),
        None => text,
    }
}

/// A made-up address: in a merged profile, real ones may stand for several functions.
fn address(location: usize) -> usize {
    0x1008 + 16 * location
}

/// Writes one line of a stack's counts. `thread` is a number, or `*` for all.
pub fn counts_line(out: &mut String, thread: impl fmt::Display, counts: &Counts) -> fmt::Result {
    let [total, total_bytes, live, live_bytes] =
        Column::ALL.map(|column| counts[column].value.round() as u64);
    writeln!(
        out,
        "  t{thread}: {live}: {live_bytes} [{total}: {total_bytes}]"
    )
}

impl Profile {
    /// Text that `jeprof FILE` reads with no binary. Labels are summed. The format has no
    /// negative numbers, so of a diff it holds the stacks that grew.
    pub fn to_jeprof(&self) -> String {
        let mut text = String::new();
        self.write_jeprof(&mut text)
            .expect("writing to a String cannot fail");
        text
    }

    fn write_jeprof(&self, out: &mut String) -> fmt::Result {
        let mut by_stack = vec![Counts::default(); self.stacks.len()];
        // By the stack, and then by the thread's number.
        let mut by_thread = BTreeMap::<(u32, u64), Counts>::new();
        // Readers share all that a stack has live among its threads, so it has all of them or none.
        let mut is_by_thread = vec![true; self.stacks.len()];
        for record in self.records.iter() {
            by_stack[record.site.stack as usize] += record.counts;
            if let Some(thread) = record.site.thread {
                let key = (record.site.stack, self.threads[thread as usize].id);
                *by_thread.entry(key).or_default() += record.counts;
            } else if record.counts[Column::InuseSpace].value != 0.0 {
                is_by_thread[record.site.stack as usize] = false;
            }
        }
        by_thread.retain(|&(stack, _), _| is_by_thread[stack as usize]);
        // jeprof adds the counts of an empty stack to the one before, so it gets a frame.
        let no_stack = [id(self.locations.len())];
        let stacks = || {
            let stacks = by_stack.iter().zip(0..).filter(|entry| !entry.0.is_zero());
            stacks.map(|(counts, at)| {
                let stack = Some(self.stacks.get(at)).filter(|stack| !stack.is_empty());
                (counts, stack.unwrap_or(&no_stack), at)
            })
        };
        let mut used = vec![false; self.locations.len() + 1];
        stacks()
            .flat_map(|entry| entry.1)
            .for_each(|&at| used[at as usize] = true);

        if self.info.is_unfinished {
            writeln!(out, "%warn {UNFINISHED}")?;
        }
        for gap in self.gaps().iter().filter(|gap| gap.note != UNFINISHED) {
            writeln!(out, "%warn {}", printable(&gap.to_line()))?;
        }
        let (view, column) = (self.info.view, self.info.default_column);
        if (view, column) != (View::Heap, Column::default()) {
            writeln!(out, "%warn {VIEW}{view}, column {}", column.name())?;
        }
        let program = self
            .mappings
            .first()
            .map(|main| main.file_name())
            .filter(|name| !name.is_empty());
        writeln!(
            out,
            "--- symbol\nbinary={}",
            printable(program.as_deref().unwrap_or("program"))
        )?;
        for at in (0..used.len()).filter(|&at| used[at]) {
            let names = self
                .locations
                .get(at)
                .map_or(NO_STACK.to_owned(), |location| {
                    self.frames_at(location)
                        .rev()
                        .map(|frame| jeprof_name(&frame.name()))
                        .collect::<Vec<_>>()
                        .join("--")
                });
            // jeprof looks a leaf up as it is, and a caller one byte lower.
            writeln!(
                out,
                "{:#018x} {names}\n{:#018x} {names}",
                address(at) - 1,
                address(at)
            )?;
        }
        // The values are estimates already, and a rate of 0 keeps jeprof from scaling them again.
        writeln!(out, "---\n--- heap\nheap_v2/0")?;
        counts_line(out, '*', &self.total())?;
        for (counts, stack, at) in stacks() {
            out.push('@');
            stack
                .iter()
                .try_for_each(|&at| write!(out, " {:#x}", address(at as usize)))?;
            out.push('\n');
            counts_line(out, '*', counts)?;
            for ((_, thread), counts) in by_thread.range((at, 0)..=(at, u64::MAX)) {
                counts_line(out, thread, counts)?;
            }
        }
        writeln!(out, "\nMAPPED_LIBRARIES:")
    }
}
