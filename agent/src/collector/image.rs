//! One program from its `exec` on, with the children that it forks. They share a ring.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};

use hashbrown::HashMap;
use jemalloc_prof_ledger::event::{Identity, ProcessId};
use jemalloc_prof_ledger::limits::Cap;
use jemalloc_prof_ledger::process::{Process, Stat};

use super::census::Target;
use super::missed::Suspect;
use super::odd_code::Told;
use super::perf_map::{PerfMap, Place};
use super::stacks::Stacks;
use super::symbols::Loaded;
use crate::channel::lifeline::Life;
use crate::channel::record::{Record, now};
use crate::channel::ring::lost::LostFrees;
use crate::channel::ring::reader::Reader;
use crate::channel::ring::{Ring, SLOTS};

/// A child that has not run after this long never will: its `fork` failed, or it was killed.
const BIRTH_WAIT: Duration = Duration::from_secs(5);

/// A process that lives on for this many nanoseconds after a [`Record::Exit`] has not ended by it.
const EXIT_LAG: u64 = 1_000_000_000;

/// One process.
pub struct Member {
    pub id: ProcessId,
    pub identity: Arc<Identity>,
    pub since: Instant,
    pub libraries: HashMap<u64, Loaded>,
    /// For each address of a name in the process, that in the common address space.
    pub names: HashMap<u64, u64>,
    pub stacks: Stacks,
    /// The bytes that its samples so far stand for.
    pub allocated: f64,
    /// Those bytes, less what its frees have taken out of the book.
    pub held: f64,
    pub perf_map: PerfMap,
    /// Whether it has freed a sample by a way that has no hook.
    pub misses_frees: bool,
    /// Whether it has said that its allocations do not reach the sampler.
    pub is_unsampled: bool,
    pub last_fork: Option<Instant>,
    pub told: Told,
}

impl Member {
    pub fn new(id: ProcessId, identity: Arc<Identity>) -> Self {
        Self {
            id,
            identity,
            since: Instant::now(),
            libraries: HashMap::new(),
            names: HashMap::new(),
            stacks: Stacks::default(),
            allocated: 0.0,
            held: 0.0,
            perf_map: PerfMap::default(),
            misses_frees: false,
            is_unsampled: false,
            last_fork: None,
            told: Told::default(),
        }
    }
}

/// Something that the process in a slot did.
pub struct Entry {
    pub time: u64,
    pub slot: usize,
    /// `None` stands for the process's end.
    pub record: Option<Record<'static>>,
}

/// What is known of the time of a process's end.
#[derive(Clone, Copy, Default)]
pub struct Lifespan {
    /// The latest time at which it is known to have been alive, by a record or by its lifeline.
    pub alive: u64,
    /// When it last said that it was leaving.
    exit: Option<u64>,
    /// When it was found to have ended.
    gone: Option<u64>,
}

impl Lifespan {
    /// The latest time at which it can have ended, unless that was right after [`Self::alive`].
    pub fn may_last_until(&self) -> Option<u64> {
        let has_said = self.exit.is_some_and(|exit| self.alive - exit < EXIT_LAG);
        self.gone.filter(|_| !has_said)
    }
}

pub struct Image {
    pub ring: Ring,
    reader: Reader,
    /// The first process's pid, as the collector sees it.
    first_pid: u32,
    /// That process's name, until its first module makes it a member.
    pub name: Option<String>,
    /// Those that the program started with. The executable is first.
    pub modules: Vec<Loaded>,
    /// By slot.
    pub members: HashMap<usize, Member>,
    /// Events that have been read, and are for the next time. Their times never fall.
    pending: Vec<Entry>,
    /// The slots whose ends are among those.
    ending: BTreeSet<usize>,
    /// By slot, also for children whose forks are still pending.
    lifespans: HashMap<usize, Lifespan>,
    /// The time of the latest record.
    time: u64,
    /// The time of the latest event that has left `pending`.
    delivered: u64,
    /// Frees that found no room, while the objects that they meant may still be unread.
    pub lost_frees: Option<LostFrees>,
    /// How many reads there have been since the last of those.
    reads_since_loss: u32,
    /// When the program started.
    pub started: SystemTime,
    /// Where its jemalloc's tables begin, or 0 if our jemalloc is not its allocator.
    pub root: u64,
    /// Whether our jemalloc only keeps the records.
    pub is_guest: bool,
    /// Whether its samples are glibc's objects.
    pub is_glibc: bool,
    /// Whether its first process was running already, and so holds no lifeline.
    pub is_attached: bool,
    /// The first process's memory.
    memory: Option<Arc<File>>,
}

impl Entry {
    fn end(time: u64, slot: usize) -> Self {
        let record = None;
        Self { time, slot, record }
    }

    /// The slot of the child that it announces, if any.
    pub fn forked(&self) -> Option<usize> {
        match self.record {
            Some(Record::Fork { slot }) if (1..SLOTS as u64).contains(&slot) => Some(slot as usize),
            _ => None,
        }
    }
}

/// If so, the process is no child that the tree has forked since.
pub fn is_older_than_the_collector(stat: &Stat) -> bool {
    static OWN: LazyLock<Option<Stat>> = LazyLock::new(|| Process::own().stat());
    OWN.as_ref().is_some_and(|own| stat.started < own.started)
}

impl Image {
    pub fn new(ring: Ring, first_pid: u32, memory: Option<File>) -> Self {
        Self {
            ring,
            reader: Reader::default(),
            first_pid,
            name: Some(String::new()),
            modules: Vec::new(),
            members: HashMap::new(),
            pending: Vec::new(),
            ending: BTreeSet::new(),
            lifespans: HashMap::new(),
            time: 0,
            delivered: 0,
            lost_frees: None,
            reads_since_loss: 0,
            started: SystemTime::now(),
            root: 0,
            is_guest: false,
            is_glibc: false,
            is_attached: false,
            memory: memory.map(Arc::new),
        }
    }

    /// The slots of its processes.
    pub fn slots(&self) -> impl Iterator<Item = usize> {
        (self.members.keys().copied()).chain(self.name.as_ref().map(|_| 0))
    }

    /// A process's pid, or 0 if it has not run. A child's is as the child sees it.
    pub fn pid(&self, slot: usize) -> u32 {
        if slot == 0 {
            self.first_pid
        } else {
            self.ring.pid(slot)
        }
    }

    /// A process's pid, if it has run and the image is in the collector's namespace. It may be gone.
    pub fn last_pid(&self, slot: usize) -> Option<u32> {
        let is_ours = slot == 0 || self.ring.pid(0) == self.first_pid;
        Some(self.pid(slot)).filter(|&pid| is_ours && pid != 0)
    }

    /// A process's pid, if the process exists and that is its pid in the collector's namespace.
    pub fn local_pid(&self, slot: usize) -> Option<u32> {
        let is_ours = |&pid: &u32| {
            self.ring.pid(0) == self.first_pid
                && (Process::of(pid).stat()).is_some_and(|stat| !is_older_than_the_collector(&stat))
        };
        Some(self.pid(slot)).filter(|pid| slot == 0 || is_ours(pid))
    }

    /// Those of its processes that can be surveyed. After an `exec`, a pid is another program's.
    pub fn targets(&self) -> impl Iterator<Item = Target> {
        let running = self.members.iter().filter(|it| !self.has_ended(*it.0));
        running.filter_map(|(&slot, member)| {
            Some(Target {
                id: member.id,
                identity: member.identity.clone(),
                pid: self.local_pid(slot).filter(|&pid| pid != 0)?,
                root: self.root,
                is_guest: self.is_guest,
                memory: self.memory.clone().filter(|_| slot == 0),
            })
        })
    }

    /// Those of its processes whose samples can be looked for in glibc's heap.
    pub fn suspects(&self, only_likely: bool) -> impl Iterator<Item = Suspect> {
        let members = self.members.iter().filter(move |(_, member)| {
            self.is_glibc && (!only_likely || self.is_attached || member.misses_frees)
        });
        members.filter_map(|(&slot, member)| {
            let open = || {
                Process::of(self.local_pid(slot)?)
                    .open_memory()
                    .ok()
                    .map(Arc::new)
            };
            let memory = self.memory.clone().filter(|_| slot == 0).or_else(open)?;
            // The file is of whichever program the process ran when it was opened.
            (!self.has_ended(slot)).then_some(Suspect {
                id: member.id,
                memory,
                is_attached: self.is_attached,
                is_known: member.misses_frees,
            })
        })
    }

    pub fn perf_map_place(&self, slot: usize) -> Place {
        Place {
            pid: self.local_pid(slot),
            own_pid: self.ring.pid(slot),
            started: self.started,
        }
    }

    fn has_ended(&self, slot: usize) -> bool {
        match self.ring.life(slot) {
            // The file of a process's memory is empty once it has ended, or has run another program.
            _ if self.is_attached && slot == 0 => match &self.memory {
                Some(memory) => matches!(memory.read_at(&mut [0], 0), Ok(0)),
                None => !Process::of(self.first_pid).is_alive(),
            },
            Life::Unborn => {
                (self.members.get(&slot)).is_some_and(|member| member.since.elapsed() > BIRTH_WAIT)
            }
            Life::Alive => false,
            // After `pthread_exit` in its first thread, a process lives on in its others.
            Life::Ended => !(self.local_pid(slot).and_then(|pid| Process::of(pid).stat()))
                .is_some_and(|stat| stat.is_exiting && stat.threads > 1),
        }
    }

    pub fn is_stuck(&self) -> bool {
        self.reader.is_stuck(&self.ring)
    }

    /// Moves the ring's records to `pending`.
    fn drain(&mut self, ended: &BTreeSet<usize>) {
        let mut read = Vec::new();
        self.reader.drain(
            &self.ring,
            |slot| ended.contains(&slot),
            |rank, slot, words| match Record::decode(words) {
                Some((written, record)) => read.push((rank, written, slot, record)),
                None => Cap::AgentEvents.count(1),
            },
        );
        read.sort_by_key(|&(rank, written, ..)| (rank, written));
        let now = now();
        for (_, written, slot, record) in read {
            // A process can have a clock of its own, which may be ahead.
            self.time = self.time.max(written.min(now));
            let (time, record) = (self.time, Some(record));
            let entry = Entry { time, slot, record };
            for slot in [slot].into_iter().chain(entry.forked()) {
                let lifespan = self.lifespans.entry(slot).or_default();
                lifespan.alive = lifespan.alive.max(time);
                if let Some(Record::Exit) = entry.record {
                    lifespan.exit = Some(time);
                }
            }
            self.pending.push(entry);
        }
    }

    /// Drains the ring, and returns the slots of the processes that have ended. Whoever else was
    /// forked by `cutoff` was alive then.
    ///
    /// That takes three steps: read who has been forked, ask who has ended, and read all that those
    /// wrote. They repeat if the last finds more forks, as one was in mid-record at first.
    fn catch_up(&mut self, cutoff: u64) -> BTreeSet<usize> {
        let (mut asked, mut ended) = (self.ending.clone(), BTreeSet::new());
        self.drain(&ended);
        loop {
            let children = self.pending.iter().filter_map(Entry::forked);
            let open = self.slots().chain(children);
            ended.extend(open.filter(|&slot| asked.insert(slot) && self.has_ended(slot)));
            self.drain(&ended);
            let due = self.pending.iter().take_while(|entry| entry.time <= cutoff);
            if (due.filter_map(Entry::forked)).all(|slot| asked.contains(&slot)) {
                break;
            }
        }
        let now = now();
        for &slot in asked.difference(&self.ending) {
            let lifespan = self.lifespans.entry(slot).or_default();
            match ended.contains(&slot) {
                true => lifespan.gone = Some(now),
                false => lifespan.alive = lifespan.alive.max(cutoff),
            }
        }
        ended
    }

    /// Its new events up to the time `cutoff`, which is past.
    ///
    /// A process's end comes right after its last record, which is [`Record::Exit`] unless it was
    /// killed or has run another program. So processes that follow each other never seem to overlap.
    /// The entry's time only gives it that place: the time of the end is in its [`Lifespan`].
    pub fn read(&mut self, cutoff: u64) -> Vec<Entry> {
        // The first read has all their objects, and the second delivers those from after its cutoff.
        self.lost_frees.take_if(|_| self.reads_since_loss >= 2);
        let lost = self.ring.lost().take_frees(&mut self.lost_frees);
        Cap::AgentFrees.count(lost);
        if lost > 0 {
            self.reads_since_loss = 0;
        }
        let ended = self.catch_up(cutoff);
        self.reads_since_loss = self.reads_since_loss.saturating_add(1);
        self.add_ends(ended);
        Cap::AgentEvents.count(self.ring.lost().take_events());
        for (&slot, member) in &self.members {
            member.identity.pid.store(self.pid(slot), Ordering::Relaxed);
        }
        let due = self.pending.partition_point(|entry| entry.time <= cutoff);
        self.delivered = (self.pending[..due].last()).map_or(self.delivered, |last| last.time);
        self.pending.drain(..due).collect()
    }

    fn add_ends(&mut self, mut ended: BTreeSet<usize>) {
        if ended.is_empty() {
            return;
        }
        self.ending.extend(&ended);
        for entry in std::mem::take(&mut self.pending).into_iter().rev() {
            let slots = [entry.slot].into_iter().chain(entry.forked());
            let ends = slots.filter(|slot| ended.remove(slot));
            (self.pending).extend(ends.map(|slot| Entry::end(entry.time, slot)));
            self.pending.push(entry);
        }
        // The rest have written nothing new. One may have become a program that has, in its own ring.
        let before_all = self.delivered;
        (self.pending).extend(ended.into_iter().map(|slot| Entry::end(before_all, slot)));
        self.pending.reverse();
    }

    /// Forgets a process that has ended.
    pub fn remove(&mut self, slot: usize) -> Option<(Member, Lifespan)> {
        self.ending.remove(&slot);
        let lifespan = self.lifespans.remove(&slot).unwrap_or_default();
        if slot == 0 {
            self.name = None;
        } else {
            self.ring.release_slot(slot);
        }
        Some((self.members.remove(&slot)?, lifespan))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::{iter, panic, thread};

    use super::*;
    use crate::channel::ring::Claim;

    const FREE: Record<'_> = Record::Free { id: 0, bytes: 0 };

    /// A ring whose first slot is claimed, and its reader.
    fn pair() -> (Ring, Image) {
        let (ring, file) = Ring::create().unwrap();
        assert_eq!(ring.claim_slot().unwrap().slot, 0);
        (ring, Image::new(Ring::map(&file).unwrap(), 1, None))
    }

    /// Announces a child. A thread can stand in for it, as the kernel marks the ends of both alike.
    fn fork(ring: &Ring) -> Claim {
        let claim = ring.claim_slot().unwrap();
        let slot = claim.slot as u64;
        assert!(Record::Fork { slot }.send(ring, 0));
        claim
    }

    #[test]
    fn a_writer_that_stalls_holds_back_no_event_and_no_end() {
        let (ring, mut image) = pair();
        let in_mid_record = iter::repeat_with(|| {
            let claim = fork(&ring);
            assert!(thread::scope(|scope| scope.spawn(|| ring.occupy(claim)).join()).unwrap());
            let events = image.read(now());
            assert!(matches!(
                events[..],
                [
                    _,
                    Entry {
                        slot: 1,
                        record: None,
                        ..
                    }
                ]
            ));
            0
        });
        assert!(ring.push(0, true, 1, in_mid_record));
    }

    #[test]
    fn a_later_record_of_its_parent_does_not_prolong_a_child() {
        let (ring, image) = &mut pair();
        let (claim, barrier) = (fork(ring), Barrier::new(2));
        // As the tree admits it, once it has read of the fork.
        let member = Member::new(1, Arc::default());
        image.members.insert(claim.slot, member);
        thread::scope(|scope| {
            let child = scope.spawn(|| (ring.occupy(claim), barrier.wait(), barrier.wait()).0);
            barrier.wait();
            let events = image.read(now());
            barrier.wait();
            assert!(child.join().unwrap() && events.len() == 1);
        });
        let gone = now();
        assert!(FREE.send(ring, 0));
        let events = image.read(now());
        assert!(matches!(events[..], [Entry { time, slot: 1, record: None }, _] if time <= gone));
    }

    /// Runs a child, which sends `first`, is seen alive by a read, and sends `last`. Returns the time
    /// of that read, and the child's lifespan.
    fn idle_child(first: &Record<'_>, pause: Duration, last: &[Record<'_>]) -> (u64, Lifespan) {
        let (ring, mut image) = pair();
        let claim = fork(&ring);
        (image.members).insert(claim.slot, Member::new(1, Arc::default()));
        let child = || {
            assert!(ring.occupy(claim) && first.send(&ring, claim.slot));
            thread::sleep(pause);
            let seen = now();
            image.read(seen);
            assert!(last.iter().all(|record| record.send(&ring, claim.slot)));
            seen
        };
        let seen = thread::scope(|scope| scope.spawn(child).join()).unwrap();
        assert!(image.read(now()).pop().unwrap().record.is_none());
        (seen, image.remove(claim.slot).unwrap().1)
    }

    #[test]
    fn a_process_that_is_killed_ends_between_two_reads() {
        let (seen, lifespan) = idle_child(&FREE, Duration::ZERO, &[]);
        assert!(lifespan.alive == seen && lifespan.may_last_until() > Some(seen));
    }

    #[test]
    fn a_process_that_says_so_ends_then() {
        let (seen, lifespan) = idle_child(&FREE, Duration::ZERO, &[Record::Exit]);
        assert!(lifespan.alive > seen && lifespan.may_last_until().is_none());
    }

    #[test]
    fn an_exit_that_the_process_has_long_outlived_was_not_its_own() {
        let (seen, lifespan) = idle_child(&Record::Exit, Duration::from_nanos(EXIT_LAG), &[]);
        assert!(lifespan.alive == seen && lifespan.may_last_until().is_some());
    }

    #[test]
    fn those_forked_after_one_that_died_in_mid_record_do_not_overlap() {
        follow_each_other(&[true, false, false, false]);
        follow_each_other(&[false, true, false, true, true, false]);
    }

    /// Runs one child for each flag, which says whether it dies in mid-record, and then reads once.
    fn follow_each_other(kills: &[bool]) {
        let (ring, mut image) = pair();
        for &is_killed in kills {
            let claim = fork(&ring);
            let child = || {
                assert!(ring.occupy(claim) && FREE.send(&ring, claim.slot));
                let death = iter::repeat_with(|| panic::resume_unwind(Box::new(())));
                is_killed && ring.push(claim.slot, true, 1, death)
            };
            let outcome = thread::scope(|scope| scope.spawn(child).join());
            assert_eq!(outcome.is_err(), is_killed);
        }
        let events = image.read(now());
        let words = events
            .iter()
            .map(|entry| match (&entry.record, entry.forked()) {
                (None, _) => ("end", entry.slot),
                (_, Some(child)) => ("fork", child),
                _ => ("free", entry.slot),
            });
        let lives =
            (1..=kills.len()).flat_map(|slot| ["fork", "free", "end"].map(|word| (word, slot)));
        assert_eq!(words.collect::<Vec<_>>(), lives.collect::<Vec<_>>());
    }
}
