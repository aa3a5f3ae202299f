//! The bounds of a survey.

use std::time::Instant;

use super::samples::Samples;
use crate::error::{Error, Result};

/// How much time and memory a survey may take.
#[derive(Clone, Copy, Debug)]
pub enum Effort {
    Full,
    /// For a process near its limit: few samples, and no counting of pages after this time.
    Until(Instant),
}

impl Effort {
    /// An empty set of samples, for one of `processes`.
    pub fn samples(self, processes: usize) -> Samples {
        let most = match self {
            Self::Full => 1 << 18,
            Self::Until(_) => 1 << 12,
        };
        Samples::new((most / processes.max(1)).max(256))
    }

    pub(super) fn check_time(self) -> Result<()> {
        match self {
            Self::Until(deadline) if Instant::now() > deadline => {
                Err(Error::Invalid("there was no time to count pages".into()))
            }
            _ => Ok(()),
        }
    }
}
