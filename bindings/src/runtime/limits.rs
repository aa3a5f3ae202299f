//! The caps that have been reached. `docs/limits.md` lists them all.

use std::ffi::CStr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fmt, slice};

use jemalloc_sys_fork::je_prof_limit_t;

use crate::ffi::ctl;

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

/// Makes one, also outside this crate.
pub fn limit(name: &'static str, cause: &str, count: u64) -> Limit {
    let cause = cause.to_owned();
    Limit { name, cause, count }
}

/// The caps of this crate's own queues and tables.
#[derive(Clone, Copy)]
pub(crate) enum Cap {
    Dumps,
    Events,
    ChurnStacks,
    ChurnSamples,
    #[cfg_attr(not(feature = "http"), expect(dead_code))]
    Requests,
}

static COUNTS: [(&str, AtomicU64); 5] = [
    ("dumps", AtomicU64::new(0)),
    ("events", AtomicU64::new(0)),
    ("churn_stacks", AtomicU64::new(0)),
    ("churn_samples", AtomicU64::new(0)),
    ("requests", AtomicU64::new(0)),
];

impl Cap {
    /// It may be called inside the allocator.
    pub(crate) fn count(self, times: u64) {
        COUNTS[self as usize].1.fetch_add(times, Ordering::Relaxed);
    }
}

/// All caps that this process has reached.
pub fn reached() -> Vec<Limit> {
    // SAFETY: the name takes a size_t and gives a `je_prof_limit_t`, whose texts are not null, and
    // are never changed or freed.
    let of_jemalloc = (0usize..).map_while(|index| unsafe {
        let found: je_prof_limit_t = ctl::try_exchange(c"prof.limit", Some(&index)).ok()?;
        let cause = slice::from_raw_parts(found.cause.cast(), found.cause_len);
        let name = CStr::from_ptr(found.name).to_str().ok()?;
        Some(limit(name, &String::from_utf8_lossy(cause), found.count))
    });
    let own = (COUNTS.iter()).map(|(name, count)| limit(name, "", count.load(Ordering::Relaxed)));
    merged(of_jemalloc.chain(own))
}

/// Sorted, with one entry for each cap and cause that has a count.
pub fn merged(limits: impl Iterator<Item = Limit>) -> Vec<Limit> {
    let mut limits: Vec<_> = limits.filter(|limit| limit.count > 0).collect();
    limits.sort_by(|a, b| (a.name, &a.cause).cmp(&(b.name, &b.cause)));
    limits.dedup_by(|next, kept| {
        let is_same = (next.name, &next.cause) == (kept.name, &kept.cause);
        kept.count += u64::from(is_same) * next.count;
        is_same
    });
    limits
}

/// The cap that a frame or a label is the mark of, if any. `value` is a label's.
pub fn marked_by(text: &str, value: Option<&str>) -> Option<Limit> {
    let (name, cause) = match (text, value) {
        (key, Some("[too many distinct values]")) => ("label_values", key),
        (_, Some("[too many distinct labels]")) => ("label_values", ""),
        (_, Some(_)) => return None,
        ("[more named frames]", _) => ("context_depth", ""),
        ("[other stacks]", _) => ("stack_totals", ""),
        ("[unknown library]", _) => ("libraries", ""),
        _ => (
            "frame_names",
            text.strip_suffix("[too many distinct frames]")?,
        ),
    };
    Some(limit(name, cause, 1))
}

/// Adds the note for a mark that a profile holds. It goes when the last sample with the mark does.
pub fn note_mark(notes: &mut Vec<String>, text: &str, value: Option<&str>) {
    if let Some(note) = marked_by(text, value).map(|limit| limit.advice())
        && !notes.contains(&note)
    {
        notes.push(note);
    }
}

impl Limit {
    fn advice(&self) -> String {
        let cause = jemalloc_profile::internal::report::printable(&self.cause);
        let text = match (self.name, cause.is_empty()) {
            ("label_values", false) => &format!(
                "the label `{cause}` has too many distinct values, so new ones show as `[too many \
                 distinct values]`; give it few, such as tenants and not requests"
            ),
            ("label_values", true) => {
                "labels have too many distinct keys, so new ones show as `overflow=[too many \
                 distinct labels]`; keep ids out of keys"
            }
            ("frame_names", false) => &format!(
                "too many distinct frames begin with `{cause}`, so new ones show as `{cause}[too \
                 many distinct frames]`; keep ids out of their names"
            ),
            ("frame_names", true) => {
                "there are too many distinct frames, so new ones show as `[too many distinct \
                 frames]`; name routes or jobs, not requests"
            }
            ("context_depth", _) => {
                "over 128 frames and labels were in force at once, so some show as `[more named \
                 frames]`; nest fewer"
            }
            ("stack_totals", _) => {
                "there are too many stacks, so what the light ones allocate is summed as `[other \
                 stacks]`; a heavy one is still named"
            }
            ("libraries", _) => {
                "a library was loaded at too many addresses, so it now shows as `[unknown \
                 library]`; keep it loaded"
            }
            ("dumps", _) => {
                "automatic dumps came faster than they were made or used, and some were dropped; \
                 ask for fewer, or raise `queue_bytes`"
            }
            ("events", _) => {
                "a queue of events was full, and some were dropped; read it more often, or sample \
                 less often"
            }
            ("churn_stacks", _) => {
                "a churn window met too many stacks, and summed the light ones as `[other stacks]`; \
                 use a shorter one"
            }
            ("churn_samples", _) => {
                "a churn window had too many live samples, and did not follow later ones to their \
                 frees; sample less often"
            }
            ("requests", _) => "requests were refused with 503; send fewer at once",
            (name, _) => &format!("the cap `{name}` was reached"),
        };
        text.to_owned()
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (count: {})", self.advice(), self.count)
    }
}
