//! Lets the user say whose code a frame is.

use crate::model::{Frame, Profile};

impl Profile {
    /// Overrules the guess of [`Key::Owner`](crate::Key::Owner): on a stack that has matching
    /// frames, the innermost of them is the owner.
    ///
    /// Call it after [`symbolize`](Self::symbolize). It holds for all frames with the same name,
    /// replaces what was said of them before, and is not saved or merged with the profile.
    pub fn mark_mine(&mut self, matches: impl FnMut(&Frame<'_>) -> bool) {
        self.assign(matches, true);
    }

    /// Like [`mark_mine`](Self::mark_mine), but the matching frames count as plumbing.
    pub fn mark_skipped(&mut self, matches: impl FnMut(&Frame<'_>) -> bool) {
        self.assign(matches, false);
    }

    /// Records whose the matching frames are, and returns how many there were.
    pub(super) fn assign(
        &mut self,
        matches: impl FnMut(&Frame<'_>) -> bool,
        is_mine: bool,
    ) -> usize {
        let frames = self.locations.iter().flat_map(|at| self.frames_at(at));
        let entry = |frame: Frame| (frame.name().into_owned(), is_mine);
        let matched: Vec<_> = frames.filter(matches).map(entry).collect();
        let count = matched.len();
        self.owner_hints.is_mine.extend(matched);
        count
    }
}
