//! Finds the functions at some addresses, in one pass over a unit's entries.

use gimli::{Abbreviation, AttributeValue, EntriesRaw, Range, Result, UnitOffset, UnitRef};

use super::bytes::Bytes;
use super::units::within;

/// Where an entry is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Reference {
    /// In the unit that refers to it.
    Unit(usize),
    /// In the same file.
    File(usize),
    /// In the file that dwz made.
    Supplement(usize),
}

impl Reference {
    pub fn of(value: &AttributeValue<Bytes>) -> Option<Self> {
        match value {
            AttributeValue::UnitRef(at) => Some(Self::Unit(at.0)),
            AttributeValue::DebugInfoRef(at) => Some(Self::File(at.0)),
            AttributeValue::DebugInfoRefSup(at) => Some(Self::Supplement(at.0)),
            _ => None,
        }
    }
}

/// A function's code, on its own or inlined.
#[derive(Clone, Copy)]
pub(super) struct Scope {
    pub entry: UnitOffset,
    /// The entry that has its name.
    pub origin: Reference,
    /// Where it was inlined: a file of the unit's line table, and a line.
    pub call_file: Option<u64>,
    pub call_line: u32,
}

/// For each of the sorted `addresses`, its function and then those that were inlined there.
pub(super) fn scopes_at(unit: UnitRef<Bytes>, addresses: &[u64]) -> Result<Vec<Vec<Scope>>> {
    let mut found = vec![Vec::<Scope>::new(); addresses.len()];
    let mut left = addresses.len();
    // The scopes around the current entry that hold any of the addresses, each with its depth.
    let mut open: Vec<(isize, UnitOffset)> = Vec::new();
    let (mut entries, mut ranges) = (unit.entries_raw(None)?, Vec::new());
    while !entries.is_empty() && (left > 0 || !open.is_empty()) {
        let (depth, entry) = (entries.next_depth(), entries.next_offset());
        let Some(shape) = entries.read_abbreviation()? else {
            continue;
        };
        while open.pop_if(|scope| scope.0 >= depth).is_some() {}
        let around = match (shape.tag(), open.last()) {
            (gimli::DW_TAG_subprogram, _) if has_code(shape) => None,
            (gimli::DW_TAG_inlined_subroutine, Some(around)) => Some(around.1),
            _ => {
                entries.skip_attributes(shape.attributes())?;
                continue;
            }
        };
        let scope = read(unit, &mut entries, shape, entry, &mut ranges)?;
        for at in ranges.iter().flat_map(|&range| within(addresses, range)) {
            // Of scopes that overlap, the first one counts.
            if found[at].last().map(|scope| scope.entry) == around {
                found[at].push(scope);
                left -= usize::from(around.is_none());
                if open.last() != Some(&(depth, entry)) {
                    open.push((depth, entry));
                }
            }
        }
    }
    Ok(found)
}

fn has_code(shape: &Abbreviation) -> bool {
    let mut names = shape.attributes().iter().map(|spec| spec.name());
    names.any(|name| matches!(name, gimli::DW_AT_low_pc | gimli::DW_AT_ranges))
}

/// Reads the attributes of the entry whose abbreviation has just been read. `ranges` gets its code.
fn read<'a>(
    unit: UnitRef<Bytes<'a>>,
    entries: &mut EntriesRaw<Bytes<'a>>,
    shape: &Abbreviation,
    entry: UnitOffset,
    ranges: &mut Vec<Range>,
) -> Result<Scope> {
    let mut scope = Scope {
        entry,
        origin: Reference::Unit(entry.0),
        call_file: None,
        call_line: 0,
    };
    let (mut begin, mut end, mut size) = (None, None, None);
    ranges.clear();
    for &spec in shape.attributes() {
        let attribute = entries.read_attribute(spec)?;
        match spec.name() {
            gimli::DW_AT_low_pc => begin = unit.attr_address(attribute.value())?,
            gimli::DW_AT_high_pc => match attribute.value() {
                AttributeValue::Udata(bytes) => size = Some(bytes),
                value => end = unit.attr_address(value)?,
            },
            gimli::DW_AT_ranges => {
                let mut list = unit.attr_ranges(attribute.value())?;
                while let Some(range) = list.as_mut().map_or(Ok(None), |list| list.next())? {
                    ranges.push(range);
                }
            }
            gimli::DW_AT_abstract_origin => {
                scope.origin = Reference::of(&attribute.value()).unwrap_or(scope.origin);
            }
            gimli::DW_AT_call_file => scope.call_file = attribute.udata_value(),
            gimli::DW_AT_call_line => scope.call_line = attribute.udata_value().unwrap_or(0) as u32,
            _ => {}
        }
    }
    let end = end.or_else(|| begin?.checked_add(size?));
    ranges.extend(begin.zip(end).map(|(begin, end)| Range { begin, end }));
    Ok(scope)
}
