//! The target's executable and libraries, read from its memory.
//!
//! The files will not do: its libc may have been replaced on disk, or be in another container.
//! The memory is the target's to write, so every walk here is bounded.

use std::io;
use std::ops::Range;

use jemalloc_prof_ledger::process::Line;

use super::target::{Target, mapping_at, word_at};

const DT_HASH: u64 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_STRSZ: u64 = 10;
const DT_GNU_HASH: u64 = 0x6fff_fef5;
const SYMBOL_SIZE: u64 = 24;
/// No list or chain is followed further than this.
const LONGEST: usize = 8192;

/// A loaded ELF file.
#[derive(Clone, Default)]
pub struct Object {
    /// Its file, as `maps` has it.
    pub path: String,
    /// What the loader added to its addresses.
    pub bias: u64,
    /// From its first mapping to its last that holds code.
    pub span: Range<u64>,
    symbols: u64,
    strings: u64,
    strings_size: u64,
    hash: Option<u64>,
    gnu_hash: Option<u64>,
}

impl Object {
    /// `dynamic` is the address of its dynamic section.
    fn read(target: &Target, maps: &[Line], bias: u64, dynamic: u64) -> io::Result<Self> {
        let home = mapping_at(maps, dynamic).ok_or(io::ErrorKind::NotFound)?;
        let mut object = Self {
            path: home.name.clone(),
            bias,
            ..Self::default()
        };
        let before = maps.partition_point(|line| line.range.start <= dynamic);
        let own = maps[..before].iter().rev();
        for line in own.take_while(|line| line.range.start >= bias) {
            object.span.start = line.range.start;
            if line.is_executable {
                object.span.end = object.span.end.max(line.range.end);
            }
        }
        let entries = target.read(dynamic, (home.range.end - dynamic).min(4096) as usize)?;
        for entry in entries.chunks_exact(16) {
            let value = word_at(entry, 8);
            // The loader relocates these, unless the section is read-only.
            let address = if value < bias {
                value.wrapping_add(bias)
            } else {
                value
            };
            match word_at(entry, 0) {
                0 => break,
                DT_HASH => object.hash = Some(address),
                DT_GNU_HASH => object.gnu_hash = Some(address),
                DT_SYMTAB => object.symbols = address,
                DT_STRTAB => object.strings = address,
                DT_STRSZ => object.strings_size = value,
                _ => {}
            }
        }
        Ok(object)
    }

    /// The shared library whose ELF header is at `base`.
    pub fn at(target: &Target, maps: &[Line], base: u64) -> io::Result<Self> {
        let page = target.read(base, 4096)?;
        let table = page.get(word_at(&page, 32) as usize..).unwrap_or_default();
        let mut headers = table.chunks_exact(56).take(page[56].into());
        let dynamic = headers.find(|header| header[..4] == libc::PT_DYNAMIC.to_ne_bytes());
        let dynamic = word_at(dynamic.ok_or(io::ErrorKind::InvalidData)?, 16);
        Self::read(target, maps, base, base.wrapping_add(dynamic))
    }

    /// What this loader has loaded, in the order in which it looks up symbols.
    pub fn loaded(&self, target: &Target, maps: &[Line]) -> io::Result<Vec<Self>> {
        let debug = self.symbol(target, "_r_debug");
        let mut link = target.word(debug.ok_or(io::ErrorKind::NotFound)?.start.wrapping_add(8))?;
        let mut objects = Vec::new();
        while link != 0 {
            if objects.len() == LONGEST {
                return Err(io::ErrorKind::InvalidData.into());
            }
            // A `link_map` begins with l_addr, l_name, l_ld and l_next.
            let fields = target.read(link, 32)?;
            let (bias, dynamic) = (word_at(&fields, 0), word_at(&fields, 16));
            objects.push(Self::read(target, maps, bias, dynamic)?);
            link = word_at(&fields, 24);
        }
        Ok(objects)
    }

    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// The names of its symbols and their versions, each ended by a zero.
    pub fn strings(&self, target: &Target) -> io::Result<Vec<u8>> {
        target.read(self.strings, self.strings_size.min(1 << 20) as usize)
    }

    /// The addresses that a symbol covers, if this object defines it.
    pub fn symbol(&self, target: &Target, name: &str) -> Option<Range<u64>> {
        let entry = |table: u64, index: u64| {
            let bytes = target.read(table.wrapping_add(4 * index), 4).ok()?;
            Some(u64::from(u32::from_ne_bytes(*bytes.first_chunk()?)))
        };
        let defined = |index: u64| {
            let address = self.symbols.wrapping_add(index * SYMBOL_SIZE);
            let symbol = target.read(address, SYMBOL_SIZE as usize).ok()?;
            let name_at = u32::from_ne_bytes(*symbol.first_chunk()?);
            let has_section = symbol[6..8] != [0, 0];
            let start = self.bias.wrapping_add(word_at(&symbol, 8));
            (has_section && target.string(self.strings.wrapping_add(name_at.into())) == name)
                .then(|| start..start.saturating_add(word_at(&symbol, 16)))
        };
        if let Some(table) = self.gnu_hash {
            let hash = u64::from(object::elf::gnu_hash(name.as_bytes()));
            let (buckets, first_symbol) = (entry(table, 0)?, entry(table, 1)?);
            let first_bucket = 4 + 2 * entry(table, 2)?;
            let start = entry(table, first_bucket + hash.checked_rem(buckets)?)?;
            for index in (start..).take(LONGEST) {
                let place = first_bucket + buckets + index.checked_sub(first_symbol)?;
                let stored = entry(table, place)?;
                let found = (stored | 1 == hash | 1).then(|| defined(index)).flatten();
                if found.is_some() || stored & 1 != 0 {
                    return found;
                }
            }
            return None;
        }
        let table = self.hash?;
        let (buckets, hash) = (entry(table, 0)?, object::elf::hash(name.as_bytes()));
        let first = entry(table, 2 + u64::from(hash).checked_rem(buckets)?);
        let chain = std::iter::successors(first, |index| entry(table, 2 + buckets + index));
        (chain.take(LONGEST).take_while(|&index| index != 0)).find_map(defined)
    }

    /// The address of these bytes in its code.
    pub fn find_code(&self, target: &Target, maps: &[Line], bytes: &[u8]) -> Option<u64> {
        const STEP: u64 = 32 << 10;
        let is_own = |line: &&Line| line.is_executable && self.span.contains(&line.range.start);
        maps.iter().filter(is_own).find_map(|line| {
            line.range.clone().step_by(STEP as usize).find_map(|start| {
                let len = (line.range.end - start).min(STEP + bytes.len() as u64);
                let code = target.read(start, len as usize).ok()?;
                let found = code.windows(bytes.len()).position(|it| it == bytes);
                Some(start + found? as u64)
            })
        })
    }
}

/// The minor number of the newest `GLIBC_2.N` in a table of strings.
pub fn newest_glibc(strings: &[u8]) -> u32 {
    let minor = |name: &[u8]| {
        let version = std::str::from_utf8(name.strip_prefix(b"GLIBC_2.")?).ok()?;
        version.split('.').next()?.parse().ok()
    };
    let names = strings.split(|&byte| byte == 0);
    names.filter_map(minor).max().unwrap_or(0)
}
