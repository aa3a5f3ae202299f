//! Reads `--by`.

use jemalloc_profile::internal::report::NODE;
use jemalloc_profile::internal::views::ViewSpec;
use jemalloc_profile::{Key, Profile};

use crate::terminal::warn;

/// The labels that tell sites apart: `node` first, and not those that only split a site's churn.
pub fn default_labels(profile: &Profile) -> Vec<String> {
    let mut keys = profile.label_keys();
    let breakdown = ViewSpec::of(profile.info().view).breakdown;
    keys.retain(|key| !breakdown.contains(&key.as_str()));
    keys.sort_by_key(|key| key != NODE);
    keys
}

/// What a table's rows are grouped by. With no `by`, that is the labels and `default`.
pub fn keys(profile: &Profile, by: &[String], default: Key) -> Vec<Key> {
    if by.is_empty() {
        return default_labels(profile)
            .into_iter()
            .map(Key::Label)
            .chain([default])
            .collect();
    }
    let known = profile.label_keys();
    let mut keys = Vec::new();
    for word in by {
        let wanted = match word.trim() {
            // A label of that name comes first, and `frame:owner` then means the key.
            "owner" if !known.iter().any(|key| key == "owner") => vec![Key::Owner],
            "frame:owner" => vec![Key::Owner],
            "function" => vec![Key::Function],
            "line" => vec![Key::Line],
            "caller" => vec![Key::Caller],
            "thread" if profile.samples().any(|sample| sample.thread().is_some()) => {
                vec![Key::Thread]
            }
            "label" | "labels" => default_labels(profile)
                .into_iter()
                .map(Key::Label)
                .collect(),
            word => {
                let key = word.strip_prefix("label:").unwrap_or(word).to_owned();
                if word == "thread" && !known.contains(&key) {
                    warn(
                        "pprof has no threads; read a text dump, such as /debug/jemalloc/pprof/heap",
                    );
                } else if !known.contains(&key) {
                    warn(format_args!(
                        "no sample has the label {key:?}; the labels are {known:?}"
                    ));
                }
                vec![Key::Label(key)]
            }
        };
        for key in wanted {
            if !keys.contains(&key) {
                keys.push(key);
            }
        }
    }
    keys
}
