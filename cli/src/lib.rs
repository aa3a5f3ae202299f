//! `jeheap`: collects, merges, compares and draws heap profiles.

#![deny(unsafe_code)]

// Each group of modules imports only from the groups after it.
mod commands;

mod input;
mod output;

mod failure;
mod room;
mod terminal;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;

/// Runs the command in this process. `args` starts with the program's name.
pub fn run(args: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> ExitCode {
    let cli = match commands::Cli::try_parse_from(args) {
        Ok(cli) => cli,
        // Also `--help` and `--version`.
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(if error.use_stderr() { 2 } else { 0 });
        }
    };
    ExitCode::from(cli.run().unwrap_or_else(|failure| {
        terminal::warn(&failure);
        failure.exit_code()
    }))
}
