//! The views, and the table that tells routes, flags and pages about them.

use std::fmt;

use super::counts::Column;

/// The question that a profile answers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum View {
    /// What is live, and what has been allocated.
    #[default]
    Heap,
    /// What was live at the heap's peak. See [`Info::peak_time`](crate::Info::peak_time).
    Peak,
    /// Live memory by its `age` label.
    Leaks,
    /// Allocations of a time window, by their `lifetime` and `size` labels.
    Churn,
    /// The holes in slabs, in `inuse_space`, by the stacks whose live objects pin them.
    /// `inuse_objects` counts those objects.
    Fragmentation,
    /// The resident bytes of anonymous mappings and threads' stacks, in `inuse_space`, by the stacks
    /// that made them. `inuse_objects` counts the mappings, and the label `mapping` tells their kind.
    Mapped,
}

/// A name by which a view is asked for, with the defaults that go with that name.
#[derive(Debug, PartialEq)]
pub struct ViewSpec {
    /// The route, and the value of `--view`.
    pub name: &'static str,
    /// The view that the profile is saved as.
    pub view: View,
    /// The column that viewers show first.
    pub column: Column,
    /// The span of time that it covers.
    pub span: Span,
    /// Labels that the view adds to split each call site further.
    pub breakdown: &'static [&'static str],
    /// Whether the profile also holds what `jeheap why` needs.
    pub explains: bool,
}

/// The span of time that a view covers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Span {
    /// One moment. It takes no window.
    Instant,
    /// One moment, or a window if `seconds` is given.
    InstantOrWindow,
    /// A window, of this many seconds by default.
    Window(u64),
    /// The time since the same reader last asked.
    SinceLast,
}

const HEAP: ViewSpec = ViewSpec {
    name: "heap",
    view: View::Heap,
    column: Column::InuseSpace,
    span: Span::InstantOrWindow,
    breakdown: &[],
    explains: false,
};

/// The live heap, with the parts of RSS and the samples' ages inside it.
pub const WHY: ViewSpec = ViewSpec {
    name: "why",
    span: Span::Instant,
    explains: true,
    ..HEAP
};

/// What scrapers and uploads send to Pyroscope.
pub const DELTA: ViewSpec = ViewSpec {
    name: "delta_heap",
    span: Span::SinceLast,
    ..HEAP
};

/// Every way to ask for a profile. A view's first entry gives it its name.
pub const VIEWS: &[ViewSpec] = &[
    HEAP,
    ViewSpec {
        name: "allocs",
        column: Column::AllocSpace,
        ..HEAP
    },
    DELTA,
    ViewSpec {
        name: "peak",
        view: View::Peak,
        span: Span::Instant,
        ..HEAP
    },
    ViewSpec {
        name: "leaks",
        view: View::Leaks,
        ..HEAP
    },
    ViewSpec {
        name: "churn",
        view: View::Churn,
        column: Column::AllocSpace,
        span: Span::Window(10),
        breakdown: &["lifetime", "size"],
        ..HEAP
    },
    ViewSpec {
        name: "fragmentation",
        view: View::Fragmentation,
        span: Span::Instant,
        ..HEAP
    },
    ViewSpec {
        name: "mapped",
        view: View::Mapped,
        span: Span::Instant,
        ..HEAP
    },
    WHY,
];

impl ViewSpec {
    /// The entry with this name.
    pub fn named(name: &str) -> Option<&'static Self> {
        VIEWS.iter().find(|spec| spec.name == name)
    }

    /// The first entry of `view`.
    pub const fn of(view: View) -> &'static Self {
        let mut at = 0;
        while VIEWS[at].view as u8 != view as u8 {
            at += 1;
        }
        &VIEWS[at]
    }

    /// The entries that anyone may ask for at any time, since asking changes no later answer.
    pub fn stateless() -> impl Iterator<Item = &'static Self> {
        VIEWS.iter().filter(|spec| spec.span != Span::SinceLast)
    }

    /// The stateless entries that a run's output file can hold. The others need the running process.
    pub fn of_whole_runs() -> impl Iterator<Item = &'static Self> {
        Self::stateless().filter(|spec| !spec.explains && spec.view != View::Fragmentation)
    }
}

impl View {
    /// `heap`, `peak`, `leaks`, `churn`, `fragmentation` or `mapped`.
    pub const fn name(self) -> &'static str {
        ViewSpec::of(self).name
    }

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        ViewSpec::named(name).map(|spec| spec.view)
    }
}

impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
