//! A report's frames, tree of calls and samples, within a bounded size.

use std::borrow::Cow;
use std::hash::Hash;

use hashbrown::HashMap;

use crate::analyses::owner::languages::{Colour, RUNTIME};
use crate::analyses::owner::{FrameId, Owner, Owners};
use crate::model::{Column, Counts, NO_STACK, Profile, SMALLER_STACKS, id};
use crate::reports::shorten::readable;

/// Stacks are taken in, the largest first, until the report has about this many bytes.
const WHOLE_STACKS_BYTES: usize = 12 << 20;
/// Up to this size, the rest keep their owners and labels.
const OWNERS_BYTES: usize = 15 << 20;
/// The most JSON that a node of the tree takes, and a sample.
const NODE_BYTES: usize = 14;
const SAMPLE_BYTES: usize = 56;

/// Numbers distinct keys in the order of first sight.
struct Numbers<K>(HashMap<K, u32>);

impl<K> Default for Numbers<K> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Hash + Eq> Numbers<K> {
    /// The key's number, and whether it is new.
    fn of(&mut self, key: K) -> (u32, bool) {
        let next = id(self.0.len());
        let number = *self.0.entry(key).or_insert(next);
        (number, number == next)
    }
}

/// See `viewer/page/types.js` for each of these.
#[derive(Default)]
pub(super) struct Tables<'a> {
    pub names: Vec<Cow<'a, str>>,
    pub short_names: Vec<String>,
    pub colours: Vec<u8>,
    pub parents: Vec<u32>,
    pub frames: Vec<u32>,
    pub calls: Vec<CallRow<'a>>,
    pub labels: Vec<Vec<&'a (String, String)>>,
    pub samples: Vec<Sample>,
    /// How many samples have lost their callers.
    pub cut: usize,
    /// How many of those have no owner or labels either.
    pub pooled: usize,
    /// By name and scope.
    frame_numbers: Numbers<(Cow<'a, str>, &'a str)>,
}

/// A call, with its owner's number. What is not known is empty or 0.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct CallRow<'a> {
    pub owner: u32,
    pub via: Cow<'a, str>,
    pub file: &'a str,
    pub line: u32,
}

pub(super) struct Sample {
    pub place: Place,
    pub labels: u32,
    pub counts: Counts,
    pub age: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub stack: u32,
    pub path: u32,
    pub call: u32,
}

struct Filler<'a, 'b> {
    owners: &'b Owners<'a>,
    tables: Tables<'a>,
    bytes: usize,
    known_frames: HashMap<FrameId, u32>,
    nodes: Numbers<(u32, u32)>,
    calls: Numbers<CallRow<'a>>,
    labels: Numbers<Vec<&'a (String, String)>>,
}

/// The most that JSON in a page makes of a text.
fn escaped_len(text: &str) -> usize {
    let escapes = text
        .bytes()
        .filter(|&it| it < b' ' || b"\"\\<".contains(&it));
    3 + text.len() + 5 * escapes.count()
}

impl<'a> Filler<'a, '_> {
    fn named(&mut self, name: Cow<'a, str>, scope: &'a str, colour: Colour) -> u32 {
        let known = self.tables.names.len();
        let number = self.tables.frame(name, scope, colour);
        if let Some(name) = self.tables.names.get(known) {
            self.bytes += escaped_len(name) + escaped_len(&self.tables.short_names[known]) + 2;
        }
        number
    }

    fn frame(&mut self, frame: FrameId) -> u32 {
        if let Some(&known) = self.known_frames.get(&frame) {
            return known;
        }
        let owners = self.owners;
        let number = self.named(
            owners.frame(frame).name(),
            owners.scope(frame),
            owners.colour(frame),
        );
        *self.known_frames.entry(frame).or_insert(number)
    }

    fn node(&mut self, parent: u32, frame: u32) -> u32 {
        let (number, is_new) = self.nodes.of((parent, frame));
        if is_new {
            self.bytes += NODE_BYTES;
            self.tables.parents.push(parent);
            self.tables.frames.push(frame);
        }
        number
    }

    fn leaf(&mut self, innermost_first: &[FrameId]) -> u32 {
        innermost_first.iter().rev().fold(0, |parent, &frame| {
            let frame = self.frame(frame);
            self.node(parent, frame)
        })
    }

    fn call(&mut self, call: CallRow<'a>) -> u32 {
        let (number, is_new) = self.calls.of(call.clone());
        if is_new {
            self.bytes += 20 + escaped_len(&call.via) + escaped_len(call.file);
            self.tables.calls.push(call);
        }
        number
    }

    fn call_of(&mut self, owner: Owner) -> u32 {
        let (call, owner) = (self.owners.call(owner), self.frame(owner.frame));
        self.call(CallRow {
            owner,
            via: call.via.unwrap_or_default(),
            file: call.file.unwrap_or_default(),
            line: call.line.unwrap_or(0),
        })
    }

    /// A stack of one frame of our own.
    fn placeholder(&mut self, name: &'static str) -> Place {
        let frame = self.named(name.into(), "", RUNTIME);
        let (owner, unknown) = (frame, CallRow::default());
        let (stack, call) = (self.node(0, frame), self.call(CallRow { owner, ..unknown }));
        let path = stack;
        Place { stack, path, call }
    }

    fn whole(&mut self, stack: u32, owner: Owner) -> Place {
        let frames: Vec<_> = self.owners.frames(stack).collect();
        Place {
            stack: self.leaf(&frames),
            path: self.leaf(&self.owners.path(stack, owner)),
            call: self.call_of(owner),
        }
    }

    fn without_callers(&mut self, owner: Owner) -> Place {
        let (root, frame) = (
            self.placeholder(SMALLER_STACKS).stack,
            self.frame(owner.frame),
        );
        let (stack, call) = (self.node(root, frame), self.call_of(owner));
        let path = stack;
        Place { stack, path, call }
    }

    fn label_set(&mut self, labels: Vec<&'a (String, String)>) -> u32 {
        let (number, is_new) = self.labels.of(labels.clone());
        if is_new {
            let texts = labels
                .iter()
                .map(|it| 3 + escaped_len(&it.0) + escaped_len(&it.1));
            self.bytes += 3 + texts.sum::<usize>();
            self.tables.labels.push(labels);
        }
        number
    }
}

impl<'a> Tables<'a> {
    /// The number of a frame, which is added if it is new.
    pub fn frame(&mut self, name: Cow<'a, str>, scope: &'a str, colour: Colour) -> u32 {
        let (number, is_new) = self.frame_numbers.of((name.clone(), scope));
        if is_new {
            let short = Some(readable(&name)).filter(|short| *short != name);
            self.short_names
                .push(short.unwrap_or_default().into_owned());
            self.names.push(name);
            self.colours.push(colour.number);
        }
        number
    }

    /// `age` gives the age in milliseconds of the samples with a set of labels, or `None` to leave
    /// them out. The label with the key `hidden` is left out too.
    pub fn new(
        profile: &'a Profile,
        column: Column,
        hidden: &str,
        age: impl Fn(&[(String, String)]) -> Option<u64>,
    ) -> Self {
        let owners = Owners::new(profile);
        let mut filler = Filler {
            owners: &owners,
            tables: Self::default(),
            bytes: 0,
            known_frames: HashMap::new(),
            nodes: Numbers::default(),
            calls: Numbers::default(),
            labels: Numbers::default(),
        };
        // The root.
        filler.node(u32::MAX, 0);
        filler.tables.parents[0] = 0;

        let ages: Vec<_> = profile.labels.iter().map(|labels| age(labels)).collect();
        let records = profile.records.iter().filter(|record| {
            let sum = record.counts[column];
            ages[record.site.labels as usize].is_some() && (sum.value != 0.0 || sum.variance > 0.0)
        });
        let mut records: Vec<_> = records.collect();
        records.sort_by_key(|record| !record.counts[column].value.abs().to_bits());

        let mut places = HashMap::new();
        let mut samples = Numbers::default();
        for record in records {
            let (stack, mut labels) = (record.site.stack, record.site.labels as usize);
            let (has_room, is_full) = (
                filler.bytes < WHOLE_STACKS_BYTES,
                filler.bytes >= OWNERS_BYTES,
            );
            let place = match (places.get(&stack), is_full) {
                (_, true) => filler.placeholder(SMALLER_STACKS),
                (Some(&known), _) if has_room => known,
                _ => match owners.of(stack) {
                    None => filler.placeholder(NO_STACK),
                    Some(owner) if has_room => {
                        *places.entry(stack).or_insert(filler.whole(stack, owner))
                    }
                    Some(owner) => filler.without_callers(owner),
                },
            };
            filler.tables.pooled += usize::from(is_full);
            filler.tables.cut += usize::from(!has_room);
            let age = ages[labels].unwrap_or(0);
            let shown = profile.labels[labels]
                .iter()
                .filter(|it| it.0 != hidden && !is_full);
            labels = filler.label_set(shown.collect()) as usize;
            let (at, is_new) = samples.of((place, labels, age));
            if is_new {
                let (labels, counts) = (labels as u32, Counts::default());
                filler.bytes += SAMPLE_BYTES;
                (filler.tables.samples).push(Sample {
                    place,
                    labels,
                    counts,
                    age,
                });
            }
            filler.tables.samples[at as usize].counts += record.counts;
        }
        filler.tables
    }
}
