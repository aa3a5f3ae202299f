//! The answer for a whole run, which is about the peak of its RSS.
//!
//! A run's profile holds a detailed one from near that peak. The outer one keeps its own view, and
//! has the timeline.

use super::details::Evidence;
use super::{Explanation, growing};
use crate::model::accounts::{Accounts, Part, Peak};
use crate::model::timeline::{Timeline, adopt};
use crate::model::{Column, Info, Profile, View};

/// A survey is of the peak if it found this share of it, and says nothing of it below the second.
pub(crate) const AT_THE_PEAK: f64 = 0.95;
const FAR_FROM_THE_PEAK: f64 = 0.5;

/// The detailed profile from near the peak, if this is a run's profile that has one.
pub fn at_peak(profile: &mut Profile) -> Option<&mut Profile> {
    profile.at_peak.as_deref_mut()
}

/// Gives a run's profile its peak, and the `survey` from near that, which may be empty. Neither has
/// names yet. They go through `name` as one, since reading symbols can take seconds.
pub fn name_with_peak<E>(
    mut run: Profile,
    peak: Peak,
    survey: Profile,
    name: impl FnOnce(Profile) -> Result<Profile, E>,
) -> Result<Profile, E> {
    let totals = [
        ("peak_rss", Some(peak.rss)),
        ("peak_anonymous", peak.anonymous),
    ];
    let totals = (totals.into_iter()).filter_map(|(name, bytes)| Some((name.to_owned(), bytes?)));
    run.info.totals.extend(totals);
    run.import(&survey, |sum, counts| *sum += counts);
    let mut run = name(run)?;

    let timeline = std::mem::take(&mut run.timeline);
    let mut inner = run.clone();
    inner.retain_by_labels(|labels| Evidence::among(labels).is_some());
    inner.info = survey.info;
    inner.info.accounts.get_or_insert_default().peak = Some(peak);
    run.retain_by_labels(|labels| Evidence::among(labels).is_none());
    (run.timeline, run.at_peak) = (timeline, Some(Box::new(inner)));
    Ok(run)
}

fn live_bytes(profile: &Profile) -> f64 {
    profile.total()[Column::InuseSpace].value
}

impl Explanation {
    /// `None` unless `run` has a peak.
    pub(super) fn of_run(node: &str, run: &Profile) -> Option<Self> {
        let survey = run.at_peak.as_deref()?;
        let found = survey.info.accounts.as_ref()?;
        let peak = found.peak?;
        let is_near =
            (found.rss).is_some_and(|rss| rss as f64 >= FAR_FROM_THE_PEAK * peak.rss as f64);
        let mut this = if is_near {
            Self::counted(node, survey, found.clone())
        } else {
            let mut accounts = Accounts::default();
            accounts.mark_unmeasured(&Part::ALL);
            (accounts.peak, accounts.attached) = (Some(peak), found.attached);
            // The heap's own peak is the best that there is.
            let mut heap = run.clone();
            heap.retain(|_| run.info.view == View::Peak);
            Self::plain(node, heap, accounts, Vec::new())
        };
        // How full the cgroup was then says nothing of the time that is left.
        this.accounts.used = None;
        this.notes.retain(|note| !run.info.notes.contains(note));
        this.notes.splice(..0, run.info.notes.iter().cloned());
        this.growth = (!run.timeline.is_empty())
            .then(|| growing::find(run))
            .flatten();
        // What still grew at the end was at its peak then.
        if this.nearness() >= Some(AT_THE_PEAK) {
            this.name_mapped_growth(survey);
        }
        for profile in [&mut this.live].into_iter().chain(&mut this.resident) {
            profile.timeline = Timeline::default();
            adopt(profile, run);
            profile.info = Info {
                default_column: Column::InuseSpace,
                peak_time: None,
                ..run.info.clone()
            };
        }
        Some(this)
    }

    /// For a run: what the parts came to, as a share of its peak. It is 0 if they were not counted.
    pub(crate) fn nearness(&self) -> Option<f64> {
        Some(self.accounts.rss.unwrap_or(0) as f64 / self.accounts.peak?.rss.max(1) as f64)
    }

    /// Whether this is about a peak whose parts were not counted.
    pub(crate) fn is_uncounted(&self) -> bool {
        self.nearness() == Some(0.0)
    }

    /// Whether the owners at the peak of RSS are to be shown in place of `table`, the heap's own
    /// peak. They are where that would rank owners by memory that they did not have.
    pub fn outranks(&self, table: &Profile) -> bool {
        let (Some(peak), Some(owners)) = (self.accounts.peak, self.blame(Part::Live)) else {
            return false;
        };
        let (asked, resident) = (live_bytes(table), live_bytes(owners));
        let missing = asked - live_bytes(&self.live);
        let has_all = self.resident.is_some() && missing <= 0.25 * peak.rss as f64;
        let is_most = self.nearness() >= Some(AT_THE_PEAK) && 2.0 * resident > peak.rss as f64;
        (table.info.view, table.info.default_column) == (View::Peak, Column::InuseSpace)
            && !self.is_uncounted()
            && (has_all || is_most && asked > 1.25 * peak.rss as f64)
    }
}
