//! The form that a file's name asks for.

use std::path::Path;

use super::render::Preflight;
use super::{Format, Query};
use crate::model::{Error, Profile, Result};
use crate::reports::marks::marks;

/// A form that a profile can be saved in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileKind {
    /// Gzipped `profile.proto`.
    Pprof,
    /// One line for each stack.
    Folded,
    /// jeprof's symbolized text.
    Jeprof,
    /// A flame graph.
    Svg,
    /// Every sample, as JSON.
    Json,
    /// The viewer, with the profile inside it.
    Page,
}

impl FileKind {
    /// The one that a path's extension names, if any.
    pub fn named_by(path: &Path) -> Option<Self> {
        Some(match path.extension()?.to_ascii_lowercase().to_str()? {
            "gz" | "pb" | "pprof" => Self::Pprof,
            "folded" | "collapsed" | "txt" => Self::Folded,
            "heap" | "jeprof" => Self::Jeprof,
            "svg" => Self::Svg,
            "json" => Self::Json,
            "html" | "htm" => Self::Page,
            _ => return None,
        })
    }

    /// The same, or else pprof.
    pub fn of(path: &Path) -> Self {
        Self::named_by(path).unwrap_or(Self::Pprof)
    }

    /// The format in which a query renders it, if this build has one.
    pub fn format(self) -> Option<Format> {
        match self {
            Self::Pprof => Some(Format::Pprof),
            Self::Folded => Some(Format::Folded),
            Self::Jeprof => Some(Format::Jeprof),
            #[cfg(feature = "flamegraph")]
            Self::Svg => Some(Format::Svg),
            _ => None,
        }
    }
}

impl Query {
    /// Renders the file of a run, in its kind's [format](FileKind::format) or else the query's. Such
    /// a file must be there also while the profile is empty.
    pub fn render_file(
        &self,
        kind: FileKind,
        profile: Profile,
        preflight: Preflight,
    ) -> Result<Vec<u8>> {
        let format = kind.format().unwrap_or(self.format);
        let marks = marks(&profile).into_iter();
        let mark: String = marks.map(|it| format!(" ({it})")).collect();
        match (Self { format, ..self.clone() }).render(profile, preflight) {
            Err(Error::NothingToDraw) => Ok(format!(
                r#"<svg xmlns="http://www.w3.org/2000/svg"><text y="20">No samples{mark}</text></svg>"#
            )
            .into()),
            outcome => outcome,
        }
    }
}
