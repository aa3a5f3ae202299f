//! All that is found out, and refused, before the target is touched.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use jemalloc_prof_ledger::process::{Line, Process, Program};
use object::read::elf::ElfFile64;
use object::{Endianness, Object as _, ObjectSection, ObjectSegment, ObjectSymbol, ReadCache};

use super::objects::{Object, newest_glibc};
use super::profiled;
use super::target::{Status, Target, refusal, word_at};
use crate::failure::{Failure, Result};

/// How `maps` names the library, once it has been attached.
pub const LIBRARY_NAME: &str = "/memfd:libjeheap.so";
pub const BUSY: &str = "another `jeheap attach` is reading it; end that one, or ask its address";
const CAP_SYS_PTRACE: u64 = 1 << 19;
pub const CAP_SYS_ADMIN: u64 = 1 << 21;
/// How often to read the list of libraries, which the target may be changing.
const READINGS: usize = 20;

/// Our library, as a file.
pub struct Library {
    /// As much of it as the loader reads. Symbols would only take the target's memory.
    pub image: &'static [u8],
    /// The offset of `jeheap_attach`.
    pub entry: u64,
    /// The minor number of the oldest glibc that it runs on.
    glibc: u32,
}

impl Library {
    pub fn new(image: &'static [u8]) -> Result<Self> {
        let read = || {
            let elf = ElfFile64::<Endianness>::parse(image).ok()?;
            let entry = (elf.dynamic_symbols()).find(|it| it.name() == Ok("jeheap_attach"))?;
            let ends = (elf.segments().map(|it| it.file_range())).map(|(start, len)| start + len);
            Some(Self {
                image: image.get(..ends.max()? as usize)?,
                entry: entry.address(),
                glibc: newest_glibc(elf.section_by_name(".dynstr")?.data().ok()?),
            })
        };
        read().ok_or(Failure::Failed(
            "this jeheap's library is damaged; install it again".into(),
        ))
    }
}

/// What the target has loaded.
pub struct Loaded {
    pub maps: Vec<Line>,
    pub objects: Vec<Object>,
    pub loader: Object,
    pub libc: Object,
}

fn setting(name: &str) -> Option<u32> {
    let text = std::fs::read_to_string(Path::new("/proc/sys").join(name)).ok()?;
    text.trim().parse().ok()
}

/// The likeliest reason why a thread may not be traced.
pub fn no_permission(pid: u32, thread: &Process) -> Failure {
    let tracer = Status::of(thread).and_then(|it| it.number("TracerPid"));
    if let Some(tracer) = tracer.filter(|&tracer| tracer != 0) {
        return refusal(
            pid,
            format_args!("process {tracer} is tracing it; end that first"),
        );
    }
    let own = Status::of(&Process::own());
    let is_capable = own.is_some_and(|it| it.bits("CapEff") & CAP_SYS_PTRACE != 0);
    let cause = match setting("kernel/yama/ptrace_scope") {
        Some(3) => {
            "kernel.yama.ptrace_scope is 3, which forbids all tracing; restart it under \
                    `jeheap run`"
        }
        _ if is_capable => {
            "no permission to trace it, despite CAP_SYS_PTRACE; a security module, \
                            a seccomp filter or a user namespace confines jeheap, so run it on the host"
        }
        _ if thread.user() != Process::own().user() => {
            "it is another user's, or has changed its user; run jeheap as root, and in a \
             container with CAP_SYS_PTRACE"
        }
        Some(1 | 2) => {
            "kernel.yama.ptrace_scope forbids tracing it; run jeheap as root, and in a \
                        container with CAP_SYS_PTRACE"
        }
        _ => {
            "no permission to trace it; run jeheap as root, and in a container with CAP_SYS_PTRACE"
        }
    };
    refusal(pid, cause)
}

/// Opens the process, if it is one that can be traced now.
pub fn open(pid: u32) -> Result<Target> {
    let refuse = |reason: &str| Err(refusal(pid, reason));
    let process = Process::of(pid);
    let Some(status) = Status::of(&process) else {
        return refuse("there is no such process; give its pid as `ps` shows it here");
    };
    let own = Status::of(&Process::own());
    if own
        .as_ref()
        .is_none_or(|own| own.text("NSpid").contains('\t'))
    {
        return refuse("/proc belongs to another pid namespace than jeheap's; mount its own");
    }
    if let Some(group) = status
        .number("Tgid")
        .filter(|&group| group != u64::from(pid))
    {
        return refuse(&format!("it is a thread; give its process, {group}"));
    }
    if pid == std::process::id() {
        return refuse("it is this jeheap; give another pid");
    }
    if status.number("TracerPid") > Some(0) {
        return Err(no_permission(pid, &process));
    }
    match status.text("State").chars().next() {
        Some('T') => return refuse("it is stopped; let it go on with `kill -CONT` first"),
        Some('Z' | 'X') => return refuse("it has ended, or its first thread has"),
        _ if status.text("VmRSS").is_empty() => return refuse("it has no memory of its own"),
        _ => {}
    }
    let target = Target::open(pid).map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => no_permission(pid, &process),
        _ => refusal(pid, format_args!("its memory cannot be opened: {error}")),
    })?;
    // Two commands at once would each load the library. This lock lasts as long as we do.
    // SAFETY: the call only takes a lock on a file that is open.
    if unsafe { libc::flock(target.memory.as_raw_fd(), libc::LOCK_EX | libc::LOCK_NB) } != 0
        && io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock
    {
        return refuse(BUSY);
    }
    Ok(target)
}

/// Reads what the target has loaded, unless our library cannot work in it.
pub fn check(target: &Target, library: &Library) -> Result<Loaded> {
    let refuse = |reason: &str| Err(target.refusal(reason));
    if let Some(advice) = profiled::advice(target) {
        return refuse(&advice);
    }
    let program = target.process.program();
    if program.as_ref().is_some_and(Program::is_go) {
        return refuse(
            "it is a Go program, whose heap is not malloc's; use Go's own net/http/pprof",
        );
    }
    if let Some(obstacle) = program.and_then(|program| program.obstacle()) {
        return Err(target.refusal(obstacle));
    }
    let mut readings = std::iter::repeat_with(|| read_loaded(target)).take(READINGS);
    let Some(loaded) = readings.find_map(|loaded| loaded) else {
        return refuse("glibc was not found in it; if it is only starting, try again");
    };
    let is_sanitizer = |object: &Object| {
        let entries = ["__asan_init", "__tsan_init", "__msan_init", "__lsan_init"];
        entries.iter().any(|it| object.symbol(target, it).is_some())
    };
    // A sanitizer's library comes first, after the executable and the vDSO.
    if loaded.objects.iter().take(4).any(is_sanitizer) {
        return refuse("it has a sanitizer's allocator; build it without the sanitizer");
    }
    let glibc = newest_glibc(&loaded.libc.strings(target).unwrap_or_default());
    if glibc < library.glibc {
        return refuse(&format!(
            "its glibc is older than 2.{}, which this jeheap's library needs; build jeheap \
             against an older glibc",
            library.glibc
        ));
    }
    if installed_glibc(target, &loaded.libc).is_some_and(|installed| installed != glibc) {
        return refuse(
            "another version of glibc has been installed since it started, and our library would \
             load parts of that; restart it",
        );
    }
    match obstacle(target) {
        Some(reason) => refuse(reason),
        None => Ok(loaded),
    }
}

/// The version of the libc that has taken the place of the process's own on disk, if one has.
fn installed_glibc(target: &Target, libc: &Object) -> Option<u32> {
    let old = Path::new(libc.path.strip_suffix(" (deleted)")?);
    let path = target.process.inside(&old.with_file_name("libc.so.6"))?;
    let file = ReadCache::new(path.is_file().then(|| File::open(&path))?.ok()?);
    let elf = ElfFile64::<Endianness, _>::parse(&file).ok()?;
    Some(newest_glibc(elf.section_by_name(".dynstr")?.data().ok()?))
}

fn read_loaded(target: &Target) -> Option<Loaded> {
    let maps = target.process.mappings();
    let vector = std::fs::read(target.process.path("auxv")).ok()?;
    let base = (vector.chunks_exact(16)).find(|entry| word_at(entry, 0) == libc::AT_BASE);
    // A loader that was run by name is the executable, and has no entry there.
    let base = (base
        .map(|entry| word_at(entry, 8))
        .filter(|&base| base != 0))
    .or_else(|| {
        let loader = maps.iter().find(|line| line.name.contains("/ld-"))?;
        Some(loader.range.start)
    })?;
    let loader = Object::at(target, &maps, base).ok()?;
    let objects = loader.loaded(target, &maps).ok()?;
    let is_libc = |object: &&Object| object.symbol(target, "gnu_get_libc_version").is_some();
    Some(Loaded {
        libc: objects.iter().find(is_libc)?.clone(),
        maps,
        objects,
        loader,
    })
}

/// What is wrong with the process's surroundings, and the fix.
fn obstacle(target: &Target) -> Option<&'static str> {
    let threads = target.threads().into_iter();
    let threads: Vec<_> =
        (threads.filter_map(|id| Status::of(&target.process.thread(id.into())))).collect();
    let has_seccomp = |mode| threads.iter().any(|it| it.number("Seccomp") == Some(mode));
    let own = Status::of(&Process::own())?;
    let reads_filters = own.bits("CapEff") & CAP_SYS_ADMIN != 0 && own.number("Seccomp") == Some(0);
    if has_seccomp(1) {
        Some("it is in seccomp's strict mode, which kills it for nearly any call")
    } else if has_seccomp(2) && !reads_filters {
        Some(
            "it has a seccomp filter, which might kill it for our system calls. To read the filter, \
             jeheap needs CAP_SYS_ADMIN and no filter of its own; run it as root on the host, or in \
             a privileged debug container",
        )
    } else if (threads.iter()).any(|it| it.text("x86_Thread_features").contains("shstk")) {
        Some("it has shadow stacks, which forbid our way back; restart it under `jeheap run`")
    } else if !sees_itself(target) {
        Some(
            "it has no /proc of its own, through which it would load our library; mount one in its \
             root, or restart it under `jeheap run`",
        )
    } else if setting("vm/memfd_noexec") == Some(2) {
        Some(
            "vm.memfd_noexec is 2, which forbids code in a memfd; lower it, or restart the process \
             under `jeheap run`",
        )
    } else {
        None
    }
}

/// Whether the `/proc` in its root shows it, under any of its pids.
fn sees_itself(target: &Target) -> bool {
    let status = Status::of(&target.process);
    let pids = status.as_ref().map_or("", |it| it.text("NSpid"));
    let pids = pids.split_whitespace().map(str::to_owned);
    // The auxiliary vector has random addresses, so it tells processes apart.
    let vector = |directory: &str| std::fs::read(target.process.path(directory).join("auxv"));
    (pids.chain([target.pid.to_string()]))
        .any(|pid| vector(&format!("root/proc/{pid}")).ok() == vector("").ok())
}
