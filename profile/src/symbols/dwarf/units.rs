//! Finds the compilation units that hold some addresses.

use std::collections::BTreeMap;
use std::ops::Range;

use gimli::{DebugInfoOffset, Dwarf, Result, Unit};

use super::bytes::Bytes;

/// Which of the sorted `addresses` are in a range of code.
///
/// Linkers leave the DWARF of a discarded function at address 0, where in a small file it lies over
/// code that stayed. Such a range holds none.
pub(super) fn within(addresses: &[u64], range: gimli::Range) -> Range<usize> {
    let first = addresses.partition_point(|&address| address < range.begin);
    let inside = |address: &&u64| **address < range.end && range.begin != 0;
    first..first + addresses[first..].iter().take_while(inside).count()
}

/// The units of one file.
pub(super) struct Units<'a, 'd> {
    pub dwarf: &'d Dwarf<Bytes<'a>>,
    /// Where each begins in `.debug_info`.
    pub starts: Vec<usize>,
}

impl<'a, 'd> Units<'a, 'd> {
    pub fn new(dwarf: &'d Dwarf<Bytes<'a>>) -> Result<Self> {
        let (mut headers, mut starts) = (dwarf.units(), Vec::new());
        while let Some(header) = headers.next()? {
            starts.push(header.offset().0);
        }
        Ok(Self { dwarf, starts })
    }

    pub fn open(&self, start: usize) -> Result<Unit<Bytes<'a>>> {
        (self.dwarf).unit(self.dwarf.unit_header(DebugInfoOffset(start))?)
    }

    /// The start of the unit that holds this offset.
    pub fn around(&self, offset: usize) -> usize {
        let after = self.starts.partition_point(|&start| start <= offset);
        after.checked_sub(1).map_or(0, |at| self.starts[at])
    }

    /// By a unit's start: the positions of those of the sorted `addresses` that it may hold.
    pub fn holding(&self, addresses: &[u64]) -> Result<BTreeMap<usize, Vec<usize>>> {
        let mut held = BTreeMap::<_, Vec<_>>::new();
        // This index saves opening each unit, but not every compiler writes it.
        let mut headers = self.dwarf.debug_aranges.headers();
        while let Some(header) = headers.next()? {
            let mut entries = header.entries();
            let held = held.entry(header.debug_info_offset().0).or_default();
            // rustc writes entries that overflow, for variables.
            while let Some(entry) = entries.next().transpose() {
                held.extend(entry.map_or(0..0, |entry| within(addresses, entry.range())));
            }
        }
        for &start in &self.starts {
            if !held.contains_key(&start)
                && let Ok(unit) = self.open(start)
            {
                let mut ranges = self.dwarf.unit_ranges(&unit)?;
                while let Some(range) = ranges.next()? {
                    (held.entry(start).or_default()).extend(within(addresses, range));
                }
            }
        }
        held.retain(|_, positions| {
            positions.sort_unstable();
            positions.dedup();
            !positions.is_empty()
        });
        Ok(held)
    }
}
