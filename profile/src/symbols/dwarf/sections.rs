//! Finds the debug sections of one ELF file, and unpacks those that are compressed.

use std::cell::{Cell, RefCell};
use std::io::{Seek, SeekFrom};
use std::rc::Rc;

use gimli::{Dwarf, Reader, RunTimeEndian, SectionId};
use object::read::elf::{CompressionHeader, FileHeader, SectionHeader};
use object::{CompressedData, CompressionFormat, Endianness, ReadCache, ReadRef, elf};

use super::bytes::{Bytes, SharedFile};
use crate::model::{Error, Result};
use crate::symbols::elf::{Layout, Source};

/// Entries and lines are read in long runs, and strings one by one.
const PAGE: usize = 8 << 10;
const PAGE_OF_STRINGS: usize = 1 << 10;

pub(super) fn damaged(error: impl std::fmt::Display) -> Error {
    Error::Binary(format!(
        "the DWARF data cannot be read ({error}); ask for function names only"
    ))
}

struct Section {
    name: String,
    offset: u64,
    size: u64,
    /// How it is compressed, and its size after unpacking.
    packing: Option<(CompressionFormat, u64)>,
}

pub(super) struct Sections<'a> {
    file: SharedFile<'a>,
    file_size: u64,
    endian: RunTimeEndian,
    all: Vec<Section>,
    /// How many more bytes may be unpacked.
    room: Cell<u64>,
}

/// Reads the section headers alone. `object::File` would also load the symbol table.
fn list<'a, Header: FileHeader<Endian = Endianness>>(
    data: impl ReadRef<'a>,
) -> object::Result<Vec<Section>> {
    let header = Header::parse(data)?;
    let endian = header.endian()?;
    let (table, mut all) = (header.sections(endian, data)?, Vec::new());
    for header in table.iter() {
        let name = String::from_utf8_lossy(table.section_name(endian, header)?);
        let Some((offset, size)) = header.file_range(endian).filter(|_| name.contains("debug"))
        else {
            continue;
        };
        let (offset, size, packing) = if let Some(it) = header.compression(endian, data)? {
            let format = match it.0.ch_type(endian) {
                elf::ELFCOMPRESS_ZLIB => CompressionFormat::Zlib,
                elf::ELFCOMPRESS_ZSTD => CompressionFormat::Zstandard,
                _ => CompressionFormat::Unknown,
            };
            (it.1, it.2, Some((format, it.0.ch_size(endian).into())))
        } else if name.starts_with(".zdebug")
            && let Ok([b'Z', b'L', b'I', b'B', unpacked @ ..]) = data.read_at::<[u8; 12]>(offset)
        {
            let packing = (CompressionFormat::Zlib, u64::from_be_bytes(*unpacked));
            (offset + 12, size.saturating_sub(12), Some(packing))
        } else {
            (offset, size, None)
        };
        all.push(Section {
            name: name.replace(".zdebug", ".debug"),
            offset,
            size,
            packing,
        });
    }
    Ok(all)
}

impl<'a> Sections<'a> {
    /// At most `room` bytes will be unpacked.
    pub fn new(mut file: Box<dyn Source + 'a>, layout: &Layout, room: u64) -> Result<Self> {
        let all = match layout.is_64 {
            true => list::<elf::FileHeader64<Endianness>>(&ReadCache::new(&mut file)),
            false => list::<elf::FileHeader32<Endianness>>(&ReadCache::new(&mut file)),
        };
        Ok(Self {
            all: all.map_err(damaged)?,
            file_size: file.seek(SeekFrom::End(0))?,
            file: Rc::new(RefCell::new(file)),
            endian: match layout.endian {
                Endianness::Little => RunTimeEndian::Little,
                Endianness::Big => RunTimeEndian::Big,
            },
            room: Cell::new(room),
        })
    }

    /// The section of that name, which is empty if there is none.
    pub fn named(&self, name: &str) -> Result<Bytes<'a>> {
        let Some(section) = self.all.iter().find(|section| section.name == name) else {
            return Ok(Bytes::in_memory(&[], self.endian));
        };
        let size = (usize::try_from(section.size).ok())
            .filter(|_| section.offset.saturating_add(section.size) <= self.file_size)
            .ok_or_else(|| damaged(format!("{name} is cut short")))?;
        let page = match name.trim_end_matches(".dwo").ends_with("_str") {
            true => PAGE_OF_STRINGS,
            false => PAGE,
        };
        let bytes = Bytes::in_file(self.file.clone(), section.offset, size, page, self.endian);
        let Some((format, uncompressed_size)) = section.packing else {
            return Ok(bytes);
        };
        let room = self.room.get().checked_sub(uncompressed_size);
        let too_large = || Error::Binary("its DWARF is compressed; ask for lines".to_owned());
        self.room.set(room.ok_or_else(too_large)?);
        let packed = CompressedData {
            format,
            data: &bytes.to_slice().map_err(damaged)?,
            uncompressed_size,
        };
        let unpacked = packed.decompress().map_err(damaged)?;
        Ok(Bytes::in_memory(&unpacked, self.endian))
    }

    /// A section of a `.dwo` or `.dwp` file.
    pub fn split(&self, id: SectionId) -> Result<Bytes<'a>> {
        self.named(id.dwo_name().unwrap_or_default())
    }

    /// The sections that tell of functions and lines.
    pub fn dwarf(&self) -> Result<Dwarf<Bytes<'a>>> {
        use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugTypes};
        Dwarf::load(|id| match id {
            DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugTypes => self.named(""),
            id => self.named(id.name()),
        })
    }
}
