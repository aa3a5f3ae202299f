//! Adds the functions that V8 has inlined, which its perf map leaves out.
//!
//! V8 tells of them in its log, before it runs the code. `link/divert.c` has that log come here.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::ops::Range;
use std::slice;
use std::sync::RwLock;

use jemalloc_prof::internal::jemalloc::Unsampled;
use jemalloc_prof::jemalloc_profile::internal::symbols::perf_map;

use super::log::{Code, Event, Log};
use crate::runtimes::stack::{Name, Stack};

/// Beyond this many pieces of code, new ones are named as a whole.
const MOST_CODE: usize = 1 << 15;

/// Each piece by its start, with the address of the log that told of it. A sample never waits for this.
static CODE: RwLock<BTreeMap<usize, (usize, Code)>> = RwLock::new(BTreeMap::new());

/// `divert_t`.
#[repr(C)]
struct Divert {
    path: *const c_char,
    open: extern "C" fn() -> *mut Log,
    write: unsafe extern "C" fn(*mut Log, *const u8, usize),
    close: unsafe extern "C" fn(*mut Log),
}

unsafe extern "C" {
    fn divert_install(divert: &Divert) -> bool;
}

/// Reads what V8 will write to this file, and returns whether it can.
///
/// # Safety
///
/// Only the agent's constructor may call it, and only once.
pub unsafe fn follow(path: &'static CStr) -> bool {
    let divert = Divert {
        path: path.as_ptr(),
        open,
        write,
        close,
    };
    // SAFETY: the caller's promise. Only the two libraries are linked with the C code.
    cfg!(feature = "preload") && unsafe { divert_install(&divert) }
}

extern "C" fn open() -> *mut Log {
    let _own = Unsampled::enter();
    Box::into_raw(Box::default())
}

unsafe extern "C" fn write(log: *mut Log, bytes: *const u8, len: usize) {
    let (_own, id) = (Unsampled::enter(), log.addr());
    // SAFETY: the log is from `open`, stdio's lock guards it, and the bytes are stdio's buffer.
    let (log, bytes) = unsafe { (&mut *log, slice::from_raw_parts(bytes, len)) };
    log.read(bytes, |event| match event {
        Event::Replaced(addresses) => remove(&addresses),
        Event::Inlined(code) => {
            if let Some(mut all) = CODE.write().ok().filter(|all| all.len() < MOST_CODE) {
                all.insert(code.addresses.start, (id, code));
            }
        }
    });
}

/// A worker has ended, and another may get its addresses.
unsafe extern "C" fn close(log: *mut Log) {
    let _own = Unsampled::enter();
    if let Ok(mut all) = CODE.write() {
        all.retain(|_, (id, _)| *id != log.addr());
    }
    // SAFETY: the log is from `open`, and this is its last use.
    drop(unsafe { Box::from_raw(log) });
}

/// The last piece that has any of these addresses.
fn last_in<'a>(
    all: &'a BTreeMap<usize, (usize, Code)>,
    addresses: &Range<usize>,
) -> Option<&'a Code> {
    let (_, (_, code)) = all.range(..addresses.end).next_back()?;
    (code.addresses.end > addresses.start).then_some(code)
}

fn remove(addresses: &Range<usize>) {
    // Most code replaces nothing, and need not keep other threads' samples out.
    let find = || Some(last_in(&*CODE.read().ok()?, addresses)?.addresses.start);
    while let Some(start) = find() {
        let _ = CODE.write().map(|mut all| all.remove(&start));
    }
}

/// Puts the inlined functions before the address of the code that holds them.
pub fn add(stack: &mut Stack) {
    let Some(all) = CODE.try_read().ok().filter(|all| !all.is_empty()) else {
        return;
    };
    let mut out = stack.rewrite();
    while let Some(native) = out.next_native() {
        let (address, sp) = (native.address, native.variables.start);
        let code = last_in(&all, &(address.saturating_sub(1)..address));
        let symbols = code.into_iter().flat_map(|code| code.symbols(address));
        for (function, file, line) in symbols.filter_map(perf_map::frame) {
            if let Some(name) = Name::frame(function.as_bytes(), file.as_bytes(), line) {
                out.push(name.address(), sp);
            }
        }
        out.push(address, sp);
    }
}
