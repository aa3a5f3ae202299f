//! The tree as a source of profiles, for the routes, the output file, push and the watcher.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::fs::File;
use std::io;
use std::sync::atomic::Ordering;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, SystemTime};

use jemalloc_prof::internal::limits::{self, note_mark};
use jemalloc_prof::internal::{Pending, Source, add_label, printable};
use jemalloc_prof::jemalloc_profile::pipeline::Query;
use jemalloc_prof::jemalloc_profile::{Builder, Column, Info, Mapping, View};
use jemalloc_prof::{Error, Problem, Profile, Result, SampleRate, Status, Worker};

use super::ledger::Row;
use super::names::name_at;
use super::procfs::resident;
use super::tree::Tree;
use crate::channel::Listener;
use crate::channel::record::now;

pub struct Collector {
    tree: Mutex<Tree>,
    /// The window of the whole run, if the output is to show churn.
    whole_run: Option<u64>,
    /// The watcher and the pusher, whose failures belong in the status.
    pub workers: OnceLock<Vec<Worker>>,
}

/// A profile that has been begun.
struct Begun {
    collector: &'static Collector,
    query: Query,
    start: u64,
    /// The ledger's window, for churn.
    window: Option<u64>,
}

impl Pending for Begun {
    fn finish(self: Box<Self>) -> Result<Profile> {
        let start = self.query.duration().map(|_| self.start);
        self.collector.take(&self.query, start, self.window, false)
    }
}

impl Drop for Begun {
    fn drop(&mut self) {
        if let Some(window) = self.window {
            self.collector.tree().ledger.close_window(window);
        }
    }
}

impl Collector {
    pub fn new(listener: Listener, root: Option<u32>, output: &Query) -> Self {
        let mut tree = Tree::new(listener, root);
        Self {
            whole_run: (output.spec.view == View::Churn).then(|| tree.ledger.open_window(0)),
            tree: Mutex::new(tree),
            workers: OnceLock::new(),
        }
    }

    pub fn tree(&self) -> MutexGuard<'_, Tree> {
        self.tree.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The tree as of now, so that no answer is older than its request.
    fn fresh(&self) -> MutexGuard<'_, Tree> {
        let mut tree = self.tree();
        tree.poll();
        tree
    }

    /// `start` is that of the query's window. With `unfreed`, what ended processes left counts as live.
    fn take(
        &self,
        query: &Query,
        start: Option<u64>,
        window: Option<u64>,
        unfreed: bool,
    ) -> Result<Profile> {
        let mut info = Info::default();
        info.totals = self
            .totals()?
            .into_iter()
            .map(|(name, bytes)| (name.into(), bytes))
            .collect();
        let (mut tree, now, wall) = (self.fresh(), now(), SystemTime::now());
        if query.spec.view == View::Heap && !unfreed {
            tree.ledger.name_totals();
        }
        let ago = |time| Duration::from_nanos(now.saturating_sub(time));
        let nanos = |time: Duration| time.as_nanos() as u64;
        let rows = match (query.spec.view, window) {
            (View::Heap, _) => tree.ledger.heap(unfreed),
            (View::Peak, _) => {
                info.peak_time = wall.checked_sub(ago(tree.ledger.peak_time.max(tree.started)));
                tree.ledger.peak()
            }
            (View::Leaks, _) => {
                let first = start.unwrap_or(0).max(tree.started + nanos(query.after));
                (tree.ledger).leaks(
                    first..=now.saturating_sub(nanos(query.older_than)),
                    now,
                    unfreed,
                )
            }
            (View::Churn, Some(window)) => {
                info.duration = Some(ago(start.unwrap_or(tree.started)));
                tree.ledger.churn(window)
            }
            (view, _) => {
                return Err(Error::Invalid(format!(
                    "the agent has no {view} view; ask for another"
                )));
            }
        };
        (info.view, info.time, info.notes) = (query.spec.view, Some(wall), tree.notes());
        (info.sample_rate, info.sampling_since) = (tree.rate, wall.checked_sub(ago(tree.started)));
        let (mappings, names) = (tree.symbols.mappings(), tree.names.places());
        drop(tree);

        let mut builder = Builder::new(Info::default());
        with_main_first(mappings, &rows).for_each(|mapping| builder.mapping(mapping));
        let mut declared = HashSet::new();
        for row in &rows {
            let mut labels = Vec::new();
            let mut is_frame = |&address: &u64| match name_at(&names, address) {
                Some(label) if label.is_label => {
                    note_mark(&mut info.notes, &label.text, label.value());
                    // They come innermost first, and of two with one key the later wins.
                    labels.insert(0, (Cow::from(&label.text), Cow::from(&label.detail)));
                    false
                }
                Some(frame) if declared.insert(address) => {
                    note_mark(&mut info.notes, &frame.text, None);
                    builder.named_frame(address, &frame.text, Some(&frame.detail), frame.line);
                    true
                }
                _ => true,
            };
            let frames: Vec<_> = row.frames.iter().copied().filter(&mut is_frame).collect();
            let pid = Some(row.process.pid.load(Ordering::Relaxed)).filter(|&pid| pid != 0);
            let pid = pid.map(|pid| pid.to_string()).unwrap_or_default();
            let own = [("pid", pid.as_str()), ("process", &row.process.name)];
            for (key, value) in own.into_iter().chain(row.labels.into_iter().flatten()) {
                add_label(&mut labels, key, value, &mut info.notes);
            }
            let labels = builder.labels(labels.iter().map(|(key, value)| (&**key, &**value)));
            let stack = builder.stack(frames);
            builder.add(stack, labels, None, row.counts);
        }
        let mut profile = builder.finish();
        *profile.info_mut() = info;
        Ok(profile)
    }
}

/// A profile has one main executable. It is that of the program with the most memory.
fn with_main_first(mut mappings: Vec<Mapping>, rows: &[Row]) -> impl Iterator<Item = Mapping> {
    let mut sizes = HashMap::<u64, (u64, u64)>::new();
    for row in rows {
        let size = sizes.entry(row.process.executable).or_default();
        size.0 = size
            .0
            .saturating_add(row.counts[Column::InuseSpace].value as u64);
        size.1 = size
            .1
            .saturating_add(row.counts[Column::AllocSpace].value as u64);
    }
    let main = sizes.into_iter().max_by_key(|&(start, size)| (size, start));
    mappings.sort_by_key(|mapping| Some(mapping.start) != main.map(|main| main.0));
    mappings.into_iter()
}

impl Source for Collector {
    fn begin(&'static self, query: &Query) -> Result<Box<dyn Pending>> {
        let start = now();
        let window =
            (query.spec.view == View::Churn).then(|| self.tree().ledger.open_window(start));
        Ok(Box::new(Begun {
            collector: self,
            query: query.clone(),
            start,
            window,
        }))
    }

    fn whole_run(&'static self, query: &Query) -> Result<Profile> {
        self.take(query, None, self.whole_run, true)
    }

    fn largest(&self, limit: usize) -> Result<Profile> {
        let mut profile = self.take(&View::Heap.into(), None, None, false)?;
        profile.cap(limit, usize::MAX);
        Ok(profile)
    }

    fn open(&self, mapping: &Mapping, _main: &[u8]) -> io::Result<Option<File>> {
        self.tree().symbols.open(mapping)
    }

    fn names_at(&self, addresses: &[u64]) -> Result<Vec<Option<String>>> {
        let mappings = self.tree().symbols.mappings();
        let open = |mapping: &Mapping| self.open(mapping, &[]);
        Ok(jemalloc_prof::jemalloc_profile::function_names(
            &mappings, addresses, open,
        ))
    }

    fn heap_text(&self) -> Result<Vec<u8>> {
        let mut query = Query::from(View::Heap);
        query.format = jemalloc_prof::jemalloc_profile::pipeline::Format::Jeprof;
        jemalloc_prof::internal::render(&query, self.take(&query, None, None, false)?)
    }

    fn totals(&self) -> Result<Vec<(&'static str, u64)>> {
        let pids: Vec<_> = self
            .tree()
            .members()
            .filter_map(|member| member.1)
            .collect();
        let sizes = pids.into_iter().filter_map(resident);
        Ok((sizes
            .reduce(|a, b| a + b)
            .map(|rss| ("rss", rss))
            .into_iter())
        .collect())
    }

    fn stats_json(&self) -> Result<String> {
        Err(Error::Invalid(
            "jemalloc's statistics stay inside each process; leave out `full`, or have the program \
             call je_prof_serve()"
                .to_owned(),
        ))
    }

    fn status(&self) -> (Status, String) {
        let (tree, mut status) = (self.fresh(), Status::default());
        (status.available, status.sampling) = (true, true);
        status.rate = SampleRate::from_bytes(tree.rate).unwrap_or_default();
        (status.stacks, status.samples) = tree.ledger.sizes();
        let is_full = tree.ledger.totals_are_full();
        status
            .problems
            .extend(is_full.then_some(Problem::TotalsFull));
        // The tree has notes of its own for the second kind.
        let [marked, counted] = tree.limits();
        let marks: Vec<_> = marked.iter().map(ToString::to_string).collect();
        status.limits = [marked, counted, limits::reached()].concat();
        let mut text = format!(
            "sampling: yes\nrate: {}, for {:.1} s\nlive samples: {}\nstacks: {}\n",
            status.rate,
            (now() - tree.started) as f64 / 1e9,
            status.samples,
            status.stacks
        );
        let mut members: Vec<_> = (tree.members())
            .map(|(process, _)| {
                (
                    process.pid.load(Ordering::Relaxed),
                    printable(&process.name),
                )
            })
            .collect();
        members.sort();
        for (pid, name) in members {
            let _ = writeln!(text, "process: {pid} {name}");
        }
        let failures = self
            .workers
            .get()
            .into_iter()
            .flatten()
            .filter_map(Worker::last_error);
        for note in marks.into_iter().chain(tree.notes()).chain(failures) {
            let _ = writeln!(text, "note: {}", printable(&note));
        }
        (status, text)
    }

    fn command_line(&self) -> Vec<u8> {
        let line = self.fresh().command_line.clone().unwrap_or_default();
        line.strip_suffix(b"\0").unwrap_or(&line).to_vec()
    }
}
