//! Who has mapped the parts of RSS that no `malloc` has.

use super::details::Evidence;
use super::outside::Outside;
use crate::analyses::pools::{ARENAS, HEAP, MAPPING, Use};
use crate::analyses::top::Key;
use crate::model::accounts::{Accounts, Cause, Part};
use crate::model::{Column, Counts, Estimate, Profile, Site, View};

/// Mappings are blamed for a part only if they have this share of it.
const MOST: f64 = 0.5;
/// Each half of a time of growth has made at least this share of that, for an owner to be named by it.
const EACH_HALF: f64 = 0.2;

/// The owners of one part.
pub struct Mappers {
    /// The part.
    pub part: Part,
    /// A mapped view of its mappings.
    pub profile: Profile,
}

fn uses(part: Part) -> &'static [Use] {
    match part {
        Part::Stacks => &[Use::Stack, Use::UnjoinedStack, Use::CachedStack],
        Part::Files => &[Use::Shared],
        Part::Other => &[Use::Private],
        _ => &[],
    }
}

/// The mappings of a detailed profile that have one of these uses, and whose age in seconds passes.
fn select(detailed: &Profile, uses: &[Use], passes: impl Fn(f64) -> bool) -> Profile {
    let mut found = detailed.with_evidence(
        |evidence| matches!(evidence, Some(Evidence::Mapped(age)) if passes(age.range().start)),
    );
    found.retain(|it| {
        uses.iter()
            .any(|usage| it.label(MAPPING) == Some(usage.name()))
    });
    found.info.view = View::Mapped;
    found.info.notes.clear();
    found
}

fn has_any(detailed: &Profile) -> bool {
    let mut evidence = detailed.labels.iter().map(|it| Evidence::among(it));
    evidence.any(|it| matches!(it, Some(Evidence::Mapped(_))))
}

/// The objects in a pool or a heap are under `live`, as their samples tell. What is left of it is
/// under `other`.
fn free_space(detailed: &Profile, accounts: &Accounts) -> [(&'static str, Estimate); 2] {
    let in_glibc = accounts.glibc().map_or(0, |glibc| glibc.in_use);
    let in_heap = accounts.of(Cause::Objects).saturating_sub(in_glibc);
    let rate = detailed.info.sample_rate as f64;
    let left = |usage, objects: u64| {
        let all = select(detailed, &[usage], |_| true).total()[Column::InuseSpace];
        let objects = (objects.saturating_add(accounts.of(Cause::Copied)) as f64).min(all.value);
        Estimate::new(all.value - objects, all.variance + (objects + rate) * rate)
    };
    [
        (ARENAS, left(Use::Arena, accounts.of(Cause::PooledObjects))),
        (HEAP, left(Use::Heap, in_heap)),
    ]
}

fn add_free_space(other: &mut Profile, detailed: &Profile, accounts: &Accounts) {
    for (name, free) in free_space(detailed, accounts) {
        if free.value > 3.0 * free.standard_error() {
            let frame = other.placeholder(&format!("[{name}]"));
            let site = Site {
                stack: other.stacks.intern(&[frame]),
                labels: other.intern_labels(Vec::new()),
                thread: None,
            };
            *other.counts_at(site) += Counts::inuse(Estimate::default(), free, 0);
        }
    }
}

/// Those of each part that is mostly in recorded mappings.
pub(super) fn find(detailed: &Profile, accounts: &Accounts) -> Vec<Mappers> {
    let of_part = |part: Part| {
        let mut profile = select(detailed, uses(part), |_| true);
        if part == Part::Other {
            add_free_space(&mut profile, detailed, accounts);
        }
        let sum = profile.total()[Column::InuseSpace];
        let is_most = sum.value + 3.0 * sum.standard_error() > MOST * accounts.part(part) as f64;
        is_most.then_some(Mappers { part, profile })
    };
    let parts = [Part::Stacks, Part::Files, Part::Other].into_iter();
    parts
        .filter(|_| has_any(detailed))
        .filter_map(of_part)
        .collect()
}

/// The bytes of `other` that are neither static data nor in a mapping that has an owner or a name.
pub(super) fn unexplained(detailed: &Profile, accounts: &Accounts) -> u64 {
    let owned = select(detailed, &[Use::Private], |_| true).total()[Column::InuseSpace];
    let free: f64 = (free_space(detailed, accounts).iter().map(|it| it.1.value)).sum();
    // Where calls were sampled, what is within the error of their sum is no sign of other memory.
    let recorded = (owned.value + 2.0 * owned.standard_error() + free) as u64;
    // A mapping may have both an owner and a name.
    let named = accounts.of(Cause::Anonymous) - accounts.unnamed(Cause::Anonymous);
    let explained = (accounts.of(Cause::StaticData)).saturating_add(recorded.max(named));
    accounts.part(Part::Other).saturating_sub(explained)
}

fn by_owner(profile: &Profile) -> Vec<(String, f64)> {
    let rows = profile.top(Column::InuseSpace, &[Key::Owner]).into_iter();
    let owner = |keys: Vec<Option<String>>| keys.into_iter().next().flatten();
    rows.filter_map(|row| Some((owner(row.keys)?, row.counts[Column::InuseSpace].value)))
        .collect()
}

/// Names the owner of most of a growth of RSS, if the mappings leave no doubt.
///
/// Pages have no past, but mappings have ages. An owner has grown if it still holds much of what it
/// mapped in both halves of that time: one large mapping is in one half, and those that turn over are
/// all in the later. A pool fills a region that it has mapped long ago, so it is named only where all
/// else is too small to have grown so much.
pub(super) fn name_growth(outside: &mut Outside, detailed: &Profile, accounts: &Accounts) {
    if outside.is_in_heap || !has_any(detailed) {
        return;
    }
    let (grown, seconds) = (outside.grown(), outside.seconds);
    // A run's timeline does not tell the parts, so it may be any.
    let parts = match &outside.parts[..] {
        [] => &Part::ALL[1..],
        parts => parts,
    };
    let parts = parts
        .iter()
        .filter(|&&it| it != Part::Files || outside.parts == [it]);
    let all: u64 = parts.clone().map(|&part| accounts.part(part)).sum();
    let found = parts
        .filter(|&&part| !uses(part).is_empty())
        .find_map(|&part| {
            let aged = |from: f64, to: f64| {
                by_owner(&select(detailed, uses(part), |age| {
                    (from..to).contains(&age)
                }))
            };
            let (later, earlier) = (aged(0.0, seconds / 2.0), aged(seconds / 2.0, seconds));
            let steady = later.into_iter().find(|(owner, later)| {
                let earlier = earlier
                    .iter()
                    .find(|it| it.0 == *owner)
                    .map_or(0.0, |it| it.1);
                earlier.min(*later) >= EACH_HALF * grown && earlier + later >= MOST * grown
            });
            let only = || {
                let largest = aged(0.0, f64::MAX).into_iter().next();
                largest.filter(|it| it.1 >= MOST * grown && all as f64 - it.1 < MOST * grown)
            };
            Some((part, steady.or_else(only)?.0))
        });
    if let Some((part, owner)) = found {
        (outside.parts, outside.mapper) = (vec![part], Some(owner));
    }
}
