//! What each of a ring's records means for the tree.

use std::time::{Duration, Instant, SystemTime};

use jemalloc_prof::internal::names::{ADDRESSES, is_label};
use jemalloc_prof::jemalloc_profile::Mapping;
use jemalloc_prof::jemalloc_profile::internal::symbols::perf_map;
use jemalloc_prof_ledger::assemble::Name;
use jemalloc_prof_ledger::event::{Event, Identity};
use jemalloc_prof_ledger::limits::{Cap, UNKNOWN_LIBRARY};
use jemalloc_prof_ledger::process::Program;

use super::image::{Entry, Member};
use super::names::{Names, frame};
use super::symbols::{Loaded, Symbols};
use super::tree::Tree;
use super::unseen;
use crate::channel::record::{self, Alloc, Module, Record, Start, now};
use crate::runtimes;

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl Tree {
    /// Takes in an entry from the ring of the image with this index.
    pub(super) fn apply(&mut self, at: usize, entry: Entry) {
        let (time, slot, child) = (entry.time, entry.slot, entry.forked());
        let Some(record) = entry.record else {
            return self.end(at, slot, time);
        };
        let image = &mut self.images[at];
        let is_joining = image.name.is_some();
        match (record, image.members.get_mut(&slot)) {
            (Record::Start(start), _) => self.start(at, time, start),
            (Record::Module(module), _) => self.module(at, slot, module),
            (Record::Alloc(sample), Some(_)) => self.alloc(at, slot, time, sample),
            (Record::Free { id }, Some(&mut Member { id: process, .. })) => {
                self.enter(process, time, Event::Free { id });
            }
            #[rustfmt::skip]
            (Record::Name { address, line, text: name, detail }, Some(member)) => {
                let name = Name {
                    is_label: is_label(address),
                    text: text(&name).into(),
                    detail: text(&detail).into(),
                    line: line as u32,
                };
                let known = self.names.intern_beside(name, member.names.len());
                member.names.insert(address, known);
            }
            (Record::Note { text: rest }, Some(member)) => {
                let note = format!("{} {}", member.identity.name, text(&rest));
                self.note(note);
            }
            (Record::MissedFree, Some(&mut Member { id, .. })) => self.misses_frees(id),
            (Record::PerfMap { len }, Some(_)) => self.read_perf_map(at, slot, len),
            (Record::OwnPerfMap, Some(_)) => {
                let place = image.perf_map_place(slot);
                (image.members.entry(slot)).and_modify(|member| member.perf_map.adopt(place));
            }
            (Record::Fork { .. }, Some(_)) if child.is_some() => {
                child
                    .into_iter()
                    .for_each(|child| self.fork(at, slot, child));
            }
            // Another thread has allocated while its process was joining, and is caught up with.
            (_, None) if is_joining => {}
            _ => Cap::AgentEvents.count(1),
        }
    }

    fn start(&mut self, at: usize, time: u64, start: Start<'_>) {
        let program = start.command_line.split(|&byte| byte == 0).next();
        let file = program.and_then(|path| path.rsplit(|&byte| byte == b'/').next());
        let (name, image) = (text(file.unwrap_or_default()), &mut self.images[at]);
        image.name = image.name.as_ref().map(|_| name);
        (image.root, image.is_glibc) = (start.root, start.is_glibc);
        image.started = match image.is_attached {
            true => SystemTime::UNIX_EPOCH,
            false => SystemTime::now() - Duration::from_nanos(now().saturating_sub(time)),
        };
        if self.command_line.is_none() {
            (self.command_line, self.rate) = (Some(start.command_line.into_owned()), start.rate);
        }
    }

    /// A program's first module is its executable, and makes its process a member.
    fn module(&mut self, at: usize, slot: usize, it: Module<'_>) {
        if !(it.start < it.limit && it.limit - it.start < 1 << 40 && it.limit < 1 << 56) {
            return;
        }
        let mapping = Mapping::new(it.start, it.limit, it.offset, &it.path, &it.build_id);
        let (mut module, image) = (Loaded::new(mapping), &mut self.images[at]);
        if let Some(member) = image.members.get_mut(&slot).filter(|_| it.library != 0) {
            let is_late = !image.modules.iter().any(|it| it.mapping == module.mapping);
            let missed = runtimes::missed_in(&module.mapping.file_name()).filter(|_| is_late);
            let note = missed.map(|rest| format!("{} {rest}", member.identity.name));
            member.libraries.insert(it.library, module);
            return note.into_iter().for_each(|note| self.note(note));
        }
        let pid = image.pid(slot);
        let identity = image.name.take().map(|name| Identity {
            pid: pid.into(),
            name,
            executable: self.symbols.place(&mut module, pid),
        });
        image.modules.push(module);
        if let Some(identity) = identity {
            let program = self
                .symbols
                .first_look(identity.executable)
                .and_then(Program::read);
            if let Some(rest) = program.as_ref().and_then(unseen::missed_in) {
                self.note(format!("{} {rest}", identity.name));
            }
            self.admit(at, 0, identity, None);
        }
    }

    fn fork(&mut self, at: usize, slot: usize, child: usize) {
        let image = &self.images[at];
        let parent = &image.members[&slot];
        let identity = Identity {
            pid: image.ring.pid(child).into(),
            name: parent.identity.name.clone(),
            executable: parent.identity.executable,
        };
        let parent = parent.id;
        self.admit(at, child, identity, Some(parent));
        // The child inherits the frees that were put off.
        for slot in [slot, child] {
            (self.images[at].members.entry(slot))
                .and_modify(|it| it.last_fork = Some(Instant::now()));
        }
    }

    /// Enters a sample, with its stack moved into the address space that all processes share.
    fn alloc(&mut self, at: usize, slot: usize, time: u64, sample: Alloc<'_>) {
        let image = &mut self.images[at];
        let pid = image.pid(slot);
        let Some(member) = image.members.get_mut(&slot) else {
            return;
        };
        let libraries = &sample.libraries;
        let mut translate = |address: u64| {
            if ADDRESSES.contains(&address)
                && let Some(&name) = member.names.get(&address)
            {
                return Some(name);
            }
            let holds = |module: &Loaded| module.holds(address);
            let has_it = |library: &&u64| member.libraries.get(*library).is_some_and(holds);
            let module = match libraries.iter().find(has_it) {
                Some(library) => member.libraries.get_mut(library),
                None => image.modules.iter_mut().find(|module| holds(module)),
            };
            match module {
                Some(module) => Some(self.symbols.translate(module, pid, address)),
                None => outside_modules(&mut self.names, member, libraries, address),
            }
        };
        let mut stack = sample.frames.into_owned();
        stack.retain_mut(|address| translate(*address).map(|it| *address = it).is_some());
        self.names.count_placeholders(&stack);
        let event = Event::Alloc {
            id: sample.id,
            allocation: sample.allocation,
            stack: &stack,
        };
        let process = member.id;
        self.enter(process, time, event);
    }

    fn read_perf_map(&mut self, at: usize, slot: usize, len: u64) {
        let image = &mut self.images[at];
        let place = (image.members.get(&slot))
            .is_some_and(|member| member.perf_map.must_open())
            .then(|| image.perf_map_place(slot));
        if let Some(member) = image.members.get_mut(&slot)
            && !member.perf_map.read_to(len, place)
        {
            let name = member.identity.name.clone();
            self.note(format!(
                "{name} has run generated code that has no names; have it write \
                 /tmp/perf-PID.map, as node does with --perf-basic-prof"
            ));
        }
    }
}

/// The shared address for a frame that is in no known module, or `None` if it is to be left out.
fn outside_modules(
    names: &mut Names,
    member: &Member,
    libraries: &[u64],
    address: u64,
) -> Option<u64> {
    match member.perf_map.symbol(address) {
        Some(symbol) => {
            let (function, file, line) = perf_map::frame(symbol)?;
            Some(names.intern(Name {
                detail: file.to_owned().into(),
                line,
                ..frame(function)
            }))
        }
        None if libraries.contains(&record::UNKNOWN_LIBRARY) => {
            Some(names.intern(frame(UNKNOWN_LIBRARY)))
        }
        None => (!member.perf_map.is_complete()).then(|| Symbols::outside_modules(address)),
    }
}
