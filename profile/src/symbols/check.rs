//! Tells whether a file is the one that ran, even where the profile has no build id.
//!
//! A stack's addresses are return addresses, so the right file has a call before each of them.

use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

use object::elf;

use super::elf::{Elf, Kind, Segment};
use super::missing::is_c_library;
use super::symbol_table::Symbols;
use crate::model::{Error, Mapping, Profile, Result};

/// How many of a file's addresses are compared with its calls, at most.
const CALLS_CHECKED: usize = 512;

fn another_build(reason: &str) -> Result<()> {
    Err(Error::Binary(format!(
        "the file is another build: {reason}"
    )))
}

/// Whether x86 code ends in a `call`.
fn ends_in_x86_call(code: &[u8]) -> bool {
    let length_of_indirect = |modrm: u8, sib: u8| match (modrm >> 6, modrm & 7) {
        (0, 4) if sib & 7 == 5 => 7,
        (0, 5) => 6,
        (0, 4) => 3,
        (0 | 3, _) => 2,
        (1, base) => 3 + usize::from(base == 4),
        (_, base) => 6 + usize::from(base == 4),
    };
    (0..code.len()).any(|start| match code[start..] {
        [0xe8, _, _, _, _] => true,
        [0xff, modrm, ref rest @ ..] if modrm >> 3 & 7 == 2 => {
            length_of_indirect(modrm, rest.first().copied().unwrap_or(0)) == 2 + rest.len()
        }
        _ => false,
    })
}

/// Whether AArch64 code ends in `bl`, or in `blr` with or without pointer authentication.
fn ends_in_aarch64_call(code: &[u8]) -> bool {
    let last = code.last_chunk().copied().map(u32::from_le_bytes);
    last.is_some_and(|word| word >> 26 == 0b10_0101 || word & 0xfeff_f000 == 0xd63f_0000)
}

impl Elf<'_> {
    /// For each of the file's addresses, whether a call ends there, if the file tells. Our addresses
    /// are a call's last byte, and other converters leave the one after it.
    fn calls_at(&mut self, addresses: &[u64]) -> Result<Vec<Option<bool>>> {
        let ends_in_call = match self.layout.machine {
            elf::EM_X86_64 | elf::EM_386 if self.layout.has_instructions => ends_in_x86_call,
            elf::EM_AARCH64 if self.layout.has_instructions => ends_in_aarch64_call,
            #[cfg(feature = "dwarf")]
            _ if self.layout.has_dwarf && !self.layout.has_instructions => {
                // Damage is reported when lines are looked up.
                return Ok(super::dwarf::calls_at(self, addresses).unwrap_or_default());
            }
            _ => return Ok(Vec::new()),
        };
        let is_call = |&address: &u64| {
            let mut code = [0; 8];
            if let Some(segment) = self.layout.code.iter().find(|code| code.holds(address)) {
                let offset = segment
                    .offset
                    .wrapping_add(address.wrapping_sub(segment.address));
                self.file.seek(SeekFrom::Start(offset.saturating_sub(7)))?;
                self.file.read_exact(&mut code)?;
            }
            Ok(Some(ends_in_call(&code) || ends_in_call(&code[..7])))
        };
        addresses.iter().map(is_call).collect()
    }
}

impl Profile {
    /// Tests whether an ELF file can be the one behind one of the [mappings](Self::mappings).
    ///
    /// A build id settles that. Without one, the file must have calls where the stacks say. A debug
    /// file has no instructions, and lists its calls only if the code is optimised C or C++. Failing
    /// that, it must have code of the right size and functions at the addresses, which a similar
    /// build can have too.
    #[doc(hidden)]
    pub fn check_build(&self, mapping: &Mapping, file: impl Read + Seek) -> Result<()> {
        let mut elf = Elf::new(file, PathBuf::new())?;
        let at = self.mappings.iter().position(|ours| ours == mapping);
        let mut sampled: Vec<_> = (self.locations.iter().zip(0u32..))
            .filter(|(location, _)| location.mapping.is_some_and(|of| Some(of as usize) == at))
            .map(|(location, at)| (location.address, at))
            .collect();
        sampled.sort_unstable();
        let step = sampled.len().div_ceil(CALLS_CHECKED).max(1);
        let (addresses, locations): (Vec<_>, Vec<_>) = sampled.into_iter().step_by(step).unzip();
        let addresses = elf.layout.translate(mapping, &addresses)?;
        if !mapping.build_id.is_empty() {
            return Ok(());
        }

        let calls = elf.calls_at(&addresses)?;
        let checked = calls.iter().flatten().count();
        let strays = calls.iter().zip(locations);
        let strays: Vec<_> = strays
            .filter(|entry| *entry.0 == Some(false))
            .map(|entry| entry.1)
            .collect();
        // Language runtimes push a few return addresses by hand.
        if 3 * strays.len() > checked
            || !is_c_library(mapping) && 50 * self.surely_calls(&strays) > checked
        {
            return another_build("it has no calls where the process had");
        }
        // A process can split a mapping, so the right instructions outweigh the wrong size.
        if elf.layout.has_instructions && checked > 0 && strays.is_empty() {
            return Ok(());
        }
        let size = mapping.limit.saturating_sub(mapping.start);
        let has_size = |segment: &Segment| segment.mapped_sizes().any(|mapped| mapped == size);
        if (mapping.start, mapping.file_offset) != (0, 0) && !elf.layout.code.iter().any(has_size) {
            return another_build("its code has another size");
        }
        if elf.layout.has_instructions {
            return Ok(());
        }
        match (elf.layout.kind, mapping.file_name().contains(".so")) {
            (Kind::Library, false) => return another_build("it describes a library"),
            (Kind::Program | Kind::FixedProgram, true) => {
                return another_build("it describes a program");
            }
            _ => {}
        }
        let mut symbols = Symbols::new(addresses);
        symbols.add(&mut elf)?;
        if symbols.is_complete() && 5 * symbols.unnamed() > symbols.addresses.len() {
            return another_build("it has no functions where the process had");
        }
        Ok(())
    }

    /// How many of the locations must be calls. A stack's root need not be, as a coroutine's is made
    /// by hand. Nor need what seems to call the C library, as it may be code that a signal interrupted.
    fn surely_calls(&self, locations: &[u32]) -> usize {
        if locations.is_empty() {
            return 0;
        }
        let is_libc: Vec<_> = self.mappings.iter().map(is_c_library).collect();
        let mut is_call = vec![false; self.locations.len()];
        for record in self.records.iter() {
            let mut follows_libc = false;
            let stack = self.stacks.get(record.site.stack);
            for &at in &stack[..stack.len().saturating_sub(1)] {
                is_call[at as usize] |= !follows_libc;
                follows_libc =
                    (self.locations[at as usize].mapping).is_some_and(|of| is_libc[of as usize]);
            }
        }
        locations.iter().filter(|&&at| is_call[at as usize]).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_told_from_other_instructions() {
        for call in [
            &[0xe8, 1, 2, 3, 4][..],
            &[0xff, 0xd0],
            &[0x41, 0xff, 0x14, 0x24],
            &[0xff, 0x50, 8],
            &[0xff, 0x54, 0x24, 8],
            &[0xff, 0x15, 1, 2, 3, 4],
            &[0xff, 0x90, 1, 2, 3, 4],
            &[0xff, 0x14, 0xc5, 1, 2, 3, 4],
            &[0xff, 0x94, 0x24, 1, 2, 3, 4],
        ] {
            assert!(ends_in_x86_call(&[&[0x90], call].concat()), "{call:x?}");
            assert!(!ends_in_x86_call(&[call, &[0x90]].concat()), "{call:x?}");
        }
        assert!(!ends_in_x86_call(&[0xff, 0xe0]));
        let (bl, blr, blraa, b, ret) = (
            0x97ff_fff0,
            0xd63f_0020,
            0xd73f_0822,
            0x1400_0001,
            0xd65f_03c0,
        );
        let calls =
            [bl, blr, blraa, b, ret].map(|word: u32| ends_in_aarch64_call(&word.to_le_bytes()));
        assert_eq!(calls, [true, true, true, false, false]);
    }
}
