//! Pairs the functions of two profiles, and gives each pair one name.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::{HashMap, HashSet};

use super::code::Build;
use super::files::end;
use super::spelling::{Spelling, without_tier};
use super::{BASE, NEW, Sides};
use crate::model::counts::{Column, Estimate};
use crate::model::profile::{Function, Profile};

/// The extensions of the files that are compiled one by one, each with static functions of its own.
const UNITS: [&str; 5] = [".c", ".cc", ".cpp", ".cxx", ".m"];

/// One entry of a profile's table of functions.
struct Seen {
    side: usize,
    function: u32,
    /// What it is to be called, and its file as the new profile would have that.
    name: String,
    file: String,
    spelling: Spelling,
    /// The mapping of the first location that has it.
    mapping: Option<u32>,
    build: Build,
    /// Of all the samples that pass through it.
    amount: Estimate,
}

fn seen_in(side: usize, profile: &Profile, builds: &[Build], column: Column) -> Vec<Seen> {
    let mut by_location = vec![Estimate::default(); profile.locations.len()];
    for record in profile.records.iter() {
        for &at in profile.stacks.get(record.site.stack) {
            by_location[at as usize] += record.counts[column];
        }
    }
    let mut seen = BTreeMap::new();
    for ((location, &build), amount) in profile.locations.iter().zip(builds).zip(by_location) {
        for line in &location.lines {
            let entry = seen.entry(line.function).or_insert_with(|| {
                let Function { name, file, .. } = &profile.functions[line.function as usize];
                let name = match build {
                    Build::Unknown => without_tier(name, line.line),
                    _ => name,
                };
                Seen {
                    side,
                    function: line.function,
                    name: name.to_owned(),
                    file: file.clone(),
                    spelling: Spelling::of(name, file),
                    mapping: location.mapping,
                    build,
                    amount: Estimate::default(),
                }
            });
            entry.build = entry.build.max(build);
            entry.amount += amount;
        }
    }
    seen.into_values().collect()
}

/// `moved` has the new paths of the base's files.
pub(super) fn align(
    sides: &mut Sides<&mut Profile>,
    builds: &Sides<Vec<Build>>,
    moved: &HashMap<String, String>,
    is_one_process: bool,
) {
    let column = sides[NEW].info.default_column;
    let [mut seen, new] = [BASE, NEW].map(|it| seen_in(it, sides[it], &builds[it], column));
    seen.extend(new);
    for it in &mut seen {
        if let Some(file) = moved.get(&it.file) {
            it.file.clone_from(file);
        }
    }
    name_files_of_namesakes(&mut seen);

    let mut families = HashMap::<_, Vec<_>>::new();
    for it in &mut seen {
        // Scripts' functions are named within their files.
        let is_local = it.build == Build::Unknown || it.spelling.file.is_some();
        let scope = is_local.then(|| it.file.clone());
        let whole = it.spelling.whole().to_owned();
        families.entry((whole, scope)).or_default().push(it);
    }
    for ((whole, _), mut family) in families {
        let is_fixed = |it: &&mut Seen| match it.build {
            Build::Unknown => is_one_process,
            build => build == Build::Same,
        };
        if !family.iter().all(is_fixed) {
            pair_family(&mut family, &whole);
        }
    }
    for (side, profile) in sides.iter_mut().enumerate() {
        rename(profile, seen.iter().filter(|it| it.side == side));
    }
}

/// Where one program has a name in several files, or a name already says its file, each function
/// of that name gets to say it: `grow (cart.c)`.
fn name_files_of_namesakes(seen: &mut [Seen]) {
    let mut namesakes = HashMap::<_, Vec<_>>::new();
    let is_native = |it: &&mut Seen| it.build != Build::Unknown && !it.file.is_empty();
    for it in seen.iter_mut().filter(is_native) {
        (namesakes.entry(it.spelling.key.clone()).or_default()).push(it);
    }
    for (key, mut all) in namesakes {
        let is_static = !key.contains("::") || key.contains("(anonymous namespace)");
        let is_unit = |it: &&&mut Seen| is_static && UNITS.iter().any(|end| it.file.ends_with(end));
        let units = all.iter().filter(is_unit);
        let units: HashSet<_> = units.map(|it| ((it.side, it.mapping), &it.file)).collect();
        let programs: HashSet<_> = units.iter().map(|it| it.0).collect();
        if units.len() == programs.len() && all.iter().all(|it| it.spelling.file.is_none()) {
            continue;
        }
        drop((units, programs));
        let files: BTreeSet<_> = all.iter().map(|it| it.file.clone()).collect();
        let tells_apart = |&parts: &usize| {
            let ends = files.iter().map(|it| end(it, parts).unwrap_or(it));
            ends.collect::<HashSet<_>>().len() == files.len()
        };
        let parts = (1..).find(tells_apart).unwrap_or(1);
        for it in all.iter_mut().filter(|it| it.spelling.file.is_none()) {
            let file = end(&it.file, parts).unwrap_or(&it.file).to_owned();
            it.name = format!("{} ({file})", it.name);
            it.spelling.file = Some(file);
        }
    }
}

/// A family is a function and its pieces, such as the body of an `async fn`.
fn pair_family(family: &mut [&mut Seen], whole: &str) {
    let keys = |side: usize| -> BTreeSet<_> {
        let ours = family.iter().filter(|it| it.side == side);
        ours.map(|it| it.spelling.key.as_str()).collect()
    };
    let (base, new) = (keys(BASE), keys(NEW));
    // A piece that is gone may live on under another's name, and it can take DWARF to see one.
    let is_gone = base.difference(&new).any(|&key| key != whole);
    let was_unseen = base != new && family.iter().any(|it| it.file.is_empty());
    if !base.is_empty() && !new.is_empty() && (is_gone || was_unseen) {
        return make_one(family, whole);
    }
    family.sort_by(|a, b| a.spelling.key.cmp(&b.spelling.key));
    let alike = family.chunk_by_mut(|a, b| a.spelling.key == b.spelling.key);
    alike.for_each(pair_in_order);
}

/// Pairs functions that differ only in their numbers or lines, which keep their order as they move.
fn pair_in_order(alike: &mut [&mut Seen]) {
    let members = |side: usize| {
        let mut members = BTreeMap::<_, Estimate>::new();
        for it in alike.iter().filter(|it| it.side == side) {
            *(members.entry((it.spelling.order.clone(), it.name.clone()))).or_default() +=
                it.amount;
        }
        members
    };
    let (base, new) = (members(BASE), members(NEW));
    if base.is_empty() || new.is_empty() {
        return;
    }
    // A wrong pairing shows as memory that has moved from one to another.
    let changes = base.values().zip(new.values()).map(|(&a, &b)| b - a);
    let mut signs = changes.filter(|it| it.value != 0.0 && !it.is_noise());
    let first = signs.next().map(|it| it.value > 0.0);
    if base.len() != new.len() || signs.any(|it| Some(it.value > 0.0) != first) {
        let key = alike[0].spelling.key.clone();
        return make_one(alike, &key);
    }
    let names: HashMap<_, _> = (base.keys().zip(new.keys()))
        .map(|(old, new)| (&old.1, &new.1))
        .collect();
    for it in alike.iter_mut().filter(|it| it.side == BASE) {
        it.name = names[&it.name].clone();
    }
    share_file(alike);
}

fn make_one(all: &mut [&mut Seen], key: &str) {
    let newest = all.iter().max_by_key(|it| it.side);
    let name = match newest.and_then(|it| it.spelling.file.as_ref()) {
        Some(file) => format!("{key} ({file})"),
        None => key.to_owned(),
    };
    all.iter_mut().for_each(|it| it.name.clone_from(&name));
    share_file(all);
}

/// A function whose name is the same in the whole program may have moved to another file.
fn share_file(all: &mut [&mut Seen]) {
    let files = |side: usize| -> BTreeSet<_> {
        let ours = all.iter().filter(|it| it.side == side);
        ours.map(|it| it.file.clone()).collect()
    };
    let (base, new) = (files(BASE), files(NEW));
    if let Some(file) = new.first().filter(|_| base.len() == 1 && new.len() == 1) {
        all.iter_mut().for_each(|it| it.file.clone_from(file));
    }
}

fn rename<'a>(profile: &mut Profile, seen: impl Iterator<Item = &'a Seen>) {
    let is_mine = &mut profile.owner_hints.is_mine;
    let functions = profile.functions.edit();
    let mut hints = Vec::new();
    for it in seen {
        let function = &mut functions[it.function as usize];
        if function.name != it.name {
            hints.extend(
                is_mine
                    .get(&function.name)
                    .map(|&said| (it.name.clone(), said)),
            );
            (function.name, function.system_name) = (it.name.clone(), String::new());
        }
        function.file.clone_from(&it.file);
    }
    is_mine.extend(hints);
}
