//! Takes a dump's text apart into lines, and those into words and numbers.

use crate::model::{Amount, Amounts, Error, Position};

/// The lines of part of a text that are not blank, trimmed.
pub struct Lines<'a> {
    /// From the start of the whole text to the end of the part.
    text: &'a [u8],
    /// How much of that has been read.
    done: usize,
}

impl<'a> Iterator for Lines<'a> {
    type Item = &'a [u8];
    fn next(&mut self) -> Option<&'a [u8]> {
        while self.done < self.text.len() {
            let rest = &self.text[self.done..];
            let len = memchr::memchr(b'\n', rest).map_or(rest.len(), |at| at + 1);
            self.done += len;
            let line = rest[..len].trim_ascii();
            if !line.is_empty() {
                return Some(line);
            }
        }
        None
    }
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, done: 0 }
    }

    /// Ends these lines before the last that is `heading`, and returns those after it.
    pub fn split_off(&mut self, heading: &str) -> Option<Self> {
        let text = self.text;
        memchr::memmem::rfind_iter(&text[self.done..], heading).find_map(|at| {
            let at = self.done + at;
            let start = memchr::memrchr(b'\n', &text[..at]).map_or(0, |end| end + 1);
            let mut after = Self { text, done: start };
            (after.next()? == heading.as_bytes()).then(|| {
                self.text = &text[..start];
                after
            })
        })
    }

    /// The number of the line that was read last.
    fn number(&self) -> usize {
        1 + memchr::memchr_iter(b'\n', &self.text[..self.done.saturating_sub(1)]).count()
    }

    pub fn error(&self, reason: impl Into<String>) -> Error {
        Error::Malformed {
            position: Position::Line(self.number()),
            reason: reason.into(),
        }
    }

    pub fn expected(&self, what: &str, line: &[u8]) -> Error {
        self.error(format!("expected {what}, but found {}", quoted(line)))
    }
}

fn quoted(line: &[u8]) -> String {
    let start = String::from_utf8_lossy(&line[..line.len().min(60)]);
    format!("{start:?}")
}

/// Lines of kinds that we do not know. Forks of jemalloc write such, and jeprof passes over them.
#[derive(Default)]
pub struct Skipped {
    count: usize,
    first: String,
}

impl Skipped {
    pub fn add(&mut self, lines: &Lines, line: &[u8]) {
        if self.count == 0 {
            self.first = format!("line {}: {}", lines.number(), quoted(line));
        }
        self.count += 1;
    }

    pub fn note(&self) -> Option<String> {
        let Self { count, first } = self;
        (*count > 0).then(|| format!("skipped lines of unknown kinds: {count}, such as {first}"))
    }
}

/// The unread part of a line.
pub struct Cursor<'a>(pub &'a [u8]);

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
    pub fn literal(&mut self, text: &[u8]) -> Option<()> {
        self.0 = self.0.trim_ascii_start().strip_prefix(text)?;
        Some(())
    }

    pub fn decimal(&mut self) -> Option<u64> {
        let text = self.0.trim_ascii_start();
        let (digits, rest) =
            text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
        self.0 = rest;
        std::str::from_utf8(digits).ok()?.parse().ok()
    }

    pub fn hex(&mut self) -> Option<u64> {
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

    pub fn word(&mut self) -> Option<&'a [u8]> {
        let text = self.0.trim_ascii_start();
        let (word, rest) = text.split_at(
            text.iter()
                .take_while(|byte| !byte.is_ascii_whitespace())
                .count(),
        );
        self.0 = rest;
        (!word.is_empty()).then_some(word)
    }

    fn amount(&mut self) -> Option<Amount> {
        let objects = self.decimal()? as f64;
        self.literal(b":")?;
        let bytes = self.decimal()? as f64;
        Some(Amount { objects, bytes })
    }

    /// `t*: 1: 2 [3: 4]`, or the same with a thread's number for the star.
    pub fn counts(&mut self) -> Option<(Option<u64>, Amounts)> {
        self.literal(b"t")?;
        let thread = if self.literal(b"*").is_some() {
            None
        } else {
            Some(self.decimal()?)
        };
        self.literal(b":")?;
        let inuse = self.amount()?;
        self.literal(b"[")?;
        let alloc = self.amount()?;
        self.literal(b"]")?;
        Some((thread, Amounts { alloc, inuse }))
    }
}
