//! The answers that are text.

use std::fmt::{Display, Write};
use std::time::{Duration, Instant};

use jemalloc_prof_ledger::process::program_name;
use jemalloc_prof_ledger::survey::Effort;
use jemalloc_profile::internal::report::printable;
use jemalloc_profile::internal::why::Part;

use super::body::TEXT;
use crate::error::{Error, Result};
use crate::runtime::fork::PerProcess;
use crate::views::subject::subject;
use crate::{Limit, Problem};

/// A page about the allocator and the profiler, which needs no snapshot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum StatusPage {
    Status,
    Stats,
    AllStats,
    Metrics,
}

impl StatusPage {
    pub(super) fn content_type(self) -> &'static str {
        match self {
            Self::Status => TEXT,
            Self::Stats | Self::AllStats => "application/json",
            Self::Metrics => "text/plain; version=0.0.4; charset=utf-8",
        }
    }
}

pub(super) fn status_page(page: StatusPage) -> Result<String> {
    Ok(match page {
        StatusPage::Status => subject().status().1,
        StatusPage::Stats => {
            let field = |(name, bytes)| format!("\"{name}\":{bytes}");
            let fields: Vec<_> = subject().totals()?.into_iter().map(field).collect();
            format!("{{{}}}\n", fields.join(","))
        }
        StatusPage::AllStats => subject().stats_json()?,
        StatusPage::Metrics => metrics()?,
    })
}

fn metrics() -> Result<String> {
    let mut text = String::new();
    let mut add = |name: &str, help: &str, value: &dyn Display| {
        let is_counter = name.ends_with("_total");
        let kind = if is_counter { "counter" } else { "gauge" };
        let _ = write!(
            text,
            "# HELP jemalloc_{name} {help}.\n# TYPE jemalloc_{name} {kind}\njemalloc_{name} {value}\n"
        );
    };
    match subject().totals() {
        Ok(totals) => {
            for (name, bytes) in totals {
                let help = match name {
                    "allocated" => "Live allocations, and the threads' caches of free ones",
                    "active" => "Pages that hold allocations",
                    "resident" => "Pages that jemalloc has touched and not given back",
                    "metadata" => "jemalloc's own records",
                    "mapped" => "Address space in use",
                    "retained" => "Address space kept for later, with no memory behind it",
                    _ => "The whole process's resident set",
                };
                add(&format!("{name}_bytes"), help, &bytes);
            }
        }
        Err(Error::NoStats) => {}
        Err(error) => return Err(error),
    }
    let (status, _) = subject().status();
    let sampling = u8::from(status.sampling);
    add("prof_sampling", "Whether samples are taken", &sampling);
    if status.available {
        #[rustfmt::skip]
        let figures = [
            ("sample_interval_bytes", "The mean distance between samples", status.rate.bytes()),
            ("live_samples", "Live sampled objects", status.samples),
            ("stacks", "Distinct stacks on record", status.stacks),
            ("record_bytes", "The profiler's records", status.record_bytes),
            ("padding_bytes", "Address space around sampled objects", status.padding_bytes),
            ("truncated_backtraces_total", "Backtraces over the depth limit", status.truncated_backtraces),
            ("short_backtraces_total", "Backtraces that ended early", status.short_backtraces),
            ("totals_full", "Whether only heavy stacks get totals", status.problems.contains(&Problem::TotalsFull).into()),
        ];
        for (name, help, value) in figures {
            add(&format!("prof_{name}"), help, &value);
        }
    }
    if status.available {
        text += &part_metrics();
    }
    Ok(text + &limit_metrics(&status.limits))
}

fn part_metrics() -> String {
    const NAME: &str = "jemalloc_rss_part_bytes";
    /// An answer is reused for this many times as long as it took, which bounds the cost of scrapes.
    const REUSE: u32 = 50;
    const OLDEST: Duration = Duration::from_secs(300);
    /// The latest, and until when it serves.
    static KNOWN: PerProcess<Option<(String, Instant)>> = PerProcess::new();

    let (mut known, started) = (KNOWN.lock(), Instant::now());
    if let Some((text, _)) = known.as_ref().filter(|known| started < known.1) {
        return text.clone();
    }
    let accounts = match subject().source().survey(Effort::Accounts) {
        Ok(survey) => survey.accounts,
        // The other metrics matter most when memory is short.
        Err(error) => return format!("# {NAME} is left out: {}\n", printable(&error.to_string())),
    };
    let mut text = format!("# HELP {NAME} The resident set, by its use.\n# TYPE {NAME} gauge\n");
    for part in Part::ALL {
        let _ = writeln!(text, "{NAME}{{part=\"{part}\"}} {}", accounts.part(part));
    }
    *known = Some((
        text.clone(),
        started + OLDEST.min(started.elapsed() * REUSE),
    ));
    text
}

fn limit_metrics(limits: &[Limit]) -> String {
    const NAME: &str = "jemalloc_prof_limit_reached_total";
    let mut text = format!("# HELP {NAME} How often a cap was reached.\n# TYPE {NAME} counter\n");
    for Limit {
        name, cause, count, ..
    } in limits
    {
        let cause = printable(cause).replace('\\', r"\\").replace('"', "\\\"");
        let _ = writeln!(text, "{NAME}{{limit=\"{name}\",cause=\"{cause}\"}} {count}");
    }
    text
}

/// The arguments with a NUL between them. One at the end would break jeprof. Arguments may hold
/// passwords, so a client that has shown no token gets only the program's name.
pub(super) fn command_line(has_token: bool) -> Vec<u8> {
    let line = subject().command_line();
    match if has_token {
        &line
    } else {
        program_name(&line)
    } {
        // A library may not be told them, and jeprof needs some name.
        [] => b"unknown".to_vec(),
        shown => shown.to_vec(),
    }
}
