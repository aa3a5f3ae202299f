//! Weighs the frames that are left without a name.

use crate::model::{Column, Location, Mapping, Profile};

/// The frames below `main`: `_start`, and two in the C library.
const START_UP_DEPTH: usize = 3;

pub(super) fn is_c_library(mapping: &Mapping) -> bool {
    let name = mapping.file_name();
    let prefixes = ["libc.", "libc-", "libpthread", "ld-"];
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

impl Profile {
    /// For each of the [mappings](Self::mappings), the share of `column`, from 0 to 1, whose stacks
    /// have a frame in it with no name. Frames that nobody would look up do not count: those in
    /// libjemalloc, and those that start a program or a thread.
    #[doc(hidden)]
    pub fn unnamed_shares(&self, column: Column) -> Vec<f64> {
        let mut shares = vec![0.0; self.mappings.len()];
        let is_allocator: Vec<_> = self.mappings.iter().map(Mapping::is_allocator).collect();
        let is_libc: Vec<_> = self.mappings.iter().map(is_c_library).collect();
        let unnamed = |location: &Location| {
            let counts = |&at: &u32| location.lines.is_empty() && !is_allocator[at as usize];
            location.mapping.filter(counts)
        };
        let unnamed: Vec<_> = self.locations.iter().map(unnamed).collect();
        let mut last_record = vec![usize::MAX; shares.len()];
        let mut total = 0.0;
        for (index, record) in self.records.iter().enumerate() {
            let value = record.counts[column].value.abs();
            total += value;
            let stack = self.stacks.get(record.site.stack);
            let in_libc = |&at: &u32| {
                (self.locations[at as usize].mapping).is_some_and(|of| is_libc[of as usize])
            };
            let has_start = stack.iter().nth_back(1).is_some_and(in_libc);
            for (depth, &location) in stack.iter().rev().enumerate().skip(has_start.into()) {
                let Some(at) = unnamed[location as usize].map(|at| at as usize) else {
                    continue;
                };
                if last_record[at] != index && (depth >= START_UP_DEPTH || !is_libc[at]) {
                    last_record[at] = index;
                    shares[at] += value;
                }
            }
        }
        if total > 0.0 {
            shares.iter_mut().for_each(|share| *share /= total);
        }
        shares
    }
}
