//! The views. Each is one file that works on any [`Source`], and one row of the table here.
//!
//! Their profiles have addresses only. Whoever delivers one names it.

pub mod churn;
pub mod heap;
pub mod largest;
pub mod leaks;
pub mod mapped;
pub mod timeline;
pub mod why;

use jemalloc_profile::internal::query::Query;
use jemalloc_profile::{Profile, View};

use crate::error::{Error, Result};
use crate::memory::preflight;
use crate::source::Source;

/// Begins a view's profile, and opens its window if the query has one.
type Begin = fn(&'static dyn Source, &Query) -> Result<Box<dyn Pending>>;

const VIEWS: &[(View, Begin)] = &[
    (View::Heap, heap::begin),
    (View::Peak, heap::begin_peak),
    (View::Leaks, leaks::begin),
    (View::Churn, churn::begin),
    (View::Fragmentation, why::begin_fragmentation),
    (View::Mapped, mapped::begin),
];

/// A profile that has been begun.
pub trait Pending: Send {
    /// Takes in what has happened so far. It is called every 20 ms while the window is open.
    fn update(&mut self) -> Result<()> {
        Ok(())
    }

    /// Closes any window, and gives the profile.
    fn finish(self: Box<Self>) -> Result<Profile>;
}

/// A view with nothing to do until the end is only the function that makes its profile.
impl<F: FnOnce() -> Result<Profile> + Send> Pending for F {
    fn finish(self: Box<Self>) -> Result<Profile> {
        self()
    }
}

/// Begins the profile that `query` asks for.
pub fn begin(source: &'static dyn Source, query: &Query) -> Result<Box<dyn Pending>> {
    preflight(0)?;
    let view = query.spec.view;
    match VIEWS.iter().find(|row| row.0 == view) {
        // Such a profile is saved as a heap profile, which any tool opens.
        _ if query.spec.explains => why::begin(source, query),
        Some((_, begin)) => begin(source, query),
        None => Err(Error::Invalid(format!(
            "this jemalloc-prof cannot take a {view} profile; upgrade it"
        ))),
    }
}
