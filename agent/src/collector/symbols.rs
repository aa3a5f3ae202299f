//! One address space for all processes, so that the same code has the same address in each.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use jemalloc_prof::jemalloc_profile::Mapping;
use jemalloc_prof_ledger::process::{Process, open_build, path_of};

/// Modules whose own addresses are taken are moved here and above, where no code is.
const MOVED: u64 = 1 << 60;
/// Addresses in no module are moved up by this.
const NO_MODULE: u64 = 1 << 56;
/// Files are kept open, so that they can be read after they have been deleted or replaced.
const OPEN_FILES: usize = 512;
/// What the kernel appends to the path of a file that is gone. No names are taken from such a path.
const DELETED: &str = " (deleted)";

/// A module as one process has it.
pub struct Loaded {
    pub mapping: Mapping,
    /// When the process's program started.
    started: SystemTime,
    /// Where it is in the common address space. It gets a place when a stack first has it.
    placed: Option<u64>,
}

impl Loaded {
    pub fn new(mapping: Mapping, started: SystemTime) -> Self {
        Self {
            mapping,
            started,
            placed: None,
        }
    }

    /// Whether the call that returns to `address` is in it.
    pub fn holds(&self, address: u64) -> bool {
        (self.mapping.start..self.mapping.limit).contains(&address.wrapping_sub(1))
    }
}

/// Tells one content of a file from the next: its inode, and when it was written.
type Version = (u64, SystemTime);

fn version(file: &File) -> Option<Version> {
    let facts = file.metadata().ok()?;
    Some((facts.ino(), facts.modified().ok()?))
}

/// Opens a module that has no build id to check its file by. Its process may have gone on meanwhile.
fn open_unmarked(loaded: &Loaded, process: &Process) -> Option<File> {
    let (mapping, path) = (&loaded.mapping, path_of(&loaded.mapping));
    let paths = [process.inside(path), Some(path.to_owned())];
    let file = (paths.iter().flatten()).find_map(|path| open_build(path, mapping));
    let changed = |file: &File| file.metadata().ok().map(|it| (it.ctime(), it.ctime_nsec()));
    let started = loaded.started.duration_since(UNIX_EPOCH).ok()?;
    let started = (started.as_secs() as i64, started.subsec_nanos().into());
    if file
        .as_ref()
        .and_then(changed)
        .is_some_and(|it| it < started)
    {
        return file;
    }
    // Another library may be at its addresses by now.
    let mut lines = process.mappings().into_iter();
    let line = lines.find(|line| line.range.contains(&mapping.start))?;
    let name = Path::new(line.name.trim_end_matches(DELETED));
    let is_it = name == path || path.canonicalize().is_ok_and(|path| path == name);
    is_it.then(|| process.open_mapped(mapping, false))?
}

struct Module {
    mapping: Mapping,
    file: Option<File>,
    /// Only for want of a build id.
    version: Option<Version>,
    /// The name that it was first run by, if it is a program.
    run_name: Option<String>,
}

#[derive(Default)]
pub struct Symbols {
    /// By their start.
    modules: BTreeMap<u64, Module>,
    /// The start of each, by its build id or else its path and version, its offset and its size.
    places: HashMap<(Vec<u8>, Option<Version>, u64, u64), u64>,
    open_files: usize,
    /// The starts of the executables that [`Symbols::is_first_look`] was asked about.
    looked_at: HashSet<u64>,
}

impl Symbols {
    /// The start of a module of process `pid` in the common address space.
    pub fn place(&mut self, loaded: &mut Loaded, pid: u32) -> u64 {
        if let Some(start) = loaded.placed {
            return start;
        }
        let (mut mapping, process) = (loaded.mapping.clone(), Process::of(pid));
        let is_unmarked = mapping.build_id.is_empty() && mapping.path.starts_with(b"/");
        let unmarked = is_unmarked.then(|| open_unmarked(loaded, &process));
        if let Some(None) = unmarked {
            mapping.path.extend(DELETED.bytes());
        }
        let version = unmarked.as_ref().and_then(|file| version(file.as_ref()?));
        let size = mapping.limit - mapping.start;
        let build = match mapping.build_id.as_str() {
            "" => mapping.path.clone(),
            build_id => build_id.into(),
        };
        let key = (build, version, mapping.file_offset, size);
        let start = *self.places.entry(key).or_insert_with(|| {
            let file = (self.open_files < OPEN_FILES)
                .then(|| unmarked.unwrap_or_else(|| process.open_mapped(&mapping, false)))
                .flatten();
            self.open_files += usize::from(file.is_some());
            let below = self.modules.range(..mapping.limit).next_back();
            if below.is_some_and(|(_, below)| below.mapping.limit > mapping.start) {
                let last = self.modules.last_key_value();
                let last = last.map_or(0, |last| last.1.mapping.limit);
                mapping.start = last.max(MOVED).next_multiple_of(1 << 32);
                mapping.limit = mapping.start + size;
            }
            let start = mapping.start;
            let module = Module {
                mapping,
                file,
                version,
                run_name: None,
            };
            self.modules.insert(start, module);
            start
        });
        *loaded.placed.insert(start)
    }

    /// Says that the program which starts here was run by this name. One that has been run by
    /// several, as busybox is, keeps its file's.
    pub fn note_run(&mut self, start: u64, name: &str) {
        if let Some(module) = self.modules.get_mut(&start) {
            match &module.run_name {
                None => module.mapping.set_run_name(name),
                Some(first) if first != name => module.mapping.set_run_name(""),
                Some(_) => {}
            }
            module.run_name.get_or_insert_with(|| name.to_owned());
        }
    }

    /// The name of the file that holds the call which returns to an address in the common space.
    pub fn file_at(&self, address: u64) -> Option<String> {
        let mapping = &self.modules.range(..address).next_back()?.1.mapping;
        (address <= mapping.limit).then(|| mapping.name().into_owned())
    }

    /// The address in the common space for an address in `loaded`.
    pub fn translate(&mut self, loaded: &mut Loaded, pid: u32, address: u64) -> u64 {
        self.place(loaded, pid) + (address - loaded.mapping.start)
    }

    /// For an address in no module, such as a JIT's. It must not fall in another process's module.
    pub fn outside_modules(address: u64) -> u64 {
        NO_MODULE | address & (NO_MODULE - 1)
    }

    /// The address that [`outside_modules`](Self::outside_modules) has made this one of, if it has.
    pub fn as_outside(address: u64) -> Option<u64> {
        (NO_MODULE..2 * NO_MODULE)
            .contains(&address)
            .then(|| address - NO_MODULE)
    }

    pub fn mappings(&self) -> Vec<Mapping> {
        (self.modules.values().map(|module| module.mapping.clone())).collect()
    }

    /// Whether this is the first call for the module that starts here.
    pub fn is_first_look(&mut self, start: u64) -> bool {
        self.looked_at.insert(start)
    }

    /// The file of the module that starts here.
    pub fn open_at(&self, start: u64) -> Option<File> {
        self.open(&self.modules.get(&start)?.mapping).ok()?
    }

    /// Opens a mapping's file again, with a position of its own.
    pub fn open(&self, mapping: &Mapping) -> io::Result<Option<File>> {
        let module = self.modules.get(&mapping.start);
        match module.and_then(|it| Some((it.file.as_ref()?, it.version))) {
            Some((file, Some(then))) if version(file) != Some(then) => Err(io::Error::other(
                "it has no build id, and has been written over since it ran",
            )),
            Some((file, _)) => File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))
                .or_else(|_| file.try_clone())
                .map(Some),
            _ if !mapping.path.starts_with(b"/") => Ok(None),
            _ => (Process::own().open_mapped(mapping, false))
                .map(Some)
                .ok_or(io::ErrorKind::NotFound.into()),
        }
    }
}
