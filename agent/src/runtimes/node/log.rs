//! Reads V8's log for the functions that it has inlined. The rest, as scripts' text, is dropped.
//!
//! ```text
//! code-creation,JS,KIND,TIME,START,SIZE,NAME FILE:LINE:COLUMN,FUNCTION,TIER
//! code-source-info,START,SCRIPT,FROM,TO,C0O128C80O40I0,F0O143,S0x2597
//! ```
//!
//! `C80O40I0` says that the code from offset 80 on is of inlining 0. The next field has an `F` for
//! each inlining, with the index of its function, and with an `I` if it is inside another. The last
//! has the functions, by the addresses that their own `code-creation` has given.

use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;

/// Longer lines are dropped.
const LONGEST_LINE: usize = 1 << 20;
/// Beyond this many functions, new ones count as their callers where they are inlined.
const MOST_FUNCTIONS: usize = 1 << 17;

/// So does one with a longer name and file. A `data:` URL has its whole script, for each function.
const LONGEST_NAME: usize = 2 << 10;

/// One call that has been inlined.
pub struct Inlining {
    /// The function's symbol, as a perf map has it.
    symbol: Option<Arc<str>>,
    parent: Option<usize>,
}

/// A piece of optimised code.
pub struct Code {
    pub addresses: Range<usize>,
    /// The offsets at which the innermost inlining changes, in order.
    changes: Box<[(u32, Option<u32>)]>,
    inlinings: Box<[Inlining]>,
}

impl Code {
    /// The inlined functions that make the call which returns to `address`, the innermost first.
    pub fn symbols(&self, address: usize) -> impl Iterator<Item = &str> {
        let offset = address.wrapping_sub(self.addresses.start);
        let before = self.changes.partition_point(|it| (it.0 as usize) < offset);
        let innermost = self.changes[..before].last().and_then(|it| it.1);
        let first = innermost.and_then(|at| self.inlinings.get(at as usize));
        std::iter::successors(first, |it| self.inlinings.get(it.parent?))
            .take(self.inlinings.len())
            .filter_map(|it| it.symbol.as_deref())
    }
}

pub enum Event {
    /// Whatever code was at these addresses is gone.
    Replaced(Range<usize>),
    Inlined(Code),
}

/// The log of one isolate.
#[derive(Default)]
pub struct Log {
    /// The start of a line whose end is still to come.
    line: Vec<u8>,
    is_dropping: bool,
    functions: HashMap<usize, Arc<str>>,
    /// The latest code, and its function.
    latest: Option<(Range<usize>, Option<Arc<str>>)>,
}

fn address(field: &str) -> Option<usize> {
    usize::from_str_radix(field.strip_prefix("0x")?, 16).ok()
}

/// The number before the `O` of an entry such as `80O40I0`, and the one after its `I`.
fn entry(text: &str) -> (Option<u32>, Option<u32>) {
    let inlining = text.split_once('I').and_then(|it| it.1.parse().ok());
    let first = text.split_once('O').and_then(|it| it.0.parse().ok());
    (first, inlining)
}

/// Undoes the log's escapes. A `\x` is a byte of UTF-8 in a function's name, and Latin-1 in a file's.
fn unescape(mut text: &str) -> String {
    fn run<'a>(text: &mut &'a str, escape: &'a str, digits: usize) -> Vec<u16> {
        let next = || {
            let (number, rest) = text.strip_prefix(escape)?.split_at_checked(digits)?;
            let number = u16::from_str_radix(number, 16).ok()?;
            *text = rest;
            Some(number)
        };
        std::iter::from_fn(next).collect()
    }
    let mut out = String::with_capacity(text.len());
    while let Some(at) = text.find('\\') {
        out += &text[..at];
        text = &text[at..];
        let (narrow, wide) = (run(&mut text, "\\x", 2), run(&mut text, "\\u", 4));
        let bytes = narrow.iter().map(|&unit| unit as u8).collect();
        out += &String::from_utf8(bytes).unwrap_or_else(|_| String::from_utf16_lossy(&narrow));
        out += &String::from_utf16_lossy(&wide);
        if narrow.is_empty() && wide.is_empty() {
            // A perf map's entry ends at a new line.
            if text.starts_with("\\n") {
                return out;
            }
            out.push('\\');
            text = text.get(2..).unwrap_or_default();
        }
    }
    out + text
}

impl Log {
    /// Takes the next bytes, which may begin and end anywhere.
    pub fn read(&mut self, bytes: &[u8], mut each: impl FnMut(Event)) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.is_dropping |= self.line.starts_with(b"script-source")
                || self.line.len() + piece.len() > LONGEST_LINE;
            if !self.is_dropping {
                self.line.extend_from_slice(piece);
            }
            if piece.ends_with(b"\n") {
                let mut line = std::mem::take(&mut self.line);
                let text = str::from_utf8(&line).ok().filter(|_| !self.is_dropping);
                (text.and_then(|text| self.event(text.trim_end()))).map(&mut each);
                line.clear();
                (self.line, self.is_dropping) = (line, false);
            }
        }
    }

    fn event(&mut self, line: &str) -> Option<Event> {
        let mut fields = line.split(',');
        match fields.next()? {
            "code-creation" => {
                let start = address(fields.nth(3)?)?;
                let code = start..start.checked_add(fields.next()?.parse().ok()?)?;
                let (name, function) = (fields.next()?, fields.next().and_then(address));
                let symbol = function.and_then(|function| self.name(function, name));
                self.latest = Some((code.clone(), symbol));
                Some(Event::Replaced(code))
            }
            "code-source-info" => {
                let start = address(fields.next()?)?;
                self.inlined(start, fields.nth(3)?, fields.next()?, fields.next()?)
            }
            "sfi-move" => {
                let (from, to) = (address(fields.next()?)?, address(fields.next()?)?);
                match self.functions.remove(&from) {
                    Some(symbol) => self.functions.insert(to, symbol),
                    None => self.functions.remove(&to),
                };
                None
            }
            // Machine code stays where it is while there is a perf map, so `code-move` is of bytecode.
            _ => None,
        }
    }

    fn name(&mut self, function: usize, name: &str) -> Option<Arc<str>> {
        if name.len() > LONGEST_NAME {
            self.functions.remove(&function);
            return None;
        }
        let symbol: Arc<str> = format!("JS:~{}", unescape(name)).into();
        if self.functions.len() < MOST_FUNCTIONS || self.functions.contains_key(&function) {
            self.functions.insert(function, symbol.clone());
        }
        Some(symbol)
    }

    fn inlined(
        &mut self,
        start: usize,
        positions: &str,
        calls: &str,
        functions: &str,
    ) -> Option<Event> {
        let (addresses, own) = self.latest.take()?;
        if addresses.start != start || calls.is_empty() {
            return None;
        }
        let functions: Vec<_> = functions.split('S').skip(1).map(address).collect();
        let inlinings = calls
            .split('F')
            .skip(1)
            .map(entry)
            .map(|(index, parent)| Inlining {
                // With no index, the function has been inlined into itself.
                symbol: index.map_or(own.clone(), |index| {
                    (self.functions.get(&(*functions.get(index as usize)?)?)).cloned()
                }),
                parent: parent.map(|parent| parent as usize),
            });
        let changes = positions.split('C').skip(1).map(entry);
        let mut changes: Vec<_> = changes
            .map(|it| Some((it.0?, it.1)))
            .collect::<Option<_>>()?;
        changes.dedup_by_key(|change| change.1);
        Some(Event::Inlined(Code {
            addresses,
            changes: changes.into(),
            inlinings: inlinings.collect(),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOG: &str = r"code-creation,JS,10,1,0x100,8,gr\xc3\xb6\xc3\x9fe /d\xe4\x2C\u4e16\\.js:2:14,0xa0,~
code-creation,JS,10,2,0x200,8,gone /a.js:3:1,0xb0,~
code-creation,JS,10,2,0x200,8,middle /a.js:4:13,0xc0,~
script-source,75,/a.js,code-creation\x2C secret
sfi-move,0xc0,0xd0
sfi-move,0xe0,0xb0
code-creation,JS,13,3,0x1000,512,outer /a.js:5:10,0xf0,o*
code-source-info,0x1000,75,1,2,C0O1C16O2I0C32O3I1C40O4I1C48O5C64O6I2C80O7I3,F0O1F1O2I0FO3F2O4I2,S0xd0S0xa0S0xb0
";

    #[test]
    fn each_return_address_has_its_functions_however_the_log_is_cut() {
        let (middle, outer) = ("JS:~middle /a.js:4:13", "JS:~outer /a.js:5:10");
        for len in 1..LOG.len() {
            let (mut log, mut found) = (Log::default(), Vec::new());
            for piece in LOG.as_bytes().chunks(len) {
                log.read(piece, |event| found.push(event));
            }
            let [.., Event::Replaced(replaced), Event::Inlined(code)] = &found[..] else {
                panic!("no code");
            };
            assert_eq!((replaced, &code.addresses), (&(0x1000..0x1200), replaced));
            for (offset, expected) in [
                (16, &[][..]),
                (17, &[middle]),
                (48, &["JS:~größe /dä,世\\.js:2:14", middle]),
                (49, &[]),
                (70, &[outer]),
                (90, &[outer]),
            ] {
                assert_eq!(code.symbols(0x1000 + offset).collect::<Vec<_>>(), expected);
            }
        }
    }

    #[test]
    fn a_script_in_a_url_is_not_kept() {
        let (mut log, url) = (Log::default(), "QUJD".repeat(LONGEST_NAME));
        log.read(LOG.as_bytes(), drop);
        let line = format!("code-creation,JS,10,4,0x300,8,f data:{url}:1:1,0xa0,~\n");
        assert!(log.functions.contains_key(&0xa0));
        log.read(line.as_bytes(), drop);
        assert!(!log.functions.contains_key(&0xa0));
    }

    #[test]
    fn a_damaged_log_is_read_to_its_end() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let mut bytes = LOG.as_bytes().to_vec();
            for _ in 0..4 {
                bytes[random.usize(..LOG.len())] = LOG.as_bytes()[random.usize(..LOG.len())];
            }
            Log::default().read(&bytes, |event| {
                if let Event::Inlined(code) = event {
                    assert!((0x1000..0x1080).all(|at| code.symbols(at).count() < 9));
                }
            });
        }
    }
}
