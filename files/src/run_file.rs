//! The one file of a run, which is replaced again and again, beside those of earlier runs.

use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use crate::draft::{Draft, remove_abandoned, resolve};
use crate::weight;

/// So many earlier runs are kept.
const EARLIER_RUNS: usize = 9;
/// So many of them are always the latest.
const LATEST_RUNS: usize = 4;
/// They take at most this many bytes, unless the latest alone is larger.
const EARLIER_BYTES: u64 = 64 << 20;

/// Tells what a run wrote last from other runs' files. Network file systems keep neither a
/// file's number nor its time steady, so this goes by the contents.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    len: u64,
    hash: u64,
}

impl Stamp {
    fn of(bytes: &[u8]) -> Self {
        let mut hasher = DefaultHasher::new();
        hasher.write(bytes);
        Self {
            len: bytes.len() as u64,
            hash: hasher.finish(),
        }
    }

    fn is_of(self, path: &Path) -> bool {
        path.metadata().is_ok_and(|it| it.len() == self.len)
            && fs::read(path).ok().is_none_or(|it| Self::of(&it) == self)
    }

    /// Reads one as it is displayed.
    pub fn parse(text: &str) -> Option<Self> {
        let (len, hash) = text.split_once('-')?;
        Some(Self {
            len: len.parse().ok()?,
            hash: hash.parse().ok()?,
        })
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.len, self.hash)
    }
}

/// A run's output. Its first write moves the file that is there to `NAME.1`, that one to `NAME.2`,
/// and so on. If a later run moves this one's file in turn, it goes on writing it there.
pub struct RunFile {
    path: PathBuf,
    last: Option<Stamp>,
    first: Option<First>,
}

/// What a run that has been prepared begins with.
enum First {
    Draft(Box<Draft>, Stamp),
    /// The disk is full, which must not keep a service from starting.
    Nothing,
}

/// The file of the run that began `back` runs before the latest. The number comes last, so that
/// `*.pb.gz` does not sum several runs. A browser goes by the extension, so there that is repeated.
fn place(target: &Path, back: usize) -> PathBuf {
    let mut name = target.as_os_str().to_owned();
    if back > 0 {
        name.push(format!(".{back}"));
        let extension = target.extension().unwrap_or_default().to_ascii_lowercase();
        if let Some(extension @ ("html" | "htm" | "svg")) = extension.to_str() {
            name.push(format!(".{extension}"));
        }
    }
    name.into()
}

/// The place whose file is to go when all are taken: the oldest of the lighter half. A service that
/// fails at each start leaves many files, and the one that tells why it died has more memory.
fn least_missed(target: &Path) -> usize {
    let size = |back| {
        let path = place(target, back);
        weight::get(&path).unwrap_or_else(|| path.metadata().map_or(0, |it| it.len()))
    };
    let sizes: [u64; EARLIER_RUNS + 1] = std::array::from_fn(size);
    let middle = sizes
        .iter()
        .min()
        .zip(sizes.iter().max())
        .map(|(&a, &b)| a.midpoint(b));
    let small = (LATEST_RUNS..=EARLIER_RUNS).rfind(|&back| Some(sizes[back]) <= middle);
    small.unwrap_or(EARLIER_RUNS)
}

/// Moves each file one place back, the oldest first, so that a kill meanwhile loses none.
fn make_room(target: &Path) -> io::Result<()> {
    if target.metadata().map_or(true, |it| it.len() == 0) {
        return Ok(());
    }
    let at = |back| place(target, back);
    let gap = (1..=EARLIER_RUNS).find(|&back| !at(back).exists());
    for back in (0..gap.unwrap_or_else(|| least_missed(target))).rev() {
        match fs::rename(at(back), at(back + 1)) {
            // Another run has just moved it.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            moved => moved?,
        }
    }
    let mut bytes = 0;
    for back in 1..=EARLIER_RUNS {
        bytes += at(back).metadata().map_or(0, |it| it.len());
        if back > 1 && bytes > EARLIER_BYTES {
            let _ = fs::remove_file(at(back));
        }
    }
    Ok(())
}

impl RunFile {
    /// `last` is the [stamp](Self::stamp) of another process that has written for this run.
    pub fn new(path: PathBuf, last: Option<Stamp>) -> Self {
        let first = None;
        Self { path, last, first }
    }

    /// The path that was given.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Stands for what was written last.
    pub fn stamp(&self) -> Option<Stamp> {
        self.last
    }

    /// Finds out whether the file can be written, and takes the space for its first contents.
    /// Nothing shows until the run [begins](Self::begin).
    pub fn prepare(&mut self, bytes: &[u8]) -> io::Result<()> {
        use io::ErrorKind::{QuotaExceeded, StorageFull};

        // `/dev/stdout` may lead to the program's own log, which must not be moved aside.
        let directory = self.path.with_file_name(".").canonicalize();
        if directory.is_ok_and(|it| it == Path::new("/dev") || it.starts_with("/proc")) {
            return Err(io::Error::other("it is not a regular file; name one"));
        }
        self.first = Some(match Draft::write(&self.path, bytes) {
            Err(error) if matches!(error.kind(), StorageFull | QuotaExceeded) => First::Nothing,
            draft => First::Draft(draft?.into(), Stamp::of(bytes)),
        });
        Ok(())
    }

    /// Puts what was prepared in its place, unless that has been done.
    pub fn begin(&mut self) -> io::Result<()> {
        match self.first.take() {
            Some(First::Draft(draft, stamp)) => self.publish(*draft, stamp),
            // The last run's file must not pass for this one's, if it can be moved.
            Some(First::Nothing) => resolve(&self.path).map(|target| _ = make_room(&target)),
            None => Ok(()),
        }
    }

    /// Replaces this run's file, with a profile of so much `memory`. After an error that has what it had.
    pub fn write(&mut self, bytes: &[u8], memory: u64) -> io::Result<()> {
        self.begin()?;
        let draft = Draft::write(&self.path, bytes)?;
        weight::set(&draft.file, memory);
        self.publish(draft, Stamp::of(bytes))
    }

    fn publish(&mut self, draft: Draft, stamp: Stamp) -> io::Result<()> {
        let target = draft.target.clone();
        let mut places = (0..=EARLIER_RUNS).map(|back| place(&target, back));
        let own = (self.last).and_then(|last| places.find(|path| last.is_of(path)));
        if own.is_none() {
            target.parent().into_iter().for_each(remove_abandoned);
            make_room(&target)?;
        }
        draft.publish_at(&own.unwrap_or(target))?;
        self.last = Some(stamp);
        Ok(())
    }
}
