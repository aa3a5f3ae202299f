//! A sample's stack, as a runtime sees it and edits it. Nothing here calls `malloc` or panics.

use std::ffi::{CStr, c_uint, c_void};
use std::ops::Range;
use std::{ptr, slice};

use jemalloc_sys_fork::{self as sys, je_prof_name_t};

use super::ffi::{self, RawFrame, RawStack};

/// A name in the making. What does not fit is left out.
pub struct Text {
    bytes: [u8; sys::JE_PROF_NAME_LEN_MAX as usize],
    len: usize,
}

impl Text {
    pub fn new() -> Self {
        Self {
            bytes: [0; sys::JE_PROF_NAME_LEN_MAX as usize],
            len: 0,
        }
    }

    pub fn truncate(&mut self, len: usize) -> &mut Self {
        self.len = self.len.min(len);
        self
    }

    pub fn extend(&mut self, bytes: impl IntoIterator<Item = u8>) -> &mut Self {
        for (slot, byte) in self.bytes[self.len..].iter_mut().zip(bytes) {
            *slot = byte;
            self.len += 1;
        }
        self
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// The address that stands for a named frame or a label.
#[derive(Clone, Copy, Default)]
pub struct Name(usize);

impl Name {
    /// `line` is 0 if it is not known.
    pub fn frame(function: &[u8], file: &[u8], line: u32) -> Option<Self> {
        Self::intern(sys::JE_PROF_NAME_FRAME, function, file, line)
    }

    pub fn label(key: &[u8], value: &[u8]) -> Option<Self> {
        Self::intern(sys::JE_PROF_NAME_LABEL, key, value, 0)
    }

    fn intern(kind: u32, text: &[u8], detail: &[u8], line: u32) -> Option<Self> {
        let name = je_prof_name_t {
            kind,
            line,
            name: text.as_ptr().cast(),
            name_len: text.len(),
            detail: detail.as_ptr().cast(),
            detail_len: detail.len(),
        };
        // SAFETY: the texts last for the call, which copies them.
        Some(Self(unsafe { ffi::intern(&name) })).filter(|name| name.0 != 0)
    }

    pub fn address(self) -> usize {
        self.0
    }
}

/// What a runtime has made of a frame. The values are those of `profx_foreign_result_t`.
#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    /// The code is not its own.
    Unknown,
    /// The registers are now the caller's.
    Stepped,
    /// The caller cannot be found.
    Stuck,
}

#[derive(Clone, Copy)]
pub struct Registers {
    pub pc: usize,
    pub sp: usize,
    pub fp: usize,
}

/// A frame of code that is in no file.
pub struct ForeignFrame<'a> {
    raw: &'a mut RawFrame,
    thread: *mut ffi::Thread,
}

impl ForeignFrame<'_> {
    pub fn registers(&self) -> Registers {
        let RawFrame { pc, sp, fp, .. } = *self.raw;
        Registers { pc, sp, fp }
    }

    /// Moves on to the caller. This comes last: [`word`](Self::word) goes by the registers.
    pub fn step_to(&mut self, caller: Registers) -> Step {
        (self.raw.pc, self.raw.sp, self.raw.fp) = (caller.pc, caller.sp, caller.fp);
        self.raw.readable_end = 0;
        Step::Stepped
    }

    /// The word that is `index` words from `base`, if that is in this frame or a caller's.
    pub fn word(&self, base: usize, index: isize) -> Option<usize> {
        let address = base.checked_add_signed(index.checked_mul(8)?)?;
        let is_valid = address % 8 == 0
            && (self.raw.sp..self.raw.readable_end.saturating_sub(7)).contains(&address);
        // SAFETY: the unwinder has found that this part of the thread's stack can be read.
        is_valid.then(|| unsafe { ptr::with_exposed_provenance::<usize>(address).read_volatile() })
    }

    /// Takes the frame's address out of the stack, for names to take its place.
    pub fn clear_names(&mut self) {
        self.raw.nnames = 0;
    }

    /// Adds a function that the frame stands for, the innermost first.
    pub fn push(&mut self, name: Name) {
        if self.raw.nnames < self.raw.max_names {
            // SAFETY: there is room for `max_names`.
            unsafe { self.raw.names.add(self.raw.nnames as usize).write(name.0) };
            self.raw.nnames += 1;
        }
    }

    /// What the library with the code at `pc` exports. Unlike `dlsym`, it takes no lock.
    pub fn variable(&self, pc: usize, name: &CStr) -> Option<usize> {
        // SAFETY: the thread's state is that of the walk in progress, and the name a C string.
        Some(unsafe { ffi::variable(self.thread, pc, name.as_ptr()) }).filter(|&at| at != 0)
    }
}

/// Return addresses and names, leaf first.
pub struct Stack<'a> {
    raw: &'a mut RawStack,
    /// These two are as long as the stack may get.
    frames: &'a mut [usize],
    sps: &'a mut [usize],
    /// Whether it goes through generated code that no runtime knew.
    pub has_unknown_code: bool,
}

impl<'a> Stack<'a> {
    /// Walks this thread's stack, with `step` for the frames of generated code.
    ///
    /// # Safety
    ///
    /// `raw` must be what jemalloc has passed to the hook, which must not return during `'a`.
    pub unsafe fn walk<F: FnMut(&mut ForeignFrame) -> Step>(raw: *mut RawStack, step: F) -> Self {
        type Walk<F> = (F, *mut ffi::Thread, bool);
        unsafe extern "C" fn on_frame<F: FnMut(&mut ForeignFrame) -> Step>(
            walk: *mut c_void,
            raw: *mut RawFrame,
        ) -> c_uint {
            // SAFETY: `walk` is the value below, and the frame is lent for this call.
            let ((step, thread, has_unknown_code), raw) =
                unsafe { (&mut *walk.cast::<Walk<F>>(), &mut *raw) };
            let thread = *thread;
            let step = step(&mut ForeignFrame { raw, thread });
            *has_unknown_code |= step == Step::Unknown;
            step as c_uint
        }
        // SAFETY: the caller's promise. Both arrays are this thread's, and hold `max` words.
        unsafe {
            let mut walk: Walk<F> = (step, (*raw).thread, false);
            ffi::walk(raw, Some(on_frame::<F>), (&raw mut walk).cast());
            let raw = &mut *raw;
            Self {
                frames: slice::from_raw_parts_mut(raw.frames, raw.max as usize),
                sps: slice::from_raw_parts_mut(raw.sps, raw.max as usize),
                has_unknown_code: walk.2,
                raw,
            }
        }
    }

    pub fn frames(&self) -> &[usize] {
        &self.frames[..self.raw.len as usize]
    }

    /// Whether an address is in the part of the thread's stack that was walked.
    pub fn holds(&self, address: usize) -> bool {
        let sps = &self.sps[..self.raw.len as usize];
        (sps.first().zip(sps.last())).is_some_and(|(&low, &high)| (low..high).contains(&address))
    }

    /// The code of the library from `dlopen` whose path ends so, if the stack goes through it.
    pub fn library(&self, ending: &CStr) -> Option<Range<usize>> {
        let mut range = [0; 2];
        // SAFETY: the stack has been walked, the text is a C string, and the call fills the array.
        unsafe { ffi::library(self.raw, ending.as_ptr(), range.as_mut_ptr()) }
            .then_some(range[0]..range[1])
    }

    /// Adds labels, the innermost first. If need be, frames at the root make room for them.
    pub fn add_labels(&mut self, labels: &[Name]) {
        // One place is left for a mark.
        let Some(room) = self.frames.len().checked_sub(labels.len() + 1) else {
            return;
        };
        let mut len = self.raw.len as usize;
        if len > room && !labels.is_empty() {
            (len, self.raw.end) = (room, ffi::TRUNCATED);
        }
        let sp = self.sps[..len].last().copied().unwrap_or(0);
        for label in labels {
            (self.frames[len], self.sps[len]) = (label.0, sp);
            len += 1;
        }
        self.raw.len = len as c_uint;
    }

    /// Empties the stack, and gives its frames back one by one, to be pushed again among others.
    pub fn rewrite(&mut self) -> Rewrite<'_, 'a> {
        let len = std::mem::take(&mut self.raw.len) as usize;
        let next = self.frames.len() - len;
        self.frames.copy_within(..len, next);
        self.sps.copy_within(..len, next);
        Rewrite { stack: self, next }
    }
}

/// A frame of a stack that is being rewritten.
pub struct Native {
    pub address: usize,
    /// The part of the thread's stack that holds its variables.
    pub variables: Range<usize>,
}

/// The frames that are still to come wait at the far end of the stack's own arrays.
pub struct Rewrite<'s, 'a> {
    stack: &'s mut Stack<'a>,
    next: usize,
}

impl Rewrite<'_, '_> {
    pub fn next_native(&mut self) -> Option<Native> {
        let Stack { frames, sps, .. } = self.stack;
        let (&address, &sp) = frames.get(self.next).zip(sps.get(self.next))?;
        self.next += 1;
        let variables = sp..sps.get(self.next).copied().unwrap_or(sp);
        Some(Native { address, variables })
    }

    /// Returns whether there was room.
    pub fn push(&mut self, address: usize, sp: usize) -> bool {
        let Stack {
            raw, frames, sps, ..
        } = self.stack;
        let len = raw.len as usize;
        if len == self.next {
            (self.next, raw.end) = (frames.len(), ffi::TRUNCATED);
        }
        if len < frames.len() {
            (frames[len], sps[len]) = (address, sp);
            raw.len += 1;
        }
        len < frames.len()
    }
}
