//! The steps from a query to the bytes of its answer, shared by nodes and by `jeheap`.
//!
//! ```text
//! flags, or a URL ─▶ Query ─▶ (take, and name) ─▶ Query::select ─▶ Query::render ─▶ bytes
//! ```

mod parameters;
mod query;
mod render;

pub use parameters::{PARAMETERS, Parameter, Stage, positive_time};
pub use query::{Format, Query};
#[cfg(feature = "flamegraph")]
pub(crate) use render::FallibleVec;
pub use render::{Preflight, append};
