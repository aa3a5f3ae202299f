//! A profile as the bytes of a file.

use jemalloc_prof_viewer::Saved;
use jemalloc_profile::Profile;
use jemalloc_profile::internal::json::samples;
use jemalloc_profile::internal::query::{FileKind, Query};

use super::json::failures;
use super::source_files::SourceFiles;
use crate::failure::{Failed, Result};
use crate::room;

/// The viewer, with the profile and the lines of its sources inside.
pub fn page(profile: Profile, files: &SourceFiles) -> Result<Vec<u8>> {
    let reporter = |profile: &Profile| files.report(profile);
    let mut saved = Saved::new(String::new(), &reporter);
    saved.add(profile)?;
    Ok(saved.page().html.into())
}

/// Shapes a profile as `query` asks, and writes it as this kind of file.
pub fn encode(
    kind: FileKind,
    mut profile: Profile,
    query: &Query,
    failed: &Failed,
) -> Result<Vec<u8>> {
    if matches!(kind, FileKind::Json | FileKind::Folded) {
        room::check_text(&profile, usize::MAX)?;
    }
    if let Some(format) = kind.format() {
        let query = Query {
            format,
            ..query.clone()
        };
        return Ok(query.render(profile, |_| true)?);
    }
    query.shape(&mut profile, |_| true)?;
    match kind {
        FileKind::Json => Ok(samples(&profile, failures(failed)).into()),
        _ => page(profile, &SourceFiles::default()),
    }
}

/// The same for a profile that is to stay as it is.
pub fn encode_whole(kind: FileKind, profile: Profile, failed: &Failed) -> Result<Vec<u8>> {
    match kind {
        FileKind::Pprof => Ok(profile.to_pprof()),
        _ => {
            let query = profile.info().view.into();
            encode(kind, profile, &query, failed)
        }
    }
}
