//! Two profiles' owners, side by side.

use std::collections::BTreeMap;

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
    /// The call that grew the most. The baseline has lines only where they mean the same as now.
    /// Elsewhere a via is compared as a whole, and gets a line if it now has just one.
    pub fn call(&self) -> Call {
        let is_vague = |via: &Option<String>| {
            (self.baseline_calls.iter()).any(|(old, _)| old.via == *via && old.line.is_none())
        };
        let mut growth = Vec::<(Call, f64)>::new();
        let before = self.baseline_calls.iter().map(|(call, it)| (call, -it));
        for (call, amount) in self.calls.iter().map(|it| (&it.0, it.1)).chain(before) {
            let is_it = |it: &Call| it == call || it.via == call.via && is_vague(&call.via);
            match growth.iter_mut().find(|it| is_it(&it.0)) {
                Some((known, sum)) => {
                    known.line = known.line.filter(|_| amount <= 0.0 || known == call);
                    *sum += amount;
                }
                None => growth.push((call.clone(), amount)),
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

/// One entry for each owner and combination of `labels`. The two profiles must have been aligned.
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
            let name = row.keys.pop().flatten().unwrap_or("-".to_owned());
            let owner = owners
                .entry((row.keys.clone(), name.clone(), row.scope))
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

/// Whether `wanted` is the owner's name, or its end, with or without arguments. A function has its
/// closures.
pub fn is_named(name: &str, wanted: &str) -> bool {
    name.match_indices(wanted).any(|(at, _)| {
        let (before, after) = (&name[..at], &name[at + wanted.len()..]);
        (before.is_empty() || before.ends_with("::") || before.ends_with('.'))
            && (after.is_empty()
                || ["(", " (", "<", "::<", "::{"]
                    .iter()
                    .any(|it| after.starts_with(it)))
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
