//! Tells of a Rust build whose debug information is too little to name its owners.

use hashbrown::{HashMap, HashSet};

use crate::analyses::owner::Owners;
use crate::model::Profile;

/// An owner is among the first if it is one of so many, and has this share.
const FIRST_OWNERS: usize = 5;
const LEAST_SHARE: f64 = 0.02;

const NOTE: &str =
    "inlined code has no names; set debug = \"limited\" in [profile.release], or give --debug-file";

/// Adds a note if one of the first owners is someone else's Rust code, into which the program's own
/// may have been inlined, or is an inlined function with no path.
pub fn note_inlining(profile: &mut Profile) {
    // A saved profile may have got its lines since.
    profile.info.notes.retain(|note| !note.ends_with(NOTE));
    if hides_owners(profile) {
        profile.info.notes.push(NOTE.to_owned());
    }
}

fn hides_owners(profile: &Profile) -> bool {
    let lacks_path = |name: &str| name.ends_with(')') && name.contains(".rs");
    let functions = profile.functions.iter();
    let doubtful: HashSet<_> = functions
        .filter(|it| it.file.is_empty() && it.has_rust_symbol() || lacks_path(&it.name))
        .map(|it| it.name.as_str())
        .collect();
    if doubtful.is_empty() {
        return false;
    }
    let (owners, column) = (Owners::new(profile), profile.info.default_column);
    let mut sums = HashMap::<_, (f64, bool)>::new();
    for record in profile.records.iter() {
        let Some(owner) = owners.of(record.site.stack) else {
            continue;
        };
        let frame = owners.frame(owner.frame);
        let name = frame.function.unwrap_or_default();
        let (sum, is_hiding) = sums.entry(name).or_default();
        *sum += record.counts[column].value;
        *is_hiding |= doubtful.contains(name)
            && (lacks_path(name) || frame.file.is_none() && owners.is_plumbing(owner));
    }
    let mut sums: Vec<_> = sums.into_values().map(|it| (it.0.abs(), it.1)).collect();
    sums.sort_by(|a, b| b.0.total_cmp(&a.0));
    let least = LEAST_SHARE * sums.iter().map(|it| it.0).sum::<f64>();
    (sums.iter().take(FIRST_OWNERS)).any(|&(sum, is_hiding)| is_hiding && sum > least)
}
