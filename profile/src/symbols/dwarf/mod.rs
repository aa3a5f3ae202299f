//! Files, lines and inlined functions.

mod calls;
mod discarded;
mod files;
mod frame;
mod short_names;

use std::cell::OnceCell;
use std::path::Path;
use std::sync::Arc;

use addr2line::gimli::{self, AttributeValue, DwarfFileType, DwarfSections, UnitRef};
use addr2line::{Context, LookupContinuation, LookupResult};
use hashbrown::HashMap;
use object::ReadCache;

pub(super) use self::calls::calls_at;
use self::files::{Slice, damaged, endian_of};
use self::frame::EntryId;
pub(super) use self::frame::SourceFrame;
use super::elf::Elf;
use super::search::{DebugSearch, unavailable};
use crate::model::{Error, Result};

pub(super) struct Lines {
    /// For each address, the innermost function first. Empty where DWARF says nothing reliable.
    pub frames: Vec<Vec<SourceFrame>>,
    /// Why some addresses have none.
    pub problem: Option<Error>,
}

/// Looks the file's own `addresses` up. `binary` is the path of the file that ran.
pub(super) fn look_up(
    elf: &mut Elf,
    binary: &Path,
    addresses: &[u64],
    search: Option<&DebugSearch>,
) -> Result<Lines> {
    let data = ReadCache::new(&mut elf.file);
    let object = object::File::parse(&data).map_err(damaged)?;
    let endian = endian_of(&object);
    let supplement = files::supplement(&object, &elf.path, search)?;
    let sections = DwarfSections::load(|id| files::section(&object, id, false))?;
    // Split units are read when first needed, and the context borrows them from here.
    let packages = OnceCell::new();
    let units: Vec<_> = addresses.iter().map(|_| OnceCell::new()).collect();
    let mut dwarf = sections.borrow(|section| Slice::new(section, endian));
    if let Some(supplement) = &supplement {
        dwarf.set_sup(supplement.borrow(|section| Slice::new(section, endian)));
    }
    let context = Context::from_dwarf(dwarf).map_err(damaged)?;

    let beside = [binary, &elf.path];
    let mut missing = HashMap::new();
    let (mut discarded, mut overlaid) = (discarded::Discarded::default(), false);
    let mut frames = Vec::new();
    for (&address, dwo) in addresses.iter().zip(&units) {
        let mut lookup = context.find_dwarf_and_unit(address);
        let unit = loop {
            let (load, continuation) = match lookup {
                LookupResult::Output(unit) => break unit,
                LookupResult::Load { load, continuation } => (load, continuation),
            };
            let split = search.and_then(|search| {
                let packages = packages.get_or_init(|| files::packages(&beside, search));
                let packed = packages.iter().find_map(|package| {
                    let empty = Slice::new(&[], endian);
                    let package = package.borrow(|section| Slice::new(section, endian), empty);
                    package.ok()?.find_cu(load.dwo_id, &load.parent).ok()?
                });
                packed.or_else(|| {
                    dwo.set(files::split_unit(&load, &beside, search, endian)?)
                        .ok()?;
                    let mut dwarf = dwo.get()?.borrow(|section| Slice::new(section, endian));
                    dwarf.make_dwo(&load.parent);
                    Some(dwarf)
                })
            });
            if split.is_none() {
                missing.insert(load.dwo_id, files::split_name(&load));
            }
            lookup = continuation.resume(split.map(Arc::new));
        };
        let mut found = Vec::new();
        if let Some(unit) = unit {
            found = frames_at(&context, unit, address).map_err(damaged)?;
            if !discarded
                .is_clear(&context, unit, address, &found)
                .map_err(damaged)?
            {
                overlaid = true;
                found.clear();
            }
        }
        frames.push(found);
    }
    short_names::qualify(frames.iter_mut().flatten());
    let problem = match missing.values().min() {
        Some(name) => Some(unavailable(format!(
            "its split DWARF is in no .dwp file, and {} is missing or stale",
            name.display()
        ))),
        None => overlaid.then(|| Error::Binary("the DWARF of discarded functions hides some; link with lld, or without --gc-sections".to_owned())),
    };
    Ok(Lines { frames, problem })
}

fn frames_at<'a>(
    context: &Context<Slice<'a>>,
    unit: UnitRef<Slice<'a>>,
    address: u64,
) -> gimli::Result<Vec<SourceFrame>> {
    let is_skeleton = unit.dwo_id.is_some() && unit.dwarf.file_type == DwarfFileType::Main;
    let mut found = Vec::new();
    let mut frames = context.find_frames(address).skip_all_loads()?;
    while let Some(frame) = frames.next()? {
        // The line may be in a function that was inlined, which only the split unit would tell.
        if is_skeleton && frame.function.is_none() {
            return Ok(Vec::new());
        }
        let entry = frame.dw_die_offset.and_then(|at| unit.entry(at).ok());
        let attribute = |name| entry.as_ref()?.attr_value(name);
        let start = attribute(gimli::DW_AT_low_pc).map(|start| unit.attr_address(start));
        let function = frame.function.as_ref();
        let name = function.map(|function| function.name.to_string_lossy());
        let name = name.unwrap_or_default().into_owned();
        let has_paths = function.is_some_and(|function| {
            use gimli::{DW_LANG_C, DW_LANG_C11, DW_LANG_C17, DW_LANG_C89, DW_LANG_C99};
            let c = [
                DW_LANG_C,
                DW_LANG_C89,
                DW_LANG_C99,
                DW_LANG_C11,
                DW_LANG_C17,
            ];
            function
                .language
                .is_some_and(|language| !c.contains(&language))
        });
        // Linker names start with an underscore, and so do the runtime's unmangled functions.
        let is_short = has_paths && !name.starts_with('_');
        let is_inlined =
            (entry.as_ref()).is_some_and(|entry| entry.tag() == gimli::DW_TAG_inlined_subroutine);
        // Split units all start at offset 0, but each has its own id.
        let unit_key = (unit.dwo_id).map_or(unit.header.offset().0, |id| id.0 as usize);
        let origin = match attribute(gimli::DW_AT_abstract_origin) {
            _ if !is_short || !is_inlined => None,
            Some(AttributeValue::UnitRef(at)) => Some(EntryId {
                unit: unit_key,
                offset: at.0,
            }),
            Some(AttributeValue::DebugInfoRef(at) | AttributeValue::DebugInfoRefSup(at)) => {
                Some(EntryId {
                    unit: usize::MAX,
                    offset: at.0,
                })
            }
            _ => None,
        };
        let location = frame.location.as_ref();
        found.push(SourceFrame {
            name,
            file: (location
                .and_then(|location| location.file)
                .unwrap_or_default())
            .to_owned(),
            line: location.and_then(|location| location.line).unwrap_or(0),
            entry: origin,
            starts_at_zero: start == Some(Ok(Some(0))),
        });
    }
    Ok(found)
}
