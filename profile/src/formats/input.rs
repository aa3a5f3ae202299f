//! Takes in bytes of any supported format, within a size limit.

use std::io::{ErrorKind, Read};

use flate2::read::MultiGzDecoder;

use super::budget::{self, Budget};
use super::{heap_text, legacy, pprof};
use crate::model::{Column, Error, Profile, Result};

/// The most that [`Profile::parse`] and [`Profile::read`] take in, before or after decompression.
pub const MAX_INPUT_BYTES: usize = 256 << 20;

impl Profile {
    /// Reads pprof, a `heap_v2` dump of jemalloc 4 or 5, the `heap profile:` text of gperftools,
    /// tcmalloc and Go, Java's `heapz`, or jeprof's symbolized text, gzipped or not.
    pub fn parse(input: &[u8]) -> Result<Self> {
        parse(input, MAX_INPUT_BYTES)
    }

    /// Reads to the end of `input` and [parses](Self::parse) it.
    pub fn read(input: impl Read) -> Result<Self> {
        Self::read_limited(input, MAX_INPUT_BYTES)
    }

    /// Like [`read`](Self::read), with another limit than [`MAX_INPUT_BYTES`]. With a higher one,
    /// the profile's tables may take twice that in memory.
    pub fn read_limited(input: impl Read, limit: usize) -> Result<Self> {
        let mut bytes = Vec::new();
        input
            .take((limit as u64).saturating_add(1))
            .read_to_end(&mut bytes)?;
        parse(&bytes, limit)
    }
}

fn parse(input: &[u8], limit: usize) -> Result<Profile> {
    let mut inflated = Vec::new();
    let mut input = input;
    if input.len() <= limit && input.starts_with(&[0x1f, 0x8b]) {
        let result = MultiGzDecoder::new(input)
            .take((limit as u64).saturating_add(1))
            .read_to_end(&mut inflated);
        if let Err(error) = result {
            if error.kind() == ErrorKind::OutOfMemory {
                return Err(Error::OutOfMemory);
            }
            return Err(Error::at_byte(
                inflated.len(),
                format!("the gzip data is truncated or damaged ({error})"),
            ));
        }
        inflated.shrink_to_fit();
        input = &inflated;
    }
    if input.len() > limit {
        return Err(Error::TooLarge { limit });
    }
    if input.is_empty() {
        return Err(Error::at_byte(0, "the input is empty"));
    }
    if input.starts_with(&[0xff, 0xfe]) || input.starts_with(&[0xfe, 0xff]) {
        return Err(Error::at_byte(
            0,
            "the input is UTF-16 text, as PowerShell's `>` writes; save the original bytes",
        ));
    }
    let text = input.strip_prefix("\u{feff}".as_bytes()).unwrap_or(input);
    // Every pprof file holds a zero byte, the length of its first string, and control characters
    // in its first few bytes.
    let is_text = text
        .iter()
        .take(32)
        .all(|byte| !byte.is_ascii_control() || b"\t\r\n".contains(byte));
    let mut budget = Budget::new(limit);
    let profile = if is_text {
        budget.spend_on_text(text)?;
        parse_text(text)?
    } else {
        pprof::read::parse(input, budget)?
    };
    budget::check_frames(&profile)?;
    Ok(profile)
}

fn parse_text(text: &[u8]) -> Result<Profile> {
    if legacy::is_legacy(text) {
        return legacy::parse(text);
    }
    let mut profile = heap_text::parse(text)?;
    // Whatever is live was allocated, so zero cannot be the true count.
    let total = profile.total();
    if total[Column::AllocSpace].value == 0.0 && total[Column::InuseSpace].value > 0.0 {
        profile.info.mark_unrecorded(
            &Column::CUMULATIVE,
            "a jemalloc dump has it only if the program starts with prof_accum:true in MALLOC_CONF",
        );
    }
    Ok(profile)
}
