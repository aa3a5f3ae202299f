//! Guards against the DWARF of functions that the linker discarded.
//!
//! GNU ld leaves it at address 0. In a small program or library, a large discarded function then
//! lies over code that stayed, and a lookup can find either.

use addr2line::Context;
use addr2line::gimli::{self, UnitRef};
use hashbrown::HashMap;

use super::files::Slice;
use super::frame::SourceFrame;

/// For each unit that was asked about, where its discarded code ends.
#[derive(Default)]
pub(super) struct Discarded(HashMap<usize, u64>);

impl Discarded {
    /// Whether `frames`, found for `address`, are those of code that stayed.
    pub fn is_clear(
        &mut self,
        context: &Context<Slice>,
        unit: UnitRef<Slice>,
        address: u64,
        frames: &[SourceFrame],
    ) -> gimli::Result<bool> {
        if frames.iter().any(|frame| frame.starts_at_zero) {
            return Ok(false);
        }
        let (Some(program), Some(leaf)) = (&unit.line_program, frames.first()) else {
            return Ok(true);
        };
        let key = unit.header.offset().0;
        if self.0.get(&key).is_some_and(|&end| end <= address)
            || unit.dwo_id.is_some()
            || context.find_location(0)?.is_none()
        {
            return Ok(true);
        }
        let (program, sequences) = program.clone().sequences()?;
        let (discarded, kept): (Vec<_>, Vec<_>) =
            sequences.iter().partition(|sequence| sequence.start == 0);
        let end = discarded
            .iter()
            .map(|sequence| sequence.end)
            .max()
            .unwrap_or(0);
        self.0.insert(key, end);
        if end <= address {
            return Ok(true);
        }
        let mut line = None;
        if let Some(sequence) = kept
            .iter()
            .find(|sequence| (sequence.start..sequence.end).contains(&address))
        {
            let mut rows = program.resume_from(sequence);
            while let Some((_, row)) = rows.next_row()?.filter(|row| row.1.address() <= address) {
                line = row.line();
            }
        }
        Ok(line.is_some_and(|line| line.get() == u64::from(leaf.line)))
    }
}
