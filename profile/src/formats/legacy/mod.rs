//! Reads the text that pprof calls legacy: `heap profile:` from gperftools, tcmalloc and Go's
//! `?debug=1`, and Java's `--- heapz 1 ---`.
//!
//! Values are scaled and rounded as `go tool pprof` does it. Where only jeprof reads a header, they
//! are scaled as jeprof does it.

mod header;
mod maps;
mod names;
mod words;

use self::header::Header;
use self::names::NameTable;
use self::words::{JAVA, amount, amounts, contains, hex, lines, split_once, words};
use super::assumed_rate;
use crate::model::{
    Amount, Amounts, Builder, Column, Counts, Error, Gap, GapKind, Info, LabelsId, Position,
    Profile, Result,
};

/// Whether a line can come before the header: a warning, or part of jeprof's symbol table.
fn is_preamble(line: &[u8]) -> bool {
    let starts: [&[u8]; 4] = [b"%", b"---", b"0x", b"binary="];
    line != JAVA && starts.iter().any(|start| line.starts_with(start))
}

pub(super) fn is_legacy(text: &[u8]) -> bool {
    let header = lines(text).find(|(_, line)| !is_preamble(line));
    header.is_some_and(|(_, line)| line == JAVA || contains(line, "heap profile:"))
}

/// A sample's line: its amounts, and its addresses.
fn sample(line: &[u8], is_java: bool, addresses: &mut Vec<u64>) -> Option<Amounts> {
    let (counts, stack) = split_once(line, b'@')?;
    addresses.clear();
    for word in words(stack) {
        // Java's are the numbers of names. A builder takes them for return addresses.
        addresses.push(hex(word)?.wrapping_add(is_java.into()));
    }
    if !is_java {
        return amounts(counts);
    }
    let (alloc, inuse) = (Amount::default(), amount(&mut words(counts))?);
    Some(Amounts { alloc, inuse })
}

pub(super) fn parse(text: &[u8]) -> Result<Profile> {
    let mut lines = lines(text).peekable();
    let (mut info, mut names) = (Info::default(), NameTable::default());
    while let Some((_, line)) = lines.next_if(|(_, line)| is_preamble(line)) {
        match line.strip_prefix(b"%warn") {
            Some([]) => {}
            Some(warning) => (info.notes).push(String::from_utf8_lossy(warning).trim().to_owned()),
            None => names.add_from_symbol_table(line),
        }
    }
    let (number, line) = lines.next().unwrap_or_default();
    let header = Header::parse(line).ok_or_else(|| Error::Malformed {
        position: Position::Line(number),
        reason: "expected `heap profile: N: N [N: N] @ KIND`; was the file truncated?".to_owned(),
    })?;
    header.describe(&mut info);
    let error_rate = assumed_rate(&mut info);

    let mut builder = Builder::new(info);
    let (mut addresses, mut named) = (Vec::new(), Vec::new());
    let (mut live_bytes, mut skipped, mut first_skipped) = (0i64, 0, 0);
    while let Some((number, line)) = lines.next() {
        if let Some(raw) = sample(line, header.is_java, &mut addresses) {
            // Go follows a sample with its frames, less those of its own allocator.
            named.clear();
            while let Some((_, comment)) = lines.next_if(|(_, line)| line.starts_with(b"#\t")) {
                named.extend(names.add_from_go(comment));
            }
            let stack = if named.is_empty() { &addresses } else { &named };
            let stack = builder.stack(stack.iter().copied());
            let counts = Counts::inferred(header.estimates(raw), error_rate, header.is_go);
            builder.add(stack, LabelsId::default(), None, counts);
            live_bytes = live_bytes.saturating_add(raw.inuse.bytes as i64);
        } else if contains(line, "MAPPED_LIBRARIES:") || contains(line, "--- Memory map:") {
            for mapping in maps::parse(lines.by_ref().map(|(_, line)| line)) {
                builder.mapping(mapping);
            }
        } else if !(line.starts_with(b"#") || header.is_java && names.add_from_java(line)) {
            skipped += 1;
            first_skipped = if skipped == 1 { number } else { first_skipped };
        }
    }

    let mut profile = builder.finish();
    names.apply(&mut profile);
    let notes = &mut profile.info.notes;
    if skipped > 0 {
        notes.push(format!(
            "lines that are not samples were skipped: {skipped}, from line {first_skipped}"
        ));
    }
    if let Some(stated) = header.live_bytes.filter(|&stated| stated > live_bytes) {
        let note = format!(
            "the samples hold {live_bytes} of the header's {stated} bytes; was the file truncated?"
        );
        profile.info.add_gap(Gap::new(GapKind::CutShort, note));
    }
    if !header.has_cumulative {
        profile.info.mark_unrecorded(
            &Column::CUMULATIVE,
            "this kind of profile has live memory only; gperftools records both with HEAPPROFILE",
        );
    }
    Ok(profile)
}
