//! The routes of a node that the page uses, answered for a fleet.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use jemalloc_prof_viewer::VIEWS;
use jemalloc_profile::internal::query::{Format, Query};
use jemalloc_profile::internal::report::printable_json;
use jemalloc_profile::internal::views::ViewSpec;
use serde_json::json;

use super::server::{Answer, Request};
use super::take::{take, take_view};
use crate::failure::{Failed, Failure, Result, usage};
use crate::input::Input;
use crate::input::flags::no_preflight;
use crate::input::load::Earlier;
use crate::output::source_files::SourceFiles;

/// How many baselines are kept, the newest.
const BASELINES: usize = 8;

/// What the page's "mark" saves, to compare with later.
struct Baseline {
    earlier: Earlier,
    /// The nodes that did not answer then.
    failed: Failed,
}

pub struct Live<'a> {
    input: &'a Input,
    /// What the flags ask for.
    query: Query,
    files: &'a SourceFiles,
    title: String,
    /// By their times in Unix milliseconds.
    baselines: Mutex<BTreeMap<String, Arc<Baseline>>>,
}

impl<'a> Live<'a> {
    pub fn new(input: &'a Input, query: Query, files: &'a SourceFiles, title: String) -> Self {
        Self {
            input,
            query,
            files,
            title,
            baselines: Mutex::default(),
        }
    }

    pub fn answer(&self, request: &Request) -> Answer {
        let answer = match (request.route, ViewSpec::named(request.route)) {
            ("", _) => {
                let settings = json!({ "isLive": true, "views": VIEWS, "title": self.title });
                let settings = printable_json(settings.to_string());
                let page = jemalloc_prof_viewer::page(&[("settings", &settings)]);
                Ok(Answer::page(&page))
            }
            ("mark", _) if request.is_post => self.add_baseline(),
            (_, Some(spec)) => self.profile(spec, request.parameters),
            _ => Ok(Answer::unknown()),
        };
        answer.unwrap_or_else(|failure| Answer::failure(&failure.to_string()))
    }

    fn baselines(&self) -> MutexGuard<'_, BTreeMap<String, Arc<Baseline>>> {
        self.baselines
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn add_baseline(&self) -> Result<Answer> {
        let query = Query {
            spec: ViewSpec::of(jemalloc_profile::View::Heap),
            ..self.query.clone()
        };
        let (mut loader, nodes) = self.input.loader(&query)?;
        let earlier = loader.earlier(&nodes);
        if earlier.nodes.is_empty() {
            return Err(loader.failed.to_failure());
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let id = now.as_millis().to_string();
        let (mut baselines, failed) = (self.baselines(), loader.failed);
        baselines.insert(id.clone(), Arc::new(Baseline { earlier, failed }));
        if baselines.len() > BASELINES {
            baselines.pop_first();
        }
        Ok(Answer::ok("text/plain", id.into()))
    }

    fn profile(&self, spec: &'static ViewSpec, parameters: &str) -> Result<Answer> {
        let mut pairs: Vec<_> = form_urlencoded::parse(parameters.as_bytes())
            .into_owned()
            .collect();
        let baseline = pairs.extract_if(.., |pair| pair.0 == "mark").last();
        let mut query = Query {
            spec,
            ..self.query.clone()
        };
        query.set_all(&pairs).map_err(Failure::Usage)?;
        let (profile, _) = match baseline {
            None => take_view(self.input, &query)?,
            Some((_, id)) => {
                let Some(baseline) = self.baselines().get(&id).cloned() else {
                    return usage("that mark is gone, after a restart or newer marks; mark again");
                };

                take(self.input, &query, |loader, _| {
                    loader.failed = baseline.failed.clone();
                    loader.since(&baseline.earlier)
                })?
            }
        };
        Ok(match query.format {
            Format::Viewer => Answer::ok("application/json", self.files.report(&profile)?.into()),
            _ => Answer::ok(
                "application/octet-stream",
                query.render(profile, no_preflight)?,
            ),
        })
    }
}
