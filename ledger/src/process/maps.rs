//! What the kernel says of a process's address space.
//!
//! `smaps` would count each mapping's pages too, but it holds up every `mmap` while it does.

use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{BufRead, BufReader};
use std::ops::Range;

use super::Process;
use crate::error::{Error, Result};
use crate::memory::Budget;

/// One line of `maps`.
pub struct Line {
    /// Its addresses.
    pub range: Range<u64>,
    /// Whether it holds code.
    pub is_executable: bool,
    /// Whether it can be used at all.
    pub is_accessible: bool,
    /// Whether it can be written, and is not shared.
    pub is_private_data: bool,
    /// Its file, the kernel's or the program's name for it, or empty.
    pub name: String,
    pub(crate) backing: Backing,
}

/// Tells which page of which file or shared memory is at an address, for any process.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Backing {
    /// The same for all mappings of one file, and 0 for anonymous memory.
    pub file: u64,
    /// The address at which the file would begin. It may wrap.
    pub base: u64,
}

impl Line {
    pub(crate) fn parse(line: &str) -> Option<Self> {
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let address = |text| u64::from_str_radix(text, 16).ok();
        let access = fields.next()?;
        let (offset, device, inode) = (address(fields.next()?)?, fields.next()?, fields.next()?);
        let name = fields.next().unwrap_or_default().trim_start();
        // SysV segments are numbered apart from the other files of their device.
        let file = (device, inode, name.starts_with("/SYSV"));
        let backing = match device {
            "00:00" => Backing::default(),
            _ => Backing {
                file: BuildHasherDefault::<DefaultHasher>::new().hash_one(file),
                base: address(start)?.wrapping_sub(offset),
            },
        };
        Some(Self {
            backing,
            range: address(start)?..address(end)?,
            is_executable: access.contains('x'),
            is_accessible: !access.starts_with("---"),
            is_private_data: access.starts_with("rw") && access.ends_with('p'),
            name: name.to_owned(),
        })
    }

    /// The last part of its file's path, or else its whole name.
    pub fn file_name(&self) -> &str {
        self.name.rsplit('/').next().unwrap_or_default()
    }

    /// Whether a `malloc` could have made it. A program may have protected some of an object's pages.
    pub fn could_be_heap(&self) -> bool {
        let name = self.name.as_str();
        self.is_accessible && (matches!(name, "" | "[heap]") || name.starts_with("[anon:"))
    }

    /// Whether it is only address space, as a guard or a heap's future is.
    pub fn is_reserved(&self) -> bool {
        !self.is_accessible && self.name.is_empty()
    }
}

impl Process {
    /// Its mappings, by address, or none if they cannot be read.
    pub fn mappings(&self) -> Vec<Line> {
        self.maps(&mut Budget::default()).unwrap_or_default()
    }

    /// Its mappings, by address.
    pub(crate) fn maps(&self, budget: &mut Budget) -> Result<Vec<Line>> {
        let path = self.path("maps");
        let failed = |source| Error::io(format!("read {}", path.display()), source);
        let mut lines = Vec::<Line>::new();
        for line in BufReader::new(File::open(&path).map_err(failed)?).split(b'\n') {
            let line = line.map_err(failed)?;
            budget.entry(line.len())?;
            // The file is made piece by piece, so a mapping that grows meanwhile can come twice.
            let from = lines.last().map_or(0, |last| last.range.end);
            let line = Line::parse(&String::from_utf8_lossy(&line));
            lines.extend(line.filter(|line| line.range.end > from).map(|line| Line {
                range: line.range.start.max(from)..line.range.end,
                ..line
            }));
        }
        Ok(lines)
    }
}
