//! Takes a legacy profile's text apart.

use crate::model::{Amount, Amounts};

pub const JAVA: &[u8] = b"--- heapz 1 ---";

/// The lines that are not blank, trimmed, each with its number.
pub fn lines(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let lines = text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    (1..).zip(lines).filter(|(_, line)| !line.is_empty())
}

pub fn words(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    let words = text.split(u8::is_ascii_whitespace);
    words.filter(|word| !word.is_empty())
}

pub fn split_once(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = memchr::memchr(separator, text)?;
    Some((&text[..at], &text[at + 1..]))
}

pub fn contains(text: &[u8], part: &str) -> bool {
    memchr::memmem::find(text, part.as_bytes()).is_some()
}

pub fn decimal<T: std::str::FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok()?.parse().ok()
}

pub fn hex(word: &[u8]) -> Option<u64> {
    let digits = word.strip_prefix(b"0x").unwrap_or(word);
    u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

/// Reads `BYTES` and then `OBJECTS`.
pub fn amount<'a>(words: &mut impl Iterator<Item = &'a [u8]>) -> Option<Amount> {
    let mut number = || Some(decimal::<i64>(words.next()?)? as f64);
    let (bytes, objects) = (number()?, number()?);
    Some(Amount { objects, bytes })
}

/// The live and cumulative amounts of `1: 2 [3: 4]`, which may follow a logger's prefix.
pub fn amounts(text: &[u8]) -> Option<Amounts> {
    let text = text.trim_ascii_end().strip_suffix(b"]")?;
    let parts = text.rsplit(|byte| b":[ \t".contains(byte));
    let mut from_end = parts.filter(|part| !part.is_empty());
    let (alloc, inuse) = (amount(&mut from_end)?, amount(&mut from_end)?);
    Some(Amounts { alloc, inuse })
}
