//! Surveys the tree's processes from outside, for `why` and the fragmentation view.

use std::fs::File;
use std::sync::Arc;

use hashbrown::HashMap;
use jemalloc_prof::internal::jemalloc::{Allocator, CONF_VARIABLE};
use jemalloc_prof::jemalloc_profile::internal::why::Member;
use jemalloc_prof_ledger::Result;
use jemalloc_prof_ledger::event::{Identity, ProcessId};
use jemalloc_prof_ledger::process::{Footprint, Process, Tally};
use jemalloc_prof_ledger::survey::{Census, Effort, Lineage, Samples, Survey};

use super::tree::Tree;

/// A process's notes are left out if it adds under one part in this many to the tree's RSS.
const NOTABLE_PART: u64 = 20;

/// A process of the tree that `/proc` shows.
pub struct Target {
    pub id: ProcessId,
    pub identity: Arc<Identity>,
    pub pid: u32,
    /// Where our jemalloc's tables begin, or 0 if that does not run.
    pub root: u64,
    /// Whether it only keeps the records of the program's own allocator.
    pub is_guest: bool,
    /// Its memory, if it has handed that over itself.
    pub memory: Option<Arc<File>>,
}

fn forbidden(error: &std::io::Error) -> String {
    if error.kind() != std::io::ErrorKind::PermissionDenied {
        return format!("/proc does not show its pages ({error})");
    }
    format!(
        "the collector may not read it ({error}); give it CAP_SYS_PTRACE, \
         or set kernel.yama.ptrace_scope to 0"
    )
}

impl Target {
    /// Returns the RSS that it adds.
    fn add_to(&self, survey: &mut Survey, samples: Samples) -> Result<u64> {
        let process = Process::of(self.pid);
        let mut memory = process.memory(self.memory.clone());
        survey.memory = self.memory.clone();
        if let (true, Ok(memory)) = (self.is_guest, &mut memory) {
            let mut copy = |address, to: &mut [u8]| memory.copy(address, to).is_some();
            let arenas = Allocator::of_other(self.root, &mut copy)?.arenas()?;
            survey.guest = arenas.map(|it| it.tables).unwrap_or_default();
        }
        if self.is_guest || self.root == 0 {
            return survey.add_native(&process, memory, forbidden, samples);
        }
        match memory {
            Ok(mut memory) => {
                let mut copy = |address, to: &mut [u8]| memory.copy(address, to).is_some();
                let mut allocator = Allocator::of_other(self.root, &mut copy)?;
                survey.add(&process, Ok(&mut allocator), samples)
            }
            Err(error) => survey.add(&process, Err(forbidden(&error)), samples),
        }
    }
}

/// The processes that can be surveyed, each after its ancestors.
pub fn targets(tree: &Tree) -> Vec<(Target, Lineage)> {
    let mut targets = tree.targets();
    targets.sort_by_key(|target| target.id);
    let mut lineages = Vec::from_iter(targets.iter().map(|it| tree.book.copy_lineage(it.id)));
    Lineage::relate(&mut lineages);
    targets.into_iter().zip(lineages).collect()
}

/// What they take together, with each page counted once. The tree must not be locked meanwhile.
pub fn footprint(targets: &[(Target, Lineage)]) -> Option<Footprint> {
    if let [(only, _)] = targets {
        return Process::of(only.pid).footprint();
    }
    let (mut tally, mut readings) = (Tally::default(), Vec::new());
    // Forks share what they have in swap too, so each family counts for its largest.
    let mut swaps = HashMap::<_, u64>::new();
    for (target, lineage) in targets {
        let process = Process::of(target.pid);
        if let Some(whole) = process.footprint() {
            let swap = swaps.entry(lineage.kin.family).or_default();
            *swap = whole.swap.max(*swap);
            readings.push((tally.add(&process, lineage.kin, whole), whole, process));
        }
    }
    // What a process has let go of meanwhile may have been counted again, as the next one's alone.
    let lasting = (readings.into_iter())
        .map(|(added, whole, process)| added.less_fall(whole, process.footprint()));
    let swap = swaps.values().sum();
    (lasting.reduce(|a, b| a + b)).map(|sum| Footprint { swap, ..sum })
}

/// One survey of them all. A survey takes long, so the tree must not be locked meanwhile.
pub fn survey(
    targets: &[(Target, Lineage)],
    mut samples: HashMap<ProcessId, Samples>,
    effort: Effort,
) -> Result<Survey> {
    let mut survey = Survey::new(effort, CONF_VARIABLE);
    let (mut members, mut notes) = (Vec::new(), Vec::new());
    if targets.len() > 1 {
        survey.expect_several();
    }
    for (target, lineage) in targets {
        survey.turn_to(lineage);
        let samples = samples.remove(&target.id);
        let rss = target.add_to(&mut survey, samples.unwrap_or(Samples::new(effort, 1)))?;
        let pid = target.identity.pid().unwrap_or(0);
        let name = target.identity.name.clone();
        members.push(Member { pid, name, rss });
        notes.extend(survey.notes.drain(..).map(|note| (note, rss)));
    }
    let least = survey.accounts.rss.unwrap_or(0) / NOTABLE_PART;
    for (note, _) in &notes {
        let about = notes.iter().filter(|it| it.0 == *note);
        if !survey.notes.contains(note) && about.map(|it| it.1).sum::<u64>() >= least {
            survey.notes.push(note.clone());
        }
    }
    if !samples.is_empty() {
        let note =
            "processes in another pid namespace are left out, since /proc does not show them";
        survey.notes.push(note.to_owned());
    }
    members.sort_by_key(|member| std::cmp::Reverse(member.rss));
    survey.accounts.members = members;
    survey.accounts.collector = Footprint::own().map_or(0, |own| own.rss);
    Ok(survey)
}
