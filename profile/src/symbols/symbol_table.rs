//! Looks addresses up in ELF symbol tables. A table streams past the sorted addresses, so memory
//! follows the number of addresses rather than the size of the file.

use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};

use object::read::elf::Sym;
use object::{Endianness, elf};

use super::elf::{Elf, Layout, SymbolTable};
use crate::model::Result;

const SYMBOLS_PER_READ: u64 = 4096;
const LONGEST_NAME: u64 = 64 << 10;

/// The answers for a list of addresses.
pub(super) struct Symbols {
    /// Each address as the file counts it, in ascending order.
    pub addresses: Vec<u64>,
    /// For each address, its entry in `names`.
    pub found: Vec<Option<usize>>,
    /// Linker names.
    pub names: Vec<String>,
    /// False while every file was stripped, and listed only what it exports.
    has_full_table: bool,
}

impl Symbols {
    pub fn new(addresses: Vec<u64>) -> Self {
        Self {
            found: vec![None; addresses.len()],
            addresses,
            names: Vec::new(),
            has_full_table: false,
        }
    }

    pub fn unnamed(&self) -> usize {
        self.found.iter().filter(|found| found.is_none()).count()
    }

    /// Only a full symbol table settles that an address has no name.
    pub fn is_complete(&self) -> bool {
        self.has_full_table || self.unnamed() == 0
    }

    /// Names those of the unnamed addresses that are inside a function of the file's table.
    pub fn add(&mut self, Elf { file, layout, .. }: &mut Elf) -> Result<()> {
        let Some(table) = layout.table else {
            return Ok(());
        };
        let mut offsets = if layout.is_64 {
            scan::<elf::Sym64<Endianness>>(layout, file, table, &self.addresses)?
        } else {
            scan::<elf::Sym32<Endianness>>(layout, file, table, &self.addresses)?
        };
        for (offset, found) in offsets.iter_mut().zip(&self.found) {
            offset.take_if(|_| found.is_some());
        }
        let mut distinct: Vec<_> = offsets.iter().flatten().copied().collect();
        distinct.sort_unstable();
        distinct.dedup();
        let names = read_names(file, table.strings_offset, &distinct)?;
        for (offset, found) in offsets.iter().zip(&mut self.found) {
            let at = offset.and_then(|offset| distinct.binary_search(&offset).ok());
            if let Some(at) = at.filter(|&at| !names[at].is_empty()) {
                *found = Some(self.names.len() + at);
            }
        }
        self.names.extend(names);
        self.has_full_table |= table.is_full;
        Ok(())
    }
}

/// For each of the sorted `addresses`, the offset of its function's name.
fn scan<S: Sym<Endian = Endianness>>(
    layout: &Layout,
    file: &mut (impl Read + Seek),
    table: SymbolTable,
    addresses: &[u64],
) -> Result<Vec<Option<u32>>> {
    #[derive(Clone, Copy)]
    struct Best {
        start: u64,
        is_exported: bool,
        name: u32,
    }
    // The innermost function wins. Among aliases an exported name does, and then the one listed first.
    let rank = |it: Best| (it.start, it.is_exported);
    let mut best = vec![None; addresses.len()];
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
                || symbol.is_undefined(layout.endian)
            {
                continue;
            }
            let start = symbol.st_value(layout.endian).into() & layout.address_mask;
            let end = start.saturating_add(symbol.st_size(layout.endian).into());
            let is_exported = !symbol.is_local();
            let first = addresses.partition_point(|&address| address < start);
            for (_, best) in addresses[first..]
                .iter()
                .zip(&mut best[first..])
                .take_while(|entry| *entry.0 < end)
            {
                if best.is_none_or(|best| (start, is_exported) > rank(best)) {
                    let name = symbol.st_name(layout.endian);
                    *best = Some(Best {
                        start,
                        is_exported,
                        name,
                    });
                }
            }
        }
    }
    Ok(best.into_iter().map(|best| Some(best?.name)).collect())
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
