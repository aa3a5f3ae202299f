//! Collects the frames of a file's addresses, one unit at a time.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gimli::{Result, Unit, UnitRef};
use hashbrown::HashMap;

use super::Extent;
use super::bytes::Bytes;
use super::files::SplitFiles;
use super::line_table::{file_path, rows_at};
use super::names::{Files, Name};
use super::scopes::{Reference, scopes_at};
use super::tasks;
use crate::model::{Function, Table, id};

/// How many bytes of units are searched for the functions that tasks run.
const TASK_SEARCH: usize = 8 << 20;

/// One function at an address.
#[derive(Clone, Copy)]
pub(super) struct Frame {
    /// Its place in [`Collected::entries`]. A line table alone gives none.
    pub entry: Option<u32>,
    /// Its place in [`Collected::files`].
    pub file: u32,
    pub line: u32,
    /// Whether it was inlined, in a language whose functions have paths.
    pub needs_path: bool,
}

#[derive(Default)]
pub(super) struct Collected {
    /// For each address, the innermost function first.
    pub frames: Vec<Vec<Frame>>,
    /// For each entry that names a function, its place in `names`.
    pub entries: Vec<u32>,
    pub names: Table<Name>,
    pub files: Table<String>,
    /// By its path in DWARF: the function that a task runs, and its first line.
    pub tasks: HashMap<String, (Function, u32)>,
    /// A split unit's file that was not found.
    pub missing: Option<PathBuf>,
}

pub(super) struct Walk<'a, 'd> {
    files: &'d Files<'a, 'd>,
    split: &'d SplitFiles<'a, 'd>,
    extent: Extent,
    found: Collected,
    /// Entries in other units than those that refer to them, with their places in `found.entries`.
    /// They are read last and in order, so that each unit is opened once.
    elsewhere: BTreeMap<Reference, u32>,
    /// The paths of tasks, each with the start of a unit that spawns it.
    spawned: BTreeMap<String, usize>,
}

fn has_paths(unit: UnitRef<Bytes>) -> Result<bool> {
    use gimli::{DW_LANG_C, DW_LANG_C11, DW_LANG_C17, DW_LANG_C89, DW_LANG_C99};
    let root = unit.entry(unit.header.root_offset())?;
    Ok(match root.attr_value(gimli::DW_AT_language) {
        Some(gimli::AttributeValue::Language(language)) => !matches!(
            language,
            DW_LANG_C | DW_LANG_C89 | DW_LANG_C99 | DW_LANG_C11 | DW_LANG_C17
        ),
        _ => false,
    })
}

/// Removes the frames of Rust's standard library that it inlined into itself. They are most of all
/// frames, and none is an owner or what an owner called.
fn drop_inner_std(frames: &mut Vec<(Option<Reference>, Frame)>, files: &[String]) {
    let mut caller_is_std = false;
    frames.retain(|(_, frame)| {
        let file = &files[frame.file as usize];
        let is_std = file.starts_with("/rustc/") || file.starts_with("/rust/deps/");
        !(std::mem::replace(&mut caller_is_std, is_std) && is_std)
    });
}

impl<'a, 'd> Walk<'a, 'd> {
    /// `addresses` are sorted.
    pub fn collect(
        files: &'d Files<'a, 'd>,
        split: &'d SplitFiles<'a, 'd>,
        addresses: &[u64],
        extent: Extent,
    ) -> Result<Collected> {
        let mut walk = Self {
            files,
            split,
            extent,
            found: Collected::default(),
            elsewhere: BTreeMap::new(),
            spawned: BTreeMap::new(),
        };
        walk.found.frames.resize(addresses.len(), Vec::new());
        for (start, mut positions) in files.main.holding(addresses)? {
            positions.retain(|&at| walk.found.frames[at].is_empty());
            let held: Vec<_> = positions.iter().map(|&at| addresses[at]).collect();
            walk.in_unit(start, |walk, lines, entries| {
                walk.add_frames(lines, entries, &held, &positions)
            })?;
        }
        walk.name_those_elsewhere()?;
        walk.find_tasks()?;
        Ok(walk.found)
    }

    /// Gives `work` the unit that has the line table, and the one that has the entries. They differ
    /// in split DWARF.
    fn in_unit(
        &mut self,
        start: usize,
        work: impl FnOnce(&mut Self, UnitRef<Bytes<'a>>, UnitRef<Bytes<'a>>) -> Result<()>,
    ) -> Result<()> {
        let (dwarf, unit) = (self.files.main.dwarf, self.files.main.open(start)?);
        let lines = unit.unit_ref(dwarf);
        match unit.dwo_id.map(|id| self.split.unit(dwarf, &unit, id)) {
            Some(Ok((dwarf, unit))) => return work(self, lines, unit.unit_ref(&dwarf)),
            Some(Err(name)) => drop(self.found.missing.get_or_insert(name)),
            None => {}
        }
        work(self, lines, lines)
    }

    fn add_frames(
        &mut self,
        lines: UnitRef<Bytes<'a>>,
        entries: UnitRef<Bytes<'a>>,
        addresses: &[u64],
        positions: &[usize],
    ) -> Result<()> {
        let is_skeleton = lines.dwo_id.is_some() && std::ptr::eq(lines.unit, entries.unit);
        let has_paths = has_paths(entries)?;
        let (mut files, mut origins) = (HashMap::new(), HashMap::new());
        let found = scopes_at(entries, addresses)?.into_iter();
        for ((scopes, row), &at) in found.zip(rows_at(lines, addresses)?).zip(positions) {
            // A skeleton's line may be in a function that was inlined, which it does not tell.
            if scopes.is_empty() && (is_skeleton || row.is_none()) {
                continue;
            }
            // Each function's place is where it calls the next, and the last one's is the row.
            let calls = (scopes.iter().skip(1)).map(|scope| (scope.call_file, scope.call_line));
            let places = calls.chain([row.map_or((None, 0), |row| (Some(row.0), row.1))]);
            let mut frames = Vec::new();
            for (depth, (number, line)) in places.enumerate() {
                let file = match files.get(&number) {
                    Some(&file) => file,
                    None => {
                        let path = number.map(|number| file_path(lines, number)).transpose()?;
                        let file = self.found.files.intern(path.unwrap_or_default());
                        *files.entry(number).or_insert(file)
                    }
                };
                let frame = Frame {
                    entry: None,
                    file,
                    line,
                    needs_path: has_paths && depth > 0,
                };
                frames.push((scopes.get(depth).map(|scope| scope.origin), frame));
            }
            if self.extent == Extent::Brief {
                drop_inner_std(&mut frames, &self.found.files);
            }
            self.found.frames[at].reserve_exact(frames.len());
            for (origin, mut frame) in frames.into_iter().rev() {
                if let Some(origin) = origin {
                    frame.entry = Some(match origins.get(&origin) {
                        Some(&entry) => entry,
                        None => {
                            let entry = self.add_entry(entries, origin, lines.header.offset().0)?;
                            *origins.entry(origin).or_insert(entry)
                        }
                    });
                }
                self.found.frames[at].push(frame);
            }
        }
        Ok(())
    }

    /// Returns the entry's place in `found.entries`.
    fn add_entry(
        &mut self,
        unit: UnitRef<Bytes<'a>>,
        origin: Reference,
        start: usize,
    ) -> Result<u32> {
        let new = id(self.found.entries.len());
        let name = if self.files.locate(unit.dwarf, origin).is_some() {
            let known = *self.elsewhere.entry(origin).or_insert(new);
            if known != new {
                return Ok(known);
            }
            Name::default()
        } else {
            self.files.name(unit, origin)?
        };
        let name = self.add_name(name, start);
        self.found.entries.push(name);
        Ok(new)
    }

    fn add_name(&mut self, name: Name, start: usize) -> u32 {
        if let Some(task) = &name.task {
            self.spawned.entry(task.clone()).or_insert(start);
        }
        self.found.names.intern(name)
    }

    fn name_those_elsewhere(&mut self) -> Result<()> {
        let (files, mut open) = (self.files, None::<(*const _, usize, Unit<_>)>);
        for (origin, entry) in std::mem::take(&mut self.elsewhere) {
            let Some((units, at)) = files.locate(files.main.dwarf, origin) else {
                continue;
            };
            let (file, start) = (std::ptr::from_ref(units), units.around(at));
            let unit = match open.take().filter(|it| (it.0, it.1) == (file, start)) {
                Some((.., unit)) => unit,
                None => units.open(start)?,
            };
            let name = files.name(unit.unit_ref(units.dwarf), Reference::Unit(at - start))?;
            self.found.entries[entry as usize] = self.add_name(name, start);
            open = Some((file, start, unit));
        }
        Ok(())
    }

    /// A task's code is compiled with the crate that spawns it, whose units lie together. So the
    /// search goes outwards from those that spawn.
    fn find_tasks(&mut self) -> Result<()> {
        let spawned = std::mem::take(&mut self.spawned);
        let mut paths: Vec<_> = spawned.keys().map(String::as_str).collect();
        let mut starts = self.files.main.starts.clone();
        starts.sort_by_cached_key(|&start| spawned.values().map(|at| at.abs_diff(start)).min());
        let mut searched = 0;
        for start in starts {
            if paths.is_empty() || searched > TASK_SEARCH {
                break;
            }
            self.in_unit(start, |walk, lines, entries| {
                searched += entries.header.length_including_self();
                for body in tasks::bodies(entries, &paths)? {
                    let name = walk.files.name(entries, Reference::Unit(body.entry.0))?;
                    let file = body.file.map(|it| file_path(lines, it)).transpose()?;
                    let function = Function {
                        file: file.unwrap_or_default(),
                        ..name.function
                    };
                    let path = paths[body.path].to_owned();
                    walk.found.tasks.insert(path, (function, body.line));
                }
                Ok(())
            })?;
            paths.retain(|path| !self.found.tasks.contains_key(*path));
        }
        Ok(())
    }
}
