//! What "the same function" means in two profiles, which may be of different builds.
//!
//! [`align`] rewrites both profiles so that the same function has the same name and file in each.
//! Whatever sums by name then agrees: tables, trees, flame graphs, the viewer and budgets.
//!
//! | Step | Sees through |
//! |---|---|
//! | [`code`] | Load addresses; names or lines that only one side has; offsets in code that has no names |
//! | [`files`] | The folder that the sources were in |
//! | [`functions`], [`spelling`] | Closures' numbers, lines in names, compilers' suffixes, a JIT's tiers |
//! | [`lines`] | Lines that may have moved |
//!
//! Where it cannot tell which of several functions is which, it makes them one. That is coarse, but
//! a wrong pair would show unchanged code as growing.

mod code;
mod files;
mod functions;
mod lines;
mod spelling;

use std::time::Duration;

use super::profile::Profile;

pub use code::has_new_build;

/// Something of each profile: the base's, and then the new one's.
type Sides<T> = [T; 2];
const BASE: usize = 0;
const NEW: usize = 1;

/// Two profiles of one process work out when its sampling began to within this.
const CLOCK_ERROR: Duration = Duration::from_millis(20);

fn is_one_process([base, new]: Sides<&Profile>) -> bool {
    let (base, new) = (&base.info, &new.info);
    if let Some((base, new)) = base.origin.zip(new.origin) {
        return base.id == new.id;
    }
    let (Some(a), Some(b)) = (base.sampling_since, new.sampling_since) else {
        return false;
    };
    let overlap = base.time.min(new.time).is_some_and(|time| time > a.max(b));
    overlap && (a.duration_since(b)).unwrap_or_else(|early| early.duration()) < CLOCK_ERROR
}

/// Gives each function the same name and file in both profiles, which must have been named.
///
/// `base` keeps only the lines that are known to mean the same in `new`.
pub fn align(new: &mut Profile, base: &mut Profile) {
    align_sides(&mut [base, new]);
}

/// [Aligns](align) two profiles for subtraction. A function that both have loses its lines in both
/// or in neither, since the line that it had before may now be another's.
pub(super) fn align_for_difference(new: &mut Profile, base: &mut Profile) {
    let unsure = align_sides(&mut [base, new]);
    if !unsure.is_empty() {
        lines::remove(new, &unsure);
        let note = "lines are not compared where the code may have been edited in between";
        new.info.notes.push(note.to_owned());
    }
}

/// Returns the functions that both have, and whose lines may have moved.
fn align_sides(sides: &mut Sides<&mut Profile>) -> lines::Functions {
    let is_one_process = is_one_process([sides[BASE], sides[NEW]]);
    let is_unchanged = is_one_process && !has_new_build(sides[NEW], sides[BASE]);
    // This comes first, as it goes by each location's own build and file.
    let moved = match is_unchanged {
        true => Default::default(),
        false => files::moves([sides[BASE], sides[NEW]]),
    };
    let builds = code::align(sides, is_unchanged);
    functions::align(sides, &builds, &moved, is_one_process);
    let moved = moved.values().map(String::as_str).collect();
    let stale = lines::stale([sides[BASE], sides[NEW]], &builds, &moved, is_one_process);
    lines::remove(sides[BASE], &stale.all);
    stale.in_both
}
