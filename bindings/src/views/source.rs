//! Whose heap the routes, the output file, push and the watcher report on.

use std::fs::File;
use std::io;
use std::sync::OnceLock;

use jemalloc_profile::internal::query::Query;
use jemalloc_profile::internal::why::Accounts;
use jemalloc_profile::{Mapping, Profile, View};

use super::status::{Problem, Status, status};
use super::why::{self, Effort};
use super::{Pending, churn, heap, largest, leaks, peak, symbolize};
use crate::error::{Error, Result};
use crate::ffi::{dump, stats};

/// A source of profiles: this process, or in the agent's collector a tree of others.
pub trait Source: Sync {
    /// Begins the profile that `query` asks for. The heap view is always of one moment here.
    fn begin(&'static self, query: &Query) -> Result<Box<dyn Pending>>;

    /// The profile for an output file, which is taken again and again, and so cannot wait.
    fn whole_run(&'static self, query: &Query) -> Result<Profile>;

    /// What is live on about `limit` stacks, and the sum of the rest.
    fn largest(&self, limit: usize) -> Result<Profile>;

    /// The live samples with their ages, the holes that they pin, and the parts of RSS.
    fn detailed(&self, effort: Effort) -> Result<Profile>;

    /// The parts of RSS alone.
    fn accounts(&self) -> Result<Accounts>;

    /// Opens the file of one of a profile's mappings. `main` is the executable's path.
    fn open(&self, mapping: &Mapping, main: &[u8]) -> io::Result<Option<File>>;

    /// The name at each address.
    fn names_at(&self, addresses: &[u64]) -> Result<Vec<Option<String>>>;

    /// The heap as text for jeprof.
    fn heap_text(&self) -> Result<Vec<u8>>;

    /// Totals in bytes, by name.
    fn totals(&self) -> Result<Vec<(&'static str, u64)>>;

    /// All of jemalloc's statistics.
    fn stats_json(&self) -> Result<String>;

    /// The profiler's state, and the same for people.
    fn status(&self) -> (Status, String);

    /// The program's arguments, with a NUL between them.
    fn command_line(&self) -> Vec<u8>;
}

static OTHER: OnceLock<&'static dyn Source> = OnceLock::new();

/// Makes this process report on another source than itself, for good.
pub fn set_source(source: &'static dyn Source) {
    let _ = OTHER.set(source);
}

pub(crate) fn source() -> &'static dyn Source {
    OTHER.get().copied().unwrap_or(&ThisProcess)
}

struct ThisProcess;

impl Source for ThisProcess {
    fn begin(&'static self, query: &Query) -> Result<Box<dyn Pending>> {
        match query.spec.view {
            View::Heap => Ok(Box::new(|| heap::take(false))),
            View::Peak => Ok(Box::new(peak::take)),
            View::Leaks => leaks::begin(query),
            View::Churn => Ok(Box::new(churn::Churn::start()?)),
            view => Err(Error::Invalid(format!(
                "this jemalloc-prof cannot take a {view} profile; upgrade it"
            ))),
        }
    }

    fn whole_run(&'static self, query: &Query) -> Result<Profile> {
        match query.duration() {
            None => self.begin(query)?.finish(),
            Some(_) => Err(Error::Invalid(format!(
                "{} needs a window, which a file cannot have here; choose another view",
                query.spec.name
            ))),
        }
    }

    fn largest(&self, limit: usize) -> Result<Profile> {
        largest::take(limit)
    }

    fn detailed(&self, effort: Effort) -> Result<Profile> {
        why::detailed(effort)
    }

    fn accounts(&self) -> Result<Accounts> {
        why::accounts()
    }

    fn open(&self, mapping: &Mapping, main: &[u8]) -> io::Result<Option<File>> {
        symbolize::open_own(mapping, main)
    }

    fn names_at(&self, addresses: &[u64]) -> Result<Vec<Option<String>>> {
        symbolize::names_at(addresses)
    }

    fn heap_text(&self) -> Result<Vec<u8>> {
        dump::dump()
    }

    fn totals(&self) -> Result<Vec<(&'static str, u64)>> {
        Ok(stats::stats()?.named().collect())
    }

    fn stats_json(&self) -> Result<String> {
        stats::stats_json()
    }

    fn status(&self) -> (Status, String) {
        let mut status = status();
        // That is about the calling thread, which is ours and is never sampled.
        status.problems.retain(|&found| found != Problem::ThreadOff);
        let text = status.to_string();
        (status, text)
    }

    fn command_line(&self) -> Vec<u8> {
        let arguments = std::env::args_os().map(|argument| argument.into_encoded_bytes());
        arguments.collect::<Vec<_>>().join(&0)
    }
}
