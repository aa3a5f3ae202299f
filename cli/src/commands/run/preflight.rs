//! Finds out before a program starts whether the agent could see its memory.

use std::ffi::{CString, OsStr};
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jemalloc_prof_ledger::process::{Obstacle, Program};

use super::library::Agent;
use crate::failure::{Failure, Result, about};
use crate::terminal::warn;

const OWN: &str = "/proc/self/exe";
/// The kernel follows this many `#!` lines.
const INTERPRETERS: usize = 4;

fn is_executable(path: &Path) -> bool {
    (path.metadata()).is_ok_and(|facts| facts.is_file() && facts.mode() & 0o111 != 0)
}

/// The file that a shell would run for `name`.
fn find(name: &OsStr) -> Result<PathBuf> {
    let search = std::env::var_os("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin".into());
    let found = match name.as_bytes().contains(&b'/') {
        true => Some(PathBuf::from(name)).filter(|path| path.exists()),
        false => (std::env::split_paths(&search)
            .map(|directory| Path::new(".").join(directory).join(name)))
        .find(|path| is_executable(path)),
    };
    found.ok_or_else(|| {
        let text = format!(
            "{}: no such command; check its name and PATH",
            name.display()
        );
        Failure::WithCode(text, 127)
    })
}

/// The interpreter that a script names, or the one that it asks `env` for.
fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    File::open(script)
        .ok()?
        .take(256)
        .read_to_end(&mut start)
        .ok()?;
    let line = start
        .strip_prefix(b"#!")?
        .split(|&byte| byte == b'\n')
        .next()?;
    let mut words = line
        .split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty());
    let first = Path::new(OsStr::from_bytes(words.next()?));
    let second = words.next().filter(|_| first.ends_with("env"));
    Some((second.and_then(|name| find(OsStr::from_bytes(name)).ok())).unwrap_or(first.to_owned()))
}

/// The dynamic loader that started this command, told to take the libc that is beside it.
pub fn own_loader() -> Result<std::process::Command> {
    let own = Program::read(File::open(OWN).map_err(about(OWN.as_ref()))?);
    // A loader that was run as a program is itself the executable.
    let loader = own.and_then(|own| own.loader()).unwrap_or(OWN.into());
    let loader = loader.canonicalize().map_err(about(&loader))?;
    let mut command = std::process::Command::new(&loader);
    command.arg("--library-path").arg(loader.with_file_name(""));
    Ok(command)
}

/// Whether running it changes the process's rights, in which case the loader ignores `LD_PRELOAD`.
fn gains_rights(path: &Path) -> bool {
    let (Ok(facts), Ok(name)) = (path.metadata(), CString::new(path.as_os_str().as_bytes())) else {
        return false;
    };
    // SAFETY: these only read the process's user and group, and the size of a file's attribute.
    let (user, group, capabilities) = unsafe {
        let size = libc::getxattr(
            name.as_ptr(),
            c"security.capability".as_ptr(),
            std::ptr::null_mut(),
            0,
        );
        (libc::getuid(), libc::getgid(), size)
    };
    facts.mode() & libc::S_ISUID != 0 && facts.uid() != user
        || facts.mode() & libc::S_ISGID != 0 && facts.gid() != group
        || capabilities > 0 && user != 0
}

/// Warns if a program has an allocator beside `malloc`, whose objects the agent does not see.
pub fn warn_of_other_allocator(name: &dyn Display, program: &Program) {
    if let Some(allocator) = program.other_allocator() {
        let fix = match program.is_go() {
            true => "Go's own heap profile has the rest",
            false => "build it with the system's malloc, or in Rust with the crate jemalloc-prof",
        };
        warn(format_args!(
            "{name} has an allocator of its own, {allocator}, and only what it takes from malloc is \
             seen; {fix}"
        ));
    }
}

/// Fails if the agent cannot work in a program, and warns if it would see only a part.
fn judge(path: &Path, program: Option<&Program>) -> Result<()> {
    let refuse = |reason: &dyn Display| {
        Err(Failure::Failed(format!(
            "cannot profile {}: {reason}",
            path.display()
        )))
    };
    if gains_rights(path) {
        return refuse(
            &"it is setuid, setgid or has file capabilities, so the loader ignores the agent; run \
              jeheap as the file's owner, or run a plain copy",
        );
    }
    // What cannot be read, or is no ELF file, is left to the kernel to judge.
    let Some(program) = program else {
        return Ok(());
    };
    match program.obstacle() {
        Some(Obstacle::OwnMalloc) if program.has_our_jemalloc() => refuse(
            &"our jemalloc is built into it, so it needs no agent; have it call \
              jemalloc_prof::from_env(), and set JEMALLOC_PROF_OUTPUT or JEMALLOC_PROF_SERVE",
        ),
        Some(obstacle) => refuse(&obstacle),
        // The profile says that.
        None if program.has_our_jemalloc() => Ok(()),
        None => {
            warn_of_other_allocator(&path.display(), program);
            Ok(())
        }
    }
}

/// Whether the first allocator among these libraries is a jemalloc, if there is any.
fn is_jemalloc_first<'a>(libraries: impl Iterator<Item = &'a [u8]>) -> Option<bool> {
    let mut names =
        libraries.filter_map(|path| Path::new(OsStr::from_bytes(path)).file_name()?.to_str());
    let first = names.find(|name| name.contains("alloc") || name.starts_with("libc.so"))?;
    Some(first.starts_with("libjemalloc"))
}

/// A command that can be profiled.
pub struct Checked {
    /// The file to run.
    pub path: PathBuf,
    /// The library that leaves it on the kind of allocator that it has.
    pub agent: Agent,
    /// The same for the programs that it runs, of which only the environment is known.
    pub for_descendants: Agent,
}

pub fn check(name: &OsStr) -> Result<Checked> {
    let path = find(name)?;
    let chain = std::iter::successors(Some(path.clone()), |script| interpreter(script));
    let binary = chain.take(1 + INTERPRETERS).last().unwrap_or_default();
    let program = File::open(&binary).ok().and_then(Program::read);
    judge(&binary, program.as_ref())?;
    let preloaded = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    let preloaded = is_jemalloc_first(preloaded.as_bytes().split(|byte| b" :".contains(byte)));
    let needed = program.map(|it| it.libraries()).unwrap_or_default();
    let needed = || is_jemalloc_first(needed.iter().map(Vec::as_slice));
    let choose = |is_jemalloc| match is_jemalloc {
        Some(true) => Agent::Jemalloc,
        _ => Agent::Front,
    };
    Ok(Checked {
        path,
        agent: choose(preloaded.or_else(needed)),
        for_descendants: choose(preloaded),
    })
}
