//! Tells which of a profile's mappings a `--debug-file` belongs to.

use std::fs::File;
use std::path::{Path, PathBuf};

use jemalloc_profile::{Mapping, Profile};

use super::recorded::{self, Recorded};
use crate::failure::{Result, about};
use crate::terminal::warn;

pub struct DebugFile {
    path: PathBuf,
    build_id: String,
}

fn build_id(path: &Path) -> Result<String> {
    jemalloc_profile::build_id(File::open(path).map_err(about(path))?).map_err(about(path))
}

fn or_none(build_id: &str) -> &str {
    if build_id.is_empty() {
        "none"
    } else {
        build_id
    }
}

impl DebugFile {
    pub fn open(path: &Path) -> Result<Self> {
        if path.is_dir() {
            return Err(about(path)("is a directory; give it with --debug-dir"));
        }
        Ok(Self {
            path: path.to_owned(),
            build_id: build_id(path)?,
        })
    }

    /// Whether it is called like the mapping's file, or that with a suffix such as `.debug`.
    fn is_named_after(&self, mapping: &Mapping) -> bool {
        let path = recorded::path_of(mapping);
        path.file_name().is_some_and(|name| {
            [self.path.file_name(), self.path.file_stem()].contains(&Some(name))
        })
    }

    /// The `wanted` mappings that this file belongs to, each with the file to start from: the one
    /// that ran, where that is at hand, as it places addresses exactly and leads to this one by id.
    pub fn matches(
        &self,
        profile: &Profile,
        wanted: &[Mapping],
        recorded: &Recorded,
    ) -> Result<Vec<(Mapping, PathBuf)>> {
        let has_our_id = |id: &str| !id.is_empty() && id == self.build_id;
        let (mut certain, mut likely, mut refusals) = (Vec::new(), Vec::new(), Vec::new());
        for mapping in wanted.iter().filter(|mapping| recorded::is_file(mapping)) {
            let ran = recorded.find(profile, mapping).ok();
            let id = match &ran {
                Some(ran) if mapping.build_id.is_empty() => build_id(ran)?,
                _ => mapping.build_id.clone(),
            };
            if has_our_id(&id) {
                certain.push((mapping.clone(), ran.unwrap_or_else(|| self.path.clone())));
            } else if !id.is_empty() || ran.is_some() && !self.build_id.is_empty() {
                let (ours, theirs) = (or_none(&self.build_id), or_none(&id));
                refusals.push((mapping, format!("its build id is {ours}, not {theirs}")));
            } else {
                // A program of this build has the instructions that a debug file lacks.
                let here = recorded::path_of(mapping);
                let is_same_build =
                    here.is_file() && build_id(&here).is_ok_and(|id| has_our_id(&id));
                let path = if is_same_build { &here } else { &self.path };
                let file = File::open(path).map_err(about(path))?;
                match profile.check_build(mapping, file) {
                    Ok(()) => likely.push((mapping.clone(), self.path.clone())),
                    Err(error) => refusals.push((mapping, error.to_string())),
                }
            }
        }
        let all = profile.mappings();
        if !certain.is_empty() || all.iter().any(|mapping| has_our_id(&mapping.build_id)) {
            return Ok(certain);
        }
        // A name outweighs a likeness.
        let is_named = all.iter().any(|mapping| self.is_named_after(mapping));
        if is_named {
            likely.retain(|(mapping, _)| self.is_named_after(mapping));
            refusals.retain(|(mapping, _)| self.is_named_after(mapping));
        }
        let reason = match (&likely[..], refusals.first()) {
            ([(first, _), rest @ ..], _) => {
                match rest.iter().find(|other| other.0.path != first.path) {
                    Some((second, _)) if !is_named => format!(
                        "it could be for {} or {}; give it the name of the right one",
                        first.file_name(),
                        second.file_name()
                    ),
                    _ => return Ok(likely),
                }
            }
            _ if all.first().is_none_or(|main| !main.build_id.is_empty()) => {
                return Err(about(&self.path)(format!(
                    "its build id ({}) is not in the profile, whose program has {}; use the file from the build that ran",
                    or_none(&self.build_id),
                    or_none(all.first().map_or("", |main| &main.build_id)),
                )));
            }
            (_, Some((mapping, reason))) => format!(
                "it fits no file in the profile (for {}, {reason}); use the file from the build that ran",
                mapping.file_name()
            ),
            (_, None) => "no stack has a frame for it to name".to_owned(),
        };
        warn(format_args!(
            "{} is not used: {reason}",
            self.path.display()
        ));
        Ok(Vec::new())
    }
}
