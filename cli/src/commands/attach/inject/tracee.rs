//! One thread under `ptrace`.
//!
//! Nothing here leaves state that would hurt the thread if its tracer died: no breakpoint, no
//! single step, and no signal that has been taken from it.

use std::io;
use std::mem::zeroed;
use std::time::{Duration, Instant};

pub type Registers = libc::user_regs_struct;

const NT_X86_XSTATE: usize = 0x202;
const PTRACE_SECCOMP_GET_FILTER: libc::c_uint = 0x420c;
const PTRACE_GET_RSEQ_CONFIGURATION: libc::c_uint = 0x420f;
/// More than any processor's extended state.
const XSAVE_ROOM: usize = 32 << 10;

/// Why a thread has stopped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    /// At our request, where the kernel looks for signals and decides whether to restart a call.
    Interrupted,
    /// With its whole process, as by SIGSTOP.
    Group,
    /// Entering or leaving a system call.
    Call,
    /// About to receive this signal.
    Signal(i32),
}

pub struct Tracee {
    pub id: i32,
}

impl Tracee {
    /// Makes `SIGCHLD` wait for [`Self::wait`]. All other signals must be blocked already.
    pub fn prepare_tracer() {
        // SAFETY: the default disposition is no function. An ignored SIGCHLD would not be sent.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    }

    /// Begins to trace a thread, which runs on.
    pub fn seize(id: i32) -> io::Result<Self> {
        let tracee = Self { id };
        // Without this option, a stop at a system call becomes a SIGTRAP if the tracer dies.
        tracee.order(libc::PTRACE_SEIZE, libc::PTRACE_O_TRACESYSGOOD)?;
        Ok(tracee)
    }

    /// # Safety
    /// `data` must point to as much memory as the request reads or writes.
    unsafe fn request<T>(&self, request: u32, address: usize, data: *mut T) -> io::Result<usize> {
        // SAFETY: the caller has seen to `data`, and no request here takes `address` for a pointer.
        let result = unsafe { libc::ptrace(request, self.id, address, data) };
        usize::try_from(result).map_err(|_| io::Error::last_os_error())
    }

    /// A request whose data is a number.
    fn order(&self, request: u32, number: i32) -> io::Result<()> {
        // SAFETY: these requests touch none of our memory.
        unsafe { self.request(request, 0, number as usize as *mut u8) }.map(drop)
    }

    pub fn interrupt(&self) -> io::Result<()> {
        self.order(libc::PTRACE_INTERRUPT, 0)
    }

    /// Lets it run, with this signal or 0.
    pub fn resume(&self, signal: i32) -> io::Result<()> {
        self.order(libc::PTRACE_CONT, signal)
    }

    pub fn resume_until_call(&self, signal: i32) -> io::Result<()> {
        self.order(libc::PTRACE_SYSCALL, signal)
    }

    pub fn detach(&self, signal: i32) -> io::Result<()> {
        self.order(libc::PTRACE_DETACH, signal)
    }

    fn poll(&self, flags: i32) -> io::Result<libc::siginfo_t> {
        let flags = flags | libc::WSTOPPED | libc::WEXITED | libc::WNOHANG | libc::__WALL;
        // SAFETY: zeros are a valid `siginfo_t`, which the call fills.
        unsafe {
            let mut info = zeroed();
            match libc::waitid(libc::P_PID, self.id as u32, &mut info, flags) {
                0 => Ok(info),
                _ => Err(io::Error::last_os_error()),
            }
        }
    }

    /// Waits for its next stop. The error is `TimedOut`, or `ESRCH` if the thread has ended.
    pub fn wait(&self, deadline: Instant) -> io::Result<Stop> {
        loop {
            // To collect a stop takes its signal away, which would be lost if we died then.
            let info = self.poll(libc::WNOWAIT)?;
            // SAFETY: `waitid` fills these fields, or leaves zeros.
            let (id, status) = unsafe { (info.si_pid(), info.si_status()) };
            if id != 0 && info.si_code != libc::CLD_TRAPPED {
                // An `exec` in another thread waits until this one has been collected.
                self.poll(0)?;
                return Err(io::Error::from_raw_os_error(libc::ESRCH));
            }
            if id != 0 {
                return Ok(match (status >> 8, status & 0xff) {
                    (0, signal) if signal == libc::SIGTRAP | 0x80 => Stop::Call,
                    (0, signal) => Stop::Signal(signal),
                    (_, libc::SIGTRAP) => Stop::Interrupted,
                    _ => Stop::Group,
                });
            }
            let left = deadline.checked_duration_since(Instant::now());
            wait_for_child(left.ok_or(io::ErrorKind::TimedOut)?);
        }
    }

    /// The signal at a [`Stop::Signal`].
    pub fn signal_info(&self) -> io::Result<libc::siginfo_t> {
        // SAFETY: zeros are a valid `siginfo_t`, which the request fills.
        unsafe {
            let mut info = zeroed();
            self.request(libc::PTRACE_GETSIGINFO, 0, &raw mut info)?;
            Ok(info)
        }
    }

    pub fn registers(&self) -> io::Result<Registers> {
        // SAFETY: zeros are valid registers, which the request fills.
        unsafe {
            let mut registers = zeroed();
            self.request(libc::PTRACE_GETREGS, 0, &raw mut registers)?;
            Ok(registers)
        }
    }

    pub fn set_registers(&self, mut registers: Registers) -> io::Result<()> {
        // SAFETY: the request reads one such structure.
        unsafe { self.request(libc::PTRACE_SETREGS, 0, &raw mut registers) }.map(drop)
    }

    fn transfer_xsave(&self, request: u32, area: &mut [u8]) -> io::Result<usize> {
        let mut vector = libc::iovec {
            iov_base: area.as_mut_ptr().cast(),
            iov_len: area.len(),
        };
        // SAFETY: the request stays within the vector, which is `area`.
        unsafe { self.request(request, NT_X86_XSTATE, &raw mut vector) }?;
        Ok(vector.iov_len)
    }

    /// The floating-point and vector registers, in XSAVE's standard format.
    pub fn xsave(&self) -> io::Result<Vec<u8>> {
        let mut area = vec![0; XSAVE_ROOM];
        let len = self.transfer_xsave(libc::PTRACE_GETREGSET, &mut area)?;
        area.truncate(len);
        Ok(area)
    }

    pub fn set_xsave(&self, area: &mut [u8]) -> io::Result<()> {
        self.transfer_xsave(libc::PTRACE_SETREGSET, area).map(drop)
    }

    /// The blocked signals. In a call such as `ppoll`, those that will be blocked after it.
    pub fn mask(&self) -> io::Result<u64> {
        let mut mask = 0u64;
        // SAFETY: the request writes 8 bytes.
        unsafe { self.request(libc::PTRACE_GETSIGMASK, 8, &raw mut mask) }?;
        Ok(mask)
    }

    pub fn set_mask(&self, mut mask: u64) -> io::Result<()> {
        // SAFETY: the request reads 8 bytes.
        unsafe { self.request(libc::PTRACE_SETSIGMASK, 8, &raw mut mask) }.map(drop)
    }

    /// The address of its `struct rseq`, or 0. Linux tells from 5.13 on.
    pub fn rseq_area(&self) -> io::Result<u64> {
        let mut configuration = [0u64; 3];
        // SAFETY: the request writes at most the 24 bytes that it is told of.
        unsafe { self.request(PTRACE_GET_RSEQ_CONFIGURATION, 24, &raw mut configuration) }?;
        Ok(configuration[0])
    }

    /// All of its seccomp filters.
    pub fn filters(&self) -> io::Result<Vec<Vec<libc::sock_filter>>> {
        let mut filters = Vec::new();
        loop {
            // SAFETY: zeros are a valid instruction, and there is room for the longest filter.
            let (mut filter, len) = unsafe {
                let mut filter = vec![zeroed(); libc::BPF_MAXINSNS as usize];
                let place = filter.as_mut_ptr();
                let len = self.request(PTRACE_SECCOMP_GET_FILTER, filters.len(), place);
                (filter, len)
            };
            match len {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(filters),
                len => filter.truncate(len?),
            }
            filters.push(filter);
        }
    }
}

fn wait_for_child(longest: Duration) {
    let time = libc::timespec {
        tv_sec: longest.as_secs() as i64,
        tv_nsec: longest.subsec_nanos().into(),
    };
    // SAFETY: zeros are an empty set, and the calls only use these two locals.
    unsafe {
        let mut set = zeroed();
        libc::sigaddset(&mut set, libc::SIGCHLD);
        libc::sigtimedwait(&set, std::ptr::null_mut(), &time);
    }
}
