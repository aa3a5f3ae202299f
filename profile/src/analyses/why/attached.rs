//! Checks the samples of an attached process against what the process has really gained.
//!
//! Objects from before the attach have no samples, so their frees are not seen. A cache that turns
//! over then looks like a leak, and a buffer that is resized looks new.

use super::growing::{Growing, Growth};
use crate::model::accounts::Accounts;
use crate::model::{Column, Profile};

/// The profiler's own memory, and the noise of an idle process, stay under this.
const NOISE: f64 = 6.0 * 1_048_576.0;
/// Growth cannot be ruled out in less time.
const SHORTEST_SECONDS: f64 = 10.0;

/// What the process's own size says of its samples. Sizes are in bytes, since attaching.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Course {
    /// Far more is sampled than the process has gained.
    Replaces { gained: u64 },
    /// The process has gained far more than is sampled.
    Unseen { gained: u64, sampled: u64 },
    /// The process has grown, and no owner steadily.
    Unsteady { gained: u64 },
    /// Nothing has been seen to grow, and it is too early to say that nothing does.
    TooEarly,
    /// What grows cannot be checked, since the process has forked or its size was not known.
    Unchecked,
}

/// Takes out of `growth` what the process's size does not bear out, and says why. `None` if the
/// samples can stand as they are.
pub(super) fn check(
    accounts: &Accounts,
    live: &Profile,
    growth: &mut Option<Growth>,
) -> Option<Course> {
    let owners = growth.as_ref().map_or(&[][..], |growth| &growth.owners);
    let grown: f64 = owners.iter().map(Growing::grown).sum();
    let before = accounts.before.filter(|_| accounts.members.len() <= 1);
    let Some(before) = before else {
        growth.take_if(|it| it.owners.is_empty() && it.outside.is_none());
        return Some(Course::Unchecked);
    };
    let now = accounts.size();
    let in_objects = now.objects.zip(before.objects);
    let in_objects = in_objects.map_or(0, |(now, then)| now.saturating_sub(then));
    let gained = in_objects.max(now.anonymous.saturating_sub(before.anonymous));
    let sum = live.total()[Column::InuseSpace];
    let (doubt, most) = (3.0 * sum.standard_error(), 2.0 * gained as f64);
    let span = (live.info.time.zip(live.info.sampling_since))
        .and_then(|(now, since)| now.duration_since(since).ok());

    let course = if sum.value - doubt > most + NOISE || grown > most + NOISE {
        Course::Replaces { gained }
    } else if gained as f64 > 2.0 * (sum.value + doubt) + NOISE {
        let sampled = sum.value as u64;
        Course::Unseen { gained, sampled }
    } else if !owners.is_empty() {
        return None;
    } else if gained as f64 > NOISE {
        Course::Unsteady { gained }
    } else if span.is_none_or(|span| span.as_secs_f64() < SHORTEST_SECONDS) {
        Course::TooEarly
    } else {
        return None;
    };
    if let Some(growth) = growth {
        growth.owners.retain(|_| grown <= most + NOISE);
        growth.undecided.clear();
    }
    growth.take_if(|it| it.owners.is_empty() && it.outside.is_none());
    Some(course)
}
