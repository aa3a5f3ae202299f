//! Loads DWARF sections: a file's own, and those that dwz or split DWARF moved to other files.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use addr2line::SplitDwarfLoad;
use addr2line::gimli::{self, DwarfPackageSections, DwarfSections, Reader, SectionId};
use object::{Object, ObjectSection, ReadCache, ReadRef};

use crate::model::{Error, Result, hex};
use crate::symbols::elf::{Elf, Source};
use crate::symbols::search::{DebugSearch, directories_of, path_of, unavailable};

pub(super) type Slice<'a> = gimli::EndianSlice<'a, gimli::RunTimeEndian>;

pub(super) fn damaged(error: impl std::fmt::Display) -> Error {
    Error::Binary(format!(
        "the DWARF data cannot be read ({error}); ask for function names only"
    ))
}

pub(super) fn endian_of<'a>(object: &impl Object<'a>) -> gimli::RunTimeEndian {
    if object.is_little_endian() {
        gimli::RunTimeEndian::Little
    } else {
        gimli::RunTimeEndian::Big
    }
}

pub(super) fn section<'a>(
    object: &object::File<'a, impl ReadRef<'a>>,
    id: SectionId,
    is_split: bool,
) -> Result<Cow<'a, [u8]>> {
    let describes_variables = matches!(
        id,
        SectionId::DebugLoc | SectionId::DebugLocLists | SectionId::DebugTypes
    );
    let name = if is_split {
        id.dwo_name()
    } else {
        Some(id.name())
    };
    let section = name
        // A package's index is checked against every section.
        .filter(|_| is_split || !describes_variables)
        .and_then(|name| object.section_by_name(name));
    section.map_or(Ok(Cow::default()), |section| {
        section.uncompressed_data().map_err(damaged)
    })
}

type Cached<'a, 'b> = object::File<'a, &'a ReadCache<&'a mut Box<dyn Source + 'b>>>;

/// Reads something that outlives the file's cache.
fn read<'b, T>(elf: &mut Elf<'b>, read: impl FnOnce(&Cached<'_, 'b>) -> Result<T>) -> Result<T> {
    let data = ReadCache::new(&mut elf.file);
    read(&object::File::parse(&data).map_err(damaged)?)
}

fn sections(elf: &mut Elf, is_split: bool) -> Result<DwarfSections<Vec<u8>>> {
    read(elf, |object| {
        DwarfSections::load(|id| section(object, id, is_split).map(Cow::into_owned))
    })
}

/// The path and id in `.gnu_debugaltlink`, or in its standard form, `.debug_sup`.
fn supplement_link<'a>(object: &object::File<'a, impl ReadRef<'a>>) -> Option<(PathBuf, String)> {
    if let Ok(Some((path, id))) = object.gnu_debugaltlink() {
        return Some((path_of(path), hex(id)));
    }
    let data = object
        .section_by_name(".debug_sup")?
        .uncompressed_data()
        .ok()?;
    // The first three bytes are a version and a flag.
    let mut rest = gimli::EndianSlice::new(data.get(3..)?, gimli::LittleEndian);
    let path = rest.read_null_terminated_slice().ok()?;
    let size = rest.read_uleb128().ok()?;
    Some((path_of(&path), hex(rest.get(..size.try_into().ok()?)?)))
}

/// The DWARF that dwz moved out of `object`, at `path`, to share it among several files.
pub(super) fn supplement<'a>(
    object: &object::File<'a, impl ReadRef<'a>>,
    path: &Path,
    search: Option<&DebugSearch>,
) -> Result<Option<DwarfSections<Vec<u8>>>> {
    let Some((link, id)) = supplement_link(object) else {
        return Ok(None);
    };
    if let Some(search) = search {
        let relative = directories_of(path).map(|dir| dir.join(&link));
        let in_tree = link.strip_prefix("/usr/lib/debug").ok();
        let name = link.file_name().map(Path::new);
        let in_dirs = (search.dirs.iter()).flat_map(|dir| {
            [in_tree, name]
                .into_iter()
                .flatten()
                .map(|tail| dir.join(tail))
        });
        let local = relative.chain(search.in_both_roots(&link)).chain(in_dirs);
        for path in local.chain(search.by_id(&id)).chain(search.fetched(&id)) {
            let Ok(mut elf) = Elf::open(&path) else {
                continue;
            };
            let own_link = |object: &Cached| Ok(supplement_link(object));
            if elf.layout.build_id == id
                || matches!(read(&mut elf, own_link), Ok(Some((path, own))) if own == id && path == Path::new(""))
            {
                return sections(&mut elf, false).map(Some);
            }
        }
    }
    Err(unavailable(format!(
        "part of its DWARF is in {}, which is missing",
        link.display()
    )))
}

/// The `.dwp` files for these programs or debug files. They are checked unit by unit.
pub(super) fn packages(
    files: &[&Path],
    search: &DebugSearch,
) -> Vec<DwarfPackageSections<Vec<u8>>> {
    let mut paths = Vec::new();
    for file in files {
        let mut name = file.file_name().unwrap_or_default().to_owned();
        name.push(".dwp");
        let dirs = directories_of(file).chain(search.dirs.iter().cloned());
        paths.extend(dirs.filter_map(|dir| dir.join(&name).canonicalize().ok()));
    }
    paths.sort();
    paths.dedup();
    let load = |path: &PathBuf| {
        read(&mut Elf::open(path)?, |object| {
            let load = |id| Ok(section(object, id, true)?.into_owned());
            DwarfPackageSections::load::<_, Box<dyn std::error::Error>>(load).map_err(damaged)
        })
    };
    paths.iter().filter_map(|path| load(path).ok()).collect()
}

/// The name under which a unit was split off, relative to where it was compiled.
pub(super) fn split_name(load: &SplitDwarfLoad<Slice>) -> PathBuf {
    path_of(load.path.as_deref().unwrap_or_default())
}

/// The `.dwo` file of one unit: where the compiler wrote it, or else beside one of `files`.
pub(super) fn split_unit(
    load: &SplitDwarfLoad<Slice>,
    files: &[&Path],
    search: &DebugSearch,
    endian: gimli::RunTimeEndian,
) -> Option<DwarfSections<Vec<u8>>> {
    let relative = split_name(load);
    let written = path_of(load.comp_dir.as_deref().unwrap_or_default()).join(&relative);
    let name = relative.file_name()?;
    let dirs = files.iter().flat_map(|file| directories_of(file));
    let moved = (dirs.chain(search.dirs.iter().cloned()))
        .flat_map(|dir| [dir.join(&relative), dir.join(name)]);
    search
        .in_both_roots(&written)
        .chain(moved)
        .find_map(|path| {
            let sections = sections(&mut Elf::open(&path).ok()?, true).ok()?;
            let mut dwarf = sections.borrow(|section| Slice::new(section, endian));
            dwarf.file_type = gimli::DwarfFileType::Dwo;
            let id = dwarf.unit(dwarf.units().next().ok()??).ok()?.dwo_id;
            (id == Some(load.dwo_id)).then_some(sections)
        })
}
