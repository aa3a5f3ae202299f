//! Finds the source files that a profile names.
//!
//! A profile may come from anyone and name any file, and what quotes it gets shared. So a file is
//! read only if it really lies in a directory that the user has chosen.

use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fs};

use clap::Args;
use jemalloc_prof_viewer::report_of;
use jemalloc_profile::Profile;
use jemalloc_profile::internal::report::identifier;

use super::source_times::SourceTimes;
use crate::failure::{Result, about};
use crate::room;

/// A page is for sharing, so it quotes only files with these extensions.
const QUOTED: &str = "c cc cjs cpp cxx go h hh hpp hxx inl java js kt lua mjs py rs scala ts zig";
/// A file that is larger than this is nobody's source.
const MAX_SOURCE_BYTES: u64 = 64 << 20;

#[derive(Args, Default)]
pub struct SourceFiles {
    /// Read source files under this directory, as well as under the current one
    #[arg(long, value_name = "DIR")]
    source_dir: Vec<PathBuf>,
    /// Whether the paths in the profile are those that the user's own command was made from.
    #[arg(skip)]
    trusts_paths: bool,
    /// The directories whose files may be read, with their links resolved.
    #[arg(skip)]
    roots: OnceLock<Vec<PathBuf>>,
}

/// What a search for a source file has come to.
pub enum Found {
    /// Its resolved path, and its text.
    Text(PathBuf, String),
    /// Only this file, which has been changed since, and so may have other text on those lines.
    Newer(PathBuf),
    Nothing,
}

/// The current directory, unless it is a home directory or above one. To be in `/` or at home is
/// not to have chosen a project.
fn project_directory() -> Option<PathBuf> {
    let current = fs::canonicalize(".").ok()?;
    let home = env::home_dir().and_then(|home| home.canonicalize().ok());
    let is_own_home = home.is_some_and(|home| home.starts_with(&current));
    // Under `sudo`, the variable names another home than the one that the user is in.
    let parent = current.parent()?;
    let is_home = ["/home", "/Users"].map(Path::new).contains(&parent);
    (!is_own_home && !is_home).then_some(current)
}

impl SourceFiles {
    /// For the profile of a command that `jeheap` has started itself.
    pub fn of_own_command() -> Self {
        Self {
            trusts_paths: true,
            ..Self::default()
        }
    }

    pub fn check(&self) -> Result<()> {
        let check = |directory: &PathBuf| directory.read_dir().map(drop).map_err(about(directory));
        self.source_dir.iter().try_for_each(check)
    }

    /// A profile's report for the page, with the source lines that are on this machine.
    pub fn report(&self, profile: &Profile) -> jemalloc_profile::Result<String> {
        let times = SourceTimes::of(profile);
        let find = |name: &str, file: &str, line| {
            let Found::Text(path, text) = self.find(name, file, line, &times) else {
                return None;
            };
            let end = path.extension()?;
            QUOTED.split(' ').any(|known| known == end).then_some(text)
        };
        report_of(profile, Some(&find), |bytes| room::check(bytes).is_ok())
    }

    fn roots(&self) -> &[PathBuf] {
        self.roots.get_or_init(|| {
            let given = self.source_dir.iter().flat_map(fs::canonicalize);
            given.chain(project_directory()).collect()
        })
    }

    /// Whether a resolved path is under a root, with nothing hidden, such as `.ssh`, on the way.
    fn may_read(&self, path: &Path) -> bool {
        let is_hidden = |part: &std::ffi::OsStr| part.as_encoded_bytes().starts_with(b".");
        let mut below = self.roots().iter().flat_map(|root| path.strip_prefix(root));
        below.any(|rest| !rest.iter().any(is_hidden))
    }

    /// Looks for the `file` that has the function `name`, and reaches `last_line`.
    pub fn find(&self, name: &str, file: &str, last_line: u32, times: &SourceTimes) -> Found {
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
        let others = [recorded.to_owned()]
            .into_iter()
            .chain(under(Path::new("")));
        let mut candidates = (given.map(|it| (it, true))).chain(others.map(|it| (it, false)));
        let (original, mut newer) = (recorded.canonicalize().ok(), None);
        let found = candidates.find_map(|(candidate, is_given)| {
            let (path, is_recorded) = (candidate.canonicalize().ok()?, candidate == recorded);
            let metadata = path.metadata().ok()?;
            let is_allowed = self.may_read(&path) || self.trusts_paths && is_recorded;
            if !is_allowed || !metadata.is_file() || metadata.len() > MAX_SOURCE_BYTES {
                return None;
            }
            let text = String::from_utf8_lossy(&fs::read(&path).ok()?).into_owned();
            // Many files are called `lib.rs` or `util.c`.
            let is_it = recorded.is_absolute() && is_recorded || text.contains(identifier(name));
            // A copy is newer than any build, and the user has said that it is the right one.
            let is_vouched = is_given && Some(&path) != original.as_ref();
            if is_it && !is_vouched && times.is_newer(file, &metadata) {
                newer.get_or_insert(Found::Newer(path));
                return None;
            }
            (is_it && text.lines().count() >= last_line as usize).then_some(Found::Text(path, text))
        });
        found.or(newer).unwrap_or(Found::Nothing)
    }
}
