//! Reads a section of a file a page at a time, so that memory does not follow the file's size.
//!
//! The file is read, and not mapped: mapped pages would count as the process's own.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt;
use std::io::{Read, Seek, SeekFrom};
use std::rc::Rc;

use gimli::{Error, ReaderOffsetId, Result, RunTimeEndian};

use crate::symbols::elf::Source;

/// How many pages each section keeps.
const KEPT_PAGES: usize = 16;

pub(super) type SharedFile<'a> = Rc<RefCell<Box<dyn Source + 'a>>>;

#[derive(Clone, Default)]
struct Page {
    /// Its offset in the section.
    start: usize,
    bytes: Rc<[u8]>,
}

impl Page {
    /// What it has from that offset in the section on.
    #[inline]
    fn from(&self, at: usize) -> &[u8] {
        (self.bytes.get(at.wrapping_sub(self.start)..)).unwrap_or_default()
    }
}

enum Section<'a> {
    InMemory(Page),
    InFile {
        file: SharedFile<'a>,
        offset: u64,
        size: usize,
        page_size: usize,
        kept: RefCell<Vec<Page>>,
    },
}

impl Section<'_> {
    /// The page that holds `at`, which is within the section.
    #[cold]
    fn page(&self, at: usize) -> Result<Page> {
        match self {
            Self::InMemory(page) => Ok(page.clone()),
            Self::InFile {
                file,
                offset,
                size,
                page_size,
                kept,
            } => {
                let page = &mut kept.borrow_mut()[at / page_size % KEPT_PAGES];
                if page.from(at).is_empty() {
                    let start = at - at % page_size;
                    let mut bytes = vec![0; (size - start).min(*page_size)];
                    let mut file = file.borrow_mut();
                    (file.seek(SeekFrom::Start(offset + start as u64)))
                        .and_then(|_| file.read_exact(&mut bytes))
                        .map_err(|_| Error::Io)?;
                    let bytes = bytes.into();
                    *page = Page { start, bytes };
                }
                Ok(page.clone())
            }
        }
    }
}

/// A range of a section, as gimli reads it.
#[derive(Clone)]
pub(super) struct Bytes<'a> {
    section: Rc<Section<'a>>,
    /// The page that was read last.
    page: Page,
    start: usize,
    end: usize,
    endian: RunTimeEndian,
}

impl<'a> Bytes<'a> {
    pub fn in_memory(bytes: &[u8], endian: RunTimeEndian) -> Self {
        let (size, bytes) = (bytes.len(), bytes.into());
        Self::whole(Section::InMemory(Page { start: 0, bytes }), size, endian)
    }

    /// The `size` bytes at `offset`, all of which the file must have.
    pub fn in_file(
        file: SharedFile<'a>,
        offset: u64,
        size: usize,
        page_size: usize,
        endian: RunTimeEndian,
    ) -> Self {
        let kept = RefCell::new(vec![Page::default(); KEPT_PAGES]);
        let section = Section::InFile {
            file,
            offset,
            size,
            page_size,
            kept,
        };
        Self::whole(section, size, endian)
    }

    fn whole(section: Section<'a>, size: usize, endian: RunTimeEndian) -> Self {
        Self {
            section: Rc::new(section),
            page: Page::default(),
            start: 0,
            end: size,
            endian,
        }
    }

    #[inline]
    fn check(&self, len: usize) -> Result<()> {
        match len <= self.end - self.start {
            true => Ok(()),
            false => Err(Error::UnexpectedEof(ReaderOffsetId(self.start as u64))),
        }
    }

    #[cold]
    fn read_pages(&mut self, mut to: &mut [u8]) -> Result<()> {
        while !to.is_empty() {
            if self.page.from(self.start).is_empty() {
                self.page = self.section.page(self.start)?;
            }
            let from = self.page.from(self.start);
            let (filled, rest) = to.split_at_mut(from.len().min(to.len()));
            filled.copy_from_slice(&from[..filled.len()]);
            self.start += filled.len();
            to = rest;
        }
        Ok(())
    }
}

impl fmt::Debug for Bytes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.start..self.end).fmt(f)
    }
}

impl gimli::Reader for Bytes<'_> {
    type Endian = RunTimeEndian;
    type Offset = usize;

    #[inline]
    fn endian(&self) -> RunTimeEndian {
        self.endian
    }

    #[inline]
    fn len(&self) -> usize {
        self.end - self.start
    }

    fn empty(&mut self) {
        self.end = self.start;
    }

    fn truncate(&mut self, len: usize) -> Result<()> {
        self.check(len).map(|()| self.end = self.start + len)
    }

    fn offset_from(&self, base: &Self) -> usize {
        self.start - base.start
    }

    fn offset_id(&self) -> ReaderOffsetId {
        ReaderOffsetId(self.start as u64)
    }

    fn lookup_offset_id(&self, _: ReaderOffsetId) -> Option<usize> {
        None
    }

    fn find(&self, byte: u8) -> Result<usize> {
        let mut at = self.start;
        while at < self.end {
            let page = self.section.page(at)?;
            let bytes = page.from(at);
            match memchr::memchr(byte, &bytes[..bytes.len().min(self.end - at)]) {
                Some(found) => return Ok(at + found - self.start),
                None => at += bytes.len(),
            }
        }
        Err(Error::UnexpectedEof(self.offset_id()))
    }

    #[inline]
    fn skip(&mut self, len: usize) -> Result<()> {
        self.check(len).map(|()| self.start += len)
    }

    fn split(&mut self, len: usize) -> Result<Self> {
        let mut first = self.clone();
        first.truncate(len)?;
        self.start += len;
        Ok(first)
    }

    fn to_slice(&self) -> Result<Cow<'_, [u8]>> {
        let mut bytes = vec![0; self.len()];
        self.clone().read_pages(&mut bytes)?;
        Ok(bytes.into())
    }

    fn to_string(&self) -> Result<Cow<'_, str>> {
        let text = String::from_utf8(self.to_slice()?.into_owned());
        text.map(Cow::Owned).map_err(|_| Error::BadUtf8)
    }

    fn to_string_lossy(&self) -> Result<Cow<'_, str>> {
        let bytes = self.to_slice()?;
        Ok(String::from_utf8_lossy(&bytes).into_owned().into())
    }

    #[inline(always)]
    fn read_slice(&mut self, to: &mut [u8]) -> Result<()> {
        self.check(to.len())?;
        let Some(from) = self.page.from(self.start).get(..to.len()) else {
            return self.read_pages(to);
        };
        to.copy_from_slice(from);
        self.start += to.len();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use gimli::Reader;

    use super::*;

    #[test]
    fn any_range_reads_as_the_file_has_it() {
        let mut rng = fastrand::Rng::with_seed(1);
        let all: Vec<_> = (0..2000).map(|_| rng.u8(..40)).collect();
        let file: Box<dyn Source> = Box::new(std::io::Cursor::new(all.clone()));
        let file = Rc::new(RefCell::new(file));
        let section = Bytes::in_file(file, 13, 1900, 7, RunTimeEndian::Little);
        for _ in 0..2000 {
            let (start, len) = (rng.usize(..1800), rng.usize(..=100));
            let (mut bytes, expected) = (section.clone(), &all[13 + start..][..len]);
            bytes.skip(start).unwrap();
            let mut bytes = bytes.split(len).unwrap();
            assert_eq!(bytes.find(0).ok(), memchr::memchr(0, expected));
            assert_eq!(bytes.to_slice().unwrap(), expected);
            for word in expected.chunks(4) {
                let word = word.try_into().ok().map(u32::from_le_bytes);
                assert_eq!(bytes.read_u32().ok(), word);
            }
        }
    }
}
