//! Opens the file in which a JIT names its code.

use std::fs::{self, File};
use std::io::BufReader;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::time::{Duration, SystemTime};

use jemalloc_profile::Profile;
use jemalloc_profile::internal::symbols::perf_map;

use crate::error::Result;
use crate::ffi::ctl;
use crate::runtime::memory::preflight;

/// Opens a map, unless it is not one of these users' plain file, or was left by an earlier process
/// with that pid. Anyone can put a link or a pipe in `/tmp`.
pub fn open_perf_map(path: &str, users: &[u32], started: SystemTime) -> Option<File> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = File::options()
        .read(true)
        .custom_flags(flags)
        .open(path)
        .ok()?;
    let facts = file.metadata().ok()?;
    // The times of files come from a coarser clock.
    let written = facts.modified().ok()? + Duration::from_secs(1);
    let is_plain = facts.is_file() && facts.nlink() == 1;
    (is_plain && users.contains(&facts.uid()) && written >= started).then_some(file)
}

/// Names the code of a JIT in this process, if it has written a map.
pub(super) fn name_generated_code(profile: &mut Profile) -> Result<()> {
    if !perf_map::is_wanted(profile) {
        return Ok(());
    }
    let path = perf_map::path(std::process::id());
    let user = fs::metadata("/proc/self").map(|process| process.uid());
    let started = SystemTime::now() - Duration::from_nanos(ctl::ready()?.now);
    if let Some(map) = open_perf_map(&path, user.ok().as_slice(), started) {
        preflight(profile.working_memory())?;
        if let Err(error) = perf_map::name(profile, BufReader::new(map)) {
            (profile.info_mut().notes).push(format!("no names from {path}: {error}"));
        }
    }
    Ok(())
}
