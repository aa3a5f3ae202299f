//! Read access to samples and their frames.

use std::borrow::Cow;
use std::fmt;

use super::counts::Counts;
use super::profile::{ANY_ADDRESS, Location, Mapping, Profile, Record, Thread};

/// A stack with its labels and counts.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub(crate) profile: &'a Profile,
    pub(crate) record: &'a Record,
}

/// One function of a stack. With inlining, several frames share an address.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Frame<'a> {
    /// An address inside the call instruction.
    pub address: u64,
    /// The mapping that holds the address.
    pub mapping: Option<&'a Mapping>,
    /// The demangled name.
    pub function: Option<&'a str>,
    /// The source file.
    pub file: Option<&'a str>,
    /// The line in that file.
    pub line: Option<u32>,
    /// Whether the function was inlined into the next frame.
    pub inlined: bool,
}

impl<'a> Frame<'a> {
    /// The function's name. Without one, the position in its file (`libc.so.6+0x2724a`), which is
    /// the same in every process, or else the address.
    pub fn name(&self) -> Cow<'a, str> {
        match (self.function, self.mapping) {
            (Some(function), _) => function.into(),
            (None, Some(mapping)) if !mapping.path.is_empty() => match self.address {
                ANY_ADDRESS => format!("[unnamed code in {}]", mapping.name()).into(),
                address => format!("{}+{:#x}", mapping.name(), mapping.offset_of(address)).into(),
            },
            (None, _) if self.address == ANY_ADDRESS => "[unnamed code]".into(),
            (None, _) => format!("{:#x}", self.address).into(),
        }
    }
}

impl<'a> Sample<'a> {
    /// The sample's estimates.
    pub fn counts(&self) -> &'a Counts {
        &self.record.counts
    }

    /// The frames, from the function that allocated to the outermost caller.
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = Frame<'a>> + use<'a> {
        let profile = self.profile;
        let stack = profile.stacks.get(self.record.site.stack);
        stack
            .iter()
            .flat_map(move |&location| profile.frames_at(&profile.locations[location as usize]))
    }

    /// The labels as keys and values, sorted by key.
    pub fn labels(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        let labels = &self.profile.labels[self.record.site.labels as usize];
        labels
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// The value of one label.
    pub fn label(&self, key: &str) -> Option<&'a str> {
        self.labels()
            .find(|label| label.0 == key)
            .map(|label| label.1)
    }

    /// The thread that allocated. Cumulative counts have none, nor has anything read from pprof.
    pub fn thread(&self) -> Option<&'a Thread> {
        self.record
            .site
            .thread
            .map(|thread| &self.profile.threads[thread as usize])
    }
}

impl fmt::Debug for Sample<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sample")
            .field(
                "frames",
                &self.frames().map(|frame| frame.name()).collect::<Vec<_>>(),
            )
            .field("labels", &self.labels().collect::<Vec<_>>())
            .field("thread", &self.thread())
            .field("counts", self.counts())
            .finish()
    }
}

impl Profile {
    /// The samples, in no particular order. Several may have the same stack and labels.
    pub fn samples(&self) -> impl ExactSizeIterator<Item = Sample<'_>> {
        self.records.iter().map(|record| Sample {
            profile: self,
            record,
        })
    }

    /// At least one frame, the innermost first.
    pub(crate) fn frames_at<'a>(
        &'a self,
        location: &'a Location,
    ) -> impl DoubleEndedIterator<Item = Frame<'a>> {
        let non_empty = |text: &'a String| Some(text.as_str()).filter(|text| !text.is_empty());
        (0..location.lines.len().max(1)).map(move |depth| {
            let line = location.lines.get(depth);
            let function = line.map(|line| &self.functions[line.function as usize]);
            Frame {
                address: location.address,
                mapping: self.mapping_of(location),
                function: function.and_then(|function| non_empty(&function.name)),
                file: function.and_then(|function| non_empty(&function.file)),
                line: line.map(|line| line.line).filter(|&line| line > 0),
                inlined: depth + 1 < location.lines.len(),
            }
        })
    }
}
