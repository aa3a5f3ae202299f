//! Makes a profile of a process that nobody prepared, by reading what `/proc` shows of it.

use std::io::{self, ErrorKind};
use std::time::SystemTime;

use jemalloc_prof_ledger::process::cgroup::Cgroup;
use jemalloc_prof_ledger::process::{Process, Program, Stat};
use jemalloc_prof_ledger::survey::{Effort, Samples, Survey};
use jemalloc_profile::internal::query::Query;
use jemalloc_profile::internal::views::WHY;
use jemalloc_profile::internal::why::{Native, set_accounts};
use jemalloc_profile::{Builder, Gap, GapKind, Info};

use super::fetch::Fetched;
use super::flags::no_preflight;

/// What a node's `why` route would answer, without samples.
pub fn read(pid: u32) -> Fetched {
    let process = find(pid)?;
    let (before, program) = (process.stat(), process.program());
    let mut survey = Survey::within(&Cgroup::of_process(&process), Effort::Full, "");
    let (memory, samples) = (process.memory(None), Samples::new(Effort::Full, 1));
    // The open file goes with the address space, so it also tells of an `exec`.
    let witness = memory.as_ref().ok().map(|memory| memory.witness());
    let forbidden = |error: &io::Error| forbidden(&process, error);
    let added = survey.add_native(&process, memory, forbidden, samples);
    let started = |stat: Option<Stat>| stat.filter(|it| !it.is_exiting).map(|it| it.started);
    if started(before).is_none_or(|before| Some(before) != started(process.stat())) {
        return Err("the process exited while it was read".into());
    } else if witness.is_some_and(|witness| witness.has_ended()) {
        return Err("the process began another program while it was read; try again".into());
    }
    added.map_err(|error| error.to_string())?;

    let native = survey.accounts.native.get_or_insert_default();
    native.unsampled_pid = Some(pid);
    if let Some(program) = program {
        add_linked(native, &program);
    }
    let mut info = Info::default();
    (info.time, info.notes) = (Some(SystemTime::now()), survey.notes);
    (info.totals).extend(survey.accounts.rss.map(|rss| ("rss".to_owned(), rss)));
    let note = "the process was only read, so owners and growth are unknown";
    // The parts of RSS, which are all that is asked of it, are whole.
    info.add_gap(Gap::new(GapKind::Unsampled, note).slight());
    let mut profile = Builder::new(info).finish();
    set_accounts(&mut profile, survey.accounts);
    let rendered = Query::new(&WHY).render(profile, no_preflight);
    rendered.map_err(|error| error.to_string())
}

/// The process, or why there is nothing to read under that id.
fn find(pid: u32) -> Result<Process, String> {
    let process = Process::of(pid);
    let Some(stat) = process.stat() else {
        return Err(
            "no such process in /proc; give the id that `ps` shows where jeheap runs".into(),
        );
    };
    if let Some(leader) = process.leader().filter(|&leader| leader != pid) {
        return Err(format!(
            "that is a thread's id; its process is pid:{leader}"
        ));
    } else if stat.is_kernel {
        return Err("that is a kernel thread, which has no memory of its own".into());
    } else if !stat.is_exiting {
        return Ok(process);
    }
    // After its first thread has ended, `/proc` shows a process's memory only under the others.
    let mut threads = process.threads().map(Process::of);
    (threads.find(Process::is_alive))
        .ok_or_else(|| "the process has exited, and is a zombie with no memory left".into())
}

/// Adds what is linked into the program itself, and so has no mapping to be known by.
fn add_linked(native: &mut Native, program: &Program) {
    if program.has_our_jemalloc() {
        (native.has_profiler, native.allocator) = (true, "jemalloc".into());
    }
    if program.is_go() {
        native.runtime = "Go".into();
    }
}

/// Why the process's memory cannot be opened, with the fix.
fn forbidden(process: &Process, error: &io::Error) -> String {
    if error.kind() != ErrorKind::PermissionDenied {
        return format!("its memory cannot be opened ({error})");
    }
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
    let scope = scope.ok().and_then(|text| text.trim().parse::<u8>().ok());
    let own = Process::own().user();
    match (scope, process.user()) {
        (Some(3), _) => {
            "kernel.yama.ptrace_scope is 3, which forbids reading any process until a reboot".into()
        }
        _ if own == Some(0) => "this root may not read other processes; give it CAP_SYS_PTRACE, \
            as `docker run --cap-add SYS_PTRACE` and `kubectl debug --profile general` do"
            .into(),
        (_, Some(user)) if Some(user) != own => format!(
            "it belongs to user {user}, or has made itself undumpable; run jeheap with sudo"
        ),
        (Some(scope @ 1..), _) => {
            format!("kernel.yama.ptrace_scope is {scope}; run jeheap with sudo, or set that to 0")
        }
        _ => "it has other groups or capabilities than jeheap, or a security module forbids \
            reading it; run jeheap with sudo"
            .into(),
    }
}
