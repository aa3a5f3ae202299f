//! Finds the files that can name a profile's addresses.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use jemalloc_profile::{Error, Mapping, Names, Profile};

use crate::failure::{Result, about};
use crate::output::warn;
use crate::source::Source;

/// A `--debug-file`.
pub struct DebugFile {
    path: PathBuf,
    build_id: String,
}

impl DebugFile {
    pub fn open(path: &Path) -> Result<Self> {
        let build_id = jemalloc_profile::build_id(File::open(path).map_err(about(path))?)
            .map_err(about(path))?;
        Ok(Self {
            path: path.to_owned(),
            build_id,
        })
    }

    /// Its mappings: by build id, or, for those that have none, by name. A program under another
    /// name is taken for the main executable.
    fn mappings(&self, profile: &Profile) -> Result<Vec<Mapping>> {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        let matches = |mapping: &&Mapping| match mapping.build_id.as_str() {
            "" => {
                mapping.file_name().trim_end_matches(" (deleted)")
                    == name.trim_end_matches(".debug")
            }
            build_id => build_id == self.build_id,
        };
        let mappings: Vec<_> = profile.mappings().iter().filter(matches).cloned().collect();
        match profile.mappings().first() {
            _ if !mappings.is_empty() => Ok(mappings),
            Some(main) if main.build_id.is_empty() && !name.contains(".so") => {
                Ok(vec![main.clone()])
            }
            main => Err(about(&self.path)(format!(
                "its build id ({}) is not in the profile, whose program has {}; use the file from the build that ran",
                or_none(&self.build_id),
                or_none(main.map_or("", |main| &main.build_id)),
            ))),
        }
    }
}

fn or_none(build_id: &str) -> &str {
    if build_id.is_empty() {
        "none"
    } else {
        build_id
    }
}

fn is_same(a: &Mapping, b: &Mapping) -> bool {
    (a.start, &a.path, &a.build_id) == (b.start, &b.path, &b.build_id)
}

/// Names what it can, first from the debug files and then from this machine's programs.
pub fn add(
    profile: &mut Profile,
    names: Names,
    debug_files: &[DebugFile],
    sources: &[Source],
) -> Result<()> {
    let mut given = Vec::new();
    for file in debug_files {
        let mappings = file.mappings(profile)?;
        let open = |mapping: &Mapping| {
            mappings
                .iter()
                .any(|ours| is_same(ours, mapping))
                .then(|| File::open(&file.path))
                .transpose()
        };
        if let Some((_, error)) = profile.symbolize(Names::Lines, open).pop() {
            if let Some((_, error)) = profile.symbolize(Names::Functions, open).pop() {
                return Err(about(&file.path)(error));
            }
            warn(format_args!(
                "{}: using function names only: {error}",
                file.path.display()
            ));
        }
        given.extend(mappings);
    }

    let written = written(sources);
    let main = profile.mappings().first().cloned();
    let mut unchecked = Vec::new();
    let mut main_was_read = false;
    let failures = profile.symbolize(names, |mapping| {
        if mapping.has_names() && names != Names::Lines
            || given.iter().any(|given| is_same(given, mapping))
        {
            return Ok(None);
        }
        let file = local_file(mapping, written)?;
        if file.is_some() && mapping.build_id.is_empty() {
            unchecked.push(mapping.file_name().into_owned());
        }
        main_was_read |= main.as_ref() == Some(mapping);
        Ok(file)
    });
    let mut main_failed = false;
    for (mapping, error) in failures {
        let is_main = main.as_ref() == Some(&mapping);
        main_failed |= is_main;
        unchecked.retain(|name| *name != mapping.file_name());
        // Another machine's libraries are expected to be missing or different.
        if is_main || !matches!(error, Error::Io(_) | Error::WrongBuild { .. }) {
            let wanted = if mapping.has_names() {
                "lines"
            } else {
                "names"
            };
            warn(format_args!(
                "no {wanted} for {}: {error}; give it with --debug-file",
                String::from_utf8_lossy(&mapping.path)
            ));
        }
    }
    if let Some(main) = profile
        .mappings()
        .first()
        .filter(|main| main_was_read && !main_failed && !main.has_names())
    {
        warn(format_args!(
            "{} is stripped; give its symbols with --debug-file",
            main.file_name()
        ));
    }
    if !unchecked.is_empty() {
        warn(format_args!(
            "names are from this machine's {}; the input has no build ids to check them by",
            unchecked.join(", ")
        ));
    }
    Ok(())
}

/// When the oldest source was written, or `None` if any is a node.
fn written(sources: &[Source]) -> Option<SystemTime> {
    let time = |source: &Source| match source {
        Source::Stdin => Some(SystemTime::now()),
        Source::File(path) => path
            .metadata()
            .and_then(|metadata| metadata.modified())
            .ok(),
        Source::Node { .. } => None,
    };
    sources.iter().map(time).min().flatten()
}

fn local_file(mapping: &Mapping, written: Option<SystemTime>) -> io::Result<Option<File>> {
    let path = PathBuf::from(String::from_utf8_lossy(&mapping.path).as_ref());
    if !path.is_absolute() {
        return Ok(None);
    }
    let id = &mapping.build_id;
    if id.len() > 2 && id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        let installed = format!("/usr/lib/debug/.build-id/{}/{}.debug", &id[..2], &id[2..]);
        if let Ok(file) = File::open(installed) {
            return Ok(Some(file));
        }
    }
    // The path is the profile's word: opening a pipe or a device could block.
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    if id.is_empty() {
        let written = written.ok_or_else(|| {
            io::Error::other("the node gave no build id to check this machine's file by")
        })?;
        if metadata.modified()? > written {
            return Err(io::Error::other(
                "the file is newer than the profile, so it may be another build",
            ));
        }
    }
    File::open(path).map(Some)
}
