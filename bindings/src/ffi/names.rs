//! jemalloc's table of named frames and labels, which stand in stacks as addresses.

use std::borrow::Cow;
use std::slice;

use jemalloc_profile::NAMED_FRAMES;
use jemalloc_sys_fork::{self as sys, je_prof_name_t};

use super::ctl;

const START: u64 = if cfg!(target_pointer_width = "64") {
    sys::JE_PROF_NAMES_START_64
} else {
    sys::JE_PROF_NAMES_START_32 as u64
};
const PUBLIC_SIZE: u64 = sys::JE_PROF_NAMES_SIZE as u64;
/// The frames that the agent reads from language runtimes follow the public range.
pub const SIZE: u64 = if cfg!(target_pointer_width = "64") {
    16 * PUBLIC_SIZE
} else {
    PUBLIC_SIZE
};

/// A C program may have given bytes that are not UTF-8. Only those are copied.
pub struct Name {
    /// A frame's function, or a label's key.
    pub text: Cow<'static, str>,
    /// A frame's file, or a label's value.
    pub detail: Cow<'static, str>,
    pub line: u32,
}

#[inline]
pub fn is_name(address: u64) -> bool {
    address.wrapping_sub(START) < SIZE
}

/// A quick test that is right whenever it says no. Every name has all the bits of `START`.
#[inline]
pub(crate) fn may_hold_name(frames: &[u64]) -> bool {
    frames.iter().fold(0, |bits, address| bits | address) & START == START
}

/// Labels have the upper half of the public range.
pub fn is_label(address: u64) -> bool {
    (PUBLIC_SIZE / 2..PUBLIC_SIZE).contains(&address.wrapping_sub(START))
}

/// The address that profiles use for a name, whatever the size of a pointer.
pub(crate) fn portable(address: u64) -> u64 {
    address - START + NAMED_FRAMES.start
}

fn shortened(text: &str) -> &str {
    let mut len = text.len().min(sys::JE_PROF_NAME_LEN_MAX as usize);
    while !text.is_char_boundary(len) {
        len -= 1;
    }
    &text[..len]
}

/// The name's address, or 0 if there is no profiler. It never waits, so hooks may call it.
pub fn intern(kind: u32, text: &str, detail: &str, line: u32) -> usize {
    let (text, detail) = (shortened(text), shortened(detail));
    let name = je_prof_name_t {
        kind,
        line,
        name: text.as_ptr().cast(),
        name_len: text.len(),
        detail: detail.as_ptr().cast(),
        detail_len: detail.len(),
    };
    // SAFETY: the name takes a `je_prof_name_t`, copies its texts, and gives a uintptr_t.
    unsafe { ctl::try_exchange(c"prof.name_intern", Some(&name)) }.unwrap_or(0)
}

pub fn lookup(address: u64) -> Option<Name> {
    if !is_name(address) {
        return None;
    }
    // SAFETY: the name takes a uintptr_t and gives a `je_prof_name_t`, whose texts are not null,
    // and are never changed or freed.
    unsafe {
        let found: je_prof_name_t =
            ctl::try_exchange(c"prof.name_lookup", Some(&(address as usize))).ok()?;
        Some(Name {
            text: String::from_utf8_lossy(slice::from_raw_parts(found.name.cast(), found.name_len)),
            detail: String::from_utf8_lossy(slice::from_raw_parts(
                found.detail.cast(),
                found.detail_len,
            )),
            line: found.line,
        })
    }
}
