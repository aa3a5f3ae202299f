//! `jeheap run`: a command under the agent.

mod child;
pub mod collector;
pub mod library;
pub mod preflight;
pub mod recording;
mod witness;

use std::ffi::OsString;
use std::io::{self, Write};

use clap::Args;

use self::collector::Collector;
use self::library::Agent;
use self::recording::{Recording, RecordingFlags, warn_of_few_samples};
use crate::failure::{Result, about};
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
        let witness = witness::Witness::start().map_err(about("cannot fork".as_ref()))?;
        let collector = Collector::start(&library, &recording.settings)?;
        let code = child::run(
            &program.path,
            &self.command,
            preload,
            &collector.ticket,
            signals,
            witness,
        )?;
        // The command's own code matters more than a failure to report on it.
        if let Err(failure) = report(collector, &recording) {
            warn(failure);
        }
        Ok(code)
    }
}

fn report(collector: Collector, recording: &Recording) -> Result<()> {
    let report = collector.report(recording.wants_lines())?;
    let running = report.running;
    let profile = recording.save(&report, running == 0)?;
    let width = width_of(terminal_size::terminal_size_of(io::stderr()));
    let text = (recording.flags.table).text(&profile, &Default::default(), width)?;
    io::stderr()
        .write_all(text.as_bytes())
        .map_err(about("standard error".as_ref()))?;
    warn_of_few_samples(&profile);
    if running > 0 {
        warn(format_args!(
            "{running} of the command's processes still run, and are profiled until they end"
        ));
    }
    Ok(())
}
