//! One free list, and the table of those that each version has.

use std::ptr::with_exposed_provenance_mut as at;

use crate::runtimes::memory::{pointer, read};
use crate::runtimes::python::layout::TYPE;

/// No list holds more objects than this.
pub const LONGEST: u32 = 2000;

/// A count with which a list takes nothing. Before 3.13 the test is only whether it is full.
const FULL: Stop = Stop::Count(LONGEST as i32 + 1);
const DISABLED: Stop = Stop::Count(-1);

#[derive(Clone, Copy)]
enum Shape {
    /// Each entry has the next one at `link`.
    Linked {
        link: usize,
    },
    /// From 3.14 on: each entry begins with the next one, and the count has 64 bits.
    Uniform,
    Array,
    /// One pointer, and no count.
    Single,
}

/// What a list holds, which says how that is freed.
#[derive(Clone, Copy, PartialEq)]
pub enum Entry {
    /// An object that still has its type.
    Object,
    /// A block from `PyObject_Malloc`, and one from `PyMem_Malloc`.
    ObjectBlock,
    MemoryBlock,
}

/// The types whose deallocators can be wrapped.
#[derive(Clone, Copy, PartialEq)]
pub enum Wrapped {
    List,
    Dict,
    Slice,
    Context,
}

/// How a list is kept empty.
#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    /// With this count, Python neither adds to it nor takes from it.
    Count(i32),
    /// There is no such count, so it is emptied after each call of the type's deallocator.
    After(Wrapped),
    /// The same, for dicts' keys. A dict that grows drops keys too, so their count is also watched.
    Keys,
}

/// The places are in bytes from the *base*, which is where an interpreter has its first free float.
#[derive(Clone, Copy)]
pub struct List {
    first: isize,
    count: isize,
    shape: Shape,
    pub entry: Entry,
    pub stop: Stop,
}

impl List {
    const fn new([first, count]: [isize; 2], shape: Shape, entry: Entry, stop: Stop) -> Self {
        Self {
            first,
            count,
            shape,
            entry,
            stop,
        }
    }

    /// The lists of CPython 3.`minor`, with that of floats first. Those are left out whose entries
    /// last only for one operation.
    pub fn all(minor: usize) -> Vec<Self> {
        use {Entry::*, Shape::*, Wrapped as W};
        if minor >= 14 {
            return Self::uniform(minor);
        }
        #[rustfmt::skip]
        let (tuples, lists, dicts, keys, slice, contexts) = match minor {
            10 => (16, [256, 896], [904, 1544], [1552, 2192], 8, [3512, 3520]),
            11 => (16, [256, 896], [904, 1544], [1552, 2192], 8, [3496, 3504]),
            12 => (2416, [2656, 3296], [3320, 4600], [3960, 4604], 2408, [5968, 5976]),
            _ => (8, [248, 888], [896, 1536], [1544, 2184], 2192, [2200, 2208]),
        };
        let (full, key_entry, key_stop) = match minor {
            13 => (DISABLED, MemoryBlock, DISABLED),
            _ => (FULL, ObjectBlock, Stop::Keys),
        };
        // 3.13 would take -1 for lists and dicts too, but code from Nuitka takes an entry at any count but 0.
        #[rustfmt::skip]
        let mut all = vec![
            Self::new([0, -8], Linked { link: TYPE }, ObjectBlock, full),
            Self::new(lists, Array, Object, Stop::After(W::List)),
            Self::new(dicts, Array, Object, Stop::After(W::Dict)),
            Self::new(keys, Array, key_entry, key_stop),
            Self::new([slice, 0], Single, Object, Stop::After(W::Slice)),
            Self::new(contexts, Linked { link: 32 }, Object, Stop::After(W::Context)),
        ];
        // There are 20 lists, by length, and then their counts. In 3.10 the first has the empty tuple.
        all.extend((isize::from(minor == 10)..20).map(|index| {
            let places = [tuples + 8 * index, tuples + 160 + 4 * index];
            Self::new(places, Linked { link: 24 }, Object, full)
        }));
        all
    }

    /// The members of `struct _Py_freelists`. 3.15 adds complex numbers, and writers of bytes.
    fn uniform(minor: usize) -> Vec<Self> {
        let added = usize::from(minor >= 15);
        let runs = [
            (26 + added, Some(Entry::Object)),
            (1, Some(Entry::MemoryBlock)),
            (7, Some(Entry::Object)),
            (2 + added, None),
            (3, Some(Entry::Object)),
        ];
        let entries = (runs.into_iter()).flat_map(|(len, entry)| std::iter::repeat_n(entry, len));
        let list = |first, entry| Self::new([first, first + 8], Shape::Uniform, entry, DISABLED);
        (entries.zip((0..).step_by(16)))
            .filter_map(|(entry, first)| Some(list(first, entry?)))
            .collect()
    }

    /// The address of the low 32 bits of its count.
    pub fn count_at(&self, base: usize) -> usize {
        base.wrapping_add_signed(self.count)
    }

    /// `None` unless such a list is there, with as many entries as it counts. `base` may be wild.
    pub fn verify(&self, base: usize) -> Option<()> {
        let first = base.wrapping_add_signed(self.first);
        let count = match self.shape {
            Shape::Single => (read::<usize>(first, 0)? != 0).into(),
            _ => read::<u32>(self.count_at(base), 0).filter(|&count| count <= LONGEST)?,
        };
        let mut place = first;
        for _ in 0..count {
            let entry = pointer(place, 0)?;
            if self.entry == Entry::Object {
                pointer(pointer(entry, TYPE)?, TYPE)?;
            }
            place = match self.shape {
                Shape::Linked { link } => entry.checked_add(link)?,
                Shape::Uniform => entry,
                Shape::Array | Shape::Single => place + 8,
            };
        }
        let has_end = matches!(self.shape, Shape::Linked { .. } | Shape::Uniform);
        (!has_end || read(place, 0) == Some(0usize)).then_some(())
    }

    /// # Safety
    ///
    /// `base` must be that of an interpreter whose GIL this thread holds.
    pub unsafe fn set_count(&self, base: usize, count: i32) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.shape {
                Shape::Uniform => at::<isize>(self.count_at(base)).write(count as isize),
                Shape::Single => {}
                _ => at::<i32>(self.count_at(base)).write(count),
            }
        }
    }

    /// Takes an entry out, as Python would.
    ///
    /// # Safety
    ///
    /// As for [`set_count`](Self::set_count).
    #[inline]
    pub unsafe fn pop(&self, base: usize) -> Option<usize> {
        let first = at::<usize>(base.wrapping_add_signed(self.first));
        // SAFETY: the caller's promise. A list has as many entries as it counts, unless it is stopped.
        unsafe {
            let count = at::<u32>(self.count_at(base)).read();
            let entry = match self.shape {
                Shape::Single => return Some(first.replace(0)).filter(|&entry| entry != 0),
                _ if !(1..=LONGEST).contains(&count) => return None,
                Shape::Array => first.add(count as usize - 1).read(),
                Shape::Linked { link } => first.replace(at::<usize>(first.read() + link).read()),
                Shape::Uniform => first.replace(at::<usize>(first.read()).read()),
            };
            self.set_count(base, count as i32 - 1);
            Some(entry)
        }
    }
}
