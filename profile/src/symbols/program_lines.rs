//! Adds the program's own lines and inlined functions, which owners need most.

use std::fs::File;

use super::look_up::Names;
use super::search::path_of;
use super::symbolize::{build_id, function_names};
use crate::model::{Detail, Error, Mapping, Profile};

/// Reads the debug information of the main executable, and of no library, if the file at the
/// recorded path is the one that ran.
///
/// A build id settles that. Without one, the profile must have been named here (`is_named_here`),
/// and the file must give the same names.
pub fn add_program_lines(profile: &mut Profile, is_named_here: bool) -> Result<(), Error> {
    let is_due = |main: &&Mapping| main.detail == Detail::Functions;
    let Some(main) = profile.mappings.first().filter(is_due).cloned() else {
        return Ok(());
    };
    let path = path_of(&main.path);
    if !path.is_absolute() || !path.is_file() {
        return Ok(());
    }
    let in_program = |mapping: &Mapping| mapping.path == main.path;
    let open = |mapping: &Mapping| in_program(mapping).then(|| File::open(&path)).transpose();
    let is_the_same = if main.build_id.is_empty() {
        let (addresses, names): (Vec<_>, Vec<_>) = (profile.locations.iter())
            .filter(|location| profile.mapping_of(location).is_some_and(in_program))
            .filter_map(|location| Some((location.address, location.lines.last()?.function)))
            .map(|(address, at)| (address, Some(profile.functions[at as usize].name.clone())))
            .unzip();
        is_named_here && function_names(&profile.mappings, &addresses, open) == names
    } else {
        // If only one of several builds got lines, the same code would have two owners.
        let id = File::open(&path).ok().and_then(|file| build_id(file).ok());
        let mut builds = profile.mappings.iter().filter(|it| in_program(it));
        builds.all(|it| Some(&it.build_id) == id.as_ref())
    };
    if !is_the_same {
        return Ok(());
    }
    let failure = profile.symbolize(Names::Lines, open).pop();
    failure.map_or(Ok(()), |failure| Err(failure.1))
}
