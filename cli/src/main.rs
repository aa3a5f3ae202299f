//! `jeheap`: collects, merges, compares and draws heap profiles.

#![forbid(unsafe_code)]

mod args;
mod commands;
mod failure;
mod fetch;
mod json;
mod load;
mod names;
mod output;
mod source;
mod table;
mod view;

use std::process::ExitCode;

use clap::Parser;

use failure::Failure;

fn main() -> ExitCode {
    let (message, code) = match commands::run(args::Cli::parse().command) {
        Ok(failed) if failed.is_empty() => return ExitCode::SUCCESS,
        Ok(failed) => (format!("the result leaves out {}", failed.names()), 3),
        Err(Failure::Usage(message)) => (message, 2),
        Err(Failure::Failed(message)) => (message, 1),
    };
    output::warn(message);
    ExitCode::from(code)
}
