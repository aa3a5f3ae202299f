//! Whose heap the routes, the output file, push and the watcher report on.

use std::fs::File;
use std::io;
use std::sync::OnceLock;

use jemalloc_prof_ledger::source::Source;
use jemalloc_profile::internal::query::Query;
use jemalloc_profile::internal::why::Peak;
use jemalloc_profile::{Mapping, Profile};

use super::status::{Problem, Status, status};
use super::store::Store;
use super::symbolize;
use crate::error::{Error, Result};
use crate::ffi::{dump, stats};

/// What is reported on: this process, or in the agent's collector a tree of others. Every view comes
/// from its [`Source`]. The rest is for naming, and for the pages that are not profiles.
pub trait Subject: Sync {
    /// The heap as it is.
    fn source(&'static self) -> &'static dyn Source;

    /// The heap for an output file, which is taken again and again, and so cannot wait for a window.
    fn whole_run(&'static self, query: &Query) -> Result<&'static dyn Source>;

    /// The peak of RSS, if that is followed, with a detailed profile from near it.
    fn peak(&self) -> Option<(Peak, Profile)> {
        None
    }

    /// Whether the program still runs.
    fn is_running(&self) -> bool;

    /// Opens the file of one of a profile's mappings.
    fn open(&self, mapping: &Mapping, is_main: bool) -> io::Result<Option<File>>;

    /// The name at each address.
    fn names_at(&self, addresses: &[u64]) -> Result<Vec<Option<String>>>;

    /// The heap as text for jeprof.
    fn heap_text(&self) -> Result<Vec<u8>>;

    /// Totals in bytes, by name.
    fn totals(&self) -> Result<Vec<(&'static str, u64)>>;

    /// All of jemalloc's statistics.
    fn stats_json(&self) -> Result<String>;

    /// The profiler's state, and a report of it for people.
    fn status(&self) -> (Status, String);

    /// The program's arguments, with a NUL between them.
    fn command_line(&self) -> Vec<u8>;
}

static OTHER: OnceLock<&'static dyn Subject> = OnceLock::new();

/// Makes this process report on another subject than itself, for good.
pub fn set_subject(subject: &'static dyn Subject) {
    let _ = OTHER.set(subject);
}

pub(super) fn is_this_process() -> bool {
    OTHER.get().is_none()
}

pub(crate) fn subject() -> &'static dyn Subject {
    OTHER.get().copied().unwrap_or(&ThisProcess)
}

struct ThisProcess;

impl Subject for ThisProcess {
    fn source(&'static self) -> &'static dyn Source {
        &Store
    }

    fn whole_run(&'static self, query: &Query) -> Result<&'static dyn Source> {
        match query.duration() {
            None => Ok(&Store),
            Some(_) => Err(Error::Invalid(format!(
                "{} needs a window, which a file cannot have here; choose another view",
                query.spec.name
            ))),
        }
    }

    fn is_running(&self) -> bool {
        true
    }

    fn open(&self, mapping: &Mapping, is_main: bool) -> io::Result<Option<File>> {
        symbolize::open_own(mapping, is_main)
    }

    fn names_at(&self, addresses: &[u64]) -> Result<Vec<Option<String>>> {
        symbolize::names_at(addresses)
    }

    fn heap_text(&self) -> Result<Vec<u8>> {
        dump::dump()
    }

    fn totals(&self) -> Result<Vec<(&'static str, u64)>> {
        match jemalloc_sys_fork::GUEST {
            true => Ok(Vec::from_iter(stats::rss().map(|rss| ("rss", rss)))),
            false => Ok(stats::stats()?.named().collect()),
        }
    }

    fn stats_json(&self) -> Result<String> {
        stats::stats_json()
    }

    fn status(&self) -> (Status, String) {
        let mut status = status();
        // That problem is about the calling thread, which is ours and is never sampled.
        status.problems.retain(|&found| found != Problem::ThreadOff);
        let text = status.to_string();
        (status, text)
    }

    fn command_line(&self) -> Vec<u8> {
        let arguments = std::env::args_os().map(|argument| argument.into_encoded_bytes());
        arguments.collect::<Vec<_>>().join(&0)
    }
}
