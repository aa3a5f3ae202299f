//! The work behind each answer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jemalloc_profile::Profile;
use jemalloc_profile::pipeline::{Format, Query, Span};

use super::body::TEXT;
use super::engine::{Engine, Outcome, Permit, on_thread};
use super::error::HttpError;
use super::pages::{self, StatusPage};
use crate::ffi::dump::dump;
use crate::runtime::lock;
use crate::runtime::memory::has_room;
use crate::views::{self, Pending};

#[derive(Clone, Debug)]
pub(super) enum Job {
    Profile {
        query: Arc<Query>,
        /// A HEAD request changes nothing, so it leaves the delta for the next GET.
        is_head: bool,
    },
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
            Self::Profile { query, .. } => match query.format {
                // Alloy accepts no other type.
                Format::Pprof => "application/octet-stream",
                Format::Svg => "image/svg+xml",
                _ => TEXT,
            },
            Self::HeapText => TEXT,
            Self::StatusPage(page) => page.content_type(),
        }
    }

    pub(super) async fn run(self, engine: &Arc<Engine>, mut permit: Permit) -> Outcome {
        let mut pending = None;
        if let (Self::Profile { query, .. }, Some(window)) = (self.clone(), self.window()) {
            // Other jobs run while the window is open.
            let begun = permit.run(move || Ok(views::begin(&query)?)).await?;
            pending = Some(on_thread(move |wanted| watch(begun, window, wanted)).await?);
            permit = engine.permit().await?;
        }
        let engine = engine.clone();
        let answer = move || {
            let bytes = match self {
                Self::Profile { query, is_head } if query.spec.span == Span::SinceLast => {
                    lock(&engine.last_delta).deliver(!is_head, |delta| render(&query, delta))?
                }
                Self::Profile { query, .. } => {
                    let pending = pending.map_or_else(|| views::begin(&query), Ok)?;
                    render(&query, pending.finish()?)?
                }
                Self::HeapText => dump()?,
                Self::StatusPage(page) => pages::status_page(page)?.into(),
            };
            Ok(engine.outbox.add(bytes))
        };
        permit.run(answer).await
    }
}

fn render(query: &Query, profile: Profile) -> Result<Vec<u8>, HttpError> {
    Ok(query.render(views::select(query, profile)?, has_room)?)
}

/// Keeps a window open until it is over, or nobody wants the answer any more.
fn watch(
    mut pending: Box<dyn Pending>,
    window: Duration,
    is_wanted: &dyn Fn() -> bool,
) -> Result<Box<dyn Pending>, HttpError> {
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
