//! What commands write, and where it goes.

pub mod drawing;
pub mod file;
pub mod grouping;
pub mod json;
pub mod source_files;
pub mod source_times;
pub mod table;

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use jemalloc_prof_files::Draft;
use jemalloc_profile::internal::query::FileKind;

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
    /// Fails now, rather than after the nodes have been asked, if the output cannot be written,
    /// or is one of the `sources`.
    pub fn new(path: Option<&Path>, is_text: bool, sources: &[PathBuf]) -> Result<Self> {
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
                let mut read = sources.iter().flat_map(|source| source.canonicalize());
                if path
                    .canonicalize()
                    .is_ok_and(|it| read.any(|source| source == it))
                {
                    let path = path.display();
                    return usage(format!(
                        "{path} is a source, and would be lost; give -o another name"
                    ));
                }
                Draft::write(path, &[])
                    .map_err(|error| about(path)(format!("cannot write there: {error}")))?;
                Ok(Self::File(path.to_owned()))
            }
        }
    }

    /// The file of a command that also prints a report.
    pub fn beside_report(path: Option<&Path>, sources: &[PathBuf]) -> Result<Option<Self>> {
        if path.is_some_and(is_dash) {
            return usage("the report goes to standard output; give -o a file's name");
        }
        path.map(|path| Self::new(Some(path), false, sources))
            .transpose()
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
            Self::File(path) => Draft::write(path, bytes)
                .and_then(|draft| draft.sync().and_then(|()| draft.publish()))
                .map_err(about(path)),
        }
    }

    /// The form that its name asks for, or else pprof.
    pub fn kind(&self) -> FileKind {
        match self {
            Self::Stdout => FileKind::Pprof,
            Self::File(path) | Self::Stream(path) => FileKind::of(path),
        }
    }
}

/// For a command that writes only these `kinds` of file.
pub fn refuse_other_kind(path: &Path, kinds: &[FileKind]) -> Result<()> {
    match FileKind::named_by(path).filter(|kind| !kinds.contains(kind)) {
        None => Ok(()),
        Some(_) => usage(format!(
            "{} names a format that this command does not write; give -o another name, or use \
             `jeheap convert`",
            path.display()
        )),
    }
}
