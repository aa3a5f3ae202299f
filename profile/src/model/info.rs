//! What a profile says about itself and its process.

use std::time::{Duration, SystemTime};

use super::accounts::Accounts;
use super::change::Origin;
use super::counts::Column;
use super::gaps::{self, Gap, GapKind};
use super::view::View;

/// The note of a profile that [is unfinished](Info::is_unfinished).
pub(crate) const UNFINISHED: &str =
    "unfinished: the program still ran when this was saved, and all that it did later is missing";

/// Facts about a profile as a whole. Start from `Info::default()` and set what is known.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Info {
    /// The question that the profile answers.
    pub view: View,
    /// The column that viewers show first.
    pub default_column: Column,
    /// When it was taken.
    pub time: Option<SystemTime>,
    /// The window that it covers, ending at `time`. A snapshot has none: Parca files any profile
    /// with a duration as a rate.
    pub duration: Option<Duration>,
    /// When the peak was, for [`View::Peak`].
    pub peak_time: Option<SystemTime>,
    /// Mean bytes between samples, or 0 if unknown.
    pub sample_rate: u64,
    /// When sampling began or was last reset. Older allocations are not in the profile.
    pub sampling_since: Option<SystemTime>,
    /// Whether the values are differences between two profiles.
    pub is_diff: bool,
    /// The process's totals in bytes, by name: `allocated`, `active`, `resident`, `rss` and so on.
    pub totals: Vec<(String, u64)>,
    /// Remarks for the reader, such as `12 events dropped`.
    pub notes: Vec<String>,
    /// What keeps it from being whole. They pass to any sum or difference with this profile.
    pub gaps: Vec<Gap>,
    pub(crate) is_unfinished: bool,
    /// For each column that was never recorded, the reason.
    pub(crate) unrecorded: [Option<String>; 4],
    /// The parts of RSS, in a [detailed](super::Details) profile.
    pub(crate) accounts: Option<Accounts>,
    pub(crate) origin: Option<Origin>,
}

impl Info {
    /// The entry of [`totals`](Self::totals) with this name.
    pub fn total(&self, name: &str) -> Option<u64> {
        self.totals
            .iter()
            .find(|total| total.0 == name)
            .map(|total| total.1)
    }

    /// Says that these columns were never recorded. `reason` should name the option that records
    /// them. That fact survives pprof, and passes to any sum or difference with this profile.
    pub fn mark_unrecorded(&mut self, columns: &[Column], reason: &str) {
        for &column in columns {
            self.unrecorded[column as usize].get_or_insert_with(|| reason.to_owned());
        }
    }

    /// Whether it is of a whole run, and was saved before that had ended. The run may still go on,
    /// or whatever kept the file may have been killed.
    pub fn is_unfinished(&self) -> bool {
        self.is_unfinished
    }

    /// Says that it [is unfinished](Self::is_unfinished), also in its first note. That passes to any
    /// sum or difference with this profile.
    pub fn mark_unfinished(&mut self) {
        self.is_unfinished = true;
        if !self.notes.iter().any(|note| note == UNFINISHED) {
            self.notes.insert(0, UNFINISHED.to_owned());
        }
        if !self.gaps.iter().any(|gap| gap.note == UNFINISHED) {
            self.gaps.insert(0, Gap::new(GapKind::CutShort, UNFINISHED));
        }
    }

    /// Records a gap, unless it has that one. Its sentence also becomes a note, which is all that
    /// older readers know.
    pub fn add_gap(&mut self, gap: Gap) {
        if !self.notes.contains(&gap.note) {
            self.notes.push(gap.note.clone());
        }
        if !self.gaps.iter().any(|known| known.note == gap.note) {
            self.gaps.push(gap);
        }
    }

    /// Like [`add_gap`](Self::add_gap), without its search, since a file may have any number.
    pub(crate) fn read_gap(&mut self, gap: Gap) {
        self.notes.push(gap.note.clone());
        self.gaps.push(gap);
    }

    /// The sentences that a report is to lead with: those of the gaps that matter.
    pub fn caveats(&self) -> Vec<String> {
        gaps::leading(&self.gaps)
    }

    /// The notes and the gaps' sentences, each once, but for those that have been `said`.
    pub fn remarks(&self, said: &[String]) -> Vec<String> {
        let mut known: hashbrown::HashSet<_> = said.iter().collect();
        let all = (self.notes.iter()).chain(self.gaps.iter().map(|gap| &gap.note));
        all.filter(|&note| known.insert(note)).cloned().collect()
    }

    /// A sum or difference is unfinished, or lacks a column, if one of its terms is or does.
    pub(crate) fn inherit_marks(&mut self, other: &Self) {
        if other.is_unfinished {
            self.mark_unfinished();
        }
        for (column, reason) in Column::ALL.into_iter().zip(&other.unrecorded) {
            if let Some(reason) = reason {
                self.mark_unrecorded(&[column], reason);
            }
        }
    }

    /// The facts that pprof has no field for, one line each, as `go tool pprof -comments` shows them.
    /// The [caveats](Self::caveats) come first.
    pub fn describe(&self) -> Vec<String> {
        let caveats = self.caveats();
        let remarks = self.remarks(&caveats);
        [caveats, self.facts(), remarks].concat()
    }

    /// The view, the rate and the totals.
    pub(crate) fn facts(&self) -> Vec<String> {
        let before =
            |event: Option<SystemTime>| Some(self.time?.duration_since(event?).ok()?.as_secs_f64());
        let mut lines = Vec::new();
        if self.view != View::Heap {
            lines.push(format!("view: {}", self.view));
        }
        if let Some(seconds) = before(self.peak_time) {
            lines.push(format!("the peak was {seconds:.1} s before this profile"));
        }
        if self.sample_rate > 0 && self.view != View::Mapped {
            let since =
                before(self.sampling_since).map(|seconds| format!(", for the last {seconds:.1} s"));
            lines.push(format!(
                "one sample per {} bytes{}",
                self.sample_rate,
                since.unwrap_or_default()
            ));
        }
        if !self.totals.is_empty() {
            let mib = |(name, bytes): &(String, u64)| {
                format!("{name} {:.1} MiB", *bytes as f64 / 1048576.0)
            };
            lines.push(self.totals.iter().map(mib).collect::<Vec<_>>().join(", "));
        }
        lines
    }
}
