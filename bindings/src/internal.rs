//! What the agent needs beyond the public API. It is released together with this crate, and
//! nothing here is stable.

#![allow(missing_docs)]

pub use jemalloc_profile::internal::report::printable;

pub use crate::env::{Output, Settings};
pub use crate::ffi::control::Unsampled;
pub use crate::ffi::snapshot::{Visitor, visit};
pub use crate::frames::{pop_entry, push_entry};
#[cfg(feature = "http")]
pub use crate::http::answer;
pub use crate::views::assemble::{add_label, bucket};
pub use crate::views::churn::{LIFETIMES, SIZES};
pub use crate::views::leaks::AGES;
#[cfg(target_os = "linux")]
pub use crate::views::perf_map::open_perf_map;
pub use crate::views::source::{Source, set_source};
pub use crate::views::status::reaches_jemalloc;
pub use crate::views::{Pending, render};

pub mod ctl {
    pub use crate::ffi::ctl::{ready, write};
}

pub mod why {
    pub use crate::ffi::census::{Allocator, Census};
    pub use crate::views::why::{Effort, Sample, Samples, Subject, Survey};
}

pub mod limits {
    pub use crate::runtime::limits::{limit, marked_by, merged, note_mark, reached};
}

pub mod names {
    pub use crate::ffi::names::{Name, SIZE, intern, is_label, is_name, lookup};
}
