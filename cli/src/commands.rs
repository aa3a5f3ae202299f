//! What each command does.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Mutex;

use jemalloc_profile::internal::query::{Format, Query};
use jemalloc_profile::internal::views::{Span, WHY};
use jemalloc_profile::internal::why::details;
use jemalloc_profile::{Names, Profile};

use crate::args::{Command, Input, Target};
use crate::failure::{Failed, Result, usage};
use crate::fetch::Fetcher;
use crate::load::{Loader, NODE};
use crate::names::{self, Namer};
use crate::output::{Output, is_dash, warn};
use crate::query::no_preflight;
use crate::source::{self, Source};
use crate::{grouping, json, manual, room, why};

pub fn run(command: Command) -> Result<Failed> {
    match command {
        Command::Why { why, mut input } => {
            input.for_owners = true;
            why::check_flags(
                &input,
                "why asks each node for one snapshot of its own kind",
            )?;
            let output = beside_report(why.output.as_deref())?;
            let mut query = input.query(false, &[])?;
            query.spec = &WHY;
            let (mut profile, failed) = prepare(&input, &query, Loader::detailed)?;
            why.print(&mut profile, &input, &query, &failed)?;
            output.map_or(Ok(()), |output| output.write(&profile.to_pprof()))?;
            Ok(failed)
        }
        Command::View { viewer, input } => viewer.run(input),
        Command::Check { check, input } => check.run(input),
        Command::Completions { shell } => manual::completions(shell).map(|()| Failed::default()),
        Command::Man { directory } => manual::man_pages(&directory).map(|()| Failed::default()),
        Command::Collect { output, input } => {
            let output = Output::new(Some(&output), false)?;
            let query = input.query(false, &[])?;
            let (profile, failed) = merged(&input, &query)?;
            output.write(&query.render(profile, no_preflight)?)?;
            Ok(failed)
        }
        Command::Top { report, mut input } => {
            input.for_owners = report.shows_owners();
            let query = input.query(false, &report.by)?;
            let (mut profile, failed) = merged(&input, &query)?;
            query.shape(&mut profile, no_preflight)?;
            input.config.apply(&mut profile, &query)?;
            report.print(&profile, &failed)?;
            Ok(failed)
        }
        Command::Tree { tree, mut input } => {
            input.for_owners = true;
            let query = input.query(false, &[])?;
            let (mut profile, failed) = merged(&input, &query)?;
            query.shape(&mut profile, no_preflight)?;
            input.config.apply(&mut profile, &query)?;
            tree.print(profile, &failed)?;
            Ok(failed)
        }
        Command::Source { listing, input } => {
            let query = input.query(false, &["line".to_owned()])?;
            let (profile, failed) = merged(&input, &query)?;
            listing.print(&profile, &failed)?;
            Ok(failed)
        }
        Command::Diff {
            output,
            report,
            mut input,
        } => {
            input.for_owners = report.shows_owners();
            let output = beside_report(output.as_deref())?;
            let mut query = input.query(true, &report.by)?;
            let (mut profile, failed) = difference(&input, &mut query)?;
            query.shape(&mut profile, no_preflight)?;
            input.config.apply(&mut profile, &query)?;
            report.print(&profile, &failed)?;
            output.map_or(Ok(()), |output| output.write(&profile.to_pprof()))?;
            Ok(failed)
        }
        Command::Flamegraph {
            title,
            json,
            drawing,
            input,
        } => {
            let output = Output::new(drawing.output.as_deref(), json)?;
            let mut query = input.query(false, &[])?;
            (query.format, query.title) = (Format::Svg, title);
            let (mut profile, failed) = merged(&input, &query)?;
            add_roots(&mut profile, &drawing.by, &mut query)?;
            output.write(&if json {
                query.shape(&mut profile, no_preflight)?;
                room::check_text(&profile, usize::MAX)?;
                json::tree(&profile, profile.info().default_column).into()
            } else {
                query.render(profile, no_preflight)?
            })?;
            Ok(failed)
        }
        Command::Convert {
            to,
            json,
            drawing,
            input,
        } => {
            let target = to.or(json.then_some(Target::Json));
            let target = target.unwrap_or_else(|| target_of(drawing.output.as_deref()));
            let is_text = !matches!(target, Target::Format(Format::Pprof | Format::Svg));
            let output = Output::new(drawing.output.as_deref(), is_text)?;
            let mut query = input.query(false, &[])?;
            if let Target::Format(format) = target {
                query.format = format;
            }
            let (mut profile, failed) = merged(&input, &query)?;
            add_roots(&mut profile, &drawing.by, &mut query)?;
            if matches!(target, Target::Json | Target::Format(Format::Folded)) {
                room::check_text(&profile, usize::MAX)?;
            }
            output.write(&if target == Target::Json {
                query.shape(&mut profile, no_preflight)?;
                json::samples(&profile, &failed).into()
            } else {
                query.render(profile, no_preflight)?
            })?;
            Ok(failed)
        }
    }
}

impl Input {
    /// See [`QueryFlags::query`](crate::query::QueryFlags::query). `by` is a table's keys.
    pub fn query(&self, own_window: bool, by: &[String]) -> Result<Query> {
        let mut query = self.query.query(own_window)?;
        if self.naming.lines || by.iter().any(|key| key == "line") {
            query.names = Some(Names::Lines);
        }
        let nodes = self.node.iter().map(|node| (NODE.to_owned(), node.clone()));
        query.labels.extend(nodes);
        Ok(query)
    }
}

/// The file of a command that also prints a report.
fn beside_report(path: Option<&Path>) -> Result<Option<Output>> {
    if path.is_some_and(is_dash) {
        return usage("the report goes to standard output; give -o a file's name");
    }
    path.map(|path| Output::new(Some(path), false)).transpose()
}

fn merged(input: &Input, query: &Query) -> Result<(Profile, Failed)> {
    prepare(input, query, Loader::merged)
}

fn difference(input: &Input, query: &mut Query) -> Result<(Profile, Failed)> {
    let window = query.window.take();
    prepare(input, query, |loader, sources| match (window, sources) {
        (Some(_), _) if matches!(query.spec.span, Span::Window(_)) => usage(format!(
            "{0} covers a window already; use `jeheap top --view {0} --seconds N`",
            query.spec.name
        )),
        (Some(window), _) if sources.iter().all(Source::is_node) => loader.change(sources, window),
        (Some(_), _) => {
            usage("--seconds compares nodes with themselves; leave it out to compare files")
        }
        (None, [base, new @ ..]) if new.len() == 1 || !new.is_empty() && !base.is_node() => {
            loader.difference(base, new)
        }
        (None, _) => usage("give two profiles, the older first, or nodes and --seconds N"),
    })
}

pub fn loader_for(input: &Input, query: &Query) -> Result<(Loader, Vec<Source>)> {
    let sources = match &input.resolved {
        Some(sources) => source::again(sources, query)?,
        None => source::resolve(
            &input.sources,
            &input.network.nodes,
            input.query.view,
            query,
        )?,
    };
    let loader = Loader {
        fetcher: Fetcher::new(&input.network, query.duration())?,
        failed: Failed::default(),
    };
    Ok((loader, sources))
}

/// Gets a profile with `load`, then names, trims and filters it.
pub fn prepare(
    input: &Input,
    query: &Query,
    load: impl FnOnce(&mut Loader, &[Source]) -> Result<Profile>,
) -> Result<(Profile, Failed)> {
    let (mut loader, sources) = loader_for(input, query)?;
    let namer = Namer::new(&input.naming.places)?;
    let mut profile = load(&mut loader, &sources)?;
    if !loader.failed.is_empty() {
        let note = format!("left out, having failed: {}", loader.failed.names());
        profile.info_mut().notes.push(note);
    }
    let name = |profile: &mut Profile| name(profile, &namer, input, query, &sources);
    name(&mut profile)?.into_iter().for_each(warn_once);
    for inner in details(&mut profile) {
        // What is missing there has just been said.
        name(&mut inner.profile)?;
    }
    let had_samples = profile.samples().len() > 0;
    query.select(&mut profile, no_preflight)?;
    if had_samples && profile.samples().len() == 0 {
        warn("no sample passes the filters");
    }
    Ok((profile, loader.failed))
}

/// A command that reads several profiles speaks of each file once. What follows the comma varies.
fn warn_once(warning: String) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let subject = warning.split(", ").next().unwrap_or_default().to_owned();
    if SAID.lock().is_ok_and(|mut said| said.insert(subject)) {
        warn(warning);
    }
}

/// Returns what to say of the names that are missing.
fn name(
    profile: &mut Profile,
    namer: &Namer,
    input: &Input,
    query: &Query,
    sources: &[Source],
) -> Result<Vec<String>> {
    let Some(names) = query.names else {
        return Ok(Vec::new());
    };
    let came_unnamed = (profile.mappings().first()).is_some_and(|main| !main.has_names());
    // Missing names are weighed by the column that will be shown.
    let info = profile.info_mut();
    info.default_column = query.column.unwrap_or(info.default_column);
    let mut warnings = namer.name(profile, names, names::written(sources))?;
    // An optimised program's owners are often inlined, and only its debug information shows them.
    let wants_lines = input.for_owners && came_unnamed && !input.query.has("names");
    if wants_lines
        && names == Names::Functions
        && let Err(error) = jemalloc_profile::internal::owners::add_program_lines(profile)
    {
        warnings.push(format!("the program's lines are left out: {error}"));
    }
    Ok(warnings)
}

/// Makes root frames of the `--by` keys, or in a flame graph of the labels that tell sites apart.
fn add_roots(profile: &mut Profile, by: &[String], query: &mut Query) -> Result<()> {
    if !by.is_empty() || query.format.is_picture() && query.labels_as_frames.is_none() {
        grouping::add_roots(profile, by)?;
        query.labels_as_frames.get_or_insert(false);
    }
    Ok(())
}

fn target_of(output: Option<&Path>) -> Target {
    let extension = output.and_then(Path::extension).unwrap_or_default();
    Target::Format(match extension.to_ascii_lowercase().to_str() {
        Some("folded" | "collapsed" | "txt") => Format::Folded,
        Some("heap" | "jeprof") => Format::Jeprof,
        Some("svg") => Format::Svg,
        Some("json") => return Target::Json,
        _ => Format::Pprof,
    })
}
