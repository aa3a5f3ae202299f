//! Profiles of this process: one file for each view, and the one way to take any of them.

pub(crate) mod assemble;
pub(crate) mod churn;
mod dump;
mod heap;
mod heavy;
mod largest;
pub(crate) mod leaks;
mod peak;
#[cfg(target_os = "linux")]
pub(crate) mod perf_map;
pub(crate) mod select;
pub(crate) mod source;
pub(crate) mod status;
pub(crate) mod symbolize;
pub mod testing;
#[allow(missing_docs, reason = "it is public only for `internal`")]
pub(crate) mod why;

use jemalloc_profile::internal::query::Query;
use jemalloc_profile::internal::why::holes;
use jemalloc_profile::{Profile, View};

pub use heap::snapshot;
pub use peak::reset_peak;

use self::source::source;
use self::why::Effort;
use crate::error::Result;
use crate::runtime::memory::{compare, has_room, preflight};
use crate::runtime::stack::with_stack;

/// A profile that has been begun. If its query has a window, the window is open.
pub trait Pending: Send {
    /// Takes in what has happened so far. It is called every 20 ms while the window is open.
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
    preflight(0)?;
    if query.spec.explains {
        return Ok(Box::new(|| source().detailed(Effort::Full)));
    }
    if query.spec.view == View::Fragmentation {
        return Ok(Box::new(holes_now));
    }
    if query.spec.view != View::Heap || query.duration().is_none() {
        return source().begin(query);
    }
    let earlier = heap_now()?;
    Ok(Box::new(move || {
        compare(Profile::since, &heap_now()?, &earlier)
    }))
}

pub(crate) fn heap_now() -> Result<Profile> {
    source().begin(&View::Heap.into())?.finish()
}

fn holes_now() -> Result<Profile> {
    let detailed = source().detailed(Effort::Full)?;
    preflight(detailed.working_memory())?;
    Ok(holes(&detailed))
}

/// The snapshot that a reader last got, from which its next allocations count.
#[cfg(any(feature = "http", feature = "push"))]
#[derive(Default)]
pub(crate) struct Baseline(Option<Profile>);

#[cfg(any(feature = "http", feature = "push"))]
impl Baseline {
    /// Gives `deliver` what is live, and what has been allocated since the baseline; the first
    /// time, nothing has. The baseline moves only if `deliver` succeeds and `advance` is set.
    pub(crate) fn deliver<T, E: From<crate::error::Error>>(
        &mut self,
        advance: bool,
        deliver: impl FnOnce(Profile) -> Result<T, E>,
    ) -> Result<T, E> {
        let now = heap_now()?;
        let earlier = self.0.as_ref().unwrap_or(&now);
        let outcome = deliver(compare(Profile::interval, &now, earlier)?)?;
        if advance {
            self.0 = Some(now);
        }
        Ok(outcome)
    }
}

/// Names, trims and filters a profile of this process.
pub(crate) fn select(query: &Query, mut profile: Profile) -> Result<Profile> {
    select::select(query, &mut profile).map(|()| profile)
}

/// The same, and then writes it in the query's format.
pub fn render(query: &Query, profile: Profile) -> Result<Vec<u8>> {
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

/// The holes in slabs, by the stacks whose live objects pin them, with function names.
///
/// `inuse_space` is the holes' resident bytes, and `inuse_objects` counts the objects that pin them.
/// Holes that no sample accounts for are under the frame `[unattributed]`.
pub fn fragmentation() -> Result<Profile> {
    with_stack(|| named(holes_now()?))
}
