//! A `tracing` layer that turns chosen spans into frames, and chosen fields into labels.
//!
//! ```
//! use jemalloc_prof::tracing::SpanLayer;
//! use tracing_subscriber::filter::filter_fn;
//! use tracing_subscriber::layer::{Layer, SubscriberExt};
//!
//! let layer = SpanLayer::new()
//!     .frame("request")
//!     .frames_from("shop::db")
//!     .label("tenant")
//!     .with_filter(filter_fn(|callsite| callsite.is_span()));
//! let subscriber = tracing_subscriber::registry().with(layer);
//! ```
//!
//! A filter on the whole subscriber, as in `.with(EnvFilter::…)`, hides spans from this layer too,
//! and their labels are lost. Put it on the layer that logs: `fmt::layer().with_filter(…)`.

use std::fmt;

use tracing_core::field::{Field, Visit};
use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::{LookupSpan, SpanRef};

use super::spans::Spans;
use super::{Frame, Label};

/// Keeps a span's frame and labels in force while it is entered.
///
/// So are those of its ancestors, so a task that is instrumented with a child span stays with its
/// request. Spans may be exited in any order, and mix with [`Frame::scope`] and the like. Their
/// frames are shown at the root of the stack, or right after the last scope or script frame.
///
/// As everywhere in `tracing`, a span's guard must not be held across an `await`. Beside the `fmt`
/// layer, the `Debug` code of a value given to `Span::record` must not enter a child of that span:
/// `fmt` holds the span's lock meanwhile, and this layer would wait for it.
#[derive(Clone, Debug, Default)]
#[must_use = "it does nothing until it is part of a subscriber"]
pub struct SpanLayer {
    names: Vec<String>,
    targets: Vec<String>,
    fields: Vec<String>,
}

/// What a span puts in force. It is kept in the span's extensions.
#[derive(Default)]
struct Names {
    frame: Option<Frame>,
    labels: Vec<(&'static str, Label)>,
}

impl SpanLayer {
    /// A layer that has chosen nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes a frame of each span with this name.
    pub fn frame(mut self, span_name: impl Into<String>) -> Self {
        self.names.push(span_name.into());
        self
    }

    /// Makes a frame of each span whose target is this module or one inside it. The empty target
    /// chooses all spans.
    pub fn frames_from(mut self, target: impl Into<String>) -> Self {
        self.targets.push(target.into());
        self
    }

    /// Makes a label of the field with this name, in any span. A value that is recorded later
    /// counts at once on the recording thread if that is the current span, or else from the span's
    /// next entry. As with [`Label`], keep the distinct values few.
    pub fn label(mut self, field_name: impl Into<String>) -> Self {
        self.fields.push(field_name.into());
        self
    }

    fn frame_of(&self, span: &Metadata<'_>) -> Option<Frame> {
        let is_inside = |target: &String| {
            let rest = span.target().strip_prefix(target.as_str());
            target.is_empty() || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
        };
        let chosen =
            self.names.iter().any(|name| name == span.name()) || self.targets.iter().any(is_inside);
        let (file, line) = (span.file().unwrap_or(""), span.line().unwrap_or(0));
        chosen.then(|| Frame::with_location(span.name(), file, line))
    }

    /// The user's `Debug` code runs here, so the span must not be locked meanwhile.
    fn labels_of(&self, record: impl FnOnce(&mut dyn Visit)) -> Vec<(&'static str, Label)> {
        let mut fields = Fields {
            chosen: &self.fields,
            labels: Vec::new(),
        };
        record(&mut fields);
        fields.labels
    }
}

struct Fields<'a> {
    chosen: &'a [String],
    labels: Vec<(&'static str, Label)>,
}

impl Fields<'_> {
    fn chooses(&self, field: &Field) -> bool {
        self.chosen.iter().any(|name| name == field.name())
    }
}

impl Visit for Fields<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        if self.chooses(field) {
            let label = Label::new(field.name(), value);
            self.labels.push((field.name(), label));
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        if self.chooses(field) {
            self.record_str(field, &format!("{value:?}"));
        }
    }
}

impl Names {
    /// Edits those of `span`. Several layers may share them.
    fn edit<'a, S: LookupSpan<'a>, R>(
        span: &SpanRef<'a, S>,
        edit: impl FnOnce(&mut Self) -> R,
    ) -> R {
        let mut extensions = span.extensions_mut();
        if let Some(names) = extensions.get_mut() {
            return edit(names);
        }
        let mut names = Self::default();
        let result = edit(&mut names);
        extensions.insert(names);
        result
    }

    /// Returns the label that the field had.
    fn set(&mut self, field: &'static str, label: Label) -> Option<Label> {
        if let Some(known) = self.labels.iter_mut().find(|known| known.0 == field) {
            return Some(std::mem::replace(&mut known.1, label));
        }
        self.labels.push((field, label));
        None
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for SpanLayer {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let frame = self.frame_of(attributes.metadata());
        let labels = self.labels_of(|fields| attributes.record(fields));
        if (frame.is_some() || !labels.is_empty())
            && let Some(span) = context.span(id)
        {
            Names::edit(&span, |names| {
                names.frame = names.frame.or(frame);
                for (field, label) in labels {
                    names.set(field, label);
                }
            });
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        for (field, label) in self.labels_of(|fields| values.record(fields)) {
            let (Some(span), Some(spans)) = (context.span(id), Spans::get()) else {
                return;
            };
            let old = Names::edit(&span, |names| names.set(field, label));
            let renamed = old.is_some_and(|old| spans.rename(id.into_u64(), old.0, label.0));
            if !renamed && context.current_span().id() == Some(id) {
                spans.add(id.into_u64(), label.0);
            }
        }
    }

    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        let Some(spans) = Spans::get() else { return };
        spans.enter(id.into_u64(), |add| {
            for span in context.span_scope(id).into_iter().flatten() {
                let source = span.id().into_u64();
                if spans.shows(source) {
                    break;
                }
                if let Some(names) = span.extensions().get::<Names>() {
                    names.labels.iter().for_each(|label| add(source, label.1.0));
                    names.frame.iter().for_each(|frame| add(source, frame.0));
                }
            }
        });
    }

    fn on_exit(&self, id: &Id, context: Context<'_, S>) {
        let Some(spans) = Spans::get() else { return };
        spans.exit(id.into_u64(), |source| {
            let current = context.lookup_current()?;
            let descends = current.scope().any(|span| span.id().into_u64() == source);
            descends.then(|| current.id().into_u64())
        });
    }
}
