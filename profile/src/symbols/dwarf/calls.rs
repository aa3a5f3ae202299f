//! Reads where a function's calls return to, which compilers record for optimised code.

use addr2line::Context;
use addr2line::gimli::{self, DwarfSections};
use object::ReadCache;

use super::files::{self, Slice, damaged, endian_of};
use crate::model::Result;
use crate::symbols::elf::Elf;

/// For each of the file's addresses, whether a call returns to it or to the next byte. `None` where
/// the function does not list all its calls.
pub(in crate::symbols) fn calls_at(elf: &mut Elf, addresses: &[u64]) -> Result<Vec<Option<bool>>> {
    let data = ReadCache::new(&mut elf.file);
    let object = object::File::parse(&data).map_err(damaged)?;
    let sections = DwarfSections::load(|id| files::section(&object, id, false))?;
    let dwarf = sections.borrow(|section| Slice::new(section, endian_of(&object)));
    let context = Context::from_dwarf(dwarf).map_err(damaged)?;
    Ok(addresses
        .iter()
        .map(|&address| is_call(&context, address))
        .collect())
}

fn is_call(context: &Context<Slice>, address: u64) -> Option<bool> {
    let unit = context.find_dwarf_and_unit(address).skip_all_loads()?;
    let mut frames = context.find_frames(address).skip_all_loads().ok()?;
    let outermost = std::iter::from_fn(|| frames.next().ok()?).last()?;
    let mut entries = unit.entries_at_offset(outermost.dw_die_offset?).ok()?;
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
