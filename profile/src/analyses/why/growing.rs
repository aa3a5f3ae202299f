//! Finds the owners that grow.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use super::details::{EVIDENCE, Evidence};
use super::growth::{Ages, Slope};
use crate::analyses::owner::Owners;
use crate::analyses::owner::calls::Call;
use crate::analyses::top::Key;
use crate::model::{Column, Estimate, Profile};

/// How many points a curve has.
const POINTS: usize = 24;
/// A label is named if it has this much of an owner's growth.
const MOSTLY: f64 = 0.7;

/// An owner whose surviving bytes rise steadily.
#[derive(Clone, Debug)]
pub struct Growing {
    /// The owner's name.
    pub owner: String,
    /// What the owner calls to get most of that memory.
    pub via: Option<String>,
    /// The source file of that call.
    pub file: Option<String>,
    /// The line in that file.
    pub line: Option<u32>,
    /// The labels that most of the growth has, and other memory does not.
    pub labels: Vec<(String, String)>,
    /// The rate.
    pub bytes_per_second: Estimate,
    /// When the growth began.
    pub since: SystemTime,
    /// How long ago that was.
    pub seconds: f64,
    /// The owner's surviving bytes at even times, from the start of sampling to the present.
    pub curve: Vec<f64>,
}

impl Growing {
    /// The bytes that it has added.
    pub fn grown(&self) -> f64 {
        self.bytes_per_second.value * self.seconds
    }
}

/// A detailed profile, with the evidence of each set of labels.
struct Detailed<'a> {
    profile: &'a Profile,
    evidence: Vec<Option<Evidence>>,
    /// The labels that all live samples have.
    common: Vec<&'a (String, String)>,
}

impl Detailed<'_> {
    fn evidence(&self, record: u32) -> Option<Evidence> {
        self.evidence[self.profile.records[record as usize].site.labels as usize]
    }

    fn bytes(&self, record: u32) -> f64 {
        self.profile.records[record as usize].counts[Column::InuseSpace].value
    }

    fn ages(&self, records: &[u32]) -> Ages {
        let mut ages = Ages::default();
        for &at in records {
            let counts = &self.profile.records[at as usize].counts;
            match self.evidence(at) {
                Some(Evidence::Age(age)) => {
                    ages.add_live(age, self.bytes(at), counts.inuse_samples as f64);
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
    fn slope(&self, records: &[u32], uptime: f64) -> Option<(Slope, Vec<u32>)> {
        let slope = self.ages(records).slope(uptime)?;
        let is_in = |&at: &u32| match self.evidence(at) {
            Some(Evidence::Age(age)) => {
                slope.youngest < age.range().end && age.range().end <= slope.oldest
            }
            _ => false,
        };
        Some((slope, records.iter().copied().filter(is_in).collect()))
    }

    fn telling_labels(&self, records: &[u32]) -> Vec<(String, String)> {
        let labels = |at: u32| {
            let set = self.profile.records[at as usize].site.labels;
            &self.profile.labels[set as usize]
        };
        let mut sums = BTreeMap::<_, f64>::new();
        for &at in records {
            for label in labels(at).iter().filter(|label| label.0 != EVIDENCE) {
                *sums.entry(label).or_default() += self.bytes(at);
            }
        }
        let total: f64 = records.iter().map(|&at| self.bytes(at)).sum();
        sums.retain(|label, bytes| *bytes >= MOSTLY * total && !self.common.contains(label));
        sums.into_keys().cloned().collect()
    }
}

/// `None` if the profile does not say when it was taken.
pub(super) fn find(profile: &Profile) -> Option<Vec<Growing>> {
    let now = profile.info.time?;
    let uptime = now.duration_since(profile.info.sampling_since?).ok()?;
    let uptime = uptime.as_secs_f64();
    let evidence: Vec<_> = profile
        .labels
        .iter()
        .map(|it| Evidence::among(it))
        .collect();
    let (mut uses, mut aged) = (BTreeMap::new(), 0);
    let is_aged = |labels: u32| matches!(evidence[labels as usize], Some(Evidence::Age(_)));
    for record in profile.records.iter().filter(|it| is_aged(it.site.labels)) {
        aged += 1;
        for label in &profile.labels[record.site.labels as usize] {
            *uses.entry(label).or_insert(0) += 1;
        }
    }
    uses.retain(|_, uses| *uses == aged);
    let common = uses.into_keys().collect();
    let detailed = Detailed {
        profile,
        evidence,
        common,
    };
    let owners = Owners::new(profile);

    let mut found = Vec::new();
    for (row, records) in profile.groups(Column::InuseSpace, &[Key::Owner], Some(&owners)) {
        // The sum of the stacks that were left out has no owner, and no one history.
        let Some(owner) = row.keys.into_iter().next().flatten() else {
            continue;
        };
        // One of a function's calls may leak while another feeds a cache.
        let mut calls = BTreeMap::<_, Vec<u32>>::new();
        for &at in &records {
            let call = owners.of(profile.records[at as usize].site.stack);
            calls.entry(call.map(|it| it.frame)).or_default().push(at);
        }
        let each = calls
            .values()
            .filter_map(|call| detailed.slope(call, uptime));
        let mut slopes: Vec<_> = each.collect();
        if slopes.is_empty() && calls.len() > 1 {
            slopes.extend(detailed.slope(&records, uptime));
        }
        let rates = slopes.iter().map(|(slope, _)| slope.bytes_per_second);
        let Some(bytes_per_second) = rates.reduce(|a, b| a + b) else {
            continue;
        };
        let spans = slopes.iter().map(|(slope, _)| slope);
        let grown: f64 = (spans.map(|it| it.bytes_per_second.value * it.oldest)).sum();
        let seconds = (grown / bytes_per_second.value).min(uptime);
        let growth: Vec<_> = slopes.into_iter().flat_map(|slope| slope.1).collect();
        let bytes = growth.iter().map(|&at| detailed.bytes(at)).sum();
        let Call { via, file, line } = owners.largest_call(&growth, Column::InuseSpace, bytes);
        found.push(Growing {
            owner,
            via: via.map(Into::into),
            file: file.map(Into::into),
            line,
            labels: detailed.telling_labels(&growth),
            bytes_per_second,
            since: now - Duration::from_secs_f64(seconds),
            seconds,
            curve: detailed.ages(&records).curve(uptime, POINTS),
        });
    }
    found.sort_by(|a, b| (b.bytes_per_second.value).total_cmp(&a.bytes_per_second.value));
    Some(found)
}
