//! Finds the file that a process had mapped, by the path that its profile records.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use clap::Args;
use jemalloc_profile::{Error, Mapping, Profile};

/// What the kernel appends to the path of a file that was removed, or replaced by an upgrade.
const DELETED: &[u8] = b" (deleted)";
/// What our dumps append for a library that was closed, if it has no build id.
const UNLOADED: &[u8] = b" (unloaded)";

// The flags that say where programs and debug files are.
#[derive(Args, Clone, Default)]
pub struct Places {
    /// Take names, lines and inlined functions from this program, library or debug file
    #[arg(long, value_name = "FILE")]
    pub debug_file: Vec<PathBuf>,
    /// Look for debug files here, before /usr/lib/debug and the servers in DEBUGINFOD_URLS
    #[arg(long, value_name = "DIR")]
    pub debug_dir: Vec<PathBuf>,
    /// The root directory of a process in a container or chroot, such as /proc/PID/root
    #[arg(long, value_name = "DIR")]
    pub sysroot: Option<PathBuf>,
}

/// Equality, apart from how much has been looked up.
pub fn is_same(a: &Mapping, b: &Mapping) -> bool {
    (a.start, a.limit, &a.path, &a.build_id) == (b.start, b.limit, &b.path, &b.build_id)
}

/// False for generated code, and for pseudo-files such as `[vdso]`.
pub fn is_file(mapping: &Mapping) -> bool {
    !mapping.path.starts_with(b"[") && (!mapping.path.is_empty() || !mapping.build_id.is_empty())
}

pub fn path_of(mapping: &Mapping) -> PathBuf {
    let bytes = [UNLOADED, DELETED]
        .iter()
        .fold(&mapping.path[..], |path, suffix| {
            path.strip_suffix(*suffix).unwrap_or(path)
        });
    #[cfg(unix)]
    return <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into();
    #[cfg(not(unix))]
    return String::from_utf8_lossy(bytes).into_owned().into();
}

pub struct Recorded<'a> {
    pub places: &'a Places,
    /// A file that is newer than this may be another build. `None` for a node's profile.
    written: Option<SystemTime>,
}

impl<'a> Recorded<'a> {
    /// `written` is when the profile's file was. A copy is newer than the profile in it, and a
    /// program can be rebuilt while it runs, so the profile's own times count too.
    pub fn new(places: &'a Places, profile: &Profile, written: Option<SystemTime>) -> Self {
        let own = profile.info().sampling_since.or(profile.info().time);
        let written = written.map(|written| own.map_or(written, |own| own.min(written)));
        Self { places, written }
    }

    /// The first file that can be trusted, or what is wrong with the likeliest.
    pub fn find(&self, profile: &Profile, mapping: &Mapping) -> io::Result<PathBuf> {
        let path = path_of(mapping);
        let in_root = (self.places.sysroot.iter())
            .map(|root| root.join(path.strip_prefix("/").unwrap_or(&path)));
        let in_dirs =
            (self.places.debug_dir.iter()).filter_map(|dir| Some(dir.join(path.file_name()?)));
        // In another root, this machine's file of that name is the same only by chance.
        let is_ours = self.places.sysroot.is_none() || !mapping.build_id.is_empty();
        let here = (is_ours && path.is_absolute()).then(|| path.clone());
        let mut refusal = None;
        for candidate in in_root.chain(here).chain(in_dirs) {
            match self.check(profile, mapping, &candidate, candidate == path) {
                Ok(()) => return Ok(candidate),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => refusal = refusal.or(Some(error)),
            }
        }
        let reason = match (refusal, &self.places.sysroot) {
            _ if mapping.path.ends_with(DELETED) => {
                "it was deleted or replaced while the process ran".to_owned()
            }
            (Some(refusal), _) => return Err(refusal),
            (None, Some(root)) => format!("it is not under {}", root.display()),
            (None, None) => "it is not on this machine".to_owned(),
        };
        Err(io::Error::other(reason))
    }

    /// `is_guess` is false for a file in a place that the user named.
    fn check(
        &self,
        profile: &Profile,
        mapping: &Mapping,
        path: &Path,
        is_guess: bool,
    ) -> io::Result<()> {
        // The path is the profile's word: opening a pipe or a device could block.
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        if is_guess && mapping.build_id.is_empty() {
            let written = self.written.ok_or_else(|| {
                io::Error::other("the node gave no build id to check this machine's file by")
            })?;
            if mapping.path.ends_with(DELETED) || metadata.modified()? > written {
                return Err(io::Error::other(
                    "the file is newer than the profile, so it may be another build",
                ));
            }
        }
        profile
            .check_build(mapping, File::open(path)?)
            .map_err(|error| match error {
                Error::WrongBuild { .. } => io::Error::other("the file here has another build id"),
                error => io::Error::other(error),
            })
    }
}
