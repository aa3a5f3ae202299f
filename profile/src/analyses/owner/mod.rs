//! Finds each stack's owner: the innermost function that its user would open in an editor.
//!
//! What lies between the owner and `malloc` is plumbing, and the outermost piece of that is its
//! *via*. Each frame gets a [`Kind`] once; a stack's owner then follows from its frames' kinds.

pub mod calls;
#[cfg(feature = "flamegraph")]
mod colour;
mod crates;
mod fold;
mod kind;
pub mod languages;
mod launchers;
pub mod name;
pub mod origin;
mod overrule;
#[cfg(feature = "internal")]
pub mod paths;
#[cfg(feature = "internal")]
pub mod patterns;
mod scripts;
mod words;

use std::borrow::Cow;
use std::ops::Range;

use hashbrown::HashMap;

use crate::model::{Frame, Profile, id};
use kind::{Classifier, Kind};

/// How many frames with no telling name may be passed over, to reach one that explains them.
const LOOK_AHEAD: usize = 3;

/// How many frames the allocator may have, in a stack that was not trimmed.
const ALLOCATOR_DEPTH: usize = 12;

/// An unnamed function that calls `malloc` for this many places is taken for a wrapper.
const WRAPPER_CALLERS: usize = 6;

/// A frame of a profile, by its place among the frames of all locations.
pub(crate) type FrameId = u32;

/// The owners of one profile's stacks.
pub(crate) struct Owners<'a> {
    profile: &'a Profile,
    /// Each location's first frame, and then the number of frames.
    starts: Vec<FrameId>,
    /// By frame.
    locations: Vec<u32>,
    kinds: Vec<Kind>,
    /// The kinds that come before a native owner further in, of those that the profile has.
    preferred: Vec<Kind>,
    /// By mapping: whether it is an interpreter or a virtual machine.
    runtimes: Vec<bool>,
}

/// A stack's owner, and what it called.
#[derive(Clone, Copy)]
pub(crate) struct Owner {
    pub frame: FrameId,
    /// How many of the stack's frames are further in.
    depth: usize,
    callee: Option<FrameId>,
}

impl<'a> Owners<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let mut classifier = Classifier::new(profile);
        let is_mine = &profile.owner_hints.is_mine;
        let (mut starts, mut locations, mut kinds) = (vec![0], Vec::new(), Vec::new());
        for (location, at) in profile.locations.iter().zip(0..) {
            for (depth, frame) in profile.frames_at(location).enumerate() {
                let said = (!is_mine.is_empty()).then(|| is_mine.get(&*frame.name()));
                kinds.push(match said.flatten() {
                    Some(true) => Kind::Mine,
                    Some(false) => Kind::Skipped,
                    None => classifier.kind(location, depth),
                });
                locations.push(at);
            }
            starts.push(id(kinds.len()));
        }
        let mut preferred = vec![
            Kind::Mine,
            Kind::Script,
            Kind::Tool,
            Kind::ScriptDependency,
            Kind::ScriptStd,
        ];
        preferred.retain(|kind| kinds.contains(kind));
        let mut owners = Self {
            profile,
            starts,
            locations,
            kinds,
            preferred,
            runtimes: profile
                .mappings
                .iter()
                .map(origin::is_language_runtime)
                .collect(),
        };
        owners.find_unnamed_wrappers();
        owners
    }

    /// A stripped program's `xmalloc` has no name to go by, but it has many callers.
    fn find_unnamed_wrappers(&mut self) {
        if !self.kinds.contains(&Kind::Unnamed) {
            return;
        }
        let mut callers = HashMap::<FrameId, Vec<FrameId>>::new();
        for stack in 0..id(self.profile.stacks.len()) {
            let frames = self.frames(stack);
            let mut frames = frames.skip_while(|&frame| self.kind(frame) <= Kind::Std);
            if let (Some(leaf), Some(caller)) = (frames.next(), frames.next())
                && self.kind(leaf) == Kind::Unnamed
            {
                let callers = callers.entry(leaf).or_default();
                if callers.len() < WRAPPER_CALLERS && !callers.contains(&caller) {
                    callers.push(caller);
                }
            }
        }
        for (leaf, callers) in callers {
            if callers.len() == WRAPPER_CALLERS {
                self.kinds[leaf as usize] = Kind::Wrapper;
            }
        }
    }

    fn kind(&self, frame: FrameId) -> Kind {
        self.kinds[frame as usize]
    }

    pub fn frames_at(&self, location: u32) -> Range<FrameId> {
        self.starts[location as usize]..self.starts[location as usize + 1]
    }

    /// A stack's frames, the innermost first.
    pub fn frames(&self, stack: u32) -> impl Iterator<Item = FrameId> + Clone {
        let locations = self.profile.stacks.get(stack).iter();
        locations.flat_map(|&location| self.frames_at(location))
    }

    /// `None` only if the stack is empty.
    pub fn of(&self, stack: u32) -> Option<Owner> {
        let kinds = self.frames(stack).map(|frame| self.kind(frame));
        let preferred = |&wanted: &Kind| kinds.clone().position(|kind| kind == wanted);
        let depth = (self.preferred.iter().find_map(preferred))
            .or_else(|| self.innermost_own(stack))
            .or_else(|| self.best_plumbing(stack))?;
        let mut frames = self.frames(stack);
        let mut callee = depth.checked_sub(1).and_then(|before| frames.nth(before));
        let frame = frames.next()?;
        if self.kind(frame).is_script() {
            // A script calls a library, and the runtime only takes it there.
            let rank = |&callee: &FrameId| {
                let is_trampoline = scripts::is_trampoline(&self.frame(callee));
                let is_telling = self.kind(callee) > Kind::Unmapped && !is_trampoline;
                (is_telling, !self.is_runtime(callee))
            };
            // Of equals, the last is the greatest. Most often that is the callee itself.
            if callee.is_some_and(|callee| rank(&callee) != (true, true)) {
                callee = self.frames(stack).take(depth).max_by_key(rank);
            }
            // A decorator's wrapper says less than the function that it wraps.
            let is_wrapper = |&callee: &FrameId| scripts::is_nested(&self.frame(callee));
            if callee.as_ref().is_some_and(is_wrapper) {
                let below = self.frames(stack).take(depth);
                let wrapped = below.filter(|at| self.kind(*at).is_script() && !is_wrapper(at));
                callee = wrapped.last().or(callee);
            }
        }
        Some(Owner {
            frame,
            depth,
            callee,
        })
    }

    /// Whether the owner's stack has no frame of the program's own.
    #[cfg(feature = "internal")]
    pub fn is_plumbing(&self, owner: Owner) -> bool {
        self.kind(owner.frame).is_plumbing()
    }

    fn is_runtime(&self, frame: FrameId) -> bool {
        self.mapping(frame)
            .is_some_and(|at| self.runtimes[at as usize])
    }

    /// What tells an owner from others of its name. Scripts' functions are named within their files.
    pub fn scope(&self, frame: FrameId) -> &'a str {
        let file = self.kind(frame).is_script().then(|| self.frame(frame).file);
        file.flatten().unwrap_or_default()
    }

    fn innermost_own(&self, stack: u32) -> Option<usize> {
        let near_leaf = self.frames(stack).take(ALLOCATOR_DEPTH).enumerate();
        let entry = near_leaf
            .filter(|entry| self.kind(entry.1) == Kind::Entry)
            .last();
        let frames = self.frames(stack).enumerate();
        let frames = frames.skip(entry.map_or(0, |entry| entry.0));
        // A stripped program's `_start` lies beyond the start.
        let mut frames = frames.take_while(|entry| self.kind(entry.1) != Kind::Start);
        loop {
            let (depth, frame) = frames.find(|entry| !self.kind(entry.1).is_plumbing())?;
            if self.kind(frame) == Kind::Own {
                return Some(depth);
            }
            let mut ahead = frames.clone().take(LOOK_AHEAD).map(|entry| entry.1);
            let explains = |&caller: &FrameId| match self.kind(caller) {
                Kind::Wrapper => self.mapping(caller) == self.mapping(frame),
                // A stripped file still names what it exports, and that says more than an offset.
                Kind::Own | Kind::Helper | Kind::Vague => {
                    self.kind(frame) == Kind::Unnamed
                        && self.mapping(caller) == self.mapping(frame)
                        && self.frame(caller).function != Some("main")
                }
                _ => false,
            };
            let is_telling = |&caller: &FrameId| match self.kind(caller) {
                Kind::Unnamed => false,
                Kind::Vague => self.kind(frame) == Kind::Unnamed,
                _ => true,
            };
            if !ahead.find(is_telling).as_ref().is_some_and(explains) {
                return Some(depth);
            }
        }
    }

    /// Of a stack that is all plumbing, the frame that says the most.
    fn best_plumbing(&self, stack: u32) -> Option<usize> {
        let frames = self.frames(stack).enumerate();
        let within =
            frames.take_while(|&(depth, frame)| depth == 0 || self.kind(frame) != Kind::Start);
        let rank = |&(depth, frame): &(usize, FrameId)| {
            let kind = self.kind(frame);
            // Of wrappers, the outermost is the nearest to a purpose.
            let place = if kind == Kind::Wrapper {
                depth
            } else {
                usize::MAX - depth
            };
            (kind, self.frame(frame).function.is_some(), place)
        };
        within.max_by_key(rank).map(|entry| entry.0)
    }

    fn mapping(&self, frame: FrameId) -> Option<u32> {
        self.profile.locations[self.locations[frame as usize] as usize].mapping
    }

    pub fn frame(&self, frame: FrameId) -> Frame<'a> {
        let at = self.locations[frame as usize];
        let mut frames = self.profile.frames_at(&self.profile.locations[at as usize]);
        let depth = frame - self.starts[at as usize];
        (frames.nth(depth as usize)).expect("each frame was numbered from this list")
    }

    /// The outermost plumbing under an owner. There is none if it called `malloc` itself.
    fn via(&self, owner: Owner) -> Option<Cow<'a, str>> {
        let Some(callee) = owner.callee else {
            let leaf = self.locations[owner.frame as usize];
            let function = (*self.profile.owner_hints.trimmed.get(&leaf)?)?;
            return Some(
                self.profile.functions[function as usize]
                    .name
                    .as_str()
                    .into(),
            );
        };
        match self.kind(callee) {
            Kind::Entry | Kind::Malloc => None,
            Kind::ScriptStd | Kind::ScriptDependency | Kind::Tool => {
                Some(scripts::qualified(&self.frame(callee)))
            }
            _ => Some(self.frame(callee).name()),
        }
    }

    /// The owner and then its callers, without the plumbing between them. A stack that is all
    /// plumbing keeps the frame by which each library was entered.
    pub fn path(&self, stack: u32, owner: Owner) -> Vec<FrameId> {
        let callers = self.frames(stack).skip(owner.depth + 1);
        let callers = callers.take_while(|&frame| self.kind(frame) != Kind::Start);
        let least = self.kind(owner.frame).clamp(Kind::Std, Kind::Unnamed);
        let mut path: Vec<_> = callers.filter(|&frame| self.kind(frame) >= least).collect();
        if self.kind(owner.frame).is_script() {
            path.retain(|&frame| !self.is_runtime(frame));
        } else if least.is_plumbing() {
            let mut entered = hashbrown::HashSet::new();
            path.reverse();
            path.retain(|&frame| {
                let root = self
                    .frame(frame)
                    .function
                    .and_then(|name| name.split_once("::"));
                let root = root.and_then(|parts| parts.0.rsplit(['<', '&', ' ']).next());
                entered.insert((self.mapping(frame), root))
            });
            path.reverse();
        }
        path.insert(0, owner.frame);
        path
    }
}
