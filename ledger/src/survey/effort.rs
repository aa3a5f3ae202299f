//! The bounds of a survey.

use std::time::Instant;

use crate::error::{Error, Result};

/// How much time and memory a survey may take.
#[derive(Clone, Copy, Debug)]
pub enum Effort {
    /// Whatever it needs.
    Full,
    /// As `Full`, but only the accounts are wanted. A source may leave out samples that do not bear on them.
    Accounts,
    /// For a process near its limit: few samples, and no counting of pages after this time.
    Until(Instant),
}

impl Effort {
    /// Fails once the time is up.
    pub fn check_time(self) -> Result<()> {
        match self {
            Self::Until(deadline) if Instant::now() > deadline => {
                Err(Error::Invalid("there was no time to count pages".into()))
            }
            _ => Ok(()),
        }
    }
}
