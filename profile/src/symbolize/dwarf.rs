//! Files, lines and inlined functions.

use std::borrow::Cow;
use std::io::{Read, Seek};

use addr2line::gimli::{self, SectionId};
use object::{Object, ObjectSection, ReadCache};

use crate::model::{Function, Line};
use crate::table::Table;
use crate::{Error, Result};

fn damaged(error: impl std::fmt::Display) -> Error {
    Error::Binary(format!(
        "the DWARF data cannot be read ({error}); ask for function names only"
    ))
}

/// Replaces the symbol table's answer for each address with DWARF's, where it has one. Returns
/// whether it had any.
pub(super) fn add_lines(
    file: impl Read + Seek,
    addresses: &[u64],
    lines: &mut [Vec<Line>],
    functions: &mut Table<Function>,
) -> Result<bool> {
    let data = ReadCache::new(file);
    let object = object::File::parse(&data).map_err(damaged)?;
    let sections = gimli::DwarfSections::load(|id| {
        let describes_variables = matches!(
            id,
            SectionId::DebugLoc | SectionId::DebugLocLists | SectionId::DebugTypes
        );
        let section = object
            .section_by_name(id.name())
            .filter(|_| !describes_variables);
        section.map_or(Ok(Cow::default()), |section| section.uncompressed_data())
    })
    .map_err(damaged)?;
    let endian = if object.is_little_endian() {
        gimli::RunTimeEndian::Little
    } else {
        gimli::RunTimeEndian::Big
    };
    let dwarf = sections.borrow(|section| gimli::EndianSlice::new(section, endian));
    let context = addr2line::Context::from_dwarf(dwarf).map_err(damaged)?;
    let mut any = false;
    for (&address, lines) in addresses.iter().zip(lines) {
        let mut found = Vec::new();
        let mut frames = context
            .find_frames(address)
            .skip_all_loads()
            .map_err(damaged)?;
        while let Some(frame) = frames.next().map_err(damaged)? {
            let name = frame
                .function
                .map(|function| function.name.to_string_lossy().into_owned());
            let (file, line) = frame
                .location
                .map_or((None, None), |location| (location.file, location.line));
            let function = Function::from_symbol(
                name.unwrap_or_default(),
                file.unwrap_or_default().to_owned(),
            );
            found.push((function, line.unwrap_or(0)));
        }
        let Some((outermost, _)) = found.last_mut() else {
            continue;
        };
        // Line tables alone give a function's name without its path.
        if let Some(symbol) = lines.first() {
            let file = std::mem::take(&mut outermost.file);
            *outermost = Function {
                file,
                ..functions[symbol.function as usize].clone()
            };
        }
        found.retain(|(function, _)| !function.name.is_empty());
        *lines = found
            .into_iter()
            .map(|(function, line)| Line {
                function: functions.intern(function),
                line,
            })
            .collect();
        any = true;
    }
    Ok(any)
}
