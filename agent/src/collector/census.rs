//! Surveys the tree's processes from outside, for `why` and the fragmentation view.

use std::fs::File;
use std::sync::Arc;

use hashbrown::HashMap;
use jemalloc_prof::internal::jemalloc::{Allocator, CONF_VARIABLE};
use jemalloc_prof::jemalloc_profile::internal::why::Member;
use jemalloc_prof_ledger::Result;
use jemalloc_prof_ledger::event::{Identity, ProcessId};
use jemalloc_prof_ledger::process::Process;
use jemalloc_prof_ledger::survey::{Effort, Samples, Survey};

/// A process of the tree that `/proc` shows.
pub struct Target {
    pub id: ProcessId,
    pub identity: Arc<Identity>,
    pub pid: u32,
    /// Where its jemalloc's tables begin, or 0 if it runs on its own allocator.
    pub root: u64,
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
    /// Returns its RSS.
    fn add_to(&self, survey: &mut Survey, samples: Samples) -> Result<u64> {
        let process = Process::of(self.pid);
        let memory = process.memory(self.memory.clone());
        if self.root == 0 {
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

/// One survey of them all. A survey takes long, so the tree must not be locked meanwhile.
pub fn survey(
    targets: &[Target],
    mut samples: HashMap<ProcessId, Samples>,
    effort: Effort,
) -> Result<Survey> {
    let mut survey = Survey::new(effort, CONF_VARIABLE);
    let mut members = Vec::new();
    for target in targets {
        let samples = samples.remove(&target.id);
        let rss = target.add_to(&mut survey, samples.unwrap_or(Samples::new(effort, 1)))?;
        let pid = target.identity.pid().unwrap_or(0);
        let name = target.identity.name.clone();
        members.push(Member { pid, name, rss });
    }
    if !samples.is_empty() {
        let note =
            "processes in another pid namespace are left out, since /proc does not show them";
        survey.notes.push(note.to_owned());
    }
    members.sort_by_key(|member| std::cmp::Reverse(member.rss));
    survey.accounts.members = members;
    Ok(survey)
}
