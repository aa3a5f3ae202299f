//! Follows the processes of a tree, and reads their rings into the book.

mod departed;
mod doubt;
mod gaps;

use std::any::Any;
use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use jemalloc_prof::jemalloc_profile::internal::why::Size;
use jemalloc_prof::jemalloc_profile::{Gap, GapKind, Info};
use jemalloc_prof_ledger::book::Book;
use jemalloc_prof_ledger::event::{Event, Identity, ProcessId};
use jemalloc_prof_ledger::limits::{Cap, OTHER_STACKS};
use jemalloc_prof_ledger::process::Process;

use super::census::Target;
use super::image::{Image, Member};
use super::missed::Suspect;
use super::names::{Names, frame};
use super::perf_map::Scratch;
use super::symbols::Symbols;
use crate::channel::Listener;
use crate::channel::record::now;
use crate::channel::ring::Ring;
use departed::{Departed, children};
use doubt::{Doubt, Lingering};
use gaps::Gaps;

/// How many processes are asked for their children.
const SCANNED: usize = 256;
/// They are asked at each poll, unless that would take over this part of the time.
const SCAN_SHARE: u32 = 200;
const SCAN_PERIODS: [Duration; 2] = [Duration::from_millis(20), Duration::from_secs(1)];
/// The disk space of perf maps is given back this often.
const RELEASE_PERIOD: Duration = Duration::from_secs(1);
/// How many distinct notes are kept: the latest.
const NOTES: usize = 20;
/// The memory of so many programs is kept open. That of any more is opened when it is needed.
const OPEN_MEMORIES: usize = 256;
/// The caps that leave a profile wrong or short, and no placeholder in it.
const CAPS: [Cap; 4] = [
    Cap::AgentEvents,
    Cap::AgentFrees,
    Cap::AgentGenerations,
    Cap::AgentPerfMap,
];

pub struct Tree {
    listener: Listener,
    pub(super) images: Vec<Image>,
    departed: Departed,
    /// The files of programs that have ended.
    leftovers: Vec<Scratch>,
    pub book: Book,
    /// The book's number for the latest process.
    last_id: ProcessId,
    pub symbols: Symbols,
    pub names: Names,
    /// When the collector started. The book's times count from this.
    started: u64,
    /// These two are those of the first program.
    pub command_line: Option<Vec<u8>>,
    pub rate: u64,
    /// When the processes' children are next looked at.
    next_scan: Instant,
    /// When the space of perf maps was last given back.
    released: Instant,
    pub(super) gaps: Gaps,
    notes: VecDeque<String>,
    /// The note on the first panic.
    fault: Option<String>,
    /// Executables whose symbols are yet to be looked at: each one's name, and its module's start.
    pub(super) unread_programs: Vec<(String, u64)>,
    /// Whether the events at hand include [sums](crate::channel::record::Sum).
    pub(super) has_new_sums: bool,
    /// The sum and the greatest of [`Member::allocated`], for the processes that end among those events.
    ended_allocated: (f64, f64),
    /// Whether the peak may have been at a moment of which there are only sums.
    is_peak_summed: bool,
    pub(super) doubt: Doubt,
    pub output_error: Option<String>,
    /// Whether its first process was running already.
    pub is_attached: bool,
    /// That process's size before, if `jeheap attach` could tell.
    pub before: Option<Size>,
}

/// A panic on one thread must not take the profile from the others.
pub fn lock(tree: &Mutex<Tree>) -> MutexGuard<'_, Tree> {
    tree.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Counts of a tree's processes.
pub struct Running {
    /// Those that still run, seen or not.
    pub running: usize,
    /// Those whose forks have been announced, and that have not run yet.
    pub unborn: usize,
}

impl Running {
    pub fn is_none(&self) -> bool {
        self.running + self.unborn == 0
    }
}

impl Tree {
    /// `root` is the process that started the collector, and has yet to join.
    pub fn new(listener: Listener, root: Option<u32>) -> Self {
        let mut names = Names::default();
        let mut departed = Departed::default();
        root.inspect(|&pid| departed.expect(pid, "the program"));
        Self {
            book: Book::for_run(names.intern(frame(OTHER_STACKS))),
            last_id: 0,
            rate: listener.ticket.rate,
            listener,
            images: Vec::new(),
            leftovers: Vec::new(),
            departed,
            symbols: Symbols::default(),
            names,
            started: now(),
            command_line: None,
            next_scan: Instant::now(),
            released: Instant::now(),
            gaps: Gaps::default(),
            notes: VecDeque::new(),
            fault: None,
            unread_programs: Vec::new(),
            has_new_sums: false,
            ended_allocated: (0.0, 0.0),
            is_peak_summed: false,
            doubt: Doubt::default(),
            output_error: None,
            is_attached: false,
            before: None,
        }
    }

    /// Takes in a running process, whose ring `jeheap attach` has fetched.
    pub fn attach(&mut self, ring: Ring, pid: u32) {
        let mut image = Image::new(ring, pid, Process::of(pid).open_memory().ok());
        (image.is_attached, self.is_attached) = (true, true);
        self.images.push(image);
    }

    /// The time now, as the book counts it.
    pub fn now(&self) -> u64 {
        now() - self.started
    }

    /// Takes in all that has happened, and returns how many events that was.
    pub fn poll(&mut self) -> usize {
        self.surviving(Self::take_in).unwrap_or(0)
    }

    /// Runs `work`. If that panics, each profile says so, and the collector goes on.
    fn surviving<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| work(self)));
        let tell = |payload: Box<dyn Any + Send>| {
            let text = payload.downcast_ref::<String>().map(String::as_str);
            let text = text.or(payload.downcast_ref().copied()).unwrap_or_default();
            self.fault.get_or_insert_with(|| {
                format!(
                    "the collector met a bug of its own ({text}) and skipped events, so its figures \
                     may be wrong either way; please report that"
                )
            });
        };
        outcome.map_err(tell).ok()
    }

    fn take_in(&mut self) -> usize {
        let (polled, cutoff) = (Instant::now(), now());
        let mut excuses = Vec::new();
        for arrival in self.listener.receive() {
            let memory = arrival.memory.filter(|_| self.images.len() < OPEN_MEMORIES);
            let ring = match arrival.ring {
                Ok(ring) => ring,
                Err(note) => {
                    excuses.push((arrival.pid, note));
                    continue;
                }
            };
            match Ring::map(&ring) {
                Ok(ring) => {
                    // gVisor gives a socket's own pid as its peer's.
                    let pid = Some(arrival.pid).filter(|&pid| pid != std::process::id());
                    let pid = pid.unwrap_or_else(|| ring.pid(0));
                    self.images.push(Image::new(ring, pid, memory));
                }
                Err(error) => {
                    let note = format!("a process could not join: {error}");
                    self.gaps.add(Gap::new(GapKind::Unseen, note));
                }
            }
        }
        let mut entries = Vec::new();
        for (at, image) in self.images.iter_mut().enumerate() {
            entries.extend(image.read(cutoff).into_iter().map(|entry| (at, entry)));
        }
        // The peak is that of the sum, so the rings' events are taken in the order of their times.
        entries.sort_by_key(|(_, entry)| entry.time);
        let count = entries.len();
        let lossy = self
            .images
            .iter()
            .enumerate()
            .filter(|it| it.1.lost_frees.is_some());
        let slots = lossy.flat_map(|(at, image)| image.members.keys().map(move |&slot| (at, slot)));
        for (at, slot) in slots.collect::<Vec<_>>() {
            self.drop_unsure_objects(at, slot);
        }
        for (image, entry) in entries {
            self.surviving(|tree| tree.apply(image, entry));
        }
        self.judge_peak();
        self.doubt.pass(cutoff);
        self.images
            .retain(|image| image.name.is_some() || !image.members.is_empty());
        for (pid, note) in excuses {
            self.departed.excuse(pid, note, &mut self.gaps);
        }
        self.follow_pids(polled);
        self.leftovers.retain(|leftover| !leftover.remove());
        if self.names.wants_sweep() {
            let members = self.images.iter().flat_map(|image| image.members.values());
            let known = members.flat_map(|member| member.names.values().copied());
            self.names.sweep(known.chain(self.book.addresses()));
        }
        count
    }

    /// Frees the objects whose frees the process in a slot may have lost. That is sooner than the
    /// truth, so the peak is not too high either.
    pub(super) fn drop_unsure_objects(&mut self, at: usize, slot: usize) {
        let image = &self.images[at];
        let Some(lost) = &image.lost_frees else {
            return;
        };
        let process = image.members[&slot].id;
        let unsure = self
            .book
            .ids_in(process)
            .filter(|&id| lost.may_have(slot, id));
        for id in unsure.collect::<Vec<_>>() {
            self.enter(process, now(), Event::Free { id });
        }
    }

    /// A process does not sum the objects of its own peak, but it cannot know the tree's. The two
    /// differ by no more than the other processes have allocated.
    fn judge_peak(&mut self) {
        let members = self.images.iter().flat_map(|image| image.members.values());
        let add =
            |(all, most): (f64, f64), it: &Member| (all + it.allocated, most.max(it.allocated));
        if std::mem::take(&mut self.has_new_sums) {
            let (all, most) = members.fold(self.ended_allocated, add);
            self.is_peak_summed |= all - most > self.book.peak().bytes / 100.0;
        }
        self.ended_allocated = (0.0, 0.0);
    }

    /// Why the true peak may be higher than the book's.
    pub fn peak_gaps(&self) -> Vec<Gap> {
        let summed = self.is_peak_summed.then_some(
            "several processes allocated faster than each object could be told of, so the peak \
             of their sum is a lower bound; it may lack objects that lived for a moment",
        );
        let is_in_doubt = self.doubt.is_about(self.book.peak().bytes, self.rate);
        let ended = is_in_doubt.then_some(
            "a process was killed or ran another program at about the time that others allocated, \
             so the peak of their sum is a lower bound; it may lack what that process still held",
        );
        let notes = summed.into_iter().chain(ended);
        notes.map(|note| Gap::new(GapKind::Lost, note)).collect()
    }

    pub(super) fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push_front(note);
            self.notes.truncate(NOTES);
        }
    }

    /// Keeps `departed` to the processes of the tree that run, and are not seen.
    fn follow_pids(&mut self, polled: Instant) {
        let started = Instant::now();
        let scans = started >= self.next_scan;
        if scans {
            // No fork handler runs for a child of `vfork` or `posix_spawn`.
            let members = self.members().take(SCANNED);
            let found = members.flat_map(|(parent, pid)| {
                let found = pid.into_iter().flat_map(children);
                found.map(|child| (child, parent.name.clone()))
            });
            for (child, parent) in found.collect::<Vec<_>>() {
                self.departed.expect(child, &parent);
            }
        }
        for image in &self.images {
            (image.slots()).for_each(|slot| self.departed.forget(image.pid(slot)));
        }
        (self.departed).follow(polled, scans, self.is_attached, &mut self.gaps);
        if scans {
            let [least, most] = SCAN_PERIODS;
            self.next_scan = started + (SCAN_SHARE * started.elapsed()).clamp(least, most);
        }
        if self.released.elapsed() > RELEASE_PERIOD {
            let members = self.images.iter().flat_map(|image| image.members.values());
            members.for_each(|member| member.perf_map.release_space());
            self.released = Instant::now();
        }
    }

    /// Puts an event in the book. `time` is by the machine's clock.
    pub(super) fn enter(&mut self, process: ProcessId, time: u64, event: Event<'_>) {
        let cap = match event {
            Event::Free { .. } => Cap::AgentFrees,
            _ => Cap::AgentEvents,
        };
        let time = time.saturating_sub(self.started);
        // An event that finds no memory is lost, since the program must not wait for ours.
        if self.book.apply(process, time, event).is_err() {
            cap.count(1);
        }
    }

    /// Puts a free or an end in the book, and returns whether any object has left with it. One that
    /// a relative has too does not.
    pub(super) fn releases(&mut self, process: ProcessId, time: u64, event: Event<'_>) -> bool {
        let before = self.book.live_samples();
        self.enter(process, time, event);
        self.book.live_samples() < before
    }

    /// Ends a process, at the latest time at which it is known to have been alive.
    pub(super) fn end(&mut self, at: usize, slot: usize) {
        let image = &mut self.images[at];
        let (pid, own_pid) = (image.last_pid(slot), image.ring.pid(slot));
        let is_there = image.local_pid(slot).is_some();
        if let Some((member, lifespan)) = image.remove(slot) {
            let (all, most) = self.ended_allocated;
            self.ended_allocated = (all + member.allocated, most.max(member.allocated));
            self.leftovers.extend(member.perf_map.scratch);
            if self.releases(member.id, lifespan.alive, Event::End) {
                let (pid, bytes) = (own_pid, member.held);
                self.doubt.fall(bytes);
                if let Some(until) = lifespan.may_last_until() {
                    self.doubt.linger(Lingering { pid, bytes, until });
                }
            } else if member.held > 0.0
                && let Some(heir) = self.images[at].members.values_mut().max_by_key(|it| it.id)
            {
                // All that it held lives on, as when a daemon has forked its successor.
                heir.held += member.held;
            }
            if let Some(pid) = pid {
                // One that is attached to, or not sampled, has no handler for its exit.
                let is_silent = lifespan.may_last_until().is_some()
                    && !self.is_attached
                    && !member.is_unsampled;
                (self.departed).add(pid, &member.identity.name, is_silent, is_there);
            }
        }
    }

    pub(super) fn admit(
        &mut self,
        image: usize,
        slot: usize,
        identity: Identity,
        parent: Option<ProcessId>,
    ) {
        self.last_id += 1;
        let (child, identity) = (self.last_id, Arc::new(identity));
        let member = Member::new(child, identity.clone());
        match parent {
            Some(parent) => self.enter(parent, now(), Event::Fork { child, identity }),
            None => self.enter(child, now(), Event::Start(Some(identity))),
        }
        if let Some(replaced) = self.images[image].members.insert(slot, member) {
            self.enter(replaced.id, now(), Event::End);
        }
    }

    /// The processes that are seen, each with its pid if that is one of the collector's namespace.
    pub fn members(&self) -> impl Iterator<Item = (&Identity, Option<u32>)> {
        self.images.iter().flat_map(|image| {
            (image.members.iter()).map(|(&slot, member)| (&*member.identity, image.local_pid(slot)))
        })
    }

    /// The processes that can be surveyed.
    pub fn targets(&self) -> Vec<Target> {
        self.images.iter().flat_map(Image::targets).collect()
    }

    /// The processes that may have freed samples unseen; see [`sweep`](super::missed::sweep).
    pub fn suspects(&self, only_likely: bool) -> Vec<Suspect> {
        self.images
            .iter()
            .flat_map(|image| image.suspects(only_likely))
            .collect()
    }

    /// Has all of a process's samples looked at from now on.
    pub fn misses_frees(&mut self, id: ProcessId) {
        let found = self.images.iter_mut().find_map(|image| {
            let member = image.members.values_mut().find(|member| member.id == id)?;
            member.misses_frees = true;
            Some((member.identity.name.clone(), image.is_glibc))
        });
        let Some((name, is_glibc)) = found else {
            return;
        };
        self.note(format!(
            "{name} frees some objects through a pointer that it saved before the agent came; {}",
            match is_glibc {
                true => "they are found a moment later, so its peak and lifetimes may be too high",
                false =>
                    "they count as live until their addresses are used again, so what looks \
                          like a leak may be none",
            }
        ));
    }

    /// How many processes have ever joined.
    pub fn joined(&self) -> ProcessId {
        self.last_id
    }

    pub fn running(&self) -> Running {
        let pids = (self.images.iter()).flat_map(|image| image.slots().map(|slot| image.pid(slot)));
        let (unborn, born): (Vec<_>, Vec<_>) = pids.partition(|&pid| pid == 0);
        Running {
            running: born.len() + self.departed.running(),
            unborn: unborn.len(),
        }
    }

    /// The gaps and notes, other than those of caps.
    fn own_remarks(&self) -> Info {
        let stuck = self.images.iter().any(Image::is_stuck).then_some(
            "a process was stopped in the middle of a sample, and its relatives have filled the ring \
             since, so each figure is a lower bound; let it run on",
        );
        let (mut info, heap) = (Info::default(), self.book.peak().bytes as u64);
        for note in self.fault.as_deref().into_iter().chain(stuck) {
            info.add_gap(Gap::new(GapKind::Lost, note));
        }
        self.gaps.tell(heap, &mut info);
        if self.is_attached {
            info.gaps.push(gaps::before_attach(self.before, heap));
        }
        (info.notes).extend(self.notes.iter().cloned().chain(self.output_error.clone()));
        info
    }

    /// The same as sentences, for the status.
    pub fn troubles(&self) -> Vec<String> {
        self.own_remarks().notes
    }

    /// The gaps and notes that every profile is to have.
    pub fn remarks(&self) -> Info {
        let mut info = self.own_remarks();
        for cap in CAPS {
            cap.tell(cap.reached().map_or(0, |it| it.count), &mut info);
        }
        info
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::channel::record::Record;

    #[test]
    fn a_panic_is_told_of_and_polling_goes_on() {
        let mut tree = Tree::new(Listener::bind().unwrap(), None);
        let (ring, file) = Ring::create().unwrap();
        assert!(tree.surviving(|_| panic!("no site {}", 1 + 1)).is_none());
        tree.attach(Ring::map(&file).unwrap(), std::process::id());
        assert!(Record::OwnPerfMap.send(&ring, 0));
        assert_eq!(tree.poll(), 1);
        assert!(tree.remarks().caveats()[0].contains("a bug of its own (no site "));
    }
}
