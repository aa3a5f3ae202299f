//! Names, trims and filters a profile that has just been taken.

use std::io::BufReader;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use jemalloc_prof_ledger::memory::{has_room, preflight};
use jemalloc_prof_ledger::process::{Process, open_perf_map, program_name};
use jemalloc_profile::internal::query::Query;
use jemalloc_profile::internal::symbols::{DebugSearch, perf_map};
use jemalloc_profile::{Names, Profile};

use super::subject::{is_this_process, subject};
use super::symbolize::opener;
use crate::error::Result;
use crate::ffi::ctl;
use crate::runtime::stack::with_stack;

/// What reading lines takes beyond the profile's own working memory: pages of the file, and the cache.
const LINES_MEMORY: usize = 4 << 20;

/// Labels for all of this process's samples.
pub(crate) static PROCESS_LABELS: OnceLock<Vec<(String, String)>> = OnceLock::new();

/// Names the frames of a profile of this process, and trims the allocator's own.
///
/// A stripped file's symbols are looked for in `/usr/lib/debug` and where its `.gnu_debuglink`
/// points. Nothing is fetched.
///
/// With the feature `dwarf`, `Names::Lines` adds files, lines and inlined functions, and all that
/// is read is released again. `Names::Program` adds those of the executable, and keeps up to 2 MiB
/// of them for the next call. A file that cannot be used, such as a library replaced since it was
/// loaded, leaves its frames unnamed and a note in the profile.
///
/// # Errors
///
/// [`Error::OutOfMemory`](crate::Error::OutOfMemory) leaves the profile whole, for another try.
pub fn symbolize(profile: &mut Profile, names: Names) -> Result<()> {
    let mut query = Query::from(profile.info().view);
    (query.names, query.column) = (Some(names), Some(profile.info().default_column));
    with_stack(|| select(&query, profile))
}

pub(super) fn select(query: &Query, profile: &mut Profile) -> Result<()> {
    if is_this_process() {
        preflight(0)?;
        let line = subject().command_line();
        profile.set_run_name(&String::from_utf8_lossy(program_name(&line)));
    }
    for (key, value) in PROCESS_LABELS.get().into_iter().flatten() {
        preflight(profile.working_memory())?;
        profile.set_label(key, value);
    }
    if let Some(names) = query.names {
        name_generated_code(profile)?;
        let for_lines = usize::from(names != Names::Functions) * LINES_MEMORY;
        preflight(profile.working_memory() + for_lines)?;
        let open = opener(
            |it, is_main| subject().open(it, is_main),
            profile.mappings(),
        );
        for (mapping, error) in search().symbolize(profile, names, open) {
            let missing = match mapping.has_names() {
                // Nobody asked for them, and `jeheap` may yet find them.
                true if names == Names::UNASKED => continue,
                true => "lines",
                false => "names",
            };
            let note = format!("no {missing} for {}: {error}", mapping.file_name());
            profile.info_mut().notes.push(note);
        }
    }
    Ok(query.select(profile, has_room)?)
}

/// Looks for debug files on this machine, and remembers the program's lines.
fn search() -> DebugSearch<'static> {
    #[cfg_attr(not(feature = "dwarf"), expect(unused_mut))]
    let mut search = DebugSearch::default();
    #[cfg(feature = "dwarf")]
    {
        use jemalloc_profile::internal::symbols::LineCache;
        // Not a `LazyLock`, on which a forked child could wait for ever.
        static CACHE: LineCache = LineCache::new();
        search.cache = Some(&CACHE);
    }
    search
}

/// Names the code of a JIT in this process, if it has written a map.
fn name_generated_code(profile: &mut Profile) -> Result<()> {
    if !perf_map::is_wanted(profile) {
        return Ok(());
    }
    let (path, user) = (perf_map::path(std::process::id()), Process::own().user());
    let started = SystemTime::now() - Duration::from_nanos(ctl::ready()?.now);
    if let Some(map) = open_perf_map(path.as_ref(), user.as_slice(), started) {
        preflight(profile.working_memory())?;
        if let Err(error) = perf_map::name(profile, BufReader::new(map)) {
            (profile.info_mut().notes).push(format!("no names from {path}: {error}"));
        }
    }
    Ok(())
}
