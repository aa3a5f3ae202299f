//! What keeps a profile from being whole.

use super::profile::Profile;
use super::timeline::run_axis;
use super::view::View;

/// The ways in which a profile can lack some of its program's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum GapKind {
    /// A process or a node is in none of the figures.
    Unseen = 1,
    /// A process is known, but some or all of its allocations do not reach the sampler.
    Unsampled,
    /// Samples or frees were lost, so figures are lower bounds.
    Lost,
    /// The profile, or the run itself, ends early.
    CutShort,
    /// Sampling was paused.
    Paused,
    /// The process had memory before it was attached to.
    BeforeAttach,
    /// Most of the anonymous memory is not the heap's objects.
    OutsideHeap,
}

impl GapKind {
    const ALL: [Self; 7] = [
        Self::Unseen,
        Self::Unsampled,
        Self::Lost,
        Self::CutShort,
        Self::Paused,
        Self::BeforeAttach,
        Self::OutsideHeap,
    ];

    /// Its name in files and in JSON, such as `cut_short`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unseen => "unseen",
            Self::Unsampled => "unsampled",
            Self::Lost => "lost",
            Self::CutShort => "cut_short",
            Self::Paused => "paused",
            Self::BeforeAttach => "before_attach",
            Self::OutsideHeap => "outside_heap",
        }
    }

    /// The kind with this name. One of a later version is read as the gravest that this one knows.
    pub(crate) fn named(name: &str) -> Self {
        let known = Self::ALL.into_iter().find(|kind| kind.name() == name);
        known.unwrap_or(Self::Unseen)
    }

    /// The kind whose discriminant this is. None has 0.
    pub fn from_number(number: u64) -> Option<Self> {
        Self::ALL.into_iter().find(|&kind| kind as u64 == number)
    }
}

/// Something that a profile lacks, and that no sampling rate would show.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Gap {
    /// How it came about.
    pub kind: GapKind,
    /// A sentence for people, with the fix if there is one.
    pub note: String,
    /// The resident memory that it was measured to leave out, if it could be measured.
    pub bytes: Option<u64>,
    /// Whether it may change the answer. Reports lead with those that do.
    pub matters: bool,
}

/// A gap is slight if the heap is this many times its size. So is one of up to `SLIGHT_BYTES`,
/// which any process takes, unless the heap is smaller still.
const SLIGHT_RATIO: u64 = 20;
const SLIGHT_BYTES: u64 = 8 << 20;

/// Stacks, data and the allocator's slack explain this much beside any heap.
const USUAL_OUTSIDE: u64 = 16 << 20;

/// Begins a gap's line in a text format.
const LINE: &str = "gap ";

impl Gap {
    /// One of unknown size, which matters.
    pub fn new(kind: GapKind, note: impl Into<String>) -> Self {
        Self {
            kind,
            note: note.into(),
            bytes: None,
            matters: true,
        }
    }

    /// The same as one that is worth a remark, and no more.
    pub fn slight(mut self) -> Self {
        self.matters = false;
        self
    }

    /// The same with its size, which decides whether it matters beside a heap of `heap` bytes.
    pub fn measured(mut self, bytes: u64, heap: u64) -> Self {
        self.bytes = Some(bytes);
        self.matters = bytes > (heap / SLIGHT_RATIO).max(heap.min(SLIGHT_BYTES));
        self
    }

    /// As the text formats hold it: `gap KIND matters|slight BYTES|-: NOTE`.
    pub fn to_line(&self) -> String {
        let weight = if self.matters { "matters" } else { "slight" };
        let bytes = self.bytes.map_or("-".to_owned(), |it| it.to_string());
        format!("{LINE}{} {weight} {bytes}: {}", self.kind.name(), self.note)
    }

    pub(crate) fn from_line(line: &str) -> Option<Self> {
        let (head, note) = line.strip_prefix(LINE)?.split_once(": ")?;
        let mut words = head.split(' ');
        let (kind, weight, bytes) = (words.next()?, words.next()?, words.next()?);
        matches!(weight, "matters" | "slight").then(|| Self {
            kind: GapKind::named(kind),
            note: note.to_owned(),
            bytes: bytes.parse().ok(),
            matters: weight == "matters",
        })
    }
}

/// The sentences of at most five gaps that matter. A fleet can have one for each node.
pub(super) fn leading(gaps: &[Gap]) -> Vec<String> {
    let leading = gaps.iter().filter(|gap| gap.matters).take(5);
    leading.map(|gap| gap.note.clone()).collect()
}

impl Profile {
    /// All that it lacks: the [gaps of its `Info`](super::Info::gaps), and any that its timeline shows.
    pub fn gaps(&self) -> Vec<Gap> {
        let recorded = self.info.gaps.iter().cloned();
        recorded.chain(self.outside_heap()).collect()
    }

    /// Whether no gap matters.
    pub fn is_whole(&self) -> bool {
        !self.gaps().iter().any(|gap| gap.matters)
    }

    /// Like [`Info::caveats`](super::Info::caveats), for all of its [gaps](Self::gaps).
    pub fn caveats(&self) -> Vec<String> {
        leading(&self.gaps())
    }

    /// The gap of a run whose heap, at its largest, was under half of its anonymous memory. The
    /// timeline's heap is that of all stacks, so filters do not change the answer.
    pub(crate) fn outside_heap(&self) -> Option<Gap> {
        let peak = self.info.total("peak_anonymous");
        let axis = run_axis(self);
        let heap = *axis.heap.iter().max()?;
        let anonymous = axis.anonymous.iter().copied().chain(peak).max()?;
        let outside = anonymous.saturating_sub(heap);
        // Such a gap has the same memory, with its cause.
        let is_explained =
            (self.info.gaps.iter()).any(|gap| gap.matters && gap.kind != GapKind::CutShort);
        // A node's answer to `why` has a timeline too, and the parts of RSS, which say more.
        let is_run = self.info.accounts.is_none() && self.details.is_empty();
        let applies = matches!(self.info.view, View::Heap | View::Peak)
            && (is_run || peak.is_some())
            && !(axis.is_attached || is_explained);
        let mib = |bytes: u64| bytes as f64 / 1048576.0;
        (applies && outside > heap.max(USUAL_OUTSIDE)).then(|| Gap {
            kind: GapKind::OutsideHeap,
            note: format!(
                "most of the memory is in no sample: anonymous memory reached {:.0} MiB, and the \
                 heap {:.0} MiB; the rest did not come from malloc, is free space in it, or \
                 was copied after a fork",
                mib(anonymous),
                mib(heap)
            ),
            bytes: Some(outside),
            matters: true,
        })
    }

    /// Records what only the timeline shows, before that is dropped.
    pub(crate) fn keep_gaps(&mut self) {
        self.info.gaps = self.gaps();
    }
}
