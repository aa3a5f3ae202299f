//! Says why a stack has an address in no file, or ends early.
//!
//! Both a JIT and code with no unwind tables cause either. The walk guesses at the caller of such code
//! by its frame pointer, and if it keeps none, any word can pass for a return address.

use jemalloc_prof_ledger::process::Process;

use super::symbols::Symbols;
use super::tree::Tree;

/// What has been said of one process.
#[derive(Default)]
pub struct Told {
    of_generated_code: bool,
    of_tables: bool,
    /// How many of its addresses have been looked up in `/proc`.
    looks: u8,
}

/// Reading a process's mappings is slow, and holds up its `mmap`s.
const MOST_LOOKS: u8 = 8;

impl Tree {
    /// `frames` is a stack of the process in a slot, in the common address space.
    pub(super) fn explain_stack(&mut self, at: usize, slot: usize, frames: &[u64]) -> Option<()> {
        let image = &mut self.images[at];
        let pid = image.pid(slot);
        let member = image.members.get_mut(&slot)?;
        let told = &mut member.told;
        if told.of_generated_code || told.looks == MOST_LOOKS {
            return None;
        }
        let is_odd = |&it: &u64| Symbols::as_outside(it).is_some() || self.names.is_stop(it);
        let odd = frames.iter().position(is_odd)?;
        if let Some(address) = Symbols::as_outside(frames[odd]) {
            member.perf_map.is_missed.then_some(())?;
            told.looks += 1;
            // Only code leads on to more frames in files.
            let leads_on = (frames[odd..].iter()).any(|&it| self.symbols.file_at(it).is_some());
            let is_code = || {
                let mut lines = Process::of(pid).mappings().into_iter();
                lines.any(|line| line.is_executable && line.range.contains(&address))
            };
            if leads_on || is_code() {
                told.of_generated_code = true;
                let note = format!(
                    "{} has run generated code that has no names; have it write \
                     /tmp/perf-PID.map, as node does with --perf-basic-prof",
                    member.identity.name
                );
                self.note(note);
                return Some(());
            }
        }
        (!told.of_tables).then_some(())?;
        let file = self.symbols.file_at(frames[odd.checked_sub(1)?])?;
        // The loader's entry point has no tables, and no caller either.
        (!(file.starts_with("ld") && file.contains(".so"))).then_some(())?;
        told.of_tables = true;
        // A goroutine's stack ends with no caller, and Go has no such flag.
        (!Process::of(pid).program().is_some_and(|it| it.is_go())).then_some(())?;
        self.note(format!(
            "some stacks end early in {file}, as they do in code that has no unwind tables; build it \
             with -fasynchronous-unwind-tables"
        ));
        Some(())
    }
}
