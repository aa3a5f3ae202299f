//! Adds the program's own lines and inlined functions, which owners need most.

use std::fs::File;
use std::path::PathBuf;

use super::look_up::Names;
use super::symbolize::function_names;
use crate::model::{Error, Mapping, Profile};

/// Reads the debug information of the main executable, and of no library. Nothing happens unless
/// the file at the recorded path is the one that named the profile: it must give the same names.
pub fn add_program_lines(profile: &mut Profile) -> Result<(), Error> {
    let Some(main) = profile.mappings.first().filter(|main| main.has_names()) else {
        return Ok(());
    };
    let program = main.path.clone();
    let path = PathBuf::from(&*String::from_utf8_lossy(&program));
    if !path.is_absolute() || !path.is_file() {
        return Ok(());
    }
    let open = |mapping: &Mapping| {
        (mapping.path == program)
            .then(|| File::open(&path))
            .transpose()
    };
    let in_program = |mapping: &Mapping| mapping.path == program;
    let (addresses, names): (Vec<_>, Vec<_>) = (profile.locations.iter())
        .filter(|location| profile.mapping_of(location).is_some_and(in_program))
        .filter_map(|location| Some((location.address, location.lines.last()?.function)))
        .map(|(address, at)| (address, Some(profile.functions[at as usize].name.clone())))
        .unzip();
    if function_names(&profile.mappings, &addresses, open) != names {
        return Ok(());
    }
    let failure = profile.symbolize(Names::Lines, open).pop();
    failure.map_or(Ok(()), |failure| Err(failure.1))
}
