//! The tree as what the routes, the output file, push and the watcher report on.

use std::fmt::Write;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use jemalloc_prof::internal::report::Subject;
use jemalloc_prof::jemalloc_profile::internal::query::Query;
use jemalloc_prof::jemalloc_profile::internal::report::printable;
use jemalloc_prof::jemalloc_profile::internal::why::Peak;
use jemalloc_prof::jemalloc_profile::{Mapping, Profile, function_names};
use jemalloc_prof::{Error, Problem, Result, SampleRate, Status, Worker};
use jemalloc_prof_ledger::assemble::Name;
use jemalloc_prof_ledger::book::Unfreed;
use jemalloc_prof_ledger::limits;
use jemalloc_prof_ledger::source::Source;

use super::names::{STOPPED, TRUNCATED};
use super::source::TreeSource;
use super::summit::Summit;
use super::tree::Tree;
use super::{heap_text, missed};
use crate::channel::Listener;

pub struct Collector {
    now: TreeSource,
    whole_run: TreeSource,
    pub summit: &'static Summit,
    /// The watcher and the pusher, whose failures belong in the status.
    pub workers: OnceLock<Vec<Worker>>,
}

impl Collector {
    /// `output` is the query of the output file.
    pub fn new(listener: Listener, root: Option<u32>, output: &Query) -> Self {
        let mut tree = Tree::new(listener, root);
        let window = output.duration().map(|_| tree.book.open_window(0));
        let tree = Box::leak(Box::new(Mutex::new(tree)));
        let (history, id) = (&*Box::leak(Box::default()), RandomState::new().hash_one(0));
        let summit = &*Box::leak(Box::default());
        let source = |unfreed, whole_run| TreeSource {
            tree,
            history,
            summit,
            id,
            unfreed,
            whole_run,
        };
        Self {
            now: source(Unfreed::Gone, None),
            whole_run: source(Unfreed::Live, window),
            summit,
            workers: OnceLock::new(),
        }
    }

    /// Looks for missed frees where they are likely, so that a peak or an exit does not keep them.
    pub fn sweep(&self) {
        missed::sweep(self.now.tree, true);
    }

    /// Notes the processes' RSS for the timeline, and returns how soon to do so again.
    pub fn note_rss(&self) -> Duration {
        self.now.history.note(self.now.tree)
    }

    /// Surveys the tree near the peak of its RSS, for as long as the process lasts.
    pub fn follow_peak(&self) {
        self.summit.follow(&self.now);
    }

    /// Reads RSS for the peak once more, as a process is about to end.
    pub fn note_peak(&self) {
        self.summit.read(&self.now);
    }

    pub fn tree(&self) -> MutexGuard<'_, Tree> {
        self.now.tree()
    }
}

impl Subject for Collector {
    fn source(&'static self) -> &'static dyn Source {
        &self.now
    }

    fn whole_run(&'static self, _: &Query) -> Result<&'static dyn Source> {
        Ok(&self.whole_run)
    }

    fn peak(&self) -> Option<(Peak, Profile)> {
        self.summit.profile()
    }

    fn is_running(&self) -> bool {
        self.tree().members().next().is_some()
    }

    fn open(&self, mapping: &Mapping, _is_main: bool) -> io::Result<Option<File>> {
        self.tree().symbols.open(mapping)
    }

    fn names_at(&self, addresses: &[u64]) -> Result<Vec<Option<String>>> {
        let tree = self.tree();
        let (mappings, legend) = (tree.symbols.mappings(), tree.names.legend());
        drop(tree);
        let functions = function_names(&mappings, addresses, |it| self.open(it, false));
        let named = addresses
            .iter()
            .map(|&at| (legend.look_up)(at).map(Name::into_frame));
        Ok(named.zip(functions).map(|(a, b)| a.or(b)).collect())
    }

    fn heap_text(&self) -> Result<Vec<u8>> {
        Ok(heap_text::take(&self.now)?.into())
    }

    fn totals(&self) -> Result<Vec<(&'static str, u64)>> {
        Ok(Vec::from_iter(self.now.rss().map(|rss| ("rss", rss))))
    }

    fn stats_json(&self) -> Result<String> {
        Err(Error::Invalid(
            "jemalloc's statistics stay inside each process; leave out `full`, or have the program \
             call je_prof_serve()"
                .to_owned(),
        ))
    }

    fn status(&self) -> (Status, String) {
        let (tree, mut status) = (self.now.fresh(), Status::default());
        (status.available, status.sampling) = (true, true);
        status.rate = SampleRate::from_bytes(tree.rate).unwrap_or_default();
        (status.stacks, status.samples) = (tree.book.stacks(), tree.book.live_samples());
        status.truncated_backtraces = tree.names.backtraces(TRUNCATED);
        status.short_backtraces = tree.names.backtraces(STOPPED);
        status.limits = limits::reached(tree.names.limits());
        let mut notes: Vec<_> = status.limits.iter().map(ToString::to_string).collect();
        if tree.book.totals_are_full() {
            status.problems.push(Problem::TotalsFull);
            let note =
                "the alloc columns of new stacks go to `[other stacks]` until they prove heavy";
            notes.push(note.to_owned());
        }
        let mut text = format!(
            "sampling: yes\nrate: {}, for {:.1} s\nlive samples: {}\nstacks: {}\n\
             backtraces: {} truncated, {} short\n",
            status.rate,
            tree.now() as f64 / 1e9,
            status.samples,
            status.stacks,
            status.truncated_backtraces,
            status.short_backtraces
        );
        let members = tree.members().map(|(it, _)| (it.pid(), &it.name));
        let mut members: Vec<_> = members.collect();
        members.sort();
        for (pid, name) in members {
            let _ = writeln!(text, "process: {} {}", pid.unwrap_or(0), printable(name));
        }
        let workers = self.workers.get().into_iter().flatten();
        let failures = workers.filter_map(Worker::last_error);
        for note in notes.into_iter().chain(tree.troubles()).chain(failures) {
            let _ = writeln!(text, "note: {}", printable(&note));
        }
        (status, text)
    }

    fn command_line(&self) -> Vec<u8> {
        let line = self.now.fresh().command_line.clone().unwrap_or_default();
        line.strip_suffix(b"\0").unwrap_or(&line).to_vec()
    }
}
