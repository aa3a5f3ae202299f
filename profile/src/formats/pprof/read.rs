//! Reads pprof heap profiles, ours and others'.

use std::time::{Duration, SystemTime};

use hashbrown::HashMap;
use prost::Message;

use super::columns::{self, Meaning, SampleType};
use super::fields::{Field, each_field};
use super::{ERROR_SCALE, EXTENSION_VERSION, Label, field};
use crate::formats::assumed_rate;
use crate::formats::budget::{Budget, ENTRY_BYTES, FRAME_BYTES, LONGEST_ENTRY, over};
use crate::model::{
    Amount, Amounts, Column, Counts, Detail, Details, Error, Estimate, Function, Info, Line,
    Location, Mapping, Profile, Result, Site, View, id,
};

struct Decoder<'a> {
    profile: Profile,
    strings: Vec<&'a [u8]>,
    budget: &'a mut Budget,
    /// What each of the input's sample types is to us.
    columns: Vec<Option<Meaning>>,
    mappings: HashMap<u64, u32>,
    functions: HashMap<u64, u32>,
    locations: HashMap<u64, u32>,
    labels: HashMap<Vec<Label>, u32>,
    ours: bool,
    rate: u64,
}

/// Spends what the fields will take before any is decoded, so that too many are refused at once.
fn spend_on_fields(input: &[u8], budget: &mut Budget) -> Result<()> {
    each_field(input, |field| {
        let len = field.whole.len();
        budget.spend(match field.number {
            field::STRING => ENTRY_BYTES / 2,
            ..field::STRING | field::ROW if len > LONGEST_ENTRY => {
                return Err(over("bytes in one pprof entry", LONGEST_ENTRY));
            }
            field::LOCATION | field::ROW => ENTRY_BYTES + 4 * len,
            ..field::STRING => ENTRY_BYTES,
            // A comment takes one byte here, and becomes a string.
            field::COMMENT | field::EXTENSION => ENTRY_BYTES + len.saturating_mul(32),
            _ => ENTRY_BYTES,
        })
    })
}

pub(in crate::formats) fn parse(input: &[u8], mut budget: Budget) -> Result<Profile> {
    let mut profile = parse_with_peak(input, &mut budget)?;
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
        profile: parse_with_peak(profile, budget)?,
    })
}

/// A profile, with the one from its run's peak if it has that.
fn parse_with_peak(input: &[u8], budget: &mut Budget) -> Result<Profile> {
    let mut profile = parse_one(input, budget)?;
    each_field(input, |field| {
        if field.number == field::AT_PEAK {
            budget.spend(size_of::<Profile>())?;
            profile.at_peak = Some(Box::new(parse_one(field.body, budget)?));
        }
        Ok(())
    })?;
    Ok(profile)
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
        ..field::STRING | field::DETAILS | field::ROW => Ok(()),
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
    columns::note_unrecorded(&types, &decoder.columns, &mut decoder.profile.info);
    each_field(input, |field| match field.number {
        field::LOCATION => decoder.location(field),
        _ => Ok(()),
    })?;
    let mut scratch = Scratch::default();
    each_field(input, |field| match field.number {
        field::SAMPLE => decoder.sample(field, &mut scratch),
        field::ROW if decoder.ours => decoder.row(field, &mut scratch.stack),
        _ => Ok(()),
    })?;
    Ok(decoder.profile)
}

#[derive(Default)]
struct Scratch {
    sample: super::Sample,
    stack: Vec<u32>,
    labels: Vec<Label>,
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
        Ok(SampleType {
            name: self.string(field.offset, message.kind)?,
            unit: self.string(field.offset, message.unit)?,
        })
    }

    fn header(&mut self, offset: usize, header: super::Header, types: &[SampleType]) -> Result<()> {
        let mut info = Info {
            time: time(header.time_nanos),
            duration: duration(header.duration_nanos),
            sample_rate: header.period.max(0) as u64,
            ..Info::default()
        };
        let name = self.string(offset, header.default_sample_type)?;
        let named = types.iter().position(|kind| kind.name == name);
        let last = self.columns.iter().rev().find_map(|meaning| *meaning);
        let default = named.and_then(|at| self.columns[at]).or(last);
        info.default_column = default.map(|it| it.column).unwrap_or_default();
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
            info.is_unfinished = extension.is_unfinished;
            info.totals = extension
                .totals
                .into_iter()
                .map(|total| (total.name, total.bytes))
                .collect();
            info.notes = extension.notes;
            (info.accounts, info.origin) = (extension.accounts, extension.origin);
            if extension.axis.as_ref().is_some_and(|axis| !axis.is_valid()) {
                return Err(Error::at_byte(offset, "the timeline's points are damaged"));
            }
            self.profile.timeline.axis = extension.axis.unwrap_or_default();
            info.gaps = match extension.lists_gaps {
                true => extension.gaps.into_iter().map(Into::into).collect(),
                false => super::gaps::implied(&info, self.profile.timeline.axis.is_attached),
            };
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
            alias: message.alias,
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
        } else if function.system_name.is_empty() && function.name.starts_with("_Z") {
            // Its writer could not demangle it.
            function = Function::from_symbol(function.name, function.file);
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
                labels.push(*label);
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
            *self.profile.counts_at(site) += counts;
        }
        Ok(())
    }

    fn row(&mut self, field: Field, stack: &mut Vec<u32>) -> Result<()> {
        let row: super::Row = field.decode()?;
        let (values, points) = (row.changes.len(), self.profile.timeline.axis.times.len());
        if values != points || points == 0 {
            return Err(field.error(format!(
                "this row of the timeline has {values} values for {points} points"
            )));
        }
        stack.clear();
        for &id in &row.location_id {
            stack.push(field.resolve(&self.locations, "location", id)?);
        }
        self.budget.spend(FRAME_BYTES * stack.len())?;
        let site = Site {
            stack: self.profile.stacks.intern(stack),
            labels: self.labels(field, &row.label)?,
            thread: None,
        };
        let (timeline, mut bytes) = (&mut self.profile.timeline, 0i64);
        timeline.sites.push(site);
        timeline.bytes.extend(row.changes.into_iter().map(|change| {
            bytes = bytes.saturating_add(change);
            bytes.max(0) as f32
        }));
        Ok(())
    }

    fn labels(&mut self, field: Field, labels: &[Label]) -> Result<u32> {
        if let Some(&known) = self.labels.get(labels) {
            return Ok(known);
        }
        self.budget.spend(ENTRY_BYTES + size_of_val(labels))?;
        let mut text = Vec::new();
        for &Label { key, str, num } in labels {
            let value = match str {
                0 if num != 0 => num.to_string(),
                _ => self.string(field.offset, str)?,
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
            if let Some(Meaning { column, factor }) = *column {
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
            _ => {
                let amount = |objects, bytes| Amount { objects, bytes };
                let (alloc, inuse) = (amount(values[0], values[1]), amount(values[2], values[3]));
                Counts::inferred(Amounts { alloc, inuse }, self.rate, one_size)
            }
        }
    }
}
