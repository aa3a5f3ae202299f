//! Gaps in a word each, for the formats that have no room for sentences.

use crate::model::{GapKind, Profile};

/// `unfinished` if it is, and the names of the other kinds of gap that matter.
pub(crate) fn marks(profile: &Profile) -> Vec<&'static str> {
    let gaps = profile.gaps().into_iter().filter(|gap| gap.matters);
    let mut kinds: Vec<_> = gaps.map(|gap| gap.kind).collect();
    kinds.sort_unstable();
    kinds.dedup();
    let word = |kind| match kind {
        GapKind::CutShort if profile.info.is_unfinished => "unfinished",
        kind => kind.name(),
    };
    kinds.into_iter().map(word).collect()
}
