//! Bounds the memory and time that reading a profile takes, however little input describes it.

use std::hash::BuildHasher;
use std::hint::black_box;

use hashbrown::DefaultHashBuilder;

use crate::model::{Error, Profile, Result};

/// The least that the tables of a profile may take, whatever the limit on its input.
const TABLE_BYTES: usize = 512 << 20;
/// The longest line of text, and the largest pprof sample or location.
pub(super) const LONGEST_ENTRY: usize = 1 << 20;
/// The most frames in all samples together, inlined ones included.
const MOST_FRAMES: usize = 1 << 27;

/// What an entry of a table takes, with its share of the table's index.
pub(super) const ENTRY_BYTES: usize = 128;
pub(super) const FRAME_BYTES: usize = size_of::<u32>();
const LOCATION_BYTES: usize = 64;

/// Counts the bytes of a profile's tables before they are allocated.
pub(super) struct Budget {
    limit: usize,
    spent: usize,
    /// The allocator is asked for room again once this much is spent.
    next_test: usize,
}

impl Budget {
    pub fn new(input_limit: usize) -> Self {
        Self {
            limit: input_limit.saturating_mul(2).max(TABLE_BYTES),
            spent: 0,
            next_test: 32 << 20,
        }
    }

    #[inline]
    pub fn spend(&mut self, bytes: usize) -> Result<()> {
        self.spent = self.spent.saturating_add(bytes);
        if self.spent < self.next_test {
            return Ok(());
        }
        self.test()
    }

    #[cold]
    fn test(&mut self) -> Result<()> {
        if self.spent > self.limit {
            return Err(over("bytes of tables in memory", self.limit));
        }
        self.next_test = self.spent.saturating_add(self.spent / 4).min(self.limit);
        // A table that cannot double aborts the process, which may have a cap on its memory.
        let mut room = Vec::<u8>::new();
        let reserved = room.try_reserve_exact(self.next_test.saturating_add(self.next_test / 2));
        black_box(room);
        reserved.map_err(|_| Error::OutOfMemory)
    }

    /// Spends what any of the text formats can make of `text`: an entry for each line and inlined
    /// function, a frame for each word of a stack, and a location for each distinct one.
    pub fn spend_on_text(&mut self, text: &[u8]) -> Result<()> {
        let spaces = |chunk: &[u8]| chunk.iter().map(|&byte| u8::from(byte <= b' ')).sum::<u8>();
        let mut frames = 0;
        for line in lines(text) {
            if line.len() > LONGEST_ENTRY {
                return Err(over("bytes in one line", LONGEST_ENTRY));
            }
            self.spend(ENTRY_BYTES)?;
            if is_stack(line) {
                let words = 1 + line.chunks(128).map(spaces).map(usize::from).sum::<usize>();
                self.spend(words * FRAME_BYTES)?;
                frames += words;
            }
            // A line of a symbol table: `0xADDRESS outer--inlined`.
            if line.trim_ascii_start().starts_with(b"0x") {
                let inlined = memchr::memmem::find_iter(line, "--").count();
                self.spend(4 * line.len() + ENTRY_BYTES * inlined)?;
            }
        }
        // Few addresses are distinct. It takes time to find out how few, and seldom matters.
        let room = (self.limit - self.spent) / LOCATION_BYTES;
        if frames <= room {
            return Ok(());
        }
        self.spend(distinct_addresses(text, room) * LOCATION_BYTES)
    }
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    let ends = memchr::memchr_iter(b'\n', text).chain([text.len()]);
    ends.map(move |end| &text[std::mem::replace(&mut start, end + 1)..end])
}

fn is_stack(line: &[u8]) -> bool {
    memchr::memchr(b'@', line).is_some()
}

/// Counts by hash, which misses a few in a hundred, and stops once there are more than `most`.
fn distinct_addresses(text: &[u8], most: usize) -> usize {
    let mut seen = vec![0u8; (2 * most).next_power_of_two()];
    let (hasher, mut count) = (DefaultHashBuilder::default(), 0);
    let stacks = lines(text).filter(|line| is_stack(line));
    for word in stacks.flat_map(|line| line.split(|&byte| byte <= b' ')) {
        let hash = hasher.hash_one(word);
        let (at, bit) = ((hash >> 3) as usize & (seen.len() - 1), 1 << (hash & 7));
        count += usize::from(seen[at] & bit == 0);
        seen[at] |= bit;
        if count > most {
            break;
        }
    }
    count
}

pub(super) fn over(what: &'static str, limit: usize) -> Error {
    Error::OverLimit { what, limit }
}

/// A location of many inlined functions, in deep stacks, takes no memory here, but whatever walks
/// the frames would never end.
pub(super) fn check_frames(profile: &Profile) -> Result<()> {
    let details = profile.details.iter().map(|details| &details.profile);
    let mut all =
        (details.chain([profile])).flat_map(|it| it.at_peak.as_deref().into_iter().chain([it]));
    all.try_fold(MOST_FRAMES, frames_left).map(drop)
}

fn frames_left(mut left: usize, profile: &Profile) -> Result<usize> {
    let frames = |&at: &u32| profile.locations[at as usize].lines.len().max(1);
    let mut depths = vec![0; profile.stacks.len()];
    let sites = profile.records.iter().map(|record| &record.site);
    for site in sites.chain(&profile.timeline.sites) {
        let depth = &mut depths[site.stack as usize];
        if *depth == 0 {
            let stack = profile.stacks.get(site.stack);
            *depth = stack.iter().map(frames).fold(0, usize::saturating_add);
        }
        let rest = left.checked_sub(*depth);
        left = rest.ok_or_else(|| over("frames in all samples", MOST_FRAMES))?;
    }
    Ok(left)
}
