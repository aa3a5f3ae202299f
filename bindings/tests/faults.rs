//! Dumps in a process that is out of memory, or in a sandbox.

#![cfg(target_os = "linux")]

mod common;

use std::{fs, io};

use common::{MIB, SIZE, address_space, block_at, isolated, with_address_space};
use jemalloc_prof::{Column, Error, Profile};

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

/// Only what is allocated under [`sampled`] is in the profile, and all of that.
const EXACT: &str = "lg_prof_sample:0,prof_thread_active_init:false";

fn sampled<R>(work: impl FnOnce() -> R) -> R {
    jemalloc_prof::set_thread_sampling(true).unwrap();
    let result = work();
    jemalloc_prof::set_thread_sampling(false).unwrap();
    result
}

fn heap(stacks: usize) -> Vec<Option<Vec<u8>>> {
    let mut blocks = Vec::with_capacity(stacks);
    sampled(|| blocks.extend((0..stacks).map(block_at)));
    blocks
}

#[track_caller]
fn assert_whole(profile: &Profile, stacks: usize) {
    let bytes = profile.total()[Column::InuseSpace].value;
    assert_eq!(bytes, (stacks * SIZE) as f64);
    assert!(!profile.mappings().is_empty());
}

/// The range for slots is then far smaller than this heap, so most of its blocks get pages.
#[test]
fn a_process_that_starts_under_a_tight_limit_samples_everything() {
    use std::os::unix::process::CommandExt;
    const BLOCKS: usize = 20_000;
    if !common::is_child() {
        let tight = libc::rlimit {
            rlim_cur: 512 << 20,
            rlim_max: 512 << 20,
        };
        // SAFETY: the structure is valid.
        let limit = move || match unsafe { libc::setrlimit(libc::RLIMIT_AS, &tight) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        };
        let mut child = common::rerun(EXACT);
        // SAFETY: the closure makes one system call, and allocates nothing.
        common::passes(unsafe { child.pre_exec(limit) });
        return;
    }
    let live = || jemalloc_prof::snapshot().unwrap().total()[Column::InuseSpace].value as usize;
    let (before, mut blocks) = (live(), Vec::with_capacity(BLOCKS));
    sampled(|| blocks.extend((0..BLOCKS).map(|at| vec![at as u8; 1024])));
    assert_eq!(live() - before, BLOCKS * 1024);
    assert!(jemalloc_prof::status().padding_bytes > 2 * 1024 * BLOCKS as u64);
    let is_whole = |(at, block): (usize, Vec<u8>)| block == [at as u8; 1024];
    assert!(blocks.into_iter().enumerate().all(is_whole));
    assert_eq!(live(), before);
}

#[test]
fn dumps_fail_cleanly_at_every_address_space_limit() {
    isolated(EXACT, || {
        let _heap = heap(2000);
        let mut buffer = vec![0; 8 * MIB];
        jemalloc_prof::dump_into(&mut buffer).unwrap();
        let mut failures = 0;
        let len = loop {
            let before = address_space();
            let room = failures * (16 << 10);
            let result = with_address_space(room, || jemalloc_prof::dump_into(&mut buffer));
            assert_eq!(address_space(), before, "pages leaked");
            match result {
                Ok(len) => break len,
                Err(Error::OutOfMemory) => failures += 1,
                Err(error) => panic!("{error}"),
            }
            assert!(failures < 1000);
        };
        assert!(failures > 10);
        assert_whole(&Profile::parse(&buffer[..len]).unwrap(), 2000);
    });
}

#[test]
fn pprof_fails_cleanly_at_every_address_space_limit() {
    // Without `retain`, jemalloc keeps no spare addresses from the work before.
    isolated(&format!("{EXACT},retain:false"), || {
        let _heap = heap(2000);
        let mut failures = 0;
        let pprof = loop {
            match with_address_space(failures * (128 << 10), jemalloc_prof::pprof) {
                Ok(pprof) => break pprof,
                Err(Error::OutOfMemory) => failures += 1,
                Err(error) => panic!("{error}"),
            }
            assert!(failures < 1000);
        };
        assert!(failures > 10);
        assert_whole(&Profile::parse(&pprof).unwrap(), 2000);
    });
}

#[test]
fn every_view_reports_that_there_is_no_memory() {
    isolated(EXACT, || {
        let _heap = heap(100);
        let views: [&dyn Fn() -> Result<(), Error>; 6] = [
            &|| jemalloc_prof::dump().map(drop),
            &|| jemalloc_prof::dump_to(io::sink()).map(drop),
            &|| jemalloc_prof::snapshot().map(drop),
            &|| jemalloc_prof::pprof().map(drop),
            &|| jemalloc_prof::peak().map(drop),
            &|| jemalloc_prof::Leaks::new().profile().map(drop),
        ];
        for view in views {
            view().unwrap();
            let result = with_address_space(0, view);
            assert!(matches!(result, Err(Error::OutOfMemory)), "{result:?}");
            view().unwrap();
        }
        assert_whole(&jemalloc_prof::snapshot().unwrap(), 100);
    });
}

#[test]
fn the_books_balance_after_sampling_has_run_out_of_memory() {
    isolated(EXACT, || {
        const MOST: usize = 100_000;
        for room in [0, 3 * MIB, 10 * MIB] {
            let mut blocks = Vec::with_capacity(MOST);
            let all = (0..MOST).map_while(block_at);
            sampled(|| {
                with_address_space(room, || {
                    blocks.extend(all);
                    // Each of these is a new stack, with no memory for its records.
                    (MOST..MOST + 100).for_each(|path| drop(block_at(path)));
                });
            });
            assert!(blocks.len() < MOST, "memory did not run out");
            let profile = jemalloc_prof::snapshot().unwrap();
            let bytes = profile.total()[Column::InuseSpace].value;
            // An object for whose records there is no memory may go unsampled.
            assert!(bytes <= (blocks.len() * SIZE) as f64 && (room == 0 || bytes > 0.0));
            drop(blocks);
            jemalloc_prof::reset().unwrap();
            let status = jemalloc_prof::status();
            assert_eq!((status.samples, status.stacks), (0, 0));
        }
    });
}

/// `docs/system-calls.md` lists the same calls.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod seccomp {
    use std::os::unix::process::ExitStatusExt;
    use std::thread;

    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long};
    use libc::{SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, SECCOMP_RET_KILL_PROCESS};

    use super::*;

    /// What must be allowed.
    const NEEDED: &[c_long] = &[
        libc::SYS_mmap,
        libc::SYS_munmap,
        libc::SYS_madvise,
        libc::SYS_futex,
        libc::SYS_clock_gettime,
        libc::SYS_sched_yield,
        libc::SYS_gettid,
        libc::SYS_getpid,
        libc::SYS_getrandom,
        // These are for the test's thread to end.
        libc::SYS_sigaltstack,
        libc::SYS_rt_sigprocmask,
        libc::SYS_exit,
    ];

    /// What may be refused with an error, besides opening files to read them.
    const WANTED: &[c_long] = &[
        libc::SYS_read,
        libc::SYS_close,
        libc::SYS_process_vm_readv,
        libc::SYS_pipe2,
        libc::SYS_write,
        libc::SYS_readlinkat,
        libc::SYS_getcwd,
        libc::SYS_lseek,
        libc::SYS_statx,
        libc::SYS_fstat,
        libc::SYS_newfstatat,
        libc::SYS_fcntl,
        libc::SYS_getdents64,
        libc::SYS_get_robust_list,
    ];

    /// Gives the calling thread's [`WANTED`] calls the verdict `wanted`. Any call that is on
    /// neither list kills the process, as does opening a file to write or create it.
    fn confine(wanted: u32) {
        let op = |code: u32, k: u32, jt: u8, jf: u8| libc::sock_filter {
            code: code as u16,
            jt,
            jf,
            k,
        };
        let load = |offset| op(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
        let unless = |call: c_long, skip| op(BPF_JMP | BPF_JEQ | BPF_K, call as u32, 0, skip);
        let verdict = |verdict| op(BPF_RET | BPF_K, verdict, 0, 0);

        let mut filter = vec![load(0)];
        for (calls, answer) in [(NEEDED, SECCOMP_RET_ALLOW), (WANTED, wanted)] {
            let rule = |&call| [unless(call, 1), verdict(answer)];
            filter.extend(calls.iter().flat_map(rule));
        }
        let writes = (libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT) as u32;
        let opens = [
            (libc::SYS_openat, 2),
            #[cfg(target_arch = "x86_64")]
            (libc::SYS_open, 1),
        ];
        for (call, flags_argument) in opens {
            filter.extend([
                unless(call, 4),
                load(16 + 8 * flags_argument),
                op(BPF_JMP | BPF_JSET | BPF_K, writes, 1, 0),
                verdict(wanted),
                verdict(SECCOMP_RET_KILL_PROCESS),
            ]);
        }
        filter.push(verdict(SECCOMP_RET_KILL_PROCESS));
        let program = libc::sock_fprog {
            len: filter.len() as u16,
            filter: filter.as_mut_ptr(),
        };
        // SAFETY: the program is valid for the call, and binds only this thread.
        unsafe {
            assert_eq!(
                libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize),
                0
            );
            let mode = libc::SECCOMP_MODE_FILTER as usize;
            assert_eq!(
                libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program),
                0
            );
        }
    }

    /// Samples and dumps, each for the first time in the process, under the filter.
    fn profile_confined(wanted: u32) -> Profile {
        let confined = thread::spawn(move || {
            confine(wanted);
            let _heap = heap(100);
            let mut buffer = vec![0; MIB];
            let len = jemalloc_prof::dump_into(&mut buffer).unwrap();
            buffer.truncate(len);
            let dumps = [buffer, jemalloc_prof::dump().unwrap()];
            let views = [
                jemalloc_prof::snapshot().unwrap(),
                jemalloc_prof::peak().unwrap(),
                jemalloc_prof::Leaks::new().profile().unwrap(),
            ];
            let pprof = jemalloc_prof::pprof().unwrap();
            jemalloc_prof::fragmentation().unwrap();
            assert!(jemalloc_prof::status().available);
            jemalloc_prof::reset().unwrap();
            (dumps, views, pprof)
        });
        let (dumps, [snapshot, peak, leaks], pprof) = confined.join().unwrap();
        for dump in dumps {
            assert_whole(&Profile::parse(&dump).unwrap(), 100);
        }
        assert_whole(&snapshot, 100);
        assert_whole(&leaks, 100);
        assert!(peak.total()[Column::InuseSpace].value >= (98 * SIZE) as f64);
        // Each of them has been walked to its root.
        assert!(leaks.samples().len() >= 100);
        let pprof = Profile::parse(&pprof).unwrap();
        assert_whole(&pprof, 100);
        pprof
    }

    #[test]
    fn profiles_need_no_new_file_and_no_thread() {
        isolated(EXACT, || {
            let profile = profile_confined(SECCOMP_RET_ALLOW);
            let named = common::under(&profile, "block_at", Column::InuseObjects);
            assert_eq!(named.value, 100.0);
        });
    }

    #[test]
    fn profiles_need_no_file_at_all() {
        isolated(EXACT, || {
            profile_confined(SECCOMP_RET_ERRNO | libc::EPERM as u32);
        });
    }

    #[test]
    fn the_filter_does_forbid_creating_a_file() {
        if common::is_child() {
            // SAFETY: it only keeps this process from leaving a core file.
            unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0usize) };
            let confined = thread::spawn(|| {
                confine(SECCOMP_RET_ALLOW);
                fs::File::create("/dev/null").map(std::mem::forget)
            });
            return confined.join().unwrap().unwrap();
        }
        let status = common::finish(&mut common::rerun(EXACT)).status;
        assert_eq!(status.signal(), Some(libc::SIGSYS));
    }
}
