//! Names the addresses of one mapping, from the file that ran and from its debug file.

use super::elf::Elf;
use super::search::{DebugSearch, path_of};
use super::symbol_table::Symbols;
use crate::model::{Error, Mapping, Result};

/// How much [`Profile::symbolize`](crate::Profile::symbolize) looks up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Names {
    /// Function names from the symbol table. This needs little time or memory.
    #[default]
    Functions,
    /// Also files, lines and inlined functions, where the file has DWARF. Debug sections that are
    /// compressed are in memory during the call.
    #[cfg(feature = "dwarf")]
    Lines,
    /// Like `Lines` for the main executable, and like `Functions` for libraries, in a few MiB. It
    /// leaves out what Rust's standard library inlines into itself, and large compressed sections.
    #[cfg(feature = "dwarf")]
    Program,
}

impl Names {
    /// The most that a live process looks up unasked.
    #[doc(hidden)]
    pub const UNASKED: Self = {
        #[cfg(feature = "dwarf")]
        let names = Self::Program;
        #[cfg(not(feature = "dwarf"))]
        let names = Self::Functions;
        names
    };

    /// What this means for a file other than the main executable.
    pub(super) fn for_library(self) -> Self {
        match self == Self::UNASKED {
            true => Self::Functions,
            false => self,
        }
    }
}

/// All that was found for a list of addresses.
pub(super) struct Found {
    pub symbols: Symbols,
    #[cfg(feature = "dwarf")]
    pub lines: Option<super::dwarf::Lines>,
    /// Why some names or lines are missing, if more is wrong than that no file has them.
    pub problem: Option<Error>,
}

/// `addresses` are the profile's, in ascending order. `binary` is what the caller opened; if that
/// failed, a debug file with the mapping's build id can stand in.
pub(super) fn look_up(
    mapping: &Mapping,
    addresses: &[u64],
    names: Names,
    binary: Result<Elf>,
    search: Option<&DebugSearch>,
) -> Result<Found> {
    let recorded = path_of(&mapping.path);
    let wants_lines = names != Names::Functions;
    let has_table = |elf: &Elf| elf.layout.table.is_some_and(|table| table.is_full);
    let find = |id: &str, binary: Option<&Elf>, is_useful: &dyn Fn(&Elf) -> bool| {
        search.map_or(Ok(None), |search| {
            search.debug_file(id, binary, &recorded, is_useful)
        })
    };
    let placed = binary.and_then(|elf| Ok((elf.layout.translate(mapping, addresses)?, elf)));
    let (linked, mut binary) = match placed {
        Ok(placed) => placed,
        Err(error) => match find(&mapping.build_id, None, &has_table) {
            Ok(Some(elf)) => (elf.layout.translate(mapping, addresses)?, elf),
            Ok(None) => return Err(error),
            Err(unfit) => return Err(unfit),
        },
    };
    let mut symbols = Symbols::new(linked);
    symbols.add(&mut binary)?;

    let mut problem = None;
    let mut debug = None;
    let lacks_lines = wants_lines && !binary.layout.has_dwarf;
    // `strip --discard-all` leaves a table, but one without the static functions.
    if symbols.unnamed() > 0 || lacks_lines {
        let lacks_table = !symbols.is_complete();
        let is_useful =
            |elf: &Elf| elf.layout.has_dwarf || has_table(elf) && (lacks_table || !lacks_lines);
        let found = find(&binary.layout.build_id, Some(&binary), &is_useful).and_then(|mut elf| {
            elf.as_mut().map_or(Ok(()), |elf| symbols.add(elf))?;
            Ok(elf)
        });
        match found {
            Ok(elf) => debug = elf,
            Err(error) => problem = Some(error),
        }
    }
    #[cfg(feature = "dwarf")]
    if symbols.unnamed() > 0 {
        let mini = binary.mini_debug_info();
        let added = mini.and_then(|mini| mini.map_or(Ok(()), |mut mini| symbols.add(&mut mini)));
        problem = problem.or(added.err());
    }
    if symbols.unnamed() == 0 && !lacks_lines {
        problem = None;
    }

    #[cfg(feature = "dwarf")]
    let lines = {
        let path = binary.path.clone();
        let with_dwarf = [Some(binary), debug].into_iter().flatten();
        let mut with_dwarf = with_dwarf.filter(|elf| wants_lines && elf.layout.has_dwarf);
        let look_up = |elf| lines_of(elf, &path, &symbols.addresses, names, search);
        match with_dwarf.next().map(look_up) {
            Some(Ok(mut lines)) => {
                problem = lines.problem.take();
                Some(lines)
            }
            Some(Err(error)) => {
                problem = Some(error);
                None
            }
            None => None,
        }
    };
    #[cfg(not(feature = "dwarf"))]
    drop(debug);
    Ok(Found {
        symbols,
        #[cfg(feature = "dwarf")]
        lines,
        problem,
    })
}

#[cfg(feature = "dwarf")]
fn lines_of(
    mut elf: Elf,
    binary: &std::path::Path,
    addresses: &[u64],
    names: Names,
    search: Option<&DebugSearch>,
) -> Result<super::dwarf::Lines> {
    use super::dwarf::{Extent, look_up};
    let build_id = elf.layout.build_id.clone();
    let mut look_up =
        |addresses: &[u64], extent| look_up(&mut elf, binary, addresses, search, extent);
    match search.and_then(|search| search.cache) {
        _ if names == Names::Lines => look_up(addresses, Extent::Full),
        Some(cache) => cache.lines(&build_id, addresses, |new| look_up(new, Extent::Brief)),
        None => look_up(addresses, Extent::Brief),
    }
}
