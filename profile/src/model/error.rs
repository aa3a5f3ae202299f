//! The crate's error.

use std::{fmt, io};

use super::counts::Column;
use super::view::View;

/// A result with this crate's [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

/// Where in the input a fault is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// A line of text, counted from 1.
    Line(usize),
    /// An offset into the input, after any decompression.
    Byte(usize),
}

/// Why a profile could not be read, named or combined.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// The input is truncated, damaged, or not a heap profile.
    #[non_exhaustive]
    Malformed {
        /// Where reading stopped.
        position: Position,
        /// What is wrong there.
        reason: String,
    },
    /// The input, or what it decompresses to, is over the limit.
    #[non_exhaustive]
    TooLarge {
        /// The limit in bytes.
        limit: usize,
    },
    /// The input describes more than a profile may hold.
    #[non_exhaustive]
    OverLimit {
        /// What the limit counts, such as `bytes in one line`.
        what: &'static str,
        /// How many there may be.
        limit: usize,
    },
    /// A column was asked for that the profile's producer did not record.
    #[non_exhaustive]
    NotRecorded {
        /// The column.
        column: Column,
        /// Why not, and how to get it.
        reason: String,
    },
    /// Two profiles answer different questions, so their numbers cannot be combined.
    DifferentViews(View, View),
    /// A file is not the build that the profile was taken from.
    #[non_exhaustive]
    WrongBuild {
        /// The profile's build id, in hex.
        expected: String,
        /// The file's build id, in hex; empty if it has none.
        found: String,
    },
    /// A file cannot supply names, for this reason.
    Binary(String),
    /// A flame graph was asked for, but the column has no positive value.
    NothingToDraw,
    /// There was no memory for the room that was asked for.
    OutOfMemory,
    /// Reading or writing failed.
    Io(io::Error),
}

impl Error {
    pub(crate) fn at_byte(offset: usize, reason: impl Into<String>) -> Self {
        Self::Malformed {
            position: Position::Byte(offset),
            reason: reason.into(),
        }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(line) => write!(f, "line {line}"),
            Self::Byte(offset) => write!(f, "byte {offset}"),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed { position, reason } => write!(f, "at {position}: {reason}"),
            Self::TooLarge { limit } => write!(
                f,
                "the profile is over the limit of {limit} bytes, uncompressed; cap it where it is produced"
            ),
            Self::OverLimit { what, limit } => write!(
                f,
                "the profile is over the limit of {limit} {what}; cap it where it is produced"
            ),
            Self::NotRecorded { column, reason } => {
                write!(f, "the profile has no {column}: {reason}")
            }
            Self::DifferentViews(a, b) => {
                write!(
                    f,
                    "a {a} profile cannot be combined with a {b} profile; take both with the same view"
                )
            }
            Self::WrongBuild { expected, found } => write!(
                f,
                "the file's build id is {}, but the profile's is {expected}; use the file from that build",
                if found.is_empty() { "missing" } else { found }
            ),
            Self::Binary(reason) => f.write_str(reason),
            Self::NothingToDraw => {
                f.write_str("no stack has a positive value to draw; try another column or filter")
            }
            Self::OutOfMemory => {
                f.write_str("there is no memory for the profile; free some or raise the limit")
            }
            Self::Io(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}
