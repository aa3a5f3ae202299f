//! The tree as a source of profiles, for the routes, the output file, push and the watcher.

use std::fmt::Write;
use std::fs::File;
use std::io;
use std::sync::atomic::Ordering;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, SystemTime};

use jemalloc_prof::internal::why::Effort;
use jemalloc_prof::internal::{Pending, Source, limits, printable};
use jemalloc_prof::jemalloc_profile::internal::query::Query;
use jemalloc_prof::jemalloc_profile::internal::why::{Accounts, set_accounts};
use jemalloc_prof::jemalloc_profile::{Info, Mapping, View};
use jemalloc_prof::{Error, Problem, Profile, Result, SampleRate, Status, Worker};

use super::census::survey;
use super::ledger::Row;
use super::legend::Legend;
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

    /// The same, with what every profile says of it, and the time.
    fn look(&self) -> Result<(MutexGuard<'_, Tree>, Info, u64)> {
        let mut info = Info::default();
        let totals = self.totals()?.into_iter();
        info.totals = totals.map(|(name, bytes)| (name.into(), bytes)).collect();
        let (tree, now, wall) = (self.fresh(), now(), SystemTime::now());
        (info.time, info.sample_rate) = (Some(wall), tree.rate);
        info.sampling_since = wall.checked_sub(Duration::from_nanos(now - tree.started));
        Ok((tree, info, now))
    }

    /// `start` is that of the query's window. With `unfreed`, what ended processes left counts as live.
    fn take(
        &self,
        query: &Query,
        start: Option<u64>,
        window: Option<u64>,
        unfreed: bool,
    ) -> Result<Profile> {
        let (mut tree, mut info, now) = self.look()?;
        let wall = SystemTime::now();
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
        (info.view, info.notes) = (query.spec.view, tree.notes());
        let legend = legend(&tree);
        drop(tree);
        Ok(legend.profile(info, &rows))
    }
}

fn legend(tree: &Tree) -> Legend {
    Legend {
        mappings: tree.symbols.mappings(),
        names: tree.names.places(),
    }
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
        // An empty capture would be the newest, and so the one that is read.
        if self.tree().members().next().is_none() {
            return Err(Error::Invalid(
                "the program has ended, so there is no capture".to_owned(),
            ));
        }
        profile.cap(limit, usize::MAX);
        Ok(profile)
    }

    fn detailed(&self, effort: Effort) -> Result<Profile> {
        let (tree, mut info, now) = self.look()?;
        let (details, processes) = (tree.ledger.details(effort, now)?, tree.processes());
        let legend = legend(&tree);
        info.notes = tree.notes();
        drop(tree);

        let mut survey = survey(&processes, details.samples, effort)?;
        for (site, nanoseconds) in details.lives {
            survey.add_life(site, nanoseconds)?;
        }
        let row = |(site, mark, counts)| {
            let (site, mark) = (details.sites.get(&site)?.clone(), Some(mark));
            Some(Row {
                mark,
                counts,
                ..site
            })
        };
        let rows: Vec<_> = survey.rows()?.into_iter().filter_map(row).collect();
        info.notes.append(&mut survey.notes);
        let mut profile = legend.profile(info, &rows);
        set_accounts(&mut profile, survey.accounts);
        Ok(profile)
    }

    fn accounts(&self) -> Result<Accounts> {
        // An interpreter's pooled objects are known only from their samples.
        let tree = self.fresh();
        let (details, processes) = (tree.ledger.details(Effort::Full, now())?, tree.processes());
        drop(tree);
        Ok(survey(&processes, details.samples, Effort::Full)?.accounts)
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
        query.format = jemalloc_prof::jemalloc_profile::internal::query::Format::Jeprof;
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
        [status.truncated_backtraces, status.short_backtraces] = tree.names.cut_backtraces();
        let is_full = tree.ledger.totals_are_full();
        status
            .problems
            .extend(is_full.then_some(Problem::TotalsFull));
        // The tree has notes of its own for the second kind.
        let [marked, counted] = tree.limits();
        let mut marks: Vec<_> = marked.iter().map(ToString::to_string).collect();
        marks.extend(is_full.then(|| {
            "the alloc columns of new stacks go to `[other stacks]` until they prove heavy"
                .to_owned()
        }));
        status.limits = [marked, counted, limits::reached()].concat();
        let mut text = format!(
            "sampling: yes\nrate: {}, for {:.1} s\nlive samples: {}\nstacks: {}\n\
             backtraces: {} truncated, {} short\n",
            status.rate,
            (now() - tree.started) as f64 / 1e9,
            status.samples,
            status.stacks,
            status.truncated_backtraces,
            status.short_backtraces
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
