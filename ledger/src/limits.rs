//! The caps: what each is called, how it shows in a profile, and what to do about it.
//!
//! `docs/limits.md` has their sizes. A *placeholder* is the frame or label value that stands for
//! whatever a cap has left out.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use jemalloc_profile::internal::report::printable;
use jemalloc_profile::{Gap, GapKind, Info};

/// The placeholder for a label's value.
pub const TOO_MANY_VALUES: &str = "[too many distinct values]";
/// The placeholder for a label's key. It is the value of the label `overflow`.
pub const TOO_MANY_LABELS: &str = "[too many distinct labels]";
/// The placeholder for a named frame, or for the end of its name.
pub const TOO_MANY_FRAMES: &str = "[too many distinct frames]";
/// The placeholder for the stacks that have no totals of their own.
pub const OTHER_STACKS: &str = "[other stacks]";
/// The placeholder for a frame in a library that could not be recorded.
pub const UNKNOWN_LIBRARY: &str = "[unknown library]";

/// A cap that has been reached. Its `Display` says what was lost, and names the fix.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limit {
    /// Which cap, such as `label_values`.
    pub name: &'static str,
    /// What has reached it, if that is known: a label's key, or the first words of some frames.
    pub cause: String,
    /// How often, since the process started.
    pub count: u64,
}

/// The caps that are counted here. A sampler counts the others, and leaves their placeholders.
#[derive(Clone, Copy, PartialEq)]
#[expect(missing_docs, reason = "the table below describes each")]
pub enum Cap {
    Dumps,
    Events,
    ChurnStacks,
    ChurnSamples,
    Requests,
    AgentEvents,
    AgentFrees,
    AgentGenerations,
    AgentPerfMap,
}

/// How a cap is known to have been reached.
#[derive(PartialEq)]
enum Sign {
    /// A frame's name ends so. What comes before is the cause.
    Frame(&'static str),
    /// A label has this value. Its key is the cause.
    Value(&'static str),
    Count(Cap),
}

struct Row {
    name: &'static str,
    sign: Sign,
    /// If it has no `{cause}`, the row is for when there is none.
    advice: &'static str,
}

const fn row(name: &'static str, sign: Sign, advice: &'static str) -> Row {
    Row { name, sign, advice }
}

#[rustfmt::skip]
const TABLE: &[Row] = &[
    row("label_values", Sign::Value(TOO_MANY_VALUES),
        "the label `{cause}` has too many distinct values, so new ones show as `[too many distinct \
         values]`; give it few, such as tenants and not requests"),
    row("label_values", Sign::Value(TOO_MANY_LABELS),
        "labels have too many distinct keys, so new ones show as `overflow=[too many distinct \
         labels]`; keep ids out of keys"),
    row("frame_names", Sign::Frame(TOO_MANY_FRAMES),
        "too many distinct frames begin with `{cause}`, so new ones show as `{cause}[too many \
         distinct frames]`; keep ids out of their names"),
    row("frame_names", Sign::Frame(TOO_MANY_FRAMES),
        "there are too many distinct frames, so new ones show as `[too many distinct frames]`; name \
         routes or jobs, not requests"),
    row("context_depth", Sign::Frame("[more named frames]"),
        "over 128 frames and labels were in force at once, so some show as `[more named frames]`; \
         nest fewer"),
    row("stack_totals", Sign::Frame(OTHER_STACKS),
        "there are too many stacks, so what the light ones allocate is summed as `[other stacks]`; a \
         heavy one is still named"),
    row("libraries", Sign::Frame(UNKNOWN_LIBRARY),
        "a library was loaded at too many addresses, so it now shows as `[unknown library]`; keep it \
         loaded"),
    row("dumps", Sign::Count(Cap::Dumps),
        "automatic dumps came faster than they were made or used, and some were dropped; ask for \
         fewer, or raise `queue_bytes`"),
    row("events", Sign::Count(Cap::Events),
        "a queue was full and events were dropped, so allocations are missing and some freed objects \
         count as live; read it more often, or sample less often"),
    row("churn_stacks", Sign::Count(Cap::ChurnStacks),
        "a churn window met too many stacks, and summed the light ones as `[other stacks]`; use a \
         shorter one"),
    row("churn_samples", Sign::Count(Cap::ChurnSamples),
        "a churn window had too many live samples, so later ones count as live even if they were \
         freed; sample less often"),
    row("requests", Sign::Count(Cap::Requests), "requests were refused with 503; send fewer at once"),
    row("agent_events", Sign::Count(Cap::AgentEvents),
        "events were lost, so each figure is a lower bound; they came while too many objects were \
         waiting to be read (sample less often), or from a child that was not made by fork()"),
    row("agent_frees", Sign::Count(Cap::AgentFrees),
        "frees were lost, and all objects that they may have meant are left out, so live memory and \
         the peak are lower bounds; sample less often"),
    row("agent_generations", Sign::Count(Cap::AgentGenerations),
        "a process came of more than 64 forks in a row, and what it inherited is missing; start it \
         afresh"),
    row("agent_perf_map", Sign::Count(Cap::AgentPerfMap),
        "a JIT had over a million pieces of code at once, and later ones have no names"),
];

/// By [`Cap`], of which there are fewer than rows.
static COUNTS: [AtomicU64; TABLE.len()] = [const { AtomicU64::new(0) }; TABLE.len()];

impl Row {
    fn has_cause(&self) -> bool {
        self.advice.contains("{cause}")
    }
}

impl Cap {
    /// Counts that the cap was reached. It may be called inside the allocator.
    pub fn count(self, times: u64) {
        COUNTS[self as usize].fetch_add(times, Ordering::Relaxed);
    }

    /// The cap as reached `count` times, unless that is 0.
    pub fn times(self, count: u64) -> Option<Limit> {
        let row = TABLE.iter().find(|row| row.sign == Sign::Count(self))?;
        (count > 0).then(|| limit(row.name, "", count))
    }

    /// Says in a profile that the cap was reached `count` times, unless that is 0. One that loses
    /// memory, and not only its names or its frees, is a gap.
    pub fn tell(self, count: u64, info: &mut Info) {
        let Some(note) = self.times(count).map(|limit| limit.to_string()) else {
            return;
        };
        match self {
            Self::Events | Self::AgentEvents | Self::AgentFrees | Self::AgentGenerations => {
                info.add_gap(Gap::new(GapKind::Lost, note));
            }
            _ => info.notes.push(note),
        }
    }

    /// The cap with its count in this process, if it has been reached.
    pub fn reached(self) -> Option<Limit> {
        self.times(COUNTS[self as usize].load(Ordering::Relaxed))
    }
}

/// Makes a [`Limit`], whose own interface is public and has no constructor.
pub fn limit(name: &'static str, cause: &str, count: u64) -> Limit {
    let cause = cause.to_owned();
    Limit { name, cause, count }
}

/// The caps that a sampler has counted, and those counted here: sorted, and each with each cause once.
pub fn reached(of_sampler: impl Iterator<Item = Limit>) -> Vec<Limit> {
    let counted = TABLE.iter().filter_map(|row| match row.sign {
        Sign::Count(cap) => cap.reached(),
        _ => None,
    });
    let mut limits: Vec<_> = (of_sampler.filter(|limit| limit.count > 0).chain(counted)).collect();
    limits.sort_by(|a, b| (a.name, &a.cause).cmp(&(b.name, &b.cause)));
    limits.dedup_by(|next, kept| {
        let is_same = (next.name, &next.cause) == (kept.name, &kept.cause);
        kept.count += u64::from(is_same) * next.count;
        is_same
    });
    limits
}

/// The cap that a frame or a label is the placeholder of, if any, with a count of 0. `value` is a
/// label's.
pub fn of_placeholder(text: &str, value: Option<&str>) -> Option<Limit> {
    TABLE.iter().find_map(|row| {
        let cause = match (&row.sign, value) {
            (Sign::Frame(end), None) => text.strip_suffix(end)?,
            (Sign::Value(it), Some(value)) if *it == value && row.has_cause() => text,
            (Sign::Value(it), Some(value)) if *it == value => "",
            _ => return None,
        };
        (row.has_cause() || cause.is_empty()).then(|| limit(row.name, cause, 0))
    })
}

impl Limit {
    pub(crate) fn advice(&self) -> String {
        let rows = TABLE.iter().filter(|row| row.name == self.name);
        match rows.min_by_key(|row| row.has_cause() == self.cause.is_empty()) {
            Some(row) => row.advice.replace("{cause}", &printable(&self.cause)),
            None => format!("the cap `{}` was reached", self.name),
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (count: {})", self.advice(), self.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_placeholder_gets_the_advice_that_names_it() {
        for (text, value, expected) in [
            ("user", Some(TOO_MANY_VALUES), "the label `user` has"),
            ("overflow", Some(TOO_MANY_LABELS), "too many distinct keys"),
            ("GET /[too many distinct frames]", None, "with `GET /`"),
            (TOO_MANY_FRAMES, None, "there are too many distinct frames"),
            (OTHER_STACKS, None, "summed as `[other stacks]`"),
        ] {
            let advice = of_placeholder(text, value).unwrap().advice();
            assert!(advice.contains(expected), "{advice}");
        }
        assert_eq!(of_placeholder("my [other stacks]", None), None);
        assert_eq!(of_placeholder(OTHER_STACKS, Some("a value")), None);
    }
}
