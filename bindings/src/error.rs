//! The one error type.

use std::{fmt, io};

use jemalloc_prof_ledger as ledger;
use jemalloc_sys_fork::PREFIXED;

/// jemalloc reads its options from one of these, by whether its symbols have a prefix.
pub(crate) const CONF_VARIABLES: [&str; 2] = ["MALLOC_CONF", "_RJEM_MALLOC_CONF"];
/// The one that this jemalloc reads.
pub const CONF_VARIABLE: &str = CONF_VARIABLES[PREFIXED as usize];

/// The result of every call in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Each message names the fix. The profiler stays usable after any of them.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// The jemalloc in use does not have this project's patches.
    Unpatched,
    /// The jemalloc in use was built without profiling.
    NotCompiledIn,
    /// jemalloc's configuration turned profiling off at start-up.
    OffAtStartup,
    /// The jemalloc in use was built without statistics.
    NoStats,
    /// jemalloc's configuration turned the peak profile off.
    PeakOff,
    /// Sampling is paused, and the call needs it.
    Paused,
    /// Rust's allocations do not go to this jemalloc, and the call needs them to.
    NotGlobalAllocator,
    /// The dump does not fit.
    BufferTooSmall {
        /// The size of this dump. The next may be larger, as the heap goes on changing.
        needed: usize,
    },
    /// The writer's own error.
    Writer(io::Error),
    /// There was no memory for the snapshot.
    OutOfMemory,
    /// The call was made from code that runs inside the allocator.
    InsideHook,
    /// An argument cannot be used. The text says why.
    Invalid(String),
    /// The operating system refused something.
    #[non_exhaustive]
    Io {
        /// What was tried.
        action: String,
        /// The system's answer.
        source: io::Error,
    },
}

impl Error {
    pub(crate) fn io(action: impl Into<String>, source: io::Error) -> Self {
        Self::Io {
            action: action.into(),
            source,
        }
    }
}

impl From<jemalloc_profile::Error> for Error {
    fn from(error: jemalloc_profile::Error) -> Self {
        ledger::Error::from(error).into()
    }
}

#[doc(hidden)]
impl From<ledger::Error> for Error {
    fn from(error: ledger::Error) -> Self {
        match error {
            ledger::Error::OutOfMemory => Self::OutOfMemory,
            ledger::Error::Invalid(reason) => Self::Invalid(reason),
            ledger::Error::Io { action, source } => Self::Io { action, source },
            ledger::Error::Source(error) => match error.downcast() {
                Ok(ours) => *ours,
                Err(other) => Self::Invalid(other.to_string()),
            },
        }
    }
}

#[doc(hidden)]
impl From<Error> for ledger::Error {
    fn from(error: Error) -> Self {
        match error {
            // A box would need memory.
            Error::OutOfMemory => Self::OutOfMemory,
            error => Self::Source(Box::new(error)),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const REBUILD: &str = "unset JEMALLOC_OVERRIDE and rebuild, or point it at a library made \
                               by `cargo xtask dist`";
        match self {
            Self::Unpatched => write!(
                f,
                "this jemalloc does not have the jemalloc-prof patches; {REBUILD}"
            ),
            Self::NotCompiledIn => {
                write!(f, "this jemalloc was built without profiling; {REBUILD}")
            }
            Self::NoStats => write!(f, "this jemalloc was built without statistics; {REBUILD}"),
            Self::OffAtStartup => write!(
                f,
                "heap profiling was off at start-up; restart with `prof:true` in {CONF_VARIABLE}, \
                 and add `prof_active:false` to start paused"
            ),
            Self::PeakOff => write!(
                f,
                "the peak is not being kept; restart with `prof_peak:true` in {CONF_VARIABLE}"
            ),
            Self::Paused => f.write_str("sampling is paused; call `jemalloc_prof::resume()`"),
            Self::NotGlobalAllocator => f.write_str(
                "Rust's allocations do not go to jemalloc; add `#[global_allocator] static ALLOC: \
                 jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;`",
            ),
            Self::BufferTooSmall { needed } => write!(
                f,
                "the dump needs {needed} bytes; try again with a buffer somewhat larger than that, \
                 or use `dump` or `dump_to`"
            ),
            Self::Writer(source) => write!(
                f,
                "the dump's writer failed ({source}); what it got is incomplete, so dump again \
                 once it works"
            ),
            Self::OutOfMemory => f.write_str(
                "there is no memory for a copy of the profile; free some or raise the limit, and \
                 try again",
            ),
            Self::InsideHook => f.write_str(
                "this cannot be called from a hook that runs inside the allocator; leave it to \
                 another thread, or use `DumpHook` or `Events`",
            ),
            Self::Invalid(reason) => f.write_str(reason),
            Self::Io { action, source } => write!(f, "cannot {action}: {source}"),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Writer(source) | Self::Io { source, .. } => Some(source),
            _ => None,
        }
    }
}
