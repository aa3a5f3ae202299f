//! Finds out before a program starts whether the agent could see its memory.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use object::elf::{FileHeader64, PT_INTERP};
use object::read::elf::{ElfFile64, ProgramHeader, SectionHeader, Sym, SymbolTable};
use object::{Endianness, Object, ReadCache, StringTable};

use crate::failure::{Failure, Result, about};
use crate::terminal::warn;

type Elf<'a> = ElfFile64<'a, Endianness, &'a ReadCache<File>>;

const OWN: &str = "/proc/self/exe";
/// The kernel follows this many `#!` lines.
const INTERPRETERS: usize = 4;
/// Entry points of allocators that are built in beside `malloc`, under a prefix.
const OTHER_ALLOCATORS: &[(&str, &str)] = &[
    ("_rjem_malloc", "jemalloc"),
    ("_rjem_mallocx", "jemalloc"),
    ("je_malloc", "jemalloc"),
    ("mi_malloc", "mimalloc"),
    ("mi_malloc_aligned", "mimalloc"),
    ("tc_malloc", "tcmalloc"),
    ("runtime.mallocgc", "Go's heap"),
];

fn is_executable(path: &Path) -> bool {
    (path.metadata()).is_ok_and(|facts| facts.is_file() && facts.mode() & 0o111 != 0)
}

/// The file that a shell would run for `name`.
fn find(name: &OsStr) -> Result<PathBuf> {
    let search = std::env::var_os("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin".into());
    let found = match name.as_bytes().contains(&b'/') {
        true => Some(PathBuf::from(name)).filter(|path| path.exists()),
        false => (std::env::split_paths(&search)
            .map(|directory| Path::new(".").join(directory).join(name)))
        .find(|path| is_executable(path)),
    };
    found.ok_or_else(|| {
        let text = format!(
            "{}: no such command; check its name and PATH",
            name.display()
        );
        Failure::WithCode(text, 127)
    })
}

/// The interpreter that a script names, or the one that it asks `env` for.
fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    File::open(script)
        .ok()?
        .take(256)
        .read_to_end(&mut start)
        .ok()?;
    let line = start
        .strip_prefix(b"#!")?
        .split(|&byte| byte == b'\n')
        .next()?;
    let mut words = line
        .split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty());
    let first = Path::new(OsStr::from_bytes(words.next()?));
    let second = words.next().filter(|_| first.ends_with("env"));
    Some((second.and_then(|name| find(OsStr::from_bytes(name)).ok())).unwrap_or(first.to_owned()))
}

fn loader(elf: &Elf<'_>) -> Option<PathBuf> {
    let mut segments = elf.elf_program_headers().iter();
    let segment = segments.find(|segment| segment.p_type(elf.endian()) == PT_INTERP)?;
    Some(OsStr::from_bytes(segment.interpreter(elf.endian(), elf.data()).ok()??).into())
}

/// The dynamic loader that started this command.
pub fn own_loader() -> Result<PathBuf> {
    let file = ReadCache::new(File::open(OWN).map_err(about(OWN.as_ref()))?);
    let elf = Elf::parse(&file).map_err(about(OWN.as_ref()))?;
    loader(&elf).ok_or_else(|| about(OWN.as_ref())("it has no dynamic loader"))
}

/// Whether running it changes the process's rights, in which case the loader ignores `LD_PRELOAD`.
fn gains_rights(path: &Path) -> bool {
    let (Ok(facts), Ok(name)) = (path.metadata(), CString::new(path.as_os_str().as_bytes())) else {
        return false;
    };
    // SAFETY: these only read the process's user and group, and the size of a file's attribute.
    let (user, group, capabilities) = unsafe {
        let size = libc::getxattr(
            name.as_ptr(),
            c"security.capability".as_ptr(),
            std::ptr::null_mut(),
            0,
        );
        (libc::getuid(), libc::getgid(), size)
    };
    facts.mode() & libc::S_ISUID != 0 && facts.uid() != user
        || facts.mode() & libc::S_ISGID != 0 && facts.gid() != group
        || capabilities > 0 && user != 0
}

/// Each symbol's name, and whether the file defines it. The names are read in one piece, since a
/// large program has hundreds of thousands.
fn symbols<'a>(
    elf: &Elf<'a>,
    table: &SymbolTable<'a, FileHeader64<Endianness>, &'a ReadCache<File>>,
) -> impl Iterator<Item = (&'a [u8], bool)> + use<'a> {
    let endian = elf.endian();
    let section = elf.elf_section_table().section(table.string_section());
    let text = (section.and_then(|section| section.data(endian, elf.data()))).unwrap_or_default();
    let strings: StringTable = StringTable::new(text);
    (table.iter()).filter_map(move |symbol| {
        Some((
            symbol.name(endian, strings).ok()?,
            !symbol.is_undefined(endian),
        ))
    })
}

/// Why the agent cannot work in a program, with the fix.
fn obstacle(path: &Path) -> Option<&'static str> {
    if gains_rights(path) {
        return Some(
            "it is setuid, setgid or has file capabilities, so the loader ignores the agent; run \
             jeheap as the file's owner, or run a plain copy",
        );
    }
    // What cannot be read, or is no ELF file, is left to the kernel to judge.
    let file = ReadCache::new(File::open(path).ok()?);
    let is_elf = object::ReadRef::read_bytes_at(&file, 0, 4).is_ok_and(|magic| magic == b"\x7fELF");
    let own = ReadCache::new(File::open(OWN).ok().filter(|_| is_elf)?);
    let machine = Elf::parse(&own).ok()?.architecture();
    let Some(elf) = Elf::parse(&file)
        .ok()
        .filter(|elf| elf.architecture() == machine)
    else {
        return Some(
            "it is built for another kind of processor than the agent; run a native build",
        );
    };
    let is_loader = path.canonicalize().ok() == own_loader().ok()?.canonicalize().ok();
    match loader(&elf) {
        None if is_loader => return None,
        None => {
            return Some(
                "it is linked statically, so nothing can be loaded into it; link it dynamically, \
                 or with our libjemalloc.a",
            );
        }
        Some(loader) if loader.to_string_lossy().contains("musl") => {
            return Some(
                "it is linked with musl, and the agent needs glibc; run a build for glibc",
            );
        }
        Some(_) => {}
    }
    let dynamic = || symbols(&elf, elf.elf_dynamic_symbol_table());
    if dynamic().any(|symbol| symbol == (b"malloc", true)) {
        return Some(
            "it has an allocator of its own built in, which the agent cannot replace; build it \
             with the system's malloc",
        );
    }
    if dynamic().any(|(name, _)| matches!(name, b"__asan_init" | b"__tsan_init")) {
        return Some("it has a sanitizer's allocator; build it without the sanitizer");
    }
    let other = (symbols(&elf, elf.elf_symbol_table()).chain(dynamic()))
        .filter(|&(_, is_defined)| is_defined)
        .find_map(|(name, _)| {
            OTHER_ALLOCATORS
                .iter()
                .find(|other| other.0.as_bytes() == name)
        });
    if let Some((_, allocator)) = other {
        warn(format_args!(
            "{} has an allocator of its own, {allocator}, and only what it takes from malloc is \
             seen; build it with the system's malloc, or in Rust with the crate jemalloc-prof",
            path.display()
        ));
    }
    None
}

/// Returns the file to run for `name`.
pub fn check(name: &OsStr) -> Result<PathBuf> {
    let program = find(name)?;
    let chain = std::iter::successors(Some(program.clone()), |script| interpreter(script));
    let binary = chain.take(1 + INTERPRETERS).last().unwrap_or_default();
    match obstacle(&binary) {
        Some(reason) => Err(Failure::Failed(format!(
            "cannot profile {}: {reason}",
            binary.display()
        ))),
        None => Ok(program),
    }
}
