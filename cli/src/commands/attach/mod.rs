//! `jeheap attach`: samples a process that is already running.

#![cfg_attr(
    not(target_arch = "x86_64"),
    allow(dead_code, reason = "it only refuses")
)]

#[cfg(target_arch = "x86_64")]
mod inject;
mod objects;
mod preflight;
mod profiled;
#[cfg(target_arch = "x86_64")]
mod session;
mod target;

use std::time::Duration;

use clap::{Arg, Args};
use jemalloc_profile::internal::query::positive_time;
use jemalloc_profile::internal::views::ViewSpec;

use super::run::recording::RecordingFlags;
use crate::failure::Result;

#[derive(Args)]
pub struct Attach {
    /// The process, as 4242 or pid:4242
    #[arg(value_name = "PID", value_parser = pid)]
    pid: u32,
    /// Stop after this long [default: at Ctrl-C, or when the process ends]
    #[arg(long, value_name = "N", value_parser = positive_time)]
    seconds: Option<Duration>,
    #[command(flatten)]
    flags: RecordingFlags,
}

fn pid(text: &str) -> std::result::Result<u32, &'static str> {
    let number = text.strip_prefix("pid:").unwrap_or(text);
    number.parse().map_err(|_| "give a pid, such as 4242")
}

/// Fits the flags that are shared with `run` to this command.
pub fn adjust_flag(flag: Arg) -> Arg {
    match flag.get_id().as_str() {
        "view" => flag.help("Which profile to print and save [default: heap]"),
        _ => flag,
    }
}

impl Attach {
    pub fn run(mut self) -> Result<()> {
        self.flags.query.view = self.flags.query.view.or(ViewSpec::named("heap"));
        let recording = self.flags.check()?;
        #[cfg(target_arch = "x86_64")]
        return session::run(self.pid, self.seconds, recording);
        #[cfg(not(target_arch = "x86_64"))]
        {
            drop(recording);
            Err(target::refusal(
                self.pid,
                "attaching works only on x86_64; restart it under `jeheap run`, or read it with \
                 `jeheap why pid:PID`",
            ))
        }
    }
}
