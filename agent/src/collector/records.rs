//! What each of a ring's records means for the tree.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use jemalloc_prof::internal::names::{ADDRESSES, is_label};
use jemalloc_prof::jemalloc_profile::internal::symbols::perf_map;
use jemalloc_prof::jemalloc_profile::{Gap, GapKind, Mapping};
use jemalloc_prof_ledger::assemble::Name;
use jemalloc_prof_ledger::event::{Call, Event, Identity, MapKind, ProcessId};
use jemalloc_prof_ledger::limits::{Cap, OTHER_STACKS, UNKNOWN_LIBRARY};

use super::image::{Entry, Member};
use super::names::{Names, frame};
use super::stacks::Stack;
use super::symbols::{Loaded, Symbols};
use super::tree::Tree;
use crate::channel::record::{self, Alloc, Module, Record, Start, Sum, now};
use crate::runtimes;

/// The threads of each later process are numbered from a further multiple of this.
const THREADS_APART: u64 = 1_000_000_000;

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl Tree {
    /// Takes in an entry from the ring of the image with this index.
    pub(super) fn apply(&mut self, at: usize, entry: Entry) {
        let (time, slot, child) = (entry.time, entry.slot, entry.forked());
        let Some(record) = entry.record else {
            return self.end(at, slot);
        };
        let image = &mut self.images[at];
        let is_joining = image.name.is_some();
        match (record, image.members.get_mut(&slot)) {
            (Record::Start(start), _) => self.start(at, time, start),
            (Record::Module(module), _) => self.module(at, slot, module),
            (Record::Stack(stack), Some(_)) => _ = self.learn(at, slot, stack),
            (Record::Alloc(sample), Some(_)) => _ = self.alloc(at, slot, time, sample),
            (Record::Sum(sum), Some(_)) => _ = self.sum(at, slot, time, sum),
            (Record::Free { id, bytes }, Some(_)) => self.free(at, slot, time, id, bytes as f64),
            (Record::Map(mapping), Some(_)) => _ = self.map(at, slot, time, mapping),
            (Record::Unmap { range, until }, Some(&mut Member { id, .. })) => {
                self.enter(id, time, Event::Unmap { range, until });
            }
            // The image has taken its time.
            (Record::Exit, _) => {}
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
            (Record::Note { gap, text: rest }, Some(member)) => {
                let note = format!("{} {}", member.identity.name, text(&rest));
                member.is_unsampled |= gap == Some(GapKind::Unsampled);
                match gap {
                    Some(kind) => self.gaps.add(Gap::new(kind, note)),
                    None => self.note(note),
                }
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
        let file = jemalloc_prof_ledger::process::program_name(&start.command_line);
        let (name, image) = (text(file), &mut self.images[at]);
        image.name = image.name.as_ref().map(|_| name);
        self.doubt.start(image.ring.pid(0));
        (image.root, image.is_guest) = (start.root, start.is_guest);
        image.is_glibc = start.is_glibc;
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
        let image = &mut self.images[at];
        let mut module = Loaded::new(mapping, image.started);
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
            self.symbols.note_run(identity.executable, &identity.name);
            if self.symbols.is_first_look(identity.executable) {
                let program = (identity.name.clone(), identity.executable);
                self.unread_programs.push(program);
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
        // The child may have lost frees of what it inherits, and even have ended, since the last poll.
        self.drop_unsure_objects(at, child);
    }

    fn learn(&mut self, at: usize, slot: usize, stack: record::Stack<'static>) -> Option<()> {
        let (id, generation) = (stack.id, stack.generation);
        let (placed, is_lasting) = self.place(at, slot, &stack)?;
        let member = self.images[at].members.get_mut(&slot)?;
        let stack = match is_lasting {
            true => Stack::Placed(self.book.share_stack(member.id, placed)),
            false => Stack::Generated(Arc::new(stack)),
        };
        member.stacks.insert(id, generation, stack);
        Some(())
    }

    /// The process in a slot, and what one of its stacks is now. Samples of so many bytes have it.
    fn site(
        &mut self,
        at: usize,
        slot: usize,
        id: u64,
        bytes: f64,
    ) -> Option<(ProcessId, Arc<[u64]>)> {
        let member = self.images[at].members.get_mut(&slot)?;
        member.allocated += bytes;
        let process = member.id;
        let stack = match member.stacks.get(id).cloned() {
            Some(Stack::Placed(frames)) => frames,
            Some(Stack::Generated(stack)) => self.place(at, slot, &stack)?.0.into(),
            None => [self.names.intern(frame(OTHER_STACKS))].into(),
        };
        self.names.count_placeholders(&stack);
        Some((process, stack))
    }

    fn alloc(&mut self, at: usize, slot: usize, time: u64, sample: Alloc) -> Option<()> {
        let Alloc {
            id, mut allocation, ..
        } = sample;
        let bytes = allocation.usable as f64 * allocation.weight;
        let (process, ref stack) = self.site(at, slot, sample.stack, bytes)?;
        // Each process counts its threads from the same number.
        allocation.thread = allocation
            .thread
            .wrapping_add((process - 1) * THREADS_APART);
        let peaks = self.book.peak().generation;
        self.enter(
            process,
            time,
            Event::Alloc {
                id,
                allocation,
                stack,
            },
        );
        let peak = self.book.peak();
        (self.doubt).rise(time, bytes, peak.bytes, peak.generation != peaks);
        self.images[at].members.get_mut(&slot)?.held += bytes;
        if (self.images[at].lost_frees.as_ref()).is_some_and(|lost| lost.may_have(slot, id)) {
            self.free(at, slot, time, id, bytes);
        }
        Some(())
    }

    fn free(&mut self, at: usize, slot: usize, time: u64, id: u64, bytes: f64) {
        let process = self.images[at].members[&slot].id;
        if self.releases(process, time, Event::Free { id }) {
            self.doubt.fall(bytes);
            (self.images[at].members.entry(slot))
                .and_modify(|it| it.held = (it.held - bytes).max(0.0));
        }
    }

    fn sum(&mut self, at: usize, slot: usize, time: u64, Sum { stack, summed }: Sum) -> Option<()> {
        let (process, ref stack) = self.site(at, slot, stack, summed.sums.bytes.value)?;
        self.enter(process, time, Event::Summed { summed, stack });
        self.has_new_sums = true;
        Some(())
    }

    fn map(&mut self, at: usize, slot: usize, time: u64, it: record::Mapping) -> Option<()> {
        let (process, stack) = match it.kind {
            // It has no owner, and so no stack was sent.
            MapKind::Arena | MapKind::Heap => (self.images[at].members.get(&slot)?.id, [].into()),
            _ => self.site(at, slot, it.stack, 0.0)?,
        };
        let call = Call {
            kind: it.kind,
            born: it.born,
            weight: it.weight.max(1) as f64,
            stack,
        };
        let range = it.range;
        self.enter(process, time, Event::Map { range, call });
        Some(())
    }

    /// A stack in the address space that all processes share, and whether it will always be that.
    fn place(
        &mut self,
        at: usize,
        slot: usize,
        sent: &record::Stack<'_>,
    ) -> Option<(Vec<u64>, bool)> {
        let image = &mut self.images[at];
        let pid = image.pid(slot);
        let member = image.members.get_mut(&slot)?;
        let (libraries, mut is_lasting) = (&sent.libraries, true);
        let translate = |&address: &u64| {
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
                None => {
                    is_lasting = false;
                    outside_modules(&mut self.names, member, libraries, address)
                }
            }
        };
        let frames: Vec<_> = sent.frames.iter().filter_map(translate).collect();
        self.explain_stack(at, slot, &frames);
        Some((frames, is_lasting))
    }

    fn read_perf_map(&mut self, at: usize, slot: usize, len: u64) {
        let image = &mut self.images[at];
        let place = (image.members.get(&slot))
            .is_some_and(|member| member.perf_map.must_open())
            .then(|| image.perf_map_place(slot));
        if let Some(member) = image.members.get_mut(&slot) {
            member.perf_map.is_missed = !member.perf_map.read_to(len, place);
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
