//! Pairs the source files of two builds, wherever each was checked out.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::{HashMap, HashSet};

use super::code::superseded;
use super::{BASE, NEW, Sides};
use crate::model::profile::{Location, Profile};

/// Paths are compared by at most this many of their last parts.
const DEEPEST: usize = 24;

/// The last `parts` of a path, if it has so many.
pub(super) fn end(path: &str, parts: usize) -> Option<&str> {
    let starts = path.rmatch_indices('/').map(|(at, _)| at + 1);
    Some(&path[starts.chain([0]).nth(parts - 1)?..])
}

/// The source files of a profile's code, but for that of some builds.
fn files<'a>(profile: &'a Profile, but_for: &HashSet<&[u8]>) -> BTreeSet<&'a str> {
    let counts =
        |it: &&Location| (profile.mapping_of(it)).is_none_or(|it| !but_for.contains(it.build()));
    let locations = profile.locations.iter().filter(counts);
    let lines = locations.flat_map(|it| &it.lines);
    let files = lines.map(|line| profile.functions[line.function as usize].file.as_str());
    files.filter(|file| !file.is_empty()).collect()
}

/// The script that was run, if all stacks with a script's frames begin in one.
fn entry_script(profile: &Profile) -> Option<&str> {
    let outermost = |stack: u32| {
        let locations = profile.stacks.get(stack).iter().rev();
        let mut locations = locations.map(|&at| &profile.locations[at as usize]);
        let script = locations.find(|it| {
            (profile.mapping_of(it)).is_some_and(|mapping| mapping.holds_named_frames())
        })?;
        let frame = profile.frames_at(script).next_back()?;
        frame.file.filter(|_| frame.function == Some("<module>"))
    };
    let stacks: BTreeSet<_> = profile.records.iter().map(|it| it.site.stack).collect();
    let scripts: BTreeSet<_> = stacks.into_iter().filter_map(outermost).collect();
    scripts.first().copied().filter(|_| scripts.len() == 1)
}

/// The new path of each of the base's files that has another now.
pub(super) fn moves(sides: Sides<&Profile>) -> HashMap<String, String> {
    // A node or a fleet may still have the old build beside the new.
    let old = superseded(sides[NEW], sides[BASE]);
    let all = [files(sides[BASE], &HashSet::new()), files(sides[NEW], &old)];
    let mut left = [&all[BASE] - &all[NEW], &all[NEW] - &all[BASE]];
    let mut pairs = pairs(&mut left);
    if left.iter().all(|files| !files.is_empty())
        && let [Some(old), Some(new)] = sides.map(entry_script)
        && left[BASE].contains(old)
        && left[NEW].contains(new)
    {
        pairs.push([old, new]);
    }
    (pairs.into_iter().map(|[old, new]| (old.into(), new.into()))).collect()
}

/// Takes out the files that end alike and like no others, those with the longest ends first.
fn pairs<'a>(left: &mut Sides<BTreeSet<&'a str>>) -> Vec<Sides<&'a str>> {
    let mut found = Vec::new();
    for parts in (1..=DEEPEST).rev() {
        let mut by_end = BTreeMap::<_, Sides<Vec<&str>>>::new();
        for (side, files) in left.iter().enumerate() {
            for (end, &file) in files.iter().filter_map(|it| Some((end(it, parts)?, it))) {
                by_end.entry(end).or_default()[side].push(file);
            }
        }
        for (end, files) in by_end {
            if let [&[old], &[new]] = files.each_ref().map(Vec::as_slice) {
                left[BASE].remove(old);
                left[NEW].remove(new);
                let folders = [old, new].map(|file| &file[..file.len() - end.len()]);
                found.push(([old, new], folders));
            }
        }
    }
    // If `v1/` became `v2/`, then `v1/cart/util.py` is not `v2/order/util.py`. But a folder's name
    // may hold a version.
    let roots: BTreeSet<_> = found.iter().map(|it| it.1).collect();
    let is_astray = |[old, new]: Sides<&str>| {
        let words = |folder: &str| folder.replace(|c: char| c.is_ascii_digit() || c == '.', "");
        roots.iter().any(|root| {
            let below = old
                .strip_prefix(root[BASE])
                .zip(new.strip_prefix(root[NEW]));
            below.is_some_and(|(old, new)| words(old) != words(new))
        })
    };
    let astray: BTreeSet<_> = roots.iter().filter(|&&root| is_astray(root)).collect();
    found.retain(|it| !astray.contains(&it.1));
    found.into_iter().map(|it| it.0).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paired(old: &'static str, new: &'static str) -> Vec<String> {
        let pairs = pairs(&mut [old, new].map(|files| files.split(' ').collect()));
        let mut pairs: Vec<_> = pairs.iter().map(|pair| pair.join(" ")).collect();
        pairs.sort();
        pairs
    }

    #[test]
    fn files_pair_by_the_ends_of_their_paths() {
        assert_eq!(
            paired("/v1/u.py /v1/a/u.py", "/ci/v2/a/u.py /ci/v2/u.py"),
            ["/v1/a/u.py /ci/v2/a/u.py", "/v1/u.py /ci/v2/u.py"]
        );
        assert_eq!(
            paired(
                "/v1/app.py /v1/cart/u.py /v1/dep-1.9/d.py",
                "/v2/app.py /v2/order/u.py /v2/dep-1.10/d.py"
            ),
            [
                "/v1/app.py /v2/app.py",
                "/v1/dep-1.9/d.py /v2/dep-1.10/d.py"
            ]
        );
        assert_eq!(paired("/a/u.py", "/b/u.py /c/u.py"), [""; 0]);
        assert_eq!(paired("u.c", "../src/u.c"), ["u.c ../src/u.c"]);
    }
}
