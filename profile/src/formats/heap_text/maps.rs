//! A dump's `MAPPED_LIBRARIES:` section, as each system writes it.

use hashbrown::HashMap;

use super::description::{self, Declarations, Description};
use super::lines::{Cursor, Lines, Skipped};
use crate::formats::put_main_first;
use crate::model::{Info, Mapping, Result};

/// Follows the path of a mapping whose place in its file is not known, so that no file matches it.
const NO_OFFSET: &[u8] = b" (offset unknown)";

/// One line of the section.
struct Range {
    mapping: Mapping,
    is_code: bool,
}

/// `START-LIMIT r-xp OFFSET 00:00 INODE PATH` from Linux, or `START-LIMIT: PATH` from macOS.
fn with_dash(start: u64, mut line: Cursor) -> Option<Range> {
    let limit = line.hex()?;
    if line.literal(b":").is_some() {
        let mapping = Mapping::new(start, limit, 0, line.0.trim_ascii(), &[]);
        let is_code = true;
        return Some(Range { mapping, is_code });
    }
    let (permissions, offset) = (line.word()?, line.hex()?);
    let (_major, (), _minor) = (line.hex()?, line.literal(b":")?, line.hex()?);
    let _inode = line.decimal()?;
    let mapping = Mapping::new(start, limit, offset, line.0.trim_ascii(), &[]);
    let is_code = permissions.contains(&b'x');
    Some(Range { mapping, is_code })
}

/// `0xSTART 0xLIMIT N N OBJECT r-x N N FLAGS COW NC vnode PATH NCH -1`, which has no offset.
fn freebsd(start: u64, mut line: Cursor) -> Option<Range> {
    let limit = line.hex()?;
    let mut words = [&[][..]; 10];
    for word in &mut words {
        *word = line.word()?;
    }
    let mut path = line.0.trim_ascii();
    // Older versions end with the path, and newer ones add who is charged for the memory.
    let parts: Vec<_> = path.rsplitn(3, |&byte| byte == b' ').collect();
    if let [_, b"CH" | b"NCH", rest] = parts[..] {
        path = rest;
    }
    let path = if words[9] == b"vnode" { path } else { &[] };
    let mapping = Mapping::new(start, limit, 0, path, &[]);
    let is_code = words[3].contains(&b'x');
    Some(Range { mapping, is_code })
}

/// Reads the section, and returns the mappings that hold code, with the main executable first.
pub fn read(
    mut lines: Lines,
    info: &mut Info,
    skipped: &mut Skipped,
) -> Result<(Vec<Mapping>, Declarations)> {
    let mut mappings = Vec::new();
    let mut description = Description::default();
    // Where each of FreeBSD's files begins.
    let mut bases = HashMap::new();
    while let Some(line) = lines.next() {
        if let Some(rest) = line.strip_prefix(description::PREFIX.as_bytes()) {
            (description.read(Cursor(rest), info))
                .ok_or_else(|| lines.expected("a whole line; was the dump truncated?", rest))?;
            continue;
        }
        let mut cursor = Cursor(line);
        let range = match cursor.hex() {
            Some(start) if cursor.0.starts_with(b"-") => with_dash(start, Cursor(&cursor.0[1..])),
            Some(start) if line.starts_with(b"0x") => {
                freebsd(start, cursor).map(|mut range| {
                    let mapping = &mut range.mapping;
                    let base = *bases.entry(mapping.path.clone()).or_insert(start);
                    // Linkers differ in how a later segment's address relates to its offset.
                    if base != start && !mapping.path.is_empty() {
                        mapping.file_offset = start.wrapping_sub(base);
                        mapping.path.extend(NO_OFFSET);
                    }
                    range
                })
            }
            _ => {
                skipped.add(&lines, line);
                continue;
            }
        };
        let range = range.ok_or_else(|| lines.expected("a line of /proc/self/maps", line))?;
        mappings.extend(range.is_code.then_some(range.mapping));
    }
    if description.is_cut() {
        return Err(lines.error(
            "the dump ends before its `jemalloc:end` line; it was truncated, or is still being \
             written",
        ));
    }
    put_main_first(&mut mappings);
    Ok(description.finish(mappings))
}
