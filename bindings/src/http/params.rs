//! A URL's parameters. None of them is a path.

use std::ops::RangeInclusive;
use std::time::Duration;

use jemalloc_profile::internal::query::{Format, Query};
use jemalloc_profile::internal::views::{Span, ViewSpec};
use jemalloc_profile::{Names, View};

use super::error::HttpError;

const LONGEST_WINDOW: Duration = Duration::from_secs(3600);
/// Drawing takes kilobytes for each stack, and no screen shows this many.
const DRAWN_SAMPLES: usize = 5000;

/// The decoded pairs that have not been used yet.
pub(super) struct Params(Vec<(String, String)>);

impl Params {
    pub(super) fn new(query: Option<&str>) -> Self {
        let pairs = form_urlencoded::parse(query.unwrap_or_default().as_bytes());
        Self(pairs.into_owned().collect())
    }

    fn take(&mut self, key: &str) -> Result<Option<String>, HttpError> {
        let mut values = self.0.extract_if(.., |pair| pair.0 == key);
        let first = values.next();
        if values.any(|other| Some(&other) != first.as_ref()) {
            return Err(HttpError::bad(format!("`{key}` has two values; give one")));
        }
        Ok(first.map(|pair| pair.1))
    }

    pub(super) fn number(
        &mut self,
        key: &str,
        range: RangeInclusive<u64>,
    ) -> Result<Option<u64>, HttpError> {
        let parse = |text: String| {
            let number = text.parse().ok().filter(|number| range.contains(number));
            number.ok_or_else(|| {
                let (low, high) = (range.start(), range.end());
                HttpError::bad(format!(
                    "`{key}` must be a whole number from {low} to {high}, not {text:?}"
                ))
            })
        };
        self.take(key)?.map(parse).transpose()
    }

    /// Refuses what is left over.
    pub(super) fn finish(self) -> Result<(), HttpError> {
        self.0.first().map_or(Ok(()), |(key, _)| {
            let text = format!("{key:?} is not a parameter here; leave it out");
            Err(HttpError::bad(text))
        })
    }

    pub(super) fn flame_graph(mut self) -> Result<Query, HttpError> {
        let name = self.take("view")?.unwrap_or("heap".to_owned());
        self.of_view(&name, Format::Svg)
    }

    pub(super) fn of_view(self, name: &str, format: Format) -> Result<Query, HttpError> {
        let Some(spec) = ViewSpec::stateless().find(|spec| spec.name == name) else {
            let names: Vec<_> = ViewSpec::stateless().map(|spec| spec.name).collect();
            let text = format!("`view` must be one of {}, not {name:?}", names.join(", "));
            return Err(HttpError::bad(text));
        };
        self.query(spec, format)
    }

    /// The query for a view, within a node's limits. `format` is the route's default.
    pub(super) fn query(
        mut self,
        spec: &'static ViewSpec,
        format: Format,
    ) -> Result<Query, HttpError> {
        let mut query = Query::new(spec);
        query.format = format;
        // Pyroscope's limit on size leaves no room for inlined functions.
        if spec.span != Span::SinceLast {
            query.names = Some(Names::Program);
        }
        if spec.view == View::Heap && spec.span == Span::InstantOrWindow {
            query.kept_since = self.number("kept_since", 0..=u64::MAX)?;
        }
        query.set_all(&self.0).map_err(HttpError::bad)?;
        if query.duration() > Some(LONGEST_WINDOW) {
            return Err(HttpError::bad("`seconds` must be from 1 to 3600"));
        }
        if matches!(query.format, Format::Svg | Format::Folded) {
            query.max_samples.get_or_insert(DRAWN_SAMPLES);
        }
        Ok(query)
    }
}
