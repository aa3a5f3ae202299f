//! Says why a process of the tree is not seen.

use jemalloc_prof_ledger::process::{Process, Program};

use crate::channel::TICKET_VARIABLE;

/// The names of both libraries begin so, also where `jeheap` has unpacked them.
const AGENTS: [&str; 2] = ["libjeheap", "libjemalloc_prof"];

/// Loading a program takes fewer clock ticks of processor time than this.
const LOADING_TICKS: u64 = 5;

/// Whether a process has been loaded with no agent. The loader maps that before the C library.
pub fn is_bare(process: &Process) -> bool {
    process.has_mapping("/libc") == Some(true) && lacks_agent(process)
}

/// Whether a process may have yet to reach its program, as when it waits for a busy core.
pub fn may_be_loading(process: &Process) -> bool {
    (process.stat()).is_some_and(|it| (it.is_running || it.is_stopped) && it.ticks < LOADING_TICKS)
}

fn lacks_agent(process: &Process) -> bool {
    (AGENTS.iter()).all(|agent| process.has_mapping(agent) == Some(false))
}

/// A note for a process that has not joined, if the cause is plain to see from outside.
pub fn certain_cause(pid: u32) -> Option<String> {
    let process = Process::of(pid);
    let name = process.short_name()?;
    if !lacks_agent(&process) {
        return None;
    }
    let (obstacle, environment) = (process.program()?.obstacle(), process.environment()?);
    let value = |variable: &str| {
        let start = format!("{variable}=");
        let found = (environment.iter()).find_map(|entry| entry.strip_prefix(start.as_bytes()));
        found.map(String::from_utf8_lossy)
    };
    let is_preloaded =
        value("LD_PRELOAD").is_some_and(|it| AGENTS.iter().any(|&agent| it.contains(agent)));
    let cause = match obstacle {
        Some(obstacle) => obstacle.to_string(),
        // The kernel shows no environment while it starts a program, and after one has ended.
        None if is_preloaded || environment.is_empty() => return None,
        None if value(TICKET_VARIABLE).is_some() => {
            "whatever started it has taken the agent out of LD_PRELOAD; have that add to the \
             variable, as in LD_PRELOAD=LIBRARY:$LD_PRELOAD"
                .to_owned()
        }
        None => format!(
            "whatever started it has cleared its environment; have that pass on LD_PRELOAD and \
             {TICKET_VARIABLE}"
        ),
    };
    Some(format!("{name} is not seen: {cause}"))
}

/// The same where the cause is not. `parent` is the last program of the tree's that led to it.
pub fn likely_causes(parent: &str) -> String {
    format!(
        "a program that {parent} ran is not seen: it is static or setuid, its environment was \
         cleared, or it has a new seccomp filter, file size limit, or network or user namespace"
    )
}

/// For a process that is gone without a word, and that was never found running another program.
pub fn vanished(name: &str) -> String {
    format!(
        "a process of {name} left with no word: it was killed, exited by a raw system call, or ran \
         a short program that did not join"
    )
}

/// For any other program, in a tree that began with `jeheap attach`.
pub fn not_attached(parent: &str) -> String {
    format!("a program that {parent} ran is not seen: only its forks are; attach to that one too")
}

/// What the profile of a member lacks, as a sentence that follows its name.
pub fn missed_in(program: &Program) -> Option<&'static str> {
    program.has_our_jemalloc().then_some(
        "has the crate jemalloc-prof, whose heap the agent does not see; have it call \
         jemalloc_prof::from_env(), and run it with JEMALLOC_PROF_OUTPUT or JEMALLOC_PROF_SERVE \
         and no agent",
    )
}
