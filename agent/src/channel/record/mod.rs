//! What a process tells its collector, and how that is written in a ring's words.

#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::ops::Range;

use jemalloc_prof::jemalloc_profile::Estimate;
use jemalloc_prof::jemalloc_profile::GapKind;
use jemalloc_prof_ledger::event::{Allocation, Kind, MapKind, Summed};
use jemalloc_prof_ledger::sums::Sums;

use super::ring::overflow;
use super::ring::{LONGEST, Ring};

/// A text is cut to this many bytes, so that every record fits.
const LONGEST_TEXT: usize = 3072;
/// The most libraries from `dlopen` that one stack is told with.
pub const STACK_LIBRARIES: usize = 32;
/// Among a stack's libraries, it says that some are missing.
pub const UNKNOWN_LIBRARY: u64 = u64::MAX;
/// In place of a stack's id, it says that the stack has found no room.
pub const NO_STACK: u64 = 0;
/// A stack keeps this many frames, at its leaf end.
const LONGEST_STACK: usize = LONGEST - STACK_LIBRARIES - 14;

/// One event. A record borrows where it is written, inside the allocator, and owns where it is read.
#[derive(Clone, Debug, PartialEq)]
pub enum Record<'a> {
    Start(Start<'a>),
    Module(Module<'a>),
    /// The meaning of an address that stands for a named frame or a label.
    Name {
        address: u64,
        line: u64,
        text: Cow<'a, [u8]>,
        detail: Cow<'a, [u8]>,
    },
    Stack(Stack<'a>),
    Alloc(Alloc),
    Sum(Sum),
    Free {
        id: u64,
        /// What the sample stands for.
        bytes: u64,
    },
    Map(Mapping),
    /// What had been mapped in this range by the time `until` has gone.
    Unmap {
        range: Range<u64>,
        until: u64,
    },
    /// The writer is about to fork the process that gets this slot.
    Fork {
        slot: u64,
    },
    /// What is missing from the process's profile, as a sentence that follows its name.
    Note {
        /// The kind of gap that it tells of, unless only names are missing.
        gap: Option<GapKind>,
        text: Cow<'a, [u8]>,
    },
    /// The process's perf map has this many bytes now, and 0 if there is none.
    PerfMap {
        len: u64,
    },
    /// The agent has made the process's perf map, for the collector to remove.
    OwnPerfMap,
    /// A sampled object of the process's has been freed by a way that has no hook.
    MissedFree,
    /// The process is about to end. Or its child from `vfork` is, which has the same memory and so
    /// the same slot: only the lifeline proves an end.
    Exit,
}

/// The first record of a ring.
#[derive(Clone, Debug, PartialEq)]
pub struct Start<'a> {
    /// The arguments, each followed by a NUL.
    pub command_line: Cow<'a, [u8]>,
    /// Mean bytes between samples.
    pub rate: u64,
    /// Whether the samples are glibc's objects.
    pub is_glibc: bool,
    /// Whether our jemalloc only keeps the records of another allocator's objects.
    pub is_guest: bool,
    /// Where our jemalloc's tables begin, or 0 if it does not run.
    pub root: u64,
}

/// An executable segment of a file.
#[derive(Clone, Debug, PartialEq)]
pub struct Module<'a> {
    /// The process's number for the file, or 0 for those that the program started with.
    pub library: u64,
    pub start: u64,
    pub limit: u64,
    /// Where the segment begins in the file.
    pub offset: u64,
    pub path: Cow<'a, [u8]>,
    pub build_id: Cow<'a, [u8]>,
}

/// The meaning of a stack's id.
#[derive(Clone, Debug, PartialEq)]
pub struct Stack<'a> {
    pub id: u64,
    /// The process uses only ids that it has sent in its latest generation.
    pub generation: u64,
    /// The libraries from `dlopen` that the stack passes through.
    pub libraries: Cow<'a, [u64]>,
    pub frames: Cow<'a, [u64]>,
}

/// A sample.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Alloc {
    pub id: u64,
    pub stack: u64,
    pub allocation: Allocation,
}

/// Samples of one stack that came and went while the ring was backed up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sum {
    pub stack: u64,
    pub summed: Summed,
}

/// An anonymous mapping, or a thread. It replaces all that was in its range.
#[derive(Clone, Debug, PartialEq)]
pub struct Mapping {
    pub kind: MapKind,
    pub range: Range<u64>,
    /// The reader may move a record's own time, so this is kept apart.
    pub born: u64,
    /// How many calls it stands for.
    pub weight: u64,
    pub stack: u64,
}

impl Mapping {
    /// By their numbers.
    pub const KINDS: [MapKind; 5] = [
        MapKind::Private,
        MapKind::Shared,
        MapKind::Thread,
        MapKind::Arena,
        MapKind::Heap,
    ];
}

const MAP: u64 = 20;
const UNMAP: u64 = 21;
const ALLOC: u64 = 3;
const SUM: u64 = 11;
const EXIT: u64 = 12;

fn padded(words: &[u64]) -> overflow::Words {
    std::array::from_fn(|at| words.get(at).copied().unwrap_or(0))
}

/// A number that can be added to others without spoiling them.
fn amount(bits: u64) -> Option<f64> {
    Some(f64::from_bits(bits)).filter(|it| (0.0..1e60).contains(it))
}

impl Alloc {
    #[rustfmt::skip]
    pub fn words(&self, time: u64) -> overflow::Words {
        let it = &self.allocation;
        padded(&[
            time, ALLOC, self.id, self.stack, it.kind as u64, it.address, it.proxy, it.requested,
            it.usable, it.weight.to_bits(), it.thread, it.is_cleared.into(),
        ])
    }

    /// The record with its time, if the words are one of this kind. It allocates nothing.
    #[rustfmt::skip]
    pub fn from_words(words: &overflow::Words) -> Option<(u64, Self)> {
        let [
            time, ALLOC, id, stack, kind, address, proxy, requested, usable, weight, thread, is_cleared, ..
        ] = *words else {
            return None;
        };
        let kind = *[Kind::Heap, Kind::Pooled].get(kind as usize)?;
        let (weight, is_cleared) = (amount(weight)?, is_cleared != 0);
        let allocation = Allocation { kind, address, proxy, is_cleared, requested, usable, weight, thread };
        Some((time, Self { id, stack, allocation }))
    }
}

impl Sum {
    #[rustfmt::skip]
    pub fn words(&self, time: u64) -> overflow::Words {
        let Summed { requested, life, sums: Sums { samples, objects, bytes } } = self.summed;
        padded(&[
            time, SUM, self.stack, requested, life, samples, objects.value.to_bits(),
            objects.variance.to_bits(), bytes.value.to_bits(), bytes.variance.to_bits(),
        ])
    }

    /// Like [`Alloc::from_words`].
    #[rustfmt::skip]
    pub fn from_words(words: &overflow::Words) -> Option<(u64, Self)> {
        let [time, SUM, stack, requested, life, samples @ ..0x1_0000_0000_0000, a, b, c, d, ..] = *words else {
            return None;
        };
        let estimate = |value, variance| Some(Estimate::new(amount(value)?, amount(variance)?));
        let sums = Sums { samples, objects: estimate(a, b)?, bytes: estimate(c, d)? };
        Some((time, Self { stack, summed: Summed { requested, life, sums } }))
    }
}

/// Nanoseconds on the clock that all processes of a machine share.
pub fn now() -> u64 {
    let mut time = libc::timespec::default();
    // SAFETY: the call fills the structure.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Sends [`Record::Exit`], with so little stack that a signal handler on a small one can.
pub fn send_exit(ring: &Ring, slot: usize) -> bool {
    ring.push(slot, true, 2, [now(), EXIT].into_iter())
}

fn text_words(text: &[u8]) -> impl Iterator<Item = u64> + Clone {
    let text = &text[..text.len().min(LONGEST_TEXT)];
    let word =
        |bytes: &[u8]| (bytes.iter().rev()).fold(0, |word, &byte| word << 8 | u64::from(byte));
    [text.len() as u64]
        .into_iter()
        .chain(text.chunks(8).map(word))
}

fn list_words(list: &[u64], most: usize) -> impl Iterator<Item = u64> + Clone {
    let list = &list[..list.len().min(most)];
    [list.len() as u64].into_iter().chain(list.iter().copied())
}

impl Record<'_> {
    /// Whether its loss would make the profile wrong, and not only short.
    fn is_vital(&self) -> bool {
        !matches!(self, Self::Alloc(_) | Self::Stack(_) | Self::Map(_))
    }

    /// Writes it with the present time. It allocates nothing, and returns whether there was room.
    pub fn send(&self, ring: &Ring, slot: usize) -> bool {
        fn push(
            to: (&Ring, usize, bool),
            numbers: &[u64],
            rest: impl Iterator<Item = u64> + Clone,
        ) -> bool {
            let words = [now()]
                .into_iter()
                .chain(numbers.iter().copied())
                .chain(rest);
            to.0.push(to.1, to.2, words.size_hint().0, words)
        }
        let to = (ring, slot, self.is_vital());
        match self {
            Self::Start(it) => {
                let numbers = [0, it.rate, it.is_glibc.into(), it.is_guest.into(), it.root];
                push(to, &numbers, text_words(&it.command_line))
            }
            Self::Module(it) => {
                let texts = text_words(&it.path).chain(text_words(&it.build_id));
                push(to, &[1, it.library, it.start, it.limit, it.offset], texts)
            }
            Self::Name {
                address,
                line,
                text,
                detail,
            } => push(
                to,
                &[2, *address, *line],
                text_words(text).chain(text_words(detail)),
            ),
            Self::Stack(it) => {
                let lists = list_words(&it.libraries, STACK_LIBRARIES)
                    .chain(list_words(&it.frames, LONGEST_STACK));
                push(to, &[10, it.id, it.generation], lists)
            }
            Self::Alloc(it) => push(to, &it.words(0)[1..], std::iter::empty()),
            Self::Sum(it) => push(to, &it.words(0)[1..], std::iter::empty()),
            Self::Free { id, bytes } => push(to, &[4, *id, *bytes], std::iter::empty()),
            Self::Map(it) => {
                let (kind, Range { start, end }) = (it.kind as u64, it.range.clone());
                let numbers = [MAP, kind, start, end, it.born, it.weight, it.stack];
                push(to, &numbers, std::iter::empty())
            }
            Self::Unmap { range, until } => {
                let numbers = [UNMAP, range.start, range.end, *until];
                push(to, &numbers, std::iter::empty())
            }
            Self::Fork { slot } => push(to, &[5, *slot], std::iter::empty()),
            Self::Note { gap, text } => {
                push(to, &[6, gap.map_or(0, |it| it as u64)], text_words(text))
            }
            Self::PerfMap { len } => push(to, &[7, *len], std::iter::empty()),
            Self::OwnPerfMap => push(to, &[8], std::iter::empty()),
            Self::MissedFree => push(to, &[9], std::iter::empty()),
            Self::Exit => send_exit(ring, slot),
        }
    }
}

struct Words<'a>(&'a [u64]);

impl Words<'_> {
    fn next(&mut self) -> Option<u64> {
        self.0.split_off_first().copied()
    }

    fn list(&mut self) -> Option<Cow<'static, [u64]>> {
        let len = self.next()? as usize;
        Some(self.0.split_off(..len)?.to_vec().into())
    }

    fn text(&mut self) -> Option<Cow<'static, [u8]>> {
        let len = self.next()? as usize;
        let words = self.0.split_off(..len.div_ceil(8))?.iter();
        Some(
            words
                .flat_map(|word| word.to_le_bytes())
                .take(len)
                .collect(),
        )
    }
}

impl Record<'static> {
    /// The record with its time, or `None` if the words are damaged.
    pub fn decode(all: &[u64]) -> Option<(u64, Self)> {
        let mut words = Words(all);
        let time = words.next()?;
        let record = match words.next()? {
            0 => Self::Start(Start {
                rate: words.next()?,
                is_glibc: words.next()? != 0,
                is_guest: words.next()? != 0,
                root: words.next()?,
                command_line: words.text()?,
            }),
            1 => Self::Module(Module {
                library: words.next()?,
                start: words.next()?,
                limit: words.next()?,
                offset: words.next()?,
                path: words.text()?,
                build_id: words.text()?,
            }),
            2 => Self::Name {
                address: words.next()?,
                line: words.next()?,
                text: words.text()?,
                detail: words.text()?,
            },
            ALLOC => Self::Alloc(Alloc::from_words(all.first_chunk()?)?.1),
            4 => Self::Free {
                id: words.next()?,
                bytes: words.next()?,
            },
            5 => Self::Fork {
                slot: words.next()?,
            },
            6 => Self::Note {
                gap: GapKind::from_number(words.next()?),
                text: words.text()?,
            },
            7 => Self::PerfMap { len: words.next()? },
            8 => Self::OwnPerfMap,
            9 => Self::MissedFree,
            10 => Self::Stack(Stack {
                id: words.next()?,
                generation: words.next()?,
                libraries: words.list()?,
                frames: words.list()?,
            }),
            SUM => Self::Sum(Sum::from_words(all.first_chunk()?)?.1),
            MAP => Self::Map(Mapping {
                kind: *Mapping::KINDS.get(words.next()? as usize)?,
                range: words.next()?..words.next()?,
                born: words.next()?,
                weight: words.next()?,
                stack: words.next()?,
            }),
            UNMAP => Self::Unmap {
                range: words.next()?..words.next()?,
                until: words.next()?,
            },
            EXIT => Self::Exit,
            _ => return None,
        };
        Some((time, record))
    }
}
