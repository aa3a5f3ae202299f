//! `jeheap flamegraph`: an SVG, or its tree as JSON.

use clap::Args;
use jemalloc_profile::internal::query::{FileKind, Format};

use crate::failure::{Failed, Result};
use crate::input::Input;
use crate::input::flags::no_preflight;
use crate::output::drawing::Drawing;
use crate::output::{Output, json, refuse_other_kind};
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
        let path = self.drawing.output.as_deref();
        let is_json = self.json || path.and_then(FileKind::named_by) == Some(FileKind::Json);
        let output = Output::new(path, is_json, &self.input.sources)?;
        // A browser shows an SVG under a page's name too, and JSON is text.
        let kinds = match is_json {
            true => [FileKind::Json, FileKind::Folded],
            false => [FileKind::Svg, FileKind::Page],
        };
        path.map_or(Ok(()), |path| refuse_other_kind(path, &kinds))?;
        let mut query = self.input.query(false, &[])?;
        (query.format, query.title) = (Format::Svg, self.title);
        let (mut profile, failed) = self.input.merged(&query)?;
        self.drawing.add_roots(&mut profile, &mut query)?;
        output.write(&if is_json {
            query.shape(&mut profile, no_preflight)?;
            room::check_text(&profile, usize::MAX)?;
            json::tree(&profile, profile.info().default_column).into()
        } else {
            query.render(profile, no_preflight)?
        })?;
        Ok(failed)
    }
}
