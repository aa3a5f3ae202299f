//! Safe calls into jemalloc. Nothing here starts a thread or builds a profile.

pub(crate) mod census;
pub(crate) mod control;
pub(crate) mod ctl;
pub(crate) mod dump;
pub(crate) mod libraries;
pub(crate) mod names;
pub(crate) mod private;
pub(crate) mod snapshot;
pub(crate) mod stats;
