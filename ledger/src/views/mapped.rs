//! What is resident of anonymous mappings and threads' stacks, by the stacks that made them.

use jemalloc_profile::internal::mapped::{MAPPING, Use};
use jemalloc_profile::internal::query::Query;
use jemalloc_profile::{Profile, View};

use super::Pending;
use crate::error::Result;
use crate::source::Source;

/// The mapped view, as of now.
pub fn take(source: &dyn Source) -> Result<Profile> {
    let out = source.mappings(&mut |out, site, row| {
        // The objects in these are in the heap view.
        if matches!(row.usage, Use::Arena | Use::Heap) {
            return Ok(());
        }
        let site = out.label(site, MAPPING, row.usage.name())?;
        out.sum(site, None, row.sums.inuse())
    })?;
    out.finish(View::Mapped)
}

pub(super) fn begin(source: &'static dyn Source, _: &Query) -> Result<Box<dyn Pending>> {
    Ok(Box::new(move || take(source)))
}
