//! Finds separate debug files, in the places where gdb looks.

use std::io::{BufRead, BufReader, Seek};
use std::path::{Path, PathBuf};

use super::elf::Elf;
use crate::model::{Error, Result};

const SYSTEM_DIR: &str = "/usr/lib/debug";

/// Where to look for the debug files of stripped programs and libraries.
///
/// The default looks on this machine only: in `/usr/lib/debug`, and where a file's
/// `.gnu_debuglink` points. A file is used only if it has the right build id or, without one, the
/// link's checksum.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct DebugSearch<'a> {
    /// Files to try first, each for the code that has its build id.
    pub files: Vec<PathBuf>,
    /// Directories to try before `/usr/lib/debug`. Each is laid out like it, or holds plain files.
    pub dirs: Vec<PathBuf>,
    /// The root directory of the process, if that is not this machine's.
    pub sysroot: Option<PathBuf>,
    /// The last resort, such as a debuginfod client: returns the debug file for a build id.
    #[expect(clippy::type_complexity)]
    pub fetch: Option<&'a dyn Fn(&str) -> Option<PathBuf>>,
    /// Where to keep the program's lines from one profile to the next.
    #[cfg(feature = "dwarf")]
    pub cache: Option<&'a super::dwarf::cache::LineCache>,
}

pub(super) fn path_of(bytes: &[u8]) -> PathBuf {
    #[cfg(unix)]
    return <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into();
    #[cfg(not(unix))]
    return String::from_utf8_lossy(bytes).into_owned().into();
}

/// `path` as seen from outside `root`.
fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

/// The directory of a file, and that of its target if it is a symbolic link.
pub(super) fn directories_of(file: &Path) -> impl Iterator<Item = PathBuf> {
    let target = file.is_symlink().then(|| file.canonicalize().ok());
    let files = [Some(file.to_owned()), target.flatten()];
    let files = files.into_iter().flatten();
    files.filter_map(|file| Some(file.parent()?.to_owned()))
}

fn checksum(elf: &mut Elf) -> Result<u32> {
    elf.file.rewind()?;
    let (mut file, mut crc) = (BufReader::new(&mut elf.file), flate2::Crc::new());
    while let size @ 1.. = file.fill_buf()?.len() {
        crc.update(file.buffer());
        file.consume(size);
    }
    Ok(crc.sum())
}

impl DebugSearch<'_> {
    fn all_dirs(&self) -> impl Iterator<Item = PathBuf> {
        let system = self.in_both_roots(Path::new(SYSTEM_DIR));
        self.dirs.iter().cloned().chain(system)
    }

    /// An absolute path of the process, under the sysroot and then on this machine.
    pub(super) fn in_both_roots(&self, path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
        let inside = self.sysroot.as_ref().map(|root| under(root, path));
        inside.into_iter().chain([path.to_owned()])
    }

    /// The local paths for a build id, those given first.
    pub(super) fn by_id(&self, id: &str) -> Vec<PathBuf> {
        if !is_build_id(id) {
            return Vec::new();
        }
        let in_tree = self.all_dirs().flat_map(|dir| {
            let file = dir.join(".build-id").join(&id[..2]).join(&id[2..]);
            [file.with_extension("debug"), file]
        });
        self.files.iter().cloned().chain(in_tree).collect()
    }

    /// Asks only when the iterator gets that far.
    pub(super) fn fetched(&self, id: &str) -> impl Iterator<Item = PathBuf> {
        let fetch = self.fetch.filter(|_| is_build_id(id));
        fetch.into_iter().filter_map(move |fetch| fetch(id))
    }

    /// Where a `.gnu_debuglink` with this name points, for `file`, which the process had at `recorded`.
    fn by_link(&self, name: &Path, file: &Path, recorded: &Path) -> Vec<PathBuf> {
        let beside = directories_of(file).flat_map(|dir| [dir.join(".debug"), dir]);
        let parent = recorded.parent().unwrap_or(recorded);
        let in_dirs = self.all_dirs().flat_map(|dir| [under(&dir, parent), dir]);
        beside.chain(in_dirs).map(|dir| dir.join(name)).collect()
    }

    /// The first debug file of the build `id` that `is_useful`. `binary` is the file that ran, if it
    /// is at hand. If there is none, the error tells of one that was in the right place but unfit.
    pub(super) fn debug_file(
        &self,
        id: &str,
        binary: Option<&Elf>,
        recorded: &Path,
        is_useful: impl Fn(&Elf) -> bool,
    ) -> Result<Option<Elf<'static>>> {
        let link = binary.and_then(|binary| binary.layout.debug_link.as_ref());
        let linked = binary.zip(link).map_or(Vec::new(), |(binary, link)| {
            self.by_link(&path_of(&link.name), &binary.path, recorded)
        });
        let name = recorded.file_name().unwrap_or_default();
        let by_name = self.dirs.iter().flat_map(|dir| {
            let mut debug = name.to_owned();
            debug.push(".debug");
            [dir.join(debug), dir.join(name)]
        });
        let local = self.by_id(id).into_iter().chain(linked.iter().cloned());
        let mut unfit = None;
        for path in local.chain(by_name).chain(self.fetched(id)) {
            if !path.is_file() || binary.is_some_and(|binary| binary.path == path) {
                continue;
            }
            let is_linked = linked.contains(&path);
            let found = Elf::open(&path).and_then(|mut elf| {
                // Tools such as dwz rewrite a debug file after the link is made, but keep its id.
                let is_ours = match link {
                    _ if !id.is_empty() && !elf.layout.build_id.is_empty() => {
                        elf.layout.build_id == id
                    }
                    Some(link) => is_linked && checksum(&mut elf)? == link.crc,
                    None => false,
                };
                Ok(is_ours.then_some(elf))
            });
            let reason = match found {
                Ok(Some(elf)) if is_useful(&elf) => return Ok(Some(elf)),
                Ok(None) if is_linked => " is of another build".to_owned(),
                Ok(_) => continue,
                Err(error) => format!(": {error}"),
            };
            unfit.get_or_insert(unavailable(format!("{}{reason}", path.display())));
        }
        unfit.map_or(Ok(None), Err)
    }
}

/// Ids come from profiles, and become parts of paths and URLs.
fn is_build_id(id: &str) -> bool {
    (3..=128).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The error for a debug file, or a part of one, that is missing or unfit. Another copy may do.
pub(super) fn unavailable(reason: String) -> Error {
    Error::Io(std::io::Error::new(std::io::ErrorKind::NotFound, reason))
}
