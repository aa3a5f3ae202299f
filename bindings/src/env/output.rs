//! A file that always holds a recent profile, however the program ends.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use jemalloc_prof_files::{RunFile, Stamp};
use jemalloc_prof_ledger::{self as ledger, memory::has_room};
use jemalloc_profile::internal::query::{FileKind, Query};
use jemalloc_profile::internal::report::printable;
use jemalloc_profile::internal::timeline::axis;
use jemalloc_profile::internal::why::name_with_peak;
use jemalloc_profile::{Names, Profile, View};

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

/// An [`Output`] that has a path.
pub struct OutputFile {
    output: Output,
    file: RunFile,
}

/// This process's output. It is locked while it is written, and taken for the last time at exit.
static KEPT: PerProcess<Option<OutputFile>> = PerProcess::new();

pub(super) fn complain(error: Error) {
    let _ = writeln!(
        io::stderr(),
        "jemalloc-prof: {}",
        printable(&error.to_string())
    );
}

impl Output {
    /// The profile as of now, with its names. `is_complete` says that the run is over.
    pub fn take(&self, names: Names, is_complete: bool) -> Result<Profile> {
        let names = Some(names);
        let query = Query {
            names,
            ..self.query.clone()
        };
        // A complete profile may also be for `jeheap`'s table.
        let kind = self.path.as_deref().map_or(FileKind::Pprof, FileKind::of);
        let has_timeline = is_complete || matches!(kind, FileKind::Pprof | FileKind::Page);
        with_stack(|| {
            let source = subject().whole_run(&query)?;
            let mut profile = ledger::views::begin(source, &query)?.finish()?;
            if has_timeline && !query.spec.explains {
                if let Err(error) = ledger::views::timeline::add(&mut profile, source) {
                    let note = format!("the timeline is left out: {error}");
                    profile.info_mut().notes.push(note);
                }
                axis(&mut profile).has_ended = is_complete;
            }
            let select = |profile| views::select(&query, profile);
            let peak = (has_timeline && !query.spec.explains).then(|| subject().peak());
            let mut profile = match peak.flatten() {
                Some((peak, survey)) => name_with_peak(profile, peak, survey, select)?,
                None => select(profile)?,
            };
            if !is_complete {
                profile.info_mut().mark_unfinished();
            }
            Ok(profile)
        })
    }

    /// Such a profile as the bytes of a file.
    pub fn encode(&self, kind: FileKind, profile: Profile) -> Result<Vec<u8>> {
        with_stack(|| match kind.format() {
            Some(_) => Ok(self.query.render_file(kind, profile, has_room)?),
            None => self.encode_for_the_web(kind, profile),
        })
    }

    #[cfg(feature = "http")]
    fn encode_for_the_web(&self, kind: FileKind, mut profile: Profile) -> Result<Vec<u8>> {
        use jemalloc_prof_viewer::{Saved, report_of};
        use jemalloc_profile::internal::{json, query::Format};

        self.query.shape(&mut profile, has_room)?;
        if kind == FileKind::Json {
            // Each frame is an object of about six times the size of its name.
            ledger::memory::preflight(Format::Folded.extra_memory(&profile).saturating_mul(6))?;
            return Ok(json::samples(&profile, Vec::new()).into());
        }
        let reporter = |profile: &Profile| report_of(profile, None, has_room);
        let mut saved = Saved::new(String::new(), &reporter);
        saved.add(profile)?;
        Ok(saved.page().html.into())
    }

    #[cfg(not(feature = "http"))]
    fn encode_for_the_web(&self, kind: FileKind, _: Profile) -> Result<Vec<u8>> {
        let feature = if kind == FileKind::Svg {
            "flamegraph"
        } else {
            "http"
        };
        Err(Error::Invalid(format!(
            "name a .pb.gz file, or build with jemalloc-prof's feature `{feature}` for this format"
        )))
    }

    /// Makes sure that the file can be written, if there is to be one. Nothing shows on the disk yet.
    pub fn prepare(&self) -> Result<Option<OutputFile>> {
        let Some(path) = self.path.clone() else {
            return Ok(None);
        };
        let (output, file) = (self.clone(), RunFile::new(path, None));
        let mut file = OutputFile { output, file };
        let first = self
            .take(Names::Functions, false)
            .map_err(about("OUTPUT"))?;
        file.put(first, RunFile::prepare).map(|()| Some(file))
    }
}

impl OutputFile {
    fn failed(&self, source: io::Error) -> Error {
        about("OUTPUT")(Error::io(
            format!("write {}", self.file.path().display()),
            source,
        ))
    }

    fn put(
        &mut self,
        profile: Profile,
        how: impl FnOnce(&mut RunFile, &[u8]) -> io::Result<()>,
    ) -> Result<()> {
        let bytes = self.output.encode(FileKind::of(self.file.path()), profile);
        how(&mut self.file, &bytes.map_err(about("OUTPUT"))?).map_err(|error| self.failed(error))
    }

    /// Moves the last run's file aside, and puts an unfinished profile in its place.
    pub fn begin(&mut self) -> Result<()> {
        self.file.begin().map_err(|error| self.failed(error))
    }

    /// Replaces this run's file with a profile from [`Output::take`].
    pub fn write(&mut self, profile: Profile) -> Result<()> {
        let memory = profile.total()[profile.info().default_column].value as u64;
        self.put(profile, |file, bytes| file.write(bytes, memory))
    }

    /// Lets another process write this run's file.
    pub fn stamp(&self) -> Option<Stamp> {
        self.file.stamp()
    }

    fn refresh(&mut self, is_complete: bool) -> Result<()> {
        let names = match is_complete {
            true => Names::UNASKED,
            false => Names::Functions,
        };
        let profile = self.output.take(names, is_complete);
        self.write(profile.map_err(about("OUTPUT"))?)
    }

    /// Writes the file now, each second and at exit. A forked child leaves it alone.
    pub(super) fn keep_fresh(mut self) -> Result<()> {
        extern "C" fn at_exit() {
            if let Some(mut file) = KEPT.lock().take() {
                file.refresh(true).unwrap_or_else(complain);
            }
        }
        static REGISTERED: AtomicBool = AtomicBool::new(false);

        self.begin()?;
        if KEPT.lock().replace(self).is_some() {
            return Ok(());
        }
        at_exit_once(&REGISTERED, at_exit)?;
        spawn(c"jemalloc-output", || {
            let (mut written_peak, mut was_failing) = (None, false);
            loop {
                std::thread::sleep(PERIOD);
                views::timeline::note_rss();
                let mut kept = KEPT.lock();
                let Some(file) = &mut *kept else { return };
                let peak = ctl::ready().ok().map(|status| status.peak_generation);
                if file.output.query.spec.view != View::Peak || peak != written_peak || was_failing
                {
                    let error = file.refresh(false).err();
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
