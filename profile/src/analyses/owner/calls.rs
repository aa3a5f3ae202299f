//! The call by which an owner got the most of its memory.

use std::borrow::Cow;
use std::hash::Hash;

use hashbrown::HashMap;

use super::{Owner, Owners};
#[cfg(feature = "internal")]
use crate::model::Record;
use crate::model::{Column, Counts, Site};

/// What an owner called, and where.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Call<'a> {
    pub via: Option<Cow<'a, str>>,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
}

/// Sums the counts of equal keys, and keeps the first value of each. The order is of first sight.
pub(super) fn summed<K: Hash + Eq, V>(
    entries: impl Iterator<Item = (K, V, Counts)>,
) -> Vec<(V, Counts)> {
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
    /// The records at these positions, each with its owner.
    #[cfg(feature = "internal")]
    pub(super) fn owned(&self, records: &[u32]) -> impl Iterator<Item = (&'a Record, Owner)> {
        let records = records.iter().map(|&at| &self.profile.records[at as usize]);
        records.filter_map(|record| Some((record, self.of(record.site.stack)?)))
    }

    pub fn call(&self, owner: Owner) -> Call<'a> {
        let frame = self.frame(owner.frame);
        Call {
            via: self.via(owner),
            file: frame.file,
            line: frame.line,
        }
    }

    /// The call that adds the most to `sum`, which is the samples' sum.
    pub fn largest_call(
        &self,
        samples: impl Iterator<Item = (Site, Counts)>,
        column: Column,
        sum: f64,
    ) -> Call<'a> {
        let by_address = |(site, counts): (Site, Counts)| {
            let owner = self.of(site.stack)?;
            Some(((owner.frame, owner.callee), owner, counts))
        };
        let by_text = |(owner, counts)| {
            let call = self.call(owner);
            (call.clone(), call, counts)
        };
        let calls = summed(samples.filter_map(by_address));
        let calls = summed(calls.into_iter().map(by_text));
        let size = |counts: &Counts| counts[column].value * sum.signum();
        let largest = (calls.into_iter()).max_by(|(_, a), (_, b)| size(a).total_cmp(&size(b)));
        largest.map(|(call, _)| call).unwrap_or_default()
    }
}
