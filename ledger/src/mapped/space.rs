//! The recorded mappings of one process.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::event::{Call, MapKind};

/// A process has at most this many pieces on record.
const MOST_PIECES: usize = 1 << 19;

/// And this many stacks whose calls were sampled.
const MOST_SAMPLED: usize = 1 << 12;

/// The most thinly sampled call of a stack, whether or not its mapping is still there.
#[derive(Clone, Copy)]
pub(super) struct Thinnest {
    pub weight: f64,
    /// The most that it can have had resident.
    pub len: u64,
}

/// What is left of a mapping, from some address on.
#[derive(Clone)]
struct Piece {
    end: u64,
    call: Arc<Call>,
}

/// One process's mappings. A clone shares them, until either changes.
#[derive(Clone, Default)]
pub struct Space {
    /// By their starts. None overlap.
    pieces: Arc<BTreeMap<u64, Piece>>,
    /// For each stack of which some calls have gone unrecorded.
    pub(super) sampled: Arc<BTreeMap<Arc<[u64]>, Thinnest>>,
    /// Whether some have found no room.
    pub(super) was_full: bool,
}

impl Space {
    pub(crate) fn map(&mut self, range: Range<u64>, call: Call) {
        self.unmap(range.clone(), call.born);
        // What is left there is younger: this record has come late, and its mapping has gone.
        let below = self.pieces.range(..range.end).next_back();
        if below.is_some_and(|(_, piece)| piece.end > range.start) {
            return;
        }
        let known = self.sampled.get(&call.stack).map(|it| it.weight);
        let has_room = known.is_some() || self.sampled.len() < MOST_SAMPLED;
        if call.weight > known.unwrap_or(1.0) && has_room {
            let len = match call.kind {
                MapKind::Thread => u64::MAX,
                _ => range.end.saturating_sub(range.start),
            };
            let (stack, weight) = (call.stack.clone(), call.weight);
            Arc::make_mut(&mut self.sampled).insert(stack, Thinnest { weight, len });
        }
        if self.pieces.len() >= MOST_PIECES {
            self.was_full = true;
        } else if !range.is_empty() {
            let (end, call) = (range.end, Arc::new(call));
            Arc::make_mut(&mut self.pieces).insert(range.start, Piece { end, call });
        }
    }

    /// Cuts a range out of the mappings that were born by the time `until`.
    pub(crate) fn unmap(&mut self, range: Range<u64>, until: u64) {
        let below = self.pieces.range(..range.end).rev();
        let hit = below.take_while(|(_, piece)| piece.end > range.start && !range.is_empty());
        let hit = hit.filter(|(_, piece)| piece.call.born <= until);
        for (start, piece) in Vec::from_iter(hit.map(|(&start, piece)| (start, piece.clone()))) {
            let pieces = Arc::make_mut(&mut self.pieces);
            pieces.remove(&start);
            for rest in [start..range.start, range.end..piece.end] {
                if !rest.is_empty() {
                    let (end, call) = (rest.end, piece.call.clone());
                    pieces.insert(rest.start, Piece { end, call });
                }
            }
        }
    }

    /// By rising address.
    pub(super) fn pieces(&self) -> impl Iterator<Item = (Range<u64>, &Arc<Call>)> {
        (self.pieces.iter()).map(|(&start, piece)| (start..piece.end, &piece.call))
    }

    pub(crate) fn stacks(&self) -> impl Iterator<Item = &Arc<[u64]>> {
        self.pieces.values().map(|piece| &piece.call.stack)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::MapKind;

    fn call(born: u64) -> Call {
        Call {
            kind: MapKind::Private,
            born,
            weight: 1.0,
            stack: [].into(),
        }
    }

    fn births(space: &Space) -> Vec<(Range<u64>, u64)> {
        space.pieces().map(|it| (it.0, it.1.born)).collect()
    }

    #[test]
    fn a_late_unmapping_spares_what_has_been_mapped_since() {
        let mut space = Space::default();
        space.map(0..100, call(1));
        let child = space.clone();
        space.map(40..50, call(3));
        space.unmap(30..60, 2);
        assert_eq!(births(&space), [(0..30, 1), (40..50, 3), (60..100, 1)]);
        space.map(20..70, call(4));
        assert_eq!(births(&space), [(0..20, 1), (20..70, 4), (70..100, 1)]);
        assert_eq!(births(&child), [(0..100, 1)]);
    }

    #[test]
    fn so_does_a_late_mapping() {
        let mut space = Space::default();
        space.map(0..100, call(3));
        space.map(40..50, call(1));
        space.unmap(40..50, 2);
        assert_eq!(births(&space), [(0..100, 3)]);
    }
}
