//! What commands write, and where it goes.

pub mod drawing;
pub mod grouping;
pub mod json;
pub mod page;
pub mod source_files;
pub mod table;

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::failure::{Result, about, usage};
use crate::terminal::is_dash;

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

    /// The file of a command that also prints a report.
    pub fn beside_report(path: Option<&Path>) -> Result<Option<Self>> {
        if path.is_some_and(is_dash) {
            return usage("the report goes to standard output; give -o a file's name");
        }
        path.map(|path| Self::new(Some(path), false)).transpose()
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
