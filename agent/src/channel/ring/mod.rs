//! A queue in shared memory, from a program and the children that it forks to the collector.
//!
//! Writers take no lock and make no system call. One that dies in mid-record holds no cells for
//! long, because the claim on a record names its process. Each side reads the other's words as
//! untrusted: a worker with fewer rights can spoil the profile, and nothing else.

pub mod lost;
pub mod overflow;
pub mod reader;
#[cfg(test)]
mod tests;

use std::io;
use std::ops::RangeInclusive;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::lifeline::{Life, Lifeline};
use lost::Lost;
use overflow::Overflow;

/// A record takes whole cells, of this many words.
const CELL: usize = 16;
/// How many cells a ring can have: from 512 KiB to 32 MiB. Only the part that is unread takes memory.
const CELLS: RangeInclusive<u64> = 1 << 12..=1 << 18;
/// Of a limit on the address space, a ring takes at most this part, if it can.
const LIMIT_SHARE: u64 = 128;
/// A ring is backed up once this part of it is unread.
const BACKLOG_SHARE: u64 = 8;
/// The reader gives memory back to the system in chunks, of which a ring has this many.
const CHUNKS: u64 = 64;
/// How many processes can share a ring at once.
pub const SLOTS: usize = 1 << 12;
/// The longest record, in words.
pub const LONGEST: usize = 63 * CELL - 1;

/// The state of the first cell of a record. From the top: 13 bits for the lap of the ring, 12 for
/// the writer's slot, 6 for the length in cells, which is 0 if the cell is free, and 1 for "written".
#[derive(Clone, Copy)]
struct State(u32);

impl State {
    fn free(lap: u64) -> Self {
        Self((lap as u32) << 19)
    }

    /// The record's length, if there is one in this lap.
    fn cells(self, lap: u64) -> Option<u64> {
        let is_this_lap = self.0 >> 19 == Self::free(lap).0 >> 19;
        Some(u64::from(self.0 >> 1 & 63)).filter(|&cells| is_this_lap && cells > 0)
    }

    fn is_written(self) -> bool {
        self.0 & 1 == 1
    }

    fn slot(self) -> usize {
        (self.0 >> 7) as usize % SLOTS
    }
}

/// One process's place.
#[repr(C, align(64))]
struct Slot {
    life: Lifeline,
    /// Counts up through free, claimed and occupied, so that no claim is like an earlier one.
    stage: AtomicU64,
    pid: AtomicU32,
}

/// A slot that is reserved for a process which is about to be.
#[derive(Clone, Copy)]
pub struct Claim {
    pub slot: usize,
    stage: u64,
}

/// What follows the cells, their states and the overflow table. All is zeros at first.
#[repr(C)]
struct Shared {
    /// Positions count cells from the start, and never wrap.
    head: AtomicU64,
    tail: AtomicU64,
    overflow_is_used: AtomicU64,
    /// Rises as long as the reader lives.
    heartbeat: AtomicU64,
    flush: AtomicU32,
    /// Held only by a collector that has attached.
    reader: Lifeline,
    slots: [Slot; SLOTS],
    lost: Lost,
}

/// A mapping of the shared memory.
pub struct Ring {
    start: NonNull<AtomicU64>,
    /// A power of two.
    cells: u64,
}

/// The bytes of so many cells, with their states.
const fn queue_size(cells: u64) -> usize {
    cells as usize * (CELL * 8 + 4)
}

const fn size_for(cells: u64) -> usize {
    let overflow = Overflow::len_for(cells) * (size_of::<overflow::Cell>() + 8);
    queue_size(cells) + overflow + size_of::<Shared>()
}

// SAFETY: all of it is atomics, but for the mutexes, which are made for sharing.
unsafe impl Send for Ring {}
// SAFETY: likewise.
unsafe impl Sync for Ring {}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: it is our mapping, and nothing borrows it any more.
        unsafe { libc::munmap(self.start.as_ptr().cast(), size_for(self.cells)) };
    }
}

impl Ring {
    /// A new ring, and the file to hand to its reader.
    pub fn create() -> io::Result<(Self, OwnedFd)> {
        let room = getrlimit(Resource::As).current.unwrap_or(u64::MAX) / LIMIT_SHARE;
        let room = room.min(getrlimit(Resource::Fsize).maximum.unwrap_or(u64::MAX) / 2);
        let fit = 1 << (room / (CELL as u64 * 8)).max(1).ilog2();
        let file = Self::create_file(u64::clamp(fit, *CELLS.start(), *CELLS.end()))?;
        Ok((Self::map(&file)?, file))
    }

    /// Puts a new ring in this one's place, and returns its file. This process must hold no slot's lifeline.
    pub fn renew(&self) -> io::Result<OwnedFd> {
        let file = Self::create_file(self.cells)?;
        // SAFETY: the mapping is ours, and any bits are valid for all that is borrowed from it.
        unsafe { Self::map_at(self.start.as_ptr().cast(), self.cells, &file) }.map(|_| file)
    }

    fn create_file(cells: u64) -> io::Result<OwnedFd> {
        let file = fs::memfd_create(
            "jemalloc-prof",
            MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
        )?;
        // A limit on the size of files applies to this one too, and going over it is fatal.
        let (size, limit) = (size_for(cells) as u64, getrlimit(Resource::Fsize));
        let is_low = limit.current.is_some_and(|most| most < size);
        if is_low {
            setrlimit(
                Resource::Fsize,
                Rlimit {
                    current: Some(size),
                    ..limit
                },
            )?;
        }
        let sized = fs::ftruncate(&file, size);
        if is_low {
            setrlimit(Resource::Fsize, limit)?;
        }
        sized?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK)?;
        Ok(file)
    }

    /// Refuses a file that is too short or could be made so, since reading it would fault.
    pub fn map(file: &OwnedFd) -> io::Result<Self> {
        let is_sealed = fs::fcntl_get_seals(file)?.contains(SealFlags::SHRINK);
        let size = fs::fstat(file)?.st_size as usize;
        let mut counts = (CELLS.start().ilog2()..=CELLS.end().ilog2()).map(|bits| 1 << bits);
        let cells = counts.find(|&cells| is_sealed && size_for(cells) == size);
        let cells = cells.ok_or(io::ErrorKind::InvalidData)?;
        // SAFETY: the system chooses the place.
        let start = unsafe { Self::map_at(ptr::null_mut(), cells, file) }?;
        Ok(Self { start, cells })
    }

    /// # Safety
    ///
    /// `place` must be null, or the start of a ring of as many cells.
    unsafe fn map_at(
        place: *mut libc::c_void,
        cells: u64,
        file: &OwnedFd,
    ) -> io::Result<NonNull<AtomicU64>> {
        let (access, size) = (libc::PROT_READ | libc::PROT_WRITE, size_for(cells));
        let flags = libc::MAP_SHARED | if place.is_null() { 0 } else { libc::MAP_FIXED };
        // SAFETY: the caller's promise. The advice only keeps the mapping out of core files.
        unsafe {
            let start = libc::mmap(place, size, access, flags, file.as_raw_fd(), 0);
            let start = NonNull::new(start).filter(|_| start != libc::MAP_FAILED);
            let start = start.ok_or_else(io::Error::last_os_error)?;
            libc::madvise(start.as_ptr(), size, libc::MADV_DONTDUMP);
            Ok(start.cast())
        }
    }

    fn shared(&self) -> &Shared {
        let offset = size_for(self.cells) - size_of::<Shared>();
        // SAFETY: it is mapped while `self` lives, and any bits are a valid `Shared`.
        unsafe { self.start.byte_add(offset).cast().as_ref() }
    }

    pub fn overflow(&self) -> Overflow<'_> {
        let len = Overflow::len_for(self.cells);
        // SAFETY: its cells and then its tags follow the states, at a multiple of 8 bytes. They are
        // mapped while `self` lives, and any bits are valid for them.
        let (cells, tags) = unsafe {
            let cells = (self.start.byte_add(queue_size(self.cells))).cast::<overflow::Cell>();
            (
                slice::from_raw_parts(cells.as_ptr(), len),
                slice::from_raw_parts(cells.add(len).cast().as_ptr(), len),
            )
        };
        Overflow {
            tags,
            cells,
            is_used: &self.shared().overflow_is_used,
            head: &self.shared().head,
        }
    }

    pub fn lost(&self) -> &Lost {
        &self.shared().lost
    }

    /// Whether the reader is so far behind that samples should go to the [`Overflow`] table.
    pub fn is_backed_up(&self) -> bool {
        let read = self.shared().tail.load(Acquire);
        self.shared().head.load(Acquire).wrapping_sub(read) > self.cells / BACKLOG_SHARE
    }

    /// How often the ring has been gone round before a position.
    fn lap(&self, position: u64) -> u64 {
        position >> self.cells.trailing_zeros()
    }

    fn cell(&self, position: u64) -> usize {
        (position & (self.cells - 1)) as usize
    }

    fn state(&self, position: u64) -> &AtomicU32 {
        // SAFETY: a state for each cell follows the cells, and is mapped while `self` lives.
        unsafe {
            let states = self
                .start
                .add(self.cells as usize * CELL)
                .cast::<AtomicU32>();
            states.add(self.cell(position)).as_ref()
        }
    }

    fn word(&self, position: u64, at: usize) -> &AtomicU64 {
        let cell = self.cell(position.wrapping_add((at / CELL) as u64));
        // SAFETY: the cells come first, and are mapped while `self` lives.
        unsafe { self.start.add(cell * CELL + at % CELL).as_ref() }
    }

    /// How many cells may be in use with a new record. A quarter of the ring is kept for `vital` ones.
    fn room(&self, vital: bool) -> u64 {
        self.cells - self.cells / if vital { CHUNKS } else { 4 }
    }

    /// Appends a record of `len` words, and returns whether there was [room](Self::room).
    pub fn push(
        &self,
        slot: usize,
        vital: bool,
        len: usize,
        words: impl Iterator<Item = u64>,
    ) -> bool {
        let cells = (1 + len).div_ceil(CELL) as u64;
        let claimed = (len <= LONGEST).then(|| self.claim(slot, cells, self.room(vital)));
        let Some((position, state)) = claimed.flatten() else {
            return false;
        };
        for (at, word) in [len as u64].into_iter().chain(words.take(len)).enumerate() {
            self.word(position, at).store(word, Relaxed);
        }
        self.state(position).store(state.0 | 1, Release);
        true
    }

    /// The exchange of the first cell's state is the claim. Anyone may then move the head past it.
    fn claim(&self, slot: usize, cells: u64, room: u64) -> Option<(u64, State)> {
        let Shared { head, tail, .. } = self.shared();
        // Each failure is another writer's success, unless the memory is damaged.
        for _ in 0..10_000 {
            let read = tail.load(Acquire);
            let position = head.load(Acquire);
            if position.wrapping_sub(read).saturating_add(cells) > room {
                return None;
            }
            let free = State::free(self.lap(position)).0;
            let ours = free | ((slot % SLOTS) as u32) << 7 | (cells as u32) << 1;
            let claim = self
                .state(position)
                .compare_exchange(free, ours, AcqRel, Acquire);
            if let Some(cells) = State(claim.err().unwrap_or(ours)).cells(self.lap(position)) {
                let _ =
                    head.compare_exchange(position, position.wrapping_add(cells), AcqRel, Relaxed);
            }
            if claim.is_ok() {
                return Some((position, State(ours)));
            }
        }
        None
    }

    /// No writer is in this chunk, since they all stay a chunk short of the tail's next lap.
    fn give_back(&self, chunk: u64) {
        let start = self.word(chunk, 0).as_ptr().cast();
        let len = (self.cells / CHUNKS) as usize * CELL * 8;
        // The kernel would round a part of a page up, into cells that are in use.
        if !len.is_multiple_of(rustix::param::page_size()) {
            return;
        }
        // SAFETY: the range is within the mapping, and only turns to zeros.
        unsafe { libc::madvise(start, len, libc::MADV_REMOVE) };
    }

    pub fn heartbeat(&self) -> u64 {
        self.shared().heartbeat.load(Relaxed)
    }

    /// That of a collector which has attached.
    pub fn reader(&self) -> &Lifeline {
        &self.shared().reader
    }

    /// 1 once an exiting process has asked for the output file, and 2 once it is written.
    pub fn flush(&self) -> &AtomicU32 {
        &self.shared().flush
    }

    /// Moves a slot on by `steps`, if it is still at `stage`.
    fn advance(&self, slot: usize, stage: u64, steps: u64) -> bool {
        let word = &self.shared().slots[slot].stage;
        (word.compare_exchange(stage, stage.wrapping_add(steps), AcqRel, Relaxed)).is_ok()
    }

    pub fn claim_slot(&self) -> Option<Claim> {
        (0..SLOTS).find_map(|slot| {
            let stage = self.shared().slots[slot].stage.load(Relaxed);
            let is_ours = stage.is_multiple_of(3) && self.advance(slot, stage, 1);
            is_ours.then_some(Claim {
                slot,
                stage: stage.wrapping_add(1),
            })
        })
    }

    /// Ties a claimed slot to the calling thread, which must be its process's first. The ring must
    /// then stay mapped for good. It makes no system call, and fails if the claim has been given up.
    pub fn occupy(&self, Claim { slot, stage }: Claim) -> bool {
        if !self.advance(slot, stage, 1) {
            return false;
        }
        let Slot { life, pid, .. } = &self.shared().slots[slot];
        // SAFETY: the claim makes the lifeline ours, and the caller keeps the ring mapped.
        pid.store(unsafe { life.hold() }, Release);
        true
    }

    /// Gives a new ring's first slot to this process, but not to the calling thread, which may end
    /// long before it. The reader must find out in some other way when the process has.
    pub fn occupy_first(&self) {
        self.advance(0, 0, 2);
        (self.shared().slots[0].pid).store(std::process::id(), Release);
    }

    /// The pid of a slot's process as that process sees it, or 0 before it has run.
    pub fn pid(&self, slot: usize) -> u32 {
        self.shared().slots[slot].pid.load(Acquire)
    }

    pub fn life(&self, slot: usize) -> Life {
        self.shared().slots[slot].life.life()
    }

    /// Frees the slot of a process that has ended, or that has never run.
    pub fn release_slot(&self, slot: usize) {
        let stage = self.shared().slots[slot].stage.load(Acquire);
        if stage % 3 == 1 {
            self.advance(slot, stage, 2);
        } else if stage % 3 == 2 && self.life(slot) == Life::Ended {
            self.shared().slots[slot].life.clear();
            self.shared().slots[slot].pid.store(0, Relaxed);
            self.advance(slot, stage, 1);
        }
    }
}
