//! Who has an object, once processes fork.
//!
//! A child starts with all that is live in its parent, in pages that the two share. Such an object is
//! counted once, for as long as any process has it. Three words:
//!
//! - Its *origin* is the process that allocated it. The record stays there to the last.
//! - An *heir* is a descendant that was forked while its own parent had the object.
//! - Its *holder* is the process that it counts for: the origin while that has it, and after that
//!   the first heir that still does.
//!
//! A fork copies nothing, since a server may fork often with millions of samples live. Events are
//! numbered instead, and a child has what was allocated before its fork's number and not freed before
//! it. A child that frees an inherited object only writes down when.
//!
//! ```text
//! serial   1: P allocates x   2: P forks C   3: P frees x   4: P forks D   5: C ends
//! holder   P                  P              C              C              none
//! ```
//!
//! D never had x. And x was no leak: its origin freed it.

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};

use super::{Book, Object, Serial};
use crate::event::{Identity, ProcessId};
use crate::limits::Cap;
use crate::survey::Lineage;

/// Inheritance is followed through this many generations.
const GENERATIONS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ObjectId {
    origin: ProcessId,
    sample: u64,
}

/// A process. It is kept after its end for as long as it has children.
pub(super) struct Process {
    pub identity: Option<Arc<Identity>>,
    /// The objects that it is the origin of, by the sample's id.
    pub objects: HashMap<u64, Object>,
    has_ended: bool,
    parent: Option<ProcessId>,
    /// The event that began it.
    forked: Serial,
    /// In the order of their forks.
    children: Vec<ProcessId>,
    /// When it freed each inherited object that it has freed, by the sample's id.
    dropped: HashMap<u64, Serial>,
    /// Inherited objects that it is the holder of.
    adopted: HashSet<ObjectId>,
}

impl Book {
    pub(super) fn process(&mut self, id: ProcessId) -> &mut Process {
        (self.processes.get_mut(&id)).expect("a process is kept while anything refers to it")
    }

    /// The process and its ancestors, each with the event before which the process inherits from it.
    fn lineage(&self, process: ProcessId) -> impl Iterator<Item = (ProcessId, Serial)> {
        std::iter::successors(Some((process, Serial::MAX)), |(process, _)| {
            let process = self.processes.get(process)?;
            Some((process.parent?, process.forked))
        })
    }

    /// The same, for a survey.
    pub fn copy_lineage(&self, process: ProcessId) -> Lineage {
        Lineage::new((self.lineage(process).map(|(id, before)| (id, before.get()))).collect())
    }

    pub(super) fn add_process(
        &mut self,
        id: ProcessId,
        identity: Option<Arc<Identity>>,
        parent: Option<ProcessId>,
    ) {
        let mut parent = parent.filter(|parent| self.processes.contains_key(parent));
        let is_far = |parent: &mut ProcessId| self.lineage(*parent).count() >= GENERATIONS;
        if parent.take_if(is_far).is_some() {
            Cap::AgentGenerations.count(1);
        }
        if let Some(parent) = parent {
            self.process(parent).children.push(id);
        }
        let process = Process {
            identity,
            objects: HashMap::new(),
            has_ended: false,
            parent,
            forked: self.next_serial(),
            children: Vec::new(),
            dropped: HashMap::new(),
            adopted: HashSet::new(),
        };
        self.processes.insert(id, process);
    }

    /// The ids of the samples that a process has allocated or inherited, and has not freed itself.
    pub fn ids_in(&self, process: ProcessId) -> impl Iterator<Item = u64> {
        let own = self.processes.get(&process);
        let known = (self.lineage(process))
            .filter_map(|(id, before)| Some((self.processes.get(&id)?, before)));
        known.flat_map(move |(origin, before)| {
            let is_kept = move |&(id, object): &(&u64, &Object)| {
                object.born < before
                    && object.freed.is_none_or(|freed| freed > before)
                    && own.is_some_and(|own| !own.dropped.contains_key(id))
            };
            origin.objects.iter().filter(is_kept).map(|(&id, _)| id)
        })
    }

    pub(super) fn free(&mut self, process: ProcessId, time: u64, sample: u64) {
        let is_origin = |&(ancestor, before): &(ProcessId, Serial)| {
            let object = (self.processes.get(&ancestor)).and_then(|it| it.objects.get(&sample));
            object.is_some_and(|object| object.born < before)
        };
        let Some((origin, _)) = self.lineage(process).find(is_origin) else {
            return;
        };
        self.changes += 1;
        let (now, freer) = (self.next_serial(), self.process(process));
        match freer.objects.get_mut(&sample).filter(|_| origin == process) {
            Some(object) => object.freed = Some(now),
            None => _ = freer.dropped.insert(sample, now),
        }
        self.pass_on(ObjectId { origin, sample }, time, false);
    }

    pub(super) fn end(&mut self, process: ProcessId, time: u64) {
        let Some(ended) = self.processes.get_mut(&process) else {
            return;
        };
        ended.has_ended = true;
        let origin = process;
        let own = (ended.objects.keys()).map(|&sample| ObjectId { origin, sample });
        for id in own.chain(ended.adopted.iter().copied()).collect::<Vec<_>>() {
            self.pass_on(id, time, true);
        }
        let mut next = Some(process);
        while let Some(id) =
            next.filter(|id| self.processes[id].has_ended && self.processes[id].children.is_empty())
        {
            next = self.processes.remove(&id).and_then(|gone| gone.parent);
            if let Some(parent) = next {
                self.process(parent).children.retain(|&child| child != id);
            }
        }
    }

    /// The first of a process and its heirs that still has an object. The object was allocated in the
    /// event `born`, and this process freed it in the event `freed`.
    fn holder(
        &self,
        process: ProcessId,
        sample: u64,
        born: Serial,
        freed: Option<Serial>,
    ) -> Option<ProcessId> {
        let found = &self.processes[&process];
        if !found.has_ended && freed.is_none() {
            return Some(process);
        }
        let forked_before = |event| {
            let is_before = |child: &ProcessId| self.processes[child].forked < event;
            found.children.partition_point(is_before)
        };
        let heirs =
            &found.children[forked_before(born)..forked_before(freed.unwrap_or(Serial::MAX))];
        heirs.iter().find_map(|&id| {
            let heir = &self.processes[&id];
            // Forks are announced before they happen, so a child with no pid may not exist. It gets
            // the benefit of the doubt only where its parent has ended, as a daemon's does.
            let has_run = heir.identity.as_ref().is_some_and(|it| it.pid().is_some());
            let dropped = heir.dropped.get(&sample).copied();
            (has_run || freed.is_none()).then(|| self.holder(id, sample, born, dropped))?
        })
    }

    /// Counts an object for whichever process holds it now, or retires it if none does.
    fn pass_on(&mut self, id: ObjectId, time: u64, is_exit: bool) {
        let object = self.processes[&id.origin].objects[&id.sample];
        let holder = self.holder(id.origin, id.sample, object.born, object.freed);
        let last_holder = self.sites[&object.site].process;
        if holder == Some(last_holder) {
            return;
        }
        if let Some(last_holder) = self.processes.get_mut(&last_holder) {
            last_holder.adopted.remove(&id);
        }
        let Some(holder) = holder else {
            self.process(id.origin).objects.remove(&id.sample);
            return self.retire(id.origin, &object, time, is_exit);
        };
        let frames = self.remove_live(&object).frames.clone();
        let site = self.site(holder, frames);
        let object = Object { site, ..object };
        self.add_live(&object);
        self.process(holder).adopted.insert(id);
        self.process(id.origin).objects.insert(id.sample, object);
    }
}
