//! The viewer as one page of HTML, for this project's own crates. `page/` has its source.

mod page;
mod saved;

pub use page::{Page, page, secret};
pub use saved::{Reporter, Saved, VIEWS, report_of};
