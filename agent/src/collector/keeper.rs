//! The collector's main loop: keeps the output file fresh, and gives `jeheap` its report.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::sync::OnceLock;
use std::thread;
use std::time::{Duration, Instant};

use jemalloc_prof::internal::report::{Output, OutputFile};
use jemalloc_prof::jemalloc_profile::internal::query::{FileKind, Query};
use jemalloc_prof::jemalloc_profile::internal::report::printable;
use jemalloc_prof::jemalloc_profile::internal::views::WHY;
use jemalloc_prof::jemalloc_profile::{Profile, View};
use jemalloc_prof::{Names, Result};

use super::subject::Collector;
use super::{LINGER, POLL};

/// How often to look for the first process, and for one that waits at its exit.
const QUICK_POLL: Duration = Duration::from_millis(5);
/// The output file is brought up to date this often.
const OUTPUT_PERIOD: Duration = Duration::from_millis(500);
/// Missed frees are looked for this often, or less often if that would take over a tenth of the time.
const SWEEP_PERIOD: Duration = Duration::from_millis(200);
/// RSS is noted at least this often, even where that takes over a hundredth of the time.
const RSS_PERIOD: Duration = Duration::from_secs(30);

/// The names that the report is to have, once it has been asked for.
static REPORT: OnceLock<Names> = OnceLock::new();

/// All by which two writes of the file can differ.
#[derive(Clone, Copy, PartialEq)]
struct Edition {
    /// Of the book.
    version: u64,
    /// Of the peak of RSS.
    peak: (u64, u64),
    is_complete: bool,
    /// Whether it is written for a reader that waits, and so with all the names that there are.
    is_final: bool,
}

pub struct Keeper {
    collector: &'static Collector,
    output: Output,
    file: Option<OutputFile>,
    written: Option<Edition>,
    written_at: Instant,
}

impl Keeper {
    pub fn new(collector: &'static Collector, output: Output, file: Option<OutputFile>) -> Self {
        let (written, written_at) = (None, Instant::now());
        Self {
            collector,
            output,
            file,
            written,
            written_at,
        }
    }

    fn take(&self, edition: Edition) -> Result<Profile> {
        // Reading lines can take seconds, which is too long to repeat.
        let names = match edition.is_final {
            true => *REPORT.get().unwrap_or(&Names::Lines),
            false => Names::Functions,
        };
        self.output.take(names, edition.is_complete)
    }

    /// Writes the file if that is due. With `keeps`, it returns what it has written.
    fn refresh(&mut self, edition: Edition, keeps: bool) -> Option<Profile> {
        let is_fresh = |known: Edition| {
            known
                == Edition {
                    is_final: edition.is_final || known.is_final,
                    ..edition
                }
        };
        let is_due = edition.is_final || self.written_at.elapsed() >= OUTPUT_PERIOD;
        let mut file = self.file.take()?;
        let (mut outcome, mut kept) = (file.begin().map(|()| false), None);
        if is_due && !self.written.is_some_and(is_fresh) {
            self.written_at = Instant::now();
            let profile = self.take(edition);
            kept = profile.as_ref().ok().filter(|_| keeps).cloned();
            outcome = profile
                .and_then(|profile| file.write(profile))
                .map(|()| true);
            self.written = (outcome.is_ok() || edition.is_final).then_some(edition);
        }
        if !matches!(outcome, Ok(false)) {
            self.collector.tree().output_error = outcome.err().map(|error| error.to_string());
        }
        self.file = Some(file);
        kept
    }

    fn report(&self, profile: Result<Profile>, running: usize, is_attached: bool, to: &mut File) {
        let _ = match profile.and_then(|it| self.output.encode(FileKind::Pprof, it)) {
            Ok(profile) => {
                let detailed = (is_attached && running > 0).then(detailed).flatten();
                let stamp = self.file.as_ref().and_then(OutputFile::stamp);
                let stamp = stamp.map(|stamp| stamp.to_string()).unwrap_or_default();
                writeln!(to, "{running} {} {stamp}", profile.len())
                    .and_then(|()| to.write_all(&profile))
                    .and_then(|()| to.write_all(&detailed.unwrap_or_default()))
            }
            Err(error) => writeln!(to, "error {}", printable(&error.to_string())),
        };
    }

    /// Returns when the tree has ended. `jeheap` is the channel to `jeheap`, if that started it.
    pub fn run(mut self, jeheap: Option<(File, File)>) {
        let collector = self.collector;
        let is_awaited = jeheap.is_none() && self.file.is_some();
        let mut report = jeheap.map(|(input, report)| {
            let this = thread::current();
            thread::spawn(move || {
                let mut line = String::new();
                let _ = BufReader::new(input).read_line(&mut line);
                let (names, mark) = line.trim_end().split_once(' ').unwrap_or_default();
                collector.summit.raise(mark.parse().unwrap_or(0));
                let _ = REPORT.set(match names {
                    "functions" => Names::Functions,
                    _ => Names::Lines,
                });
                this.unpark();
            });
            report
        });
        let (mut last_alive, mut last_running) = (Instant::now(), Instant::now());
        let (is_attached, mut next_sweep) = (collector.tree().is_attached, Instant::now());
        let mut next_rss = Instant::now();
        // How many processes had joined: last time, and when one that ran alone began to exit.
        let (mut joined, mut last_to_exit) = (0, None);
        while report.is_some() || !is_attached && last_alive.elapsed() < LINGER {
            let now = Instant::now();
            if now > next_sweep {
                collector.sweep();
                next_sweep = now + SWEEP_PERIOD.max(10 * now.elapsed());
            }
            if now > next_rss {
                let started = Instant::now();
                next_rss = now
                    + collector
                        .note_rss()
                        .max(100 * started.elapsed())
                        .min(RSS_PERIOD);
            }
            let is_asked = || report.is_some() && REPORT.get().is_some();
            let is_quick = is_awaited || is_asked() || joined == 0 && self.file.is_some();
            thread::park_timeout(if is_quick { QUICK_POLL } else { POLL * 2 });

            let mut tree = collector.tree();
            let (is_asked, flushes) = (is_asked(), tree.wants_flush());
            if is_asked || flushes || joined == 0 {
                tree.poll();
            }
            let count = tree.running();
            joined = tree.joined();
            let version = match self.output.query.spec.view {
                View::Peak => tree.book.peak().generation,
                _ => tree.book.changes(),
            };
            drop(tree);
            if flushes || is_asked && count.running > 0 {
                collector.note_peak();
            }

            if count.running > 0 {
                last_running = Instant::now();
            }
            if flushes && (count.running, count.unborn) == (1, 0) {
                last_to_exit = Some(joined);
            }
            // A child that has just been forked may be about to run, or its `fork` may have failed.
            let is_settled =
                count.running > 0 || count.unborn == 0 || last_running.elapsed() > LINGER;
            let (reports, has_ended) = (is_asked && is_settled, count.running == 0 && is_settled);
            let is_last = last_to_exit == Some(joined) && count.running <= 1;
            let edition = Edition {
                version,
                peak: collector.summit.version(),
                is_complete: has_ended || is_last || is_attached && reports,
                is_final: reports || flushes || is_last || has_ended && report.is_none(),
            };
            // A run that never began leaves the last one's file alone.
            let written = (joined > 0)
                .then(|| self.refresh(edition, reports))
                .flatten();
            if flushes {
                collector.tree().flushed();
            }
            if let Some(mut report) = report.take_if(|_| reports) {
                let profile = written.map_or_else(|| self.take(edition), Ok);
                self.report(profile, count.running, is_attached, &mut report);
            }
            if !count.is_none() {
                last_alive = Instant::now();
            }
        }
    }
}

/// The answer to `why`, as pprof.
fn detailed() -> Option<Vec<u8>> {
    let (path, query) = (None, Query::new(&WHY));
    let output = Output { path, query };
    let profile = output.take(*REPORT.get()?, true).ok()?;
    output.encode(FileKind::Pprof, profile).ok()
}
