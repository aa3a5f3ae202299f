//! What the agent needs beyond the public API, by subject. It is released together with this
//! crate, and nothing here is stable.

/// For a process that reports on others.
pub mod report {
    pub use crate::env::{Output, OutputFile, Running, Settings};
    #[cfg(feature = "http")]
    pub use crate::http::answer;
    pub use crate::views::subject::{Subject, set_subject};
}

/// How a probe finds the service whose variables it has.
#[cfg(target_os = "linux")]
pub mod claim {
    pub use crate::env::claim::{check_user, connect, is_service_hook, peer_of};
}

/// This process's jemalloc, and the reader of another's.
pub mod jemalloc {
    pub use crate::error::CONF_VARIABLE;
    pub use crate::ffi::census::{Allocator, Census};
    pub use crate::ffi::control::Unsampled;
    pub use crate::ffi::ctl::{flag, ready};
    pub use crate::ffi::snapshot::{Visitor, visit};
    pub use crate::hooks::chain::EventHook;
    pub use crate::views::status::reaches_jemalloc;
}

/// Living in a process that may fork.
pub mod runtime {
    pub use crate::runtime::process_id::ProcessId;
}

/// Named frames and labels, as the addresses that stand for them.
pub mod names {
    pub use crate::ffi::names::{ADDRESSES, intern, is_label, lookup};
    pub use crate::frames::{pop_entry, push_entry};
}
