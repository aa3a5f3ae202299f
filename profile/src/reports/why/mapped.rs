//! The owners of mappings and threads' stacks, in sentences.

use crate::analyses::pools::{ARENAS, HEAP};
use crate::analyses::why::{Explanation, MUCH};
use crate::model::Column;
use crate::model::accounts::{Cause, Part};
use crate::reports::pools::{JOIN_THEM, Pool};
use crate::reports::units::size;

/// What to do about memory under `other` that the agent has no mapping on record for.
pub(super) const UNRECORDED: &str = "No mapping on record has most of it. It was \
    mapped before the profiler began, as in a library's constructor, or by a raw system call, which \
    `perf trace -e mmap --call-graph dwarf` shows.";

/// An owner as a sentence has it: a pool is without its brackets.
pub(super) fn in_words(owner: &str) -> &str {
    let inner = owner.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
    inner.unwrap_or(owner)
}

impl Explanation {
    /// Whether most of `stacks` is of threads that nobody has joined.
    fn is_unjoined(&self) -> bool {
        self.accounts.of(Cause::UnjoinedStacks) > self.accounts.part(Part::Stacks) / 2
    }

    /// The largest of a part's mappers, with its bytes.
    fn first_mapper(&self, part: Part) -> Option<(String, u64)> {
        let is_mapped = self.mappers.iter().any(|it| it.part == part);
        let row = self.owners(part).into_iter().next().filter(|_| is_mapped)?;
        // An estimate may be above the part, which was counted.
        let bytes = (row.counts[Column::InuseSpace].value as u64).min(self.accounts.part(part));
        Some((row.keys.into_iter().next()??, bytes))
    }

    /// Who has most of `other`, where that is a large part but not the largest.
    pub(super) fn mapped_remark(&self) -> Option<String> {
        let (owner, bytes) = self.first_mapper(Part::Other)?;
        let is_large = bytes > (self.accounts.total() / 8).max(MUCH);
        (is_large && self.verdict() != Part::Other).then(|| match owner.starts_with('[') {
            true => format!("{} of `other` is in {}.", size(bytes), in_words(&owner)),
            false => format!("{} of `other` was mapped by {owner}.", size(bytes)),
        })
    }

    fn pool_named(&self, part: Part, owner: &str) -> Option<Pool> {
        let mut pools = Pool::all(self.blame(part)?).into_iter();
        pools.find(|pool| pool.title() == in_words(owner))
    }

    /// The verdict, if mappings or descriptors say more of it than its size does, and whether it begins
    /// with a name. `whole` is the part's size and share.
    pub(super) fn mapped_clause(&self, part: Part, whole: &str) -> Option<(String, bool)> {
        let first = self.first_mapper(part).map(|it| (it.0, size(it.1)));
        Some(match (part, first) {
            (Part::Stacks, first) => {
                let whose = match self.is_unjoined() {
                    true => "mostly of threads that ended and were never joined",
                    false => first.as_ref().map(|_| "")?,
                };
                let whose = [whole, whose].into_iter().filter(|it| !it.is_empty());
                let whose = whose.collect::<Vec<_>>().join(", ");
                let starter =
                    first.map(|(owner, its)| format!("; {owner} started those with {its}"));
                let starter = starter.unwrap_or_default();
                (format!("the threads' stacks take {whose}{starter}"), false)
            }
            (Part::Other, Some((owner, its))) if owner.starts_with('[') => {
                let pool = in_words(&owner);
                (
                    format!("{its} is in {pool}; memory outside malloc takes {whole}"),
                    false,
                )
            }
            (Part::Other, Some((owner, its))) => {
                let text = format!("{owner} has mapped {its}; memory outside malloc takes {whole}");
                (text, true)
            }
            _ => return None,
        })
    }

    /// What to do about a part's `mapper`, or else about its largest.
    pub(super) fn mapped_step(&self, part: Part, mapper: Option<&str>) -> Option<String> {
        let first = self.first_mapper(part).map(|it| it.0);
        let owner = mapper.or(first.as_deref());
        match part {
            Part::Stacks if self.is_unjoined() => Some(match owner {
                Some(owner) => format!("Open {owner}. {JOIN_THEM}"),
                None => JOIN_THEM.into(),
            }),
            Part::Other if in_words(owner?) == ARENAS => Some(
                "Python returns an arena only when all its objects have gone, and a few survivors \
                 pin these. Copy those anew after a mass deletion, or do that work in a process of \
                 its own."
                    .into(),
            ),
            Part::Other if in_words(owner?) == HEAP => Some(
                "The program's own malloc keeps it, and has settings for how soon free pages go \
                 back. `jeheap run --allocator jemalloc` tells holes from cached pages."
                    .into(),
            ),
            Part::Other => Some(match self.pool_named(part, owner?) {
                Some(pool) => pool.advice(),
                None => {
                    let (owner, library) = (owner?, self.library_under(part, owner?));
                    let through = library.map(|it| format!(", which maps it through {it}"));
                    let through = through.unwrap_or_default();
                    // A run's file has no other view than its own.
                    let command = self.accounts.peak.map_or("top", |_| "run");
                    format!(
                        "Open {owner}{through}. `jeheap {command} --view mapped --stacks` shows its \
                         callers."
                    )
                }
            }),
            _ => None,
        }
    }

    /// The file whose code makes an owner's largest mapping, if the owner itself is elsewhere.
    fn library_under(&self, part: Part, owner: &str) -> Option<String> {
        let samples = self.blame(part)?.samples();
        let owned = samples.filter_map(|it| Some((it, it.frames().find(|it| it.name() == owner)?)));
        let (sample, frame) =
            owned.max_by_key(|it| it.0.counts()[Column::InuseSpace].value as u64)?;
        let leaf = sample.frames().next()?.mapping?;
        let is_elsewhere = frame.mapping.is_none_or(|it| it.path != leaf.path);
        (is_elsewhere && !leaf.holds_named_frames()).then(|| leaf.name().into_owned())
    }
}
