//! A file that always holds a recent profile, however the program ends.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::time::Duration;
use std::{fs, process};

use jemalloc_prof_ledger as ledger;
use jemalloc_profile::internal::query::Query;
use jemalloc_profile::internal::report::printable;
use jemalloc_profile::{Names, View};

use super::about;
use crate::error::{Error, Result};
use crate::ffi::ctl;
use crate::runtime::at_exit_once;
use crate::runtime::fork::PerProcess;
use crate::runtime::stack::with_stack;
use crate::runtime::thread::spawn;
use crate::views::{self, subject::subject};

const PERIOD: Duration = Duration::from_secs(1);

/// Where a profile of the whole run goes, and which.
#[derive(Clone)]
pub struct Output {
    /// Without it, nothing is written.
    pub path: Option<PathBuf>,
    /// The view.
    pub query: Query,
}

/// This process's output. It is locked while it is written, and taken for the last time at exit.
static KEPT: PerProcess<Option<Output>> = PerProcess::new();

/// Replaces the file in one step, so that a reader or a kill never finds half of it.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    if path.metadata().is_ok_and(|facts| !facts.is_file()) {
        return Err(io::Error::other("it is not a regular file; name one"));
    }
    let path = path.canonicalize().unwrap_or(path.to_owned());
    let partial = path.with_file_name(format!(".jemalloc-prof-{}.partial", process::id()));
    let _ = fs::remove_file(&partial);
    let written = fs::File::create_new(&partial).and_then(|mut file| file.write_all(bytes));
    let renamed = written.and_then(|()| fs::rename(&partial, path));
    renamed.inspect_err(|_| drop(fs::remove_file(&partial)))
}

fn complain(error: Error) {
    let _ = writeln!(
        io::stderr(),
        "jemalloc-prof: {}",
        printable(&error.to_string())
    );
}

impl Output {
    /// The profile as of now, as pprof.
    pub fn render(&self, names: Names) -> Result<Vec<u8>> {
        let names = Some(names);
        let query = Query {
            names,
            ..self.query.clone()
        };
        with_stack(|| {
            let pending = ledger::views::begin(subject().whole_run(&query)?, &query)?;
            views::render(&query, pending.finish()?)
        })
    }

    /// Writes the file, if there is one, and returns what it holds.
    pub fn write(&self, names: Names) -> Result<Option<Vec<u8>>> {
        let Some(path) = &self.path else {
            return Ok(None);
        };
        let bytes = self.render(names).map_err(about("OUTPUT"))?;
        let failed =
            |source| about("OUTPUT")(Error::io(format!("write {}", path.display()), source));
        replace(path, &bytes).map_err(failed).map(|()| Some(bytes))
    }

    /// Writes the file each second and at exit. A forked child leaves it alone.
    pub(super) fn keep_fresh(self) -> Result<()> {
        extern "C" fn at_exit() {
            if let Some(output) = KEPT.lock().take() {
                output.write(Names::Functions).map_or_else(complain, drop);
            }
        }
        static REGISTERED: AtomicBool = AtomicBool::new(false);

        if self.path.is_none() || KEPT.lock().replace(self).is_some() {
            return Ok(());
        }
        at_exit_once(&REGISTERED, at_exit)?;
        spawn(c"jemalloc-output", || {
            let (mut written_peak, mut was_failing) = (None, false);
            loop {
                std::thread::sleep(PERIOD);
                let kept = KEPT.lock();
                let Some(output) = &*kept else { return };
                let peak = ctl::ready().ok().map(|status| status.peak_generation);
                if output.query.spec.view != View::Peak || peak != written_peak || was_failing {
                    let error = output.write(Names::Functions).err();
                    // The exit handler waits for this lock, and its thread may hold standard error's.
                    drop(kept);
                    let is_new = !std::mem::replace(&mut was_failing, error.is_some());
                    error.filter(|_| is_new).into_iter().for_each(complain);
                    written_peak = peak;
                }
            }
        })
    }
}
