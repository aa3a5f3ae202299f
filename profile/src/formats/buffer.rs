//! Output in memory that fails with an error where a `Vec` would abort.

use std::io::{self, Write};

use crate::model::{Error, Result};

/// Appends to a vector, or fails if there is no memory for that.
pub fn append(all: &mut Vec<u8>, bytes: &[u8]) -> Result<()> {
    (all.try_reserve(bytes.len())).map_err(|_| Error::OutOfMemory)?;
    all.extend_from_slice(bytes);
    Ok(())
}

/// A writer whose growth fails with an error.
pub(crate) struct FallibleVec(pub Vec<u8>);

impl Write for FallibleVec {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        append(&mut self.0, bytes).map_err(|_| io::ErrorKind::OutOfMemory)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
