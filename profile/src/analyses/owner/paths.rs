//! The largest paths by which the memory of one row was reached.

use std::borrow::Cow;

use super::calls::summed;
use super::{Owner, Owners};
use crate::model::{Column, Counts, Frame, Record};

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

impl<'a> Owners<'a> {
    /// The paths that hold the most of `column`, whatever its sign.
    pub fn largest_paths(&self, records: &[u32], column: Column, most: usize) -> Vec<Path<'a>> {
        let path = |(record, owner): (&Record, Owner)| {
            let (stack, counts) = (record.site.stack, record.counts);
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
