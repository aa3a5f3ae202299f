//! The work behind each answer.

use std::sync::Arc;
use std::time::Duration;

use jemalloc_profile::{Column, Names, Profile};
use tokio::time::{Instant, sleep, sleep_until};

use super::body::TEXT;
use super::engine::{Engine, Outcome, Turn, blocking};
use super::pages::Figures;
use super::refusal::Refusal;
use super::{lock, pages};
use crate::views::snapshot_without_threads;
use crate::{Churn, Leaks, room};

/// Equal jobs can share an answer.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Job {
    Profile(Question),
    /// jemalloc's own text, for jeprof.
    HeapText,
    Figures(Figures),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Question {
    pub(super) view: View,
    pub(super) format: Format,
    pub(super) column: Option<Column>,
    pub(super) window: Option<Duration>,
    pub(super) older_than: Duration,
    pub(super) after: Duration,
    pub(super) naming: Naming,
    pub(super) labels_as_frames: bool,
    pub(super) max_samples: usize,
    pub(super) max_bytes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum View {
    Heap,
    Allocs,
    /// What is live, and what was allocated since the last such answer.
    Delta,
    Peak,
    Leaks,
    Churn,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Format {
    Pprof,
    Text,
    FlameGraph,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Naming {
    None,
    Functions,
    #[cfg(feature = "dwarf")]
    Lines,
}

/// What is kept while a window is open.
enum Open {
    Heap(Box<Profile>),
    Leaks(Leaks),
    Churn(Box<Churn>),
}

impl Job {
    pub(super) fn window(&self) -> Option<Duration> {
        match self {
            Self::Profile(question) => question.window,
            _ => None,
        }
    }

    pub(super) fn content_type(&self) -> &'static str {
        match self {
            Self::Profile(question) => match question.format {
                // Alloy accepts no other type.
                Format::Pprof => "application/octet-stream",
                Format::Text => TEXT,
                Format::FlameGraph => "image/svg+xml",
            },
            Self::HeapText => TEXT,
            Self::Figures(figures) => figures.content_type(),
        }
    }

    pub(super) async fn run(self, engine: &Arc<Engine>, mut turn: Turn) -> Outcome {
        let mut open = None;
        if let (Self::Profile(question), Some(window)) = (self, self.window()) {
            let opened = turn.run(move || Ok(question.open()?)).await?;
            open = Some(opened.close_at(Instant::now() + window).await?);
            turn = engine.turn().await?;
        }
        let engine = engine.clone();
        turn.run(move || {
            let bytes = match self {
                Self::Profile(question) => question.write(question.take(&engine, open)?)?,
                Self::HeapText => crate::dump()?,
                Self::Figures(figures) => pages::figures(figures)?.into(),
            };
            Ok(engine.outbox.add(bytes))
        })
        .await
    }
}

impl Open {
    async fn close_at(self, end: Instant) -> Result<Self, Refusal> {
        let Self::Churn(mut churn) = self else {
            sleep_until(end).await;
            return Ok(self);
        };
        while Instant::now() < end {
            sleep((end - Instant::now()).min(Duration::from_millis(20))).await;
            churn = blocking(move || Ok(churn.update().map(|()| churn)?)).await?;
        }
        Ok(Self::Churn(churn))
    }
}

impl Question {
    fn open(self) -> crate::Result<Open> {
        Ok(match self.view {
            View::Leaks => Open::Leaks(Leaks::from_now()?),
            View::Churn => Open::Churn(Box::new(Churn::start()?)),
            _ => Open::Heap(Box::new(snapshot_without_threads()?)),
        })
    }

    fn take(self, engine: &Engine, open: Option<Open>) -> Result<Profile, Refusal> {
        let leaks = |leaks: Leaks| {
            let leaks = leaks.older_than(self.older_than).after_startup(self.after);
            Ok(leaks.profile()?)
        };
        let mut profile = match (self.view, open) {
            (_, Some(Open::Churn(churn))) => return Ok(churn.finish()?),
            (_, Some(Open::Leaks(window))) => return leaks(window),
            (View::Leaks, _) => return leaks(Leaks::new()),
            (View::Peak, _) => return Ok(crate::peak()?),
            (_, Some(Open::Heap(earlier))) => {
                let now = snapshot_without_threads()?;
                room::for_difference(&now, &earlier)?;
                now.since(&earlier)?
            }
            (View::Delta, _) => {
                let (now, mut last) = (snapshot_without_threads()?, lock(&engine.last_delta));
                let earlier = last.as_ref().unwrap_or(&now);
                room::for_difference(&now, earlier)?;
                let interval = now.interval(earlier)?;
                *last = Some(now);
                interval
            }
            _ => snapshot_without_threads()?,
        };
        match self.naming {
            Naming::None => {}
            Naming::Functions => crate::symbolize(&mut profile, Names::Functions)?,
            #[cfg(feature = "dwarf")]
            Naming::Lines => crate::symbolize(&mut profile, Names::Lines)?,
        }
        Ok(profile)
    }

    fn write(self, mut profile: Profile) -> Result<Vec<u8>, Refusal> {
        let usual = match self.view {
            View::Allocs => Column::AllocSpace,
            _ => profile.info().default_column,
        };
        let column = self.column.unwrap_or(usual);
        profile.info_mut().default_column = column;
        if self.labels_as_frames {
            room::for_work_on(&profile)?;
            profile.labels_as_frames(&profile.label_keys());
        }
        if self.max_samples.min(self.max_bytes) < usize::MAX {
            room::for_work_on(&profile)?;
            profile.cap(self.max_samples, self.max_bytes);
        }
        Ok(match self.format {
            Format::Pprof => room::to_pprof(&profile)?,
            Format::Text => {
                room::for_work_on(&profile)?;
                pages::summary(&profile, column).into()
            }
            Format::FlameGraph => {
                room::for_flame_graph(&profile)?;
                let program = profile.mappings().first().map(|main| main.file_name());
                let title = format!("{}: {}", program.unwrap_or_default(), profile.info().view);
                profile.to_flamegraph(column, &title)?.into()
            }
        })
    }
}
