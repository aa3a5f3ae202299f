//! The list of mapped files that ends a legacy profile.

use super::words::{hex, split_once, words};
use crate::formats::put_main_first;
use crate::model::Mapping;

/// A longer `build=` is no directory, and would be copied into every path.
const LONGEST_BUILD: usize = 256;

/// The mappings that hold code, with the main executable first. Other lines are skipped.
pub(super) fn parse<'a>(lines: impl Iterator<Item = &'a [u8]>) -> Vec<Mapping> {
    let (mut mappings, mut build) = (Vec::new(), None);
    for line in lines {
        if let Some(directory) = line.strip_prefix(b"build=") {
            build = Some(directory).filter(|directory| directory.len() <= LONGEST_BUILD);
        } else if let Some(mut mapping) = mapping(line) {
            if let Some((build, rest)) = build.zip(mapping.path.strip_prefix(b"$build")) {
                mapping.path = [build, rest].concat();
            }
            mappings.push(mapping);
        }
    }
    put_main_first(&mut mappings);
    mappings
}

/// Takes the first word off `rest`.
fn word<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let word = words(rest).next().unwrap_or_default();
    *rest = rest[word.len()..].trim_ascii_start();
    word
}

/// A line of `/proc/self/maps`, or the brief `START-LIMIT: PATH (@OFFSET) BUILD_ID`.
fn mapping(mut rest: &[u8]) -> Option<Mapping> {
    let range = word(&mut rest);
    let (start, limit) = split_once(range.strip_suffix(b":").unwrap_or(range), b'-')?;
    let mut mapping = Mapping::new(hex(start)?, hex(limit)?, 0, b"", &[]);
    let mut next = word(&mut rest);
    if !next.is_empty() && next.iter().all(|byte| b"-rwxps".contains(byte)) {
        if !next.contains(&b'x') {
            return None;
        }
        next = word(&mut rest);
        if let Some(offset) = hex(next) {
            let (_device, _inode) = (word(&mut rest), word(&mut rest));
            (mapping.file_offset, mapping.path) = (offset, rest.to_vec());
            return Some(mapping);
        }
    }
    mapping.path = next.to_vec();
    for word in words(rest) {
        match word {
            [b'(', b'@', offset @ .., b')'] => mapping.file_offset = hex(offset)?,
            id if id.iter().all(u8::is_ascii_hexdigit) => {
                mapping.build_id = String::from_utf8_lossy(id).to_ascii_lowercase();
            }
            _ => {}
        }
    }
    Some(mapping)
}
