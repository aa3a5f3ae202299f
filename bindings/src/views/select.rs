//! Names, trims and filters a profile that has just been taken.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::OnceLock;

use jemalloc_profile::internal::query::Query;
use jemalloc_profile::internal::symbols::DebugSearch;
use jemalloc_profile::{Mapping, Names, Profile};

use super::source::source;
use super::symbolize::{main_path, path_of};
use crate::error::Result;
use crate::runtime::memory::{has_room, preflight};
use crate::runtime::stack::with_stack;

/// Labels for all of this process's samples.
pub(crate) static PROCESS_LABELS: OnceLock<Vec<(String, String)>> = OnceLock::new();

/// A mapping's file, and the path from which its debug file is looked for.
fn open(mapping: &Mapping, main: &[u8]) -> io::Result<Option<(File, PathBuf)>> {
    Ok((source().open(mapping, main)?).map(|file| (file, path_of(mapping))))
}

/// Names the frames of a profile of this process, and trims the allocator's own.
///
/// A stripped file's symbols are looked for in `/usr/lib/debug` and where its `.gnu_debuglink`
/// points. Nothing is fetched.
///
/// With the feature `dwarf`, `Names::Lines` adds files, lines and inlined functions. All that is
/// read is released again. A file that cannot be used, such as a library replaced since it was
/// loaded, leaves its frames unnamed and a note in the profile.
///
/// # Errors
///
/// [`Error::OutOfMemory`](crate::Error::OutOfMemory) leaves the profile whole, for another try.
pub fn symbolize(profile: &mut Profile, names: Names) -> Result<()> {
    let mut query = Query::from(profile.info().view);
    (query.names, query.column) = (Some(names), Some(profile.info().default_column));
    with_stack(|| select(&query, profile))
}

pub(super) fn select(query: &Query, profile: &mut Profile) -> Result<()> {
    for (key, value) in PROCESS_LABELS.get().into_iter().flatten() {
        preflight(profile.working_memory())?;
        profile.set_label(key, value);
    }
    if let Some(names) = query.names {
        #[cfg(target_os = "linux")]
        super::perf_map::name_generated_code(profile)?;
        preflight(profile.working_memory())?;
        let main = main_path(profile.mappings());
        for (mapping, error) in
            DebugSearch::default().symbolize(profile, names, |mapping| open(mapping, &main))
        {
            let missing = if mapping.has_names() {
                "lines"
            } else {
                "names"
            };
            let note = format!("no {missing} for {}: {error}", mapping.file_name());
            profile.info_mut().notes.push(note);
        }
    }
    Ok(query.select(profile, has_room)?)
}
