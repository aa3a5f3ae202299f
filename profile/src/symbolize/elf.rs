//! Looks addresses up in an ELF symbol table. The table streams past the sorted addresses, so
//! memory follows the number of addresses rather than the size of the file.

use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};

use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{Endianness, FileKind, ReadCache, ReadRef, elf};

use crate::model::hex;
use crate::{Error, Mapping, Result};

const SYMBOLS_PER_READ: u64 = 4096;
const LONGEST_NAME: u64 = 64 << 10;

/// The answers for a list of addresses.
pub(super) struct Symbols {
    /// Each address as the file counts it.
    #[cfg_attr(not(feature = "dwarf"), expect(dead_code))]
    pub addresses: Vec<u64>,
    /// For each address, its entry in `names`.
    pub found: Vec<Option<usize>>,
    /// Linker names.
    pub names: Vec<String>,
    /// False for a stripped file, which lists only what it exports.
    pub has_full_table: bool,
}

struct Segment {
    offset: u64,
    file_size: u64,
    address: u64,
    memory_size: u64,
    align: u64,
    is_code: bool,
}

#[derive(Clone, Copy)]
struct SymbolTable {
    offset: u64,
    size: u64,
    strings_offset: u64,
    is_full: bool,
}

/// What the headers say.
pub(super) struct Layout {
    pub build_id: String,
    is_64: bool,
    endian: Endianness,
    /// On 32-bit ARM, the lowest bit of a function's address marks Thumb code.
    address_mask: u64,
    segments: Vec<Segment>,
    table: Option<SymbolTable>,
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

    fn parse<'a, Elf: FileHeader<Endian = Endianness>>(
        data: impl ReadRef<'a>,
    ) -> object::Result<Self> {
        let header = Elf::parse(data)?;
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
        let loaded = segments
            .iter()
            .filter(|segment| segment.p_type(endian) == elf::PT_LOAD);
        let segments = loaded.map(|segment| Segment {
            offset: segment.p_offset(endian).into(),
            file_size: segment.p_filesz(endian).into(),
            address: segment.p_vaddr(endian).into(),
            memory_size: segment.p_memsz(endian).into(),
            align: segment.p_align(endian).into(),
            is_code: segment.p_flags(endian).contains(elf::PF_X),
        });
        Ok(Self {
            build_id: build_id.unwrap_or_default(),
            is_64: header.is_type_64(),
            endian,
            address_mask: !u64::from(header.e_machine(endian) == elf::EM_ARM),
            segments: segments.collect(),
            table,
        })
    }

    /// What to add to an address of the process to get the file's.
    fn bias(&self, mapping: &Mapping) -> Option<u64> {
        let size = mapping.limit.saturating_sub(mapping.start);
        let (offset, end) = (
            mapping.file_offset,
            mapping.file_offset.saturating_add(size),
        );
        let code = || self.segments.iter().filter(|segment| segment.is_code);
        let first_address = if code().all(|segment| segment.file_size == segment.memory_size) {
            let overlap = |segment: &&Segment| {
                segment
                    .offset
                    .saturating_add(segment.file_size)
                    .min(end)
                    .saturating_sub(segment.offset.max(offset))
            };
            let segment = code()
                .max_by_key(overlap)
                .filter(|segment| overlap(segment) > 0)?;
            segment
                .address
                .wrapping_sub(segment.offset)
                .wrapping_add(offset)
        } else {
            // A debug file keeps its segments' addresses but not their offsets. The two agree modulo
            // the alignment, and a mapping starts less than a page before its segment.
            let segment = code().min_by_key(|segment| segment.memory_size.abs_diff(size))?;
            segment
                .address
                .wrapping_sub(segment.address.wrapping_sub(offset) % segment.align.max(1))
        };
        Some(first_address.wrapping_sub(mapping.start))
    }

    /// For each of the sorted `addresses`, the offset of its function's name.
    fn scan<S: Sym<Endian = Endianness>>(
        &self,
        file: &mut (impl Read + Seek),
        table: SymbolTable,
        addresses: &[u64],
    ) -> Result<Vec<Option<u32>>> {
        // The innermost function wins. Among aliases an exported name does, and then the one listed first.
        let mut best = vec![None::<((u64, bool), u32)>; addresses.len()];
        let entry_size = size_of::<S>() as u64;
        let mut left = table.size / entry_size;
        let mut chunk = Vec::new();
        file.seek(SeekFrom::Start(table.offset))?;
        while left > 0 {
            let count = left.min(SYMBOLS_PER_READ);
            left -= count;
            chunk.resize((count * entry_size) as usize, 0);
            file.read_exact(&mut chunk)?;
            let symbols = object::pod::slice_from_all_bytes::<S>(&chunk)
                .expect("whole entries, of any alignment");
            for symbol in symbols {
                if !matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC)
                    || symbol.is_undefined(self.endian)
                {
                    continue;
                }
                let start = symbol.st_value(self.endian).into() & self.address_mask;
                let end = start.saturating_add(symbol.st_size(self.endian).into());
                let rank = (start, !symbol.is_local());
                let first = addresses.partition_point(|&address| address < start);
                for (_, best) in addresses[first..]
                    .iter()
                    .zip(&mut best[first..])
                    .take_while(|entry| *entry.0 < end)
                {
                    if best.is_none_or(|best| rank > best.0) {
                        *best = Some((rank, symbol.st_name(self.endian)));
                    }
                }
            }
        }
        Ok(best
            .into_iter()
            .map(|best| best.map(|best| best.1))
            .collect())
    }
}

/// `addresses` are the process's, in ascending order.
pub(super) fn look_up(
    file: &mut (impl Read + Seek),
    mapping: &Mapping,
    addresses: impl Iterator<Item = u64>,
) -> Result<Symbols> {
    let layout = Layout::read(file)?;
    if !mapping.build_id.is_empty() && layout.build_id != mapping.build_id {
        return Err(Error::WrongBuild {
            expected: mapping.build_id.clone(),
            found: layout.build_id,
        });
    }
    let bias = layout.bias(mapping);
    let bias = bias.ok_or_else(|| {
        Error::Binary("the file has no code where the process had; is it another build?".to_owned())
    })?;
    let addresses: Vec<_> = addresses
        .map(|address| address.wrapping_add(bias))
        .collect();
    let Some(table) = layout.table else {
        return Ok(Symbols {
            found: vec![None; addresses.len()],
            addresses,
            names: Vec::new(),
            has_full_table: false,
        });
    };
    let offsets = if layout.is_64 {
        layout.scan::<elf::Sym64<Endianness>>(file, table, &addresses)?
    } else {
        layout.scan::<elf::Sym32<Endianness>>(file, table, &addresses)?
    };
    let mut distinct: Vec<_> = offsets.iter().flatten().copied().collect();
    distinct.sort_unstable();
    distinct.dedup();
    let found = offsets
        .iter()
        .map(|offset| distinct.binary_search(&(*offset)?).ok())
        .collect();
    let names = read_names(file, table.strings_offset, &distinct)?;
    Ok(Symbols {
        addresses,
        found,
        names,
        has_full_table: table.is_full,
    })
}

fn read_names(
    file: &mut (impl Read + Seek),
    strings_offset: u64,
    offsets: &[u32],
) -> Result<Vec<String>> {
    file.seek(SeekFrom::Start(strings_offset))?;
    let mut file = BufReader::new(file);
    let mut position = 0;
    let mut name = Vec::new();
    let read = |&offset: &u32| {
        file.seek_relative(i64::from(offset) - position)?;
        name.clear();
        position =
            i64::from(offset) + (&mut file).take(LONGEST_NAME).read_until(0, &mut name)? as i64;
        Ok(String::from_utf8_lossy(name.strip_suffix(&[0]).unwrap_or(&name)).into_owned())
    };
    offsets.iter().map(read).collect()
}
