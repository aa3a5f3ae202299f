//! The answers that are text.

use std::fmt::{Display, Write};
use std::time::{Duration, Instant};

use jemalloc_profile::internal::report::printable;
use jemalloc_profile::internal::views::{Span, ViewSpec};
use jemalloc_profile::internal::why::Part;

use super::body::TEXT;
use crate::error::{Error, Result};
use crate::runtime::fork::PerProcess;
use crate::views::source::source;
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
        StatusPage::Status => source().status().1,
        StatusPage::Stats => {
            let field = |(name, bytes)| format!("\"{name}\":{bytes}");
            let fields: Vec<_> = source().totals()?.into_iter().map(field).collect();
            format!("{{{}}}\n", fields.join(","))
        }
        StatusPage::AllStats => source().stats_json()?,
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
    match source().totals() {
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
    let (status, _) = source().status();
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
    let accounts = match source().accounts() {
        Ok(accounts) => accounts,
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
    for Limit { name, cause, count } in limits {
        let cause = cause
            .replace('\\', r"\\")
            .replace('"', "\\\"")
            .replace('\n', r"\n");
        let cause = cause.replace(char::is_control, "\u{fffd}");
        let _ = writeln!(text, "{NAME}{{limit=\"{name}\",cause=\"{cause}\"}} {count}");
    }
    text
}

/// The arguments with a NUL between them. One at the end would break jeprof.
pub(super) fn command_line() -> Vec<u8> {
    match source().command_line() {
        // A library may not be told them, and jeprof needs some name.
        line if line.is_empty() => b"unknown".to_vec(),
        line => line,
    }
}

/// The list of routes, for the foot of the viewer.
pub(super) fn index(control: bool) -> String {
    let control = if control {
        "POST to <code>pause</code>, <code>resume</code>, <code>reset</code>, \
         <code>reset_peak</code> or <code>rate?bytes=N</code>."
    } else {
        "off. <code>Routes::allow_control()</code> lets POSTs pause, resume and reset sampling."
    };
    let row = |question: &str, name: &str, seconds: Option<u64>| {
        let window = seconds.map_or(String::new(), |seconds| format!("seconds={seconds}"));
        let more = if window.is_empty() { "" } else { "&amp;" };
        format!(
            "<tr><th>{question}<td><a href=\"flamegraph?{window}{more}view={name}\">flame graph</a>\
             <td><a href=\"{name}?{window}{more}debug=1\">text</a>\
             <td><a href=\"{name}?{window}\">pprof</a>\n"
        )
    };
    let views = ViewSpec::stateless().map(|spec| match spec.span {
        Span::Window(seconds) => {
            let question = format!("{} (takes {seconds} s)", spec.question);
            row(&question, spec.name, Some(seconds))
        }
        _ => row(spec.question, spec.name, None),
    });
    let growth = row("What grows in the next 30 seconds?", "heap", Some(30));
    let views: String = views.chain([growth]).collect();
    (include_str!("index.html").replace("{views}", &views)).replace("{control}", control)
}
