//! The names that a legacy profile carries: Go's comments, Java's table, or jeprof's.

use hashbrown::HashMap;

use super::words::{decimal, hex, split_once};
use crate::formats::symbol_section::SymbolSection;
use crate::model::{Function, Line, Profile};

#[derive(Clone, Copy, Default)]
struct SourceLine<'a> {
    function: &'a [u8],
    file: &'a [u8],
    line: u32,
}

#[derive(Default)]
pub(super) struct NameTable<'a> {
    /// By the address inside the call instruction.
    exact: HashMap<u64, SourceLine<'a>>,
    symbols: SymbolSection<'a>,
}

fn before_last(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = memchr::memrchr(separator, text)?;
    Some((&text[..at], &text[at + 1..]))
}

/// Splits `0xADDRESS rest`.
fn entry(line: &[u8]) -> Option<(u64, &[u8])> {
    let (address, rest) = split_once(line.strip_prefix(b"0x")?, b' ')?;
    Some((hex(address)?, rest.trim_ascii()))
}

impl<'a> SourceLine<'a> {
    /// `place` is `FILE:LINE` or `FILE`.
    fn new(function: &'a [u8], place: &'a [u8]) -> Self {
        let split = before_last(place, b':');
        let split = split.and_then(|(file, line)| Some((file, decimal::<i64>(line)?)));
        let (file, line) = split.unwrap_or((place, 0));
        Self {
            function: function.trim_ascii(),
            file,
            line: line.try_into().unwrap_or(0),
        }
    }
}

impl<'a> NameTable<'a> {
    pub fn add_from_symbol_table(&mut self, line: &'a [u8]) {
        self.symbols.0.extend(entry(line));
    }

    /// Reads `# 0xADDRESS function+0xOFFSET FILE:LINE`, between tabs. Gives the return address.
    pub fn add_from_go(&mut self, comment: &'a [u8]) -> Option<u64> {
        let fields = comment.split(|&byte| byte == b'\t').skip(1);
        let mut fields = fields.filter(|field| !field.is_empty());
        let address = hex(fields.next()?)?;
        if let Some((function, _offset)) = fields.next().and_then(|at| before_last(at, b'+')) {
            let name = SourceLine::new(function, fields.next().unwrap_or_default());
            self.exact.entry(address).or_insert(name);
        }
        Some(address.wrapping_add(1))
    }

    /// Reads `0xNUMBER function (FILE:LINE)`. Returns whether the line is that, or an attribute.
    pub fn add_from_java(&mut self, line: &'a [u8]) -> bool {
        let Some((number, text)) = entry(line) else {
            return line.contains(&b'=');
        };
        let split = text.strip_suffix(b")");
        let split = split.and_then(|text| before_last(text, b'('));
        let split = split.filter(|(function, _)| function.ends_with(b" "));
        let (function, place) = split.unwrap_or((text, b""));
        self.exact.insert(number, SourceLine::new(function, place));
        true
    }

    pub fn apply(&self, profile: &mut Profile) {
        self.symbols.apply(profile);
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        for location in profile.locations.edit() {
            if let Some(name) = self.exact.get(&location.address) {
                let function = Function::from_symbol(text(name.function), text(name.file));
                let (function, line) = (profile.functions.intern(function), name.line);
                location.lines = vec![Line { function, line }];
            }
        }
    }
}
