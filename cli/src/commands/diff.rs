//! `jeheap diff`: what changed between two profiles, or on nodes over a window.

use std::path::PathBuf;

use clap::Args;
use jemalloc_profile::internal::views::Span;

use crate::failure::{Failed, Result, usage};
use crate::input::Input;
use crate::input::source::Source;
use crate::output::table::TableFlags;
use crate::output::{Output, file};

#[derive(Args)]
pub struct Diff {
    /// Also write the difference to this pprof file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    table: TableFlags,
    #[command(flatten)]
    input: Input,
}

impl Diff {
    pub fn run(mut self) -> Result<Failed> {
        self.input.for_owners = self.table.shows_owners();
        self.input.shown = self.table.shown();
        let output = Output::beside_report(self.output.as_deref(), &self.input.sources)?;
        let mut query = self.input.query(true, &self.table.by)?;
        let (input, window) = (self.input, query.window.take());
        let (mut profile, failed) = match window {
            None => input.difference(&query)?,
            Some(_) if matches!(query.spec.span, Span::Window(_)) => {
                return usage(format!(
                    "{0} covers a window already; use `jeheap top --view {0} --seconds N`",
                    query.spec.name
                ));
            }
            Some(window) => input.prepare(&query, |loader, sources| {
                if !sources.iter().all(Source::is_node) {
                    return usage(
                        "--seconds compares nodes with themselves; leave it out to compare files",
                    );
                }
                loader.change(sources, window)
            })?,
        };
        input.shape(&mut profile, &query)?;
        self.table.print(&profile, &failed)?;
        if let Some(output) = output {
            output.write(&file::encode_whole(output.kind(), profile, &failed)?)?;
        }
        Ok(failed)
    }
}
