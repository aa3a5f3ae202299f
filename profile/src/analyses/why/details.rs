//! What `why` needs beyond a heap profile, and how that travels inside one.
//!
//! A node takes a *detailed* profile: its [`Accounts`], and samples that each carry [`Evidence`].
//! Their sum means nothing, so no other tool must see them. They are therefore saved as a profile
//! within a profile, whose outside is the plain live heap.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use crate::model::accounts::{Accounts, Cause};
use crate::model::change::{mark_kept, origin};
use crate::model::timeline::{Timeline, adopt};
use crate::model::{Column, Counts, Details, Estimate, Profile, Result, Site, View};

/// The key of the label that holds a sample's [`Evidence`].
pub const EVIDENCE: &str = "jemalloc_prof.why";

/// Why a process on its own allocator has no fragmentation view, and what to do.
pub const NEEDS_JEMALLOC: &str = "only jemalloc's holes have owners; use `jeheap run --allocator \
                                  jemalloc`, or preload libjemalloc_prof.so";

/// Times are kept in steps of a sixteenth of an octave, which is 4.4%, from this one up.
const SHORTEST_SECONDS: f64 = 0.001;
const STEPS_PER_OCTAVE: f64 = 16.0;

/// A short range of lengths of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Step(u16);

impl Step {
    /// The step that holds `time`.
    pub fn of(time: Duration) -> Self {
        Self(((time.as_secs_f64() / SHORTEST_SECONDS).log2() * STEPS_PER_OCTAVE) as u16)
    }

    /// The step's times, in seconds.
    pub(crate) fn range(self) -> Range<f64> {
        let edge = |at: f64| SHORTEST_SECONDS * (at / STEPS_PER_OCTAVE).exp2();
        edge(self.0.into())..edge(f64::from(self.0) + 1.0)
    }
}

/// What a sample of a detailed profile stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Evidence {
    /// Live objects of this age.
    Age(Step),
    /// The holes that the stack's objects pin, in `inuse_space`.
    Holes,
    /// The part of the stack's large objects that is not resident, in `inuse_space`. Its variance is
    /// what that part adds to theirs.
    Untouched,
    /// Some of the longest lives of the stack's freed samples, counted in `alloc_objects`.
    Freed(Step),
    /// What is resident of mappings of this age, in `inuse_space`. A label tells their use.
    Mapped(Step),
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Age(step) => write!(f, "age:{}", step.0),
            Self::Mapped(step) => write!(f, "mapped:{}", step.0),
            Self::Holes => f.write_str("holes"),
            Self::Untouched => f.write_str("untouched"),
            Self::Freed(step) => write!(f, "freed:{}", step.0),
        }
    }
}

impl Evidence {
    /// `None` for a kind that a later release has added.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        // No process is a thousand years old.
        let step = |text: &str| text.parse().ok().filter(|&at| at < 720).map(Step);
        match text.split_once(':') {
            Some(("age", at)) => step(at).map(Self::Age),
            Some(("mapped", at)) => step(at).map(Self::Mapped),
            Some(("freed", at)) => step(at).map(Self::Freed),
            _ if text == "untouched" => Some(Self::Untouched),
            _ => (text == "holes").then_some(Self::Holes),
        }
    }

    /// The evidence in a set of labels.
    pub(crate) fn among(labels: &[(String, String)]) -> Option<Self> {
        Self::parse(&labels.iter().find(|(key, _)| key == EVIDENCE)?.1)
    }

    /// The counts of one life whose evidence is [`Freed`](Self::Freed).
    pub fn one_life() -> Counts {
        Counts::alloc(Estimate::exact(1.0), Estimate::default(), 1)
    }
}

/// Makes a profile whose samples have evidence a detailed one.
pub fn set_accounts(profile: &mut Profile, accounts: Accounts) {
    let value = Evidence::Holes.to_string();
    let holes = profile
        .samples()
        .filter(|it| it.label(EVIDENCE) == Some(&value));
    let blamed: f64 = holes.map(|it| it.counts()[Column::InuseSpace].value).sum();
    let rest = accounts.of(Cause::Holes) as f64 + accounts.of(Cause::Padding) as f64 - blamed;
    if rest >= 1.0 {
        let frame = profile.placeholder("[unattributed]");
        let site = Site {
            stack: profile.stacks.intern(&[frame]),
            labels: profile.intern_labels(vec![(EVIDENCE.to_owned(), value)]),
            thread: None,
        };
        let counts = Counts::inuse(Estimate::default(), Estimate::exact(rest), 0);
        *profile.counts_at(site) += counts;
    }
    profile.info.accounts = Some(accounts);
}

/// A detailed profile's accounts.
pub fn accounts(profile: &mut Profile) -> Option<&mut Accounts> {
    profile.info.accounts.as_mut()
}

/// Makes a heap profile a detailed one, which is saved with its present samples on the outside.
pub fn attach(profile: &mut Profile, detailed: &Profile) -> Result<()> {
    let mut info = profile.info.clone();
    profile.merge(detailed)?;
    (info.accounts, info.notes) = (detailed.info.accounts.clone(), profile.info.notes.clone());
    profile.info = info;
    adopt(profile, detailed);
    Ok(())
}

/// Gives a profile that `why` has saved markers for the samples that are surely older than `earlier`.
pub fn mark_by_ages(profile: &mut Profile, earlier: &Profile) {
    let ([only], Some(now), Some(then)) = (&profile.details[..], origin(profile), origin(earlier))
    else {
        return;
    };
    let seconds = Duration::from_nanos(now.time.saturating_sub(then.time)).as_secs_f64();
    let kept = only.profile.with_evidence(
        |evidence| matches!(evidence, Some(Evidence::Age(age)) if age.range().start > seconds),
    );
    if now.id == then.id && now.time > then.time && only.profile.info.accounts.is_some() {
        mark_kept(profile, &kept, then.time);
    }
}

/// The fragmentation view of a detailed profile.
pub fn holes(detailed: &Profile) -> Profile {
    let mut holes = detailed.with_evidence(|evidence| evidence == Some(Evidence::Holes));
    holes.info.view = View::Fragmentation;
    if (detailed.info.accounts.as_ref()).is_some_and(|accounts| accounts.native.is_some()) {
        let note = format!("processes on their own allocator are left out: {NEEDS_JEMALLOC}");
        (holes.info).add_gap(crate::Gap::new(crate::GapKind::Unsampled, note));
    }
    holes
}

/// The resident bytes of a detailed profile's live objects, if that is much less than was asked for.
pub(super) fn resident(detailed: &Profile, live: &Profile) -> Option<Profile> {
    const LEAST_BYTES: f64 = 4.0 * 1_048_576.0;
    const LEAST_SHARE: f64 = 0.1;
    let is_untouched = |labels: &[_]| Evidence::among(labels) == Some(Evidence::Untouched);
    detailed.labels.iter().find(|it| is_untouched(it))?;
    let untouched = detailed.with_evidence(|evidence| evidence == Some(Evidence::Untouched));
    let bytes = |profile: &Profile| profile.total()[Column::InuseSpace].value;
    if bytes(&untouched) < LEAST_BYTES.max(LEAST_SHARE * bytes(live)) {
        return None;
    }
    let mut resident = live.clone();
    resident.import(&untouched, |sum, counts| {
        let (all, less) = (sum[Column::InuseSpace], counts[Column::InuseSpace]);
        let (value, variance) = (all.value - less.value, all.variance - less.variance);
        sum[Column::InuseSpace] = Estimate::new(value.max(0.0), variance.max(0.0));
    });
    Some(resident)
}

/// The detailed profiles that `profile` holds.
pub fn details(profile: &mut Profile) -> &mut Vec<Details> {
    &mut profile.details
}

impl Profile {
    /// The samples of a detailed profile whose evidence is `wanted`, without that label.
    pub(super) fn with_evidence(&self, wanted: impl Fn(Option<Evidence>) -> bool) -> Self {
        let mut plain = self.clone();
        plain.info.accounts = None;
        plain.retain_by_labels(|labels| wanted(Evidence::among(labels)));
        plain.set_label(EVIDENCE, "");
        plain.timeline = Timeline::default();
        plain
    }

    /// Turns a detailed profile into the live heap, which holds it.
    pub(crate) fn pack_details(&mut self) {
        let has_outside = self
            .samples()
            .any(|sample| sample.label(EVIDENCE).is_none());
        let timeline = std::mem::take(&mut self.timeline);
        let mut plain = self.with_evidence(|evidence| match evidence {
            None => has_outside,
            Some(evidence) => !has_outside && matches!(evidence, Evidence::Age(_)),
        });
        self.retain(|sample| sample.label(EVIDENCE).is_some());
        self.timeline = timeline;
        let reason = "this profile has live memory only; take the allocs view";
        (plain.info).mark_unrecorded(&Column::CUMULATIVE, reason);
        let profile = std::mem::replace(self, plain);
        let node = String::new();
        self.details.push(Details { node, profile });
    }
}
