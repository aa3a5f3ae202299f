//! Any JIT that writes `/tmp/perf-PID.map`. The unwinder follows its frame pointers, and the
//! collector reads the names.
//!
//! A JIT adds a line for each piece of code before it runs that code. So the file's length at the
//! time of a sample says which of several lines for one address is the right one.

use std::io::Write;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU64, Ordering};

use jemalloc_prof::internal::runtime::ProcessId;

use super::{Moment, Runtime, SINK, Stack, send};
use crate::channel::record::Record;

pub struct Jit;

/// The [`digest`] of what the collector was last told.
static SENT: AtomicU64 = AtomicU64::new(0);

/// A length and the process that has seen it, in one word. A forked child has to tell its own.
fn digest(len: u64) -> u64 {
    let process = ProcessId::current().bits();
    process.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ len
}

impl Runtime for Jit {
    fn start(&self, _: Moment) {
        // No map has this length. It also keeps the first `ProcessId` out of the allocator.
        SENT.store(digest(u64::MAX), Ordering::Release);
    }

    fn edit(&self, stack: &mut Stack) {
        if !stack.has_unknown_code || SINK.get().is_none() {
            return;
        }
        let (pid, mut path) = (std::process::id(), [0; 32]);
        let _ = write!(&mut path[..], "/tmp/perf-{pid}.map");
        let mut facts = MaybeUninit::<libc::stat>::uninit();
        // SAFETY: the path ends in NUL, and the structure is filled if the call succeeds.
        let len = unsafe {
            match libc::stat(path.as_ptr().cast(), facts.as_mut_ptr()) {
                0 => facts.assume_init().st_size as u64,
                _ => 0,
            }
        };
        let state = digest(len);
        if SENT.load(Ordering::Acquire) != state && send(&Record::PerfMap { len }) {
            SENT.store(state, Ordering::Release);
        }
    }
}
