//! Live memory by its age.

use std::time::Duration;

use jemalloc_profile::internal::query::Query;
use jemalloc_profile::{Profile, View};

use super::Pending;
use crate::buckets::AGE;
use crate::error::Result;
use crate::source::{Object, Source};

/// Which live objects are asked about. Times count from the source's start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Question {
    /// The earliest time of allocation.
    pub from: Duration,
    /// The latest, if any.
    pub until: Option<Duration>,
    /// The least age.
    pub older_than: Duration,
}

/// The objects that are asked about, each with the label `age`.
pub fn take(source: &dyn Source, question: Question) -> Result<Profile> {
    let age_if_asked = |object: &Object| {
        let born = Duration::from_nanos(object.born);
        let is_asked = born >= question.from
            && question.until.is_none_or(|until| born <= until)
            && Duration::from_nanos(object.age) >= question.older_than;
        is_asked.then(|| AGE.round_down(object.age))
    };
    let out = source.objects(&age_if_asked, &mut |out, site, group| {
        let site = out.label(site, AGE.key, AGE.name(group.class))?;
        out.sum(site, group.thread, group.sums.inuse())
    })?;
    out.finish(View::Leaks)
}

pub(super) fn begin(source: &'static dyn Source, query: &Query) -> Result<Box<dyn Pending>> {
    let window_start = query.duration().map_or(Ok(0), |_| source.now())?;
    let question = Question {
        from: Duration::from_nanos(window_start).max(query.after),
        until: None,
        older_than: query.older_than,
    };
    Ok(Box::new(move || take(source, question)))
}
