//! What the agent needs beyond the public API, by subject. It is released together with this
//! crate, and nothing here is stable.

/// For a process that reports on others.
pub mod report {
    pub use crate::env::{Output, Settings};
    #[cfg(feature = "http")]
    pub use crate::http::answer;
    pub use crate::views::subject::{Subject, set_subject};
}

/// This process's jemalloc, and the reader of another's.
pub mod jemalloc {
    pub use crate::error::CONF_VARIABLE;
    pub use crate::ffi::census::{Allocator, Census};
    pub use crate::ffi::control::Unsampled;
    pub use crate::ffi::ctl::{flag, ready, write};
    pub use crate::ffi::snapshot::{Visitor, visit};
    pub use crate::views::status::reaches_jemalloc;
}

/// Named frames and labels, as the addresses that stand for them.
pub mod names {
    pub use crate::ffi::names::{ADDRESSES, intern, is_label, lookup};
    pub use crate::frames::{pop_entry, push_entry};
}
