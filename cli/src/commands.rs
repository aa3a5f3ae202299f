//! What each command does.

use std::path::Path;

use jemalloc_profile::{Column, Profile, View};

use crate::args::{Cap, Command, Drawing, Format, Input, Report, Route};
use crate::failure::{Failed, Result, usage};
use crate::fetch::Fetcher;
use crate::load::Loader;
use crate::names::{self, DebugFile};
use crate::output::Output;
use crate::source::{self, Source};
use crate::table::Table;
use crate::{json, view};

pub fn run(command: Command) -> Result<Failed> {
    match command {
        Command::Collect { output, cap, input } => {
            let output = Output::new(Some(&output), false)?;
            let (mut profile, failed) = merged(&input)?;
            cap.apply(&mut profile);
            output.write(&profile.to_pprof())?;
            Ok(failed)
        }
        Command::Top { report, mut input } => {
            input.naming.lines |= report.wants_lines();
            let (profile, failed) = merged(&input)?;
            report.print(&profile, &failed)?;
            Ok(failed)
        }
        Command::Diff {
            output,
            report,
            mut input,
        } => {
            if output.as_deref().is_some_and(source::is_dash) {
                return usage("diff prints its report to standard output; give -o a file's name");
            }
            let output = output
                .map(|path| Output::new(Some(&path), false))
                .transpose()?;
            input.naming.lines |= report.wants_lines();
            let (profile, failed) = difference(&input)?;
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
            let (mut profile, failed) = merged(&input)?;
            drawing.apply(&mut profile, true)?;
            let text = if json {
                json::tree(&profile, profile.info().default_column)
            } else {
                svg(&profile, title)?
            };
            output.write(text.as_bytes())?;
            Ok(failed)
        }
        Command::Convert {
            to,
            json,
            drawing,
            cap,
            input,
        } => {
            let format = to
                .or(json.then_some(Format::Json))
                .unwrap_or_else(|| format_of(drawing.output.as_deref()));
            let output = Output::new(
                drawing.output.as_deref(),
                !matches!(format, Format::Pprof | Format::Svg),
            )?;
            let (mut profile, failed) = merged(&input)?;
            drawing.apply(&mut profile, format == Format::Svg)?;
            cap.apply(&mut profile);
            output.write(&match format {
                Format::Pprof => profile.to_pprof(),
                Format::Folded => profile
                    .to_folded(profile.info().default_column)
                    .into_bytes(),
                Format::Jeprof => profile.to_jeprof().into_bytes(),
                Format::Svg => svg(&profile, None)?.into_bytes(),
                Format::Json => json::samples(&profile, &failed).into_bytes(),
            })?;
            Ok(failed)
        }
    }
}

fn merged(input: &Input) -> Result<(Profile, Failed)> {
    prepare(input, input.network.seconds, Loader::merged)
}

fn difference(input: &Input) -> Result<(Profile, Failed)> {
    prepare(input, None, |loader, sources| {
        match (input.network.seconds, sources) {
            (Some(_), _) if input.network.view == Some(Route::Churn) => {
                usage("churn covers a window already; use `jeheap top --view churn --seconds N`")
            }
            (Some(seconds), _) if sources.iter().all(Source::is_node) => {
                loader.change(sources, seconds)
            }
            (Some(_), _) => {
                usage("--seconds compares nodes with themselves; leave it out to compare files")
            }
            (None, [base, new @ ..]) if new.len() == 1 || !new.is_empty() && !base.is_node() => {
                loader.difference(base, new)
            }
            (None, _) => usage("give two profiles, the older first, or nodes and --seconds N"),
        }
    })
}

/// Gets a profile with `load`, then names, trims and filters it.
fn prepare(
    input: &Input,
    window: Option<u32>,
    load: impl FnOnce(&mut Loader, &[Source]) -> Result<Profile>,
) -> Result<(Profile, Failed)> {
    let sources = source::resolve(input, window)?;
    let debug_files = input
        .naming
        .debug_file
        .iter()
        .map(|path| DebugFile::open(path))
        .collect::<Result<Vec<_>>>()?;
    let mut loader = Loader {
        fetcher: Fetcher::new(&input.network, window)?,
        failed: Failed::default(),
    };
    let mut profile = load(&mut loader, &sources)?;
    let info = profile.info_mut();
    if info.view == View::Churn || input.network.view == Some(Route::Allocs) {
        info.default_column = Column::AllocSpace;
    }
    if !loader.failed.is_empty() {
        info.notes.push(format!(
            "left out, having failed: {}",
            loader.failed.names()
        ));
    }
    names::add(&mut profile, &input.naming, &debug_files, &sources)?;
    if !input.naming.keep_allocator {
        profile.trim_allocator();
    }
    view::filter(&mut profile, &input.filter);
    if input.naming.fold_runtime {
        profile.fold_runtime();
    }
    Ok((profile, loader.failed))
}

fn format_of(output: Option<&Path>) -> Format {
    match output
        .and_then(Path::extension)
        .map(|extension| extension.to_ascii_lowercase())
        .as_deref()
        .and_then(|extension| extension.to_str())
    {
        Some("folded" | "collapsed" | "txt") => Format::Folded,
        Some("heap" | "jeprof") => Format::Jeprof,
        Some("svg") => Format::Svg,
        Some("json") => Format::Json,
        _ => Format::Pprof,
    }
}

fn svg(profile: &Profile, title: Option<String>) -> Result<String> {
    let info = profile.info();
    let title = title.unwrap_or_else(|| match profile.mappings().first() {
        Some(main) if main.path.starts_with(b"/") => format!("{}: {}", main.file_name(), info.view),
        _ => info.view.to_string(),
    });
    Ok(profile.to_flamegraph(info.default_column, &title)?)
}

impl Cap {
    fn apply(&self, profile: &mut Profile) {
        if self.max_samples.or(self.max_bytes).is_some() {
            let limit = |limit: Option<u32>| limit.map_or(usize::MAX, |limit| limit as usize);
            profile.cap(limit(self.max_samples), limit(self.max_bytes));
        }
    }
}

impl Drawing {
    fn apply(&self, profile: &mut Profile, labels_by_default: bool) -> Result<()> {
        if let Some(column) = self.column {
            profile.info_mut().default_column = column;
        }
        if labels_by_default || !self.by.is_empty() {
            view::add_roots(profile, &self.by)
        } else {
            Ok(())
        }
    }
}

impl Report {
    fn wants_lines(&self) -> bool {
        self.by.iter().any(|key| key == "line")
    }

    fn print(&self, profile: &Profile, failed: &Failed) -> Result<()> {
        let column = self.column.unwrap_or(profile.info().default_column);
        let table = Table::new(profile, column, view::keys(profile, &self.by), self.limit);
        Output::Stdout.write(
            if self.json {
                json::table(&table, failed)
            } else {
                table.text()
            }
            .as_bytes(),
        )
    }
}
