//! `jeheap`: collects, merges, compares and draws heap profiles.

#![deny(unsafe_code)]

mod args;
mod check;
mod commands;
mod config;
mod failure;
mod fetch;
mod grouping;
mod json;
mod listing;
mod load;
mod manual;
mod names;
mod output;
mod query;
mod room;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code, reason = "signals and process groups")]
mod run;
mod source;
mod source_files;
mod table;
mod tree;
mod viewer;
mod why;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;

use failure::Failed;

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
    let outcome = match cli.command {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        args::AnyCommand::Run(run) => run.run(),
        args::AnyCommand::Other(command) => commands::run(*command).and_then(Failed::exit_code),
    };
    ExitCode::from(outcome.unwrap_or_else(|failure| {
        let (message, code) = failure.into_parts();
        output::warn(message);
        code
    }))
}
