//! Which pages are resident, from the kernel's `pagemap`.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::{Add, AddAssign, Mul, Range};
use std::os::unix::fs::FileExt;

use super::Process;

const PRESENT: u64 = 1 << 63;
const FILE_OR_SHARED_MEMORY: u64 = 1 << 61;
const MAPPED_ONCE: u64 = 1 << 56;

/// How many pages are asked about at a time.
const CHUNK: u64 = 2048;
/// Of a range with more chunks than this, about this many are read, evenly spread.
const MOST_CHUNKS: u64 = 2048;

/// Resident bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Resident {
    /// Anonymous, and in this process alone.
    pub own: f64,
    /// Anonymous pages that a forked process has too, which count in RSS. Pages that have only
    /// been read look the same, and do not count: they are all the kernel's one page of zeros.
    pub shared: f64,
    pub file: f64,
}

impl Resident {
    pub fn total(self) -> f64 {
        self.own + self.shared + self.file
    }

    /// For a mapping with no file, where only the huge page of zeros seems to have one.
    pub fn anonymous(self) -> Self {
        Self {
            shared: self.shared + self.file,
            file: 0.0,
            ..self
        }
    }
}

impl Add for Resident {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self {
            own: self.own + other.own,
            shared: self.shared + other.shared,
            file: self.file + other.file,
        }
    }
}

impl AddAssign for Resident {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Mul<f64> for Resident {
    type Output = Self;
    fn mul(self, factor: f64) -> Self {
        Self {
            own: self.own * factor,
            shared: self.shared * factor,
            file: self.file * factor,
        }
    }
}

pub(crate) fn page_size() -> u64 {
    // SAFETY: it only reads a setting.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

impl Process {
    /// The resident anonymous bytes that no other process has. It reads the entry of every page that
    /// may be such, a few at a time, so the process is never held up.
    pub fn unshared(&self) -> Option<u64> {
        let (mut pages, lines) = (Pages::open(self).ok()?, self.mappings());
        let data = lines.into_iter().filter(|line| line.is_private_data);
        let own = data.map(|line| Some(pages.resident(line.range).ok()?.own as u64));
        own.sum()
    }
}

pub(crate) struct Pages {
    file: File,
    page_size: u64,
    /// The number of the chunk that `entries` holds.
    chunk: Option<u64>,
    entries: Vec<u8>,
}

impl Pages {
    pub fn open(process: &Process) -> io::Result<Self> {
        Ok(Self {
            file: File::open(process.path("pagemap"))?,
            page_size: page_size(),
            chunk: None,
            entries: vec![0; CHUNK as usize * 8],
        })
    }

    /// What is resident in a range of whole pages. Ranges in rising order are quickest.
    pub fn resident(&mut self, range: Range<u64>) -> io::Result<Resident> {
        let pages = range.start / self.page_size..range.end / self.page_size;
        if pages.is_empty() {
            return Ok(Resident::default());
        }
        let chunks = pages.start / CHUNK..pages.end.div_ceil(CHUNK);
        let stride = (chunks.end - chunks.start).div_ceil(MOST_CHUNKS);
        let (mut found, mut seen) = (Resident::default(), 0);
        for chunk in chunks.step_by(stride as usize) {
            let first = chunk * CHUNK;
            let within = pages.start.saturating_sub(first)..(pages.end - first).min(CHUNK);
            seen += within.end - within.start;
            for entry in &self.load(chunk)?[within.start as usize..within.end as usize] {
                match u64::from_ne_bytes(*entry) {
                    entry if entry & PRESENT == 0 => {}
                    entry if entry & FILE_OR_SHARED_MEMORY != 0 => found.file += 1.0,
                    entry if entry & MAPPED_ONCE != 0 => found.own += 1.0,
                    _ => found.shared += 1.0,
                }
            }
        }
        Ok(found * ((range.end - range.start) as f64 / seen as f64))
    }

    /// The first address in `range` whose page is resident, or is not, as `wanted`.
    pub fn first(&mut self, range: Range<u64>, wanted: bool) -> Option<u64> {
        let size = self.page_size;
        let (mut page, end) = (range.start / size, range.end.div_ceil(size));
        while page < end && !range.is_empty() {
            let Ok(entries) = self.load(page / CHUNK) else {
                return (!wanted).then_some(range.start.max(page * size));
            };
            let entries = entries[(page % CHUNK) as usize..].iter();
            for entry in entries.take((end - page) as usize) {
                if (u64::from_ne_bytes(*entry) & PRESENT != 0) == wanted {
                    return Some(range.start.max(page * size));
                }
                page += 1;
            }
        }
        None
    }

    /// Asks the kernel anew about one page.
    pub fn is_resident_now(&self, address: u64) -> bool {
        let (mut entry, offset) = ([0; 8], address / self.page_size * 8);
        self.file.read_exact_at(&mut entry, offset).is_ok()
            && u64::from_ne_bytes(entry) & PRESENT != 0
    }

    fn load(&mut self, chunk: u64) -> io::Result<&[[u8; 8]]> {
        if self.chunk != Some(chunk) {
            self.chunk = None;
            self.file.seek(SeekFrom::Start(chunk * CHUNK * 8))?;
            // The file ends with the address space, and is empty once the process has ended.
            let len = self.file.read(&mut self.entries)?;
            self.entries[len..].fill(0);
            self.chunk = Some(chunk);
        }
        Ok(self.entries.as_chunks().0)
    }
}
