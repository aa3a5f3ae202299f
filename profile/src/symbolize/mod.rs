//! Gives addresses their names, from files that the caller opens.

#[cfg(feature = "dwarf")]
mod dwarf;
mod elf;

use std::io::{self, Read, Seek};

use crate::model::{Detail, Function, Line};
use crate::{Error, Mapping, Profile, Result};

/// How much [`Profile::symbolize`] looks up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Names {
    /// Function names from the symbol table. This needs little time or memory.
    #[default]
    Functions,
    /// Also files, lines and inlined functions, where the file has DWARF. Its debug sections are in
    /// memory during the call.
    #[cfg(feature = "dwarf")]
    Lines,
}

impl Profile {
    /// Names the frames that have no name yet. With `Names::Lines`, it also adds lines to those of
    /// mappings that have none.
    ///
    /// `open` returns a mapping's ELF file or its separate debug file, or `None` to skip it. It is
    /// called only for mappings with something to look up. A file is refused unless it has the
    /// mapping's build id, if there is one. Returns the mappings that failed, with the reason; their
    /// frames stay as they were.
    pub fn symbolize<R: Read + Seek>(
        &mut self,
        names: Names,
        mut open: impl FnMut(&Mapping) -> io::Result<Option<R>>,
    ) -> Vec<(Mapping, Error)> {
        let mut wanted = vec![Vec::new(); self.mappings.len()];
        for (at, location) in self.locations.iter().enumerate() {
            let Some(mapping) = location.mapping.map(|mapping| mapping as usize) else {
                continue;
            };
            let wants_lines =
                names != Names::Functions && self.mappings[mapping].detail < Detail::Lines;
            if (location.lines.is_empty() || wants_lines)
                && !self.mappings[mapping].holds_named_frames()
            {
                wanted[mapping].push((location.address, at));
            }
        }
        let mut failures = Vec::new();
        for (mapping, mut wanted) in wanted
            .into_iter()
            .enumerate()
            .filter(|entry| !entry.1.is_empty())
        {
            wanted.sort_unstable();
            let result = open(&self.mappings[mapping])
                .map_err(Error::Io)
                .and_then(|file| {
                    file.map_or(Ok(()), |file| {
                        self.symbolize_mapping(mapping, &wanted, names, file)
                    })
                });
            if let Err(error) = result {
                failures.push((self.mappings[mapping].clone(), error));
            }
        }
        failures
    }

    /// `wanted` holds addresses in ascending order, each with its location.
    #[cfg_attr(not(feature = "dwarf"), expect(unused_variables, unused_mut))]
    fn symbolize_mapping(
        &mut self,
        mapping: usize,
        wanted: &[(u64, usize)],
        names: Names,
        mut file: impl Read + Seek,
    ) -> Result<()> {
        let symbols = elf::look_up(
            &mut file,
            &self.mappings[mapping],
            wanted.iter().map(|entry| entry.0),
        )?;
        // Only a full symbol table settles that an address has no name. Otherwise the mapping is
        // left open for a viewer that has the debug file.
        let complete = symbols.has_full_table || symbols.found.iter().all(Option::is_some);
        let mut detail = if complete {
            Detail::Functions
        } else {
            Detail::Addresses
        };
        let functions: Vec<_> = symbols
            .names
            .iter()
            .map(|name| {
                self.functions
                    .intern(Function::from_symbol(name.clone(), String::new()))
            })
            .collect();
        let mut lines: Vec<Vec<_>> = (symbols.found.iter())
            .map(|found| {
                found
                    .iter()
                    .map(|&name| Line {
                        function: functions[name],
                        line: 0,
                    })
                    .collect()
            })
            .collect();
        #[cfg(feature = "dwarf")]
        if names == Names::Lines
            && dwarf::add_lines(file, &symbols.addresses, &mut lines, &mut self.functions)?
        {
            detail = Detail::Lines;
        }
        let locations = self.locations.edit();
        for (&(_, at), lines) in wanted.iter().zip(&mut lines) {
            if !lines.is_empty() {
                locations[at].lines = std::mem::take(lines);
            }
        }
        let mapping = &mut self.mappings[mapping];
        mapping.detail = mapping.detail.max(detail);
        Ok(())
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
    let mut sorted: Vec<_> = addresses.iter().copied().zip(0..).collect();
    sorted.sort_unstable();
    let mut names = vec![None; addresses.len()];
    for mapping in mappings {
        let from_start = &sorted[sorted.partition_point(|entry| entry.0 < mapping.start)..];
        let wanted = &from_start[..from_start.partition_point(|entry| entry.0 < mapping.limit)];
        if !wanted.is_empty()
            && let Ok(Some(mut file)) = open(mapping)
            && let Ok(symbols) =
                elf::look_up(&mut file, mapping, wanted.iter().map(|entry| entry.0))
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
    Ok(elf::Layout::read(&mut file)?.build_id)
}
