//! How the memory of one row was reached: its largest call site, and its largest paths.

use std::borrow::Cow;
use std::hash::Hash;

use hashbrown::HashMap;

use super::{Owner, Owners};
use crate::{Column, Counts, Frame};

/// Paths that differ only beyond this many frames are shown as one.
const PATH_FRAMES: usize = 8;

/// A way to an owner.
pub struct Path<'a> {
    /// The sum of the row's samples that came this way.
    pub counts: Counts,
    /// What the owner called.
    pub via: Option<Cow<'a, str>>,
    /// The owner and then its callers, with no plumbing, and each function once.
    pub frames: Vec<Frame<'a>>,
    /// Whether there are more callers.
    pub is_cut: bool,
}

/// Sums the counts of equal keys, and keeps the first value of each. The order is of first sight.
fn summed<K: Hash + Eq, V>(entries: impl Iterator<Item = (K, V, Counts)>) -> Vec<(V, Counts)> {
    let (mut places, mut sums) = (HashMap::new(), Vec::new());
    for (key, value, counts) in entries {
        let at = *places.entry(key).or_insert(sums.len());
        if at == sums.len() {
            sums.push((value, Counts::default()));
        }
        sums[at].1 += counts;
    }
    sums
}

impl<'a> Owners<'a> {
    /// Each record's stack, owner and counts.
    fn owned(&self, records: &[u32]) -> impl Iterator<Item = (u32, Owner, Counts)> {
        records.iter().filter_map(|&at| {
            let record = &self.profile.records[at as usize];
            Some((
                record.site.stack,
                self.of(record.site.stack)?,
                record.counts,
            ))
        })
    }

    /// The via, file and line of the call that adds the most to `sum`, which is the records' sum.
    pub fn largest_call(
        &self,
        records: &[u32],
        column: Column,
        sum: f64,
    ) -> (Option<Cow<'a, str>>, Option<&'a str>, Option<u32>) {
        let by_address =
            |(_, owner, counts): (_, Owner, _)| ((owner.frame, owner.callee), owner, counts);
        let by_text = |(owner, counts): (Owner, _)| {
            let frame = self.frame(owner.frame);
            let site = (self.via(owner), frame.file, frame.line);
            (site.clone(), site, counts)
        };
        let sites = summed(self.owned(records).map(by_address));
        let sites = summed(sites.into_iter().map(by_text));
        let size = |counts: &Counts| counts[column].value * sum.signum();
        let largest = (sites.into_iter()).max_by(|a, b| size(&a.1).total_cmp(&size(&b.1)));
        largest.map(|site| site.0).unwrap_or_default()
    }

    /// The paths that hold the most of `column`, whatever its sign.
    pub fn largest_paths(&self, records: &[u32], column: Column, most: usize) -> Vec<Path<'a>> {
        let path = |(stack, owner, counts): (u32, Owner, Counts)| {
            // Recursion would fill a path with a few functions, and make many paths of one.
            let (mut frames, mut is_cut) = (Vec::<Frame>::new(), false);
            for frame in self
                .path(stack, owner)
                .into_iter()
                .map(|frame| self.frame(frame))
            {
                let is_same = |known: &Frame| match frame.function {
                    None => known.address == frame.address,
                    function => known.function == function,
                };
                if !frames.iter().any(is_same) {
                    is_cut = frames.len() == PATH_FRAMES;
                    if is_cut {
                        break;
                    }
                    frames.push(frame);
                }
            }
            let via = self.via(owner);
            let names: Vec<_> = frames
                .iter()
                .map(|frame| (frame.name(), frame.line))
                .collect();
            (
                (via.clone(), names),
                Path {
                    counts,
                    via,
                    frames,
                    is_cut,
                },
                counts,
            )
        };
        let size = |path: &Path| path.counts[column].value.abs();
        let paths = summed(self.owned(records).map(path)).into_iter();
        let paths = paths.map(|(path, counts)| Path { counts, ..path });
        let mut paths: Vec<_> = paths.filter(|path| size(path) >= 0.5).collect();
        paths.sort_by(|a, b| size(b).total_cmp(&size(a)));
        paths.truncate(most);
        paths
    }
}
