//! Reads jemalloc's `heap_v2` text, and jeprof's symbolized form of it.

pub mod description;
mod lines;
mod maps;

use hashbrown::HashMap;

use self::lines::{Cursor, Lines, Skipped};
use super::assumed_rate;
use super::symbol_section::SymbolSection;
use crate::model::view::ViewSpec;
use crate::model::{
    Amount, Amounts, Builder, Column, Counts, Gap, Info, LabelsId, Profile, Result, StackId,
    ThreadId,
};

const MAPS_HEADINGS: [&str; 2] = ["MAPPED_LIBRARIES:", "--- Memory map: ---"];

/// The lines of one stack.
struct Entry {
    stack: StackId,
    labels: LabelsId,
    total: Option<Amounts>,
    /// What is live of each thread's.
    threads: Vec<(ThreadId, Amount)>,
}

/// jemalloc prints numbers that become estimates under this formula, applied once to each amount.
fn scale(printed: Amounts, rate: u64) -> Amounts {
    printed.map(|amount @ Amount { objects, bytes }| {
        if rate == 0 || objects == 0.0 || bytes == 0.0 {
            return amount;
        }
        let probability = -(-bytes / objects / rate as f64).exp_m1();
        amount.map(|value| value / probability)
    })
}

impl Entry {
    /// The `t*` line decides the stack's total, as in jeprof. Threads share its live part in
    /// proportion; their own lines do not add up to it exactly, because each is rounded.
    fn add_to(self, builder: &mut Builder, error_rate: u64, lines: &Lines) -> Result<()> {
        let mut rest = self.total.ok_or_else(|| {
            lines.error("the last stack has no `t*:` line; was the dump truncated?")
        })?;
        let mut add = |thread, amounts| {
            let counts = Counts::inferred(amounts, error_rate, false);
            builder.add(self.stack, self.labels, thread, counts);
        };
        let mut sum = Amount::default();
        self.threads.iter().for_each(|&(_, live)| sum += live);
        if sum.objects > 0.0 && sum.bytes > 0.0 {
            let total = std::mem::take(&mut rest.inuse);
            for &(thread, live) in &self.threads {
                let mut share = Amounts::default();
                share.inuse.objects = total.objects * (live.objects / sum.objects);
                share.inuse.bytes = total.bytes * (live.bytes / sum.bytes);
                add(Some(thread), share);
            }
        }
        add(None, rest);
        Ok(())
    }
}

/// The `t*` line of the header, beside the sum of those of the stacks.
#[derive(Default)]
struct Balance {
    header: Option<Amounts>,
    printed: Amounts,
    scaled: Amounts,
}

impl Balance {
    fn add(&mut self, printed: Amounts, scaled: Amounts) {
        for (sum, amounts) in [(&mut self.printed, printed), (&mut self.scaled, scaled)] {
            sum.alloc += amounts.alloc;
            sum.inuse += amounts.inuse;
        }
    }

    /// A note for a dump with no maps. jemalloc writes those where it has no `/proc`, so only the
    /// header can tell one from a dump that was cut.
    fn note_without_maps(&self, rate: u64, lines: &Lines) -> Result<String> {
        // Before jemalloc 5.3 the printed numbers add up. Since then the estimates do, roughly.
        let share = self.header.map_or(0.0, |header| {
            let (all, found) = (scale(header, rate), self.scaled);
            let share = |found: Amount, all: Amount| (found.bytes + 1.0) / (all.bytes + 1.0);
            match self.printed == header {
                true => 1.0,
                false => share(found.alloc, all.alloc).min(share(found.inuse, all.inuse)),
            }
        });
        if share < 0.9 {
            return Err(lines.error(
                "the dump has neither `MAPPED_LIBRARIES:` nor all the stacks that its header \
                 counts; it was truncated, or is still being written",
            ));
        }
        let mut note = "the dump has no `MAPPED_LIBRARIES:`, so its frames are only addresses; \
                        jemalloc reads those from /proc"
            .to_owned();
        if share < 1.0 - 1e-6 {
            let missing = 100.0 * (1.0 - share);
            note += &format!(". It may be truncated: its stacks lack {missing:.4}% of its total");
        }
        Ok(note)
    }
}

/// Whether a line claims to be `t*: ...` or `t7: ...`.
fn is_counts(line: &[u8]) -> bool {
    matches!(line, [b't'] | [b't', b'*' | b'0'..=b'9', ..])
}

pub(crate) fn parse(text: &[u8]) -> Result<Profile> {
    let mut lines = Lines::new(text);
    let mut info = Info::default();
    let mut symbols = None;
    info.sample_rate = loop {
        let line = lines
            .next()
            .ok_or_else(|| lines.error("the text ends before a `heap_v2/` line"))?;
        let mut cursor = Cursor(line);
        if line == b"--- symbol" {
            symbols = Some(symbol_section(&mut lines)?);
        } else if cursor.literal(b"%warn").is_some() {
            let note = String::from_utf8_lossy(cursor.0.trim_ascii());
            if note == crate::model::UNFINISHED {
                info.mark_unfinished();
                continue;
            } else if let Some(gap) = Gap::from_line(&note) {
                info.read_gap(gap);
                continue;
            }
            let named = note
                .strip_prefix(super::jeprof::VIEW)
                .and_then(|it| it.split_once(", column "));
            match named.and_then(|(view, column)| {
                Some((ViewSpec::named(view)?.view, Column::from_name(column)?))
            }) {
                Some(named) => (info.view, info.default_column) = named,
                None => info.notes.push(note.into_owned()),
            }
        } else if line != b"--- heap" && !line.starts_with(b"%") {
            let rate = cursor
                .literal(b"heap_v2/")
                .and_then(|()| cursor.decimal())
                .filter(|_| cursor.0.is_empty());
            break rate.ok_or_else(|| {
                lines.expected(
                    "pprof, or a jemalloc dump that starts with `heap_v2/RATE`",
                    line,
                )
            })?;
        }
    };
    let rate = info.sample_rate;
    // The maps come last, but say which of a stack's addresses are labels.
    let mut skipped = Skipped::default();
    let maps = MAPS_HEADINGS.iter().find_map(|text| lines.split_off(text));
    let has_maps = maps.is_some();
    let (mappings, mut names) = match maps {
        Some(maps) => maps::read(maps, &mut info, &mut skipped)?,
        None => Default::default(),
    };
    // A description tells the rate of values that have been scaled already.
    let error_rate = assumed_rate(&mut info);
    let mut builder = Builder::new(info);
    (mappings.into_iter()).for_each(|mapping| builder.mapping(mapping));
    names.declare(&mut builder);

    let mut threads = HashMap::new();
    let mut entry: Option<Entry> = None;
    let mut addresses = Vec::new();
    let mut balance = Balance::default();
    while let Some(line) = lines.next() {
        let mut cursor = Cursor(line);
        if cursor.literal(b"@").is_some() {
            addresses.clear();
            while !cursor.0.is_empty() {
                let rest = cursor.0.trim_ascii_start();
                addresses.push(
                    cursor
                        .hex()
                        .ok_or_else(|| lines.expected("an address", rest))?,
                );
            }
            let labels = names.take_labels(&mut addresses, &mut builder);
            let next = Entry {
                stack: builder.stack(addresses.iter().copied()),
                labels: labels.map_err(|reason| lines.error(reason))?,
                total: None,
                threads: Vec::new(),
            };
            if let Some(done) = entry.replace(next) {
                done.add_to(&mut builder, error_rate, &lines)?;
            }
        } else if is_counts(line) {
            let (thread, printed) =
                (cursor.counts()).ok_or_else(|| lines.expected("`t*: N: N [N: N]`", line))?;
            if entry.is_some() && !cursor.0.is_empty() {
                skipped.add(&lines, line);
                continue;
            }
            let name = String::from_utf8_lossy(cursor.0.trim_ascii());
            let thread = thread.map(|id| {
                *threads
                    .entry(id)
                    .or_insert_with(|| builder.thread(id, &name))
            });
            let scaled = scale(printed, rate);
            match (&mut entry, thread) {
                (None, None) => balance.header = Some(printed),
                (None, Some(_)) => {}
                (Some(entry), Some(thread)) => entry.threads.push((thread, scaled.inuse)),
                (Some(entry), None) if entry.total.is_none() => {
                    entry.total = Some(scaled);
                    balance.add(printed, scaled);
                }
                (Some(_), None) => {
                    return Err(
                        lines.error("this stack has a second `t*:` line; an `@` line is missing")
                    );
                }
            }
        } else if line.starts_with(b"heap_v2/") {
            return Err(lines.error("a second dump starts here; give each a file of its own"));
        } else if !has_maps && MAPS_HEADINGS[0].as_bytes().starts_with(line) {
            return Err(lines.error("the dump was truncated here, or is still being written"));
        } else {
            skipped.add(&lines, line);
        }
    }
    if let Some(done) = entry {
        done.add_to(&mut builder, error_rate, &lines)?;
    }
    let mut profile = builder.finish();
    profile.info.notes.extend(skipped.note());
    if let Some(symbols) = symbols {
        symbols.apply(&mut profile);
    } else if !has_maps {
        let note = balance.note_without_maps(rate, &lines)?;
        profile.info.notes.push(note);
    }
    Ok(profile)
}

fn symbol_section<'a>(lines: &mut Lines<'a>) -> Result<SymbolSection<'a>> {
    let mut symbols = SymbolSection::default();
    while let Some(line) = lines.next().filter(|line| !line.starts_with(b"---")) {
        if !line.starts_with(b"binary=") {
            let mut cursor = Cursor(line);
            let address = cursor.literal(b"0x").and_then(|()| cursor.hex());
            symbols.0.insert(
                address.ok_or_else(|| lines.expected("`0xADDRESS name`", line))?,
                cursor.0.trim_ascii(),
            );
        }
    }
    Ok(symbols)
}
