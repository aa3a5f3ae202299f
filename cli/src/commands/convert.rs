//! `jeheap convert`: the sources, merged, in another format.

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use jemalloc_profile::internal::query::{FileKind, Format};

use crate::failure::{Failed, Result};
use crate::input::Input;
use crate::input::flags::no_preflight;
use crate::output::drawing::Drawing;
use crate::output::{Output, file};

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
    File(FileKind),
    /// A summary for people.
    Text,
}

const TARGETS: [(&str, Target); 7] = [
    ("pprof", Target::File(FileKind::Pprof)),
    ("text", Target::Text),
    ("folded", Target::File(FileKind::Folded)),
    ("jeprof", Target::File(FileKind::Jeprof)),
    ("svg", Target::File(FileKind::Svg)),
    ("json", Target::File(FileKind::Json)),
    ("html", Target::File(FileKind::Page)),
];

fn target() -> impl TypedValueParser<Value = Target> {
    PossibleValuesParser::new(TARGETS.map(|target| target.0)).map(|name| {
        let found = TARGETS.into_iter().find(|target| target.0 == name);
        found.map_or(Target::Text, |target| target.1)
    })
}

impl Convert {
    pub fn run(self) -> Result<Failed> {
        let path = self.drawing.output.as_deref();
        let target = self
            .to
            .or(self.json.then_some(Target::File(FileKind::Json)));
        let target = target.unwrap_or(Target::File(path.map_or(FileKind::Pprof, FileKind::of)));
        let is_text = !matches!(
            target,
            Target::File(FileKind::Pprof | FileKind::Svg | FileKind::Page)
        );
        let output = Output::new(path, is_text, &self.input.sources)?;
        let mut query = self.input.query(false, &[])?;
        query.format = match target {
            Target::File(kind) => kind.format().unwrap_or(query.format),
            Target::Text => Format::Text,
        };
        let (mut profile, failed) = self.input.merged(&query)?;
        self.drawing.add_roots(&mut profile, &mut query)?;
        output.write(&match target {
            Target::File(kind) => file::encode(kind, profile, &query, &failed)?,
            Target::Text => query.render(profile, no_preflight)?,
        })?;
        Ok(failed)
    }
}
