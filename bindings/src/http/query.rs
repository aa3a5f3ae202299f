//! A request's parameters. Each is a number or one of a few words, and never a path.

use std::ops::RangeInclusive;
use std::time::Duration;

use jemalloc_profile::Column;

use super::job::{Format, Naming, Question, View};
use super::refusal::Refusal;
use crate::limits::{PYROSCOPE_BYTES, PYROSCOPE_SAMPLES};

const LONGEST_WINDOW: u64 = 3600;
/// Drawing takes kilobytes for each stack, and no screen shows this many.
const DRAWN_SAMPLES: usize = 5000;
const CHURN_WINDOW: u64 = 10;
const ANY: RangeInclusive<u64> = 0..=u32::MAX as u64;

pub(super) struct Query<'a> {
    given: Vec<(&'a str, &'a str)>,
    /// The keys that the route has asked for.
    known: Vec<&'static str>,
}

impl<'a> Query<'a> {
    pub(super) fn new(query: Option<&'a str>) -> Self {
        let pairs = query.unwrap_or_default().split('&');
        let pairs = pairs.filter(|pair| !pair.is_empty());
        Self {
            given: pairs
                .map(|pair| pair.split_once('=').unwrap_or((pair, "")))
                .collect(),
            known: Vec::new(),
        }
    }

    fn text(&mut self, key: &'static str) -> Result<Option<&'a str>, Refusal> {
        self.known.push(key);
        let mut values = self.given.iter().filter(|pair| pair.0 == key);
        let first = values.next();
        if values.any(|other| Some(other) != first) {
            return Err(Refusal::bad(format!("`{key}` has two values; give one")));
        }
        Ok(first.map(|pair| pair.1))
    }

    pub(super) fn number(
        &mut self,
        key: &'static str,
        range: RangeInclusive<u64>,
    ) -> Result<Option<u64>, Refusal> {
        let parse = |text: &str| {
            let number = text.parse().ok().filter(|number| range.contains(number));
            number.ok_or_else(|| {
                let (low, high) = (range.start(), range.end());
                Refusal::bad(format!(
                    "`{key}` must be a whole number from {low} to {high}, not {text:?}"
                ))
            })
        };
        self.text(key)?.map(parse).transpose()
    }

    fn word<T: Copy>(
        &mut self,
        key: &'static str,
        words: &[(&str, T)],
    ) -> Result<Option<T>, Refusal> {
        let parse = |text: &str| {
            let found = words.iter().find(|word| word.0 == text);
            found.map(|word| word.1).ok_or_else(|| {
                let words: Vec<_> = words.iter().map(|word| word.0).collect();
                let words = words.join(", ");
                Refusal::bad(format!("`{key}` must be one of {words}, not {text:?}"))
            })
        };
        self.text(key)?.map(parse).transpose()
    }

    /// Refuses what is left over: a misspelt filter must not give the unfiltered answer.
    pub(super) fn finish(self) -> Result<(), Refusal> {
        let Some((key, _)) = self.given.iter().find(|pair| !self.known.contains(&pair.0)) else {
            return Ok(());
        };
        let known = match self.known.join(", ") {
            known if known.is_empty() => "none".to_owned(),
            known => known,
        };
        Err(Refusal::bad(format!(
            "{key:?} is not a parameter here; this request takes {known}"
        )))
    }

    pub(super) fn flame_graph(mut self) -> Result<Question, Refusal> {
        let views = [
            ("heap", View::Heap),
            ("allocs", View::Allocs),
            ("peak", View::Peak),
            ("leaks", View::Leaks),
            ("churn", View::Churn),
        ];
        let view = self.word("view", &views)?.unwrap_or(View::Heap);
        self.question(view, Format::FlameGraph)
    }

    pub(super) fn profile(mut self, view: View) -> Result<Question, Refusal> {
        // Go's clients may ask for a garbage collection, and there is no garbage.
        self.number("gc", ANY)?;
        let format = match self.number("debug", ANY)? {
            None | Some(0) => Format::Pprof,
            Some(_) => Format::Text,
        };
        self.question(view, format)
    }

    fn question(mut self, view: View, format: Format) -> Result<Question, Refusal> {
        let mut seconds = None;
        if !matches!(view, View::Peak | View::Delta) {
            seconds = self.number("seconds", 1..=LONGEST_WINDOW)?;
        }
        let (mut older_than, mut after) = (None, None);
        if view == View::Leaks {
            (older_than, after) = (self.number("older_than", ANY)?, self.number("after", ANY)?);
        }
        let mut naming = None;
        if matches!(view, View::Heap | View::Allocs | View::Delta) {
            naming = self.naming()?;
        }
        let (samples, bytes) = match view {
            View::Delta => (PYROSCOPE_SAMPLES, PYROSCOPE_BYTES),
            _ if format == Format::FlameGraph => (DRAWN_SAMPLES, usize::MAX),
            _ => (usize::MAX, usize::MAX),
        };
        let mut limit = |key, default| {
            let limit = self.number(key, 1..=*ANY.end());
            limit.map(|limit| limit.map_or(default, |limit| limit as usize))
        };
        let seconds = seconds.or((view == View::Churn).then_some(CHURN_WINDOW));
        let question = Question {
            view,
            format,
            max_samples: limit("max_samples", samples)?,
            max_bytes: limit("max_bytes", bytes)?,
            column: self.word("column", &Column::ALL.map(|column| (column.name(), column)))?,
            labels_as_frames: self
                .word("labels", &[("frames", true), ("tags", false)])?
                .unwrap_or(format == Format::FlameGraph),
            window: seconds.map(Duration::from_secs),
            older_than: Duration::from_secs(older_than.unwrap_or(0)),
            after: Duration::from_secs(after.unwrap_or(0)),
            naming: naming.unwrap_or(Naming::Functions),
        };
        self.finish().map(|()| question)
    }

    fn naming(&mut self) -> Result<Option<Naming>, Refusal> {
        if !cfg!(feature = "dwarf") && self.given.contains(&("names", "lines")) {
            return Err(Refusal::bad(
                "`names=lines` needs a node built with jemalloc-prof's feature `dwarf`",
            ));
        }
        let words = [
            ("none", Naming::None),
            ("functions", Naming::Functions),
            #[cfg(feature = "dwarf")]
            ("lines", Naming::Lines),
        ];
        self.word("names", &words)
    }
}
