//! One address space for all processes, so that the same code has the same address in each.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use jemalloc_prof::jemalloc_profile::{self, Mapping};

/// Modules whose own addresses are taken are moved here and above, where no code is.
const MOVED: u64 = 1 << 60;
/// Files are kept open, so that they can be read after they have been deleted or replaced.
const OPEN_FILES: usize = 512;

/// A module as one process has it.
pub struct Loaded {
    pub mapping: Mapping,
    /// Where it is in the common address space. It gets a place when a stack first has it.
    placed: Option<u64>,
}

impl Loaded {
    pub fn new(mapping: Mapping) -> Self {
        Self {
            mapping,
            placed: None,
        }
    }

    /// Whether the call that returns to `address` is in it.
    pub fn holds(&self, address: u64) -> bool {
        (self.mapping.start..self.mapping.limit).contains(&address.wrapping_sub(1))
    }
}

#[derive(Default)]
pub struct Symbols {
    /// By their start.
    modules: BTreeMap<u64, (Mapping, Option<File>)>,
    /// The start of each, by its build id or else its path, its offset and its size.
    places: HashMap<(Vec<u8>, u64, u64), u64>,
    open_files: usize,
}

/// Opens the file that a process has mapped, which may be in its container, or deleted.
fn open_mapped(mapping: &Mapping, pid: u32) -> Option<File> {
    let path = Path::new(OsStr::from_bytes(&mapping.path));
    let process = PathBuf::from(format!("/proc/{pid}"));
    let candidates = [
        process.join(format!("map_files/{:x}-{:x}", mapping.start, mapping.limit)),
        process.join("root").join(path.strip_prefix("/").ok()?),
        path.to_owned(),
        process.join("exe"),
    ];
    // Without a build id, the last could be any other file.
    let trusted = candidates.len() - usize::from(mapping.build_id.is_empty());
    candidates[..trusted].iter().find_map(|path| {
        // The path is the process's word. Opening a device or a pipe could block, or do harm.
        path.metadata().ok().filter(|facts| facts.is_file())?;
        let mut options = File::options();
        let file = options
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(path)
            .ok()?;
        (jemalloc_profile::build_id(&file).ok()? == mapping.build_id).then_some(file)
    })
}

impl Symbols {
    /// The start of a module of process `pid` in the common address space.
    pub fn place(&mut self, loaded: &mut Loaded, pid: u32) -> u64 {
        *loaded.placed.get_or_insert_with(|| {
            let mut mapping = loaded.mapping.clone();
            let size = mapping.limit - mapping.start;
            let file = match mapping.build_id.as_str() {
                "" => mapping.path.clone(),
                build_id => build_id.into(),
            };
            *(self.places.entry((file, mapping.file_offset, size))).or_insert_with(|| {
                let file = (self.open_files < OPEN_FILES)
                    .then(|| open_mapped(&mapping, pid))
                    .flatten();
                self.open_files += usize::from(file.is_some());
                let below = self.modules.range(..mapping.limit).next_back();
                if below.is_some_and(|(_, (below, _))| below.limit > mapping.start) {
                    let last = self
                        .modules
                        .last_key_value()
                        .map_or(0, |last| last.1.0.limit);
                    mapping.start = last.max(MOVED).next_multiple_of(1 << 32);
                    mapping.limit = mapping.start + size;
                }
                let start = mapping.start;
                self.modules.insert(start, (mapping, file));
                start
            })
        })
    }

    /// The address in the common space for an address in `loaded`.
    pub fn translate(&mut self, loaded: &mut Loaded, pid: u32, address: u64) -> u64 {
        self.place(loaded, pid) + (address - loaded.mapping.start)
    }

    /// For an address in no module, such as a JIT's. It must not fall in another process's module.
    pub fn outside_modules(address: u64) -> u64 {
        const NO_MODULE: u64 = 1 << 56;
        NO_MODULE | address & (NO_MODULE - 1)
    }

    pub fn mappings(&self) -> Vec<Mapping> {
        (self.modules.values().map(|module| module.0.clone())).collect()
    }

    /// Opens a mapping's file again, with a position of its own.
    pub fn open(&self, mapping: &Mapping) -> io::Result<Option<File>> {
        match self.modules.get(&mapping.start) {
            Some((_, Some(file))) => File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))
                .or_else(|_| file.try_clone())
                .map(Some),
            _ if !mapping.path.starts_with(b"/") => Ok(None),
            _ => open_mapped(mapping, 0)
                .map(Some)
                .ok_or(io::ErrorKind::NotFound.into()),
        }
    }
}
