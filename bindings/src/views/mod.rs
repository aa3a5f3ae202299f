//! Profiles of this process: one file for each view, and the one way to take any of them.

pub(crate) mod assemble;
pub(crate) mod churn;
mod dump;
mod heap;
mod largest;
pub(crate) mod leaks;
mod peak;
pub(crate) mod status;
pub(crate) mod symbolize;
pub mod testing;

use jemalloc_profile::pipeline::Query;
use jemalloc_profile::{Profile, View};

#[cfg(any(feature = "http", feature = "push"))]
pub(crate) use heap::Baseline;
pub use heap::snapshot;
pub(crate) use largest::largest;
pub use peak::reset_peak;

use crate::error::{Error, Result};
use crate::runtime::memory::has_room;
use crate::runtime::stack::with_stack;

/// A profile that has been begun. If its query has a window, the window is open.
pub(crate) trait Pending: Send {
    /// Takes in what has happened so far. It is called every 20 ms while the window is open.
    #[cfg_attr(not(feature = "http"), expect(dead_code))]
    fn update(&mut self) -> Result<()> {
        Ok(())
    }

    /// Closes any window, and gives the profile with addresses only.
    fn finish(self: Box<Self>) -> Result<Profile>;
}

/// A view with nothing to do until the end is only the function that makes its profile.
impl<F: FnOnce() -> Result<Profile> + Send> Pending for F {
    fn finish(self: Box<Self>) -> Result<Profile> {
        self()
    }
}

/// Begins the profile that `query` asks for.
pub(crate) fn begin(query: &Query) -> Result<Box<dyn Pending>> {
    crate::runtime::memory::preflight(0)?;
    match query.spec.view {
        View::Heap => heap::begin(query),
        View::Peak => Ok(Box::new(peak::take)),
        View::Leaks => leaks::begin(query),
        View::Churn => Ok(Box::new(churn::Churn::start()?)),
        view => Err(Error::Invalid(format!(
            "this jemalloc-prof cannot take a {view} profile; upgrade it"
        ))),
    }
}

/// Names, trims and filters a profile of this process.
pub(crate) fn select(query: &Query, mut profile: Profile) -> Result<Profile> {
    symbolize::select(query, &mut profile).map(|()| profile)
}

/// The same, and then writes it in the query's format.
pub(crate) fn render(query: &Query, profile: Profile) -> Result<Vec<u8>> {
    Ok(query.render(select(query, profile)?, has_room)?)
}

/// With function names, and with the allocator's frames trimmed.
fn named(profile: Profile) -> Result<Profile> {
    select(&profile.info().view.into(), profile)
}

/// A [`snapshot`] with function names, and with the allocator's own frames trimmed.
pub fn profile() -> Result<Profile> {
    with_stack(|| named(snapshot()?))
}

/// A [`profile`] as gzipped pprof.
pub fn pprof() -> Result<Vec<u8>> {
    let query = View::Heap.into();
    with_stack(|| render(&query, begin(&query)?.finish()?))
}

/// What was live when the heap was largest, however briefly, with function names.
/// [`Info::peak_time`](jemalloc_profile::Info::peak_time) says when that was.
pub fn peak() -> Result<Profile> {
    with_stack(|| named(peak::take()?))
}
