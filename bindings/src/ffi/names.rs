//! jemalloc's table of named frames and labels, which stand in stacks as addresses.

use std::ops::Range;
use std::slice;

use jemalloc_prof_ledger::assemble::Name;
use jemalloc_sys_fork::{self as sys, je_prof_name_t};

use super::ctl;

const START: u64 = if cfg!(target_pointer_width = "64") {
    sys::JE_PROF_NAMES_START_64
} else {
    sys::JE_PROF_NAMES_START_32 as u64
};
const PUBLIC_SIZE: u64 = sys::JE_PROF_NAMES_SIZE as u64;
/// The frames that the agent reads from language runtimes follow the public range.
const SIZE: u64 = if cfg!(target_pointer_width = "64") {
    16 * PUBLIC_SIZE
} else {
    PUBLIC_SIZE
};

/// The addresses that may stand for names.
pub const ADDRESSES: Range<u64> = START..START + SIZE;

/// Labels have the upper half of the public range.
pub fn is_label(address: u64) -> bool {
    (PUBLIC_SIZE / 2..PUBLIC_SIZE).contains(&address.wrapping_sub(START))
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

/// The name at an address. A C program may have given bytes that are not UTF-8; only those are copied.
pub fn lookup(address: u64) -> Option<Name> {
    if !ADDRESSES.contains(&address) {
        return None;
    }
    // SAFETY: the name takes a uintptr_t and gives a `je_prof_name_t`, whose texts are not null,
    // and are never changed or freed.
    unsafe {
        let found: je_prof_name_t =
            ctl::try_exchange(c"prof.name_lookup", Some(&(address as usize))).ok()?;
        Some(Name {
            is_label: is_label(address),
            text: String::from_utf8_lossy(slice::from_raw_parts(found.name.cast(), found.name_len)),
            detail: String::from_utf8_lossy(slice::from_raw_parts(
                found.detail.cast(),
                found.detail_len,
            )),
            line: found.line,
        })
    }
}
