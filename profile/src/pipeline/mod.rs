//! The steps from a query to the bytes of its answer, shared by nodes and by `jeheap`.
//!
//! ```text
//! flags, or a URL ─▶ Query ─▶ (take, and name) ─▶ Query::select ─▶ Query::render ─▶ bytes
//! ```
//!
//! This module is for the project's own crates, which are released together. It is not part of
//! the stable API.

mod parameters;
mod query;
mod render;

pub use parameters::{PARAMETERS, Parameter, Stage, positive_time};
pub use query::{Format, Query};
#[cfg(feature = "flamegraph")]
pub(crate) use render::FallibleVec;
pub use render::{Preflight, append};

pub use crate::formats::perf_map;
pub use crate::formats::text::{blame, largest_owners, printable};
#[cfg(feature = "dwarf")]
pub use crate::owner::lines::add_program_lines;
pub use crate::owner::overrule::overrule;
pub use crate::owner::table::{Path, Table, amount, fitted, heading, identifier, place, remark};
pub use crate::symbolize::DebugSearch;
pub use crate::view::{DELTA, Span, VIEWS, ViewSpec, WHY};
#[cfg(feature = "json")]
pub use crate::viewer::{FindSource, report};

/// Why a process is as big as it is.
pub mod why {
    pub use crate::why::*;
}
