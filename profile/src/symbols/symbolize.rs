//! Gives addresses their names, from files that the caller opens and from their debug files.

use std::io::{self, Read, Seek};
use std::path::PathBuf;

use super::elf::{Elf, Layout};
use super::look_up::{Found, Names, look_up};
use super::search::DebugSearch;
use crate::model::{Detail, Error, Function, Line, Mapping, Profile, Result};

/// What a caller's `open` returned, as `None` to skip the mapping.
fn opened<'a>(
    file: io::Result<Option<(impl Read + Seek + 'a, PathBuf)>>,
) -> Option<Result<Elf<'a>>> {
    let file = file.map_err(Error::Io).transpose()?;
    Some(file.and_then(|(file, path)| Elf::new(file, path)))
}

fn without_path<R>(file: io::Result<Option<R>>) -> io::Result<Option<(R, PathBuf)>> {
    Ok(file?.map(|file| (file, PathBuf::new())))
}

impl Profile {
    /// Names the frames that have no name yet. With `Names::Lines`, it also adds lines to those of
    /// mappings that have none.
    ///
    /// `open` returns a mapping's ELF file or its separate debug file, or `None` to skip it. It is
    /// called only for mappings with something to look up. A file is refused unless it has the
    /// mapping's build id, if there is one. No other file is read.
    /// Returns the mappings that failed, wholly or in part, with the reason; what could not be looked
    /// up stays as it was.
    pub fn symbolize<R: Read + Seek>(
        &mut self,
        names: Names,
        mut open: impl FnMut(&Mapping) -> io::Result<Option<R>>,
    ) -> Vec<(Mapping, Error)> {
        self.symbolize_with(names, None, |mapping| without_path(open(mapping)))
    }

    fn symbolize_with<R: Read + Seek>(
        &mut self,
        names: Names,
        search: Option<&DebugSearch>,
        mut open: impl FnMut(&Mapping) -> io::Result<Option<(R, PathBuf)>>,
    ) -> Vec<(Mapping, Error)> {
        let level = |mapping: &Mapping| match mapping.path == self.mappings[0].path {
            true => names,
            false => names.for_library(),
        };
        let levels: Vec<_> = self.mappings.iter().map(level).collect();
        let mut wanted = vec![Vec::new(); self.mappings.len()];
        for (at, location) in self.locations.iter().enumerate() {
            let Some(mapping) = location.mapping.map(|mapping| mapping as usize) else {
                continue;
            };
            let wants_lines = levels[mapping] != Names::Functions
                && self.mappings[mapping].detail < Detail::Lines;
            if (location.lines.is_empty() || wants_lines)
                && !self.mappings[mapping].holds_named_frames()
            {
                wanted[mapping].push((location.address, at));
            }
        }
        let mut failures = Vec::new();
        for (at, mut wanted) in wanted
            .into_iter()
            .enumerate()
            .filter(|entry| !entry.1.is_empty())
        {
            wanted.sort_unstable();
            let mapping = &self.mappings[at];
            let Some(binary) = opened(open(mapping)) else {
                continue;
            };
            let (addresses, locations): (Vec<_>, Vec<_>) = wanted.into_iter().unzip();
            let problem = match look_up(mapping, &addresses, levels[at], binary, search) {
                Ok(found) => self.apply(at, &locations, found),
                Err(error) => Some(error),
            };
            failures.extend(problem.map(|error| (self.mappings[at].clone(), error)));
        }
        failures
    }

    /// Gives each of a mapping's `locations` what was found for it. Returns what went wrong.
    fn apply(&mut self, mapping: usize, locations: &[usize], found: Found) -> Option<Error> {
        let symbols = found.symbols;
        // An incomplete mapping is left open for a viewer that has the debug file.
        #[cfg_attr(not(feature = "dwarf"), expect(unused_mut))]
        let mut detail = if symbols.is_complete() {
            Detail::Functions
        } else {
            Detail::Addresses
        };
        let functions = symbols.names.into_iter();
        let functions: Vec<_> =
            (functions.map(|name| Function::from_symbol(name, String::new()))).collect();
        let mut lines = vec![Vec::new(); locations.len()];
        #[cfg(feature = "dwarf")]
        if let Some(dwarf) = found.lines {
            lines = dwarf.frames;
            for (lines, symbol) in lines.iter_mut().zip(&symbols.found) {
                if !lines.is_empty() && found.problem.is_none() {
                    detail = Detail::Lines;
                }
                self.adopt(lines, &dwarf.functions, symbol.map(|at| &functions[at]));
            }
        }
        let mut ids = vec![None; functions.len()];
        for (lines, symbol) in lines.iter_mut().zip(symbols.found) {
            if let Some(at) = symbol.filter(|_| lines.is_empty()) {
                let intern = || self.functions.intern(functions[at].clone());
                let function = *ids[at].get_or_insert_with(intern);
                *lines = vec![Line { function, line: 0 }];
            }
        }
        let all = self.locations.edit();
        for (&at, lines) in locations.iter().zip(&mut lines) {
            if !lines.is_empty() {
                all[at].lines = std::mem::take(lines);
            }
        }
        let mapping = &mut self.mappings[mapping];
        mapping.detail = mapping.detail.max(detail);
        found.problem
    }

    /// Makes `lines`, whose functions are in `from`, this profile's. The symbol table names the
    /// outermost function, as line tables alone leave out its path.
    #[cfg(feature = "dwarf")]
    fn adopt(&mut self, lines: &mut Vec<Line>, from: &[Function], symbol: Option<&Function>) {
        let mut left = lines.len();
        lines.retain_mut(|line| {
            left -= 1;
            let found = &from[line.function as usize];
            let mut function = symbol.filter(|_| left == 0).unwrap_or(found).clone();
            if function.name.is_empty() {
                return false;
            }
            function.file.clone_from(&found.file);
            if found.name.ends_with("{closure}") {
                function.mark_as_closure();
            }
            line.function = self.functions.intern(function);
            true
        });
    }
}

#[cfg(feature = "internal")]
impl DebugSearch<'_> {
    /// Like [`Profile::symbolize`], but what a file lacks is taken from its debug files.
    ///
    /// `open` also returns the file's path, as its links are relative to that. If it fails, or the
    /// file is another build, a debug file with the mapping's build id is still looked for.
    pub fn symbolize<R: Read + Seek>(
        &self,
        profile: &mut Profile,
        names: Names,
        open: impl FnMut(&Mapping) -> io::Result<Option<(R, PathBuf)>>,
    ) -> Vec<(Mapping, Error)> {
        profile.symbolize_with(names, Some(self), open)
    }

    /// Like [`function_names`], with `open` as for [`symbolize`](Self::symbolize).
    pub fn function_names<R: Read + Seek>(
        &self,
        mappings: &[Mapping],
        addresses: &[u64],
        open: impl FnMut(&Mapping) -> io::Result<Option<(R, PathBuf)>>,
    ) -> Vec<Option<String>> {
        function_names_with(mappings, addresses, Some(self), open)
    }
}

/// The demangled name of the function at each address, taken as it is: nothing is subtracted.
///
/// `open` is as for [`Profile::symbolize`]. Addresses in a file that fails get no name.
pub fn function_names<R: Read + Seek>(
    mappings: &[Mapping],
    addresses: &[u64],
    mut open: impl FnMut(&Mapping) -> io::Result<Option<R>>,
) -> Vec<Option<String>> {
    function_names_with(mappings, addresses, None, |mapping| {
        without_path(open(mapping))
    })
}

fn function_names_with<R: Read + Seek>(
    mappings: &[Mapping],
    addresses: &[u64],
    search: Option<&DebugSearch>,
    mut open: impl FnMut(&Mapping) -> io::Result<Option<(R, PathBuf)>>,
) -> Vec<Option<String>> {
    let mut sorted: Vec<_> = addresses.iter().copied().zip(0..).collect();
    sorted.sort_unstable();
    let mut names = vec![None; addresses.len()];
    for mapping in mappings {
        let from_start = &sorted[sorted.partition_point(|entry| entry.0 < mapping.start)..];
        let wanted = &from_start[..from_start.partition_point(|entry| entry.0 < mapping.limit)];
        let addresses: Vec<_> = wanted.iter().map(|entry| entry.0).collect();
        if !wanted.is_empty()
            && let Some(binary) = opened(open(mapping))
            && let Ok(Found { symbols, .. }) =
                look_up(mapping, &addresses, Names::Functions, binary, search)
        {
            let demangled: Vec<_> = symbols
                .names
                .into_iter()
                .map(|name| Function::from_symbol(name, String::new()).name)
                .collect();
            for (entry, found) in wanted.iter().zip(symbols.found) {
                names[entry.1] = found.map(|name| demangled[name].clone());
            }
        }
    }
    names
}

/// The GNU build id of an ELF file in the form of [`Mapping::build_id`]: empty if it has none.
pub fn build_id(mut file: impl Read + Seek) -> Result<String> {
    Ok(Layout::read(&mut file)?.build_id)
}
