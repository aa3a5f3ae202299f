//! Another process's memory, for many small reads.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::Process;

/// Memory is read in blocks of this size, and this many of them are kept.
const BLOCK: u64 = 4096;
const BLOCKS: usize = 1024;

#[derive(Clone, Default)]
struct Block {
    number: Option<u64>,
    bytes: Vec<u8>,
}

/// A process's memory, with the blocks that were read last.
pub struct Memory {
    file: Arc<File>,
    blocks: Vec<Block>,
    /// How many blocks have been read.
    pub(crate) fetched: u64,
}

impl Process {
    /// Opens its memory. `given` is that file, if the process has handed it over itself.
    pub fn memory(&self, given: Option<Arc<File>>) -> io::Result<Memory> {
        // A process that has since changed its user, or forbidden tracing, is left alone.
        File::open(self.path("pagemap"))?;
        let file = given.map_or_else(|| File::open(self.path("mem")).map(Arc::new), Ok)?;
        let blocks = vec![Block::default(); BLOCKS];
        Ok(Memory {
            file,
            blocks,
            fetched: 0,
        })
    }
}

/// A process's memory, for a few reads. It may be that of this very process.
pub(crate) enum Peek {
    /// Other threads use this file too.
    Given(Arc<File>),
    /// This one is read without `pread`, which a node's seccomp filter need not allow.
    Opened(File),
}

impl Peek {
    /// `given` is as for [`Process::memory`].
    pub fn open(process: &Process, given: Option<Arc<File>>) -> Option<Self> {
        let open = || File::open(process.path("mem")).ok().map(Self::Opened);
        given.map(Self::Given).or_else(open)
    }

    /// Fills as much of `to` as can be read, and returns how much that is.
    pub fn read(&mut self, address: u64, to: &mut [u8]) -> Option<usize> {
        match self {
            Self::Given(file) => file.read_at(to, address),
            Self::Opened(file) => file
                .seek(SeekFrom::Start(address))
                .and_then(|_| file.read(to)),
        }
        .ok()
    }
}

/// Tells when the address space that a [`Memory`] was opened for is gone.
pub struct Witness(Arc<File>);

impl Witness {
    /// Whether the process has exited, or called `exec`.
    pub fn has_ended(&self) -> bool {
        // An address that is not mapped gives an error. Only a lost address space gives nothing.
        matches!(self.0.read_at(&mut [0], 0), Ok(0))
    }
}

impl Memory {
    /// A witness that outlives this.
    pub fn witness(&self) -> Witness {
        Witness(self.file.clone())
    }

    fn block(&mut self, number: u64) -> Option<&[u8]> {
        let block = &mut self.blocks[number as usize % BLOCKS];
        if block.number != Some(number) {
            block.number = None;
            self.fetched += 1;
            block.bytes.resize(BLOCK as usize, 0);
            (self.file.read_exact_at(&mut block.bytes, number * BLOCK)).ok()?;
            block.number = Some(number);
        }
        Some(&block.bytes)
    }

    /// Drops the blocks that were read.
    pub(crate) fn forget(&mut self) {
        self.blocks.iter_mut().for_each(|block| block.number = None);
    }

    /// Fills as much of `to` as can be read now, and returns how much that is.
    pub(crate) fn read(&self, address: u64, to: &mut [u8]) -> usize {
        self.file.read_at(to, address).unwrap_or(0)
    }

    /// Fills `to` from `address`, unless some of that cannot be read.
    pub fn copy(&mut self, mut address: u64, mut to: &mut [u8]) -> Option<()> {
        while !to.is_empty() {
            let from = &self.block(address / BLOCK)?[(address % BLOCK) as usize..];
            let len = from.len().min(to.len());
            to.split_off_mut(..len)?.copy_from_slice(&from[..len]);
            address = address.checked_add(len as u64)?;
        }
        Some(())
    }
}
