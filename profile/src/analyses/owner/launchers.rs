//! Finds a program that is installed as a library is, behind a launcher that only calls it.

use hashbrown::HashSet;

use super::languages;
use super::name::{listed, words};
use super::origin::{self, Origin};
use super::scripts;
use crate::model::{Frame, Location, Profile};

/// A thin executable's `main` goes through at most one more function, be it its own or `malloc`.
const THIN_DEPTH: usize = 2;

/// Packages that are launched in order to run someone else's program.
const HOSTS: &str = "celery django flask gunicorn hypercorn next pytest _pytest uvicorn";

/// Packages that read the command line, and then call the program.
const PARSERS: &str = "click typer";

/// The libraries that a thin, stripped executable calls. Each is given by its stem, and by the first
/// word of its name, which a project's libraries share.
pub(super) fn libraries(profile: &Profile) -> Vec<String> {
    let executables: Vec<_> = profile.mappings.iter().map(origin::is_executable).collect();
    let (mut calls, mut thick) = (HashSet::new(), HashSet::new());
    for stack in (0..).take(profile.stacks.len()) {
        let (mut callee, mut depth) = (None, 1);
        for &at in profile.stacks.get(stack) {
            let Location { mapping, lines, .. } = &profile.locations[at as usize];
            let Some(executable) = mapping.filter(|&at| executables[at as usize]) else {
                (callee, depth) = (mapping.filter(|_| !lines.is_empty()), 0);
                continue;
            };
            depth += 1;
            if depth > THIN_DEPTH {
                thick.insert(executable);
                break;
            }
            calls.extend((callee.take().filter(|_| lines.is_empty())).zip(Some(executable)));
        }
    }
    let calls = calls.iter().filter(|call| !thick.contains(&call.1));
    let called = calls.map(|call| &profile.mappings[call.0 as usize]);
    let first_word = |name: &str| words(name.trim_start_matches("lib")).into_iter().take(1);
    (called.filter(|it| origin::of_mapping(it, &[]) == Origin::Dependency))
        .flat_map(|it| first_word(&it.file_name()).chain([origin::stem(it)]))
        .collect()
}

/// What a frame is on the way from a stack's root to a tool.
#[derive(Clone, Copy, PartialEq)]
enum Step<'a> {
    Launcher,
    /// The entry module of this package, which may hand over to the package's compiled part.
    Entry(&'a str),
    Script(&'a str),
    Compiled(&'a str),
    /// The user's script, or a host. No tool lies beyond it.
    End,
}

/// `None` for a frame that only passes the call on.
fn step<'a>(frame: &Frame<'a>) -> Option<Step<'a>> {
    let (name, mapping) = (frame.function?, frame.mapping?);
    if !mapping.holds_named_frames() {
        return scripts::compiled_package(name, mapping).map(Step::Compiled);
    }
    let file = frame.file.filter(|file| origin::is_script(file))?;
    let has = |part| file.contains(part);
    match scripts::package_of(file) {
        Some(package) if listed(PARSERS, package) => None,
        Some(package) if listed(HOSTS, package) => Some(Step::End),
        Some(package) if file.ends_with("/__main__.py") => Some(Step::Entry(package)),
        Some(package) => Some(Step::Script(package)),
        None if scripts::is_command(name, file) => Some(Step::Launcher),
        None if languages::all(|it| it.launcher).any(has) => Some(Step::Launcher),
        None => (origin::of_file(file, "") != Origin::Std).then_some(Step::End),
    }
}

/// The installed packages that were run as programs: the first of each stack that starts in a launcher.
pub(super) fn tools(profile: &Profile) -> HashSet<&str> {
    let step_at = |location| profile.frames_at(location).find_map(|frame| step(&frame));
    let steps: Vec<_> = profile.locations.iter().map(step_at).collect();
    let mut tools = HashSet::new();
    let launched = steps.contains(&Some(Step::Launcher));
    for stack in (0..).take(if launched { profile.stacks.len() } else { 0 }) {
        let from_root = profile.stacks.get(stack).iter().rev();
        let mut before = None;
        for step in from_root.filter_map(|&at| steps[at as usize]) {
            match (before.replace(step), step) {
                (None | Some(Step::Launcher), Step::Launcher) => {}
                (Some(_), Step::Entry(package)) => drop(tools.insert(package)),
                (Some(Step::Launcher), Step::Script(package))
                | (Some(_), Step::Compiled(package)) => {
                    tools.insert(package);
                    break;
                }
                _ => break,
            }
        }
    }
    tools
}
