//! Tells where a line's number means the same in both profiles, and takes it away elsewhere.

use std::collections::BTreeSet;

use hashbrown::{HashMap, HashSet};

use super::code::Build;
use super::{BASE, NEW, Sides};
use crate::model::profile::{Function, Profile};

/// Functions, by their names and files.
pub(super) type Functions = HashSet<(String, String)>;

/// The functions of the base whose lines may have moved.
#[derive(Default)]
pub(super) struct Stale {
    pub all: Functions,
    /// Those that have lines in the new profile too.
    pub in_both: Functions,
}

/// What is known of one function.
#[derive(Default)]
struct Evidence<'a> {
    build: Build,
    is_in_base: bool,
    has_new_lines: bool,
    /// For a script's: the lines from which it calls each other function.
    calls: HashMap<Option<&'a str>, Sides<BTreeSet<u32>>>,
}

fn key(profile: &Profile, function: u32) -> (&str, &str) {
    let Function { name, file, .. } = &profile.functions[function as usize];
    (name, file)
}

/// The profiles' functions must have been paired. `moved` has the files that were elsewhere before.
pub(super) fn stale(
    sides: Sides<&Profile>,
    builds: &Sides<Vec<Build>>,
    moved: &HashSet<&str>,
    is_one_process: bool,
) -> Stale {
    let mut known = HashMap::<_, Evidence>::new();
    for (side, profile) in sides.into_iter().enumerate() {
        for (location, &build) in profile.locations.iter().zip(&builds[side]) {
            for line in &location.lines {
                let it = known.entry(key(profile, line.function)).or_default();
                it.build = it.build.max(build);
                it.is_in_base |= side == BASE;
                it.has_new_lines |= side == NEW && line.line > 0;
            }
        }
        if is_one_process || !builds[side].contains(&Build::Unknown) {
            continue;
        }
        let mut calls = HashSet::new();
        for record in profile.records.iter() {
            let mut callee = None;
            for &at in profile.stacks.get(record.site.stack) {
                let lines = &profile.locations[at as usize].lines;
                for &line in lines {
                    if builds[side][at as usize] == Build::Unknown {
                        calls.insert((line, callee));
                    }
                    callee = Some(line.function);
                }
            }
        }
        for (line, callee) in calls {
            let it = known.entry(key(profile, line.function)).or_default();
            let callee = callee.map(|callee| key(profile, callee).0);
            it.calls.entry(callee).or_default()[side].insert(line.line);
        }
    }
    let mut stale = Stale::default();
    for ((name, file), it) in known {
        // Nothing tells whether a script was edited, but an edit mostly moves one of its calls.
        let has_stayed = |[base, new]: &Sides<BTreeSet<_>>| base.is_empty() || base == new;
        let is_sure = match it.build {
            Build::Same => true,
            Build::Unknown => !moved.contains(file) && it.calls.values().all(has_stayed),
            Build::Other => false,
        };
        if it.is_in_base && !is_sure {
            let function = (name.to_owned(), file.to_owned());
            (stale.in_both).extend(it.has_new_lines.then(|| function.clone()));
            stale.all.insert(function);
        }
    }
    stale
}

pub(super) fn remove(profile: &mut Profile, of: &Functions) {
    let loses = |it: &Function| of.contains(&(it.name.clone(), it.file.clone()));
    let loses: Vec<_> = profile.functions.iter().map(loses).collect();
    let locations = profile.locations.edit().iter_mut();
    for line in locations.flat_map(|location| &mut location.lines) {
        if loses[line.function as usize] {
            line.line = 0;
        }
    }
}
