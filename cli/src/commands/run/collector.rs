//! The agent's collector, seen from outside. `agent/src/collector/mod.rs` has the protocol.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ChildStdin, ChildStdout, Stdio};

use jemalloc_prof_files::Stamp;
use jemalloc_prof_ledger::process::Process;
#[cfg(target_arch = "x86_64")]
use jemalloc_profile::internal::why::Size;

use super::preflight::own_loader;
use crate::failure::{Failure, Result, usage};
use crate::terminal::warn;

/// A collector is given up after this many seconds of silence, or of being stopped.
const SILENT_SECONDS: u32 = 120;
const STOPPED_SECONDS: u32 = 3;

/// The collector's standard output. A read fails if it would wait too long.
struct Answers {
    pipe: ChildStdout,
    process: Process,
}

impl Read for Answers {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (fd, events, mut stopped) = (self.pipe.as_raw_fd(), libc::POLLIN, 0);
        // Rounds are counted, since the clock also runs while a whole container is frozen.
        for _ in 0..SILENT_SECONDS {
            // SAFETY: the call writes only to the one entry that it is given.
            match unsafe {
                libc::poll(
                    &mut libc::pollfd {
                        fd,
                        events,
                        revents: 0,
                    },
                    1,
                    1000,
                )
            } {
                0 if self.process.stat().is_some_and(|it| it.is_stopped) => stopped += 1,
                0 => stopped = 0,
                -1 => return Err(io::Error::last_os_error()),
                _ => return self.pipe.read(buffer),
            }
            if stopped == STOPPED_SECONDS {
                return Err(io::Error::other("is stopped; send it SIGCONT"));
            }
        }
        Err(io::Error::other(format!(
            "has not answered for {SILENT_SECONDS} s"
        )))
    }
}

/// How a collector's start went.
pub enum Started {
    Ready(Collector),
    /// A command that ran under the agent would be killed, for this reason.
    Unsafe(String),
}

pub struct Collector {
    /// Closing this asks for the report.
    input: Option<ChildStdin>,
    output: BufReader<Answers>,
    /// What lets the command's processes join.
    pub ticket: String,
}

/// What the collector has seen so far.
pub struct Report {
    /// How many processes still run.
    pub running: usize,
    /// Stands for what it has written to the output file, if anything.
    pub stamp: Option<Stamp>,
    pub pprof: Vec<u8>,
    /// The answer to `why`, as pprof. It is empty unless an attached process still runs.
    pub detailed: Vec<u8>,
}

/// A ticket's fields, by their places. `agent/src/channel/mod.rs` writes them.
#[derive(Clone, Copy)]
pub enum TicketField {
    CollectorPid = 3,
    Rate = 5,
}

impl TicketField {
    pub fn of(self, ticket: &str) -> Option<u64> {
        u64::from_str_radix(ticket.split('-').nth(self as usize)?, 16).ok()
    }
}

/// A flag that reaches the collector as a variable.
pub struct Setting {
    pub flag: &'static str,
    /// The variable's name after `JEMALLOC_PROF_`.
    pub name: &'static str,
    pub value: OsString,
}

fn failed(what: impl std::fmt::Display) -> Failure {
    Failure::Failed(format!("the agent's collector {what}"))
}

impl Collector {
    #[allow(clippy::zombie_processes, reason = "it may outlive this command")]
    pub fn start(library: &Path, settings: &[Setting]) -> Result<Started> {
        let variable = |name: &str| format!("JEMALLOC_PROF_{name}");
        let mut command = own_loader()?;
        command
            .arg(library)
            .env_remove("LD_PRELOAD")
            .env_remove(variable("ATTACH"))
            .env_remove(variable("ROOT"));
        command.env("MALLOC_CONF", "prof_active:false");
        command.envs(settings.iter().map(|it| (variable(it.name), &it.value)));
        let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = started.map_err(|error| failed(format_args!("cannot start: {error}")))?;
        let pipe = child.stdout.take().ok_or_else(|| failed("has no output"))?;
        let (input, process) = (child.stdin.take(), Process::of(child.id()));
        let (mut output, mut line) = (BufReader::new(Answers { pipe, process }), String::new());
        output.read_line(&mut line).map_err(failed)?;
        if let Some(message) = line.strip_prefix("unsafe ") {
            let _ = child.wait();
            return Ok(Started::Unsafe(message.trim_end().to_owned()));
        } else if line.is_empty()
            && child
                .wait()
                .is_ok_and(|it| it.signal() == Some(libc::SIGSYS))
        {
            let message =
                "a seccomp filter has killed the agent's collector; allow its system calls";
            return Ok(Started::Unsafe(message.to_owned()));
        }
        if let Some(message) = line.strip_prefix("error ") {
            let message = message
                .trim_end()
                .replace("set JEMALLOC_PROF_TOKEN", "give --token-file");
            let as_flag = |text: String, it: &Setting| text.replace(&variable(it.name), it.flag);
            return usage(settings.iter().fold(message, as_flag));
        }
        let mut words = line.split_whitespace().skip(1).map(str::to_owned);
        let Some(ticket) = words.next() else {
            return Err(failed(format_args!(
                "ended at once; if {} is on a noexec mount, set TMPDIR to another directory",
                library.display()
            )));
        };
        if let Some(address) = words.next() {
            warn(format_args!("serving on http://{address}/"));
        }
        Ok(Started::Ready(Self {
            input,
            output,
            ticket,
        }))
    }

    /// Hands over the ring of a process that has been attached to, by a path to it.
    #[cfg(target_arch = "x86_64")]
    pub fn attach(&mut self, ring: &str, before: Option<Size>) -> Result<()> {
        let numbers = before
            .iter()
            .flat_map(|it| [Some(it.anonymous), it.objects])
            .flatten();
        let request = numbers.fold(ring.to_owned(), |line, number| format!("{line} {number}"));
        // If the collector has gone, its missing answer says so.
        let _ = self
            .input
            .as_mut()
            .map(|input| writeln!(input, "{request}"));
        let mut line = String::new();
        self.output.read_line(&mut line).map_err(failed)?;
        match line.trim_end() {
            "attached" => Ok(()),
            line => Err(failed(format_args!(
                "cannot read the process: {}",
                line.strip_prefix("error ").unwrap_or("it was killed")
            ))),
        }
    }

    /// `peak` is the kernel's figure for the peak RSS of a process that has ended, or 0.
    pub fn report(mut self, with_lines: bool, peak: u64) -> Result<Report> {
        if let Some(mut input) = self.input.take() {
            let names = if with_lines { "lines" } else { "functions" };
            // If the collector has gone, its missing answer says so.
            let _ = writeln!(input, "{names} {peak}");
        }
        let lost = |cause: &dyn std::fmt::Display| {
            failed(format!("{cause}. A file from -o has what it wrote last"))
        };
        let (mut line, mut profile) = (String::new(), Vec::new());
        let read = self.output.read_line(&mut line);
        (read.and_then(|_| self.output.read_to_end(&mut profile))).map_err(|error| lost(&error))?;
        let mut numbers = line.split_whitespace().map_while(|word| word.parse().ok());
        match (
            numbers.next().zip(numbers.next()),
            line.strip_prefix("error "),
        ) {
            (Some((running, len)), _) if len <= profile.len() => Ok(Report {
                running,
                stamp: line.split_whitespace().nth(2).and_then(Stamp::parse),
                detailed: profile.split_off(len),
                pprof: profile,
            }),
            (_, Some(message)) => Err(failed(format_args!(
                "has no profile: {}",
                message.trim_end()
            ))),
            _ => Err(lost(&"was killed")),
        }
    }
}
