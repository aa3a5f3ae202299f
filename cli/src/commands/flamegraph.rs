//! `jeheap flamegraph`: an SVG, or its tree as JSON.

use clap::Args;
use jemalloc_profile::internal::query::Format;

use crate::failure::{Failed, Result};
use crate::input::Input;
use crate::input::flags::no_preflight;
use crate::output::drawing::Drawing;
use crate::output::{Output, json};
use crate::room;

#[derive(Args)]
pub struct Flamegraph {
    /// The heading of the graph
    #[arg(long)]
    title: Option<String>,
    /// Write the tree as JSON (name, value, children) instead
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    drawing: Drawing,
    #[command(flatten)]
    input: Input,
}

impl Flamegraph {
    pub fn run(self) -> Result<Failed> {
        let output = Output::new(self.drawing.output.as_deref(), self.json)?;
        let mut query = self.input.query(false, &[])?;
        (query.format, query.title) = (Format::Svg, self.title);
        let (mut profile, failed) = self.input.merged(&query)?;
        self.drawing.add_roots(&mut profile, &mut query)?;
        output.write(&if self.json {
            query.shape(&mut profile, no_preflight)?;
            room::check_text(&profile, usize::MAX)?;
            json::tree(&profile, profile.info().default_column).into()
        } else {
            query.render(profile, no_preflight)?
        })?;
        Ok(failed)
    }
}
