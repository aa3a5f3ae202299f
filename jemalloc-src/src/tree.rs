//! A source tree in memory, and its copy on disk.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use crate::error::{At, Result};

/// Lists the files that [`Tree::write`] put in a directory.
const LISTING: &str = ".tree-files";

/// Files by their relative, `/`-separated paths.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tree {
    /// Each file's content.
    pub files: BTreeMap<String, Vec<u8>>,
}

impl Tree {
    /// Reads every file under `dir`, but for hidden ones.
    pub fn read(dir: &Path) -> Result<Tree> {
        let mut tree = Tree::default();
        tree.read_under(dir, "")?;
        Ok(tree)
    }

    fn read_under(&mut self, dir: &Path, prefix: &str) -> Result<()> {
        for entry in fs::read_dir(dir).at("list", dir)? {
            let entry = entry.at("list", dir)?;
            let (path, name) = (entry.path(), entry.file_name());
            let name = name.to_string_lossy();
            if name.starts_with('.') {
                continue;
            }
            if path.is_dir() {
                self.read_under(&path, &format!("{prefix}{name}/"))?;
            } else {
                let content = fs::read(&path).at("read", &path)?;
                self.files.insert(format!("{prefix}{name}"), content);
            }
        }
        Ok(())
    }

    /// Makes `dir` hold these files. Unchanged files keep their times, files that an earlier
    /// call wrote and this tree lacks are removed, and all others, such as build products, stay.
    pub fn write(&self, dir: &Path) -> Result<()> {
        let listing = dir.join(LISTING);
        for old in fs::read_to_string(&listing).unwrap_or_default().lines() {
            if !self.files.contains_key(old) {
                remove_if_present(&dir.join(old))?;
            }
        }
        let names: String = self.files.keys().flat_map(|name| [name, "\n"]).collect();
        write_if_changed(&listing, names.as_bytes())?;
        for (name, content) in &self.files {
            write_if_changed(&dir.join(name), content)?;
        }
        Ok(())
    }
}

/// Writes a file, unless it already has that content. Scripts become executable: `configure`
/// runs some directly, and not every way of shipping a source tree keeps modes.
pub fn write_if_changed(path: &Path, content: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == content) {
        return Ok(());
    }
    if let Some(dir) = path.parent() {
        fs::create_dir_all(dir).at("create", dir)?;
    }
    fs::write(path, content).at("write", path)?;
    #[cfg(unix)]
    if content.starts_with(b"#!") {
        use std::os::unix::fs::PermissionsExt;
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).at("set the mode of", path)?;
    }
    Ok(())
}

pub(crate) fn remove_if_present(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other.at("remove", path),
    }
}
