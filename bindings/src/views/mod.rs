//! Profiles of this process. The views themselves are the ledger's; here are their source, their
//! public forms, and the naming of their frames.

pub(crate) mod churn;
pub(crate) mod leaks;
mod reader;
pub(crate) mod select;
pub(crate) mod status;
mod store;
pub(crate) mod subject;
pub(crate) mod symbolize;
pub mod testing;
pub(crate) mod timeline;
mod window;

use jemalloc_prof_ledger::memory::has_room;
use jemalloc_prof_ledger::source::Measure;
use jemalloc_prof_ledger::views::{self, Pending, heap, why};
use jemalloc_profile::internal::query::Query;
use jemalloc_profile::{Profile, View};

use self::store::Store;
use self::subject::subject;
use crate::error::Result;
use crate::ffi::ctl;
use crate::hooks::dumps::Dump;
use crate::runtime::stack::with_stack;

/// Begins the profile of the subject that `query` asks for.
pub(crate) fn begin(query: &Query) -> Result<Box<dyn Pending>> {
    Ok(views::begin(subject().source(), query)?)
}

#[cfg(any(feature = "http", feature = "push"))]
pub(crate) fn heap_now() -> Result<Profile> {
    Ok(heap::take(subject().source(), Measure::Heap)?)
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
        let interval = heap::compare(Profile::interval, &now, earlier);
        let outcome = deliver(interval.map_err(crate::error::Error::from)?)?;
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

/// Names, trims and filters a profile, and writes it in the query's format.
pub(crate) fn render(query: &Query, profile: Profile) -> Result<Vec<u8>> {
    Ok(query.render(select(query, profile)?, has_room)?)
}

/// With function names, and with the allocator's frames trimmed.
fn named(profile: Profile) -> Result<Profile> {
    select(&profile.info().view.into(), profile)
}

/// What is live, and what has been allocated, with addresses only. It reads no symbols, so it
/// suits stripped programs; [`symbolize`](crate::symbolize) or a debug file can name it later.
pub fn snapshot() -> Result<Profile> {
    with_stack(|| Ok(heap::take(&Store, Measure::HeapByThread)?))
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
    with_stack(|| named(heap::take(&Store, Measure::Peak)?))
}

/// Forgets the peak so far: the heap as it is now becomes the one to beat.
pub fn reset_peak() -> Result<()> {
    ctl::ready()?;
    // SAFETY: the name takes nothing.
    unsafe { ctl::write::<()>(c"prof.peak_reset", None) }
}

/// The holes in slabs, by the stacks whose live objects pin them, with function names.
///
/// `inuse_space` is the holes' resident bytes, and `inuse_objects` counts the objects that pin them.
/// Holes that no sample accounts for are under the frame `[unattributed]`.
pub fn fragmentation() -> Result<Profile> {
    with_stack(|| named(why::fragmentation(&Store)?))
}

impl Dump {
    /// The heap as it was then, with names, labels and the allocator's totals, as
    /// [`profile`](crate::profile) gives it. It has no threads, and counts what has been freed only
    /// under jemalloc's option `prof_accum`.
    pub fn profile(&self) -> Result<Profile> {
        with_stack(|| {
            let mut out = reader::stacks_of(self.records(), &mut heap::add)?;
            out.info.time = Some(self.time());
            named(out.finish(View::Heap)?)
        })
    }
}
