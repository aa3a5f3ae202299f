//! Reads jemalloc's `heap_v2` text, and jeprof's symbolized form of it.

use hashbrown::HashMap;

use super::input::assumed_rate;
use crate::model::{Function, Line};
use crate::{
    Builder, Column, Counts, Error, Info, LabelsId, Mapping, Position, Profile, Result, StackId,
    ThreadId,
};

/// `[objects, bytes]`, cumulative and then live.
type Pairs = [[f64; 2]; 2];

/// The lines that are not blank, trimmed.
struct Lines<'a> {
    rest: &'a [u8],
    number: usize,
}

impl<'a> Iterator for Lines<'a> {
    type Item = &'a [u8];
    fn next(&mut self) -> Option<&'a [u8]> {
        while !self.rest.is_empty() {
            let end = memchr::memchr(b'\n', self.rest).map_or(self.rest.len(), |at| at + 1);
            let (line, rest) = self.rest.split_at(end);
            self.rest = rest;
            self.number += 1;
            if !line.trim_ascii().is_empty() {
                return Some(line.trim_ascii());
            }
        }
        None
    }
}

impl Lines<'_> {
    fn error(&self, reason: impl Into<String>) -> Error {
        Error::Malformed {
            position: Position::Line(self.number.max(1)),
            reason: reason.into(),
        }
    }

    fn expected(&self, what: &str, line: &[u8]) -> Error {
        let start = String::from_utf8_lossy(&line[..line.len().min(60)]);
        self.error(format!("expected {what}, but found {start:?}"))
    }
}

/// The unread part of a line.
struct Cursor<'a>(&'a [u8]);

/// The value of each byte as a hex digit, or 255.
const DIGITS: [u8; 256] = {
    let mut digits = [u8::MAX; 256];
    let mut byte = 0;
    while byte < 256 {
        if let Some(digit) = (byte as u8 as char).to_digit(16) {
            digits[byte] = digit as u8;
        }
        byte += 1;
    }
    digits
};

impl<'a> Cursor<'a> {
    fn literal(&mut self, text: &[u8]) -> Option<()> {
        self.0 = self.0.trim_ascii_start().strip_prefix(text)?;
        Some(())
    }

    fn decimal(&mut self) -> Option<u64> {
        let text = self.0.trim_ascii_start();
        let (digits, rest) =
            text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
        self.0 = rest;
        std::str::from_utf8(digits).ok()?.parse().ok()
    }

    fn hex(&mut self) -> Option<u64> {
        let text = self.0.trim_ascii_start();
        let text = text.strip_prefix(b"0x").unwrap_or(text);
        let (mut value, mut len) = (0, 0);
        while let Some(digit @ ..16) = text.get(len).map(|&byte| DIGITS[usize::from(byte)]) {
            value = value << 4 | u64::from(digit);
            len += 1;
        }
        self.0 = &text[len..];
        (1..=16).contains(&len).then_some(value)
    }

    fn word(&mut self) -> Option<&'a [u8]> {
        let text = self.0.trim_ascii_start();
        let (word, rest) = text.split_at(
            text.iter()
                .take_while(|byte| !byte.is_ascii_whitespace())
                .count(),
        );
        self.0 = rest;
        (!word.is_empty()).then_some(word)
    }

    fn pair(&mut self) -> Option<[f64; 2]> {
        let objects = self.decimal()?;
        self.literal(b":")?;
        Some([objects as f64, self.decimal()? as f64])
    }

    /// `t*: 1: 2 [3: 4]`, or the same with a thread's number for the star.
    fn counts(&mut self) -> Option<(Option<u64>, Pairs)> {
        self.literal(b"t")?;
        let thread = if self.literal(b"*").is_some() {
            None
        } else {
            Some(self.decimal()?)
        };
        self.literal(b":")?;
        let live = self.pair()?;
        self.literal(b"[")?;
        let cumulative = self.pair()?;
        self.literal(b"]")?;
        Some((thread, [cumulative, live]))
    }

    /// A line of `/proc/self/maps`, and whether it holds code.
    fn mapping(&mut self) -> Option<(Mapping, bool)> {
        let start = self.hex()?;
        self.literal(b"-")?;
        let (limit, permissions, offset) = (self.hex()?, self.word()?, self.hex()?);
        let (_major, (), _minor, _inode) = (
            self.hex()?,
            self.literal(b":")?,
            self.hex()?,
            self.decimal()?,
        );
        Some((
            Mapping::new(start, limit, offset, self.0.trim_ascii(), &[]),
            permissions.contains(&b'x'),
        ))
    }
}

/// The lines of one stack.
struct Entry {
    stack: StackId,
    total: Option<Pairs>,
    threads: Vec<(ThreadId, Pairs)>,
}

/// jemalloc prints numbers that become estimates under this formula, applied once to each pair.
fn scale(pairs: Pairs, rate: u64) -> Pairs {
    pairs.map(|[objects, bytes]| {
        if rate == 0 || objects == 0.0 || bytes == 0.0 {
            return [objects, bytes];
        }
        let probability = -(-bytes / objects / rate as f64).exp_m1();
        [objects / probability, bytes / probability]
    })
}

impl Entry {
    /// The `t*` line decides the stack's total, as in jeprof. Threads share its live part in
    /// proportion; their own lines do not add up to it exactly, because each is rounded.
    fn add_to(self, builder: &mut Builder, error_rate: u64, lines: &Lines) -> Result<()> {
        let total = self.total.ok_or_else(|| {
            lines.error("the last stack has no `t*:` line; was the dump truncated?")
        })?;
        let mut rest = Counts::inferred(total, error_rate, false);
        let sum = |at: usize| {
            self.threads
                .iter()
                .map(|thread| thread.1[1][at])
                .sum::<f64>()
        };
        let sums = [sum(0), sum(1)];
        if sums.iter().all(|&sum| sum > 0.0) {
            for (thread, pairs) in &self.threads {
                let live = [0, 1].map(|at| total[1][at] * (pairs[1][at] / sums[at]));
                let counts = Counts::inferred([[0.0; 2], live], error_rate, false);
                builder.add(self.stack, LabelsId::default(), Some(*thread), counts);
            }
            rest = Counts::alloc(
                rest[Column::AllocObjects],
                rest[Column::AllocSpace],
                rest.alloc_samples,
            );
        }
        builder.add(self.stack, LabelsId::default(), None, rest);
        Ok(())
    }
}

pub(crate) fn parse(text: &[u8]) -> Result<Profile> {
    let mut lines = Lines {
        rest: text,
        number: 0,
    };
    let mut info = Info::default();
    let mut symbols = None;
    info.sample_rate = loop {
        let line = lines
            .next()
            .ok_or_else(|| lines.error("the text ends before a `heap_v2/` line"))?;
        let mut cursor = Cursor(line);
        if line == b"--- symbol" {
            symbols = Some(symbol_table(&mut lines)?);
        } else if cursor.literal(b"%warn").is_some() {
            info.notes
                .push(String::from_utf8_lossy(cursor.0.trim_ascii()).into_owned());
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
    let (rate, error_rate) = (info.sample_rate, assumed_rate(&mut info));
    let mut builder = Builder::new(info);
    let mut threads = HashMap::new();
    let mut entry: Option<Entry> = None;
    let mut addresses = Vec::new();
    let mut has_maps = false;
    while let Some(line) = lines.next() {
        let mut cursor = Cursor(line);
        if line == b"MAPPED_LIBRARIES:" {
            has_maps = true;
            break;
        } else if cursor.literal(b"@").is_some() {
            addresses.clear();
            while !cursor.0.is_empty() {
                let rest = cursor.0.trim_ascii_start();
                addresses.push(
                    cursor
                        .hex()
                        .ok_or_else(|| lines.expected("an address", rest))?,
                );
            }
            let next = Entry {
                stack: builder.stack(addresses.iter().copied()),
                total: None,
                threads: Vec::new(),
            };
            if let Some(done) = entry.replace(next) {
                done.add_to(&mut builder, error_rate, &lines)?;
            }
        } else {
            let counts = cursor
                .counts()
                .filter(|_| entry.is_none() || cursor.0.is_empty());
            let (thread, pairs) =
                counts.ok_or_else(|| lines.expected("`@ ADDRESSES` or `t*: N: N [N: N]`", line))?;
            let name = String::from_utf8_lossy(cursor.0.trim_ascii());
            let thread = thread.map(|id| {
                *threads
                    .entry(id)
                    .or_insert_with(|| builder.thread(id, &name))
            });
            match (&mut entry, thread) {
                (None, _) => {}
                (Some(entry), Some(thread)) => entry.threads.push((thread, scale(pairs, rate))),
                (
                    Some(Entry {
                        total: total @ None,
                        ..
                    }),
                    None,
                ) => *total = Some(scale(pairs, rate)),
                (Some(_), None) => {
                    return Err(
                        lines.error("this stack has a second `t*:` line; an `@` line is missing")
                    );
                }
            }
        }
    }
    if let Some(done) = entry {
        done.add_to(&mut builder, error_rate, &lines)?;
    }
    if !has_maps && symbols.is_none() {
        return Err(lines.error(
            "the dump ends before `MAPPED_LIBRARIES:`; it was truncated, or is still being written",
        ));
    }
    mappings(&mut lines)?
        .into_iter()
        .for_each(|mapping| builder.mapping(mapping));
    let mut profile = builder.finish();
    if let Some(symbols) = symbols {
        apply_symbols(&mut profile, &symbols);
    }
    Ok(profile)
}

/// The mappings that hold code, with the main executable first.
fn mappings(lines: &mut Lines) -> Result<Vec<Mapping>> {
    let mut mappings = Vec::new();
    while let Some(line) = lines.next() {
        let parsed = Cursor(line).mapping();
        let (mapping, is_code) =
            parsed.ok_or_else(|| lines.expected("a line of /proc/self/maps", line))?;
        if is_code {
            mappings.push(mapping);
        }
    }
    let is_program =
        |mapping: &Mapping| mapping.path.starts_with(b"/") && !mapping.file_name().contains(".so");
    if let Some(main) = mappings.iter().position(is_program) {
        mappings[..=main].rotate_right(1);
    }
    Ok(mappings)
}

fn symbol_table<'a>(lines: &mut Lines<'a>) -> Result<HashMap<u64, &'a [u8]>> {
    let mut symbols = HashMap::new();
    while let Some(line) = lines.next().filter(|line| !line.starts_with(b"---")) {
        if !line.starts_with(b"binary=") {
            let mut cursor = Cursor(line);
            let address = cursor.literal(b"0x").and_then(|()| cursor.hex());
            symbols.insert(
                address.ok_or_else(|| lines.expected("`0xADDRESS name`", line))?,
                cursor.0.trim_ascii(),
            );
        }
    }
    Ok(symbols)
}

/// The table lists callers one below their return address, as we do, and leaves as they are.
fn apply_symbols(profile: &mut Profile, symbols: &HashMap<u64, &[u8]>) {
    for location in profile.locations.edit() {
        let near = [
            location.address,
            location.address.wrapping_add(1),
            location.address.wrapping_sub(1),
        ];
        if let Some(names) = near.iter().find_map(|address| symbols.get(address)) {
            let line = |name: &str| {
                let function = profile
                    .functions
                    .intern(Function::from_symbol(name.to_owned(), String::new()));
                Line { function, line: 0 }
            };
            location.lines = String::from_utf8_lossy(names)
                .rsplit("--")
                .map(line)
                .collect();
        }
    }
}
