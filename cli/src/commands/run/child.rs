//! Runs the command as if `jeheap` were not in between.

use std::collections::BTreeMap;
use std::ffi::{OsString, c_char, c_int};
use std::mem::MaybeUninit;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, io, ptr};

use super::ending::Ending;
use super::inheritance::{Invocation, let_go};
use super::witness::{ARGUMENTS, Witness};
use crate::failure::{Failure, Result};

/// The signals that stop `jeheap` along with the command, as the shell expects of a job.
const JOB_CONTROL: [c_int; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];

/// Whether SIGPIPE was ignored before Rust's runtime began to ignore it.
static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// glibc calls this function with the arguments of `main`.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn(c_int, *mut *mut c_char) = {
    extern "C" fn note(_: c_int, arguments: *mut *mut c_char) {
        let mut action = MaybeUninit::<libc::sigaction>::zeroed();
        // SAFETY: the call only fills the structure, which zeros are valid for.
        let handler = unsafe {
            libc::sigaction(libc::SIGPIPE, ptr::null(), action.as_mut_ptr());
            action.assume_init().sa_sigaction
        };
        PIPE_WAS_IGNORED.store(handler == libc::SIG_IGN, Ordering::Relaxed);
        ARGUMENTS.store(arguments, Ordering::Relaxed);
    }
    note
};

/// Signals that wait to be passed on, and how things were before, which the command inherits.
#[derive(Clone, Copy)]
pub struct Signals {
    blocked: libc::sigset_t,
    mask: libc::sigset_t,
    on_child: libc::sighandler_t,
}

impl Signals {
    /// From here on no signal is lost, also where `jeheap` is PID 1 and has no default actions.
    pub fn block() -> Self {
        // SAFETY: zeros are a valid set, and the calls only change this process's signal state.
        unsafe {
            let (mut blocked, mut mask) = (std::mem::zeroed(), std::mem::zeroed());
            libc::sigfillset(&mut blocked);
            for signal in JOB_CONTROL {
                libc::sigdelset(&mut blocked, signal);
            }
            libc::sigprocmask(libc::SIG_BLOCK, &blocked, &mut mask);
            // If it were ignored, the kernel would throw the exit code away.
            let on_child = libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            Self {
                blocked,
                mask,
                on_child,
            }
        }
    }

    /// Makes only system calls, as a child must before `exec`.
    fn restore(&self) {
        // SAFETY: it sets only dispositions that are no functions, and a mask that was read.
        unsafe {
            libc::signal(libc::SIGCHLD, self.on_child);
            libc::sigprocmask(libc::SIG_SETMASK, &self.mask, ptr::null_mut());
        }
    }

    /// Also undoes what Rust's runtime has done.
    fn restore_for_exec(&self) {
        let was_ignored = PIPE_WAS_IGNORED.load(Ordering::Relaxed);
        // SAFETY: neither disposition is a function.
        unsafe {
            libc::signal(
                libc::SIGPIPE,
                if was_ignored {
                    libc::SIG_IGN
                } else {
                    libc::SIG_DFL
                },
            )
        };
        self.restore();
    }
}

/// The agent's library for the command.
pub struct Preload<'a> {
    pub library: &'a Path,
    /// Another, for the programs that the command runs.
    pub next: Option<PathBuf>,
}

/// This process's variables, but for those that the collector acts on. A program that read them too
/// would serve and write in its way.
fn environment() -> BTreeMap<OsString, OsString> {
    let ours = ["SERVE", "TOKEN", "OUTPUT", "WATCH", "PUSH", "NEXT"];
    let ours = ours.map(|name| OsString::from(format!("JEMALLOC_PROF_{name}")));
    env::vars_os()
        .filter(|(name, _)| !ours.contains(name))
        .collect()
}

fn cannot_run(program: &Path, error: io::Error) -> Failure {
    Failure::WithCode(format!("cannot run {}: {error}", program.display()), 126)
}

/// Runs the command in this process's place, without the agent. It returns only if that fails.
pub fn become_it(program: &Path, arguments: &[OsString], signals: Signals) -> Failure {
    signals.restore_for_exec();
    let invocation = Invocation::new(program, arguments, environment());
    cannot_run(
        program,
        invocation.map_or_else(|error| error, |mut it| it.exec()),
    )
}

/// Returns when the command has ended.
pub fn run(
    program: &Path,
    arguments: &[OsString],
    Preload { library, next }: Preload<'_>,
    ticket: &str,
    signals: Signals,
    mut witness: Witness,
) -> Result<Ending> {
    let mut preload = library.as_os_str().to_owned();
    if let Some(others) = env::var_os("LD_PRELOAD").filter(|others| !others.is_empty()) {
        preload.extend([":".as_ref(), &*others]);
    }
    let mut variables = environment();
    let mut set = |name: &str, value: OsString| variables.insert(name.into(), value);
    set("LD_PRELOAD", preload);
    set("JEMALLOC_PROF_TREE", ticket.into());
    next.map(|next| set("JEMALLOC_PROF_NEXT", next.into()));
    // AddressSanitizer would refuse to start after any preloaded library. The agent asks the same
    // of it, but a program's own defaults come before those.
    let mut options = OsString::from("verify_asan_link_order=0");
    options.extend(
        env::var_os("ASAN_OPTIONS")
            .iter()
            .flat_map(|given| [":".as_ref(), &**given]),
    );
    set("ASAN_OPTIONS", options);
    let invocation = Invocation::new(program, arguments, variables);
    let mut invocation = invocation.map_err(|error| cannot_run(program, error))?;
    let mut command = Command::new(program);
    // SAFETY: the closure makes only system calls.
    unsafe {
        command.pre_exec(move || {
            // SIGKILL is the one signal that cannot be passed on by hand.
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            signals.restore_for_exec();
            Err(invocation.exec())
        })
    };
    // What the group has been sent so far cannot have reached the command, so it is passed on.
    (1..libc::SIGRTMIN()).for_each(|signal| _ = witness.also_got(signal));
    let child = command
        .spawn()
        .map_err(|error| cannot_run(program, error))?;
    let_go();
    let ending = wait(child.id() as libc::pid_t, &signals, witness);
    signals.restore();
    Ok(ending)
}

/// Passes signals on until the command ends. As PID 1, it also reaps the orphans.
fn wait(child: libc::pid_t, signals: &Signals, mut witness: Witness) -> Ending {
    loop {
        let (mut facts, mut status) = (MaybeUninit::<libc::siginfo_t>::zeroed(), 0);
        // SAFETY: the calls fill what they are given, for which zeros are valid, and signal only our
        // own child, which has not been reaped.
        unsafe {
            let signal = libc::sigwaitinfo(&signals.blocked, facts.as_mut_ptr());
            let is_for_child = signal > 0 && signal != libc::SIGCHLD;
            let has_it =
                is_for_child && witness.also_got(signal) && libc::getpgid(child) == libc::getpgrp();
            if is_for_child && !has_it && facts.assume_init().si_pid() != child {
                libc::kill(child, signal);
            }
            let mut usage = std::mem::zeroed();
            while let ended @ 1.. = libc::wait4(-1, &mut status, libc::WNOHANG, &mut usage) {
                if ended == child {
                    return Ending::new(status, &usage);
                }
            }
        }
    }
}
