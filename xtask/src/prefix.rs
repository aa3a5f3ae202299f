//! Putting files under the prefix that `cargo xtask dist` installs in.

use std::fs;
use std::path::Path;

use crate::Result;

/// Replaces `to` by renaming, because a running program may have the old library mapped.
pub fn install(from: &Path, to: &Path) -> Result {
    let copy = || {
        fs::create_dir_all(to.parent().unwrap_or(to))?;
        let new = to.with_extension("new");
        #[cfg(unix)]
        if from.is_symlink() {
            std::os::unix::fs::symlink(fs::read_link(from)?, &new)?;
            return fs::rename(new, to);
        }
        fs::copy(from, &new)?;
        fs::rename(new, to)
    };
    Ok(copy().map_err(|error| format!("cannot install {}: {error}", to.display()))?)
}

pub fn write(to: &Path, text: &str) -> Result {
    let write = || {
        fs::create_dir_all(to.parent().unwrap_or(to))?;
        fs::write(to, text)
    };
    Ok(write().map_err(|error| format!("cannot install {}: {error}", to.display()))?)
}

pub fn pkg_config_path(path: &Path) -> String {
    path.display().to_string().replace(' ', "\\ ")
}
