//! Bounds the memory of the bodies that are being fetched together.

use std::io::{self, Read};
use std::sync::{Condvar, Mutex};

use jemalloc_profile::{Error, MAX_INPUT_BYTES};

use crate::room;

/// What the bodies that are being fetched share. One more body at a time may go beyond it.
const SHARED_BYTES: usize = 128 << 20;
const FIRST_BYTES: usize = 64 << 10;
/// A body of up to this size never waits, so a node that is huge and slow cannot make it late.
const SMALL_BYTES: usize = 1 << 20;

/// The memory of all bodies that are being fetched, or are waiting to be parsed.
#[derive(Default)]
pub struct Pool {
    state: Mutex<State>,
    freed: Condvar,
}

#[derive(Default)]
struct State {
    used: usize,
    /// Whether a body is beyond the shared memory. That one never waits, so some body always ends.
    overdrawn: bool,
}

/// One body's part of a [`Pool`], until it is dropped.
pub struct Share<'a> {
    pool: &'a Pool,
    bytes: usize,
    overdrawn: bool,
}

impl Pool {
    pub fn share(&self) -> Share<'_> {
        Share {
            pool: self,
            bytes: 0,
            overdrawn: false,
        }
    }
}

impl Share<'_> {
    /// Reads to the end. `claimed` is the size that the source states, or 0: it can get the source
    /// refused, but memory is taken only for bytes that arrive.
    pub fn read(&mut self, mut input: impl Read, claimed: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while claimed <= MAX_INPUT_BYTES as u64 && bytes.len() <= MAX_INPUT_BYTES {
            let step = (bytes.len() / 2).max(FIRST_BYTES);
            let step = step.min(MAX_INPUT_BYTES + 1 - bytes.len());
            self.take(step);
            // As much again is left for the other threads, whose allocations cannot fail.
            if step > SMALL_BYTES {
                room::check(2 * step).map_err(io::Error::other)?;
            }
            let reserved = bytes.try_reserve_exact(step);
            reserved.map_err(|_| io::Error::other(Error::OutOfMemory))?;
            if input.by_ref().take(step as u64).read_to_end(&mut bytes)? < step {
                bytes.shrink_to_fit();
                return Ok(bytes);
            }
        }
        let limit = MAX_INPUT_BYTES >> 20;
        Err(io::Error::other(format!(
            "over the limit of {limit} MiB for a profile"
        )))
    }

    fn take(&mut self, bytes: usize) {
        if self.overdrawn {
            return;
        }
        let is_small = self.bytes + bytes <= SMALL_BYTES;
        let is_full = |state: &mut State| !is_small && state.used + bytes > SHARED_BYTES;
        let state = self.pool.state.lock().expect("no holder panics");
        let waited = (self.pool.freed).wait_while(state, |state| is_full(state) && state.overdrawn);
        let mut state = waited.expect("no holder panics");
        if is_full(&mut state) {
            (state.overdrawn, self.overdrawn) = (true, true);
            state.used -= std::mem::take(&mut self.bytes);
            self.pool.freed.notify_all();
        } else {
            state.used += bytes;
            self.bytes += bytes;
        }
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        let mut state = self.pool.state.lock().expect("no holder panics");
        state.used -= self.bytes;
        state.overdrawn &= !self.overdrawn;
        self.pool.freed.notify_all();
    }
}
