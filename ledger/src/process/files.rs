//! Opens the files that name a process's code.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Seek;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use jemalloc_profile::Mapping;

use super::Process;

/// The path that a mapping's file had when it was mapped.
pub fn path_of(mapping: &Mapping) -> &Path {
    OsStr::from_bytes(&mapping.path).as_ref()
}

impl Process {
    /// Opens the file that is mapped, which may be in the process's container, or deleted, or
    /// replaced. A file with another build id is never given, and with no build id only the kernel's
    /// word counts. `is_main` says that the mapping is known to be the executable's.
    pub fn open_mapped(&self, mapping: &Mapping, is_main: bool) -> Option<File> {
        let (path, executable) = (path_of(mapping), self.path("exe"));
        let path = match mapping.build_id.is_empty() {
            true => self.path_now(mapping),
            false => Some(path.to_owned()),
        };
        let candidates = [
            // This is the loader if that was run by name, which the build id then shows.
            is_main.then(|| executable.clone()),
            // This needs privileges.
            Some(self.path(format!("map_files/{:x}-{:x}", mapping.start, mapping.limit))),
            path.as_deref().and_then(|path| self.inside(path)),
            path.filter(|path| path.is_absolute()),
            // Without a build id, the executable could be taken for any other file.
            (!mapping.build_id.is_empty()).then_some(executable),
        ];
        (candidates.into_iter().flatten()).find_map(|path| open_build(&path, mapping))
    }

    /// Where the mapped file is now, if it is still mapped and has not been deleted or replaced.
    fn path_now(&self, mapping: &Mapping) -> Option<PathBuf> {
        let mut lines = self.mappings().into_iter();
        let line = lines.find(|line| line.range.contains(&mapping.start))?;
        let is_file = line.name.starts_with('/') && !line.name.ends_with(" (deleted)");
        is_file.then(|| line.name.into())
    }

    /// Where the caller finds the file that the process knows by an absolute `path`.
    pub fn inside(&self, path: &Path) -> Option<PathBuf> {
        Some(self.path("root").join(path.strip_prefix("/").ok()?))
    }
}

/// Opens a file if it has the mapping's build id, or like the mapping has none.
pub fn open_build(path: &Path, mapping: &Mapping) -> Option<File> {
    // The path is the process's word. Opening a device or a pipe could block, or do harm.
    path.metadata().ok().filter(|facts| facts.is_file())?;
    let mut file = open(path, 0)?;
    let is_it = jemalloc_profile::build_id(&file).ok()? == mapping.build_id;
    (is_it && file.rewind().is_ok()).then_some(file)
}

fn open(path: &Path, flags: libc::c_int) -> Option<File> {
    let mut options = File::options();
    options.read(true).custom_flags(libc::O_NONBLOCK | flags);
    options.open(path).ok()
}

/// Opens the file in which a JIT names its code, unless it is not one of these users' plain file, or
/// was left by an earlier process with that pid. Anyone can put a link or a pipe in `/tmp`.
pub fn open_perf_map(path: &Path, users: &[u32], started: SystemTime) -> Option<File> {
    let file = open(path, libc::O_NOFOLLOW)?;
    let facts = file.metadata().ok()?;
    // The times of files come from a coarser clock.
    let written = facts.modified().ok()? + Duration::from_secs(1);
    let is_plain = facts.is_file() && facts.nlink() == 1;
    (is_plain && users.contains(&facts.uid()) && written >= started).then_some(file)
}
