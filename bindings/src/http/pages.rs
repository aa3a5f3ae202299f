//! The answers that are text.

use std::fmt::{Display, Write};

use jemalloc_profile::{Column, Key, Profile};

use super::body::TEXT;
use crate::{Error, Problem, Result, Status, report};

const ROWS: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Figures {
    Status,
    Stats,
    AllStats,
    Metrics,
}

impl Figures {
    pub(super) fn content_type(self) -> &'static str {
        match self {
            Self::Status => TEXT,
            Self::Stats | Self::AllStats => "application/json",
            Self::Metrics => "text/plain; version=0.0.4; charset=utf-8",
        }
    }
}

pub(super) fn figures(figures: Figures) -> Result<String> {
    Ok(match figures {
        Figures::Status => status().to_string(),
        Figures::Stats => {
            let field = |(name, bytes)| format!("\"{name}\":{bytes}");
            let fields: Vec<_> = crate::stats()?.named().map(field).collect();
            format!("{{{}}}\n", fields.join(","))
        }
        Figures::AllStats => crate::stats_json()?,
        Figures::Metrics => metrics()?,
    })
}

fn status() -> Status {
    let mut status = crate::status();
    // That is this thread, and is as it should be.
    status.problems.retain(|&found| found != Problem::ThreadOff);
    status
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
    match crate::stats() {
        Ok(stats) => {
            for (name, bytes) in stats.named() {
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
    let status = status();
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
        ];
        for (name, help, value) in figures {
            add(&format!("prof_{name}"), help, &value);
        }
    }
    Ok(text)
}

/// A profile for people: its facts, its largest functions by label, and its largest stacks.
pub(super) fn summary(profile: &Profile, column: Column) -> String {
    let labels = profile.label_keys();
    let keys = labels.iter().cloned().map(Key::Label);
    let keys: Vec<_> = [Key::Function].into_iter().chain(keys).collect();
    let mut text = profile.info().describe().join("\n");
    let _ = writeln!(
        text,
        "\n\n{:>15} {:>12}  function",
        column.name(),
        "± error"
    );
    for row in profile.top(column, &keys).iter().take(ROWS) {
        let (value, error) = (
            row.counts[column].value,
            row.counts[column].standard_error(),
        );
        let function = row.keys[0].as_deref().unwrap_or("-");
        let _ = write!(text, "{value:>15.0} {error:>12.0}  {function}");
        for (key, value) in labels.iter().zip(&row.keys[1..]) {
            if let Some(value) = value {
                let _ = write!(text, "  {key}={value}");
            }
        }
        text.push('\n');
    }
    text + "\n" + &report::largest_stacks(profile, column)
}

/// The arguments with a NUL between them. One at the end would break jeprof.
pub(super) fn command_line() -> Vec<u8> {
    let arguments = std::env::args_os().map(|argument| argument.into_encoded_bytes());
    match arguments.collect::<Vec<_>>().join(&0) {
        // A library may not be told them, and jeprof needs some name.
        line if line.is_empty() => b"unknown".to_vec(),
        line => line,
    }
}

pub(super) fn index(control: bool) -> String {
    let control = if control {
        "POST to <code>pause</code>, <code>resume</code>, <code>reset</code>, \
         <code>reset_peak</code> or <code>rate?bytes=N</code>."
    } else {
        "Off. <code>Routes::allow_control()</code> lets POSTs pause, resume and reset sampling."
    };
    include_str!("index.html").replace("{control}", control)
}
