//! Removes the plumbing from a profile's stacks.

use hashbrown::HashMap;

use super::{FrameId, Owners};
use crate::model::{Location, Profile, Stacks, id};

impl Profile {
    /// Makes each stack's [owner](crate::Key::Owner) its leaf, and removes the plumbing between the
    /// owner's callers too.
    pub fn fold_plumbing(&mut self) {
        let owners = Owners::new(self);
        // Each kept frame, as its location and its place among that location's inlined frames.
        let place = |frame: FrameId| {
            let at = owners.locations[frame as usize];
            (at, frame - owners.starts[at as usize])
        };
        let mut added = Vec::new();
        let mut known = HashMap::<Vec<FrameId>, u32>::new();
        let mut stacks = Stacks::default();
        let mut folded = Vec::new();
        let mut fold = |stack| {
            let owner = owners.of(stack);
            let path = owner.map_or_else(Vec::new, |owner| owners.path(stack, owner));
            folded.clear();
            for frames in path.chunk_by(|&a, &b| a < b && place(a).0 == place(b).0) {
                let at = place(frames[0]).0;
                let location = &self.locations[at as usize];
                folded.push(if frames.len() >= location.lines.len() {
                    at
                } else {
                    *known.entry_ref(frames).or_insert_with(|| {
                        let line = |&frame| location.lines[place(frame).1 as usize];
                        let lines = frames.iter().map(line).collect();
                        added.push(Location { lines, ..*location });
                        id(self.locations.len() + added.len() - 1)
                    })
                });
            }
            stacks.intern(&folded)
        };
        let ids: Vec<_> = (0..id(self.stacks.len())).map(&mut fold).collect();
        self.locations.edit().extend(added);
        self.stacks = stacks;
        for site in self.sites_mut() {
            site.stack = ids[site.stack as usize];
        }
    }
}
