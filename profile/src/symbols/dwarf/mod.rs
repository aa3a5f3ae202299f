//! Files, lines and inlined functions.
//!
//! DWARF streams past the sorted addresses, as a symbol table does. Only the units that hold an
//! address are read, each once, and nothing is kept of a unit but the answers. So memory follows the
//! number of addresses, whatever the size of the file or of a unit.

mod bytes;
pub mod cache;
mod calls;
mod files;
mod line_table;
mod names;
mod scopes;
mod sections;
mod short_names;
mod tasks;
mod units;
mod walk;

use std::path::Path;

use hashbrown::HashMap;

pub(super) use self::calls::calls_at;
use self::files::SplitFiles;
use self::names::Files;
use self::sections::{Sections, damaged};
use self::short_names::Short;
use self::units::Units;
use self::walk::{Collected, Frame, Walk};
use super::elf::Elf;
use super::search::{DebugSearch, unavailable};
use crate::model::{Error, Function, Line, Result, Table};

/// Compressed sections cannot be read in pieces. [`Extent::Brief`] unpacks this much of a file.
const BRIEF_UNPACKING: u64 = 2 << 20;

/// How much is looked up.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extent {
    /// What owners need, in little memory.
    Brief,
    Full,
}

#[derive(Default)]
pub(super) struct Lines {
    /// An address that only a line table knows has a function with no name.
    pub functions: Table<Function>,
    /// For each address, the innermost function first. Empty where DWARF says nothing reliable.
    pub frames: Vec<Vec<Line>>,
    /// Why some addresses have none.
    pub problem: Option<Error>,
}

/// Looks the file's own sorted `addresses` up. `binary` is the path of the file that ran.
pub(super) fn look_up(
    elf: &mut Elf,
    binary: &Path,
    addresses: &[u64],
    search: Option<&DebugSearch>,
    extent: Extent,
) -> Result<Lines> {
    let room = match extent {
        Extent::Brief => BRIEF_UNPACKING,
        Extent::Full => u64::MAX,
    };
    let sections = Sections::new(Box::new(&mut elf.file), &elf.layout, room)?;
    let mut dwarf = sections.dwarf()?;
    if let Some(supplement) = files::supplement(&sections, &elf.path, search, room)? {
        dwarf.set_sup(supplement);
    }
    let files = Files {
        main: Units::new(&dwarf).map_err(damaged)?,
        supplement: dwarf.sup().map(Units::new).transpose().map_err(damaged)?,
    };
    let split = SplitFiles::new([binary, &elf.path], search, room);
    let found = Walk::collect(&files, &split, addresses, extent).map_err(damaged)?;
    Ok(found.into_lines())
}

impl Collected {
    fn into_lines(self) -> Lines {
        let mut lines = Lines::default();
        let name_of = |frame: &Frame| frame.entry.map(|entry| self.entries[entry as usize]);
        let (mut known, mut short) = (HashMap::new(), Vec::new());
        for (at, frames) in self.frames.iter().enumerate() {
            let mut here = Vec::with_capacity(frames.len());
            for frame in frames {
                let name = name_of(frame).map(|name| &self.names[name as usize]);
                let (file, line) = (&self.files[frame.file as usize], frame.line);
                // A task's function stands where `spawn` allocates it.
                if let Some((task, line)) = name.and_then(|it| self.task(it.task.as_ref()?)) {
                    let function = lines.functions.intern(task);
                    here.push(Line { function, line });
                }
                if let Some((name, entry)) = name.zip(frame.entry)
                    && (name.is_short && frame.needs_path && !file.is_empty())
                {
                    short.push(Short {
                        name: &name.function.name,
                        file,
                        line,
                        entry,
                        place: (at, here.len()),
                    });
                }
                let intern = || {
                    let function = name.map(|it| it.function.clone()).unwrap_or_default();
                    let file = file.clone();
                    lines.functions.intern(Function { file, ..function })
                };
                let function = *(known.entry((name_of(frame), frame.file))).or_insert_with(intern);
                here.push(Line { function, line });
            }
            lines.frames.push(here);
        }
        short_names::qualify(short, |frame, name| {
            let function = Function::from_symbol(name, frame.file.to_owned());
            lines.frames[frame.place.0][frame.place.1].function = lines.functions.intern(function);
        });
        lines.problem = self.missing.as_ref().map(|name| {
            unavailable(format!(
                "its split DWARF is in no .dwp file, and {} is missing or stale",
                name.display()
            ))
        });
        lines
    }

    /// The function that a task runs, and its line. Where its entry was not found, its path will
    /// do, unless that lacks the name of a type.
    fn task(&self, path: &String) -> Option<(Function, u32)> {
        let by_path = || (Function::from_symbol(path.clone(), String::new()), 0);
        (self.tasks.get(path).cloned()).or_else(|| (!path.contains('{')).then(by_path))
    }
}
