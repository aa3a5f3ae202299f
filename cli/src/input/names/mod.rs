//! Names a profile's addresses, from the files that can be found and trusted.

mod advice;
mod debuginfod;
mod given;
mod recorded;

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use jemalloc_profile::internal::symbols::DebugSearch;
use jemalloc_profile::internal::why::at_peak;
use jemalloc_profile::{Error, Mapping, Names, Profile};

pub use self::advice::{Missing, Shown, Warning};
use self::debuginfod::Debuginfod;
use self::given::DebugFile;
pub use self::recorded::Places;
use self::recorded::{Recorded, is_same, path_of};
use crate::failure::{Result, about};
use crate::input::source::Source;

pub struct Namer {
    places: Places,
    given: Vec<DebugFile>,
    debuginfod: Option<Debuginfod>,
}

impl Namer {
    /// Checks the flags, so that a slip shows before any profile is taken.
    pub fn new(places: &Places) -> Result<Self> {
        for dir in places.debug_dir.iter().chain(&places.sysroot) {
            if !dir.metadata().map_err(about(dir))?.is_dir() {
                return Err(about(dir)("not a directory; give a file with --debug-file"));
            }
        }
        let given = places.debug_file.iter().map(|path| DebugFile::open(path));
        Ok(Self {
            places: places.clone(),
            given: given.collect::<Result<_>>()?,
            debuginfod: Debuginfod::from_env()?,
        })
    }

    /// Names what it can, and returns why it cannot name the rest.
    ///
    /// `written` is when the profile was saved, or `None` if it came from a node. A file that no
    /// build id vouches for is used only if it is older.
    pub fn name(
        &self,
        profile: &mut Profile,
        names: Names,
        written: Option<SystemTime>,
    ) -> Result<Missing> {
        if let Some(inner) = at_peak(profile) {
            // What is missing there is missing in the whole too.
            self.name(inner, names, written)?;
        }
        let fetch = |id: &str| self.debuginfod.as_ref()?.debug_file(id);
        let mut search = DebugSearch::default();
        search.files.clone_from(&self.places.debug_file);
        search.dirs.clone_from(&self.places.debug_dir);
        search.sysroot.clone_from(&self.places.sysroot);
        search.fetch = Some(&fetch);
        let recorded = Recorded::new(&self.places, profile, written);
        let lines = names == Names::Lines;

        let without_lines = lacking(profile, Names::Lines);
        let mut given = Vec::new();
        for file in &self.given {
            given.push(file.matches(profile, &without_lines, &recorded)?);
        }
        let is_given = |mapping: &Mapping| {
            given
                .iter()
                .flatten()
                .any(|(ours, _)| is_same(ours, mapping))
        };
        let others = lacking(profile, names).into_iter().filter(|mapping| {
            recorded::is_file(mapping) && (lines || !mapping.has_names()) && !is_given(mapping)
        });
        let (mut found, mut absent) = (Vec::new(), Vec::new());
        for mapping in others {
            match recorded.find(profile, &mapping) {
                Ok(path) => found.push((mapping, path)),
                Err(error) => absent.push((mapping, Some(error))),
            }
        }

        let mut problems: Vec<(Mapping, Error)> = Vec::new();
        for files in &given {
            problems.retain(|problem| !files.iter().any(|file| is_same(&file.0, &problem.0)));
            problems
                .extend(search.symbolize(profile, Names::Lines, |mapping| open(files, mapping)));
        }
        // Where the file is absent, its build id may still lead to a debug file.
        problems.extend(search.symbolize(profile, names, |mapping| {
            let absent = absent.iter_mut().find(|entry| is_same(&entry.0, mapping));
            absent
                .and_then(|entry| entry.1.take())
                .map_or_else(|| open(&found, mapping), Err)
        }));

        let files = || given.iter().flatten().chain(&found);
        let used = files().map(|file| file.0.clone()).collect();
        let unchecked = files().filter(|file| file.0.build_id.is_empty());
        let unchecked = advice::on_unchecked(unchecked.map(|file| file.1.as_path()));
        let without_lines = if lines {
            lacking(profile, Names::Lines)
        } else {
            Vec::new()
        };
        Ok(Missing {
            remarks: unchecked.into_iter().collect(),
            was_tried: true,
            used,
            problems,
            without_lines,
            asked_servers: self.debuginfod.is_some(),
        })
    }

    /// Whether the file at the main executable's path can be trusted to be the one that ran.
    pub fn has_program(&self, profile: &Profile, written: Option<SystemTime>) -> bool {
        let recorded = Recorded::new(&self.places, profile, written);
        let is_there = |main| (recorded.find(profile, main)).is_ok_and(|it| it == path_of(main));
        // Whoever reads a file checks its build id.
        (profile.mappings().first()).is_some_and(|main| !main.build_id.is_empty() || is_there(main))
    }
}

/// The mappings that have something left to look up.
fn lacking(profile: &mut Profile, names: Names) -> Vec<Mapping> {
    let mut mappings = Vec::new();
    profile.symbolize(names, |mapping| {
        mappings.push(mapping.clone());
        Ok(None::<File>)
    });
    mappings
}

fn open(files: &[(Mapping, PathBuf)], mapping: &Mapping) -> io::Result<Option<(File, PathBuf)>> {
    let file = files.iter().find(|file| is_same(&file.0, mapping));
    file.map(|(_, path)| Ok((File::open(path)?, path.clone())))
        .transpose()
}

/// When the oldest source was written, or `None` if any is a node.
pub fn written(sources: &[Source]) -> Option<SystemTime> {
    let time = |source: &Source| match source {
        Source::Stdin | Source::Process(_) => Some(SystemTime::now()),
        Source::File(path) => path
            .metadata()
            .and_then(|metadata| metadata.modified())
            .ok(),
        Source::Node { .. } => None,
    };
    sources.iter().map(time).min().flatten()
}
