//! `jeheap`: collects, merges, compares and draws heap profiles.

#![forbid(unsafe_code)]

mod args;
mod commands;
mod config;
mod failure;
mod fetch;
mod json;
mod listing;
mod load;
mod names;
mod output;
mod query;
mod room;
mod source;
mod table;
mod tree;
mod view;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;

use failure::Failure;

/// Runs the command in this process. `args` starts with the program's name.
pub fn run(args: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> ExitCode {
    let cli = match args::Cli::try_parse_from(args) {
        Ok(cli) => cli,
        // Also `--help` and `--version`.
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(if error.use_stderr() { 2 } else { 0 });
        }
    };
    let (message, code) = match commands::run(cli.command) {
        Ok(failed) if failed.is_empty() => return ExitCode::SUCCESS,
        Ok(failed) => (format!("the result leaves out {}", failed.names()), 3),
        Err(Failure::Usage(message)) => (message, 2),
        Err(Failure::Failed(message)) => (message, 1),
    };
    output::warn(message);
    ExitCode::from(code)
}
