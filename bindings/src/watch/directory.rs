//! Captures on disk, within a size cap.

use std::path::PathBuf;
use std::{fs, io};

use jemalloc_prof_files::{Draft, remove_abandoned};

use super::capture::{Capture, PREFIX, SUFFIX};
use crate::error::{Error, Result};

pub(super) struct Directory {
    pub(super) path: PathBuf,
    pub(super) max_bytes: u64,
}

fn is_capture(name: &str) -> bool {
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
        let probe = self.path.join(".probe");
        let made = fs::create_dir_all(&self.path).and_then(|()| Draft::write(&probe, &[]));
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
        // The older ones go only once this one is safe.
        let write = || {
            fs::create_dir_all(&self.path)?;
            Draft::write(&self.path.join(name), capture.pprof())?.publish()?;
            remove_abandoned(&self.path);
            self.prune(name, self.max_bytes - size)
        };
        write().map_err(|source| self.failed(source))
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
