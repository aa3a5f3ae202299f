//! How long objects live, and how large they are, over a window of time.

use jemalloc_profile::internal::query::Query;
use jemalloc_profile::{Counts, Profile, View};

use super::Pending;
use crate::buckets::{LIFETIME, SIZE};
use crate::error::Result;
use crate::source::{Fate, Source, Window};

/// Closes a window. The alloc columns have all its objects, and the inuse columns those still live.
pub fn take(window: Box<dyn Window>) -> Result<Profile> {
    let out = window.close(&mut |out, site, cohort| {
        let (lifetime, live) = match cohort.fate {
            Fate::Freed(age) => (LIFETIME.name(age), Counts::default()),
            Fate::Live => ("live", cohort.sums.inuse()),
            Fate::Abandoned => ("live", Counts::default()),
        };
        let site = out.label(site, SIZE.key, SIZE.name(cohort.requested))?;
        let site = out.label(site, LIFETIME.key, lifetime)?;
        out.add(site, None, cohort.sums.alloc() + live)
    })?;
    out.finish(View::Churn)
}

struct Open(Box<dyn Window>);

impl Pending for Open {
    fn update(&mut self) -> Result<()> {
        self.0.update()
    }

    fn finish(self: Box<Self>) -> Result<Profile> {
        take(self.0)
    }
}

pub(super) fn begin(source: &'static dyn Source, _: &Query) -> Result<Box<dyn Pending>> {
    Ok(Box::new(Open(source.follow()?)))
}
