//! Follows the processes of a tree, and reads their rings into the ledger.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, SystemTime};

use jemalloc_prof::Limit;
use jemalloc_prof::internal::{limits, names};
use jemalloc_prof::jemalloc_profile::Mapping;
use jemalloc_prof::jemalloc_profile::internal::symbols::perf_map;

use super::census::Process;
use super::image::{Event, Image, Member};
use super::ledger::{Identity, Ledger, ProcessId};
use super::names::{Name, Names};
use super::perf_map::{PerfMap, Scratch};
use super::procfs;
use super::symbols::{Loaded, Symbols};
use crate::channel::Listener;
use crate::channel::record::{Record, UNKNOWN_LIBRARY, now};
use crate::channel::ring::{Ring, SLOTS};

/// A process that has run another program is expected to have joined again after this long.
const EXEC_WAIT: Duration = Duration::from_secs(1);
/// How many processes are asked for their children.
const SCANNED: usize = 256;
/// How many distinct notes are kept: the latest.
const NOTES: usize = 20;
/// The memory of so many programs is kept open. That of any more is opened when it is needed.
const OPEN_MEMORIES: usize = 256;

pub struct Tree {
    listener: Listener,
    images: Vec<Image>,
    /// Processes that have left their slots, and may be running a program without the agent.
    departed: HashMap<u32, (Instant, String)>,
    /// The files of programs that have ended.
    leftovers: Vec<Scratch>,
    pub ledger: Ledger,
    pub symbols: Symbols,
    pub names: Names,
    pub started: u64,
    /// These two are those of the first program.
    pub command_line: Option<Vec<u8>>,
    pub rate: u64,
    /// Samples, and vital records, that were lost.
    lost: [u64; 2],
    /// Pieces of generated code that a full perf map has left out.
    unnamed_code: u64,
    /// When the processes' children were last looked at.
    scanned: Instant,
    notes: VecDeque<String>,
    pub output_error: Option<String>,
}

impl Tree {
    /// `root` is the process that started the collector, and has yet to join.
    pub fn new(listener: Listener, root: Option<u32>) -> Self {
        let mut names = Names::default();
        let awaited = |pid| (pid, (Instant::now(), "the program".to_owned()));
        Self {
            ledger: Ledger::new(names.intern(Name::frame("[other stacks]"))),
            rate: listener.ticket.rate,
            listener,
            images: Vec::new(),
            leftovers: Vec::new(),
            departed: root.map(awaited).into_iter().collect(),
            symbols: Symbols::default(),
            names,
            started: now(),
            command_line: None,
            lost: [0; 2],
            unnamed_code: 0,
            scanned: Instant::now(),
            notes: VecDeque::new(),
            output_error: None,
        }
    }

    /// Takes in all that has happened, and returns how many events that was.
    pub fn poll(&mut self) -> usize {
        let cutoff = now();
        for arrival in self.listener.receive() {
            let memory = arrival.memory.filter(|_| self.images.len() < OPEN_MEMORIES);
            match Ring::map(&arrival.ring) {
                Ok(ring) => self.images.push(Image::new(ring, arrival.pid, memory)),
                Err(error) => self.note(format!("a process could not join: {error}")),
            }
        }
        let mut events = Vec::new();
        for (at, image) in self.images.iter_mut().enumerate() {
            let read = image.read(cutoff, &mut self.lost).into_iter();
            events.extend(read.map(|(time, slot, event)| (time, at, slot, event)));
        }
        // The peak is that of the sum, so the rings' events are taken in the order of their times.
        events.sort_by_key(|event| event.0);
        let count = events.len();
        for (time, image, slot, event) in events {
            match event {
                Event::Record(record) => self.apply(time, image, slot, record),
                Event::End => self.end(time, image, slot),
            }
        }
        self.images
            .retain(|image| image.name.is_some() || !image.members.is_empty());
        self.follow_pids();
        self.leftovers.retain(|leftover| !leftover.remove());
        if self.names.wants_sweep() {
            let members = self.images.iter().flat_map(|image| image.members.values());
            let known = members.flat_map(|member| member.names.values().copied());
            self.names.sweep(known.chain(self.ledger.addresses()));
        }
        count
    }

    fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push_front(note);
            self.notes.truncate(NOTES);
        }
    }

    /// Keeps `departed` to the processes of the tree that run, and are not seen.
    fn follow_pids(&mut self) {
        if self.scanned.elapsed() > EXEC_WAIT {
            // No fork handler runs for a child of `vfork` or `posix_spawn`.
            let members = self.members().take(SCANNED);
            let children = members.flat_map(|(parent, pid)| {
                let children = pid.map(procfs::children).unwrap_or_default().into_iter();
                children.map(|child| (child, parent.name.clone()))
            });
            for (child, name) in children.collect::<Vec<_>>() {
                self.departed.entry(child).or_insert((Instant::now(), name));
            }
            let members = self.images.iter().flat_map(|image| image.members.values());
            members.for_each(|member| member.perf_map.release_space());
            self.scanned = Instant::now();
        }
        for image in &self.images {
            for &slot in image.members.keys() {
                self.departed.remove(&image.pid(slot));
            }
        }
        (self.departed)
            .retain(|&pid, _| procfs::Stat::of(pid).is_some_and(|stat| !stat.is_exiting));
        let unseen = self
            .departed
            .values()
            .filter(|(since, _)| since.elapsed() > EXEC_WAIT);
        for name in unseen.map(|(_, name)| name.clone()).collect::<Vec<_>>() {
            self.note(format!(
                "a program that {name} ran is not seen: it is static or setuid, its environment \
                 was cleared, or it has a new seccomp filter, file size limit, or network or user \
                 namespace"
            ));
        }
    }

    fn end(&mut self, time: u64, image: usize, slot: usize) {
        let image = &mut self.images[image];
        let pid = image.local_pid(slot);
        if let Some(member) = image.remove(slot) {
            self.leftovers.extend(member.perf_map.scratch);
            self.ledger.end(member.id, time);
            let departed = (Instant::now(), member.identity.name.clone());
            self.departed.extend(pid.map(|pid| (pid, departed)));
        }
    }

    fn admit(&mut self, image: usize, slot: usize, identity: Identity, parent: Option<ProcessId>) {
        let identity = Arc::new(identity);
        let member = Member {
            id: self.ledger.add_process(identity.clone(), parent),
            identity,
            since: Instant::now(),
            libraries: HashMap::new(),
            names: HashMap::new(),
            perf_map: PerfMap::default(),
        };
        if let Some(replaced) = self.images[image].members.insert(slot, member) {
            self.ledger.end(replaced.id, now());
        }
    }

    fn read_perf_map(&mut self, image: usize, slot: usize, len: u64) {
        let image = &mut self.images[image];
        let place = (image.members.get(&slot))
            .is_some_and(|member| member.perf_map.must_open())
            .then(|| image.perf_map_place(slot));
        if let Some(member) = image.members.get_mut(&slot)
            && !member.perf_map.read_to(len, place, &mut self.unnamed_code)
        {
            let name = member.identity.name.clone();
            self.note(format!(
                "{name} has run generated code that has no names; have it write \
                 /tmp/perf-PID.map, as node does with --perf-basic-prof"
            ));
        }
    }

    fn apply(&mut self, time: u64, at: usize, slot: usize, record: Record<'static>) {
        let (image, text) = (&mut self.images[at], |bytes: &[u8]| {
            String::from_utf8_lossy(bytes).into_owned()
        });
        let pid = image.pid(slot);
        match (record, image.members.get_mut(&slot)) {
            (
                Record::Start {
                    command_line,
                    rate,
                    sees_malloc,
                    root,
                },
                _,
            ) => {
                let program = command_line
                    .split(|&byte| byte == 0)
                    .next()
                    .unwrap_or_default();
                let name = text(
                    program
                        .rsplit(|&byte| byte == b'/')
                        .next()
                        .unwrap_or_default(),
                );
                image.name = image.name.as_ref().map(|_| name.clone());
                image.root = root;
                image.started =
                    SystemTime::now() - Duration::from_nanos(now().saturating_sub(time));
                if self.command_line.is_none() {
                    (self.command_line, self.rate) = (Some(command_line.into_owned()), rate);
                }
                if !sees_malloc {
                    self.note(format!(
                        "{name} has a malloc of its own, so its memory is not seen"
                    ));
                }
            }
            (
                Record::Module {
                    library,
                    place: [start, limit, offset],
                    path,
                    build_id,
                },
                member,
            ) => {
                if !(start < limit && limit - start < 1 << 40 && limit < 1 << 56) {
                    return;
                }
                let mut module = Loaded::new(Mapping::new(start, limit, offset, &path, &build_id));
                if let Some(member) = member.filter(|_| library != 0) {
                    let file = module.mapping.file_name().into_owned();
                    let name = member.identity.name.clone();
                    member.libraries.insert(library, module);
                    if file.starts_with("libpython") {
                        self.note(format!(
                            "{name} has no Python frames, because it loaded {file} after its \
                             start; add that library to LD_PRELOAD"
                        ));
                    }
                } else if let Some(name) = image.name.take() {
                    let executable = self.symbols.place(&mut module, pid);
                    image.modules.push(module);
                    self.admit(
                        at,
                        0,
                        Identity {
                            pid: pid.into(),
                            name,
                            executable,
                        },
                        None,
                    );
                } else {
                    image.modules.push(module);
                }
            }
            (
                Record::Name {
                    address,
                    line,
                    text: name,
                    detail,
                },
                Some(member),
            ) => {
                let (is_label, line) = (names::is_label(address), line as u32);
                let name = Name {
                    is_label,
                    text: text(&name),
                    detail: text(&detail),
                    line,
                };
                let known = self.names.intern_beside(name, member.names.len());
                member.names.insert(address, known);
            }
            (
                Record::Alloc {
                    id,
                    size,
                    weight,
                    proxy,
                    libraries,
                    frames,
                },
                Some(member),
            ) => {
                let translate = |&address: &u64| {
                    if let Some(&name) = names::is_name(address)
                        .then(|| member.names.get(&address))
                        .flatten()
                    {
                        return Some(name);
                    }
                    let has_it = |library: &&u64| {
                        member
                            .libraries
                            .get(library)
                            .is_some_and(|found| found.holds(address))
                    };
                    let module = match libraries.iter().find(has_it) {
                        Some(library) => member.libraries.get_mut(library),
                        None => image
                            .modules
                            .iter_mut()
                            .find(|module| module.holds(address)),
                    };
                    if let Some(module) = module {
                        return Some(self.symbols.translate(module, pid, address));
                    }
                    let Some(symbol) = member.perf_map.symbol(address) else {
                        if libraries.contains(&UNKNOWN_LIBRARY) {
                            return Some(self.names.intern(Name::frame("[unknown library]")));
                        }
                        // V8 lists all its code but a copy that it makes of its built-in functions.
                        let is_v8 = member.perf_map.scratch.is_some();
                        return (!is_v8).then(|| Symbols::outside_modules(address));
                    };
                    let (function, file, line) = perf_map::frame(symbol)?;
                    Some(self.names.intern(Name {
                        detail: file.to_owned(),
                        line,
                        ..Name::frame(function)
                    }))
                };
                let frames: Arc<[u64]> = frames.iter().filter_map(translate).collect();
                self.names.count_marks(&frames);
                self.ledger
                    .alloc(member.id, id, (size, weight, proxy), frames, time);
            }
            (Record::Free { id }, Some(member)) => self.ledger.free(member.id, id, time),
            (Record::Note { text: rest }, Some(member)) => {
                let note = format!("{} {}", member.identity.name, text(&rest));
                self.note(note);
            }
            (Record::PerfMap { len }, Some(_)) => self.read_perf_map(at, slot, len),
            (Record::OwnPerfMap, Some(_)) => {
                let place = image.perf_map_place(slot);
                (image.members.entry(slot)).and_modify(|member| member.perf_map.adopt(place));
            }
            (Record::Fork { slot }, Some(member)) if (1..SLOTS as u64).contains(&slot) => {
                let Identity {
                    name, executable, ..
                } = &*member.identity;
                let child = Identity {
                    pid: image.ring.pid(slot as usize).into(),
                    name: name.clone(),
                    executable: *executable,
                };
                let parent = Some(member.id);
                self.admit(at, slot as usize, child, parent);
            }
            // Another thread has allocated while its process was joining, and is caught up with.
            (_, None) if image.name.is_some() => {}
            _ => self.lost[0] += 1,
        }
    }

    /// The processes that are seen, each with its pid if that is one of the collector's namespace.
    pub fn members(&self) -> impl Iterator<Item = (&Identity, Option<u32>)> {
        self.images.iter().flat_map(|image| {
            (image.members.iter()).map(|(&slot, member)| (&*member.identity, image.local_pid(slot)))
        })
    }

    /// Those of them that can be surveyed.
    pub fn processes(&self) -> Vec<Process> {
        self.images.iter().flat_map(Image::processes).collect()
    }

    /// How many processes of the tree still run, seen or not, and how many more may be about to.
    pub fn running(&self) -> (usize, usize) {
        let slots = self
            .images
            .iter()
            .flat_map(|image| image.slots().map(|slot| image.pid(slot)));
        let (unborn, born): (Vec<_>, Vec<_>) = slots.partition(|&pid| pid == 0);
        (born.len() + self.departed.len(), unborn.len())
    }

    /// The caps that have been reached, by the marks in samples and then by the collector's counts.
    pub fn limits(&self) -> [Vec<Limit>; 2] {
        let own = [
            ("agent_events", self.lost[0]),
            ("agent_frees", self.lost[1]),
            ("agent_generations", self.ledger.orphans),
            ("agent_perf_map", self.unnamed_code),
        ];
        let own = (own.into_iter()).map(|(name, count)| limits::limit(name, "", count));
        [limits::merged(self.names.limits()), limits::merged(own)]
    }

    /// Whatever keeps the profile from being whole.
    pub fn notes(&self) -> Vec<String> {
        let [samples, frees] = self.lost;
        let passing = [
            (samples > 0).then(|| format!(
                "{samples} events were lost, so some memory is missing; they came faster than they \
                 could be read (sample less often), or from a child that was not made by fork()"
            )),
            (frees > 0).then(|| format!(
                "{frees} frees were lost, so live memory and the peak are too high; sample less often"
            )),
            self.images.iter().any(Image::is_stuck).then(|| {
                "a process was stopped in the middle of a sample, and its relatives' later events \
                 are missing; let it run on".to_owned()
            }),
            (self.ledger.orphans > 0).then(|| {
                "a process came of more than 64 forks in a row, and what it inherited is missing; \
                 start it afresh".to_owned()
            }),
            (self.unnamed_code > 0).then(|| {
                "a JIT had over a million pieces of code at once, and later ones have no names"
                    .to_owned()
            }),
            self.output_error.clone(),
        ];
        (self
            .notes
            .iter()
            .cloned()
            .chain(passing.into_iter().flatten()))
        .collect()
    }

    /// Whether an exiting process waits for the output file.
    pub fn wants_flush(&self) -> bool {
        (self.images.iter()).any(|image| image.ring.flush().load(Ordering::Acquire) == 1)
    }

    pub fn flushed(&self) {
        for flush in self.images.iter().map(|image| image.ring.flush()) {
            let _ = flush.compare_exchange(1, 2, Ordering::Release, Ordering::Relaxed);
        }
    }
}
