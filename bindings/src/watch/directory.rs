//! Captures on disk, within a size cap.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use super::capture::{Capture, PREFIX, SUFFIX};
use crate::error::{Error, Result};

/// Marks a file that is being written, or whose writer was killed.
const PARTIAL: &str = ".partial";

pub(super) struct Directory {
    pub(super) path: PathBuf,
    pub(super) max_bytes: u64,
}

fn is_capture(name: &str) -> bool {
    let name = name.strip_suffix(PARTIAL).unwrap_or(name);
    let middle = name.strip_prefix(PREFIX);
    let middle = middle.and_then(|rest| rest.strip_suffix(SUFFIX)?.split_once('-'));
    middle.is_some_and(|(time, process)| {
        time.len() == 13 && time.parse::<u64>().is_ok() && process.parse::<u32>().is_ok()
    })
}

impl Directory {
    fn failed(&self, source: io::Error) -> Error {
        Error::io(format!("write captures to {}", self.path.display()), source)
    }

    /// Finds out now, and not at the last moment, whether it can be written to.
    pub(super) fn prepare(&mut self) -> Result<()> {
        if self.max_bytes == 0 {
            let reason = "no capture fits in a directory of 0 bytes; allow a few MiB";
            return Err(Error::Invalid(reason.to_owned()));
        }
        self.path = std::path::absolute(&self.path).map_err(|source| self.failed(source))?;
        let probe = self.path.join(format!(".probe-{}", std::process::id()));
        let made = fs::create_dir_all(&self.path).and_then(|()| File::create(&probe));
        let _ = fs::remove_file(probe);
        made.map(drop).map_err(|source| self.failed(source))
    }

    pub(super) fn write(&self, capture: &Capture) -> Result<()> {
        let size = capture.pprof().len() as u64;
        if size > self.max_bytes {
            return Err(Error::Invalid(format!(
                "a capture of {size} bytes does not fit in {}; raise its cap of {} bytes",
                self.path.display(),
                self.max_bytes
            )));
        }
        let name = capture.file_name();
        let partial = self.path.join(format!("{name}{PARTIAL}"));
        // The older ones go only once this one is safe.
        let write = || {
            fs::create_dir_all(&self.path)?;
            File::create_new(&partial)?.write_all(capture.pprof())?;
            fs::rename(&partial, self.path.join(name))?;
            self.prune(name, self.max_bytes - size)
        };
        write().map_err(|source| {
            let _ = fs::remove_file(&partial);
            self.failed(source)
        })
    }

    /// Deletes the oldest captures other than `newest`, until the rest fit in `room`.
    fn prune(&self, newest: &str, room: u64) -> io::Result<()> {
        let mut others = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            if let (Ok(name), Ok(facts)) = (entry.file_name().into_string(), entry.metadata())
                && facts.is_file()
                && is_capture(&name)
                && name != newest
            {
                others.push((name, facts.len()));
            }
        }
        others.sort_unstable();
        let mut total = 0;
        for (name, size) in others.into_iter().rev() {
            total += size;
            if total > room {
                match fs::remove_file(self.path.join(name)) {
                    Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                    _ => {}
                }
            }
        }
        Ok(())
    }
}
