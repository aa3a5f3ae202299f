//! The addresses in the target that an injection needs. All are found before a thread is stopped.

use std::ops::Range;

use jemalloc_prof_ledger::process::Line;

use super::super::objects::Object;
use super::super::preflight::{LIBRARY_NAME, Loaded};
use super::super::target::{Target, word_at};
use super::routine::Block;

/// `syscall; ret`.
const SYSCALL_AND_RETURN: &[u8] = &[0x0f, 0x05, 0xc3];
/// `mov rax, 15; syscall`, and the same with `eax`.
const RESTORERS: [&[u8]; 2] = [
    &[0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05],
    &[0xb8, 15, 0, 0, 0, 0x0f, 0x05],
];
/// What `__libc_dlopen_mode` needs to act as `dlopen` does.
const RTLD_DLOPEN: u64 = 0x8000_0000;
const MUTEX_SIZE: usize = size_of::<libc::pthread_mutex_t>();

pub struct Landmarks {
    /// Code that makes a system call and returns.
    pub syscall: u64,
    /// Code that calls `rt_sigreturn`.
    pub restorer: u64,
    /// The routine's arguments, as far as they are the same for each run.
    pub block: Block,
    pub libc: Range<u64>,
    /// The loader's locks.
    locks: Vec<u64>,
    /// Code in which a thread may hold a lock that we need: libc, and all of `foreign`.
    pub delicate: Vec<Range<u64>>,
    /// The loader, allocators other than libc's, and our own library.
    pub foreign: Vec<Range<u64>>,
    /// Code that calls others with such a lock held: `fork`.
    pub fork: Range<u64>,
    /// Allocators other than libc's.
    pub allocators: Vec<Range<u64>>,
}

impl Landmarks {
    /// The error names what is missing.
    pub fn find(target: &Target, loaded: &Loaded) -> Result<Self, &'static str> {
        let Loaded { maps, libc, .. } = loaded;
        // Before glibc 2.34, some of the functions are in libraries of their own.
        let is_glibc = |object: &&Object| {
            let names = ["libpthread.so", "libpthread-", "libdl.so", "libdl-"];
            (names.iter()).any(|name| object.file_name().starts_with(name))
        };
        let glibc: Vec<_> = (loaded.objects.iter().filter(is_glibc).chain([libc])).collect();
        let optional = |name| {
            let found = glibc.iter().find_map(|object| object.symbol(target, name));
            found.map(|symbol| symbol.start)
        };
        let function = |name| optional(name).ok_or(name);
        let (dlopen, extra_flag) = match optional("dlopen") {
            Some(dlopen) => (dlopen, 0),
            None => (function("__libc_dlopen_mode")?, RTLD_DLOPEN),
        };
        let locks = loader_locks(target, &loaded.loader);
        let block = Block {
            errno_location: function("__errno_location")?,
            set_cancel_type: function("pthread_setcanceltype")?,
            set_cancel_state: function("pthread_setcancelstate")?,
            try_lock: optional("pthread_mutex_trylock").unwrap_or(0),
            unlock: function("pthread_mutex_unlock")?,
            lock: *locks.first().ok_or("the loader's lock")?,
            dlopen,
            dlopen_flags: (libc::RTLD_NOW | libc::RTLD_LOCAL) as u64 | extra_flag,
            dlerror: optional("dlerror").unwrap_or(0),
            ..Block::default()
        };

        let is_allocator = |object: &&Object| {
            object.bias != libc.bias && object.symbol(target, "malloc").is_some()
        };
        let allocators = loaded.objects.iter().filter(is_allocator);
        let allocators: Vec<_> = allocators.map(|object| object.span.clone()).collect();
        let named = |is_it: &dyn Fn(&Line) -> bool| -> Vec<_> {
            let lines = maps.iter().filter(|line| line.is_executable && is_it(line));
            lines.map(|line| line.range.clone()).collect()
        };
        let mut foreign = named(&|line| line.name.starts_with(LIBRARY_NAME));
        foreign.extend(allocators.iter().chain([&loaded.loader.span]).cloned());
        // An allocator may read the clock with its lock held, and `dlmopen` loads libc again.
        let mut delicate = named(&|line| line.name == "[vdso]" || line.name == libc.path);
        delicate.extend(glibc.iter().map(|object| object.span.clone()));
        delicate.extend(foreign.iter().cloned());

        let code = |bytes| libc.find_code(target, maps, bytes);
        Ok(Self {
            syscall: code(SYSCALL_AND_RETURN).ok_or("a system call")?,
            restorer: (RESTORERS.into_iter().find_map(code)).ok_or("rt_sigreturn")?,
            block,
            libc: libc.span.clone(),
            locks,
            delicate,
            foreign,
            fork: libc.symbol(target, "fork").ok_or("fork")?,
            allocators,
        })
    }

    /// Whether any thread is loading, unloading or listing libraries.
    pub fn loader_is_busy(&self, target: &Target) -> bool {
        // A mutex begins with its lock word and its count.
        (self.locks.iter()).any(|&lock| !target.word(lock).is_ok_and(|word| word == 0))
    }
}

/// The loader's locks: the run of two or three recursive mutexes in its private data. Their
/// offset differs between versions. Earlier ones stand alone, one in each namespace.
fn loader_locks(target: &Target, loader: &Object) -> Vec<u64> {
    let data = loader.symbol(target, "_rtld_global").unwrap_or_default();
    let len = (data.end - data.start).min(1 << 16) as usize;
    let bytes = target.read(data.start, len).unwrap_or_default();
    let is_mutex = |&offset: &usize| {
        let field = |at| word_at(&bytes, offset + at);
        offset + MUTEX_SIZE <= bytes.len()
            && field(0) as u32 <= 2
            && field(16) == libc::PTHREAD_MUTEX_RECURSIVE as u64
            && field(24) == 0
            && field(32) == 0
    };
    let run = |start: usize| (start..).step_by(MUTEX_SIZE).take_while(is_mutex);
    let first = (0..len).step_by(8).find(|&start| run(start).count() >= 2);
    let offsets = first.into_iter().flat_map(run);
    offsets.map(|offset| data.start + offset as u64).collect()
}
