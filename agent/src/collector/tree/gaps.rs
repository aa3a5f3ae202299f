//! What the profiles of a tree lack.

use jemalloc_prof::jemalloc_profile::internal::report::size;
use jemalloc_prof::jemalloc_profile::internal::why::Size;
use jemalloc_prof::jemalloc_profile::{Gap, GapKind, Info};

/// How many distinct gaps are kept: the gravest.
const MOST: usize = 20;

/// The latest is first.
#[derive(Default)]
pub struct Gaps(Vec<Gap>);

impl Gaps {
    /// A gap that is known already keeps the larger of the two sizes.
    pub fn add(&mut self, gap: Gap) {
        match self.0.iter_mut().find(|known| known.note == gap.note) {
            Some(known) => known.bytes = known.bytes.max(gap.bytes),
            None => self.0.insert(0, gap),
        }
        if self.0.len() > MOST {
            let gravity = |gap: &Gap| (gap.matters, gap.bytes.unwrap_or(u64::MAX));
            let least = (0..self.0.len())
                .rev()
                .min_by_key(|&at| gravity(&self.0[at]));
            self.0.remove(least.unwrap_or(MOST));
        }
    }

    /// Gives them to a profile of a tree whose heap has reached `heap` bytes.
    pub fn tell(&self, heap: u64, info: &mut Info) {
        for gap in self.0.iter().cloned() {
            match gap.bytes {
                Some(bytes) => info.add_gap(gap.measured(bytes, heap)),
                None if gap.matters => info.add_gap(gap),
                // Nothing is known to be missing, so it is no note.
                None => info.gaps.push(gap),
            }
        }
    }
}

/// The gap of a process that had this size when it was attached to.
pub fn before_attach(before: Option<Size>, heap: u64) -> Gap {
    let gap = |what: &str| {
        let note = format!("{what} before the attach is in no sample");
        Gap::new(GapKind::BeforeAttach, note)
    };
    match before.map(|it| it.anonymous) {
        Some(bytes) => {
            gap(&format!("the {} that the process had", size(bytes))).measured(bytes, heap)
        }
        None => gap("what the process allocated"),
    }
}
