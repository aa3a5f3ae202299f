//! Surveys the tree's processes from outside, for `why` and the fragmentation view.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use jemalloc_prof::Result;
use jemalloc_prof::internal::why::{Allocator, Effort, Samples, Subject, Survey};
use jemalloc_prof::jemalloc_profile::internal::why::Member;

use super::ledger::{Identity, ProcessId};

/// Another process's memory is read in blocks of this size, and this many of them are kept.
const BLOCK: u64 = 4096;
const BLOCKS: usize = 1024;

/// A process of the tree that `/proc` shows.
pub struct Process {
    pub id: ProcessId,
    pub identity: Arc<Identity>,
    pub pid: u32,
    /// Where its jemalloc's tables begin.
    pub root: u64,
    /// Its memory, if it has handed that over itself.
    pub memory: Option<Arc<File>>,
}

/// A process's memory, for many small reads.
struct Memory {
    file: Arc<File>,
    blocks: Vec<Option<(u64, Vec<u8>)>>,
}

impl Memory {
    fn block(&mut self, number: u64) -> Option<&[u8]> {
        let place = &mut self.blocks[number as usize % BLOCKS];
        if place.as_ref().is_none_or(|known| known.0 != number) {
            let mut bytes = place
                .take()
                .map_or_else(|| vec![0; BLOCK as usize], |it| it.1);
            self.file.read_exact_at(&mut bytes, number * BLOCK).ok()?;
            *place = Some((number, bytes));
        }
        place.as_ref().map(|block| &block.1[..])
    }

    fn copy(&mut self, mut address: u64, mut to: &mut [u8]) -> Option<()> {
        while !to.is_empty() {
            let from = &self.block(address / BLOCK)?[(address % BLOCK) as usize..];
            let len = from.len().min(to.len());
            to.split_off_mut(..len)?.copy_from_slice(&from[..len]);
            address = address.checked_add(len as u64)?;
        }
        Some(())
    }
}

impl Process {
    fn add_to(&self, survey: &mut Survey, samples: Samples) -> Result<u64> {
        let directory = PathBuf::from(format!("/proc/{}", self.pid));
        let open = || File::open(directory.join("mem")).map(Arc::new);
        // A process that has since changed its user, or forbidden tracing, is left alone.
        let permitted = File::open(directory.join("pagemap"));
        let file = permitted.and_then(|_| self.memory.clone().map_or_else(open, Ok));
        let mut copy;
        let allocator = match file {
            Ok(file) => {
                let blocks = vec![None; BLOCKS];
                let mut memory = Memory { file, blocks };
                copy = move |address, to: &mut [u8]| memory.copy(address, to).is_some();
                Ok(Allocator::of_other(self.root, &mut copy)?)
            }
            Err(error) => Err(format!(
                "the collector may not read it ({error}); give it CAP_SYS_PTRACE, \
                 or set kernel.yama.ptrace_scope to 0"
            )),
        };
        let subject = Subject {
            directory: &directory,
            allocator,
            totals: &Vec::new,
        };
        survey.add(subject, samples)
    }
}

/// One survey of them all. It takes long, so the tree must not be locked meanwhile.
pub fn survey(
    processes: &[Process],
    mut samples: HashMap<ProcessId, Samples>,
    effort: Effort,
) -> Result<Survey> {
    let mut survey = Survey::new(effort);
    let mut members = Vec::new();
    for process in processes {
        let samples = samples.remove(&process.id);
        let rss = process.add_to(&mut survey, samples.unwrap_or_else(|| effort.samples(1)))?;
        let pid = process.identity.pid.load(Ordering::Relaxed);
        let name = process.identity.name.clone();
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
