//! The one error type.

use std::{fmt, io};

/// The result of every call in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug)]
pub enum Error {
    /// There was no memory for the work. All that it had taken has been given back.
    OutOfMemory,
    /// The request cannot be met. The text says why.
    Invalid(String),
    /// The operating system refused something.
    Io {
        /// What was tried.
        action: String,
        /// The system's answer.
        source: io::Error,
    },
    /// A source's own error, on its way back through a view.
    Source(Box<dyn std::error::Error + Send + Sync>),
}

impl Error {
    pub(crate) fn io(action: impl Into<String>, source: io::Error) -> Self {
        let action = action.into();
        Self::Io { action, source }
    }
}

impl From<jemalloc_profile::Error> for Error {
    fn from(error: jemalloc_profile::Error) -> Self {
        match error {
            jemalloc_profile::Error::OutOfMemory => Self::OutOfMemory,
            error => Self::Invalid(error.to_string()),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutOfMemory => f.write_str("there is no memory; free some or raise the limit"),
            Self::Invalid(reason) => f.write_str(reason),
            Self::Io { action, source } => write!(f, "cannot {action}: {source}"),
            Self::Source(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Error {}
