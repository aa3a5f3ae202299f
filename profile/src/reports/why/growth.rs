//! What grows, in sentences.

use super::advice::ABOUT_COPIES;
use super::mapped::in_words;
use crate::analyses::why::Explanation;
use crate::analyses::why::growing::{Blind, Growth, Undecided};
use crate::analyses::why::outside::Outside;
use crate::model::accounts::{Cause, Part};
use crate::reports::units::{rate, size, time};

/// Growth leads the answer once it has added this much of RSS.
const NOTABLE_GROWTH: f64 = 0.03;
/// How many are named, of the owners that may be growing.
const UNDECIDED: usize = 3;

/// What an answer about growth is about.
pub(super) enum Topic<'a> {
    Owner(&'a str),
    Rss(&'a Outside),
    /// What has risen of late, and may not go on.
    Sudden(&'a Undecided),
}

impl Outside {
    /// Where it is, to follow "RSS grows".
    pub(super) fn place(&self) -> String {
        let names: Vec<_> = self.parts.iter().map(|part| format!("`{part}`")).collect();
        match (&self.mapper, &self.parts[..]) {
            (Some(owner), [Part::Stacks]) => {
                return format!("in the stacks of threads that {owner} starts");
            }
            (Some(owner), _) if owner.starts_with('[') => return format!("in {}", in_words(owner)),
            (Some(owner), _) => return format!("in what {owner} maps"),
            (None, _) => {}
        }
        match self.parts[..] {
            _ if self.is_in_heap => "in the heap, with no one owner to name".to_owned(),
            [] => "outside the sampled heap".to_owned(),
            [Part::Live] => {
                "in objects that were allocated earlier, and are only now filled or copied".into()
            }
            _ => format!("outside the live objects, in {}", names.join(" or ")),
        }
    }
}

impl Undecided {
    fn clause(&self) -> String {
        let (name, doubt) = (self.owner.as_deref().unwrap_or("RSS"), self.doubt);
        let (bytes, seconds) = (size(doubt.bytes as u64), time(doubt.seconds));
        let offset = if doubt.is_offset {
            ", while others have shrunk by about as much"
        } else {
            ""
        };
        format!("{name} has risen by {bytes} within the last {seconds}{offset}")
    }
}

impl Growth {
    /// Whether anything is known to grow.
    pub(super) fn has_any(&self) -> bool {
        !self.owners.is_empty() || self.outside.is_some()
    }

    /// Whether it is known that nothing grows.
    #[cfg(feature = "json")]
    pub(super) fn is_steady(&self) -> bool {
        !self.has_any() && self.undecided.is_empty() && self.blind.is_none()
    }

    /// How many seconds it will take to tell more.
    pub(super) fn wait(&self) -> Option<f64> {
        match self.blind {
            Some(Blind::Young(seconds)) => Some(seconds.max(1.0)),
            _ => self.undecided.first().map(|it| it.doubt.wait),
        }
    }

    /// What there is to say beside the list of what grows. A run that `has_ended` cannot be asked again.
    pub(super) fn remark(&self, has_ended: bool) -> Option<String> {
        let wait = self.wait().filter(|_| !has_ended);
        let wait = wait.map(|seconds| format!(" Ask again in {}.", time(seconds)));
        let wait = wait.unwrap_or_default();
        if !self.undecided.is_empty() {
            let clauses = self.undecided.iter().take(UNDECIDED).map(Undecided::clause);
            let clauses = clauses.collect::<Vec<_>>().join("; ");
            return Some(format!(
                "It is too early to tell whether this goes on: {clauses}.{wait}"
            ));
        }
        let text = match self.blind {
            Some(Blind::Unseen) => "Nothing is known of the growth of a process that runs unseen.",
            _ if self.has_any() => return None,
            Some(Blind::Young(_)) => {
                return Some(format!("It is too early to tell what grows.{wait}"));
            }
            Some(Blind::NoTimeline) => {
                "No owner's objects pile up steadily. This profile has no timeline, so a vector, a \
                 queue or RSS may still grow."
            }
            Some(Blind::NoRss) => {
                "No owner grows steadily. Whether RSS does is not known: it is noted only while the \
                 process serves, watches or keeps a file."
            }
            None if has_ended => "Nothing was growing steadily at the end.",
            None => "Nothing grows steadily.",
        };
        Some(text.to_owned())
    }
}

impl Explanation {
    /// Whether the profile is of a run that is over.
    pub(super) fn has_ended(&self) -> bool {
        self.live.timeline.axis.has_ended
    }

    pub(super) fn about_growth(&self, topic: Topic) -> String {
        let open = |owner: &str| {
            format!(
                "Open {owner}. `jeheap top --stacks` shows its callers, and `jeheap source` its lines."
            )
        };
        let outside = match topic {
            Topic::Owner(owner) => return open(owner),
            Topic::Sudden(it) => {
                return (it.owner.as_deref())
                    .map_or("Ask again, to see whether it goes on.".into(), open);
            }
            Topic::Rss(outside) => outside,
        };
        match outside.parts.first() {
            _ if outside.is_in_heap => "No one owner stands out. `jeheap diff --seconds 60` shows \
                what each gains in a minute."
                .into(),
            None => "`jeheap why` on the running process says which part of RSS that is.".into(),
            Some(Part::Live) if self.accounts.of(Cause::Copied) as f64 > outside.grown() / 2.0 => {
                ABOUT_COPIES.into()
            }
            Some(Part::Live) => "It ends when those objects are full. Look for owners that have \
                asked for more than is resident."
                .into(),
            Some(&part) if outside.mapper.is_some() => {
                let step = self.mapped_step(part, outside.mapper.as_deref());
                step.unwrap_or_else(|| self.step_for(part))
            }
            // Its largest owner need not be the one that grows.
            Some(&Part::Other) if self.blame(Part::Other).is_some() => {
                "No one mapper stands out. `jeheap diff` of two mapped views shows what each has \
                 gained."
                    .into()
            }
            Some(&part) => self.step_for(part),
        }
    }

    /// The answer in one sentence, if that is about growth. That of a run is about its peak.
    pub(super) fn growth_headline(&self) -> Option<(String, Topic<'_>)> {
        if self.accounts.peak.is_some() {
            return None;
        }
        let least = NOTABLE_GROWTH * self.accounts.total() as f64;
        let left = self.seconds_left().map(time);
        let left = (left.map(|left| format!("; the limit is {left} away"))).unwrap_or_default();
        let first = self.growing().iter().find(|owner| owner.grown() >= least);
        let is_faster = |outside: &&Outside| {
            let rate = outside.bytes_per_second.value;
            outside.grown() >= least && first.is_none_or(|it| it.bytes_per_second.value < rate)
        };
        if let Some(outside) = self.outside().filter(is_faster) {
            let (rate, seconds) = (rate(outside.bytes_per_second).0, time(outside.seconds));
            let place = outside.place();
            let sentence = format!("RSS has grown by {rate} for {seconds}, {place}{left}.");
            return Some((sentence, Topic::Rss(outside)));
        }
        let first = first?;
        // What has just taken more is the news, whether or not it goes on.
        let sudden = self.growth.as_ref().and_then(|it| it.undecided.first());
        let is_news = |it: &&Undecided| {
            it.doubt.bytes > first.grown() && it.doubt.seconds < first.seconds / 2.0
        };
        if let Some(sudden) = sudden.filter(is_news) {
            let sentence = format!("{}, and {} grows steadily.", sudden.clause(), first.owner);
            return Some((sentence, Topic::Sudden(sudden)));
        }
        let labels = (first.labels.iter()).map(|(key, value)| format!("{key}={value}"));
        let under = (!first.labels.is_empty())
            .then(|| format!(", under {}", labels.collect::<Vec<_>>().join(" and ")));
        let sentence = format!(
            "{} has grown by {} for {}{}{left}.",
            first.owner,
            rate(first.bytes_per_second).0,
            time(first.seconds),
            under.unwrap_or_default(),
        );
        Some((sentence, Topic::Owner(&first.owner)))
    }
}
