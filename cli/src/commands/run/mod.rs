//! `jeheap run`: a command under the agent.

mod child;
pub mod collector;
mod ending;
mod inheritance;
pub mod library;
pub mod preflight;
pub mod recording;
mod witness;

use std::ffi::OsString;
use std::io::{self, Write};

use clap::Args;
use jemalloc_profile::internal::why::{Explanation, growth};

use self::collector::{Collector, Started};
use self::library::Agent;
use self::recording::{Recording, RecordingFlags, warn_of_few_samples};
use crate::failure::{Result, about};
use crate::output::source_files::SourceFiles;
use crate::terminal::{warn, width_of};

#[derive(Args)]
pub struct Run {
    /// The command's allocator [default: own, but jemalloc for a program that has a shared jemalloc]
    #[arg(long, value_name = "WHICH")]
    allocator: Option<Agent>,
    #[command(flatten)]
    flags: RecordingFlags,
    /// The program and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Run {
    /// Returns the command's exit code.
    pub fn run(self) -> Result<u8> {
        let recording = self.flags.check()?;
        let program = preflight::check(&self.command[0])?;
        let library = library::find(self.allocator.unwrap_or(program.agent))?;
        let differs = self.allocator.is_none() && program.for_descendants != program.agent;
        let next = differs.then(|| library::find(program.for_descendants));
        let preload = child::Preload {
            library: &library,
            next: next.transpose()?,
        };
        let signals = child::Signals::block();
        let collector = match Collector::start(&library, &recording.settings)? {
            Started::Ready(collector) => collector,
            Started::Unsafe(reason) => {
                warn(format_args!("{reason}. The command runs on, unprofiled"));
                return Err(child::become_it(&program.path, &self.command, signals));
            }
        };
        let witness = witness::Witness::start().map_err(about("cannot fork".as_ref()))?;
        let ending = child::run(
            &program.path,
            &self.command,
            preload,
            &collector.ticket,
            signals,
            witness,
        )?;
        // The command's own code matters more than a failure to report on it. But a script that
        // has asked for a file must not go on without it.
        let (code, outcome) = (
            ending.code,
            report(collector, &recording, ending).map_err(warn),
        );
        Ok(if outcome.is_err() && code == 0 && recording.saves() {
            1
        } else {
            code
        })
    }
}

fn report(collector: Collector, recording: &Recording, ending: ending::Ending) -> Result<()> {
    let report = collector
        .report(recording.wants_lines(), ending.largest)
        .inspect_err(|_| ending.warn_of_signal())?;
    let ((mut whole, missing), running) = (recording.profile(&report)?, report.running);
    ending.tell(&mut whole);
    let saved =
        (running == 0).then(|| recording.save(&whole, &report, &SourceFiles::of_own_command()));
    let profile = recording.for_table(whole)?;
    let width = width_of(terminal_size::terminal_size_of(io::stderr()));
    let why = Explanation::new("", &profile);
    let mut text = recording.answer(&profile, (&why, None), "Owners of the heap", width)?;
    if !recording.flags.table.json {
        text += &growth(&why, width);
    }
    // Nothing could be said of a failure.
    let _ = io::stderr().write_all(text.as_bytes());
    recording.advise(missing, &profile);
    warn_of_few_samples(&profile, &why);
    if running > 0 {
        warn(format_args!(
            "{running} of the command's processes still run, and are profiled until they end"
        ));
    }
    saved.unwrap_or(Ok(()))
}
