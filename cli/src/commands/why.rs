//! `jeheap why`: where each node's RSS is, and what is growing.

use std::path::PathBuf;

use clap::Args;
use jemalloc_profile::internal::views::WHY;
use jemalloc_profile::internal::why::{Explanation, details, outliers_first, screen};

use crate::failure::{Failed, Result};
use crate::input::Input;
use crate::input::load::Loader;
use crate::input::names::Shown;
use crate::output::{Output, file, json};
use crate::room;
use crate::terminal::width;

#[derive(Args)]
pub struct Why {
    /// Also save the answer in this pprof file, which every command reads
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: Input,
}

impl Why {
    pub fn run(mut self) -> Result<Failed> {
        let input = &mut self.input;
        input.for_owners = true;
        input.reads_processes = true;
        input.shown = Shown::FIRST_OWNERS;
        (input.query).refuse_out_of_place("why asks each node for one snapshot of its own kind")?;
        let output = Output::beside_report(self.output.as_deref(), &input.sources)?;
        let mut query = input.query(false, &[])?;
        query.spec = &WHY;
        let (mut profile, failed) = input.prepare(&query, Loader::detailed)?;
        let mut nodes = Vec::new();
        for inner in details(&mut profile) {
            if input.wants_node(&inner.node) {
                room::check(3 * inner.profile.working_memory())?;
                input.config.apply(&mut inner.profile, &query)?;
                nodes.push(Explanation::new(&inner.node, &inner.profile));
            }
        }
        let nodes = outliers_first(nodes);
        let text = match self.json {
            true => json::why(&nodes, &failed),
            false => screen(&nodes, width()),
        };
        drop(nodes);
        Output::Stdout.write(text.as_bytes())?;
        if let Some(output) = output {
            output.write(&file::encode_whole(output.kind(), profile, &failed)?)?;
        }
        Ok(failed)
    }
}
