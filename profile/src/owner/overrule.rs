//! Lets the user say whose code a frame is.

use regex_lite::Regex;

use crate::{Frame, Profile};

impl Profile {
    /// Overrules the guess of [`Key::Owner`](crate::Key::Owner): on a stack that has matching
    /// frames, the innermost of them is the owner.
    ///
    /// Call it after [`symbolize`](Self::symbolize). It holds for all frames with the same name,
    /// replaces what was said of them before, and is not saved or merged with the profile.
    pub fn mark_mine(&mut self, matches: impl FnMut(&Frame<'_>) -> bool) {
        self.mark(matches, true);
    }

    /// Like [`mark_mine`](Self::mark_mine), but the matching frames count as plumbing.
    pub fn mark_skipped(&mut self, matches: impl FnMut(&Frame<'_>) -> bool) {
        self.mark(matches, false);
    }

    /// Returns how many frames matched.
    fn mark(&mut self, matches: impl FnMut(&Frame<'_>) -> bool, is_mine: bool) -> usize {
        let frames = self.locations.iter().flat_map(|at| self.frames_at(at));
        let entry = |frame: Frame| (frame.name().into_owned(), is_mine);
        let marked: Vec<_> = frames.filter(matches).map(entry).collect();
        let count = marked.len();
        self.owner_hints.is_mine.extend(marked);
        count
    }
}

/// Whether a pattern matches a frame's name. One that looks like a path may match its source file
/// or its library instead. A plain word does not, or the name of a checkout would match everything.
fn matches_frame(pattern: &Regex, frame: &Frame) -> bool {
    let is_path = pattern.as_str().contains('/') || pattern.as_str().contains(r"\.");
    let library = || String::from_utf8_lossy(frame.mapping.map_or(&[], |mapping| &mapping.path));
    pattern.is_match(&frame.name())
        || is_path
            && (frame.file.is_some_and(|file| pattern.is_match(file))
                || pattern.is_match(&library()))
}

/// Applies the patterns of `mine`, and then those of `skip`. Returns those that matched nothing,
/// each with the name of its list.
pub fn overrule<'a>(
    profile: &mut Profile,
    mine: &'a [Regex],
    skip: &'a [Regex],
) -> Vec<(&'static str, &'a Regex)> {
    let mut unused = Vec::new();
    for (list, patterns, is_mine) in [("mine", mine, true), ("skip", skip, false)] {
        for pattern in patterns {
            if profile.mark(|frame| matches_frame(pattern, frame), is_mine) == 0 {
                unused.push((list, pattern));
            }
        }
    }
    unused
}
