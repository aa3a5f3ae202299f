//! Whether a profile can support "within budget", which its gaps may keep it from.
//!
//! A gap only ever hides memory. So none takes back "over budget", and those of a baseline, which
//! make growth look larger, do not count here.

use jemalloc_profile::internal::timeline::run_axis;
use jemalloc_profile::internal::why::Explanation;
use jemalloc_profile::{Column, Estimate, Gap, GapKind, Profile, View};

use super::budget::{Budget, Verdict};

/// A verdict, and why there can be none.
pub type Judgement = (Verdict, Option<String>);

fn cannot(reason: impl Into<String>) -> Judgement {
    (Verdict::Unsupported, Some(reason.into()))
}

const UNFINISHED: &str = "the profile is unfinished, so the budget may have been broken later; \
     check it when the program has ended, or run that again";

/// Gaps with this share of the peak RSS are taken for the process that had that peak. The kernel's
/// figure and the collector's readings differ a little.
const SAME_PROCESS: f64 = 0.95;

/// Whether the memory that it leaves out is no object of the sampled heap. So it has no owner or
/// label, and is in no column but the live bytes.
pub fn is_beside_the_heap(gap: &Gap) -> bool {
    matches!(gap.kind, GapKind::OutsideHeap | GapKind::BeforeAttach)
}

/// What a profile lacks, as it bears on budgets.
pub struct Support<'a> {
    now: &'a Profile,
    pub gaps: Vec<Gap>,
    /// The baseline's bytes beside its heap.
    baseline_beside: f64,
    /// Whether the budgets are only for memory with some owners, labels or frames.
    is_narrowed: bool,
}

fn bytes_of<'a>(gaps: impl Iterator<Item = &'a Gap>) -> f64 {
    gaps.filter_map(|gap| gap.bytes).map(|it| it as f64).sum()
}

impl<'a> Support<'a> {
    pub fn new(now: &'a Profile, baseline: Option<&Profile>, is_narrowed: bool) -> Self {
        let of_baseline = baseline.map(Profile::gaps).unwrap_or_default();
        Self {
            now,
            gaps: now.gaps(),
            baseline_beside: bytes_of(of_baseline.iter().filter(|it| is_beside_the_heap(it))),
            is_narrowed,
        }
    }

    fn unfinished(&self) -> Option<Judgement> {
        let is_unfinished = self.now.info().is_unfinished();
        is_unfinished.then(|| (Verdict::Unfinished, Some(UNFINISHED.to_owned())))
    }

    /// Judges samples against a budget. A gap that was measured, and is slight or beside the heap,
    /// does no harm if the budget has room for it too.
    pub fn heap(
        &self,
        budget: Budget,
        [now, baseline]: [Estimate; 2],
        verdict: Verdict,
        unknown: Option<String>,
    ) -> Judgement {
        if verdict == Verdict::Broken {
            return (verdict, None);
        } else if let Some(judgement) = self.unfinished() {
            return judgement;
        }
        let info = self.now.info();
        let is_live_bytes = info.default_column == Column::InuseSpace;
        let is_all =
            is_live_bytes && !self.is_narrowed && matches!(info.view, View::Heap | View::Peak);
        let gaps = (self.gaps.iter()).filter(|gap| is_all || !is_beside_the_heap(gap));
        let is_bounded =
            |gap: &&Gap| !gap.matters || is_beside_the_heap(gap) && gap.bytes.is_some();
        if let Some(gap) = gaps.clone().find(|gap| !is_bounded(gap)) {
            return cannot(&gap.note);
        } else if let Some(reason) = unknown {
            return cannot(reason);
        }
        // A slight gap is as likely in the baseline, where it does not count, so growth ignores it.
        let counted = gaps.filter(|gap| gap.matters || is_all && matches!(budget, Budget::Max(_)));
        let largest = counted
            .clone()
            .filter(|it| it.bytes.is_some())
            .max_by_key(|it| it.bytes);
        let allowed = budget.allowed(baseline.value + self.baseline_beside);
        match largest.filter(|_| now.value + bytes_of(counted) > allowed) {
            Some(gap) if is_beside_the_heap(gap) => cannot(format!(
                "{}. With that, the budget may be broken; --max-rss judges all memory",
                gap.note
            )),
            Some(gap) => cannot(format!("{}. With that, the budget may be broken", gap.note)),
            None => (verdict, None),
        }
    }

    /// A run's peak RSS, or else that of a snapshot.
    pub fn rss_bytes(&self) -> Option<u64> {
        let info = self.now.info();
        info.total("peak_rss").or(info.total("rss"))
    }

    /// The most RSS that there may have been, with the `unseen` bytes of the gaps. The kernel's peak
    /// is of any process of a run. If that is an unseen one, it must not count a second time in its
    /// gap, and the others had what was read of them.
    fn most_rss(&self, rss: f64, unseen: f64) -> f64 {
        let has_peak = self.now.info().total("peak_rss").is_some();
        // With no reading at all, the processes that were seen lasted only for a moment, so a large
        // unseen one had the peak.
        let is_unread = self.now.info().total("peak_anonymous").is_none() && 3.0 * unseen > rss;
        let read = (run_axis(self.now).most_memory()).or(is_unread.then_some(0));
        let Some(read) = read.filter(|_| has_peak && unseen > 0.0) else {
            return rss + unseen;
        };
        let surveyed = Explanation::new("", self.now).accounts.rss;
        let seen = read.max(surveyed.unwrap_or(0)) as f64;
        // A gap is short of its process's peak if that came after the last reading.
        match unseen >= SAME_PROCESS * rss || rss > 2.0 * seen {
            true => (seen + unseen.max(rss)).min(rss + unseen),
            false => rss + unseen,
        }
    }

    /// Judges RSS. The kernel counts that, so it does not depend on sampling.
    pub fn rss(&self, allowed: f64) -> Judgement {
        let info = self.now.info();
        let Some(rss) = self.rss_bytes().map(|bytes| bytes as f64) else {
            return cannot(
                "the profile has no RSS, or one of its sources has none; save it with `jeheap run -o`",
            );
        };
        if rss > allowed {
            return (Verdict::Broken, None);
        } else if let Some(judgement) = self.unfinished() {
            return judgement;
        }
        let gaps = self.gaps.iter();
        let gaps = gaps.filter(|gap| matches!(gap.kind, GapKind::Unseen | GapKind::CutShort));
        let has_room = self.most_rss(rss, bytes_of(gaps.clone())) <= allowed;
        let harms = |gap: &&Gap| gap.bytes.map_or(gap.matters, |_| !has_room);
        let is_of_run = info.view == View::Peak || run_axis(self.now).has_ended;
        match gaps.clone().find(harms) {
            Some(gap) => cannot(&gap.note),
            None if is_of_run && info.total("peak_rss").is_none() => cannot(
                "the profile has the RSS of when it was saved, and not the peak's; save it with \
                 `jeheap run -o`",
            ),
            None => (Verdict::Within, None),
        }
    }
}
