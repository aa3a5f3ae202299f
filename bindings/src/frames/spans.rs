//! Entries of the thread's stack that belong to spans, which unlike scopes can end in any order.
//!
//! Each entry into a span adds a group of slots. Its exit turns them into gaps, and closes those
//! gaps that are above the innermost scope; a scope must find the stack under it as it left it.
//! A slot that a scope's end has taken away is forgotten.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use jemalloc_sys_fork::{JE_PROF_CONTEXT_MAX as MAX, je_prof_entry_t};

use super::deep::DEEPEST;
use super::script;
use super::stack::{GAP, ThreadStack, more_frames};
use crate::ffi::control::Unsampled;

/// Tells a span's slot from others. No stack is this low, so the frame is shown right after the
/// named frame before it, or at the root: the function that enters a span has long returned.
const ANCHOR: usize = 1;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Owner {
    /// The span whose exit ends the slot.
    entered: u64,
    /// The span whose name it is: that one, or an ancestor.
    source: u64,
    /// Whether this begins a group that is not the span's first.
    starts_group: bool,
}

/// Spans' ids are never 0.
const NOBODY: Owner = Owner::new(0, 0);

impl Owner {
    const fn new(entered: u64, source: u64) -> Self {
        Self {
            entered,
            source,
            starts_group: false,
        }
    }
}

thread_local! {
    /// Only valid where the thread's entry has `ANCHOR`.
    static OWNERS: [Cell<Owner>; MAX as usize] =
        const { [const { Cell::new(NOBODY) }; MAX as usize] };
    /// Those of the entries after these.
    static DEEP_OWNERS: RefCell<Vec<Owner>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn owner(at: u32) -> Owner {
    let Some(index) = at.checked_sub(MAX) else {
        return OWNERS.with(|owners| owners[at as usize].get());
    };
    let deep = DEEP_OWNERS.try_with(|owners| owners.borrow().get(index as usize).copied());
    deep.ok().flatten().unwrap_or(NOBODY)
}

pub(super) fn set_owner(at: u32, owner: Owner) {
    let Some(index) = at.checked_sub(MAX) else {
        return OWNERS.with(|owners| owners[at as usize].set(owner));
    };
    // A thread that is ending has none, and its deep slots count as ended.
    let _ = DEEP_OWNERS.try_with(|owners| {
        let (mut owners, index) = (owners.borrow_mut(), index as usize);
        if owners.len() <= index {
            let _own = Unsampled::enter();
            owners.resize((index + 1).next_power_of_two(), NOBODY);
        }
        owners[index] = owner;
    });
}

#[derive(Clone, Copy)]
pub(crate) struct Spans(ThreadStack);

impl Spans {
    pub(crate) fn get() -> Option<Self> {
        ThreadStack::get().map(Self)
    }

    fn kept(self) -> Range<u32> {
        0..self.0.kept()
    }

    fn slot(self, at: u32) -> Option<(usize, Owner)> {
        let entry = self.0.entry(at);
        (entry.anchor == ANCHOR).then(|| (entry.name, owner(at)))
    }

    fn set(self, at: u32, (name, owner): (usize, Owner)) {
        let anchor = ANCHOR;
        self.0.set_entry(at, je_prof_entry_t { name, anchor });
        set_owner(at, owner);
    }

    fn any(self, slots: Range<u32>, matches: impl Fn(Owner) -> bool) -> bool {
        let mut owned = slots.rev().filter_map(|at| self.slot(at));
        owned.any(|(_, owner)| matches(owner))
    }

    /// Whether the names of `span`, and so those of its ancestors, are in force.
    pub(crate) fn shows(self, span: u64) -> bool {
        let visible = self.0.base()..self.kept().end;
        self.any(visible, |owner| {
            [owner.entered, owner.source].contains(&span)
        })
    }

    fn has_group(self, span: u64) -> bool {
        self.any(self.kept(), |owner| owner.entered == span)
    }

    /// The last slot there is room for takes the mark.
    fn push(self, name: usize, owner: Owner) {
        let at = self.0.len();
        if at < DEEPEST {
            let name = if at == DEEPEST - 1 {
                more_frames()
            } else {
                name
            };
            self.set(at, (name, owner));
            // With no memory for the slot, no exit could find it.
            if self.slot(at).is_some() {
                self.0.set_len(at + 1);
            }
        }
    }

    /// Enters `span`. `names` gives each name to add with its source, the innermost first.
    pub(crate) fn enter(self, span: u64, names: impl FnOnce(&mut dyn FnMut(u64, usize))) {
        self.close_gaps();
        let (start, again) = (self.0.len(), self.has_group(span));
        names(&mut |source, name| self.push(name, Owner::new(span, source)));
        // A span that is entered again needs a group, or that exit would end the earlier one.
        if self.0.len() == start && again {
            self.push(GAP, Owner::new(span, span));
        }
        let end = self.0.len();
        for (low, high) in (start..end).zip((start..end).rev()) {
            if let (true, Some(mut outer), Some(inner)) =
                (low <= high, self.slot(high), self.slot(low))
            {
                outer.1.starts_group = again && low == start;
                self.set(high, inner);
                self.set(low, outer);
            }
        }
    }

    /// Ends the latest group of `span`. `heir` gives the entered span, if any, that descends from a
    /// source, and so still needs its names.
    pub(crate) fn exit(self, span: u64, heir: impl Fn(u64) -> Option<u64>) {
        let hidden = 0..self.0.base().min(self.kept().end);
        for at in self.kept().rev() {
            if let Some((name, owner)) = self.slot(at).filter(|slot| slot.1.entered == span) {
                let source = owner.source;
                let is_copy = || self.any(hidden.clone(), |other| other.source == source);
                let slot = match heir(source) {
                    Some(entered) if name != GAP && !is_copy() => {
                        (name, Owner::new(entered, source))
                    }
                    _ => (GAP, NOBODY),
                };
                self.set(at, slot);
                if owner.starts_group {
                    break;
                }
            }
        }
        self.close_gaps();
    }

    /// Adds a name to `span`, which is entered.
    pub(crate) fn add(self, span: u64, name: usize) {
        self.push(name, Owner::new(span, span));
    }

    /// Changes one of the names of `span`, and returns whether it was there.
    pub(crate) fn rename(self, span: u64, old: usize, new: usize) -> bool {
        let mut found = false;
        for at in self.kept() {
            if let Some((name, owner)) = self.slot(at)
                && (owner.source, name) == (span, old)
            {
                self.set(at, (new, owner));
                found = true;
            }
        }
        found
    }

    fn close_gaps(self) {
        let len = self.0.len();
        if len > self.0.kept() {
            return;
        }
        let movable = (self.0.base().max(script::floor())..len).rev();
        let Some(start) = movable.take_while(|&at| self.slot(at).is_some()).last() else {
            return;
        };
        let mut to = start;
        for slot in (start..len).filter_map(|at| self.slot(at)) {
            if slot.1 != NOBODY {
                self.set(to, slot);
                to += 1;
            }
        }
        self.0.set_len(to);
    }
}
