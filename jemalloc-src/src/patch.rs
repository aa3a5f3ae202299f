//! The patch series: reading it, and applying it with no fuzz.

use std::fs;
use std::path::{Path, PathBuf};

use crate::error::{At, Error, Result};
use crate::tree::Tree;

/// One file of the series.
#[derive(Debug)]
pub struct Patch {
    /// The file's name, as `series` has it.
    pub name: String,
    /// A description, then a `git diff`.
    pub text: String,
}

/// All that a `patches` directory holds.
#[derive(Debug)]
pub struct Series {
    /// The directory.
    pub dir: PathBuf,
    /// Changes to upstream's files, in order.
    pub patches: Vec<Patch>,
    /// Whole files that are laid over the tree.
    pub added: Tree,
}

impl Series {
    /// The series that ships with this crate.
    pub fn bundled() -> Result<Series> {
        let krate = Path::new(env!("CARGO_MANIFEST_DIR"));
        // In a checkout `patches` is a symbolic link, which Windows may have made a plain file.
        let packaged = krate.join("patches");
        if packaged.is_dir() && !packaged.is_symlink() {
            Series::read(&packaged)
        } else {
            Series::read(&krate.with_file_name("patches"))
                .or_else(|error| Series::read(&packaged).map_err(|_| error))
        }
    }

    /// Reads `dir/series`, the patches that it lists, and `dir/files`.
    pub fn read(dir: &Path) -> Result<Series> {
        let read = |name: &str| {
            let path = dir.join(name);
            // Git may have converted the line ends; upstream's files have none converted.
            Ok::<_, Error>(
                fs::read_to_string(&path)
                    .at("read", &path)?
                    .replace("\r\n", "\n"),
            )
        };
        let mut patches = Vec::new();
        for line in read("series")?.lines() {
            let name = line.split('#').next().unwrap_or_default().trim();
            if !name.is_empty() {
                patches.push(Patch {
                    name: name.to_owned(),
                    text: read(name)?,
                });
            }
        }
        let files = dir.join("files");
        let added = if files.is_dir() {
            Tree::read(&files)?
        } else {
            Tree::default()
        };
        Ok(Series {
            dir: dir.to_owned(),
            patches,
            added,
        })
    }

    /// Applies every patch, and adds the files.
    pub fn apply(&self, tree: &mut Tree) -> Result<()> {
        for patch in &self.patches {
            patch.apply(tree)?;
        }
        tree.files.extend(self.added.files.clone());
        Ok(())
    }
}

impl Patch {
    /// The text before the diff, and the diff.
    pub fn split(&self) -> (&str, &str) {
        let start = self.text.find("\ndiff --git ");
        self.text
            .split_at(start.map_or(self.text.len(), |at| at + 1))
    }

    /// Applies the diff. Every line of context must match.
    pub fn apply(&self, tree: &mut Tree) -> Result<()> {
        let refused = |why: String| {
            Error(format!(
                "the patch {} does not apply: {why}.\nThe series needs jemalloc 5.4.0 with no \
                 other changes. Unset JEMALLOC_SRC_DIR, or point it at a clean tree.",
                self.name
            ))
        };
        let diff = self.split().1;
        if diff.is_empty() {
            return Err(refused("it has no `diff --git` line".into()));
        }
        let mut starts: Vec<_> = diff
            .match_indices("\ndiff --git ")
            .map(|(at, _)| at + 1)
            .collect();
        starts.insert(0, 0);
        starts.push(diff.len());
        for range in starts.windows(2) {
            let parsed = diffy::Patch::from_bytes(&diff.as_bytes()[range[0]..range[1]])
                .map_err(|error| refused(error.to_string()))?;
            let name = parsed.original().and_then(|name| name.strip_prefix(b"a/"));
            let name = name.ok_or_else(|| refused("it changes no existing file".into()))?;
            let name = String::from_utf8_lossy(name);
            let content = tree.files.get_mut(&*name);
            let content = content.ok_or_else(|| refused(format!("there is no {name}")))?;
            *content = diffy::apply_bytes(content, &parsed)
                .map_err(|error| refused(format!("{error} to {name}")))?;
        }
        Ok(())
    }
}
