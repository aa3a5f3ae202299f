//! A file that is written out of sight, and then takes its place in one step.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::unnamed;

/// A draft's own name, while it has one, begins and ends with these.
const PREFIX: &str = ".jemalloc-prof-";
const SUFFIX: &str = ".partial";
/// A draft that has not changed for this long has lost its writer.
const ABANDONED: Duration = Duration::from_secs(60);

/// New contents for a path. Dropping it leaves all as it was.
pub struct Draft {
    pub(crate) file: File,
    /// The path, with its links resolved.
    pub(crate) target: PathBuf,
    name: Option<PathBuf>,
    /// The file that is to be replaced.
    old: Option<Metadata>,
}

/// The file that writing to `path` would change or make.
pub(crate) fn resolve(path: &Path) -> io::Result<PathBuf> {
    match (path.canonicalize(), path.read_link()) {
        (Ok(target), _) => Ok(target),
        (Err(error), Ok(link)) if error.kind() == io::ErrorKind::NotFound => {
            resolve(&path.with_file_name(link))
        }
        _ => std::path::absolute(path),
    }
}

/// In a directory such as `/tmp`, anyone may have put a file or a link at the path, to be given the profile.
fn refuse_planted(path: &Path) -> io::Result<()> {
    #[cfg(unix)]
    if let (Ok(entry), Ok(directory)) =
        (path.symlink_metadata(), path.with_file_name(".").metadata())
    {
        use std::os::unix::fs::MetadataExt;

        // SAFETY: the call only reads the process's user.
        let user = unsafe { libc::geteuid() };
        if directory.mode() & 0o1002 == 0o1002 && entry.uid() != user {
            return Err(io::Error::other(
                "it is another user's, in a shared directory; name another",
            ));
        }
    }
    Ok(())
}

fn name_beside(target: &Path) -> PathBuf {
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let (process, time) = (std::process::id(), time.as_nanos());
    target.with_file_name(format!("{PREFIX}{process}-{time}{SUFFIX}"))
}

/// Gives a new file the owners and the permissions of an old one, as far as this user may.
fn imitate(file: &File, old: &Metadata) {
    #[allow(unused_mut, reason = "only Unix changes them")]
    let mut permissions = old.permissions();
    #[cfg(unix)]
    if let Ok(new) = file.metadata() {
        use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

        // Only root can give a file away, and a hardened service is killed for trying.
        let is_same = (new.uid(), new.gid()) == (old.uid(), old.gid());
        let is_given =
            !is_same && new.uid() == 0 && fchown(file, Some(old.uid()), Some(old.gid())).is_ok();
        // What the old file's group could do must not pass to another group.
        if new.gid() != old.gid() && !is_given {
            permissions.set_mode(old.mode() & (0o707 | (old.mode() & 0o7) << 3));
        }
    }
    // Some file systems have no permissions. On any other the file then stays private.
    let _ = file.set_permissions(permissions);
}

impl Draft {
    /// Writes `bytes` beside `path`. A file that is there passes its permissions on.
    pub fn write(path: &Path, bytes: &[u8]) -> io::Result<Self> {
        refuse_planted(path)?;
        let old = match path.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            found => Some(found?),
        };
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            return Err(io::Error::other("it is not a regular file; name one"));
        }
        let target = resolve(path)?;
        refuse_planted(&target)?;
        let mut draft = Self::create(target, old, true)?;
        draft.file.write_all(bytes).map(|()| draft)
    }

    fn create(target: PathBuf, old: Option<Metadata>, may_be_unnamed: bool) -> io::Result<Self> {
        let mut options = File::options();
        options.read(true).write(true);
        #[cfg(unix)]
        if old.is_some() {
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        }
        let directory = target.parent().filter(|_| may_be_unnamed);
        let (file, name) = match directory.and_then(|it| unnamed::create(it, &options)) {
            Some(file) => (file, None),
            None => {
                let name = name_beside(&target);
                (options.create_new(true).open(&name)?, Some(name))
            }
        };
        old.iter().for_each(|old| imitate(&file, old));
        Ok(Self {
            file,
            target,
            name,
            old,
        })
    }

    /// Waits until it is on the disk.
    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_all()
    }

    /// Puts it in its place.
    pub fn publish(self) -> io::Result<()> {
        let target = self.target.clone();
        self.publish_at(&target)
    }

    pub(crate) fn publish_at(mut self, path: &Path) -> io::Result<()> {
        // A link cannot replace a file, so the draft has a name of its own for a moment.
        let name = self.name.clone().unwrap_or_else(|| name_beside(path));
        if self.name.is_none() && unnamed::name(&self.file, &name).is_err() {
            // A security policy may forbid links, and still allow files.
            let mut named = Self::create(self.target.clone(), self.old.clone(), false)?;
            let mut bytes = Vec::new();
            self.file.rewind()?;
            self.file.read_to_end(&mut bytes)?;
            named.file.write_all(&bytes)?;
            return named.publish_at(path);
        }
        fs::rename(self.name.insert(name), path)?;
        self.name = None;
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = self.name.as_ref().map(fs::remove_file);
    }
}

/// Deletes the drafts in a directory whose writers were killed.
pub fn remove_abandoned(directory: &Path) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let is_draft = |name: &str| name.starts_with(PREFIX) && name.ends_with(SUFFIX);
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if entry.file_name().to_str().is_some_and(is_draft) && age() > Some(ABANDONED) {
            let _ = fs::remove_file(entry.path());
        }
    }
}
