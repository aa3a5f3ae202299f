//! `/tmp/perf-PID.map`, in which a JIT names its code: a start, a size and a symbol on each line.

use std::io::{self, BufRead, Read};
use std::ops::Range;

use crate::model::Profile;

/// No symbol is this long, and a file that is no perf map must not fill memory.
const LONGEST_LINE: u64 = 1 << 16;

/// What V8 puts before a function's name, and before that of a piece of its own machinery.
const V8_FUNCTIONS: [&str; 6] = [
    "JS",
    "LazyCompile",
    "Function",
    "InterpretedFunction",
    "Eval",
    "Script",
];
const MACHINERY: [&str; 5] = ["Builtin", "BytecodeHandler", "Stub", "Handler", "py"];

/// Stands for the name of a script that is named by its own text.
const INLINE_SCRIPT: &str = "[inline script]";

/// A function, its file and its line.
pub type Symbol<'a> = (&'a str, &'a str, u32);

/// Where a process has its map.
pub fn path(pid: u32) -> String {
    format!("/tmp/perf-{pid}.map")
}

/// Gives `each` the entry on each whole line, and returns how many bytes those lines had.
pub fn read(mut map: impl BufRead, mut each: impl FnMut(Range<u64>, &str)) -> io::Result<u64> {
    let (mut line, mut taken) = (Vec::new(), 0);
    loop {
        line.clear();
        let len = (&mut map).take(LONGEST_LINE).read_until(b'\n', &mut line)? as u64;
        if !line.ends_with(b"\n") && len < LONGEST_LINE {
            return Ok(taken);
        }
        taken += len;
        if let Some((code, symbol)) = entry(&String::from_utf8_lossy(&line)) {
            each(code, symbol);
        }
    }
}

fn entry(line: &str) -> Option<(Range<u64>, &str)> {
    let number = |word: &str| u64::from_str_radix(word.trim_start_matches("0x"), 16).ok();
    let (start, rest) = line.trim().split_once(' ')?;
    let (size, symbol) = rest.trim_start().split_once(' ')?;
    let start = number(start)?;
    let code = start..start.checked_add(number(size)?)?;
    (!code.is_empty()).then_some((code, symbol.trim_start()))
}

/// Where a `data:` URL begins in a symbol. A C++ name such as `data::get` is none.
fn data_url(symbol: &str) -> Option<usize> {
    symbol.match_indices(':').find_map(|(colon, _)| {
        let (before, scheme) = symbol[..colon].split_at_checked(colon.checked_sub(4)?)?;
        let is_word = !before.ends_with(|c: char| c.is_alphanumeric() || "_/.-".contains(c));
        let rest = &symbol[colon + 1..];
        let has_text = !rest.starts_with([':', ' ']) && rest.contains([',', '/']);
        (scheme.eq_ignore_ascii_case("data") && is_word && has_text).then_some(before.len())
    })
}

/// Whether a script's name is the script itself. `profx_names.c` has the same rule for named frames.
fn is_script_text(file: &str) -> bool {
    let is_path = file.starts_with('/') || file.starts_with("file://");
    let code = ["\"", "('", ";", "{", " = "];
    !is_path && (data_url(file).is_some() || code.iter().any(|it| file.contains(it)))
}

/// The frame of one of V8's functions, from `NAME FILE:LINE:COLUMN`.
fn v8_function(text: &str) -> Symbol<'_> {
    let located = || {
        let mut ends = text.rsplitn(3, ':');
        let (column, line) = (ends.next()?.parse().ok()?, ends.next()?.parse().ok()?);
        Some((ends.next()?, line, column))
    };
    let (rest, line, column): (_, u32, u32) = located().unwrap_or((text, 0, 0));
    let (first_word, after) = rest.split_once(' ').unwrap_or((rest, ""));
    // V8 cuts a long name short, and a name of several lines ends its entry early. Either is text.
    let (name, file) = if is_script_text(after) || line == 0 && !after.is_empty() {
        (first_word, INLINE_SCRIPT)
    } else {
        // Names and paths can both have spaces.
        let starts = [" /", " file://", " node:"].map(|start| rest.find(start));
        let start = starts.into_iter().flatten().min().or(rest.rfind(' '));
        start.map_or((rest, ""), |at| (&rest[..at], &rest[at + 1..]))
    };
    let name = match name {
        "" if (line, column) == (1, 1) => "<module>",
        "" => "<anonymous>",
        _ => name,
    };
    (name, file.trim_start_matches("file://"), line)
}

/// The frame that a symbol stands for. A JIT's own trampolines have none. The text of a script or
/// of a regular expression may hold secrets, and is left out.
///
/// V8's `JS:*load /srv/app.js:12:5` gives the line on which the function begins. The sign before
/// the name says which compiler made the code, with an `o` before it if a running loop moves into it.
pub fn frame(symbol: &str) -> Option<Symbol<'_>> {
    let (kind, rest) = symbol.split_once(':').unwrap_or_default();
    if MACHINERY.contains(&kind) && (kind == "py") == rest.starts_with(':') {
        return None;
    }
    let is_v8 = !rest.starts_with(':');
    if is_v8 && V8_FUNCTIONS.contains(&kind) {
        let tiers = ['~', '^', '+', '*', '\'', '?'];
        let in_loop = rest
            .strip_prefix('o')
            .filter(|it| it.starts_with(['+', '*']));
        let rest = in_loop.unwrap_or(rest);
        return Some(v8_function(rest.trim_start_matches(tiers)));
    }
    if is_v8 && (kind == "RegExp" || kind.starts_with("RegExp.") && kind.ends_with(" src")) {
        return Some(("RegExp", "", 0));
    }
    let before_url = data_url(symbol).map(|at| symbol[..at].trim_end_matches([' ', '(', '@']));
    Some(match before_url {
        None => (symbol, "", 0),
        Some("") => (INLINE_SCRIPT, INLINE_SCRIPT, 0),
        Some(function) => (function, INLINE_SCRIPT, 0),
    })
}

/// Whether the profile has addresses that lie in no file.
pub fn is_wanted(profile: &Profile) -> bool {
    (profile.locations.iter())
        .any(|location| location.mapping.is_none() && location.lines.is_empty())
}

/// Names those addresses from a whole map. A map has no times, so an address at which there have
/// been several functions stays unnamed.
pub fn name(profile: &mut Profile, map: impl BufRead) -> io::Result<()> {
    enum Found {
        Nothing,
        One(String),
        Several,
    }
    let unnamed = (profile.locations.iter().zip(0u32..))
        .filter(|(location, _)| location.mapping.is_none() && location.lines.is_empty());
    let mut wanted: Vec<_> = unnamed
        .map(|(it, at)| (it.address, at, Found::Nothing))
        .collect();
    wanted.sort_unstable_by_key(|wanted| wanted.0);
    read(map, |code, symbol| {
        let first = wanted.partition_point(|wanted| wanted.0 < code.start);
        for (_, _, found) in wanted[first..].iter_mut().take_while(|it| it.0 < code.end) {
            match found {
                Found::Nothing => *found = Found::One(symbol.to_owned()),
                Found::One(known) if frame(known) == frame(symbol) => {}
                _ => *found = Found::Several,
            }
        }
    })?;
    let mut names = hashbrown::HashMap::new();
    for (_, at, found) in &wanted {
        if let Found::One(symbol) = found {
            let (function, file, line) = frame(symbol).unwrap_or((symbol, "", 0));
            names.insert(*at, profile.named_location(function, file, line));
        }
    }
    profile.shorten_stacks(|stack, out| {
        out.extend(stack.iter().map(|at| names.get(at).unwrap_or(at)))
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbols_give_frames() {
        for (symbol, expected) in [
            (
                "JS:*load /srv/my app/a.js:12:5",
                Some(("load", "/srv/my app/a.js", 12)),
            ),
            (
                "JS:^get size file:///a.mjs:1:2",
                Some(("get size", "/a.mjs", 1)),
            ),
            (
                "LazyCompile:~ node:fs:7:1",
                Some(("<anonymous>", "node:fs", 7)),
            ),
            ("JS:o+load /a.js:2:5", Some(("load", "/a.js", 2))),
            ("JS:o*'open /a.js:2:5", Some(("open", "/a.js", 2))),
            ("JS:o* /a.js:2:5", Some(("<anonymous>", "/a.js", 2))),
            ("JS:open /a.js:2:5", Some(("open", "/a.js", 2))),
            ("Eval:~ [eval]:1:1", Some(("<module>", "[eval]", 1))),
            (
                "wasm[0]::function[3]",
                Some(("wasm[0]::function[3]", "", 0)),
            ),
            ("Handler::run", Some(("Handler::run", "", 0))),
            ("Script::run(a, b)", Some(("Script::run(a, b)", "", 0))),
            ("data::get<a, b>", Some(("data::get<a, b>", "", 0))),
            ("JS:~data /a;b.js:3:1", Some(("data", "/a;b.js", 3))),
            ("Builtin:JSEntry", None),
        ] {
            assert_eq!(frame(symbol), expected, "{symbol}");
        }
    }

    #[test]
    fn a_scripts_text_is_in_no_frame() {
        for (symbol, function, line) in [
            ("JS:~f data:text/javascript,k = 1 / secret:2:5", "f", 2),
            (
                "Eval:~ DATA:text/javascript;base64,secret:1:1",
                "<module>",
                1,
            ),
            ("JS:*get size data:,secret:1:9", "get", 1),
            ("JS:~f data:text/javascript,cut short secr", "f", 0),
            ("JS:~f the first line of a secret", "f", 0),
            ("JS:~f login('secret') // now:1:3", "f", 1),
            (
                "Baseline: f (data:text/javascript,secret)",
                "Baseline: f",
                0,
            ),
            ("data:,secret", INLINE_SCRIPT, 0),
        ] {
            assert_eq!(frame(symbol), Some((function, INLINE_SCRIPT, line)));
        }
        for symbol in ["RegExp:secret", "RegExp.> src: 'secret' flags: ''"] {
            assert_eq!(frame(symbol), Some(("RegExp", "", 0)));
        }
    }

    #[test]
    fn a_map_that_is_read_in_pieces_gives_each_entry_once() {
        let mut random = fastrand::Rng::with_seed(1);
        let parts = ["JS:", "*", " ", "/é", ":1", "\u{1b}", "file://", "x"];
        for _ in 0..200 {
            let (mut text, mut written) = (String::new(), Vec::new());
            for _ in 0..20 {
                let (start, size) = (random.u64(..1 << 48), random.u64(1..9999));
                let middle = (0..random.usize(..9)).map(|_| parts[random.usize(..parts.len())]);
                let symbol = format!("JS:{}:2", middle.collect::<String>());
                text += &match random.bool() {
                    true => format!("{start:x} {size:x} {symbol}\nnot an entry\n"),
                    false => format!("{start:#018x} {size:#x} {symbol}\r\n"),
                };
                assert!(frame(&symbol).is_some());
                written.push((start..start + size, symbol));
            }
            let (mut found, mut at) = (Vec::new(), 0);
            for end in [random.usize(..text.len()), text.len()] {
                let each = |code, symbol: &str| found.push((code, symbol.to_owned()));
                at += read(&text.as_bytes()[at..end], each).unwrap() as usize;
            }
            assert_eq!(found, written);
        }
    }
}
