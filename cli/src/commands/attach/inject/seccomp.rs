//! Runs the target's seccomp filters on the system calls that we would have it make.

use std::time::Instant;

use libc::*;

use super::super::preflight::CAP_SYS_ADMIN;
use super::super::target::Status;
use super::calls::Wait;
use super::search::{LONGEST, PAUSE, Search, has_ended, wait_of};
use crate::failure::Result;

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;

/// A system call of ours, with the arguments that are known beforehand.
struct Need {
    name: &'static str,
    number: c_long,
    /// Pairs of an argument's index and its value.
    known: &'static [(u32, c_int)],
    /// Whether all is well if it fails with an error number.
    may_fail: bool,
}

const fn must(name: &'static str, number: c_long, known: &'static [(u32, c_int)]) -> Need {
    Need {
        name,
        number,
        known,
        may_fail: false,
    }
}

const fn may(name: &'static str, number: c_long) -> Need {
    Need {
        may_fail: true,
        ..must(name, number, &[])
    }
}

/// The calls of the routine, the loader, `malloc`, the library's constructor, and sampling.
const NEEDS: &[Need] = &[
    must("memfd_create", SYS_memfd_create, &[]),
    must("rt_sigreturn", SYS_rt_sigreturn, &[]),
    must("restart_syscall", SYS_restart_syscall, &[]),
    must("tgkill", SYS_tgkill, &[]),
    must("getpid", SYS_getpid, &[]),
    must("gettid", SYS_gettid, &[]),
    must("openat", SYS_openat, &[(2, O_RDONLY | O_CLOEXEC)]),
    must("read", SYS_read, &[]),
    must("pread64", SYS_pread64, &[]),
    must("fstat", SYS_fstat, &[]),
    must("newfstatat", SYS_newfstatat, &[]),
    must("close", SYS_close, &[]),
    must("mmap", SYS_mmap, &[(2, PROT_NONE)]),
    must("mmap", SYS_mmap, &[(2, PROT_READ)]),
    must("mmap", SYS_mmap, &[(2, PROT_READ | PROT_WRITE)]),
    must("mmap of code", SYS_mmap, &[(2, PROT_READ | PROT_EXEC)]),
    must("mprotect", SYS_mprotect, &[(2, PROT_NONE)]),
    must("mprotect", SYS_mprotect, &[(2, PROT_READ)]),
    must("mprotect", SYS_mprotect, &[(2, PROT_READ | PROT_WRITE)]),
    must("munmap", SYS_munmap, &[]),
    must("ftruncate", SYS_ftruncate, &[]),
    must("fcntl", SYS_fcntl, &[]),
    must("futex", SYS_futex, &[]),
    must("prlimit64", SYS_prlimit64, &[(0, 0)]),
    must("clock_gettime", SYS_clock_gettime, &[]),
    may("brk", SYS_brk),
    may("open", SYS_open),
    may("madvise", SYS_madvise),
    may("sched_yield", SYS_sched_yield),
    may("sched_getaffinity", SYS_sched_getaffinity),
    may("getrandom", SYS_getrandom),
    may("rt_sigprocmask", SYS_rt_sigprocmask),
    may("statx", SYS_statx),
    may("lseek", SYS_lseek),
    may("readlink", SYS_readlink),
    may("readlinkat", SYS_readlinkat),
    may("getcwd", SYS_getcwd),
    may("process_vm_readv", SYS_process_vm_readv),
    may("pipe2", SYS_pipe2),
    may("write", SYS_write),
];

impl Need {
    /// The word at this offset of its `seccomp_data`, if that is known.
    fn word(&self, offset: u32) -> Option<u32> {
        match offset {
            0 => Some(self.number as u32),
            4 => Some(AUDIT_ARCH_X86_64),
            _ => {
                let index = offset.checked_sub(16)? / 8;
                let (_, value) = self.known.iter().find(|known| known.0 == index)?;
                Some(if offset.is_multiple_of(8) {
                    *value as u32
                } else {
                    0
                })
            }
        }
    }
}

/// What a filter does to a call, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Allowed,
    Fails,
    /// It kills, traps, or asks another process; or we cannot tell.
    Harmful,
}

/// The BPF machine's accumulator, index and 16 scratch words. `None` is any value.
type Machine = [Option<u32>; 18];
const A: usize = 16;
const X: usize = 17;

fn arithmetic(operation: u32, left: u32, right: u32) -> Option<u32> {
    match operation {
        BPF_ADD => Some(left.wrapping_add(right)),
        BPF_SUB => Some(left.wrapping_sub(right)),
        BPF_MUL => Some(left.wrapping_mul(right)),
        BPF_DIV => left.checked_div(right),
        BPF_AND => Some(left & right),
        BPF_OR => Some(left | right),
        BPF_XOR => Some(left ^ right),
        BPF_LSH => left.checked_shl(right),
        BPF_RSH => left.checked_shr(right),
        BPF_NEG => Some(left.wrapping_neg()),
        _ => None,
    }
}

/// The worst that a filter can do to a call, whatever its unknown arguments are. Jumps only go
/// forward, so one pass will do, in which paths that meet keep the values that they agree on.
fn judge(filter: &[sock_filter], word: impl Fn(u32) -> Option<u32>) -> Verdict {
    let mut reached: Vec<Option<Machine>> = vec![None; filter.len().max(1)];
    reached[0] = Some([None; 18]);
    let mut worst = Verdict::Allowed;
    for (at, instruction) in filter.iter().enumerate() {
        let Some(mut it) = reached[at] else { continue };
        let (code, k) = (u32::from(instruction.code), instruction.k);
        let operand = if code & BPF_X != 0 { it[X] } else { Some(k) };
        let (operation, scratch) = (code & 0xf0, k as usize % 16);
        let mut skips = vec![0];
        match code & 7 {
            class @ (BPF_LD | BPF_LDX) => {
                it[if class == BPF_LD { A } else { X }] = match code & 0xe0 {
                    BPF_ABS => word(k),
                    BPF_IMM => Some(k),
                    BPF_MEM => it[scratch],
                    _ => None,
                }
            }
            BPF_ST => it[scratch] = it[A],
            BPF_STX => it[scratch] = it[X],
            // A division by zero kills.
            BPF_ALU if operation == BPF_DIV && operand.unwrap_or(0) == 0 => {
                return Verdict::Harmful;
            }
            BPF_ALU => it[A] = (it[A].zip(operand)).and_then(|(a, b)| arithmetic(operation, a, b)),
            BPF_JMP if operation == BPF_JA => skips = vec![k as usize],
            BPF_JMP => {
                let holds = it[A].zip(operand).map(|(left, right)| match operation {
                    BPF_JEQ => left == right,
                    BPF_JGT => left > right,
                    BPF_JGE => left >= right,
                    _ => left & right != 0,
                });
                let ways = [(true, instruction.jt), (false, instruction.jf)].into_iter();
                let possible = ways.filter(|way| holds.is_none_or(|holds| holds == way.0));
                skips = possible.map(|way| way.1.into()).collect();
            }
            BPF_RET => {
                let value = if code & 0x10 != 0 { it[A] } else { Some(k) };
                worst = worst.max(match value.map(|value| value & SECCOMP_RET_ACTION_FULL) {
                    Some(SECCOMP_RET_ALLOW | SECCOMP_RET_LOG) => Verdict::Allowed,
                    // With no error number, the call seems to have worked.
                    Some(SECCOMP_RET_ERRNO) if value != Some(SECCOMP_RET_ERRNO) => Verdict::Fails,
                    _ => Verdict::Harmful,
                });
                skips.clear();
            }
            _ if code & 0x80 != 0 => it[A] = it[X],
            _ => it[X] = it[A],
        }
        for skip in skips {
            let Some(next) = reached.get_mut(at + 1 + skip) else {
                return Verdict::Harmful;
            };
            let other = next.unwrap_or(it);
            *next = Some(std::array::from_fn(|i| it[i].filter(|_| it[i] == other[i])));
        }
    }
    worst
}

/// The first of our calls that these filters forbid.
fn forbidden(filters: &[Vec<sock_filter>]) -> Option<&'static str> {
    let is_forbidden = |need: &&Need| {
        let allowed = if need.may_fail {
            Verdict::Fails
        } else {
            Verdict::Allowed
        };
        (filters.iter()).any(|filter| judge(filter, |offset| need.word(offset)) > allowed)
    };
    NEEDS.iter().find(is_forbidden).map(|need| need.name)
}

/// Fails unless every thread's filters allow our calls, since any thread may take a sample.
/// To read a thread's filters, it is stopped for a moment.
pub fn check(search: &mut Search<'_>) -> Result<()> {
    let (target, started) = (search.target, Instant::now());
    let status = |id: i32| Status::of(&target.process.thread(id.into()));
    let is_filtered = |&id: &i32| status(id).is_some_and(|it| it.number("Seccomp") > Some(0));
    let mut unread: Vec<_> = target.threads().into_iter().filter(is_filtered).collect();
    // A process that could never add a filter has the ones that it started with in all threads.
    let are_alike = (unread.iter().filter_map(|&id| status(id)))
        .all(|it| it.number("NoNewPrivs") == Some(0) && it.bits("CapBnd") & CAP_SYS_ADMIN == 0);
    unread.sort_by_cached_key(|&id| wait_of(target, id).unwrap_or(Wait::Lock));
    while !unread.is_empty() {
        let harmless = (unread.iter()).position(|&id| wait_of(target, id) != Some(Wait::Fragile));
        let Some(id) = harmless.map(|at| unread.remove(at)) else {
            if started.elapsed() > LONGEST {
                return Err(target.refusal(
                    "a thread with a seccomp filter waits in a call that is not safe to interrupt, \
                     so the filter cannot be read; try again, or restart it under `jeheap run`",
                ));
            }
            std::thread::sleep(PAUSE);
            continue;
        };
        let Some(held) = search.hold(id)? else {
            continue;
        };
        let (since, filters) = (Instant::now(), held.tracee.filters());
        drop(held);
        search.held_for += since.elapsed();
        match filters.as_deref().map(forbidden) {
            Ok(None) if are_alike => break,
            Ok(None) => {}
            Ok(Some(call)) => {
                return Err(target.refusal(format_args!(
                    "its seccomp filter forbids {call}; allow that, or restart it under `jeheap run`"
                )));
            }
            Err(error) if has_ended(error) => {}
            Err(error) => {
                return Err(target.refusal(format_args!(
                    "its seccomp filter cannot be read ({error}), and might kill it for our system \
                     calls; restart it under `jeheap run`"
                )));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn op(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
        let code = code as u16;
        sock_filter { code, jt, jf, k }
    }

    /// A filter that does `action` to a call whose third argument has all of `bits`.
    fn filter(call: c_long, bits: c_int, action: u32) -> Vec<Vec<sock_filter>> {
        vec![vec![
            op(BPF_LD | BPF_ABS, 0, 0, 0),
            op(BPF_JMP | BPF_JEQ, call as u32, 0, 4),
            op(BPF_LD | BPF_ABS, 32, 0, 0),
            op(BPF_ALU | BPF_AND, bits as u32, 0, 0),
            op(BPF_JMP | BPF_JEQ, bits as u32, 0, 1),
            op(BPF_RET, action, 0, 0),
            op(BPF_RET, SECCOMP_RET_ALLOW, 0, 0),
        ]]
    }

    #[test]
    fn filters_are_judged_by_calls_and_arguments() {
        let (kill, fail) = (SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_ERRNO | 1);
        for (call, bits, action, expected) in [
            (SYS_mmap, PROT_WRITE | PROT_EXEC, kill, None),
            (SYS_mmap, PROT_EXEC, fail, Some("mmap of code")),
            (SYS_process_vm_readv, 0, fail, None),
            (SYS_process_vm_readv, 0, kill, Some("process_vm_readv")),
            (SYS_futex, 1, kill, Some("futex")),
            (SYS_reboot, 0, kill, None),
        ] {
            assert_eq!(forbidden(&filter(call, bits, action)), expected);
        }
    }

    #[test]
    fn knowing_less_never_gives_a_better_verdict() {
        let mut random = fastrand::Rng::with_seed(25);
        let actions = [SECCOMP_RET_ALLOW, SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO | 1];
        for _ in 0..5000 {
            let mut filter: Vec<_> = (0..8)
                .map(|_| match random.bool() {
                    true => op(BPF_LD | BPF_ABS, random.u32(..4), 0, 0),
                    false => op(random.u32(..256), random.u32(..3), random.u8(..4), 0),
                })
                .collect();
            filter.extend((0..4).map(|_| op(BPF_RET, actions[random.usize(..3)], 0, 0)));
            let (words, hidden) = ([(); 4].map(|()| random.u32(..3)), random.u32(..4));
            let word = |offset: u32| words.get(offset as usize).copied();
            let partly = judge(&filter, |offset| word(offset).filter(|_| offset != hidden));
            assert!(partly >= judge(&filter, word));
        }
    }
}
