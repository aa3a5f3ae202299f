//! What an interruption does to each system call in which a thread may wait.

#![allow(non_upper_case_globals, reason = "libc's names for the calls")]

use super::tracee::Registers;

/// What the kernel leaves in `rax` of a call that is to start again. No program sees these.
const ERESTARTSYS: i64 = -512;
const ERESTARTNOINTR: i64 = -513;
/// Start again, unless a signal's handler runs: then fail with `EINTR`.
const ERESTARTNOHAND: i64 = -514;
/// The same, but through `restart_syscall`, which knows how much of the time is left.
const ERESTART_RESTARTBLOCK: i64 = -516;
const INTERRUPTED: i64 = -(libc::EINTR as i64);
const SYS_IO_PGETEVENTS: i64 = 333;
/// The instruction `syscall`.
pub const SYSCALL: [u8; 2] = [0x0f, 0x05];

/// How a wait takes an interruption, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wait {
    /// The kernel goes on with it exactly, whatever becomes of us.
    Exact,
    /// It may fail with `EINTR`, which we turn into a restart.
    Restarted,
    /// The same, and its time-out starts again.
    Timed,
    /// It may be for one of libc's own locks. It is exact, but the thread may hold another.
    Lock,
    /// It may end early with a part of its data, or we do not know it.
    Fragile,
}

#[derive(Clone, Copy)]
pub struct Call {
    pub number: i64,
    pub arguments: [u64; 6],
}

impl Call {
    /// The call that a stopped thread is leaving, if it is. `code` ends at its `rip`.
    pub fn of(registers: &Registers, code: &[u8]) -> Option<Self> {
        let it = registers;
        (it.orig_rax as i64 >= 0 && code.ends_with(&SYSCALL)).then_some(Self {
            number: it.orig_rax as i64,
            arguments: [it.rdi, it.rsi, it.rdx, it.r10, it.r8, it.r9],
        })
    }

    /// From a thread's `syscall` file in `/proc`, if it waits in a call.
    pub fn parse(text: &str) -> Option<Self> {
        let mut words = text.split_whitespace();
        let number = words.next()?.parse().ok().filter(|&number| number >= 0)?;
        let mut arguments = [0; 6];
        for argument in &mut arguments {
            *argument = u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok()?;
        }
        Some(Self { number, arguments })
    }

    pub fn wait(&self) -> Wait {
        use libc::*;
        let [_, second, third, fourth, ..] = self.arguments;
        let timed_if = |is_timed| {
            if is_timed {
                Wait::Timed
            } else {
                Wait::Restarted
            }
        };
        let wants_all = |flags: u64| flags as i32 & MSG_WAITALL != 0;
        match self.number {
            SYS_futex => match second as i32 & FUTEX_CMD_MASK {
                // glibc waits for a low-level lock while its word is 2.
                FUTEX_WAIT if third as u32 == 2 && fourth == 0 => Wait::Lock,
                FUTEX_WAIT | FUTEX_WAIT_BITSET => Wait::Exact,
                _ => Wait::Lock,
            },
            SYS_poll | SYS_ppoll | SYS_select | SYS_pselect6 | SYS_nanosleep
            | SYS_clock_nanosleep | SYS_restart_syscall | SYS_pause | SYS_rt_sigsuspend
            | SYS_wait4 | SYS_waitid | SYS_flock | SYS_msgrcv | SYS_mq_timedreceive => Wait::Exact,
            SYS_recvfrom if wants_all(fourth) => Wait::Fragile,
            SYS_recvmsg if wants_all(third) => Wait::Fragile,
            SYS_read | SYS_readv | SYS_recvfrom | SYS_recvmsg | SYS_accept | SYS_accept4
            | SYS_semop => Wait::Restarted,
            SYS_epoll_wait | SYS_epoll_pwait => timed_if(fourth as i32 > 0),
            SYS_epoll_pwait2 | SYS_semtimedop => timed_if(fourth != 0),
            SYS_rt_sigtimedwait => timed_if(third != 0),
            _ => Wait::Fragile,
        }
    }

    /// Whether it may have put a signal mask of its own in place of the thread's.
    pub fn has_own_mask(&self) -> bool {
        match self.number {
            libc::SYS_rt_sigsuspend => true,
            libc::SYS_ppoll => self.arguments[3] != 0,
            libc::SYS_epoll_pwait | libc::SYS_epoll_pwait2 => self.arguments[4] != 0,
            libc::SYS_pselect6 => self.arguments[5] != 0,
            _ => false,
        }
    }

    /// The registers with which an `EINTR` that we caused becomes a restart, if there is one.
    /// A signal of the program's that comes meanwhile still gives `EINTR`, as it would have.
    pub fn without_eintr(&self, registers: &Registers) -> Option<Registers> {
        use libc::*;
        // These have done nothing when they fail so. `close` has, for one.
        let can_be_repeated = self.wait() < Wait::Fragile
            || matches!(
                self.number,
                SYS_write
                    | SYS_writev
                    | SYS_sendto
                    | SYS_sendmsg
                    | SYS_sendmmsg
                    | SYS_recvfrom
                    | SYS_recvmsg
                    | SYS_recvmmsg
                    | SYS_connect
                    | SYS_sendfile
                    | SYS_splice
                    | SYS_preadv2
                    | SYS_pwritev2
                    | SYS_io_getevents
                    | SYS_IO_PGETEVENTS
                    | SYS_io_uring_enter
            );
        (registers.rax as i64 == INTERRUPTED && can_be_repeated).then_some(Registers {
            rax: ERESTARTNOHAND as u64,
            ..*registers
        })
    }

    /// The call that `restart_syscall` goes on with, whose arguments are still in their registers.
    fn original(&self, code: &[u8]) -> Option<i64> {
        use libc::*;
        if self.number != SYS_restart_syscall {
            return Some(self.number);
        }
        let calls = [SYS_poll, SYS_nanosleep, SYS_futex, SYS_clock_nanosleep];
        let loaded = code.windows(5).rev().find_map(|bytes| match bytes {
            // This is `mov eax, NUMBER`.
            [0xb8, number, 0, 0, 0] => calls.into_iter().find(|&call| call == i64::from(*number)),
            _ => None,
        });
        // From glibc 2.41 on, one function makes all of these, with zeros for unused arguments.
        let is_pointer = |value: u64| (1 << 32..1 << 47).contains(&value);
        loaded.or(match self.arguments {
            [0..16, 0, time, ..] if is_pointer(time) => Some(SYS_clock_nanosleep),
            [_, 9 | 137 | 265 | 393, _, time, _, bits] if is_pointer(time) && bits as i32 == -1 => {
                Some(SYS_futex)
            }
            [_, 0..65536, time, 0, 0, 0] if !is_pointer(time) => Some(SYS_poll),
            _ => None,
        })
    }

    /// The registers with which the thread goes on by itself, without the kernel's help: back at
    /// the `syscall` instruction, if the call is not over. `None` if that cannot be worked out.
    pub fn rewound(&self, registers: &Registers, code: &[u8]) -> Option<Registers> {
        let mut rewound = *registers;
        rewound.orig_rax = u64::MAX;
        if let ERESTARTSYS | ERESTARTNOINTR | ERESTARTNOHAND | ERESTART_RESTARTBLOCK =
            registers.rax as i64
        {
            rewound.rax = self.original(code)? as u64;
            rewound.rip -= SYSCALL.len() as u64;
        }
        Some(rewound)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restarted_call_is_known_by_its_code_or_its_arguments() {
        let stack = 0x7ffc_0000_1000;
        let original = |arguments, code: &[u8]| {
            let number = libc::SYS_restart_syscall;
            Call { number, arguments }.original(code)
        };
        let poll = [0xb8, 7, 0, 0, 0, 0x0f, 0x05];
        assert_eq!(original([stack; 6], &poll), Some(libc::SYS_poll));
        for (arguments, call) in [
            ([0, 0, stack, stack, 0, 0], Some(libc::SYS_clock_nanosleep)),
            ([0, 0, 500, 0, 0, 0], Some(libc::SYS_poll)),
            ([stack, 137, u64::MAX, 0, 0, 0], Some(libc::SYS_poll)),
            ([stack, 137, 0, stack, 0, u64::MAX], Some(libc::SYS_futex)),
            ([stack; 6], None),
        ] {
            assert_eq!(original(arguments, &SYSCALL), call);
        }
    }

    #[test]
    fn only_a_thread_in_a_call_has_one() {
        let call = Call::parse("232 0x5 0x7f00 0x10 0x64 0x0 0x0 0x7ffc 0x7f12\n").unwrap();
        assert_eq!(call.wait(), Wait::Timed);
        for text in ["running\n", "-1 0x7ffc 0x7f12\n", "0 0x1", ""] {
            assert!(Call::parse(text).is_none());
        }
    }
}
