//! The peak of a run, in sentences.

use crate::analyses::why::Explanation;
use crate::analyses::why::peak::AT_THE_PEAK;
use crate::model::Column;
use crate::model::accounts::Part;
use crate::reports::units::{percent, size};

impl Explanation {
    /// The heap's bytes as a share of the peak.
    fn heap_share(&self) -> f64 {
        let peak = self.accounts.peak.unwrap_or_default().rss.max(1);
        self.live.total()[Column::InuseSpace].value / peak as f64
    }

    /// For a run, the answer in one sentence.
    pub(super) fn peak_headline(&self) -> Option<String> {
        let (peak, nearness) = (size(self.accounts.peak?.rss), self.nearness()?);
        if self.is_uncounted() {
            let owner = self
                .first_owner(Part::Live)
                .filter(|_| self.heap_share() >= 0.5);
            let heap = owner.map(|(owner, its)| {
                format!("; when the heap was largest, {owner} had asked for {its}")
            });
            return Some(format!("RSS peaked at {peak}{}.", heap.unwrap_or_default()));
        }
        let when = match nearness >= AT_THE_PEAK {
            true => format!("At the peak of {peak}"),
            false => format!("At {} of the peak of {peak}", percent(nearness, 1.0)),
        };
        Some(format!("{when}: {}.", self.verdict_clause().text))
    }

    /// For a run, the line above its parts.
    pub(super) fn peak_heading(&self) -> Option<String> {
        let peak = size(self.accounts.peak?.rss);
        let counted = self.accounts.rss.map(size);
        Some(match counted {
            Some(counted) if counted == peak => format!("Peak RSS {peak}"),
            Some(counted) => format!("Peak RSS {peak}, counted at {counted}"),
            None => format!(
                "Peak RSS {peak}. Its parts were not counted: it passed before a survey could be \
                 made, or was in a process that is not profiled."
            ),
        })
    }

    /// What to do about a peak whose parts were not counted.
    pub(super) fn about_uncounted(&self) -> String {
        match self.heap_share() {
            1.05.. => {
                "The heap's owners are ranked by what they asked for, which is more than was \
                ever resident. A peak that lasts longer shows who touched what."
                    .into()
            }
            0.5.. => self.about_owners(),
            _ => "Most of the peak is not in these samples. One that lasts longer, in a process \
                that is profiled, is counted part by part."
                .into(),
        }
    }
}
