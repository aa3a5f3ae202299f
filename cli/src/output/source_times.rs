//! Tells whether a source file has been edited since the code in a profile was made from it.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::path::Path;
use std::time::SystemTime;

use jemalloc_profile::{Mapping, Profile, build_id};

/// For each source file of a profile, a time by which it had been compiled or read.
pub struct SourceTimes<'a>(HashMap<&'a str, SystemTime>);

/// When a mapping's file was made, if that build is on this machine.
fn built(mapping: &Mapping) -> Option<SystemTime> {
    let path = Path::new(std::str::from_utf8(&mapping.path).ok()?);
    // The path is the profile's word: opening a pipe or a device could block.
    let metadata = path.metadata().ok().filter(Metadata::is_file)?;
    let id = build_id(File::open(path).ok()?).ok()?;
    (mapping.build_id.is_empty() || id == mapping.build_id).then_some(metadata.modified().ok()?)
}

impl<'a> SourceTimes<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        let info = profile.info();
        let (mut builds, mut times) = (HashMap::new(), HashMap::new());
        for frame in profile.samples().flat_map(|sample| sample.frames()) {
            let Some(file) = frame.file.filter(|_| frame.line.is_some()) else {
                continue;
            };
            times.entry(file).or_insert_with(|| {
                let binary = frame.mapping.filter(|it| it.path.starts_with(b"/"));
                let built =
                    binary.and_then(|it| *builds.entry(&it.path).or_insert_with(|| built(it)));
                // A script is read, and a program has been built, by the time that it starts. A file
                // that is newer than the profile is another build.
                let built = built.filter(|&built| info.time.is_none_or(|time| built <= time));
                built.or(info.sampling_since).or(info.time)
            });
        }
        Self(
            (times
                .into_iter()
                .filter_map(|(file, time)| Some((file, time?))))
            .collect(),
        )
    }

    /// Whether a file that stands for the profile's `file` was changed after that was used.
    pub fn is_newer(&self, file: &str, metadata: &Metadata) -> bool {
        let times = self.0.get(file).zip(metadata.modified().ok());
        times.is_some_and(|(&used, changed)| changed > used)
    }
}
