//! Overrules the guess of owners by the patterns of `mine` and `skip`.

use regex_lite::Regex;

use crate::model::{Frame, Profile};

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
    (profile.at_peak.iter_mut()).for_each(|it| drop(overrule(it, mine, skip)));
    let mut unused = Vec::new();
    for (list, patterns, is_mine) in [("mine", mine, true), ("skip", skip, false)] {
        for pattern in patterns {
            if profile.assign(|frame| matches_frame(pattern, frame), is_mine) == 0 {
                unused.push((list, pattern));
            }
        }
    }
    unused
}
