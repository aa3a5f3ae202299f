//! Puts the agent where the loader can find it.

use std::fs::{self, DirBuilder, File, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{self, Path, PathBuf};

use crate::failure::{Failure, Result};

static FRONT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libjeheap.so"));
static JEMALLOC: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libjemalloc_prof.so"));

/// One of the agent's two libraries, by the allocator that the program then has.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Agent {
    /// The program keeps the one that it has
    #[value(name = "own")]
    Front,
    /// Our jemalloc takes its place
    Jemalloc,
}

impl Agent {
    /// The file's name, less `.so`.
    fn stem(self) -> &'static str {
        match self {
            Self::Front => "libjeheap",
            Self::Jemalloc => "libjemalloc_prof",
        }
    }
}

/// The library's bytes.
pub fn image(agent: Agent) -> Result<&'static [u8]> {
    match (agent, env!("JEHEAP_NO_AGENT")) {
        (Agent::Front, "") => Ok(FRONT),
        (Agent::Jemalloc, "") => Ok(JEMALLOC),
        (_, reason) => Err(Failure::Failed(format!(
            "this jeheap cannot run or attach to programs: {reason}"
        ))),
    }
}

/// `LD_PRELOAD` is a list, and has no way to quote its separators.
fn can_be_preloaded(path: &Path) -> bool {
    !path
        .as_os_str()
        .as_bytes()
        .iter()
        .any(|byte| b" :$".contains(byte))
}

/// The library's first page has its build id, so with its length it tells one build from another.
pub fn first_page(image: &[u8]) -> &[u8] {
    &image[..image.len().min(4096)]
}

fn is_copy(path: &Path, image: &[u8]) -> bool {
    let mut page = vec![0; first_page(image).len()];
    can_be_preloaded(path)
        && (path.metadata()).is_ok_and(|facts| facts.len() == image.len() as u64)
        && (File::open(path).and_then(|mut file| file.read_exact(&mut page))).is_ok()
        && page == first_page(image)
}

/// The copy that was installed beside this command, or else one in the temporary directory.
pub fn find(agent: Agent) -> Result<PathBuf> {
    let image = image(agent)?;
    let own = std::env::current_exe().unwrap_or_default();
    let installed = own
        .ancestors()
        .nth(2)
        .map(|prefix| prefix.join(format!("lib/{}.so", agent.stem())));
    if let Some(installed) = installed.filter(|path| is_copy(path, image)) {
        return Ok(installed);
    }
    let directory = std::env::temp_dir();
    unpack(&directory, agent.stem(), image).map_err(|error| {
        let directory = directory.display();
        Failure::Failed(format!(
            "cannot put the agent in {directory}: {error}; set TMPDIR to another directory"
        ))
    })
}

/// The copy stays, for descendants that outlive this command. Any user can read it, for those that
/// change theirs.
fn unpack(temporary: &Path, stem: &str, image: &[u8]) -> io::Result<PathBuf> {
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
    first_page(image).hash(&mut hash);
    let path = directory.join(format!("{stem}-{:016x}.so", hash.finish()));
    if !is_copy(&path, image) {
        let mut file = tempfile::NamedTempFile::new_in(&directory)?;
        file.write_all(image)?;
        file.as_file()
            .set_permissions(Permissions::from_mode(0o644))?;
        file.persist(&path)?;
    }
    Ok(path)
}
