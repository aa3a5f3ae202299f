//! The pages that cannot be unmapped without our being told first. Any may be forgotten.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

/// The smallest size of a page.
pub const PAGE: usize = 4096;
/// How many pages in a row share a word.
const GROUP: usize = 16;

/// Each word has a group's number, and below that a bit for each of its pages.
static GROUPS: [AtomicU64; 4096] = [const { AtomicU64::new(0) }; 4096];

/// A page's word, its group's number as that has it, and its bit.
fn place(page: usize) -> (&'static AtomicU64, u64, u64) {
    let group = page / GROUP;
    (
        &GROUPS[group % GROUPS.len()],
        (group as u64) << GROUP,
        1 << (page % GROUP),
    )
}

fn is_of(word: u64, group: u64) -> bool {
    word >> GROUP == group >> GROUP
}

/// Whoever unmaps these addresses will [`remove`] them first.
pub fn add(addresses: Range<usize>) {
    for (word, group, bit) in (addresses.start.div_ceil(PAGE)..addresses.end / PAGE).map(place) {
        let with = |old| Some(if is_of(old, group) { old } else { group } | bit);
        let _ = word.fetch_update(SeqCst, SeqCst, with);
    }
}

pub fn remove(addresses: Range<usize>) {
    for (word, group, bit) in (addresses.start / PAGE..addresses.end.div_ceil(PAGE)).map(place) {
        let _ = word.fetch_update(SeqCst, SeqCst, |old| {
            is_of(old, group).then_some(old & !bit)
        });
    }
}

pub fn clear() {
    GROUPS.iter().for_each(|word| word.store(0, SeqCst));
}

pub fn has(page: usize) -> bool {
    let (word, group, bit) = place(page);
    let word = word.load(SeqCst);
    is_of(word, group) && word & bit != 0
}
