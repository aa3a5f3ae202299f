//! Which pages are resident, from the kernel's `pagemap`.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::{Add, AddAssign, Mul, Range};
use std::os::unix::fs::FileExt;

use super::tally::Space;
use super::{Backing, Footprint, Process, Tally};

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
    /// As `shared` and `file`, for pages that have been counted for an earlier process.
    pub shared_again: f64,
    pub file_again: f64,
}

impl Resident {
    pub fn total(self) -> f64 {
        self.counted(1.0) + self.shared_again + self.file_again
    }

    /// The bytes that count for this process, given the [`real`](Self::real) share.
    pub fn counted(self, real: f64) -> f64 {
        self.own + self.file + self.shared * real
    }

    /// For all of a process's pages: the share of those that seem shared which really are.
    /// `anonymous` is the kernel's sum.
    pub fn real(self, anonymous: u64) -> f64 {
        let seeming = self.shared + self.shared_again;
        (anonymous as f64 - self.own).clamp(0.0, seeming) / seeming.max(1.0)
    }

    /// For all of a process's pages: its footprint, less what earlier processes have counted.
    pub fn without_repeats(self, whole: Footprint) -> Footprint {
        let again = (self.shared_again * self.real(whole.anonymous)) as u64;
        let anonymous = whole.anonymous.saturating_sub(again);
        let files = (whole.rss).saturating_sub(whole.anonymous + self.file_again as u64);
        Footprint {
            rss: anonymous + files,
            anonymous,
            ..whole
        }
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
            shared_again: self.shared_again + other.shared_again,
            file_again: self.file_again + other.file_again,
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
            shared_again: self.shared_again * factor,
            file_again: self.file_again * factor,
        }
    }
}

pub(crate) fn page_size() -> u64 {
    // SAFETY: it only reads a setting.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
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

    /// What is resident in a range of whole pages. Ranges in rising order are quickest. With a
    /// `tally`, the pages that earlier processes had are told apart.
    pub fn resident(
        &mut self,
        range: Range<u64>,
        backing: Backing,
        mut tally: Option<&mut Tally>,
    ) -> io::Result<Resident> {
        let size = self.page_size;
        let mut is_repeat = |page: u64, is_file: bool| {
            tally.as_mut().is_some_and(|tally| match is_file {
                true => {
                    let offset = (page * size).wrapping_sub(backing.base);
                    backing.file != 0 && tally.is_repeat(Space::File(backing.file), offset / size)
                }
                false => tally.is_repeat(Space::Family(tally.family), page),
            })
        };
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
            let entries = &self.load(chunk)?[within.start as usize..within.end as usize];
            for (entry, page) in entries.iter().zip(first + within.start..) {
                let entry = u64::from_ne_bytes(*entry);
                if entry & PRESENT != 0 {
                    let is_file = entry & FILE_OR_SHARED_MEMORY != 0;
                    let is_alone = entry & MAPPED_ONCE != 0;
                    // A later process may map a file's page before it has its turn.
                    *match (is_file, (is_file || !is_alone) && is_repeat(page, is_file)) {
                        (true, true) => &mut found.file_again,
                        (true, false) => &mut found.file,
                        (false, true) => &mut found.shared_again,
                        (false, false) if is_alone => &mut found.own,
                        (false, false) => &mut found.shared,
                    } += 1.0;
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
