//! Follows the processes of a tree that have no slot, until they join or end, and tells of those
//! that never join.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use jemalloc_prof::jemalloc_profile::{Gap, GapKind};
use jemalloc_prof_ledger::process::Process;

use super::super::image::is_older_than_the_collector;
use super::super::unseen;
use super::gaps::Gaps;

/// A process that has run another program is expected to have joined again after this long.
const EXEC_WAIT: Duration = Duration::from_secs(1);
/// Its `exec` is over after this long.
const LOAD_WAIT: Duration = Duration::from_millis(100);
/// So many threads of a process are asked for their children.
const THREADS: usize = 1024;
/// So many descendants of an unseen process count towards its size.
const DESCENDANTS: usize = 256;

/// A process that may be running a program without the agent.
struct Absent {
    since: Instant,
    /// The last program of the tree's that it ran, or was started by.
    name: String,
    /// Whether it had a slot, and left that with no word of an exit.
    is_silent: bool,
    /// Whether it has been found running with no agent loaded.
    was_bare: bool,
    /// Why it is not seen, if that is plain from outside.
    cause: Option<String>,
    /// The most RSS that it has been found with, its descendants' included.
    rss: Option<u64>,
    /// What the gaps say of it, once they do.
    told: Option<String>,
}

/// By pid.
#[derive(Default)]
pub struct Departed {
    running: HashMap<u32, Absent>,
    /// Those that the last poll found gone. One may have joined just before it ended, which only
    /// the next poll can know.
    gone: HashMap<u32, Absent>,
}

/// The children of a process's threads, other than the collector and the one that started it.
pub fn children(pid: u32) -> impl Iterator<Item = u32> {
    let ours = [std::process::id(), std::os::unix::process::parent_id()];
    let process = Process::of(pid);
    let threads = process.threads().take(THREADS);
    let all = threads.flat_map(move |id| process.thread(id.into()).children());
    // An attached process may have children from before, which `jeheap attach` tells of.
    let is_new = |&child: &u32| {
        let stat = Process::of(child).stat();
        stat.is_some_and(|it| !it.is_exiting && !is_older_than_the_collector(&it))
    };
    all.filter(move |child| !ours.contains(child))
        .filter(is_new)
}

/// The sum of the resident sets of a process and its descendants.
fn family_rss(pid: u32) -> Option<u64> {
    let (mut family, mut at) = (vec![pid], 0);
    while at < family.len() && family.len() < DESCENDANTS {
        family.extend(children(family[at]));
        at += 1;
    }
    let footprints = family
        .iter()
        .filter_map(|&pid| Process::of(pid).footprint());
    footprints.map(|it| it.rss).reduce(|a, b| a + b)
}

impl Absent {
    fn new(name: &str, is_silent: bool) -> Self {
        Self {
            since: Instant::now(),
            name: name.to_owned(),
            is_silent,
            was_bare: false,
            cause: None,
            rss: None,
            told: None,
        }
    }

    fn examine(&mut self, pid: u32, is_attached: bool) {
        let waited = self.since.elapsed();
        if self.told.is_none() {
            // One that has ended meanwhile has no mappings either.
            let process = Process::of(pid);
            if self.cause.is_none() && !is_attached {
                self.cause = unseen::certain_cause(pid);
            }
            let is_bare = self.cause.is_some() || unseen::is_bare(&process);
            self.was_bare |= is_bare && process.is_alive();
            let is_certain = is_attached || self.cause.is_some();
            let is_loaded = || self.was_bare || !unseen::may_be_loading(&process);
            if waited > if is_certain { LOAD_WAIT } else { EXEC_WAIT } && is_loaded() {
                self.told = Some(self.note(is_attached));
            }
        }
        // Until its `exec`, a child has its parent's memory.
        if self.was_bare || self.told.is_some() {
            self.rss = self.rss.max(family_rss(pid));
        }
    }

    fn note(&self, is_attached: bool) -> String {
        match is_attached {
            true => unseen::not_attached(&self.name),
            false => (self.cause.clone()).unwrap_or_else(|| unseen::likely_causes(&self.name)),
        }
    }

    /// What to say of one that has ended, and has not joined.
    fn last_word(&self, is_attached: bool) -> Option<Gap> {
        if self.told.is_some() {
            None
        } else if self.was_bare {
            Some(unseen_gap(self.note(is_attached), self.rss))
        } else {
            let gap = || unseen_gap(unseen::vanished(&self.name), None).slight();
            self.is_silent.then(gap)
        }
    }
}

fn unseen_gap(note: String, rss: Option<u64>) -> Gap {
    let mut gap = Gap::new(GapKind::Unseen, note);
    gap.bytes = rss;
    gap
}

impl Departed {
    /// Follows a process that `parent` has started, unless it is followed already.
    pub fn expect(&mut self, pid: u32, parent: &str) {
        (self.running.entry(pid)).or_insert_with(|| Absent::new(parent, false));
    }

    /// Follows a process that has just left its slot. `is_there` says whether `/proc` still has it.
    pub fn add(&mut self, pid: u32, name: &str, is_silent: bool, is_there: bool) {
        self.forget(pid);
        if is_there {
            self.running.insert(pid, Absent::new(name, is_silent));
        } else if is_silent {
            self.gone.insert(pid, Absent::new(name, true));
        }
    }

    /// The process has said itself why it cannot join.
    pub fn excuse(&mut self, pid: u32, note: String, gaps: &mut Gaps) {
        gaps.add(unseen_gap(note.clone(), None));
        self.forget(pid);
        // gVisor gives a socket's own pid as its peer's.
        if pid != std::process::id() {
            let (told, absent) = (Some(note), Absent::new("", false));
            self.running.insert(pid, Absent { told, ..absent });
        }
    }

    /// The process has a slot.
    pub fn forget(&mut self, pid: u32) {
        self.running.remove(&pid);
        self.gone.remove(&pid);
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    /// Ends a poll that began at `polled`. With `examines`, it also takes a close look at each
    /// process. A new one always gets that, as it may not live to see another poll.
    pub fn follow(&mut self, polled: Instant, examines: bool, is_attached: bool, gaps: &mut Gaps) {
        for (_, it) in self.gone.extract_if(|_, it| it.since < polled) {
            (it.last_word(is_attached).into_iter()).for_each(|gap| gaps.add(gap));
        }
        for (pid, mut it) in (self.running).extract_if(|&pid, _| !Process::of(pid).is_alive()) {
            it.since = Instant::now();
            self.gone.insert(pid, it);
        }
        // Processes that are unseen for one reason share a gap, and add up while they overlap.
        let mut sums = HashMap::<&String, Option<u64>>::new();
        for (&pid, it) in &mut self.running {
            if examines || it.since >= polled {
                it.examine(pid, is_attached);
            }
            if let Some(note) = &it.told {
                let sum = sums.entry(note).or_default();
                *sum = sum.iter().chain(&it.rss).copied().reduce(|a, b| a + b);
            }
        }
        for (note, rss) in sums {
            gaps.add(unseen_gap(note.clone(), rss));
        }
    }
}
