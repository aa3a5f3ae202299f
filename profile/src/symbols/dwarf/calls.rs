//! Reads where a function's calls return to, which compilers record for optimised code.

use gimli::{UnitOffset, UnitRef};

use super::bytes::Bytes;
use super::scopes::scopes_at;
use super::sections::{Sections, damaged};
use super::units::Units;
use crate::model::Result;
use crate::symbols::elf::Elf;

/// For each of the file's sorted addresses, whether a call returns to it or to the next byte. `None`
/// where the function does not list all its calls.
pub(in crate::symbols) fn calls_at(elf: &mut Elf, addresses: &[u64]) -> Result<Vec<Option<bool>>> {
    let dwarf = Sections::new(Box::new(&mut elf.file), &elf.layout, u64::MAX)?.dwarf()?;
    let units = Units::new(&dwarf).map_err(damaged)?;
    let mut calls = vec![None; addresses.len()];
    for (start, positions) in units.holding(addresses).map_err(damaged)? {
        let unit = units.open(start).map_err(damaged)?;
        let unit = unit.unit_ref(&dwarf);
        let held: Vec<_> = positions.iter().map(|&at| addresses[at]).collect();
        for (scopes, at) in scopes_at(unit, &held)
            .map_err(damaged)?
            .iter()
            .zip(positions)
        {
            calls[at] = calls[at].or_else(|| is_call(unit, scopes.first()?.entry, addresses[at]));
        }
    }
    Ok(calls)
}

fn is_call(unit: UnitRef<Bytes>, function: UnitOffset, address: u64) -> Option<bool> {
    let mut entries = unit.entries_at_offset(function).ok()?;
    let function = entries.next_dfs().ok()??;
    let depth = function.depth();
    (function.attr(gimli::DW_AT_call_all_calls))
        .or(function.attr(gimli::DW_AT_GNU_all_call_sites))?;
    while let Some(entry) = entries
        .next_dfs()
        .ok()?
        .filter(|entry| entry.depth() > depth)
    {
        let returns_to = match entry.tag() {
            gimli::DW_TAG_call_site => entry.attr_value(gimli::DW_AT_call_return_pc),
            gimli::DW_TAG_GNU_call_site => entry.attr_value(gimli::DW_AT_low_pc),
            _ => continue,
        };
        if unit.attr_address(returns_to?).ok()??.wrapping_sub(address) <= 1 {
            return Some(true);
        }
    }
    Some(false)
}
