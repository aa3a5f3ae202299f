//! The work behind each answer.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jemalloc_prof_ledger::memory::has_room;
use jemalloc_prof_ledger::views::Pending;
use jemalloc_profile::Profile;
use jemalloc_profile::internal::query::{Format, Query};
use jemalloc_profile::internal::views::Span;

use super::body::TEXT;
use super::error::HttpError;
use super::marks::Marks;
use super::pages::{self, StatusPage};
use super::params::Params;
use crate::error::Error;
use crate::runtime::lock;
use crate::runtime::stack::with_stack;
use crate::views::{self, Baseline, subject::subject};

/// What later jobs need of earlier ones.
#[derive(Default)]
pub(super) struct Kept {
    /// For each reader of `delta_heap`, the snapshot behind its last answer. The latest is last.
    deltas: Vec<(String, Baseline)>,
    marks: Marks,
}

/// So many readers of `delta_heap` are told apart. Beyond that, the one that has been away longest starts anew.
const DELTA_READERS: usize = 4;

impl Kept {
    fn delta_of(&mut self, reader: String) -> &mut Baseline {
        let known = self.deltas.iter().position(|it| it.0 == reader);
        let known = known.map(|at| self.deltas.remove(at));
        if self.deltas.len() == DELTA_READERS {
            self.deltas.remove(0);
        }
        let at = self.deltas.len();
        self.deltas
            .push(known.unwrap_or((reader, Baseline::default())));
        &mut self.deltas[at].1
    }
}

#[derive(Clone, Debug)]
pub(super) enum Job {
    Profile {
        query: Arc<Query>,
        /// A HEAD request changes nothing, so it leaves the delta for the next GET.
        is_head: bool,
        /// Who asks, if the answer depends on what they got last time.
        reader: String,
    },
    Mark,
    /// The change of the heap since the mark with this id.
    SinceMark(Arc<Query>, u64),
    /// jemalloc's own text, for jeprof.
    HeapText,
    StatusPage(StatusPage),
}

impl Job {
    /// Jobs with equal keys can share an answer.
    pub(super) fn key(&self) -> String {
        format!("{self:?}")
    }

    pub(super) fn window(&self) -> Option<Duration> {
        match self {
            Self::Profile { query, .. } => query.duration(),
            _ => None,
        }
    }

    pub(super) fn content_type(&self) -> &'static str {
        match self {
            Self::Profile { query, .. } | Self::SinceMark(query, _) => match query.format {
                // Alloy accepts no other type.
                Format::Pprof => "application/octet-stream",
                Format::Svg => "image/svg+xml",
                Format::Viewer => "application/json",
                _ => TEXT,
            },
            Self::HeapText | Self::Mark => TEXT,
            Self::StatusPage(page) => page.content_type(),
        }
    }

    /// Makes the answer's bytes. `pending` is the profile whose window has just closed, if any.
    pub(super) fn finish(
        self,
        pending: Option<Box<dyn Pending>>,
        kept: &Mutex<Kept>,
    ) -> Result<Vec<u8>, HttpError> {
        Ok(match self {
            Self::Profile {
                query,
                is_head,
                reader,
            } if query.spec.span == Span::SinceLast => lock(kept)
                .delta_of(reader)
                .deliver(!is_head, |delta| render(&query, delta))?,
            Self::Profile { query, .. } => {
                let pending = pending.map_or_else(|| views::begin(&query), Ok)?;
                render(&query, pending.finish()?)?
            }
            Self::Mark => lock(kept).marks.add()?.to_string().into(),
            Self::SinceMark(query, id) => {
                render(&query, lock(kept).marks.change_since(id, query.names)?)?
            }
            Self::HeapText => subject().heap_text()?,
            Self::StatusPage(page) => pages::status_page(page)?.into(),
        })
    }
}

/// What a route with its parameters answers, such as `leaks?older_than=60`, with no server.
pub fn answer(route: &str) -> crate::error::Result<Vec<u8>> {
    let (name, parameters) = route.split_once('?').unwrap_or((route, ""));
    with_stack(|| {
        let query = Params::new(Some(parameters)).of_view(name, Format::Pprof);
        let query = query.map_err(|error| Error::Invalid(error.text.into()))?;
        let pending = watch(
            views::begin(&query)?,
            query.duration().unwrap_or_default(),
            &|| true,
        )?;
        views::render(&query, pending.finish()?)
    })
}

fn render(query: &Query, profile: Profile) -> Result<Vec<u8>, HttpError> {
    Ok(query.render(views::select(query, profile)?, has_room)?)
}

/// Keeps a window open until it is over, or nobody wants the answer any more.
pub(super) fn watch(
    mut pending: Box<dyn Pending>,
    window: Duration,
    is_wanted: &dyn Fn() -> bool,
) -> Result<Box<dyn Pending>, Error> {
    let started = Instant::now();
    while let Some(left) = window
        .checked_sub(started.elapsed())
        .filter(|_| is_wanted())
    {
        std::thread::sleep(left.min(Duration::from_millis(20)));
        pending.update()?;
    }
    Ok(pending)
}
