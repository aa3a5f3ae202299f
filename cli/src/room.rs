//! Keeps large input from aborting a process that has a cap on its memory, such as `ulimit -v`.

use std::hint::black_box;
use std::io::{self, Read};
use std::sync::{Condvar, Mutex};

use jemalloc_profile::{Error, MAX_INPUT_BYTES, Profile, Sample};

use crate::failure::Failure;

/// What the bodies that are being fetched share. One more body at a time may go beyond it.
const SHARED_BYTES: usize = 128 << 20;
const FIRST_BYTES: usize = 64 << 10;
/// A body of up to this size never waits, so a node that is huge and slow cannot make it late.
const SMALL_BYTES: usize = 1 << 20;
/// The most that a profile's stacks may come to when each is spelled out.
const LONGEST_TEXT: u64 = 4 << 30;

/// Fails unless `bytes` more could be allocated now. No page is touched.
pub fn check(bytes: usize) -> Result<(), Error> {
    // Linux refuses one block that is larger than the machine's memory, even with no cap.
    const BLOCK: usize = 256 << 20;
    // After freeing a block of up to 32 MiB, glibc would keep all such blocks in its heap.
    const SMALLEST: usize = 33 << 20;
    let mut blocks = Vec::new();
    for start in (0..bytes).step_by(BLOCK) {
        let mut block = Vec::<u8>::new();
        let reserved = block.try_reserve_exact((bytes - start).clamp(SMALLEST, BLOCK));
        reserved.map_err(|_| Error::OutOfMemory)?;
        blocks.push(block);
    }
    black_box(blocks);
    Ok(())
}

/// Comes before output that spells out each sample's labels and its first `depth` frames. A long
/// name costs the input nothing when it is used again, but each use costs the output.
pub fn check_text(profile: &Profile, depth: usize) -> Result<(), Failure> {
    let text = |sample: Sample| {
        let labels = sample.labels().map(|(key, value)| key.len() + value.len());
        let frames = sample.frames().take(depth).map(|frame| {
            let path = frame.mapping.map_or(0, |mapping| mapping.path.len());
            frame.function.map_or(path, str::len) + frame.file.map_or(0, str::len)
        });
        labels.chain(frames).map(|len| len as u64 + 40).sum::<u64>()
    };
    let bytes = profile.samples().map(text).sum::<u64>();
    let advice = "make it smaller with `jeheap convert --max-samples N`";
    if bytes > LONGEST_TEXT {
        let limit = LONGEST_TEXT >> 30;
        return Err(Failure::Failed(format!(
            "as text, the profile is over the limit of {limit} GiB; {advice}"
        )));
    }
    // Once in a table, and twice in a buffer that doubles.
    check(usize::try_from(3 * bytes).unwrap_or(usize::MAX)).map_err(|_| {
        Failure::Failed(format!(
            "there is no memory for the profile as text; {advice}"
        ))
    })
}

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
                check(2 * step).map_err(io::Error::other)?;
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
