//! Pairs the programs and libraries of two profiles, and gives each pair the same level of detail.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::{HashMap, HashSet};

use super::{BASE, NEW, Sides};
use crate::model::profile::{ANY_ADDRESS, Function, Line, Location, Mapping, Profile};
use crate::model::storage::id;

/// How the code of a location relates to the other profile's.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Build {
    /// Both have this very build of its file.
    #[default]
    Same,
    /// It is in no program or library, as a script's is.
    Unknown,
    /// The other has another build of its file, or none.
    Other,
}

/// The locations that each side has in one program or library, of whatever version.
type Program = Sides<Vec<usize>>;

/// A place in one build: the file's build id or else its path, and the offset.
type Place<'a> = (&'a [u8], u64);

fn place<'a>(profile: &'a Profile, location: &Location) -> Place<'a> {
    let Some(mapping) = profile.mapping_of(location) else {
        return (&[], location.address);
    };
    (mapping.build(), mapping.offset_of(location.address))
}

/// `libssl.so.3` and `libssl.so.1.1` are one library.
fn stem(mapping: &Mapping) -> String {
    let name = mapping.file_name();
    name.split(['.', ' ']).next().unwrap_or_default().to_owned()
}

/// The builds in `earlier` of the programs and libraries that `later` has a further build of.
pub(super) fn superseded<'a>(later: &Profile, earlier: &'a Profile) -> HashSet<&'a [u8]> {
    let builds: HashSet<_> = earlier.mappings.iter().map(Mapping::build).collect();
    let new = later
        .mappings
        .iter()
        .filter(|it| !builds.contains(it.build()));
    let new: HashSet<_> = new.map(Mapping::file_name).collect();
    let old = earlier
        .mappings
        .iter()
        .filter(|it| new.contains(&it.file_name()));
    old.map(Mapping::build).collect()
}

/// Whether a program or library that `earlier` has is there in a further build in `later`.
pub fn has_new_build(later: &Profile, earlier: &Profile) -> bool {
    !superseded(later, earlier).is_empty()
}

fn programs(sides: Sides<&Profile>) -> Vec<Program> {
    let mut stems = sides.map(|it| it.mappings.iter().map(stem).collect::<Vec<_>>());
    // The main executable is the same program under any name.
    let is_program = |it: &Profile| {
        it.mappings
            .first()
            .is_some_and(|it| !it.holds_named_frames())
    };
    if sides.into_iter().all(is_program)
        && !stems[NEW].contains(&stems[BASE][0])
        && !stems[BASE].contains(&stems[NEW][0])
    {
        let (old, new) = (stems[BASE][0].clone(), stems[NEW][0].clone());
        let renamed = stems[BASE].iter_mut().filter(|stem| **stem == old);
        renamed.for_each(|stem| stem.clone_from(&new));
    }
    let mut programs = BTreeMap::<_, Program>::new();
    for (side, profile) in sides.into_iter().enumerate() {
        for (at, location) in profile.locations.iter().enumerate() {
            let is_script = match profile.mapping_of(location) {
                Some(mapping) => mapping.holds_named_frames(),
                None => !location.lines.is_empty(),
            };
            if !is_script {
                let stem = location.mapping.map(|at| &stems[side][at as usize]);
                programs.entry(stem).or_default()[side].push(at);
            }
        }
    }
    programs.into_values().collect()
}

/// Returns each location's relation to the other side.
pub(super) fn align(sides: &mut Sides<&mut Profile>, is_unchanged: bool) -> Sides<Vec<Build>> {
    let mut builds = [BASE, NEW].map(|side| vec![Build::Unknown; sides[side].locations.len()]);
    for program in programs([sides[BASE], sides[NEW]]) {
        let both = [&*sides[BASE], &*sides[NEW]];
        let shared = shared_places(both, &program);
        let build = if is_one_build(both, &program, &shared, is_unchanged) {
            (shared.into_iter()).for_each(|pair| share_names(sides, pair));
            Build::Same
        } else {
            if program.iter().all(|locations| !locations.is_empty()) {
                level_lines(sides, &program);
                level_names(sides, &program);
                pool_unnamed(sides, &program);
            }
            Build::Other
        };
        for (builds, locations) in builds.iter_mut().zip(&program) {
            locations.iter().for_each(|&at| builds[at] = build);
        }
    }
    builds
}

/// The pairs of locations that are at one place.
fn shared_places(sides: Sides<&Profile>, program: &Program) -> Vec<Sides<usize>> {
    let place = |side: usize, at: usize| place(sides[side], &sides[side].locations[at]);
    let new: HashMap<_, _> = (program[NEW].iter())
        .map(|&at| (place(NEW, at), at))
        .collect();
    let pair = |&at: &usize| Some([at, *new.get(&place(BASE, at))?]);
    program[BASE].iter().filter_map(pair).collect()
}

/// `is_unchanged` says that both are of one process, which has loaded no new build in between.
fn is_one_build(
    sides: Sides<&Profile>,
    program: &Program,
    shared: &[Sides<usize>],
    is_unchanged: bool,
) -> bool {
    let of = |side: usize| (program[side].iter()).map(move |&at| &sides[side].locations[at]);
    let builds = |side| -> BTreeSet<_> { of(side).map(|it| place(sides[side], it).0).collect() };
    let (base, new) = (builds(BASE), builds(NEW));
    if is_unchanged {
        return true;
    }
    let has_id = |it| (sides[NEW].mapping_of(it)).is_some_and(|it| !it.build_id.is_empty());
    if base != new || of(NEW).all(has_id) {
        return base == new;
    }
    // With no build id, the file may have been rebuilt in place. Its calls then mostly move.
    let agrees = |pair: &Sides<usize>| {
        let outermost = |side: usize| {
            let line = sides[side].locations[pair[side]].lines.last()?;
            Some((
                &sides[side].functions[line.function as usize].name,
                line.line,
            ))
        };
        let both = outermost(BASE).zip(outermost(NEW));
        both.is_none_or(|(a, b)| a.0 == b.0 && (a.1 == b.1 || a.1.min(b.1) == 0))
    };
    4 * shared.len() >= 3 * program[BASE].len().min(program[NEW].len()) && shared.iter().all(agrees)
}

/// Gives one place of one build the fuller of its two descriptions.
fn share_names(sides: &mut Sides<&mut Profile>, pair: Sides<usize>) {
    let fullness = |side: usize| {
        let lines = &sides[side].locations[pair[side]].lines;
        (lines.len(), lines.iter().any(|it| it.line > 0))
    };
    let from = if fullness(BASE) > fullness(NEW) {
        BASE
    } else {
        NEW
    };
    let (lines, to) = (sides[from].locations[pair[from]].lines.clone(), 1 - from);
    let copy = |line: Line| {
        let function = sides[from].functions[line.function as usize].clone();
        let function = sides[to].functions.intern(function);
        Line { function, ..line }
    };
    let lines = lines.into_iter().map(copy).collect();
    sides[to].locations.edit()[pair[to]].lines = lines;
}

/// The side that passes a test, if just one does.
fn only(test: impl Fn(usize) -> bool) -> Option<usize> {
    (test(BASE) != test(NEW)).then(|| if test(BASE) { BASE } else { NEW })
}

/// Inlined functions that only one side shows would seem to be new, or gone.
fn level_lines(sides: &mut Sides<&mut Profile>, program: &Program) {
    let has_lines = |side: usize| {
        let mut lines = (program[side].iter()).flat_map(|&at| &sides[side].locations[at].lines);
        lines.any(|it| it.line > 0)
    };
    let Some(side) = only(has_lines) else {
        return;
    };
    let profile = &mut *sides[side];
    for &at in &program[side] {
        if let Some(outermost) = profile.locations[at].lines.last() {
            let function = profile.functions.intern(Function {
                file: String::new(),
                ..profile.functions[outermost.function as usize].clone()
            });
            profile.locations.edit()[at].lines = vec![Line { function, line: 0 }];
        }
    }
}

/// So would the functions that only one side has symbols for.
fn level_names(sides: &mut Sides<&mut Profile>, program: &Program) {
    let lacks_symbols = |side: usize| {
        let mut locations = program[side].iter().map(|&at| &sides[side].locations[at]);
        let has_names = |it| sides[side].mapping_of(it).is_some_and(Mapping::has_names);
        locations.any(|it| it.lines.is_empty() && !has_names(it))
    };
    let Some(poor) = only(lacks_symbols) else {
        return;
    };
    let name = |side: usize, at: usize| {
        let line = sides[side].locations[at].lines.last()?;
        Some(&sides[side].functions[line.function as usize].name)
    };
    let known: HashSet<_> = program[poor].iter().map(|&at| name(poor, at)).collect();
    let rich = 1 - poor;
    let mut extra = program[rich].clone();
    extra.retain(|&at| !known.contains(&name(rich, at)));
    drop(known);
    let location = extra.first().map(|&at| &sides[rich].locations[at]);
    if let Some(mapping) = location.and_then(|it| sides[rich].mapping_of(it)) {
        let note = format!(
            "only one of the two builds of {} has names, so its functions are not compared",
            mapping.name()
        );
        sides[NEW].info.notes.push(note);
    }
    (extra.into_iter()).for_each(|at| sides[rich].locations.edit()[at].lines.clear());
}

/// An offset means nothing in another build, so a file's code with no names becomes one frame.
fn pool_unnamed(sides: &mut Sides<&mut Profile>, program: &Program) {
    let in_new = sides[NEW].locations[program[NEW][0]].mapping;
    let is_unnamed = |&at: &usize| sides[BASE].locations[at].lines.is_empty();
    let in_new_if_needed = in_new.filter(|_| program[BASE].iter().any(is_unnamed));
    let in_base = in_new_if_needed.map(|at| {
        let mapping = sides[NEW].mappings[at as usize].clone();
        sides[BASE].mappings.push(mapping);
        id(sides[BASE].mappings.len() - 1)
    });
    for (side, mapping) in [(BASE, in_base), (NEW, in_new)] {
        let locations = sides[side].locations.edit();
        for &at in &program[side] {
            if locations[at].lines.is_empty() {
                (locations[at].mapping, locations[at].address) = (mapping, ANY_ADDRESS);
            }
        }
    }
}
