//! Unwinds one frame of the JVM's generated code, and finds the methods that it stands for.

use super::methods::Position;
use super::structs::{Metadata, Scopes, Vm};
use crate::runtimes::memory::{is_text, pointer, read, stream};
use crate::runtimes::stack::{ForeignFrame, Name, Registers, Step};

/// The words of an interpreted frame, from its frame pointer.
const CALLER_SP: isize = -1;
const METHOD: isize = -3;
const BYTECODE: isize = if cfg!(target_arch = "x86_64") { -8 } else { -9 };

/// More methods than the compilers ever inline into one another.
const MOST_SCOPES: usize = 128;

/// `base` plus the 32-bit offset that the object has at `field`.
fn plus(base: usize, object: usize, field: usize) -> Option<usize> {
    base.checked_add(read::<u32>(object, field)? as usize)
}

/// The caller of a frame that ends, at `end`, in a frame pointer and a return address.
fn caller(frame: &ForeignFrame, end: usize) -> Option<Registers> {
    Some(Registers {
        pc: frame.word(end, -1)?,
        sp: end,
        fp: frame.word(end, -2)?,
    })
}

impl Metadata {
    fn of(self, blob: usize) -> Option<usize> {
        match self {
            Self::Inside { data, offset } => {
                plus(blob, blob, data)?.checked_add(read::<u16>(blob, offset)?.into())
            }
            Self::Outside {
                mutable,
                relocations,
            } => plus(pointer(blob, mutable)?, blob, relocations),
        }
    }
}

impl Vm {
    /// The piece of code that holds `pc`. A code heap is cut into segments, and a map has a byte
    /// for each: 0 where a block starts, 255 where it is free, and otherwise how far to go back.
    fn blob(&self, pc: usize) -> Option<usize> {
        let heaps = pointer(self.code_heaps, 0)?;
        let (len, heaps) = (
            read::<u32>(heaps, self.array_len)?,
            pointer(heaps, self.array_data)?,
        );
        let (heap, low) = (0..len.min(8) as usize).find_map(|at| {
            let heap = pointer(heaps, 8 * at)?;
            let bound = |field| read::<usize>(heap, self.code_heap_memory + field);
            let low = bound(self.space_low)?;
            (low..bound(self.space_high)?)
                .contains(&pc)
                .then_some((heap, low))
        })?;
        let map = pointer(heap, self.code_heap_map + self.space_low)?;
        let shift = read::<u32>(heap, self.code_heap_shift).filter(|&shift| shift < 32)?;
        let mut segment = (pc - low) >> shift;
        while let back @ 1.. = read::<u8>(map, segment).filter(|&back| back != 255)? {
            segment = segment.checked_sub(back.into())?;
        }
        let block = low + (segment << shift);
        (read::<u8>(block, self.block_used)? != 0).then(|| block + self.block_size)
    }

    pub fn step(&self, frame: &mut ForeignFrame) -> Step {
        let Some(blob) = self.blob(frame.registers().pc) else {
            return Step::Unknown;
        };
        frame.clear_names();
        (self.unwind(blob, frame)).map_or(Step::Stuck, |caller| frame.step_to(caller))
    }

    fn unwind(&self, blob: usize, frame: &mut ForeignFrame) -> Option<Registers> {
        let Registers { pc, sp, fp } = frame.registers();
        let kind = pointer(blob, self.blob_name)?;
        let by_pointer = caller(frame, fp.wrapping_add(16));
        // The JVM calls into Java by this stub.
        if read(self.call_stub_return, 0) == Some(pc) {
            return by_pointer;
        }
        // Java is only ever called by generated code. Anything else shows that the walk has strayed.
        let is_plausible = |caller: &Registers| caller.sp > sp && self.blob(caller.pc).is_some();
        if is_text(kind, "Interpreter") {
            let sp = frame.word(fp, CALLER_SP)?;
            let caller = Some(Registers { sp, ..by_pointer? }).filter(is_plausible)?;
            let position = Position::Address(frame.word(fp, BYTECODE)?);
            self.name(frame.word(fp, METHOD)?, position, frame);
            return Some(caller);
        }
        let by_size = (usize::try_from(read::<i32>(blob, self.blob_frame_words)?).ok())
            .and_then(|words| caller(frame, sp + 8 * words));
        if is_text(kind, "nmethod") || is_text(kind, "native nmethod") {
            // Only calls that can stop for the collector have a record.
            if self.name_scopes(blob, pc, frame).is_none() {
                frame.clear_names();
                self.name(
                    pointer(blob, self.compiled_method)?,
                    Position::Unknown,
                    frame,
                );
            }
            return by_size.filter(is_plausible);
        }
        // A virtual thread's outer frames stay on the Java heap until it returns into them.
        let continuation = b"StubRoutines (cont";
        if stream(kind).take(continuation.len()).eq(*continuation) {
            frame.push(Name::frame(b"[parked frames]", b"", 0)?);
        }
        if is_text(kind, "UpcallStub") || is_text(kind, "upcall_stub") {
            return by_pointer;
        }
        by_size.or(by_pointer).filter(is_plausible)
    }

    /// Names the methods of a compiled frame: the inlined ones, and then its own.
    fn name_scopes(&self, blob: usize, pc: usize, frame: &mut ForeignFrame) -> Option<()> {
        let (code, pcs, data, methods) = match self.scopes {
            Scopes::Inside {
                code,
                data,
                pcs_end,
                metadata,
            } => (
                pointer(blob, code)?,
                plus(blob, blob, self.compiled_pcs)?..plus(blob, blob, pcs_end)?,
                pointer(blob, data)?,
                plus(blob, blob, metadata)?,
            ),
            Scopes::Outside {
                code,
                immutable,
                data,
                metadata,
            } => {
                let immutable = pointer(blob, immutable)?;
                let data = plus(immutable, blob, data)?;
                (
                    plus(blob, blob, code)?,
                    plus(immutable, blob, self.compiled_pcs)?..data,
                    data,
                    metadata.of(blob)?,
                )
            }
        };
        let record = self.record_at(pcs, i32::try_from(pc.checked_sub(code)?).ok()?)?;
        let mut scope = read::<u32>(record, self.pc_scope).filter(|&scope| scope != 0)?;
        for _ in 0..MOST_SCOPES {
            let mut bytes = stream(data.checked_add(scope as usize)?);
            scope = self.number(&mut bytes)?;
            // Both are stored with 1 added. A bytecode index of -1 is the method's entry.
            let (method, index) = (self.number(&mut bytes)?, self.number(&mut bytes)?);
            let method = pointer(methods, 8 * method.checked_sub(1)? as usize)?;
            self.name(
                method,
                Position::Index(index.saturating_sub(1) as usize),
                frame,
            );
            if scope == 0 {
                return Some(());
            }
        }
        None
    }

    /// The record for the return address that is `offset` bytes into the code. They are sorted.
    fn record_at(&self, pcs: std::ops::Range<usize>, offset: i32) -> Option<usize> {
        let (mut low, mut high) = (0, pcs.len() / self.pc_size);
        while low < high {
            let middle = low.midpoint(high);
            let record = pcs.start + middle * self.pc_size;
            match read::<i32>(record, self.pc_offset)?.cmp(&offset) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Equal => return Some(record),
                std::cmp::Ordering::Greater => high = middle,
            }
        }
        None
    }
}
