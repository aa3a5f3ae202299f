//! Two profiles' owners, matched by name, so that they can be of different builds.

use std::collections::BTreeMap;

use jemalloc_profile::internal::owners::has_local_names;
use jemalloc_profile::internal::report::{Path, Table};
use jemalloc_profile::{Column, Estimate, Key, Profile};

/// How many paths to each owner are searched for the call that grew.
const PATHS: usize = 64;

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
#[derive(Clone, Default, PartialEq)]
pub struct Call {
    pub via: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

#[derive(Clone, Default)]
pub struct Owner {
    /// The values for the keys other than `owner`.
    pub labels: Vec<Option<String>>,
    pub name: String,
    pub amounts: Pair,
    /// Each call with its amount.
    calls: Vec<(Call, f64)>,
    baseline_calls: Vec<(Call, f64)>,
}

impl Owner {
    /// The call that grew the most. Lines move between builds, so each of the baseline's calls is
    /// taken to be the one with its via that is now nearest in size.
    pub fn call(&self) -> Call {
        let (mut growth, mut is_matched) = (self.calls.clone(), vec![false; self.calls.len()]);
        for (old, before) in &self.baseline_calls {
            let free = growth.iter_mut().zip(&mut is_matched);
            let free = free.filter(|((call, _), is_matched)| call.via == old.via && !**is_matched);
            let free = free.map(|((_, amount), is_matched)| (amount, is_matched));
            let off = |amount: f64| (amount - before).abs();
            if let Some((amount, is_matched)) =
                free.min_by(|(a, _), (b, _)| off(**a).total_cmp(&off(**b)))
            {
                (*amount, *is_matched) = (*amount - before, true);
            }
        }
        let largest = growth.into_iter().max_by(|(_, a), (_, b)| a.total_cmp(b));
        largest.map(|(call, _)| call).unwrap_or_default()
    }

    fn add_call(&mut self, is_now: bool, path: &Path, amount: f64) {
        let frame = path.frames.first();
        let call = Call {
            via: path.via.as_deref().map(Into::into),
            file: frame.and_then(|frame| frame.file).map(Into::into),
            line: frame.and_then(|frame| frame.line),
        };
        let calls = if is_now {
            &mut self.calls
        } else {
            &mut self.baseline_calls
        };
        match calls.iter_mut().find(|it| it.0 == call) {
            Some(known) => known.1 += amount,
            None => calls.push((call, amount)),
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
    let script = file.filter(|file| has_local_names(file));
    // Closures are numbered as they come in the source.
    let mut name = name.unwrap_or("-");
    while let Some((outer, _)) = name
        .rsplit_once("::{")
        .filter(|it| it.1.ends_with('}') && !it.1.contains('>'))
    {
        name = outer;
    }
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
            *match is_now {
                true => &mut owner.amounts.now,
                false => &mut owner.amounts.baseline,
            } += row.counts[column];
            for path in &paths {
                owner.add_call(is_now, path, path.counts[column].value);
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

/// Memory that has a budget of its own.
#[derive(Default)]
pub struct Subject {
    pub labels: Vec<(String, Option<String>)>,
    pub owner: Option<String>,
    pub amounts: Pair,
    pub owners: Vec<Owner>,
}
