//! What this project's other crates need beyond the stable API, by subject.
//!
//! Those crates are released together with this one, so any release may change anything here.

/// A request for a profile, and the steps from there to the bytes of the answer.
pub mod query {
    pub use crate::pipeline::{
        Format, PARAMETERS, Parameter, Preflight, Query, Stage, append, positive_time,
    };
}

/// The names by which views are asked for, and their defaults.
pub mod views {
    pub use crate::view::{DELTA, Span, VIEWS, ViewSpec, WHY};
}

/// Text and tables for people.
pub mod report {
    pub use crate::formats::text::{blame, largest_owners, printable};
    pub use crate::owner::table::{
        Path, Table, amount, fitted, heading, identifier, place, remark,
    };
}

/// Ways to improve the guess at which frame owns a stack.
pub mod owners {
    #[cfg(feature = "dwarf")]
    pub use crate::owner::lines::add_program_lines;
    pub use crate::owner::overrule::overrule;
}

/// Sources of names for addresses.
pub mod symbols {
    pub use crate::formats::perf_map;
    pub use crate::symbolize::DebugSearch;
}

/// Why a process is as big as it is: what a node records, and the answer that follows from it.
pub mod why {
    #[cfg(feature = "json")]
    pub use crate::why::to_json;
    pub use crate::why::{
        Accounts, Cause, Details, EVIDENCE, Evidence, Explanation, Member, Part, Step, accounts,
        attach, details, holes, outliers_first, screen, set_accounts, unexplained_change,
    };
}

/// The data behind the viewer's page.
#[cfg(feature = "json")]
pub mod viewer {
    pub use crate::viewer::report;
}
