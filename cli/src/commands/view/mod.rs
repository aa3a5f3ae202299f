//! `jeheap view`: the viewer's page, served or saved.

mod live;
mod server;
mod take;

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use jemalloc_prof_viewer::Saved;
use jemalloc_profile::Profile;
use jemalloc_profile::internal::query::{FileKind, Query};
use jemalloc_profile::internal::views::{ViewSpec, WHY};

use self::take::take_view;
use crate::failure::{Failed, Result};
use crate::input::Input;
use crate::input::source::{self, Source};
use crate::output::source_files::SourceFiles;
use crate::output::{Output, refuse_other_kind};
use crate::terminal::warn;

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
    #[command(flatten)]
    input: Input,
}

impl Viewer {
    pub fn run(self) -> Result<Failed> {
        let mut input = self.input;
        input.query.refuse_out_of_place("the page has every view")?;
        self.source_files.check()?;
        input.for_owners = true;
        let output = self.output.as_deref().map(|path| {
            let output = Output::new(Some(path), true, &input.sources)?;
            refuse_other_kind(path, &[FileKind::Page]).map(|()| output)
        });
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

        let reporter = |profile: &Profile| self.source_files.report(profile);
        let mut saved = Saved::new(title, &reporter);
        let (profile, failed) = take_view(&input, &query)?;
        if matches!(&sources[..], [old, new] if !old.is_node() && !new.is_node() && old != new) {
            let (mut difference, _) = input.difference(&query)?;
            input.config.apply(&mut difference, &query)?;
            saved.add_difference(difference)?;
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
            if let Err(failure) = take_view(&input, &query).and_then(|it| Ok(saved.add(it.0)?)) {
                warn(format_args!("the {name} view is left out: {failure}"));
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
