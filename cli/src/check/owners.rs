//! Two profiles' owners, matched by name, so that they can be of different builds.

use std::collections::BTreeMap;

use jemalloc_profile::pipeline::{Path, Table};
use jemalloc_profile::{Column, Estimate, Key, Profile};

/// How many paths to each owner are searched for the call that grew.
const PATHS: usize = 64;
/// A script's functions are named only within their file.
const SCRIPTS: [&str; 5] = [".py", ".js", ".mjs", ".cjs", ".ts"];

/// An estimate now, and in the baseline.
#[derive(Clone, Copy, Default)]
pub struct Pair {
    pub now: Estimate,
    pub baseline: Estimate,
}

impl Pair {
    pub fn change(self) -> Estimate {
        self.now - self.baseline
    }
}

/// What an owner called, and where.
#[derive(Clone, Default)]
pub struct Call {
    pub via: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

#[derive(Clone, Default)]
pub struct Owner {
    /// Its values for the keys other than `owner`.
    pub labels: Vec<Option<String>>,
    pub name: String,
    pub amounts: Pair,
    /// Each with its growth. Lines move between builds, so calls are matched by their via.
    calls: Vec<(Call, f64)>,
}

impl Owner {
    /// The call that grew the most.
    pub fn call(&self) -> Call {
        let largest = self.calls.iter().max_by(|a, b| a.1.total_cmp(&b.1));
        largest.map(|call| call.0.clone()).unwrap_or_default()
    }

    fn add_call(&mut self, path: &Path, growth: f64) {
        let via = path.via.as_deref();
        match self.calls.iter_mut().find(|it| it.0.via.as_deref() == via) {
            Some(known) => known.1 += growth,
            None => {
                let frame = path.frames.first();
                let file = frame.and_then(|frame| frame.file).map(Into::into);
                let (via, line) = (via.map(Into::into), frame.and_then(|frame| frame.line));
                self.calls.push((Call { via, file, line }, growth));
            }
        }
    }
}

/// The name that an owner has in every build, and for a script the name of its file.
fn identity(name: Option<&str>, paths: &[Path]) -> (String, String) {
    let frame = paths.first().and_then(|path| path.frames.first());
    if let Some(frame) = frame.filter(|frame| frame.function.is_none()) {
        let file = frame.mapping.map(|mapping| mapping.file_name());
        return (
            format!("[unnamed code in {}]", file.unwrap_or("no file".into())),
            String::new(),
        );
    }
    let file = frame.and_then(|frame| frame.file?.rsplit('/').next());
    let script = file.filter(|file| SCRIPTS.iter().any(|end| file.ends_with(end)));
    // Closures are numbered as they come in the source.
    let name = name.unwrap_or("-");
    let name = name.split("::{").next().unwrap_or(name);
    (name.to_owned(), script.unwrap_or_default().to_owned())
}

/// One entry for each owner and combination of `labels`.
pub fn matched(
    now: &Profile,
    baseline: Option<&Profile>,
    column: Column,
    labels: &[Key],
) -> Vec<Owner> {
    let mut owners = BTreeMap::<_, Owner>::new();
    for (profile, is_now) in [(now, true)]
        .into_iter()
        .chain(baseline.map(|it| (it, false)))
    {
        let keys = [labels, &[Key::Owner]].concat();
        for (mut row, paths) in Table::new(profile, column, keys, 0, PATHS).rows {
            let (name, script) = identity(row.keys.pop().flatten().as_deref(), &paths);
            let owner = owners
                .entry((row.keys.clone(), name.clone(), script))
                .or_default();
            (owner.labels, owner.name) = (row.keys, name);
            let (amount, sign) = match is_now {
                true => (&mut owner.amounts.now, 1.0),
                false => (&mut owner.amounts.baseline, -1.0),
            };
            *amount += row.counts[column];
            for path in &paths {
                owner.add_call(path, sign * path.counts[column].value);
            }
        }
    }
    owners.into_values().collect()
}

/// Whether `wanted` is the owner's name, or its end, with or without arguments.
pub fn is_named(name: &str, wanted: &str) -> bool {
    name.match_indices(wanted).any(|(at, _)| {
        let (before, after) = (&name[..at], &name[at + wanted.len()..]);
        (before.is_empty() || before.ends_with("::") || before.ends_with('.'))
            && (after.is_empty() || ["(", "<", "::<"].iter().any(|it| after.starts_with(it)))
    })
}
