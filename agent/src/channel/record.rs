//! What a process tells its collector, and how that is written in a ring's words.

use std::borrow::Cow;

use jemalloc_prof_ledger::event::{Allocation, Kind};

use super::ring::{LONGEST, Ring};

/// A text is cut to this many bytes, so that every record fits.
const LONGEST_TEXT: usize = 3072;
/// The most libraries from `dlopen` that one stack is told with.
pub const STACK_LIBRARIES: usize = 32;
/// Among a stack's libraries, it says that some are missing.
pub const UNKNOWN_LIBRARY: u64 = u64::MAX;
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
    Alloc(Alloc<'a>),
    Free {
        id: u64,
    },
    /// The writer is about to fork the process that gets this slot.
    Fork {
        slot: u64,
    },
    /// What is missing from the process's profile, as a sentence that follows its name.
    Note {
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
    /// Where its jemalloc's tables begin, or 0 if our jemalloc is not its allocator.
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

/// A sample.
#[derive(Clone, Debug, PartialEq)]
pub struct Alloc<'a> {
    pub id: u64,
    pub allocation: Allocation,
    /// The libraries from `dlopen` that the stack passes through.
    pub libraries: Cow<'a, [u64]>,
    pub frames: Cow<'a, [u64]>,
}

/// Nanoseconds on the clock that all processes of a machine share.
pub fn now() -> u64 {
    let mut time = libc::timespec::default();
    // SAFETY: the call fills the structure.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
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
        !matches!(self, Self::Alloc(_))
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
                let numbers = [0, it.rate, it.is_glibc.into(), it.root];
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
            Self::Alloc(sample) => {
                let lists = list_words(&sample.libraries, STACK_LIBRARIES)
                    .chain(list_words(&sample.frames, LONGEST_STACK));
                let it = &sample.allocation;
                #[rustfmt::skip]
                let numbers = [
                    3, sample.id, it.kind as u64, it.address, it.proxy, it.requested, it.usable,
                    it.weight.to_bits(), it.thread, it.is_cleared.into(),
                ];
                push(to, &numbers, lists)
            }
            Self::Free { id } => push(to, &[4, *id], std::iter::empty()),
            Self::Fork { slot } => push(to, &[5, *slot], std::iter::empty()),
            Self::Note { text } => push(to, &[6], text_words(text)),
            Self::PerfMap { len } => push(to, &[7, *len], std::iter::empty()),
            Self::OwnPerfMap => push(to, &[8], std::iter::empty()),
            Self::MissedFree => push(to, &[9], std::iter::empty()),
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
    pub fn decode(words: &[u64]) -> Option<(u64, Self)> {
        let mut words = Words(words);
        let time = words.next()?;
        let record = match words.next()? {
            0 => Self::Start(Start {
                rate: words.next()?,
                is_glibc: words.next()? != 0,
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
            3 => Self::Alloc(Alloc {
                id: words.next()?,
                allocation: Allocation {
                    kind: *[Kind::Heap, Kind::Pooled].get(words.next()? as usize)?,
                    address: words.next()?,
                    proxy: words.next()?,
                    requested: words.next()?,
                    usable: words.next()?,
                    weight: Some(f64::from_bits(words.next()?))
                        .filter(|weight| (0.0..1e30).contains(weight))?,
                    thread: words.next()?,
                    is_cleared: words.next()? != 0,
                },
                libraries: words.list()?,
                frames: words.list()?,
            }),
            4 => Self::Free { id: words.next()? },
            5 => Self::Fork {
                slot: words.next()?,
            },
            6 => Self::Note {
                text: words.text()?,
            },
            7 => Self::PerfMap { len: words.next()? },
            8 => Self::OwnPerfMap,
            9 => Self::MissedFree,
            _ => return None,
        };
        Some((time, record))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_come_back_as_they_were_and_cut_ones_are_refused() {
        let (ring, _file) = Ring::create().unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let [a, b, c] = [(); 3].map(|()| random.u64(..));
            let mut text =
                || Cow::from_iter((0..random.usize(..=LONGEST_TEXT)).map(|_| random.u8(..)));
            let (text, detail) = (text(), text());
            let list = |len, most| Cow::from_iter((0..len % (most as u64 + 1)).map(|at| at ^ c));
            let sent = match a % 10 {
                0 => Record::Start(Start {
                    command_line: text,
                    rate: b,
                    is_glibc: c % 2 == 0,
                    root: a,
                }),
                1 => Record::Module(Module {
                    library: !a,
                    start: a,
                    limit: b,
                    offset: c,
                    path: text,
                    build_id: detail,
                }),
                2 => Record::Name {
                    address: b,
                    line: c,
                    text,
                    detail,
                },
                3 => Record::Alloc(Alloc {
                    id: b,
                    allocation: Allocation {
                        kind: [Kind::Heap, Kind::Pooled][b as usize % 2],
                        address: !a,
                        proxy: !b,
                        requested: !c,
                        usable: c,
                        weight: a as f64,
                        thread: a ^ b,
                        is_cleared: c % 2 == 0,
                    },
                    libraries: list(b, STACK_LIBRARIES),
                    frames: list(c, LONGEST_STACK),
                }),
                4 => Record::Free { id: b },
                5 => Record::Fork { slot: b },
                6 => Record::Note { text },
                7 => Record::PerfMap { len: b },
                8 => Record::OwnPerfMap,
                _ => Record::MissedFree,
            };
            assert!(sent.send(&ring, 0));
            let mut read = Vec::new();
            ring.drain(|_| false, |_, words| read = words.to_vec());
            assert_eq!(Record::decode(&read).unwrap().1, sent);
            assert_eq!(Record::decode(&read[..b as usize % read.len()]), None);
        }
    }
}
