//! Files, standard output and messages.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

pub use jemalloc_profile::internal::report::printable;
use tempfile::NamedTempFile;

use crate::failure::{Result, about, usage};

pub fn is_dash(path: &Path) -> bool {
    path.as_os_str() == "-"
}

pub fn warn(message: impl Display) {
    // There is nowhere else to report that standard error is closed.
    let _ = writeln!(io::stderr(), "jeheap: {}", printable(&message.to_string()));
}

pub enum Output {
    Stdout,
    /// Replaced in one step, so that nobody sees half of it.
    File(PathBuf),
    /// A pipe or a device, which cannot be replaced.
    Stream(PathBuf),
}

impl Output {
    /// Fails now, rather than after the nodes have been asked, if the output cannot be written.
    pub fn new(path: Option<&Path>, is_text: bool) -> Result<Self> {
        let Some(path) = path.filter(|path| !is_dash(path)) else {
            if !is_text && io::stdout().is_terminal() {
                return usage("this output is not for a terminal; give -o FILE, or redirect it");
            }
            return Ok(Self::Stdout);
        };
        match path.metadata() {
            Ok(metadata) if metadata.is_dir() => {
                Err(about(path)("is a directory; give a file's name"))
            }
            Ok(metadata) if !metadata.is_file() => Ok(Self::Stream(path.to_owned())),
            _ => {
                let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
                beside(&target).map_err(|error| {
                    about(path)(format!("cannot write there: {}", error.kind()))
                })?;
                Ok(Self::File(target))
            }
        }
    }

    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        match self {
            Self::Stdout => match io::stdout()
                .write_all(bytes)
                .and_then(|()| io::stdout().flush())
            {
                // The reader, such as `head`, has what it wanted.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
                result => result.map_err(about(Path::new("standard output"))),
            },
            Self::Stream(path) => std::fs::write(path, bytes).map_err(about(path)),
            Self::File(path) => replace(path, bytes).map_err(about(path)),
        }
    }
}

/// A new file in the directory of `path`, with the permissions that a plain write would give.
fn beside(path: &Path) -> io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    let file = builder
        .prefix(".jeheap")
        .tempfile_in(path.parent().unwrap_or(Path::new(".")))?;
    if let Ok(old) = path.metadata() {
        file.as_file().set_permissions(old.permissions())?;
    }
    Ok(file)
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = beside(path)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
