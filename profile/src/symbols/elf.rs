//! What an ELF file's headers say: its identity, its segments, and where its symbols are.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::path::{Path, PathBuf};

use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{Endianness, FileKind, ReadCache, ReadRef, elf};

use crate::model::{Error, Result, hex};

pub(super) trait Source: Read + Seek {}
impl<T: Read + Seek> Source for T {}

/// An open program, library or debug file.
pub(super) struct Elf<'a> {
    pub file: Box<dyn Source + 'a>,
    pub layout: Layout,
    /// What its links to other files are relative to. Empty if that is not known.
    pub path: PathBuf,
}

impl<'a> Elf<'a> {
    pub fn new(mut file: impl Read + Seek + 'a, path: PathBuf) -> Result<Self> {
        Ok(Self {
            layout: Layout::read(&mut file)?,
            file: Box::new(file),
            path,
        })
    }

    /// Paths come from profiles and from other files, and opening a pipe or a device could block.
    pub fn open(path: &Path) -> Result<Self> {
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("not a regular file").into());
        }
        Self::new(File::open(path)?, path.to_owned())
    }

    /// The symbol table that the file holds in xz form, as MiniDebugInfo.
    #[cfg(feature = "dwarf")]
    pub fn mini_debug_info(&mut self) -> Result<Option<Elf<'static>>> {
        use xz4rust::{DICT_SIZE_MIN, DICT_SIZE_PROFILE_9, XzDecoder, XzReader};
        const LIMIT: u64 = 256 << 20;
        let Some(section) = &self.layout.mini_debug_info else {
            return Ok(None);
        };
        let mut packed = Vec::new();
        self.file.seek(io::SeekFrom::Start(section.start))?;
        let size = section.end - section.start;
        (&mut self.file).take(size).read_to_end(&mut packed)?;
        let reader = XzReader::new_with_buffer_size_and_decoder(
            io::Cursor::new(packed),
            const { std::num::NonZero::new(8192).unwrap() },
            XzDecoder::in_heap_with_alloc_dict_size(DICT_SIZE_MIN, DICT_SIZE_PROFILE_9),
        );
        let mut bytes = Vec::new();
        let reason = match reader.take(LIMIT + 1).read_to_end(&mut bytes) {
            Ok(size) if size as u64 <= LIMIT => {
                return Elf::new(io::Cursor::new(bytes), PathBuf::new()).map(Some);
            }
            Ok(_) => format!("it is over the limit of {} MiB", LIMIT >> 20),
            Err(error) => error.to_string(),
        };
        Err(Error::Binary(format!(
            "its .gnu_debugdata cannot be unpacked ({reason})"
        )))
    }
}

/// A loaded segment that holds code.
pub(super) struct Segment {
    pub offset: u64,
    pub file_size: u64,
    pub address: u64,
    pub memory_size: u64,
    pub align: u64,
}

#[derive(Clone, Copy)]
pub(super) struct SymbolTable {
    pub offset: u64,
    pub size: u64,
    pub strings_offset: u64,
    /// `.symtab`, rather than the exports in `.dynsym`.
    pub is_full: bool,
}

/// `.gnu_debuglink`: the name and checksum of the separate debug file.
pub(super) struct DebugLink {
    pub name: Vec<u8>,
    pub crc: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// A program that is loaded at the addresses it was linked for.
    FixedProgram,
    Program,
    Library,
    Unknown,
}

pub(super) struct Layout {
    pub build_id: String,
    pub kind: Kind,
    pub machine: elf::Machine,
    pub is_64: bool,
    pub endian: Endianness,
    /// On 32-bit ARM, the lowest bit of a function's address is set for Thumb code.
    pub address_mask: u64,
    pub code: Vec<Segment>,
    /// False for a debug file, which describes the code but does not hold it.
    pub has_instructions: bool,
    pub has_dwarf: bool,
    pub table: Option<SymbolTable>,
    pub debug_link: Option<DebugLink>,
    /// Where `.gnu_debugdata` is in the file.
    #[cfg_attr(not(feature = "dwarf"), expect(dead_code))]
    mini_debug_info: Option<Range<u64>>,
}

impl Layout {
    pub fn read(file: &mut (impl Read + Seek)) -> Result<Self> {
        let data = ReadCache::new(file);
        match FileKind::parse(&data) {
            Ok(FileKind::Elf32) => Self::parse::<elf::FileHeader32<Endianness>>(&data),
            Ok(FileKind::Elf64) => Self::parse::<elf::FileHeader64<Endianness>>(&data),
            _ => {
                return Err(Error::Binary(
                    "not an ELF file; give the program or its debug file".to_owned(),
                ));
            }
        }
        .map_err(|error| Error::Binary(format!("the ELF file is truncated or damaged ({error})")))
    }

    fn parse<'a, Header: FileHeader<Endian = Endianness>>(
        data: impl ReadRef<'a>,
    ) -> object::Result<Self> {
        let header = Header::parse(data)?;
        let endian = header.endian()?;
        let (segments, sections) = (
            header.program_headers(endian, data)?,
            header.section_headers(endian, data)?,
        );
        // A debug file's segments point nowhere, and a file may have no sections.
        let in_sections = sections.iter().map(|section| section.notes(endian, data));
        let in_segments = segments.iter().map(|segment| segment.notes(endian, data));
        let build_id = in_sections.chain(in_segments).find_map(|notes| {
            let mut notes = notes.ok()??;
            std::iter::from_fn(|| notes.next().ok()?)
                .find(|note| {
                    note.name() == elf::ELF_NOTE_GNU && note.n_type(endian) == elf::NT_GNU_BUILD_ID
                })
                .map(|note| hex(note.desc()))
        });
        let table = [elf::SHT_SYMTAB, elf::SHT_DYNSYM]
            .into_iter()
            .find_map(|kind| {
                let section = sections
                    .iter()
                    .find(|section| section.sh_type(endian) == kind)?;
                Some(SymbolTable {
                    offset: section.sh_offset(endian).into(),
                    size: section.sh_size(endian).into(),
                    strings_offset: sections
                        .get(section.sh_link(endian) as usize)?
                        .sh_offset(endian)
                        .into(),
                    is_full: kind == elf::SHT_SYMTAB,
                })
            });
        let names = header.sections(endian, data).ok();
        let named = |name: &str| Some(names.as_ref()?.section_by_name(endian, name.as_bytes())?.1);
        let contents = |name: &str| named(name)?.file_range(endian);
        let debug_link = named(".gnu_debuglink").and_then(|section| {
            let (name, crc) = section.data(endian, data).ok()?.split_last_chunk()?;
            Some(DebugLink {
                name: name[..memchr::memchr(0, name)?].to_vec(),
                crc: object::Endian::read_u32(endian, *crc),
            })
        });
        let has_interpreter = segments
            .iter()
            .any(|segment| segment.p_type(endian) == elf::PT_INTERP);
        // Some libraries, such as glibc, can also be run. Unlike programs, they define versions.
        let kind = if header.e_type(endian) == elf::ET_EXEC {
            Kind::FixedProgram
        } else if has_interpreter && named(".gnu.version_d").is_none() {
            Kind::Program
        } else if header.e_entry(endian).into() == 0 {
            Kind::Library
        } else {
            Kind::Unknown
        };
        let code = segments.iter().filter(|segment| {
            segment.p_type(endian) == elf::PT_LOAD && segment.p_flags(endian).contains(elf::PF_X)
        });
        let code = code.map(|segment| Segment {
            offset: segment.p_offset(endian).into(),
            file_size: segment.p_filesz(endian).into(),
            address: segment.p_vaddr(endian).into(),
            memory_size: segment.p_memsz(endian).into(),
            align: segment.p_align(endian).into(),
        });
        Ok(Self {
            build_id: build_id.unwrap_or_default(),
            kind,
            machine: header.e_machine(endian),
            is_64: header.is_type_64(),
            endian,
            address_mask: !u64::from(header.e_machine(endian) == elf::EM_ARM),
            code: code.collect(),
            has_instructions: named(".text").is_none() || contents(".text").is_some(),
            has_dwarf: contents(".debug_info")
                .or(contents(".zdebug_info"))
                .is_some(),
            table,
            debug_link,
            mini_debug_info: contents(".gnu_debugdata")
                .map(|(offset, size)| offset..offset.saturating_add(size)),
        })
    }
}
