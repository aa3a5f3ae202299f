//! Turns a profile's addresses into a file's.

use super::elf::{Kind, Layout, Segment};
use crate::model::{Error, Mapping, Result};

const PAGE_SIZES: [u64; 3] = [4 << 10, 16 << 10, 64 << 10];

impl Segment {
    pub(super) fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.address) < self.memory_size
    }

    /// The sizes that a mapping of the whole segment can have.
    pub(super) fn mapped_sizes(&self) -> impl Iterator<Item = u64> {
        let in_pages = PAGE_SIZES.into_iter().filter_map(|page| {
            (self.address % page)
                .checked_add(self.memory_size)?
                .checked_next_multiple_of(page)
        });
        in_pages.chain([self.memory_size])
    }
}

impl Mapping {
    /// Some converters write the addresses that the file was linked for, as addr2line takes them.
    /// They show it by a mapping at zero, where no process has code, or by addresses outside it.
    fn has_linked_addresses(&self, addresses: &[u64]) -> bool {
        let is_outside = |address| !(self.start..self.limit).contains(address);
        (self.start, self.file_offset) == (0, 0) || addresses.iter().all(is_outside)
    }
}

impl Layout {
    fn is_code(&self, address: u64) -> bool {
        self.code.iter().any(|segment| segment.holds(address))
    }

    /// What to add to an address of the profile to get the file's.
    fn bias(&self, mapping: &Mapping, addresses: &[u64]) -> Option<u64> {
        if (self.kind == Kind::FixedProgram || mapping.has_linked_addresses(addresses))
            && addresses.iter().any(|&address| self.is_code(address))
        {
            return Some(0);
        }
        let size = mapping.limit.saturating_sub(mapping.start);
        let offset = mapping.file_offset;
        let has_offsets = |segment: &Segment| segment.file_size == segment.memory_size;
        let first_address = if self.code.iter().all(has_offsets) {
            let overlap = |segment: &&Segment| {
                let end = segment.offset.saturating_add(segment.file_size);
                end.min(offset.saturating_add(size))
                    .saturating_sub(segment.offset.max(offset))
            };
            let segment = self.code.iter().max_by_key(overlap);
            let segment = segment.filter(|segment| overlap(segment) > 0)?;
            segment
                .address
                .wrapping_sub(segment.offset)
                .wrapping_add(offset)
        } else {
            // A debug file keeps its segments' addresses but not their offsets. The two agree modulo
            // the alignment, and a mapping of a whole segment starts less than a page before it.
            // Where only a part is mapped, nothing tells which.
            let whole = self.code.iter().filter(|code| code.memory_size <= size);
            let segment = whole.max_by_key(|segment| segment.memory_size)?;
            segment
                .address
                .wrapping_sub(segment.address.wrapping_sub(offset) % segment.align.max(1))
        };
        Some(first_address.wrapping_sub(mapping.start))
    }

    /// The file's address for each of the mapping's. Refuses a file with another build id.
    pub(super) fn translate(&self, mapping: &Mapping, addresses: &[u64]) -> Result<Vec<u64>> {
        if !mapping.build_id.is_empty() && self.build_id != mapping.build_id {
            return Err(Error::WrongBuild {
                expected: mapping.build_id.clone(),
                found: self.build_id.clone(),
            });
        }
        let bias = self.bias(mapping, addresses).ok_or_else(|| {
            Error::Binary(
                "the file has no code where the process had; is it another build?".to_owned(),
            )
        })?;
        let translate = |address: &u64| address.wrapping_add(bias);
        Ok(addresses.iter().map(translate).collect())
    }
}
