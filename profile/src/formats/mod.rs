//! The formats that a profile is read from and written in.

pub(crate) mod folded;
mod heap_text;
pub(crate) mod input;
pub(crate) mod jeprof;
pub(crate) mod pprof;
pub(crate) mod text;
