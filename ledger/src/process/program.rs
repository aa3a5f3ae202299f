//! What a program's file says of its allocator, and of whether an agent can see that.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{fmt, fs};

use object::elf::{self, FileHeader64};
use object::read::elf::{Dyn, ElfFile64, ProgramHeader, SectionHeader, Sym, SymbolTable};
use object::{Architecture, Endianness, Object, ReadCache, ReadRef, StringTable};

use super::Process;

type Data<'a> = &'a ReadCache<File>;
type Elf<'a> = ElfFile64<'a, Endianness, Data<'a>>;

const NATIVE: Architecture = match cfg!(target_arch = "aarch64") {
    true => Architecture::Aarch64,
    false => Architecture::X86_64,
};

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
const SANITIZERS: [&[u8]; 5] = [
    b"__asan_init",
    b"__hwasan_init",
    b"__lsan_init",
    b"__msan_init",
    b"__tsan_init",
];

/// Why no agent can see a program's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// It is for another processor, or has 32-bit pointers.
    Foreign,
    /// It has no dynamic loader.
    Static,
    /// Its C library is musl.
    Musl,
    /// The executable defines `malloc`.
    OwnMalloc,
    /// A sanitizer's runtime is its allocator.
    Sanitizer,
}

/// The cause and the fix, as a sentence about the program.
impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Foreign => {
                "it is built for another kind of processor than the agent; run a native build"
            }
            Self::Static => {
                "it is linked statically, so nothing can be loaded into it; link it dynamically, \
                 or with our libjemalloc.a"
            }
            Self::Musl => {
                "it is linked with musl, and the agent needs glibc; run a build for glibc"
            }
            Self::OwnMalloc => {
                "it has an allocator of its own built in, which the agent cannot reach; build it \
                 with the system's malloc"
            }
            Self::Sanitizer => "it has a sanitizer's allocator; build it without the sanitizer",
        })
    }
}

/// An ELF file. Each question reads only what it needs.
pub struct Program(ReadCache<File>);

/// Each symbol's name, and whether the file defines it. The names are read in one piece, since a
/// large program has hundreds of thousands.
fn symbols<'a>(
    elf: &Elf<'a>,
    table: &SymbolTable<'a, FileHeader64<Endianness>, Data<'a>>,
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

impl Program {
    /// `None` if it is no ELF file.
    pub fn read(file: File) -> Option<Self> {
        let data = ReadCache::new(file);
        let is_elf = (&data).read_bytes_at(0, 4) == Ok(b"\x7fELF");
        is_elf.then_some(Self(data))
    }

    fn elf(&self) -> Option<Elf<'_>> {
        Elf::parse(&self.0).ok()
    }

    /// The dynamic loader that it asks for.
    pub fn loader(&self) -> Option<PathBuf> {
        let elf = self.elf()?;
        let mut segments = elf.elf_program_headers().iter();
        let segment = segments.find(|segment| segment.p_type(elf.endian()) == elf::PT_INTERP)?;
        Some(OsStr::from_bytes(segment.interpreter(elf.endian(), elf.data()).ok()??).into())
    }

    /// The names of the libraries that it asks for itself.
    pub fn libraries(&self) -> Vec<Vec<u8>> {
        let read = || {
            let elf = self.elf()?;
            let (endian, sections) = (elf.endian(), elf.elf_section_table());
            let (entries, link) = sections.dynamic(endian, elf.data()).ok()??;
            let strings = sections.strings(endian, elf.data(), link).ok()?;
            let needed = entries.iter().filter(|it| it.tag(endian) == elf::DT_NEEDED);
            let names = needed.filter_map(|it| it.string(endian, strings).ok());
            Some(names.map(<[u8]>::to_vec).collect())
        };
        read().unwrap_or_default()
    }

    /// What keeps an agent from seeing its memory, if anything does.
    pub fn obstacle(&self) -> Option<Obstacle> {
        let Some(elf) = self.elf().filter(|elf| elf.architecture() == NATIVE) else {
            return Some(Obstacle::Foreign);
        };
        let dynamic = || symbols(&elf, elf.elf_dynamic_symbol_table());
        match self.loader() {
            // The loader can be run as a program, and then loads another.
            None if dynamic().any(|symbol| symbol == (b"_r_debug", true)) => None,
            None => Some(Obstacle::Static),
            Some(loader) if loader.to_string_lossy().contains("musl") => Some(Obstacle::Musl),
            _ if dynamic().any(|(name, _)| SANITIZERS.contains(&name)) => Some(Obstacle::Sanitizer),
            _ if dynamic().any(|symbol| symbol == (b"malloc", true)) => Some(Obstacle::OwnMalloc),
            _ => None,
        }
    }

    /// Whether our jemalloc is built into it, as by the crate. Stripping leaves the sign of that.
    pub fn has_our_jemalloc(&self) -> bool {
        (self.elf()).is_some_and(|elf| elf.section_by_name("jemalloc_sample_text").is_some())
    }

    /// Whether Go's linker has made it.
    pub fn is_go(&self) -> bool {
        (self.elf()).is_some_and(|elf| elf.section_by_name(".go.buildinfo").is_some())
    }

    /// The name of an allocator that is built in beside `malloc`, if its symbols show one.
    pub fn other_allocator(&self) -> Option<&'static str> {
        let elf = self.elf()?;
        let all = symbols(&elf, elf.elf_symbol_table())
            .chain(symbols(&elf, elf.elf_dynamic_symbol_table()));
        all.filter(|&(_, is_defined)| is_defined)
            .find_map(|(name, _)| {
                let found = OTHER_ALLOCATORS
                    .iter()
                    .find(|other| other.0.as_bytes() == name);
                found.map(|other| other.1)
            })
    }
}

impl Process {
    /// Its executable, which may be in its container, or deleted.
    pub fn program(&self) -> Option<Program> {
        Program::read(File::open(self.path("exe")).ok()?)
    }

    /// The file of its memory.
    pub fn open_memory(&self) -> std::io::Result<File> {
        File::open(self.path("mem"))
    }

    /// The environment that its program started with, unless it has written over that.
    pub fn environment(&self) -> Option<Vec<Vec<u8>>> {
        let all = fs::read(self.path("environ")).ok()?;
        let entries = all.split(|&byte| byte == 0).filter(|it| !it.is_empty());
        Some(entries.map(<[u8]>::to_vec).collect())
    }

    /// Whether the name of any of its mappings holds this text.
    pub fn has_mapping(&self, text: &str) -> Option<bool> {
        Some(self.text("maps")?.contains(text))
    }

    /// The kernel's short name for it.
    pub fn short_name(&self) -> Option<String> {
        Some(self.text("comm")?.trim_end_matches('\n').to_owned())
    }
}
