//! A profile's answers for people: tables, sentences, pictures and the viewer's data.

#[cfg(feature = "flamegraph")]
pub mod flame_graph;
#[cfg(feature = "json")]
pub mod json;
pub mod marks;
#[cfg(feature = "internal")]
pub mod pools;
mod shorten;
#[cfg(feature = "internal")]
pub mod table;
#[cfg(feature = "internal")]
pub mod text;
#[cfg(feature = "internal")]
pub mod units;
#[cfg(feature = "json")]
pub mod viewer;
#[cfg(feature = "internal")]
pub mod why;
