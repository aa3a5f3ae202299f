//! Removes the allocator's and the runtime's frames.

use super::role::{Role, role};
use crate::model::{Line, Location, Profile};

/// What becomes of a location when frames are removed from its leaf end.
#[derive(Clone, Copy)]
enum Cut {
    /// All of its frames go.
    Whole,
    /// This location is the new leaf. It has `lost` so many inlined frames.
    Leaf { location: u32, lost: usize },
    /// The thread starts here, so none of the frames was the program's own.
    Start,
}

impl Profile {
    /// Removes the allocator's frames from the leaf end of each stack, and then the standard
    /// library's, so that the function that called `Vec::push` or `malloc` is the leaf. A stack with
    /// no other function keeps the standard library's. Named frames always stay.
    ///
    /// Trimming goes by name: call it after [`symbolize`](Self::symbolize).
    pub fn trim_allocator(&mut self) {
        let roles = self.roles();
        let named = self.named_locations();
        let has_entry: Vec<_> = roles
            .iter()
            .map(|roles| roles.contains(&Role::Entry))
            .collect();
        let cuts = [&[Role::Plumbing, Role::Std][..], &[Role::Plumbing]].map(|removed| {
            let cut = |(roles, at): (&Vec<Role>, u32)| {
                let after_entry = roles
                    .iter()
                    .rposition(|&role| role == Role::Entry)
                    .map_or(0, |entry| entry + 1);
                match (after_entry..roles.len()).find(|&depth| !removed.contains(&roles[depth])) {
                    None => Cut::Whole,
                    Some(depth) if roles[depth] == Role::Start && removed.contains(&Role::Std) => {
                        Cut::Start
                    }
                    Some(first) => Cut::Leaf {
                        location: self.with_lines(at, |depth| depth >= first),
                        lost: first,
                    },
                }
            };
            roles.iter().zip(0..).map(cut).collect::<Vec<_>>()
        });
        // Each new leaf, with the location and the depth of the frame that it called.
        let mut callees = hashbrown::HashSet::new();
        let mut previous = None;
        self.shorten_stacks(|stack, out| {
            // Forwards, as the stacks lie in memory, which the processor then reads ahead.
            // This loop has every frame, and is quicker with a plain number than with an `Option`.
            let mut entry = usize::MAX;
            for (depth, &at) in stack.iter().enumerate() {
                if has_entry[at as usize] {
                    entry = depth;
                }
            }
            let from = match entry {
                usize::MAX => stack.iter().take_while(|&&at| named[at as usize]).count(),
                entry => entry,
            };
            let leaf = cuts.iter().find_map(|cuts| {
                let depth = (from..stack.len())
                    .find(|&depth| !matches!(cuts[stack[depth] as usize], Cut::Whole))?;
                match cuts[stack[depth] as usize] {
                    Cut::Leaf { location, lost } => Some((depth, location, lost)),
                    Cut::Whole | Cut::Start => None,
                }
            });
            let Some((depth, leaf, lost)) = leaf else {
                return out.extend_from_slice(stack);
            };
            let callee = match stack[..depth].last() {
                _ if lost > 0 => Some((leaf, stack[depth], lost - 1)),
                last => last.map(|&at| (leaf, at, roles[at as usize].len() - 1)),
            };
            if callee != previous {
                callees.extend(callee);
                previous = callee;
            }
            out.extend(stack[..from].iter().filter(|&&at| named[at as usize]));
            out.push(leaf);
            out.extend_from_slice(&stack[depth + 1..]);
        });
        // An owner that called `Vec::push` still has that as its via.
        for (leaf, at, depth) in callees {
            let line = self.locations[at as usize].lines.get(depth);
            let line = line.filter(|_| roles[at as usize][depth] == Role::Std);
            (self.owner_hints).note_trimmed(leaf, line.map(|line| line.function));
        }
    }

    /// Removes the frames of the standard library, of executors such as tokio and rayon, and of
    /// thread start-up, wherever they are. Their memory goes to their callers. A stack with nothing
    /// else stays whole.
    pub fn fold_runtime(&mut self) {
        let is_rust = self
            .functions
            .iter()
            .any(|function| function.name.starts_with("std::rt::lang_start"));
        let kept: Vec<_> = (self.roles().iter().zip(0u32..))
            .map(|(roles, at)| {
                let location = &self.locations[at as usize];
                let mapping = self.mapping_of(location);
                let is_rust_main = |line: &Line| {
                    let function = &self.functions[line.function as usize];
                    is_rust && function.name == "main" && function.file.is_empty()
                };
                let is_start_up = match &location.lines[..] {
                    _ if mapping.is_some_and(|mapping| mapping.holds_named_frames()) => false,
                    [] => mapping.is_some_and(|mapping| mapping.file_name().starts_with("libc.so")),
                    lines => lines.iter().all(is_rust_main),
                };
                (!is_start_up && roles.contains(&Role::Own))
                    .then(|| self.with_lines(at, |depth| roles[depth] == Role::Own))
            })
            .collect();
        self.shorten_stacks(|stack, out| {
            out.extend(stack.iter().filter_map(|&at| kept[at as usize]));
            if out.is_empty() {
                out.extend_from_slice(stack);
            }
        });
    }

    fn named_locations(&self) -> Vec<bool> {
        let is_named = |location| {
            self.mapping_of(location)
                .is_some_and(|mapping| mapping.holds_named_frames())
        };
        self.locations.iter().map(is_named).collect()
    }

    /// For each location, the role of each of its frames.
    fn roles(&self) -> Vec<Vec<Role>> {
        let of_function: Vec<_> = self.functions.iter().map(role).collect();
        let of_location = |location: &Location| match self.mapping_of(location) {
            Some(mapping) if mapping.holds_named_frames() => {
                vec![Role::Own; location.lines.len().max(1)]
            }
            _ if !location.lines.is_empty() => location
                .lines
                .iter()
                .map(|line| of_function[line.function as usize])
                .collect(),
            Some(mapping) if mapping.is_allocator() => vec![Role::Plumbing],
            _ => vec![Role::Own],
        };
        self.locations.iter().map(of_location).collect()
    }

    /// The location with only some of its inlined frames.
    fn with_lines(&mut self, at: u32, keep: impl Fn(usize) -> bool) -> u32 {
        let location = &self.locations[at as usize];
        if (0..location.lines.len()).all(&keep) {
            return at;
        }
        let lines = (0..location.lines.len())
            .filter(|&depth| keep(depth))
            .map(|depth| location.lines[depth])
            .collect();
        self.locations.intern(Location { lines, ..*location })
    }
}
