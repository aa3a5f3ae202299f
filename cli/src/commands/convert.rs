//! `jeheap convert`: the sources, merged, in another format.

use std::path::Path;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use jemalloc_profile::internal::query::Format;

use crate::failure::{Failed, Result};
use crate::input::Input;
use crate::input::flags::no_preflight;
use crate::output::drawing::Drawing;
use crate::output::{Output, json};
use crate::room;

#[derive(Args)]
pub struct Convert {
    /// The format [default: by the output's extension, or else pprof]
    #[arg(long, value_name = "FORMAT", value_parser = target())]
    to: Option<Target>,
    /// The same as --to json
    #[arg(long, conflicts_with = "to")]
    json: bool,
    #[command(flatten)]
    drawing: Drawing,
    #[command(flatten)]
    input: Input,
}

/// What `convert` writes.
#[derive(Clone, Copy, PartialEq)]
enum Target {
    Format(Format),
    Json,
}

fn target() -> impl TypedValueParser<Value = Target> {
    let formats = (Format::ALL.iter()).filter(|format| format.1 != Format::Viewer);
    let names = formats.clone().map(|format| format.0).chain(["json"]);
    PossibleValuesParser::new(names).map(move |name| {
        let found = formats.clone().find(|format| format.0 == name);
        found.map_or(Target::Json, |format| Target::Format(format.1))
    })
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

impl Convert {
    pub fn run(self) -> Result<Failed> {
        let path = self.drawing.output.as_deref();
        let target = self.to.or(self.json.then_some(Target::Json));
        let target = target.unwrap_or_else(|| target_of(path));
        let is_text = !matches!(target, Target::Format(Format::Pprof | Format::Svg));
        let output = Output::new(path, is_text)?;
        let mut query = self.input.query(false, &[])?;
        if let Target::Format(format) = target {
            query.format = format;
        }
        let (mut profile, failed) = self.input.merged(&query)?;
        self.drawing.add_roots(&mut profile, &mut query)?;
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
