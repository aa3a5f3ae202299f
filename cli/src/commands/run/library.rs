//! Puts the agent where the loader can find it.

use std::fs::{self, DirBuilder, File, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{self, Path, PathBuf};

use crate::failure::{Failure, Result};

const NAME: &str = "libjemalloc_prof.so";
static AGENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libjemalloc_prof.so"));

/// `LD_PRELOAD` is a list, and has no way to quote its separators.
fn can_be_preloaded(path: &Path) -> bool {
    !path
        .as_os_str()
        .as_bytes()
        .iter()
        .any(|byte| b" :$".contains(byte))
}

/// The library's first page has its build id, so with its length it tells one build from another.
fn first_page() -> &'static [u8] {
    &AGENT[..AGENT.len().min(4096)]
}

fn is_agent(path: &Path) -> bool {
    let mut page = vec![0; first_page().len()];
    can_be_preloaded(path)
        && (path.metadata()).is_ok_and(|facts| facts.len() == AGENT.len() as u64)
        && (File::open(path).and_then(|mut file| file.read_exact(&mut page))).is_ok()
        && page == first_page()
}

/// The copy that was installed beside this command, or else one in the temporary directory.
pub fn find() -> Result<PathBuf> {
    if AGENT.is_empty() {
        let reason = env!("JEHEAP_NO_AGENT");
        return Err(Failure::Failed(format!(
            "this jeheap cannot run commands: {reason}"
        )));
    }
    let own = std::env::current_exe().unwrap_or_default();
    let installed = own
        .ancestors()
        .nth(2)
        .map(|prefix| prefix.join("lib").join(NAME));
    if let Some(installed) = installed.filter(|path| is_agent(path)) {
        return Ok(installed);
    }
    let directory = std::env::temp_dir();
    unpack(&directory).map_err(|error| {
        let directory = directory.display();
        Failure::Failed(format!(
            "cannot put the agent in {directory}: {error}; set TMPDIR to another directory"
        ))
    })
}

/// The copy stays, for descendants that outlive this command. Any user can read it, for those that
/// change theirs.
fn unpack(temporary: &Path) -> io::Result<PathBuf> {
    // SAFETY: it only reads the process's user.
    let user = unsafe { libc::geteuid() };
    let directory = path::absolute(temporary)?.join(format!("jeheap-{user}"));
    if !can_be_preloaded(&directory) {
        return Err(io::Error::other(
            "its name has a space, a colon or a dollar sign",
        ));
    }
    if DirBuilder::new().mode(0o755).create(&directory).is_ok() {
        fs::set_permissions(&directory, Permissions::from_mode(0o755))?;
    }
    // Whoever could write there could run code in the command.
    let facts = directory.symlink_metadata()?;
    if !facts.is_dir() || facts.uid() != user || facts.mode() & 0o022 != 0 {
        return Err(io::Error::other(format!(
            "jeheap-{user} there is not this user's alone"
        )));
    }
    let mut hash = DefaultHasher::new();
    first_page().hash(&mut hash);
    let path = directory.join(format!("libjemalloc_prof-{:016x}.so", hash.finish()));
    if !is_agent(&path) {
        let mut file = tempfile::NamedTempFile::new_in(&directory)?;
        file.write_all(AGENT)?;
        file.as_file()
            .set_permissions(Permissions::from_mode(0o644))?;
        file.persist(&path)?;
    }
    Ok(path)
}
