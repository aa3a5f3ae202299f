//! One program from its `exec` on, with the children that it forks. They share a ring.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, SystemTime};

use super::census::Process;
use super::ledger::{Identity, ProcessId};
use super::perf_map::{PerfMap, Place};
use super::procfs::Stat;
use super::symbols::Loaded;
use crate::channel::record::{Record, now};
use crate::channel::ring::{Life, Ring, SLOTS};

/// A child that has not run after this long never will: its `fork` failed, or it was killed.
const BIRTH_WAIT: Duration = Duration::from_secs(5);

/// How long events are held back for a process that is in the middle of writing one.
const WRITER_WAIT: Duration = Duration::from_millis(500);

/// One process.
pub struct Member {
    pub id: ProcessId,
    pub identity: Arc<Identity>,
    pub since: Instant,
    pub libraries: HashMap<u64, Loaded>,
    /// For each address of a name in the process, that in the common address space.
    pub names: HashMap<u64, u64>,
    pub perf_map: PerfMap,
}

pub enum Event {
    Record(Record<'static>),
    End,
}

/// An event with its time, and the slot of its process.
type Timed = (u64, usize, Event);

pub struct Image {
    pub ring: Ring,
    /// The first process's pid, as the collector sees it.
    first_pid: u32,
    /// That process's name, until its first module makes it a member.
    pub name: Option<String>,
    /// Those that the program started with. The executable is first.
    pub modules: Vec<Loaded>,
    /// By slot.
    pub members: HashMap<usize, Member>,
    /// Events that have been read, and are for the next time. Their times never fall.
    pending: Vec<Timed>,
    /// The slots whose ends are among those.
    ending: BTreeSet<usize>,
    /// The time of the latest record.
    time: u64,
    /// When the ring could last be read to its end.
    was_whole: Instant,
    /// When the program started.
    pub started: SystemTime,
    /// Where its jemalloc's tables begin.
    pub root: u64,
    /// The first process's memory.
    memory: Option<Arc<File>>,
}

fn forked(event: &Event) -> Option<usize> {
    match *event {
        Event::Record(Record::Fork { slot }) if (1..SLOTS as u64).contains(&slot) => {
            Some(slot as usize)
        }
        _ => None,
    }
}

impl Image {
    pub fn new(ring: Ring, first_pid: u32, memory: Option<File>) -> Self {
        Self {
            ring,
            first_pid,
            name: Some(String::new()),
            modules: Vec::new(),
            members: HashMap::new(),
            pending: Vec::new(),
            ending: BTreeSet::new(),
            time: 0,
            was_whole: Instant::now(),
            started: SystemTime::now(),
            root: 0,
            memory: memory.map(Arc::new),
        }
    }

    /// Those of its processes.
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

    /// The same, if the process exists and that is its pid in the collector's namespace.
    pub fn local_pid(&self, slot: usize) -> Option<u32> {
        let is_ours = |&pid: &u32| {
            self.ring.pid(0) == self.first_pid
                && Stat::of(pid).is_some_and(|stat| !stat.is_older_than_the_collector())
        };
        Some(self.pid(slot)).filter(|pid| slot == 0 || is_ours(pid))
    }

    /// Those of its processes that can be surveyed.
    pub fn processes(&self) -> impl Iterator<Item = Process> {
        self.members.iter().filter_map(|(&slot, member)| {
            Some(Process {
                id: member.id,
                identity: member.identity.clone(),
                pid: self.local_pid(slot).filter(|&pid| pid != 0)?,
                root: self.root,
                memory: self.memory.clone().filter(|_| slot == 0),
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
            Life::Unborn => {
                (self.members.get(&slot)).is_some_and(|member| member.since.elapsed() > BIRTH_WAIT)
            }
            Life::Alive => false,
            // After `pthread_exit` in its first thread, a process lives on in its others.
            Life::Ended => !(self.local_pid(slot).and_then(Stat::of))
                .is_some_and(|stat| stat.is_exiting && stat.threads > 1),
        }
    }

    pub fn is_stuck(&self) -> bool {
        self.was_whole.elapsed() > Duration::from_secs(5)
    }

    /// Moves the ring's records to `pending`, and returns whether that was all of them.
    fn drain(&mut self, ended: &BTreeSet<usize>, lost: &mut u64) -> bool {
        self.ring.drain(
            |slot| ended.contains(&slot),
            |slot, words| match Record::decode(words) {
                Some((written, record)) => {
                    // A process can have a clock of its own, which may be ahead.
                    self.time = if written > self.time {
                        written.min(now())
                    } else {
                        self.time
                    };
                    self.pending.push((self.time, slot, Event::Record(record)));
                }
                None => *lost += 1,
            },
        )
    }

    /// Drains the ring, and finds the slots of the processes that have ended. Returns them, and
    /// whether the ring was read to its end. Whoever else was forked by `cutoff` was alive then.
    ///
    /// That takes three steps: read who has been forked, ask who has ended, and read all that those
    /// wrote. They repeat if the last finds more forks, as behind a record whose writer has died.
    fn catch_up(&mut self, cutoff: u64, lost: &mut u64) -> (BTreeSet<usize>, bool) {
        let (mut asked, mut ended) = (self.ending.clone(), BTreeSet::new());
        self.drain(&ended, lost);
        loop {
            let children = self.pending.iter().filter_map(|timed| forked(&timed.2));
            let open = self.slots().chain(children);
            ended.extend(open.filter(|&slot| asked.insert(slot) && self.has_ended(slot)));
            let is_whole = self.drain(&ended, lost);
            let due = self.pending.iter().take_while(|timed| timed.0 <= cutoff);
            if (due.filter_map(|timed| forked(&timed.2))).all(|slot| asked.contains(&slot)) {
                return (ended, is_whole);
            }
        }
    }

    /// Its new events up to the time `cutoff`, which is past.
    ///
    /// The time of a process's end is not known, and is taken to be that of its last record. So
    /// short processes that follow each other do not seem to overlap.
    pub fn read(&mut self, cutoff: u64, lost: &mut [u64; 2]) -> Vec<Timed> {
        let (ended, is_whole) = self.catch_up(cutoff, &mut lost[0]);
        if is_whole {
            self.was_whole = Instant::now();
            self.add_ends(ended);
        } else if !ended.is_empty() && self.was_whole.elapsed() < WRITER_WAIT {
            // Their ends cannot be placed yet, and without those they would all seem to overlap.
            return Vec::new();
        }
        (lost.iter_mut().zip(self.ring.take_lost()))
            .for_each(|(sum, more)| *sum = sum.saturating_add(more));
        for (&slot, member) in &self.members {
            member.identity.pid.store(self.pid(slot), Ordering::Relaxed);
        }
        let due = self.pending.partition_point(|timed| timed.0 <= cutoff);
        self.pending.drain(..due).collect()
    }

    fn add_ends(&mut self, mut ended: BTreeSet<usize>) {
        if ended.is_empty() {
            return;
        }
        self.ending.extend(&ended);
        for (time, slot, event) in std::mem::take(&mut self.pending).into_iter().rev() {
            let ends = [slot]
                .into_iter()
                .chain(forked(&event))
                .filter(|slot| ended.remove(slot));
            self.pending
                .extend(ends.map(|slot| (time, slot, Event::End)));
            self.pending.push((time, slot, event));
        }
        let before_all = self.pending.last().map_or(self.time, |first| first.0);
        (self.pending).extend(ended.into_iter().map(|slot| (before_all, slot, Event::End)));
        self.pending.reverse();
    }

    /// Forgets a process that has ended.
    pub fn remove(&mut self, slot: usize) -> Option<Member> {
        self.ending.remove(&slot);
        if slot == 0 {
            self.name = None;
        } else {
            self.ring.release_slot(slot);
        }
        self.members.remove(&slot)
    }
}

#[cfg(test)]
mod tests {
    use std::{iter, panic, thread};

    use super::*;

    #[test]
    fn those_forked_after_one_that_died_in_mid_record_do_not_overlap() {
        follow_each_other(&[true, false, false, false]);
        follow_each_other(&[false, true, false, true, true, false]);
    }

    /// Runs one child for each flag, which says whether it dies in mid-record, and then reads once.
    fn follow_each_other(kills: &[bool]) {
        let (ring, file) = Ring::create().unwrap();
        let mut image = Image::new(Ring::map(&file).unwrap(), 1, None);
        let parent = ring.claim_slot().unwrap().slot;
        for &is_killed in kills {
            let claim = ring.claim_slot().unwrap();
            let slot = claim.slot as u64;
            assert!(Record::Fork { slot }.send(&ring, parent));
            // The kernel marks a thread's end as it does a process's.
            let child = || {
                assert!(ring.occupy(claim) && Record::Free { id: 0 }.send(&ring, claim.slot));
                let death = iter::repeat_with(|| panic::resume_unwind(Box::new(())));
                is_killed && ring.push(claim.slot, true, 1, death)
            };
            let outcome = thread::scope(|scope| scope.spawn(child).join());
            assert_eq!(outcome.is_err(), is_killed);
        }
        let events = image.read(now(), &mut [0; 2]);
        let words = events.iter().map(|(_, slot, event)| match event {
            Event::End => ("end", *slot),
            event => forked(event).map_or(("free", *slot), |child| ("fork", child)),
        });
        let lives =
            (1..=kills.len()).flat_map(|slot| ["fork", "free", "end"].map(|word| (word, slot)));
        assert_eq!(words.collect::<Vec<_>>(), lives.collect::<Vec<_>>());
    }
}
