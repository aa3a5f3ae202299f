//! The formats that a profile is read from and written in.

mod budget;
#[cfg(feature = "flamegraph")]
pub(crate) mod flame_graph;
pub(crate) mod folded;
mod heap_text;
pub(crate) mod input;
pub(crate) mod jeprof;
mod legacy;
pub(crate) mod pprof;
pub(crate) mod text;
