//! What this project's other crates need beyond the stable API, by subject.
//!
//! Those crates are released together with this one, so any release may change anything here.

/// A request for a profile, and the steps from there to the bytes of the answer.
pub mod query {
    pub use crate::formats::buffer::append;
    pub use crate::query::file_kind::FileKind;
    pub use crate::query::inlining::note_inlining;
    pub use crate::query::parameters::{PARAMETERS, Parameter, Stage, positive_time};
    pub use crate::query::render::Preflight;
    pub use crate::query::{Format, Query};
}

/// The names by which views are asked for, and their defaults.
pub mod views {
    pub use crate::model::view::{DELTA, Span, VIEWS, ViewSpec, WHY};
}

/// Text and tables for people.
pub mod report {
    pub use crate::analyses::owner::name::identifier;
    pub use crate::analyses::owner::paths::Path;
    pub use crate::formats::printable::printable;
    #[cfg(feature = "json")]
    pub use crate::formats::printable::{escaped_json, printable_json};
    pub use crate::reports::table::{NODE, Table, amount, fitted, heading, place, remark};
    pub use crate::reports::text::{blame, largest_owners};
    pub use crate::reports::units::size;
}

/// JSON for programs.
#[cfg(feature = "json")]
pub mod json {
    pub use crate::reports::json::{estimate, frame, gaps, header, samples};
}

/// The pieces of jemalloc's `heap_v2` text.
pub mod dumps {
    pub use crate::formats::heap_text::description::{PREFIX as DESCRIPTION, word};
    pub use crate::formats::jeprof::counts_line;
}

/// Ways to improve the guess at which frame owns a stack.
pub mod owners {
    pub use crate::analyses::owner::patterns::overrule;
    #[cfg(feature = "dwarf")]
    pub use crate::symbols::program_lines::add_program_lines;
}

/// Sources of names for addresses.
pub mod symbols {
    #[cfg(feature = "dwarf")]
    pub use crate::symbols::dwarf::cache::LineCache;
    pub use crate::symbols::perf_map;
    pub use crate::symbols::search::DebugSearch;
}

/// The labels of the mapped view.
pub mod mapped {
    pub use crate::analyses::pools::{MAPPING, Use};
}

/// What each stack held over time.
pub mod timeline {
    pub use crate::model::timeline::{Axis, adopt, axis, run_axis};
}

/// What makes the change between two profiles of one process exact.
pub mod change {
    pub use crate::analyses::why::details::mark_by_ages;
    pub use crate::model::change::{Origin, mark_kept, origin, set_origin};
}

/// What the same function is in two profiles, which may be of different builds.
pub mod identity {
    pub use crate::model::difference;
    pub use crate::model::identity::{align, has_new_build};
}

/// Why a process is as big as it is: what a node records, and the answer that follows from it.
pub mod why {
    pub use crate::analyses::why::details::{
        EVIDENCE, Evidence, NEEDS_JEMALLOC, Step, accounts, attach, details, holes, set_accounts,
    };
    pub use crate::analyses::why::peak::{at_peak, name_with_peak};
    pub use crate::analyses::why::{Explanation, outliers_first};
    pub use crate::model::Details;
    pub use crate::model::accounts::{Accounts, Cause, Glibc, Member, Native, Part, Peak, Size};
    pub use crate::reports::why::advice::unexplained_change;
    #[cfg(feature = "json")]
    pub use crate::reports::why::json::to_json;
    pub use crate::reports::why::screen::{ending, growth, screen};
}

/// The data behind the viewer's page.
#[cfg(feature = "json")]
pub mod viewer {
    pub use crate::reports::viewer::{FindSource, report};
}
