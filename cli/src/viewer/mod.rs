//! `jeheap view`: the viewer's page, served or saved.

mod live;
pub mod saved;
mod server;

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use jemalloc_profile::Profile;
use jemalloc_profile::internal::query::Query;
use jemalloc_profile::internal::views::{ViewSpec, WHY};
use jemalloc_profile::internal::why::details;

use crate::args::Input;
use crate::commands::prepare;
use crate::failure::{Failed, Failure, Result};
use crate::load::Loader;
use crate::output::{Output, warn};
use crate::source::{self, Source};
use crate::source_files::SourceFiles;
use crate::why;
use saved::Saved;

/// How long a saved report watches nodes for churn.
const CHURN_WINDOW: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Viewer {
    /// Write one HTML file that works offline, and serve nothing
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The port on 127.0.0.1 [default: any that is free]
    #[arg(long, conflicts_with = "output")]
    port: Option<u16>,
    #[command(flatten)]
    source_files: SourceFiles,
}

/// Gets a profile with `load`, and gives it and its details their owners.
fn take(
    input: &Input,
    query: &Query,
    load: impl FnOnce(&mut Loader, &[Source]) -> Result<Profile>,
) -> Result<(Profile, Failed)> {
    let (mut profile, failed) = prepare(input, query, load)?;
    input.config.apply(&mut profile, query)?;
    let chosen = |node: &String| input.node.is_empty() || input.node.contains(node);
    details(&mut profile).retain(|inner| chosen(&inner.node));
    for inner in details(&mut profile) {
        input.config.apply(&mut inner.profile, query)?;
    }
    Ok((profile, failed))
}

/// One view of the sources as they are now.
fn take_view(input: &Input, query: &Query) -> Result<(Profile, Failed)> {
    let load = if query.spec.explains {
        Loader::detailed
    } else {
        Loader::merged
    };
    let (profile, failed) = take(input, query, load)?;
    if !query.spec.explains && profile.info().view != query.spec.view {
        let name = query.spec.name;
        let fix = "give HOST:PORT, and not the URL of one profile";
        return Err(Failure::Failed(format!(
            "this source has no {name} view; {fix}"
        )));
    }
    Ok((profile, failed))
}

impl Viewer {
    pub fn run(&self, mut input: Input) -> Result<Failed> {
        why::check_flags(&input, "the page has every view")?;
        self.source_files.check()?;
        input.for_owners = true;
        let output = (self.output.as_deref()).map(|path| Output::new(Some(path), true));
        let output = output.transpose()?;
        let query = Query {
            spec: &WHY,
            ..input.query(false, &[])?
        };
        let sources = source::resolve(&input.sources, &input.network.nodes, None, &query)?;
        let title = match &sources[..] {
            [only] => only.to_string(),
            [old, new] if !old.is_node() && !new.is_node() => format!("{old} and {new}"),
            all => format!("{} sources", all.len()),
        };
        // A list on standard input can be read only once.
        input.resolved = Some(sources.clone());
        let is_live = sources.iter().all(Source::is_node);
        if is_live && output.is_none() {
            let live = live::Live::new(&input, query, &self.source_files, title);
            return server::serve(self.port, |request| live.answer(request));
        }

        let mut saved = Saved::new(title, &self.source_files);
        let (profile, failed) = take_view(&input, &query)?;
        if matches!(&sources[..], [old, new] if !old.is_node() && !new.is_node() && old != new) {
            let compare =
                |loader: &mut Loader, all: &[Source]| loader.difference(&all[0], &all[1..]);
            saved.add_difference(take(&input, &query, compare)?.0)?;
        }
        saved.add(profile)?;
        for name in ["peak", "leaks", "churn", "allocs"]
            .into_iter()
            .filter(|_| is_live)
        {
            let spec = ViewSpec::named(name).unwrap_or(&WHY);
            let window = (name == "churn").then_some(CHURN_WINDOW);
            let query = Query {
                spec,
                window,
                ..query.clone()
            };
            if let Err(failure) = take_view(&input, &query).and_then(|it| saved.add(it.0)) {
                warn(format_args!(
                    "the {name} view is left out: {}",
                    failure.into_parts().0
                ));
            }
        }
        let page = saved.page();
        match output {
            Some(output) => output.write(page.html.as_bytes()).map(|()| failed),
            None => server::serve(self.port, |request| match request.route {
                "" => server::Answer::page(&page),
                _ => server::Answer::unknown(),
            }),
        }
    }
}
