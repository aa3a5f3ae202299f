//! Keeps apart the inlined functions that DWARF names without their path.
//!
//! With line tables only, `Cart::new` and `Order::new` are both just `new`, and nothing in the file
//! holds the rest. Such a function is named with its source file, as `new (shop/src/cart.rs)`, and
//! with a line too where one file has several.

use std::collections::BTreeMap;

/// An inlined function at one address, whose name may lack its path.
pub(super) struct Short<'a> {
    pub name: &'a str,
    pub file: &'a str,
    pub line: u32,
    /// Tells its entry in the DWARF from others.
    pub entry: u32,
    /// The position of its address, and its depth there.
    pub place: (usize, usize),
}

/// The end of a path, from the package's directory on if it has a `src`.
fn short_path(file: &str) -> &str {
    let end = file.rfind("/src/").unwrap_or(file.len());
    file[..end].rfind('/').map_or(file, |at| &file[at + 1..])
}

/// Calls `rename` for each frame whose name has to say more.
pub(super) fn qualify(mut frames: Vec<Short>, mut rename: impl FnMut(&Short, String)) {
    frames.sort_by_key(|frame| (frame.name, frame.file));
    for frames in frames.chunk_by(|a, b| a.name == b.name) {
        let in_one_file = frames[0].file == frames[frames.len() - 1].file;
        for frames in frames.chunk_by(|a, b| a.file == b.file) {
            let starts = first_lines(frames);
            let (name, file) = (frames[0].name, short_path(frames[0].file));
            // Most C++ functions that have no linker name are C's, whose short name is the full one.
            if in_one_file && starts.len() < 2 && !file.ends_with(".rs") {
                continue;
            }
            for frame in frames {
                let name = match starts.iter().rfind(|&&start| start <= frame.line) {
                    Some(line) if starts.len() > 1 => format!("{name} ({file}:{line})"),
                    _ => format!("{name} ({file})"),
                };
                rename(frame, name);
            }
        }
    }
}

/// The first line seen of each function, in order. Each unit has its own entry for a function, so
/// entries whose lines overlap are taken for one.
fn first_lines(frames: &[Short]) -> Vec<u32> {
    let mut spans = BTreeMap::new();
    for frame in frames.iter().filter(|frame| frame.line > 0) {
        let span = spans.entry(frame.entry).or_insert((frame.line, frame.line));
        *span = (span.0.min(frame.line), span.1.max(frame.line));
    }
    let mut spans: Vec<_> = spans.into_values().collect();
    spans.sort_unstable();
    let (mut starts, mut end) = (Vec::new(), 0);
    for (first, last) in spans {
        if first > end {
            starts.push(first);
        }
        end = end.max(last);
    }
    starts
}
