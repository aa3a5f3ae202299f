//! The lines that our jemalloc adds to a dump's maps, for what `heap_v2` has no place for.

use std::time::{Duration, SystemTime};

use hashbrown::HashMap;

use super::lines::Cursor;
use crate::model::{Builder, Gap, GapKind, Info, LabelsId, Mapping, NAMED_FRAMES};

/// Other readers take such a line for an empty mapping.
pub const PREFIX: &str = "0-0 ---p 0 00:00 0 jemalloc:";

/// The size of the range of addresses that stand for names in a 32-bit process.
const NAMES_SIZE: u64 = 1 << 20;

/// The most text that all sets of labels may hold between them. A few labels can make many sets.
const MAX_LABEL_BYTES: usize = 256 << 20;

/// What an address that is not code stands for.
enum Declared {
    Frame {
        function: String,
        file: String,
        line: u32,
    },
    Label {
        key: String,
        value: String,
    },
}

/// The frames and labels that a dump declares.
#[derive(Default)]
pub struct Declarations {
    by_address: HashMap<u64, Declared>,
    /// The bits that all of those addresses have.
    common_bits: u64,
    sets: HashMap<Vec<u64>, LabelsId>,
    label_bytes: usize,
}

#[derive(Default)]
pub struct Description {
    mappings: Vec<Mapping>,
    names: Declarations,
    /// Whether a description has begun and not ended.
    is_open: bool,
}

/// A word with `%XX` for some bytes, or `-` for no bytes at all.
fn bytes(line: &mut Cursor) -> Option<Vec<u8>> {
    let word = line.word()?;
    if word == b"-" {
        return Some(Vec::new());
    }
    let mut pieces = word.split(|&byte| byte == b'%');
    let mut bytes = pieces.next()?.to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?);
        bytes.extend(rest);
    }
    Some(bytes)
}

/// Spells a text as the one word that a description has for it.
#[cfg(feature = "internal")]
pub fn word(text: &[u8]) -> String {
    let spell = |&byte: &u8| match byte.is_ascii_graphic() && byte != b'%' && text != b"-" {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    match text {
        [] => "-".to_owned(),
        _ => text.iter().map(spell).collect(),
    }
}

fn text(line: &mut Cursor) -> Option<String> {
    Some(String::from_utf8_lossy(&bytes(line)?).into_owned())
}

fn portable(address: u64) -> u64 {
    if NAMED_FRAMES.contains(&address) {
        return address;
    }
    NAMED_FRAMES.start + address % NAMES_SIZE
}

impl Description {
    /// Takes in what follows [`PREFIX`] on one line.
    pub fn read(&mut self, mut line: Cursor, info: &mut Info) -> Option<()> {
        let line = &mut line;
        let kind = line.word()?;
        self.is_open = kind != b"end";
        match kind {
            b"code" | b"unloaded" => {
                let (start, limit, offset) = (line.hex()?, line.hex()?, line.hex()?);
                let build_id = text(line).filter(|id| id.bytes().all(|c| c.is_ascii_hexdigit()))?;
                let mapping = Mapping::new(start, limit, offset, &bytes(line)?, &[]);
                self.mappings.push(Mapping {
                    build_id: build_id.to_ascii_lowercase(),
                    ..mapping
                });
            }
            b"frame" => {
                let (address, number) = (line.hex()?, line.decimal()?.try_into().ok()?);
                let frame = Declared::Frame {
                    function: text(line)?,
                    file: text(line)?,
                    line: number,
                };
                self.names.by_address.insert(address, frame);
            }
            b"label" => {
                let (address, key, value) = (line.hex()?, text(line)?, text(line)?);
                let label = Declared::Label { key, value };
                self.names.by_address.insert(address, label);
            }
            b"total" => info.totals.push((text(line)?, line.decimal()?)),
            b"rate" => info.sample_rate = line.decimal()?,
            b"time" => {
                let since_epoch = Duration::from_nanos(line.decimal()?);
                info.time = SystemTime::UNIX_EPOCH.checked_add(since_epoch);
            }
            b"sampled-for" => {
                let length = Duration::from_nanos(line.decimal()?);
                info.sampling_since = info.time.and_then(|time| time.checked_sub(length));
            }
            b"paused" => info.add_gap(Gap::new(GapKind::Paused, "sampling was paused at the time")),
            b"was-paused" => info.add_gap(Gap::new(
                GapKind::Paused,
                "sampling was paused for a while, and what was allocated then is missing",
            )),
            b"gap" => info.read_gap(Gap::from_line(&text(line)?)?),
            // A later version may add kinds of line, and words at the end of one.
            _ => {}
        }
        Some(())
    }

    pub fn is_cut(&self) -> bool {
        self.is_open
    }

    /// Combines its mappings with the system's, which add code that the loader does not know of,
    /// and have the paths with links resolved and deleted files noted.
    pub fn finish(mut self, system: Vec<Mapping>) -> (Vec<Mapping>, Declarations) {
        let mut by_start: Vec<_> = (0..self.mappings.len()).collect();
        by_start.sort_by_key(|&at| self.mappings[at].start);
        for theirs in system {
            let below = by_start.partition_point(|&at| self.mappings[at].start < theirs.limit);
            let ours = by_start[..below].last().map(|&at| &mut self.mappings[at]);
            match ours.filter(|ours| ours.limit > theirs.start) {
                // Without a build id, nothing would show that another library had come meanwhile.
                Some(ours) if ours.start == theirs.start && !ours.build_id.is_empty() => {
                    if theirs.path.starts_with(b"/") {
                        ours.path = theirs.path;
                    }
                }
                Some(ours) => {
                    if theirs.path.ends_with(b" (deleted)") {
                        ours.path = theirs.path;
                    }
                }
                None => self.mappings.push(theirs),
            }
        }
        let addresses = self.names.by_address.keys();
        self.names.common_bits = addresses.fold(u64::MAX, |bits, address| bits & address);
        (self.mappings, self.names)
    }
}

impl Declarations {
    pub fn declare(&self, builder: &mut Builder) {
        let mut names: Vec<_> = self.by_address.iter().collect();
        names.sort_unstable_by_key(|entry| entry.0);
        for (&address, name) in names {
            if let Declared::Frame {
                function,
                file,
                line,
            } = name
            {
                builder.named_frame(portable(address), function, Some(file), *line);
            }
        }
    }

    /// Takes the labels out of a stack, and gives its named frames their declared addresses.
    pub fn take_labels(
        &mut self,
        stack: &mut Vec<u64>,
        builder: &mut Builder,
    ) -> Result<LabelsId, String> {
        let (names, common) = (&self.by_address, self.common_bits);
        if names.is_empty() {
            return Ok(LabelsId::default());
        }
        let mut labels = Vec::new();
        stack.retain_mut(|address| {
            match (*address & common == common).then(|| names.get(address)) {
                Some(Some(Declared::Label { .. })) => {
                    labels.push(*address);
                    return false;
                }
                Some(Some(Declared::Frame { .. })) => *address = portable(*address),
                _ => {}
            }
            true
        });
        if let Some(&known) = self.sets.get(&labels) {
            return Ok(known);
        }
        // The innermost label comes first in a stack, and wins.
        let texts = labels.iter().rev().filter_map(|at| match &names[at] {
            Declared::Label { key, value } => Some((key.as_str(), value.as_str())),
            Declared::Frame { .. } => None,
        });
        let sizes = texts
            .clone()
            .map(|(key, value)| 64 + key.len() + value.len());
        self.label_bytes = sizes.fold(self.label_bytes, usize::saturating_add);
        if self.label_bytes > MAX_LABEL_BYTES {
            let limit = MAX_LABEL_BYTES >> 20;
            return Err(format!("the stacks' labels pass the limit of {limit} MiB"));
        }
        let id = builder.labels(texts);
        self.sets.insert(labels, id);
        Ok(id)
    }
}
