//! One address space for all processes, so that the same code has the same address in each.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use jemalloc_prof::jemalloc_profile::Mapping;
use jemalloc_prof_ledger::process::Process;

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
    /// The starts of the executables that [`Symbols::is_first_look`] was asked about.
    looked_at: HashSet<u64>,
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
                    .then(|| Process::of(pid).open_mapped(&mapping, false))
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

    /// Whether this is the first call for the module that starts here.
    pub fn is_first_look(&mut self, start: u64) -> bool {
        self.looked_at.insert(start)
    }

    /// The file of the module that starts here.
    pub fn open_at(&self, start: u64) -> Option<File> {
        self.open(&self.modules.get(&start)?.0).ok()?
    }

    /// Opens a mapping's file again, with a position of its own.
    pub fn open(&self, mapping: &Mapping) -> io::Result<Option<File>> {
        match self.modules.get(&mapping.start) {
            Some((_, Some(file))) => File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))
                .or_else(|_| file.try_clone())
                .map(Some),
            _ if !mapping.path.starts_with(b"/") => Ok(None),
            _ => (Process::own().open_mapped(mapping, false))
                .map(Some)
                .ok_or(io::ErrorKind::NotFound.into()),
        }
    }
}
