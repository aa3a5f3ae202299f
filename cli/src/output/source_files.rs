//! Finds the source files that a profile names.

use std::path::{Component, Path, PathBuf};

use clap::Args;
use jemalloc_profile::internal::report::identifier;

use crate::failure::{Result, about};

/// A profile may name any file. One that is larger than this is nobody's source.
const MAX_SOURCE_BYTES: u64 = 64 << 20;

#[derive(Args, Default)]
pub struct SourceFiles {
    /// Look for source files under this directory first
    #[arg(long, value_name = "DIR")]
    source_dir: Vec<PathBuf>,
}

impl SourceFiles {
    pub fn check(&self) -> Result<()> {
        let check = |directory: &PathBuf| directory.read_dir().map(drop).map_err(about(directory));
        self.source_dir.iter().try_for_each(check)
    }

    /// The path and the text of the `file` that has the function `name`, and reaches `last_line`.
    pub fn find(&self, name: &str, file: &str, last_line: u32) -> Option<(PathBuf, String)> {
        let recorded = Path::new(file);
        let is_name = |part: &Component| matches!(part, Component::Normal(_));
        let parts: Vec<_> = recorded.components().filter(is_name).collect();
        // The build ran elsewhere, so try ever shorter ends of the path.
        let under = |directory: &Path| -> Vec<PathBuf> {
            let end = |from| directory.join(parts[from..].iter().collect::<PathBuf>());
            (0..parts.len()).map(end).collect()
        };
        let given = self
            .source_dir
            .iter()
            .flat_map(|directory| under(directory));
        let mut candidates = given
            .chain([recorded.to_owned()])
            .chain(under(Path::new("")));
        candidates.find_map(|path| {
            let metadata = path.metadata().ok()?;
            if !metadata.is_file() || metadata.len() > MAX_SOURCE_BYTES {
                return None;
            }
            let text = String::from_utf8_lossy(&std::fs::read(&path).ok()?).into_owned();
            // Many files are called `lib.rs` or `util.c`.
            let is_it =
                recorded.is_absolute() && path == recorded || text.contains(identifier(name));
            (is_it && text.lines().count() >= last_line as usize).then_some((path, text))
        })
    }
}
