//! Which pages are resident, from the kernel's `pagemap`.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::{Add, AddAssign, Mul, Range};
use std::os::unix::fs::FileExt;

use super::{Backing, Footprint, Peek, Process, Tally};

const PRESENT: u64 = 1 << 63;
const FILE_OR_SHARED_MEMORY: u64 = 1 << 61;
const MAPPED_ONCE: u64 = 1 << 56;
/// The kernel leaves this bit clear. Ours is for a page that is not the page of zeros.
const HAS_DATA: u64 = 1 << 60;
/// How many pages are taken together, with a bit for each.
const ROW: u64 = 64;

/// How many pages are asked about at a time.
const CHUNK: u64 = 2048;
/// Of a range with more chunks than this, about this many are read, evenly spread.
const MOST_CHUNKS: u64 = 2048;

/// Resident bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Resident {
    /// Anonymous, and surely in RSS: in this process alone, or seen to hold data.
    pub own: f64,
    /// Anonymous pages that a forked process has too, which count in RSS. Pages that have only
    /// been read look the same, and do not count: they are all the kernel's one page of zeros.
    pub shared: f64,
    pub file: f64,
    /// The same three, for pages that have been counted for an earlier process.
    pub own_again: f64,
    pub shared_again: f64,
    pub file_again: f64,
}

impl Resident {
    pub fn total(self) -> f64 {
        self.counted(1.0) + self.again(1.0) + self.file_again
    }

    /// The anonymous bytes that count for an earlier process, given the [`real`](Self::real) share.
    pub fn again(self, real: f64) -> f64 {
        self.own_again + self.shared_again * real
    }

    /// The bytes that count for this process, given the [`real`](Self::real) share.
    pub fn counted(self, real: f64) -> f64 {
        self.own + self.file + self.shared * real
    }

    /// For all of a process's pages: the share of those that seem shared which really are.
    /// `anonymous` is the kernel's sum.
    pub fn real(self, anonymous: u64) -> f64 {
        let seeming = self.shared + self.shared_again;
        (anonymous as f64 - self.own - self.own_again).clamp(0.0, seeming) / seeming.max(1.0)
    }

    /// For all of a process's pages: of the footprints that it went through while they were counted,
    /// the one that is nearest to them.
    pub fn moment(self, before: Footprint, after: Footprint) -> Footprint {
        let counted = (self.total() - self.file - self.file_again) as u64;
        let [a, b] = [before.anonymous, after.anonymous];
        let anonymous = counted.clamp(a.min(b), a.max(b));
        let files = |it: Footprint| it.rss.saturating_sub(it.anonymous);
        Footprint {
            rss: anonymous + files(before).midpoint(files(after)),
            anonymous,
            ..after
        }
    }

    /// For all of a process's pages: its footprint, less what earlier processes have counted.
    pub fn without_repeats(self, whole: Footprint) -> Footprint {
        let again = self.again(self.real(whole.anonymous)) as u64;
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
            own_again: self.own_again + other.own_again,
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
            own_again: self.own_again * factor,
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
    /// With the process's memory, pages that are shared after a fork are told from the page of zeros.
    pub memory: Option<Peek>,
}

impl Pages {
    pub fn open(process: &Process) -> io::Result<Self> {
        Ok(Self {
            file: File::open(process.path("pagemap"))?,
            page_size: page_size(),
            chunk: None,
            entries: vec![0; CHUNK as usize * 8],
            memory: None,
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
            let entries = self.load(chunk)?;
            for row in within.start / ROW..within.end.div_ceil(ROW) {
                let (mut file, mut alone, mut shared, mut has_data) = (0, 0, 0, 0);
                for at in within.start.max(row * ROW)..within.end.min((row + 1) * ROW) {
                    let entry = u64::from_ne_bytes(entries[at as usize]);
                    let bit = u64::from(entry & PRESENT != 0) << (at % ROW);
                    match (entry & FILE_OR_SHARED_MEMORY, entry & MAPPED_ONCE) {
                        (1.., _) => file |= bit,
                        (0, 1..) => alone |= bit,
                        (0, 0) => shared |= bit,
                    }
                    has_data |= bit * u64::from(entry & HAS_DATA != 0);
                }
                let (page, mut again) = (first + row * ROW, 0);
                if let Some(tally) = &mut tally {
                    again = tally.repeats(page / ROW, shared);
                    // A later process may map a file's page before it has its turn, so even one that
                    // is mapped once is noted. The row may begin before the file does.
                    let offset =
                        (page + ROW).wrapping_sub(backing.base / size) % (u64::MAX / size + 1);
                    if backing.file != 0 {
                        again |= tally.repeats_of_file(backing.file, offset, file);
                    }
                }
                let count = |pages: u64| f64::from(pages.count_ones());
                found += Resident {
                    own: count(alone | has_data & !again),
                    shared: count(shared & !has_data & !again),
                    file: count(file & !again),
                    own_again: count(has_data & again),
                    shared_again: count(shared & !has_data & again),
                    file_again: count(file & again),
                };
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

    /// Drops what has been read.
    pub fn forget(&mut self) {
        self.chunk = None;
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
            self.mark_data(chunk);
        }
        Ok(self.entries.as_chunks().0)
    }

    /// Reads one of each row's pages that seem shared, and takes the others to be like it.
    fn mark_data(&mut self, chunk: u64) {
        let Some(memory) = &mut self.memory else {
            return;
        };
        let seems_shared = |entry: &[u8; 8]| {
            u64::from_ne_bytes(*entry) & (PRESENT | FILE_OR_SHARED_MEMORY | MAPPED_ONCE) == PRESENT
        };
        let rows = self.entries.as_chunks_mut().0.chunks_mut(ROW as usize);
        for (row, first) in rows.zip((chunk * CHUNK..).step_by(ROW as usize)) {
            let Some(at) = row.iter().position(seems_shared) else {
                continue;
            };
            let mut bytes = [0; 4096];
            memory.read((first + at as u64) * self.page_size, &mut bytes);
            if bytes != [0; 4096] {
                for entry in row.iter_mut().filter(|it| seems_shared(it)) {
                    *entry = (u64::from_ne_bytes(*entry) | HAS_DATA).to_ne_bytes();
                }
            }
        }
    }
}
