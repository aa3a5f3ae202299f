//! All that a caller can ask of a profile, and the steps to the answer. Nodes and `jeheap` share them.
//!
//! ```text
//! flags, or a URL ─▶ Query ─▶ (take, and name) ─▶ Query::select ─▶ Query::render ─▶ bytes
//! ```

pub mod file_kind;
pub mod inlining;
pub mod parameters;
pub mod render;

use std::time::Duration;

use regex_lite::Regex;

use crate::model::view::{Span, ViewSpec};
use crate::model::{Column, View};
use crate::symbols::look_up::Names;

/// What Pyroscope accepts by default: samples, and bytes before compression. All nodes of a tenant
/// share one burst of 2 MiB, so each takes under a quarter.
const PYROSCOPE_SAMPLES: usize = 16_000;
const PYROSCOPE_BYTES: usize = 500_000;

/// A request for a profile. [`PARAMETERS`](parameters::PARAMETERS) sets its fields from text.
#[derive(Clone, Debug)]
pub struct Query {
    /// The view.
    pub spec: &'static ViewSpec,
    /// How long to watch.
    pub window: Option<Duration>,
    /// For leaks: the least age.
    pub older_than: Duration,
    /// For leaks: the start-up time to leave out.
    pub after: Duration,
    /// For the heap: the time of an earlier profile's origin. Samples from before it get markers.
    pub kept_since: Option<u64>,
    /// How much to look up, or `None` to leave addresses.
    pub names: Option<Names>,
    /// Whether the allocator's frames stay at the leaf.
    pub keep_allocator: bool,
    /// Whether the frames of standard libraries and executors go.
    pub fold_runtime: bool,
    /// Keeps the stacks that have a matching function.
    pub focus: Option<Regex>,
    /// Drops the stacks that have a matching function.
    pub ignore: Option<Regex>,
    /// Keeps the samples that have, for each key here, one of its values.
    pub labels: Vec<(String, String)>,
    /// Frames that own their stacks, whatever the guess.
    pub mine: Vec<Regex>,
    /// Frames that are plumbing, whatever the guess.
    pub skip: Vec<Regex>,
    /// The column to show, if not the view's or the file's own.
    pub column: Option<Column>,
    /// Whether labels become root frames. By default they do in a flame graph.
    pub labels_as_frames: Option<bool>,
    /// The smallest stacks are folded to leave this many samples,
    pub max_samples: Option<usize>,
    /// and this many bytes of pprof before compression.
    pub max_bytes: Option<usize>,
    /// The form of the answer.
    pub format: Format,
    /// A flame graph's heading, if not the program and the view.
    pub title: Option<String>,
}

impl Query {
    /// The view with its defaults, as named pprof.
    pub fn new(spec: &'static ViewSpec) -> Self {
        let is_for_pyroscope = spec.span == Span::SinceLast;
        Self {
            spec,
            window: None,
            older_than: Duration::ZERO,
            after: Duration::ZERO,
            kept_since: None,
            names: Some(Names::Functions),
            keep_allocator: false,
            fold_runtime: false,
            focus: None,
            ignore: None,
            labels: Vec::new(),
            mine: Vec::new(),
            skip: Vec::new(),
            column: None,
            labels_as_frames: None,
            max_samples: is_for_pyroscope.then_some(PYROSCOPE_SAMPLES),
            max_bytes: is_for_pyroscope.then_some(PYROSCOPE_BYTES),
            format: Format::Pprof,
            title: None,
        }
    }

    /// How long taking the profile watches the process, if at all.
    pub fn duration(&self) -> Option<Duration> {
        match self.spec.span {
            Span::Window(seconds) => self.window.or(Some(Duration::from_secs(seconds))),
            Span::InstantOrWindow => self.window,
            Span::Instant | Span::SinceLast => None,
        }
    }
}

impl From<View> for Query {
    fn from(view: View) -> Self {
        Self::new(ViewSpec::of(view))
    }
}

/// A form that a profile can be written in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    /// Gzipped `profile.proto`.
    Pprof,
    /// A summary for people.
    Text,
    /// One line for each stack.
    Folded,
    /// jeprof's symbolized text.
    Jeprof,
    /// A flame graph.
    #[cfg(feature = "flamegraph")]
    Svg,
    /// JSON for the viewer's page.
    #[cfg(feature = "json")]
    Viewer,
}

impl Format {
    /// Each format with its name.
    pub const ALL: &[(&str, Self)] = &[
        ("pprof", Self::Pprof),
        ("text", Self::Text),
        ("folded", Self::Folded),
        ("jeprof", Self::Jeprof),
        #[cfg(feature = "flamegraph")]
        ("svg", Self::Svg),
        #[cfg(feature = "json")]
        ("viewer", Self::Viewer),
    ];
}
