//! What can be said of a row whose function has no name.

use super::owner::Owners;
use super::top::Key;
use crate::model::{Column, Frame, Profile};

/// The functions that lie under every stack, and so say nothing of one.
const ROOTS: [&str; 7] = [
    "__clone",
    "__libc_start_call_main",
    "__libc_start_main",
    "_start",
    "clone",
    "clone3",
    "start_thread",
];

/// The named frames that are nearest to an owner with no name.
#[derive(Default)]
pub(super) struct Neighbours<'a> {
    pub callee: Option<&'a str>,
    pub caller: Option<&'a str>,
}

impl Profile {
    /// The stack of the largest of these records.
    fn largest_stack(&self, records: &[u32], column: Column) -> Option<u32> {
        let records = records.iter().map(|&at| &self.records[at as usize]);
        let sizes = records.map(|it| (it.counts[column].value.abs(), it.site.stack));
        Some(sizes.max_by(|a, b| a.0.total_cmp(&b.0))?.1)
    }

    /// `None` if the owner of these records has a name.
    pub(super) fn neighbours<'a>(
        &self,
        owners: &Owners<'a>,
        records: &[u32],
        column: Column,
    ) -> Option<Neighbours<'a>> {
        let stack = self.largest_stack(records, column)?;
        let owner = owners.of(stack)?.frame;
        if owners.frame(owner).function.is_some() {
            return None;
        }
        let name = |frame| owners.frame(frame).function;
        let mut frames = owners.frames(stack);
        let inner = frames.by_ref().take_while(|&frame| frame != owner);
        // The leaf may be the allocator.
        let callee = inner.skip(1).filter_map(name).last();
        let caller = frames.filter_map(name).next();
        // Names in brackets stand for frames that are missing.
        let caller = caller.filter(|it| !ROOTS.contains(it) && !it.starts_with('['));
        Some(Neighbours { callee, caller })
    }

    /// Like [`unnamed_shares`](Self::unnamed_shares), for a table of owners or functions that shows
    /// its `rows` largest: the share that is in rows with no name.
    #[doc(hidden)]
    pub fn unnamed_shares_of_rows(&self, column: Column, key: Key, rows: usize) -> Vec<f64> {
        let (owners, by_owner) = (Owners::new(self), key == Key::Owner);
        let groups = self.groups(column, &[key], Some(&owners));
        let total: f64 = (groups.iter().map(|it| it.0.counts[column].value.abs())).sum();
        let mut shares = vec![0.0; self.mappings.len()];
        for (row, members) in groups.iter().take(rows) {
            let unnamed = || {
                let stack = self.largest_stack(&members.records, column)?;
                let shown = match by_owner {
                    true => owners.of(stack)?.frame,
                    false => owners.frames(stack).next()?,
                };
                let Frame {
                    function: None,
                    mapping: Some(mapping),
                    ..
                } = owners.frame(shown)
                else {
                    return None;
                };
                self.mappings
                    .iter()
                    .position(|it| std::ptr::eq(it, mapping))
            };
            if let Some(at) = unnamed() {
                shares[at] += row.counts[column].value.abs() / total;
            }
        }
        shares
    }
}
