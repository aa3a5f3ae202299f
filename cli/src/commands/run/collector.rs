//! The agent's collector, seen from outside. `agent/src/collector/mod.rs` has the protocol.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use super::preflight::own_loader;
use crate::failure::{Failure, Result, usage};

pub struct Collector {
    /// Closing this asks for the report.
    input: Option<ChildStdin>,
    output: BufReader<ChildStdout>,
    /// What lets the command's processes join.
    pub ticket: String,
    pub address: Option<String>,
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
    pub fn start(library: &Path, settings: &[Setting]) -> Result<Self> {
        let variable = |name: &str| format!("JEMALLOC_PROF_{name}");
        let mut command = Command::new(own_loader()?);
        command
            .arg(library)
            .env_remove("LD_PRELOAD")
            .env_remove(variable("ROOT"));
        command.env("MALLOC_CONF", "prof_active:false");
        command.envs(settings.iter().map(|it| (variable(it.name), &it.value)));
        let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let started = started.map_err(|error| failed(format_args!("cannot start: {error}")))?;
        let Child {
            stdin: input,
            stdout: Some(output),
            ..
        } = started
        else {
            return Err(failed("has no output"));
        };
        let (mut output, mut line) = (BufReader::new(output), String::new());
        let _ = output.read_line(&mut line);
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
        let address = words.next();
        Ok(Self {
            input,
            output,
            ticket,
            address,
        })
    }

    /// How many processes still run, and the profile so far as pprof.
    pub fn report(mut self, with_lines: bool) -> Result<(usize, Vec<u8>)> {
        if let Some(mut input) = self.input.take().filter(|_| !with_lines) {
            // If the collector has gone, its missing answer says so.
            let _ = input.write_all(b"f");
        }
        let (mut line, mut profile) = (String::new(), Vec::new());
        let _ = self.output.read_line(&mut line);
        let _ = self.output.read_to_end(&mut profile);
        match (line.trim_end().parse(), line.strip_prefix("error ")) {
            (Ok(running), _) => Ok((running, profile)),
            (_, Some(message)) => Err(failed(format_args!(
                "has no profile: {}",
                message.trim_end()
            ))),
            _ => Err(failed("was killed; a file from -o has what it wrote last")),
        }
    }
}
