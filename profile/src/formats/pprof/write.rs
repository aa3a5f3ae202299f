//! Writes pprof, one message at a time, so that the uncompressed form is never whole in memory.

use std::borrow::Cow;
use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use flate2::{Compression, write::GzEncoder};
use hashbrown::HashMap;
use prost::Message;

use super::{ERROR_SCALE, EXTENSION_VERSION, field};
use crate::model::{Column, Detail, Details, Profile};

/// What pprof should trim once it has named the frames itself. It drops the match nearest the root
/// with all its callees, so this lists only functions that never call the program's own.
const DROP_FRAMES: &str = "(_rjem_)?(je_)?(malloc|calloc|realloc|posix_memalign|aligned_alloc|memalign|valloc|\
    [mrx]allocx|malloc_default|do_rallocx|imalloc.*|prof_backtrace.*|prof_tctx_create)|\
    (__rustc.*::)?__rust_(alloc|alloc_zeroed|realloc)|<?alloc::(alloc|raw_vec)::.*|\
    <?(jemalloc_prof|tikv_jemallocator)::.*GlobalAlloc.*|operator new.*";

const CHUNK_BYTES: usize = 64 << 10;

impl Profile {
    /// Encodes gzipped pprof in the shape of a Go heap profile.
    ///
    /// Values are rounded to whole numbers, and threads are summed.
    pub fn to_pprof(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.write_pprof(&mut bytes)
            .expect("writing to a Vec cannot fail");
        bytes
    }

    /// Writes what [`to_pprof`](Self::to_pprof) returns.
    pub fn write_pprof(&self, out: impl Write) -> io::Result<()> {
        let mut gzip = GzEncoder::new(out, Compression::fast());
        encode(self, &mut gzip)?;
        gzip.finish()?.flush()
    }

    /// The bytes of the pprof form before compression.
    pub(super) fn pprof_size(&self) -> usize {
        struct Counter(usize);
        impl Write for Counter {
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                self.0 += bytes.len();
                Ok(bytes.len())
            }
            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }
        let mut counter = Counter(0);
        encode(self, &mut counter).expect("counting cannot fail");
        counter.0
    }
}

/// Writes uncompressed pprof.
fn encode(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let mut encoder = Encoder {
        profile,
        out,
        chunk: Vec::with_capacity(2 * CHUNK_BYTES),
        strings: HashMap::new(),
        locations: Numbering::new(profile.locations.len()),
        functions: Numbering::new(profile.functions.len()),
    };
    encoder.string("");
    encoder.header()?;
    encoder.samples()?;
    encoder.rows()?;
    encoder.mappings()?;
    encoder.locations()?;
    encoder.functions()?;
    encoder.out.write_all(&encoder.chunk)?;
    if let Some(at_peak) = &profile.at_peak {
        (encoder.out).write_all(&head(field::AT_PEAK, at_peak.pprof_size()))?;
        encode(at_peak, encoder.out)?;
    }
    (profile.details.iter()).try_for_each(|details| encode_details(details, encoder.out))
}

/// The start of a field of so many bytes.
fn head(field: u64, len: usize) -> Vec<u8> {
    let mut room = [0; 20];
    let at = put_varint(&mut room, 0, field << 3 | 2);
    let end = put_varint(&mut room, at, len as u64);
    room[..end].to_vec()
}

fn encode_details(details: &Details, out: &mut dyn Write) -> io::Result<()> {
    let len = details.profile.pprof_size();
    let mut start = head(field::DETAILS_NODE, details.node.len());
    start.extend(
        details
            .node
            .bytes()
            .chain(head(field::DETAILS_PROFILE, len)),
    );
    out.write_all(&[head(field::DETAILS, start.len() + len), start].concat())?;
    encode(&details.profile, out)
}

/// Numbers the entries of a table 1, 2, 3... as they are first used. Parca accepts no other ids.
struct Numbering {
    ids: Vec<u32>,
    used: Vec<u32>,
}

impl Numbering {
    fn new(len: usize) -> Self {
        Self {
            ids: vec![0; len],
            used: Vec::new(),
        }
    }

    fn id(&mut self, at: u32) -> u32 {
        let id = &mut self.ids[at as usize];
        if *id == 0 {
            self.used.push(at);
            *id = self.used.len() as u32;
        }
        *id
    }
}

struct Encoder<'a> {
    profile: &'a Profile,
    out: &'a mut dyn Write,
    chunk: Vec<u8>,
    strings: HashMap<Cow<'a, str>, u64>,
    locations: Numbering,
    functions: Numbering,
}

/// The key of a length-delimited field with a number below 16.
const fn key(field: u64) -> u8 {
    (field << 3 | 2) as u8
}

fn nanos(duration: Option<Duration>) -> i64 {
    duration.map_or(0, |duration| {
        duration.as_nanos().try_into().unwrap_or(i64::MAX)
    })
}

fn unix_nanos(time: Option<SystemTime>) -> i64 {
    nanos(time.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok()))
}

/// `f64::round` is a library call on baseline x86-64.
fn round(value: f64) -> i64 {
    (value + 0.5f64.copysign(value)) as i64
}

/// A varint in the first bytes, and its length in the last.
#[cold]
fn short_varint(value: u32) -> u64 {
    let mut varint = [0; 8];
    varint[7] = put_varint(&mut varint, 0, value.into()) as u8;
    u64::from_le_bytes(varint)
}

/// Writes a varint at `at`, and returns where it ends.
#[inline]
fn put_varint(room: &mut [u8], mut at: usize, mut value: u64) -> usize {
    while value >= 0x80 {
        room[at] = value as u8 | 0x80;
        (at, value) = (at + 1, value >> 7);
    }
    room[at] = value as u8;
    at + 1
}

/// Like [`put_varint`], for a packed field of at most 12 numbers, whose length takes one byte.
#[inline]
fn put_packed(room: &mut [u8], at: usize, field: u64, values: &[u64]) -> usize {
    let start = put_varint(room, at, field << 3 | 2) + 1;
    let end = (values.iter()).fold(start, |at, &value| put_varint(room, at, value));
    room[start - 1] = (end - start) as u8;
    end
}

/// Puts a field's key and length before its contents at `start..end`, and returns where they start.
#[inline]
fn put_head(room: &mut [u8], field: u64, start: usize, end: usize) -> usize {
    let head = start - 1 - prost::length_delimiter_len(end - start);
    room[head] = key(field);
    put_varint(room, head + 1, (end - start) as u64);
    head
}

impl<'a> Encoder<'a> {
    fn message(&mut self, field: u64, message: &impl Message) -> io::Result<()> {
        self.chunk.push(key(field));
        message.encode_length_delimited(&mut self.chunk)?;
        self.flush_if_full()
    }

    fn flush_if_full(&mut self) -> io::Result<()> {
        if self.chunk.len() >= CHUNK_BYTES {
            self.out.write_all(&self.chunk)?;
            self.chunk.clear();
        }
        Ok(())
    }

    /// Returns the string's index, and writes it out if it is new.
    fn string(&mut self, text: impl Into<Cow<'a, str>>) -> u64 {
        let next = self.strings.len() as u64;
        *self.strings.entry(text.into()).or_insert_with_key(|text| {
            self.chunk.push(key(field::STRING));
            prost::encode_length_delimiter(text.len(), &mut self.chunk).expect("a Vec grows");
            self.chunk.extend_from_slice(text.as_bytes());
            next
        })
    }

    fn header(&mut self) -> io::Result<()> {
        for column in Column::ALL {
            let kind = super::ValueType {
                kind: self.string(column.name()),
                unit: self.string(column.unit()),
            };
            self.message(field::SAMPLE_TYPE, &kind)?;
        }
        let (info, timeline) = (&self.profile.info, &self.profile.timeline);
        let unnamed = self
            .profile
            .mappings
            .first()
            .is_some_and(|main| !main.has_names());
        let totals = info.totals.iter().map(|(name, bytes)| super::Total {
            name: name.clone(),
            bytes: *bytes,
        });
        let header = super::Header {
            drop_frames: self.string(if unnamed { DROP_FRAMES } else { "" }),
            time_nanos: unix_nanos(info.time),
            duration_nanos: nanos(info.duration),
            period_type: Some(super::ValueType {
                kind: self.string("space"),
                unit: self.string("bytes"),
            }),
            period: info.sample_rate.try_into().unwrap_or(i64::MAX),
            comment: info
                .describe()
                .into_iter()
                .map(|line| self.string(line))
                .collect(),
            default_sample_type: self.string(info.default_column.name()),
            extension: Some(super::Extension {
                version: EXTENSION_VERSION,
                view: info.view.name().to_owned(),
                peak_nanos: unix_nanos(info.peak_time),
                sampling_since_nanos: unix_nanos(info.sampling_since),
                is_diff: info.is_diff,
                is_unfinished: info.is_unfinished,
                totals: totals.collect(),
                notes: info.notes.clone(),
                accounts: info.accounts.clone(),
                axis: (!timeline.is_empty()).then(|| timeline.axis.clone()),
                origin: info.origin,
                gaps: info.gaps.iter().map(Into::into).collect(),
                lists_gaps: true,
                unrecorded: match &info.unrecorded {
                    [None, None, None, None] => Vec::new(),
                    reasons => reasons.clone().map(Option::unwrap_or_default).into(),
                },
            }),
        };
        Ok(header.encode(&mut self.chunk)?)
    }

    /// Samples are nearly all of a profile, so these [`super::Sample`]s are not left to prost, which
    /// would go over each number three times.
    fn samples(&mut self) -> io::Result<()> {
        /// Room for two keys with their lengths, and for the two fields of numbers.
        const HEADS: usize = 22;
        const NUMBERS: usize = 128;
        let profile = self.profile;
        let mut labels = vec![None; profile.labels.len()];
        let mut varints = vec![0; profile.locations.len()];
        let mut room = Vec::new();
        for record in profile.by_stack_and_labels() {
            let counts = &record.counts;
            let values = Column::ALL.map(|column| round(counts[column].value));
            let errors = Column::ALL.map(|column| {
                round(counts[column].standard_error() * ERROR_SCALE[column as usize]) as u64
            });
            // In a diff, a change of zero still adds its error to the sum of a function.
            if values == [0; 4] && errors == [0; 4] {
                continue;
            }
            let set = record.site.labels as usize;
            let labels: &Vec<u8> =
                labels[set].get_or_insert_with(|| self.labels(&profile.labels[set]));
            let stack = profile.stacks.get(record.site.stack);
            let most = HEADS + 5 * stack.len() + labels.len() + NUMBERS;
            if room.len() < most {
                room.resize(most, 0);
            }

            let room = &mut room[..];
            let (mut start, mut end) = (HEADS, self.put_stack(room, HEADS, stack, &mut varints));
            if !stack.is_empty() {
                start = put_head(room, field::SAMPLE_LOCATIONS, start, end);
            }
            end = put_packed(room, end, field::SAMPLE_VALUES, &values.map(|it| it as u64));
            if !labels.is_empty() {
                room[end..][..labels.len()].copy_from_slice(labels);
                end += labels.len();
            }
            let [a, b, c, d] = errors;
            let ours = [a, b, c, d, counts.alloc_samples, counts.inuse_samples];
            end = put_packed(room, end, field::EXTENSION, &ours);
            start = put_head(room, field::SAMPLE, start, end);
            self.chunk.extend_from_slice(&room[start..end]);
            self.flush_if_full()?;
        }
        Ok(())
    }

    /// The fields of a sample that has these labels.
    fn labels(&mut self, labels: &'a [(String, String)]) -> Vec<u8> {
        let sample = super::Sample {
            label: labels.iter().map(|label| self.label(label)).collect(),
            ..super::Sample::default()
        };
        sample.encode_to_vec()
    }

    fn label(&mut self, (key, value): &'a (String, String)) -> super::Label {
        super::Label {
            key: self.string(key),
            str: self.string(value),
            num: 0,
        }
    }

    fn rows(&mut self) -> io::Result<()> {
        let (profile, mut row) = (self.profile, super::Row::default());
        for (site, at) in profile.timeline.sites.iter().zip(0..) {
            row.clear();
            let stack = profile.stacks.get(site.stack).iter();
            (row.location_id).extend(stack.map(|&at| u64::from(self.locations.id(at))));
            let labels = profile.labels[site.labels as usize].iter();
            row.label.extend(labels.map(|label| self.label(label)));
            let mut last = 0;
            let points = profile.timeline.row(at).iter().map(|&bytes| bytes as i64);
            (row.changes).extend(points.map(|bytes| bytes - std::mem::replace(&mut last, bytes)));
            prost::encoding::message::encode(field::ROW as u32, &row, &mut self.chunk);
            self.flush_if_full()?;
        }
        Ok(())
    }

    /// Writes a stack's location ids, copying each one's varint from `varints`. Their lengths vary at
    /// random, so this avoids branching on them.
    #[inline(never)]
    fn put_stack(
        &mut self,
        room: &mut [u8],
        mut at: usize,
        stack: &[u32],
        varints: &mut [u64],
    ) -> usize {
        // Known to the compiler, this bound saves a second test for each frame.
        let last = (room.len().checked_sub(8)).expect("the room has a word to spare");
        for &location in stack {
            let varint = match varints[location as usize] {
                0 => self.number_location(location, varints),
                known => known,
            };
            assert!(at <= last);
            room[at..at + 8].copy_from_slice(&varint.to_le_bytes());
            at += (varint >> 56) as usize;
        }
        at
    }

    /// Gives a location its id, when the first stack has it.
    #[cold]
    #[inline(never)]
    fn number_location(&mut self, location: u32, varints: &mut [u64]) -> u64 {
        varints[location as usize] = short_varint(self.locations.id(location));
        varints[location as usize]
    }

    fn mappings(&mut self) -> io::Result<()> {
        for (mapping, id) in self.profile.mappings.iter().zip(1..) {
            let lines = mapping.detail == Detail::Lines;
            let mapping = super::Mapping {
                id,
                memory_start: mapping.start,
                memory_limit: mapping.limit,
                file_offset: mapping.file_offset,
                filename: self.string(String::from_utf8_lossy(&mapping.path)),
                build_id: self.string(&mapping.build_id),
                has_functions: mapping.has_names(),
                has_filenames: lines,
                has_line_numbers: lines,
                has_inline_frames: lines,
                alias: mapping.alias.clone(),
            };
            self.message(field::MAPPING, &mapping)?;
        }
        Ok(())
    }

    fn locations(&mut self) -> io::Result<()> {
        let mut message = super::Location::default();
        for (at, id) in std::mem::take(&mut self.locations.used)
            .into_iter()
            .zip(1..)
        {
            let location = &self.profile.locations[at as usize];
            message.id = id;
            message.mapping_id = location.mapping.map_or(0, |mapping| u64::from(mapping) + 1);
            message.address = location.address;
            message.line.clear();
            message
                .line
                .extend(location.lines.iter().map(|line| super::Line {
                    function_id: self.functions.id(line.function).into(),
                    line: line.line.into(),
                }));
            self.message(field::LOCATION, &message)?;
        }
        Ok(())
    }

    fn functions(&mut self) -> io::Result<()> {
        for (at, id) in std::mem::take(&mut self.functions.used)
            .into_iter()
            .zip(1..)
        {
            let function = &self.profile.functions[at as usize];
            // pprof cuts `<...>` and `(...)` out of a name that equals its system name; ours never does.
            let function = super::Function {
                id,
                name: self.string(&function.name),
                system_name: self.string(&function.system_name),
                filename: self.string(&function.file),
            };
            self.message(field::FUNCTION, &function)?;
        }
        Ok(())
    }
}
