//! One thread's Python frames, from the running one outwards.

use super::layout::Chain;
use super::objects::of_type;
use super::{Interpreter, lines, methods};
use crate::runtimes::memory::{pointer, read};
use crate::runtimes::stack::{Name, Text};

/// A damaged list could go round in a circle.
const MOST_STEPS: usize = 8192;

/// A line is found by reading a table from its start. After this many bytes for one stack, its
/// remaining frames get no lines.
const MOST_TABLE_BYTES: usize = 128 << 10;

/// Values of a frame's `owner`. From `ENTRY` on, the frame is the interpreter's own.
const GENERATOR: u8 = 1;
const ENTRY: u8 = 3;

pub struct Frames<'a> {
    python: &'a Interpreter,
    /// 0 at the end.
    frame: usize,
    /// The frame at which the list ends, or 0.
    base: usize,
    /// An address on the C stack, inside the call that runs `frame`.
    anchor: usize,
    steps: usize,
    table_bytes: usize,
    name: Text,
    file: Text,
}

impl<'a> Frames<'a> {
    /// `None` if the thread is running no Python code.
    pub fn of(python: &'a Interpreter, thread: usize) -> Option<Self> {
        let first = pointer(thread, python.layout.thread.frame)?;
        let (frame, anchor) = match python.layout.chain {
            Chain::Objects => (first, read(thread, python.layout.thread.call)?),
            // The `_PyCFrame`'s `current_frame`.
            Chain::Flagged => (pointer(first, 8)?, first),
            Chain::Entries { is_indirect: true } => (pointer(first, 0)?, 0),
            Chain::Entries { is_indirect: false } => (first, 0),
        };
        let base = (python.layout.thread.base_frame).and_then(|at| pointer(thread, at));
        (base != Some(frame)).then_some(())?;
        let mut frames = Self {
            python,
            frame,
            base: base.unwrap_or(0),
            anchor,
            steps: 0,
            table_bytes: 0,
            name: Text::new(),
            file: Text::new(),
        };
        if anchor == 0 {
            frames.find_entry();
        }
        Some(frames)
    }

    fn previous(&mut self, frame: usize) -> Option<usize> {
        self.steps += 1;
        pointer(frame, self.python.layout.frame.previous)
            .filter(|&previous| previous != self.base && self.steps < MOST_STEPS)
    }

    /// Whether the frame that this object stands for is among them.
    pub fn include(mut self, object: usize) -> bool {
        let place = self.python.layout.frame.object;
        std::iter::successors(Some(self.frame), |&frame| self.previous(frame))
            .any(|frame| place.map_or(Some(frame), |at| read(frame, at)) == Some(object))
    }

    fn is_entry(&self, frame: usize) -> bool {
        read::<u8>(frame, self.python.layout.frame.owner).is_some_and(|owner| owner >= ENTRY)
    }

    fn find_entry(&mut self) {
        let mut frame = Some(self.frame);
        // The rest of a deep recursion will not fit anyway.
        for _ in 0..MOST_STEPS / 4 {
            match frame {
                Some(entry) if self.is_entry(entry) => return self.anchor = entry,
                Some(other) => frame = self.previous(other),
                None => return,
            }
        }
    }

    fn advance(&mut self) {
        let left = self.frame;
        self.frame = self.previous(left).unwrap_or(0);
        // Each kind of `CFrame` has the one before it as its last member.
        match self.python.layout.chain {
            Chain::Objects => self.anchor = read(self.anchor, 8).unwrap_or(0),
            // The frame's `is_entry`.
            Chain::Flagged if read::<u8>(left, 68) != Some(0) => {
                self.anchor = read(self.anchor, 16).unwrap_or(0);
            }
            Chain::Entries { .. } if left == self.anchor => self.find_entry(),
            _ => {}
        }
    }

    /// The next frame, if the call that runs it is further down the C stack than `limit`.
    pub fn next_below(&mut self, limit: usize) -> Option<Name> {
        while self.frame != 0 && self.anchor < limit {
            let name = self.name();
            self.advance();
            if name.is_some() {
                return name;
            }
        }
        None
    }

    /// `None` for a frame that is the interpreter's own, half built, or freed.
    fn name(&mut self) -> Option<Name> {
        let (python, frame) = (self.python, self.frame);
        let layout = python.layout;
        // From 3.14 on, the lowest bit says whether the reference is counted.
        let code = of_type(
            read::<usize>(frame, layout.frame.code)? & !1,
            python.types.code,
        )?;
        let first_line = read(code, layout.code.first_line)?;
        let is_entry = !matches!(layout.chain, Chain::Objects) && self.is_entry(frame);
        let table = python.bytes(pointer(code, layout.code.lines)?)?;
        let table = table.take(MOST_TABLE_BYTES - self.table_bytes);
        let table = table.inspect(|_| self.table_bytes += 1);
        let mut name = pointer(code, layout.code.name)?;
        let line = if let Chain::Objects = layout.chain {
            name = methods::qualified_name(python, frame, code, name).unwrap_or(name);
            let at = read::<i32>(frame, layout.frame.instruction)?;
            usize::try_from(at).map_or(Some(first_line), |at| {
                lines::by_pairs(table, first_line, at)
            })
        } else {
            let instruction = pointer(frame, layout.frame.instruction)?;
            let at = instruction.checked_sub(code + layout.code.size)? / 2;
            let is_whole = at >= read::<u32>(code, layout.code.first_traceable)? as usize
                || read(frame, layout.frame.owner) == Some(GENERATOR);
            if !is_whole || is_entry {
                return None;
            }
            lines::by_locations(table, first_line, at)
        };
        Name::frame(
            python.text(name, &mut self.name)?,
            python.text(pointer(code, layout.code.file)?, &mut self.file)?,
            line.and_then(|line| line.try_into().ok()).unwrap_or(0),
        )
    }
}
