//! What the ages of a detailed profile's samples say of its owners.

use super::ages::{Ages, Slope};
use super::details::Evidence;
use crate::model::{Column, Profile};

/// A detailed profile, with the evidence of each set of labels.
pub(super) struct Detailed<'a> {
    profile: &'a Profile,
    evidence: Vec<Option<Evidence>>,
}

impl<'a> Detailed<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let evidence = profile.labels.iter().map(|it| Evidence::among(it));
        let evidence = evidence.collect();
        Self { profile, evidence }
    }

    fn evidence(&self, record: u32) -> Option<Evidence> {
        self.evidence[self.profile.records[record as usize].site.labels as usize]
    }

    /// Whether a record is of live objects, and not of other evidence.
    pub fn is_live(&self, record: u32) -> bool {
        match self.profile.info.accounts {
            Some(_) => matches!(self.evidence(record), Some(Evidence::Age(_))),
            None => true,
        }
    }

    pub fn ages(&self, records: &[u32]) -> Ages {
        let mut ages = Ages::default();
        for &at in records {
            let counts = &self.profile.records[at as usize].counts;
            match self.evidence(at) {
                Some(Evidence::Age(age)) => {
                    let bytes = counts[Column::InuseSpace].value;
                    ages.add_live(age, bytes, counts.inuse_samples as f64);
                }
                Some(Evidence::Freed(life)) => {
                    ages.add_lives(life, counts[Column::AllocObjects].value as usize);
                }
                _ => {}
            }
        }
        ages
    }

    /// The slope of `records`, with those of them that make it up.
    pub fn slope(&self, records: &[u32], uptime: f64) -> Option<(Slope, Vec<u32>)> {
        let slope = self.ages(records).slope(uptime)?;
        let is_in = |&at: &u32| match self.evidence(at) {
            Some(Evidence::Age(age)) => {
                slope.youngest < age.range().end && age.range().end <= slope.oldest
            }
            _ => false,
        };
        Some((slope, records.iter().copied().filter(is_in).collect()))
    }
}
