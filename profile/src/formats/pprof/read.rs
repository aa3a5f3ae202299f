//! Reads pprof heap profiles, ours and others'.

use std::time::{Duration, SystemTime};

use hashbrown::HashMap;
use prost::Message;

use super::columns::{self, Meaning, SampleType};
use super::{ERROR_SCALE, EXTENSION_VERSION, field};
use crate::formats::assumed_rate;
use crate::formats::budget::{Budget, ENTRY_BYTES, FRAME_BYTES, LONGEST_ENTRY, over};
use crate::model::{
    Column, Counts, Detail, Details, Error, Estimate, Function, Info, Line, Location, Mapping,
    Profile, Result, Site, View, id,
};

/// A field of the top-level message.
#[derive(Clone, Copy)]
struct Field<'a> {
    offset: usize,
    number: u64,
    /// With its key and length.
    whole: &'a [u8],
    body: &'a [u8],
}

impl<'a> Field<'a> {
    /// prost does not say where a fault is, so the top level is split here.
    fn at(input: &'a [u8], offset: usize) -> Result<Self> {
        let cut_short = || {
            Error::at_byte(
                offset,
                "the pprof data ends inside this field; it was truncated",
            )
        };
        let mut rest = &input[offset..];
        let varint = |rest: &mut &[u8]| {
            let len = rest
                .iter()
                .take(10)
                .position(|byte| byte & 0x80 == 0)
                .ok_or_else(cut_short)?
                + 1;
            let value = rest[..len]
                .iter()
                .rev()
                .fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f));
            *rest = &rest[len..];
            Ok::<_, Error>(value)
        };
        let key = varint(&mut rest)?;
        let number = key >> 3;
        let is_table = (field::SAMPLE_TYPE..=field::STRING).contains(&number);
        let len = match key & 7 {
            2 if number > 0 => varint(&mut rest)?,
            0 if number > 0 && !is_table => varint(&mut rest).map(|_| 0)?,
            1 if number > 0 && !is_table => 8,
            5 if number > 0 && !is_table => 4,
            _ => {
                return Err(Error::at_byte(
                    offset,
                    "this is not a pprof field; expected pprof or a heap dump",
                ));
            }
        };
        let (body, rest) = usize::try_from(len)
            .ok()
            .and_then(|len| rest.split_at_checked(len))
            .ok_or_else(cut_short)?;
        Ok(Self {
            offset,
            number,
            whole: &input[offset..input.len() - rest.len()],
            body,
        })
    }

    fn error(&self, reason: impl Into<String>) -> Error {
        Error::at_byte(self.offset, reason)
    }

    fn decode<M: Message + Default>(&self) -> Result<M> {
        M::decode(self.body).map_err(|error| self.error(error.to_string()))
    }

    /// Records the position of the table entry that has `id`.
    fn define(&self, ids: &mut HashMap<u64, u32>, kind: &str, id: u64, at: u32) -> Result<()> {
        if id == 0 || ids.insert(id, at).is_some() {
            return Err(self.error(format!(
                "{kind} id {id} is zero or used twice; were two profiles concatenated?"
            )));
        }
        Ok(())
    }

    #[inline]
    fn resolve(&self, ids: &HashMap<u64, u32>, kind: &str, id: u64) -> Result<u32> {
        ids.get(&id)
            .copied()
            .ok_or_else(|| self.error(format!("{kind} {id} is missing; was the file truncated?")))
    }
}

fn each_field<'a>(input: &'a [u8], mut visit: impl FnMut(Field<'a>) -> Result<()>) -> Result<()> {
    let mut offset = 0;
    while offset < input.len() {
        let field = Field::at(input, offset)?;
        offset += field.whole.len();
        visit(field)?;
    }
    Ok(())
}

struct Decoder<'a> {
    profile: Profile,
    strings: Vec<&'a [u8]>,
    budget: &'a mut Budget,
    /// What each of the input's sample types is to us.
    columns: Vec<Meaning>,
    mappings: HashMap<u64, u32>,
    functions: HashMap<u64, u32>,
    locations: HashMap<u64, u32>,
    /// By the key, string and number of each label.
    labels: HashMap<Vec<(u64, u64, i64)>, u32>,
    ours: bool,
    rate: u64,
}

/// Spends what the fields will take before any is decoded, so that too many are refused at once.
fn spend_on_fields(input: &[u8], budget: &mut Budget) -> Result<()> {
    each_field(input, |field| {
        let len = field.whole.len();
        budget.spend(match field.number {
            field::STRING => ENTRY_BYTES / 2,
            ..field::STRING if len > LONGEST_ENTRY => {
                return Err(over("bytes in one pprof entry", LONGEST_ENTRY));
            }
            field::LOCATION => ENTRY_BYTES + 4 * len,
            ..field::STRING => ENTRY_BYTES,
            // A comment takes one byte here, and becomes a string.
            field::COMMENT | field::EXTENSION => ENTRY_BYTES + len.saturating_mul(32),
            _ => ENTRY_BYTES,
        })
    })
}

pub(in crate::formats) fn parse(input: &[u8], mut budget: Budget) -> Result<Profile> {
    let mut profile = parse_one(input, &mut budget)?;
    if profile.info.accounts.is_some() {
        return Err(Error::at_byte(
            0,
            "this is only the inner part of a profile",
        ));
    }
    each_field(input, |field| {
        if field.number == field::DETAILS {
            let damaged = |error| field.error(format!("in the details for `why`: {error}"));
            let details = details(field.body, &mut budget).map_err(|error| match error {
                Error::OutOfMemory | Error::OverLimit { .. } => error,
                error => damaged(error),
            });
            profile.details.push(details?);
        }
        Ok(())
    })?;
    Ok(profile)
}

/// Details within details are not looked for.
fn details(input: &[u8], budget: &mut Budget) -> Result<Details> {
    let (mut node, mut profile) = (&[][..], &[][..]);
    each_field(input, |field| {
        match field.number {
            field::DETAILS_NODE => node = field.body,
            field::DETAILS_PROFILE => profile = field.body,
            _ => {}
        }
        Ok(())
    })?;
    budget.spend(size_of::<Details>() + node.len().saturating_mul(3))?;
    Ok(Details {
        node: String::from_utf8_lossy(node).into_owned(),
        profile: parse_one(profile, budget)?,
    })
}

fn parse_one(input: &[u8], budget: &mut Budget) -> Result<Profile> {
    spend_on_fields(input, budget)?;
    let mut decoder = Decoder {
        profile: Profile::default(),
        strings: Vec::new(),
        budget,
        columns: Vec::new(),
        mappings: HashMap::new(),
        functions: HashMap::new(),
        locations: HashMap::new(),
        labels: HashMap::new(),
        ours: false,
        rate: 0,
    };
    let mut header = super::Header::default();
    let mut header_at = 0;
    // A table may come before or after those that it refers to, so each gets a pass of its own.
    each_field(input, |field| match field.number {
        field::STRING if decoder.strings.is_empty() && !field.body.is_empty() => {
            Err(field.error("the first string is not the empty one"))
        }
        field::STRING => {
            decoder.strings.push(field.body);
            Ok(())
        }
        ..field::STRING | field::DETAILS => Ok(()),
        _ => {
            header_at = field.offset;
            header
                .merge(field.whole)
                .map_err(|error| field.error(error.to_string()))
        }
    })?;
    let mut types = Vec::new();
    each_field(input, |field| match field.number {
        field::SAMPLE_TYPE => decoder.sample_type(field).map(|name| types.push(name)),
        field::MAPPING => decoder.mapping(field),
        field::FUNCTION => decoder.function(field),
        _ => Ok(()),
    })?;
    let mut notes = Vec::new();
    decoder.columns = columns::meanings(&types, &mut notes);
    if decoder.columns.iter().all(Option::is_none) {
        let types = columns::list(&types);
        let reason = format!(
            "this is not a heap profile: its sample types are {types}, and none is like inuse_space"
        );
        return Err(Error::at_byte(0, reason));
    }
    decoder.header(header_at, header, &types)?;
    decoder.profile.info.notes.extend(notes);
    columns::mark_the_rest(&types, &decoder.columns, &mut decoder.profile.info);
    each_field(input, |field| {
        if field.number == field::LOCATION {
            decoder.location(field)
        } else {
            Ok(())
        }
    })?;
    let mut scratch = Scratch::default();
    each_field(input, |field| {
        if field.number == field::SAMPLE {
            decoder.sample(field, &mut scratch)
        } else {
            Ok(())
        }
    })?;
    Ok(decoder.profile)
}

#[derive(Default)]
struct Scratch {
    sample: super::Sample,
    stack: Vec<u32>,
    labels: Vec<(u64, u64, i64)>,
}

fn duration(nanos: i64) -> Option<Duration> {
    (nanos > 0).then(|| Duration::from_nanos(nanos as u64))
}

fn time(nanos: i64) -> Option<SystemTime> {
    SystemTime::UNIX_EPOCH.checked_add(duration(nanos)?)
}

impl<'a> Decoder<'a> {
    fn bytes(&self, offset: usize, index: u64) -> Result<&'a [u8]> {
        let bytes = usize::try_from(index)
            .ok()
            .and_then(|index| self.strings.get(index).copied());
        bytes.ok_or_else(|| {
            Error::at_byte(
                offset,
                format!("string {index} is missing; was the file truncated?"),
            )
        })
    }

    fn string(&mut self, offset: usize, index: u64) -> Result<String> {
        let bytes = self.bytes(offset, index)?;
        // One string may be used over and over. Mending UTF-8 can triple it, and it may be demangled.
        self.budget.spend(32 + bytes.len().saturating_mul(4))?;
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }

    fn sample_type(&mut self, field: Field) -> Result<SampleType> {
        let message: super::ValueType = field.decode()?;
        Ok((
            self.string(field.offset, message.kind)?,
            self.string(field.offset, message.unit)?,
        ))
    }

    fn header(&mut self, offset: usize, header: super::Header, types: &[SampleType]) -> Result<()> {
        let mut info = Info {
            time: time(header.time_nanos),
            duration: duration(header.duration_nanos),
            sample_rate: header.period.max(0) as u64,
            ..Info::default()
        };
        let name = self.string(offset, header.default_sample_type)?;
        let named = types.iter().position(|kind| kind.0 == name);
        let last = self.columns.iter().rev().find_map(|meaning| *meaning);
        let default = named.and_then(|at| self.columns[at]).or(last);
        info.default_column = default.unwrap_or_default().0;
        if let Some(extension) = header.extension {
            let view =
                View::from_name(&extension.view).filter(|_| extension.version <= EXTENSION_VERSION);
            info.view = view.ok_or_else(|| {
                let (version, view) = (extension.version, &extension.view);
                Error::at_byte(
                    offset,
                    format!(
                        "format version {version}, view {view:?}, is too new; upgrade this program"
                    ),
                )
            })?;
            info.peak_time = time(extension.peak_nanos);
            info.sampling_since = time(extension.sampling_since_nanos);
            info.is_diff = extension.is_diff;
            info.totals = extension
                .totals
                .into_iter()
                .map(|total| (total.name, total.bytes))
                .collect();
            info.notes = extension.notes;
            info.accounts = extension.accounts;
            for (column, reason) in Column::ALL.into_iter().zip(extension.unrecorded) {
                info.unrecorded[column as usize] = Some(reason).filter(|reason| !reason.is_empty());
            }
            self.ours = true;
            self.rate = info.sample_rate;
        } else {
            info.notes = header
                .comment
                .iter()
                .map(|&comment| self.string(offset, comment))
                .collect::<Result<_>>()?;
            self.rate = assumed_rate(&mut info);
        }
        self.profile.info = info;
        Ok(())
    }

    fn mapping(&mut self, field: Field) -> Result<()> {
        let message: super::Mapping = field.decode()?;
        field.define(
            &mut self.mappings,
            "mapping",
            message.id,
            id(self.profile.mappings.len()),
        )?;
        let mapping = Mapping {
            start: message.memory_start,
            limit: message.memory_limit,
            file_offset: message.file_offset,
            path: self.string(field.offset, message.filename)?.into_bytes(),
            build_id: self
                .string(field.offset, message.build_id)?
                .to_ascii_lowercase(),
            detail: match (message.has_functions, message.has_line_numbers) {
                (true, true) => Detail::Lines,
                (true, false) => Detail::Functions,
                (false, _) => Detail::Addresses,
            },
        };
        self.profile.mappings.push(mapping);
        Ok(())
    }

    fn function(&mut self, field: Field) -> Result<()> {
        let message: super::Function = field.decode()?;
        let mut function = Function {
            name: self.string(field.offset, message.name)?,
            system_name: self.string(field.offset, message.system_name)?,
            file: self.string(field.offset, message.filename)?,
        };
        if function.name.is_empty() || function.name == function.system_name {
            function = Function::from_symbol(function.system_name, function.file);
            self.budget.spend(function.name.len())?;
        }
        field.define(
            &mut self.functions,
            "function",
            message.id,
            self.profile.functions.intern(function),
        )
    }

    fn location(&mut self, field: Field) -> Result<()> {
        let message: super::Location = field.decode()?;
        let line = |line: &super::Line| {
            let function = field.resolve(&self.functions, "function", line.function_id)?;
            Ok(Line {
                function,
                line: line.line.try_into().unwrap_or(0),
            })
        };
        let location = Location {
            mapping: match message.mapping_id {
                0 => None,
                // Some programs write an id, and no mappings.
                _ if !self.ours && self.mappings.is_empty() => None,
                id => Some(field.resolve(&self.mappings, "mapping", id)?),
            },
            address: message.address,
            lines: message.line.iter().map(line).collect::<Result<_>>()?,
        };
        field.define(
            &mut self.locations,
            "location",
            message.id,
            self.profile.locations.push(location),
        )
    }

    fn sample(&mut self, field: Field, scratch: &mut Scratch) -> Result<()> {
        let Scratch {
            sample,
            stack,
            labels,
        } = scratch;
        sample.clear();
        sample
            .merge(field.body)
            .map_err(|error| field.error(error.to_string()))?;
        if sample.value.len() != self.columns.len() {
            let (values, types) = (sample.value.len(), self.columns.len());
            return Err(field.error(format!(
                "this sample has {values} values for {types} sample types"
            )));
        }
        stack.clear();
        for &id in &sample.location_id {
            stack.push(field.resolve(&self.locations, "location", id)?);
        }
        // Go labels each sample with its objects' size. That sharpens the error, and is then dropped.
        let mut one_size = false;
        labels.clear();
        for label in &sample.label {
            if label.str == 0 && self.bytes(field.offset, label.key)? == b"bytes" {
                one_size = true;
            } else {
                labels.push((label.key, label.str, label.num));
            }
        }
        self.budget.spend(FRAME_BYTES * stack.len())?;
        let site = Site {
            stack: self.profile.stacks.intern(stack),
            labels: self.labels(field, labels)?,
            thread: None,
        };
        let counts = self.counts(sample, one_size);
        if counts != Counts::default() {
            self.profile.accumulate(site, counts);
        }
        Ok(())
    }

    fn labels(&mut self, field: Field, labels: &[(u64, u64, i64)]) -> Result<u32> {
        if let Some(&known) = self.labels.get(labels) {
            return Ok(known);
        }
        self.budget.spend(ENTRY_BYTES + size_of_val(labels))?;
        let mut text = Vec::new();
        for &(key, string, number) in labels {
            let value = if string == 0 && number != 0 {
                number.to_string()
            } else {
                self.string(field.offset, string)?
            };
            text.push((self.string(field.offset, key)?, value));
        }
        let at = self.profile.intern_labels(text);
        self.labels.insert(labels.to_vec(), at);
        Ok(at)
    }

    fn counts(&self, sample: &super::Sample, one_size: bool) -> Counts {
        let mut values = [0.0; 4];
        for (column, &value) in self.columns.iter().zip(&sample.value) {
            if let Some((column, factor)) = *column {
                values[column as usize] = value as f64 * factor;
            }
        }
        match sample.errors[..] {
            [_, _, _, _, alloc_samples, inuse_samples, ..] if self.ours => {
                let estimate = |at: usize| {
                    Estimate::new(
                        values[at],
                        (sample.errors[at] as f64 / ERROR_SCALE[at]).powi(2),
                    )
                };
                Counts::alloc(estimate(0), estimate(1), alloc_samples)
                    + Counts::inuse(estimate(2), estimate(3), inuse_samples)
            }
            _ => Counts::inferred(
                [[values[0], values[1]], [values[2], values[3]]],
                self.rate,
                one_size,
            ),
        }
    }
}
