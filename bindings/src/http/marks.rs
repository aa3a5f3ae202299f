//! The heaps that the viewer has marked, to show what has changed since.

use std::collections::VecDeque;
use std::time::SystemTime;

use ::http::StatusCode;
use jemalloc_prof_ledger::memory::preflight;
use jemalloc_prof_ledger::views::heap::{compare, take_after};
use jemalloc_profile::internal::identity::has_new_build;
use jemalloc_profile::{Names, Profile};

use super::error::HttpError;
use crate::error::Result;
use crate::views::{heap_now, subject::subject};

/// Besides the newest, marks are kept up to this number and these bytes.
const OLDER_MARKS: usize = 7;
const OLDER_BYTES: usize = 4 << 20;

struct Mark {
    /// Its time in Unix milliseconds, so that no link finds a restarted node's mark by mistake.
    id: u64,
    pprof: Vec<u8>,
    working_memory: usize,
}

/// The newest first.
#[derive(Default)]
pub(super) struct Marks(VecDeque<Mark>);

impl Marks {
    pub(super) fn add(&mut self) -> Result<u64> {
        let heap = heap_now()?;
        let working_memory = heap.working_memory();
        preflight(working_memory)?;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let id = (now.as_millis() as u64).max(self.0.front().map_or(0, |newest| newest.id + 1));
        let mut bytes = 0;
        self.0.truncate(OLDER_MARKS);
        self.0.retain(|older| {
            bytes += older.pprof.len();
            bytes <= OLDER_BYTES
        });
        let pprof = heap.to_pprof();
        self.0.push_front(Mark {
            id,
            pprof,
            working_memory,
        });
        Ok(id)
    }

    /// `names` are those that the answer is to get.
    pub(super) fn change_since(&self, id: u64, names: Option<Names>) -> Result<Profile, HttpError> {
        let mark = self.0.iter().find(|mark| mark.id == id).ok_or_else(|| {
            let text = "that mark is gone, after a restart or newer marks; mark again";
            HttpError::new(StatusCode::GONE, text)
        })?;
        preflight(mark.working_memory)?;
        let mut earlier = Profile::parse(&mark.pprof)?;
        let mut now = take_after(subject().source(), &earlier)?;
        // Two builds of a worker or a plugin meet only by their names.
        if let Some(names) = names.filter(|_| has_new_build(&now, &earlier)) {
            crate::symbolize(&mut now, names)?;
            crate::symbolize(&mut earlier, names)?;
        }
        let mut change = compare(Profile::since, &now, &earlier)?;
        let note = jemalloc_profile::internal::why::unexplained_change(&now, &earlier);
        change.info_mut().notes.extend(note);
        Ok(change)
    }
}
