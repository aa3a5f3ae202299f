//! Whether a stopped thread can be made to call `dlopen` and `malloc` where it is.

use std::fmt::{self, Display};
use std::ops::Range;

use jemalloc_prof_ledger::process::Line;

use super::super::target::{mapping_at, word_at};
use super::calls::{Call, SYSCALL, Wait};
use super::frame::interruptions;
use super::landmarks::Landmarks;
use super::loan::Held;
use super::tracee::Stop;

/// The stack that the signal frame may take, and a handler that runs meanwhile.
const STACK_NEEDED: u64 = 64 << 10;
/// How much of the stack is searched for signal frames.
const STACK_SEARCHED: u64 = 256 << 10;
/// How much of the stack belongs to the nearest callers.
const NEAREST_CALLERS: usize = 512;
/// More than glibc's `struct pthread` has before its record of the stack.
const THREAD_RECORD: usize = 2048;

/// Why a thread is not borrowed now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hazard {
    Changing,
    /// A word on its stack looks like a caller that holds a lock, but may be left from long ago.
    Doubtful,
    InCall,
    InLibc,
    InSequence,
    OldKernel,
    InHandler,
    SmallStack,
    LoaderIsBusy,
    Stopped,
}

impl Display for Hazard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Changing => "its threads kept ending or getting signals",
            Self::Doubtful | Self::InLibc => "its threads stayed inside libc or the allocator",
            Self::InCall => {
                "its threads wait for locks, or in calls that are not safe to interrupt"
            }
            Self::InSequence => "a thread stayed in a restartable sequence",
            Self::OldKernel => "only Linux 5.13 or later tells enough about its threads",
            Self::InHandler => "a thread is in a signal handler that interrupted libc",
            Self::SmallStack => "a thread has under 64 KiB of stack left, or is on a coroutine's",
            Self::LoaderIsBusy => "a thread holds the dynamic loader's lock",
            Self::Stopped => "it has been stopped",
        })
    }
}

/// What is known of the process before a thread is stopped.
pub struct Surroundings<'a> {
    pub landmarks: &'a Landmarks,
    pub maps: &'a [Line],
    pub stack_limit: Option<u64>,
    /// Whether `ptrace` gives the mask that a call such as `ppoll` has set aside, as from Linux 5.1.
    pub knows_saved_masks: bool,
}

fn within(ranges: &[Range<u64>], address: u64) -> bool {
    ranges.iter().any(|range| range.contains(&address))
}

impl Surroundings<'_> {
    /// [`Hazard::Doubtful`] is given only if there is no other.
    pub fn check(&self, held: &Held<'_>) -> Result<(), Hazard> {
        match held.stop {
            Stop::Interrupted => {}
            Stop::Group => return Err(Hazard::Stopped),
            _ => return Err(Hazard::Changing),
        }
        self.check_place(held)?;
        if self.landmarks.loader_is_busy(held.target) {
            return Err(Hazard::LoaderIsBusy);
        }
        let rsp = held.registers.rsp;
        let stack = self.stack(held).ok_or(Hazard::SmallStack)?;
        if !stack.contains(&rsp) || rsp - stack.start < STACK_NEEDED {
            return Err(Hazard::SmallStack);
        }
        let (start, end) = (rsp & !7, stack.end.min(rsp + STACK_SEARCHED));
        let used = held.target.read(start, (end - start) as usize);
        self.check_callers(held, &used.map_err(|_| Hazard::Changing)?, start)
    }

    fn check_place(&self, held: &Held<'_>) -> Result<(), Hazard> {
        let (rip, landmarks) = (held.registers.rip, self.landmarks);
        if let Some(call) = held.call {
            return if within(&landmarks.foreign, rip) {
                Err(Hazard::InLibc)
            } else if call.wait() >= Wait::Lock || held.rewound().is_none() {
                Err(Hazard::InCall)
            } else if call.has_own_mask() && !self.knows_saved_masks {
                Err(Hazard::OldKernel)
            } else {
                Ok(())
            };
        }
        if within(&landmarks.delicate, rip) {
            return Err(Hazard::InLibc);
        }
        // The kernel aborts a restartable sequence only if it finds the thread inside.
        let area = held.tracee.rseq_area().map_err(|_| Hazard::OldKernel)?;
        let word = |address: u64| held.target.word(address).map_err(|_| Hazard::Changing);
        let sequence = if area == 0 { 0 } else { word(area + 8)? };
        let field = |offset| word(sequence.wrapping_add(offset));
        if sequence != 0 && rip.wrapping_sub(field(8)?) < field(16)? {
            return Err(Hazard::InSequence);
        }
        Ok(())
    }

    /// The stack that the thread was born with, as far as it can grow.
    fn stack(&self, held: &Held<'_>) -> Option<Range<u64>> {
        let (rsp, record) = (held.registers.rsp, held.registers.fs_base);
        let mapping = mapping_at(self.maps, rsp)?;
        if mapping.name == "[stack]" {
            let top = mapping.range.end;
            let below = self.maps.iter().rfind(|line| line.range.end <= rsp);
            // The kernel keeps a gap of 1 MiB below a stack that grows.
            let floor = below.map_or(0, |line| line.range.end + (1 << 20));
            let limit = top.saturating_sub(self.stack_limit.unwrap_or(top));
            return Some(floor.max(limit).min(mapping.range.start)..top);
        }
        // Stacks can share a mapping. glibc's record of a thread lies at the top of its stack, and
        // has the stack's address, size and guard size side by side.
        let fields = held.target.read(record, THREAD_RECORD).ok()?;
        (0..THREAD_RECORD).step_by(8).find_map(|offset| {
            let [start, size, guard] = [0, 8, 16].map(|field| word_at(&fields, offset + field));
            let above_record = start.checked_add(size)?.checked_sub(record)?;
            let is_it = start != 0 && start < rsp && guard < size && above_record < 16 << 10;
            is_it.then(|| mapping.range.start.max(start + guard)..record)
        })
    }

    /// `stack` is a copy from the address `start` up.
    fn check_callers(&self, held: &Held<'_>, stack: &[u8], start: u64) -> Result<(), Hazard> {
        let landmarks = self.landmarks;
        let mut is_doubtful = false;
        for it in interruptions(stack, start).filter(|it| within(&landmarks.delicate, it.rip)) {
            let code = held.target.read(it.rip - 2, 4).unwrap_or_default();
            let call = Call {
                number: it.rax as i64,
                arguments: [0; 6],
            };
            let (is_after_call, is_at_call) =
                (code.starts_with(&SYSCALL), code.ends_with(&SYSCALL));
            let was_waiting = is_after_call && call.number == -i64::from(libc::EINTR)
                || is_at_call && call.wait() < Wait::Lock;
            if was_waiting {
                continue;
            }
            // A handler that is running has blocked its signal, unless it asked not to.
            if !is_after_call || held.tracee.mask().ok() != Some(it.mask) {
                return Err(Hazard::InHandler);
            }
            is_doubtful = true;
        }
        for offset in (0..stack.len()).step_by(8) {
            let word = word_at(stack, offset);
            is_doubtful |= landmarks.fork.contains(&word)
                || offset < NEAREST_CALLERS && within(&landmarks.allocators, word);
        }
        if is_doubtful {
            Err(Hazard::Doubtful)
        } else {
            Ok(())
        }
    }
}
