//! Finds the DWARF that dwz or split DWARF moved to other files.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use gimli::{Dwarf, DwarfPackage, DwoId, Reader, Unit};

use super::bytes::Bytes;
use super::sections::{Sections, damaged};
use crate::model::{Result, hex};
use crate::symbols::elf::Elf;
use crate::symbols::search::{DebugSearch, directories_of, path_of, unavailable};

/// The sections of the file at `path`, and its build id.
fn open<'a>(path: &Path, room: u64) -> Result<(Sections<'a>, String)> {
    let Elf { file, layout, .. } = Elf::open(path)?;
    Ok((Sections::new(file, &layout, room)?, layout.build_id))
}

fn path_in(bytes: &Bytes) -> PathBuf {
    path_of(&bytes.to_slice().unwrap_or_default())
}

/// The path and id in `.gnu_debugaltlink`, or in its standard form, `.debug_sup`.
fn supplement_link(sections: &Sections) -> Option<(PathBuf, String)> {
    let mut rest = sections.named(".gnu_debugaltlink").ok()?;
    let is_standard = rest.is_empty();
    if is_standard {
        rest = sections.named(".debug_sup").ok()?;
        // A version and a flag.
        rest.skip(3).ok()?;
    }
    let path = path_in(&rest.read_null_terminated_slice().ok()?);
    if is_standard {
        let size = rest.read_uleb128().ok()?;
        rest.truncate(size.try_into().ok()?).ok()?;
    }
    Some((path, hex(&rest.to_slice().ok()?)))
}

/// The DWARF that dwz moved out of the file at `path`, to share it among several files.
pub(super) fn supplement<'a>(
    sections: &Sections,
    path: &Path,
    search: Option<&DebugSearch>,
    room: u64,
) -> Result<Option<Dwarf<Bytes<'a>>>> {
    let Some((link, id)) = supplement_link(sections) else {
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
            if let Ok((sections, build_id)) = open(&path, room)
                && (build_id == id
                    || supplement_link(&sections) == Some((PathBuf::new(), id.clone())))
            {
                return sections.dwarf().map(Some);
            }
        }
    }
    Err(unavailable(format!(
        "part of its DWARF is in {}, which is missing",
        link.display()
    )))
}

/// Finds the split units of one program.
pub(super) struct SplitFiles<'a, 's> {
    /// The program and its debug file.
    beside: [&'s Path; 2],
    search: Option<&'s DebugSearch<'s>>,
    room: u64,
    packages: OnceCell<Vec<DwarfPackage<Bytes<'a>>>>,
}

impl<'a, 's> SplitFiles<'a, 's> {
    pub fn new(beside: [&'s Path; 2], search: Option<&'s DebugSearch<'s>>, room: u64) -> Self {
        Self {
            beside,
            search,
            room,
            packages: OnceCell::new(),
        }
    }

    /// The unit that `skeleton` stands for, with its sections. An error has the name of its file.
    pub fn unit(
        &self,
        parent: &Dwarf<Bytes<'a>>,
        skeleton: &Unit<Bytes<'a>>,
        id: DwoId,
    ) -> std::result::Result<(Dwarf<Bytes<'a>>, Unit<Bytes<'a>>), PathBuf> {
        let name = skeleton.dwo_name().ok().flatten();
        let name = name.and_then(|name| parent.attr_string(skeleton, name).ok());
        let name = name.as_ref().map(path_in).unwrap_or_default();
        let Some(search) = self.search else {
            return Err(name);
        };
        let packages = self.packages.get_or_init(|| self.packages(search));
        let packed = (packages.iter()).filter_map(|package| package.find_cu(id, parent).ok()?);
        // Where the compiler wrote it, or else where it may have been moved to.
        let compiled_in = skeleton.comp_dir.as_ref().map(path_in).unwrap_or_default();
        let dirs = self.beside.iter().flat_map(|file| directories_of(file));
        let last = name.file_name().unwrap_or_default();
        let moved = (dirs.chain(search.dirs.iter().cloned()))
            .flat_map(|dir| [dir.join(&name), dir.join(last)]);
        let paths = search.in_both_roots(&compiled_in.join(&name)).chain(moved);
        let alone = paths.filter_map(|path| {
            let (sections, _) = open(&path, self.room).ok()?;
            let mut dwarf = Dwarf::load(|id| sections.split(id)).ok()?;
            dwarf.make_dwo(parent);
            Some(dwarf)
        });
        let found = packed.chain(alone).find_map(|dwarf| {
            let mut unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
            unit.copy_relocated_attributes(skeleton);
            (unit.dwo_id == Some(id)).then_some((dwarf, unit))
        });
        found.ok_or(name)
    }

    /// The `.dwp` files. They are checked unit by unit.
    fn packages(&self, search: &DebugSearch) -> Vec<DwarfPackage<Bytes<'a>>> {
        let mut paths = Vec::new();
        for file in self.beside {
            let mut name = file.file_name().unwrap_or_default().to_owned();
            name.push(".dwp");
            let dirs = directories_of(file).chain(search.dirs.iter().cloned());
            paths.extend(dirs.filter_map(|dir| dir.join(&name).canonicalize().ok()));
        }
        paths.sort();
        paths.dedup();
        let load = |path: &PathBuf| {
            let (sections, _) = open(path, self.room)?;
            let load = |id| Ok(sections.split(id)?);
            DwarfPackage::load::<_, Box<dyn std::error::Error>>(load, sections.named("")?)
                .map_err(damaged)
        };
        paths.iter().filter_map(|path| load(path).ok()).collect()
    }
}
