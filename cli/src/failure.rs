//! The ways in which a command ends badly.

use std::fmt::{self, Display};

pub type Result<T> = std::result::Result<T, Failure>;

/// Why the command did not do all that it was asked.
#[derive(Debug)]
pub enum Failure {
    /// The command line cannot work: exit code 2.
    Usage(String),
    /// Exit code 1.
    Failed(String),
    /// Another exit code.
    WithCode(String, u8),
}

impl Failure {
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Usage(_) => 2,
            Self::Failed(_) => 1,
            Self::WithCode(_, code) => *code,
        }
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Usage(message) | Self::Failed(message) | Self::WithCode(message, _)) = self;
        f.write_str(message)
    }
}

impl From<jemalloc_profile::Error> for Failure {
    fn from(error: jemalloc_profile::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

pub fn usage<T>(message: impl Into<String>) -> Result<T> {
    Err(Failure::Usage(message.into()))
}

/// For `map_err`: puts the name of a file in front of an error about it.
pub fn about<E: Display>(file: &std::path::Path) -> impl Fn(E) -> Failure {
    move |error| Failure::Failed(format!("{}: {error}", file.display()))
}

/// The sources that gave no profile. With any, the exit code is 3.
#[derive(Clone, Default)]
pub struct Failed(pub Vec<FailedSource>);

#[derive(Clone)]
pub struct FailedSource {
    pub name: String,
    pub reason: String,
}

impl Failed {
    pub fn exit_code(self) -> Result<u8> {
        let message = format!("the result leaves out {}", self.names());
        (self.is_empty().then_some(0)).ok_or(Failure::WithCode(message, 3))
    }

    /// For when no source is left. The reasons have been printed, but a page's reader has not seen them.
    pub fn to_failure(&self) -> Failure {
        let first = self
            .0
            .first()
            .map(|it| format!(" ({}: {})", it.name, it.reason));
        let first = first.unwrap_or_default();
        Failure::Failed(format!("no profile could be read{first}"))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn names(&self) -> String {
        let names: Vec<_> = self.0.iter().map(|it| it.name.as_str()).collect();
        names.join(", ")
    }
}
