//! Stops a thread, has it make a system call or run the routine, and gives it back as it was.
//!
//! The steps are ordered so that the thread comes to no harm if we die between any two.

use std::io;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use super::super::target::{Status, Target};
use super::calls::Call;
use super::frame::Frame;
use super::landmarks::Landmarks;
use super::routine::Block;
use super::tracee::{Registers, Stop, Tracee};

/// How long a thread may take to reach its next stop.
const PATIENCE: Duration = Duration::from_secs(10);
/// How much of the code before `rip` is read.
const CODE_BEFORE: u64 = 24;
/// The processor's flags for single steps, direction and alignment checks. Functions want them off.
const SPECIAL_FLAGS: u64 = 1 << 8 | 1 << 10 | 1 << 18;
/// The signals by which glibc cancels a thread, and has each thread change its user.
const SIGCANCEL: i32 = 32;
const SIGSETXID: i32 = 33;
const FAULTS: [i32; 6] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGTRAP,
    libc::SIGSYS,
];

/// A signal as a member of a set.
pub fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// A thread that is stopped, and goes on when this is dropped.
pub struct Held<'a> {
    pub target: &'a Target,
    pub tracee: Tracee,
    pub stop: Stop,
    pub registers: Registers,
    pub call: Option<Call>,
    code: Vec<u8>,
}

impl<'a> Held<'a> {
    pub fn new(target: &'a Target, id: i32) -> io::Result<Self> {
        let tracee = Tracee::seize(id)?;
        tracee.interrupt()?;
        let stop = tracee.wait(Instant::now() + PATIENCE)?;
        let mut registers = tracee.registers()?;
        let mut code = vec![0; CODE_BEFORE as usize];
        let start = registers.rip.wrapping_sub(CODE_BEFORE);
        let _ = target.memory.read_exact_at(&mut code, start);
        let call = Call::of(&registers, &code);
        let restarted = call.and_then(|call| call.without_eintr(&registers));
        if let Some(restarted) = restarted.filter(|_| stop != Stop::Group) {
            registers = restarted;
            tracee.set_registers(registers)?;
        }
        Ok(Self {
            target,
            tracee,
            stop,
            registers,
            call,
            code,
        })
    }

    /// The registers for its frame, if they can be worked out.
    pub fn rewound(&self) -> Option<Registers> {
        match self.call {
            Some(call) => call.rewound(&self.registers, &self.code),
            None => Some(self.registers),
        }
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        // This fails if the thread has ended or is not stopped. Our own end then lets go of it.
        let _ = self.tracee.detach(match self.stop {
            Stop::Signal(signal) => signal,
            _ => 0,
        });
    }
}

/// A held thread with a frame on its stack.
pub struct Loan<'a> {
    held: Held<'a>,
    landmarks: &'a Landmarks,
    /// The registers to go on with, if we are there to restore them.
    resumed: Registers,
    xsave: Vec<u8>,
    mask: u64,
    /// The signals to block while it runs our code.
    busy_mask: u64,
    bell: i32,
    frame: u64,
    /// Whether it has other registers than its own.
    is_changed: bool,
}

/// How the routine's run has gone so far.
pub enum Progress {
    Bell,
    /// It got this signal for a fault, which the program is spared.
    Fault(i32),
}

impl<'a> Loan<'a> {
    /// `status` is the thread's, from just before it was stopped.
    pub fn new(held: Held<'a>, landmarks: &'a Landmarks, status: &Status) -> io::Result<Self> {
        let (xsave, mask) = (held.tracee.xsave()?, held.tracee.mask()?);
        let rewound = held.rewound().ok_or(io::ErrorKind::Unsupported)?;
        let frame = Frame::new(&rewound, &xsave, mask, landmarks.restorer);
        let frame = frame.ok_or(io::ErrorKind::Unsupported)?;
        (held.target.memory).write_all_at(&frame.bytes, frame.address)?;

        let caught = status.bits("SigCgt");
        let pending = status.bits("SigPnd") | status.bits("ShdPnd");
        let uses = |&signal: &i32| [pending, caught, mask].map(|set| set & bit(signal) != 0);
        let bells = [libc::SIGURG, libc::SIGWINCH, libc::SIGCHLD].into_iter();
        let bell = bells.min_by_key(uses).unwrap_or(libc::SIGURG);
        // No handler may run, since it could jump out with our locks held. A blocked fault would
        // kill, and a thread that changes the user holds a lock of `dlopen`'s until all have answered.
        let spared = FAULTS.into_iter().chain([SIGSETXID]).map(bit).sum::<u64>();
        Ok(Self {
            // Left as they were, the registers let the kernel decide between a restart and `EINTR`.
            // But a call's own mask is gone by then, so it must not decide by the thread's.
            resumed: match held.call {
                Some(call) if call.has_own_mask() => rewound,
                _ => held.registers,
            },
            held,
            landmarks,
            xsave,
            mask,
            busy_mask: (mask | caught | bit(SIGCANCEL)) & !spared & !bit(bell) | mask & spared,
            bell,
            frame: frame.address,
            is_changed: false,
        })
    }

    /// Puts bytes on the stack below the frame, in place of any that were put there before.
    pub fn put(&self, bytes: &[u8]) -> io::Result<u64> {
        let address = (self.frame - bytes.len() as u64) & !15;
        self.held.target.memory.write_all_at(bytes, address)?;
        Ok(address)
    }

    /// Gives the thread other registers. From here on it restores itself by its frame.
    fn divert(&mut self, mut registers: Registers) -> io::Result<()> {
        registers.orig_rax = u64::MAX;
        registers.eflags &= !SPECIAL_FLAGS;
        self.held.tracee.set_registers(registers)?;
        self.is_changed = true;
        self.held.tracee.set_mask(self.busy_mask)
    }

    /// Resumes it by `how`, with the signal that it stopped for, and waits for its next stop.
    fn step(&mut self, how: fn(&Tracee, i32) -> io::Result<()>) -> io::Result<Stop> {
        let signal = match std::mem::replace(&mut self.held.stop, Stop::Call) {
            Stop::Signal(signal) => signal,
            _ => 0,
        };
        how(&self.held.tracee, signal)?;
        self.held.stop = self.held.tracee.wait(Instant::now() + PATIENCE)?;
        Ok(self.held.stop)
    }

    /// Has the thread make a system call. The inner result is the call's.
    pub fn call(&mut self, number: i64, arguments: [u64; 6]) -> io::Result<io::Result<u64>> {
        let mut it = self.held.registers;
        [it.rdi, it.rsi, it.rdx, it.r10, it.r8, it.r9] = arguments;
        (it.rax, it.rip, it.rsp) = (number as u64, self.landmarks.syscall, self.frame);
        self.divert(it)?;
        // The thread stops as it enters and as it leaves. A handler's calls are deeper in the stack.
        let mut stops = 0;
        while stops < 2 {
            if self.step(Tracee::resume_until_call)? == Stop::Call {
                it = self.held.tracee.registers()?;
                stops += usize::from(it.rsp == self.frame && it.orig_rax == number as u64);
            }
        }
        Ok(match it.rax as i64 {
            error @ -4095..0 => Err(io::Error::from_raw_os_error(-error as i32)),
            _ => Ok(it.rax),
        })
    }

    /// Points the thread at the routine. Returns the block's address.
    pub fn start(&mut self, routine: u64, mut block: Block) -> io::Result<u64> {
        (block.bell, block.frame) = (self.bell as u64, self.frame);
        let address = self.put(block.bytes())?;
        let mut it = self.held.registers;
        (it.rip, it.rsp, it.rbx) = (routine, address, address);
        self.divert(it)?;
        Ok(address)
    }

    /// Lets the routine run until its next bell. `block` is the block's address.
    pub fn run(&mut self, block: u64) -> io::Result<Progress> {
        loop {
            let Stop::Signal(signal) = self.step(Tracee::resume)? else {
                continue;
            };
            let code = self.held.tracee.signal_info()?.si_code;
            let it = self.held.tracee.registers()?;
            let is_ringing = it.orig_rax == libc::SYS_tgkill as u64 && it.rsp == block - 8;
            let progress = if signal == self.bell && code == libc::SI_TKILL && is_ringing {
                Progress::Bell
            } else if FAULTS.contains(&signal) && code > 0 {
                Progress::Fault(signal)
            } else {
                continue;
            };
            // The signal is dropped, and the thread is where an interruption would have stopped it.
            self.held.stop = Stop::Interrupted;
            return Ok(progress);
        }
    }

    /// Restores the thread from outside. Unlike `rt_sigreturn`, that keeps what is left of a sleep,
    /// and a signal that has come meanwhile interrupts its call.
    pub fn give_back(mut self) -> io::Result<()> {
        if !self.is_changed {
            return Ok(());
        }
        while !matches!(self.held.stop, Stop::Interrupted | Stop::Group) {
            self.held.tracee.interrupt()?;
            self.step(Tracee::resume)?;
        }
        self.held.tracee.set_xsave(&mut self.xsave)?;
        self.held.tracee.set_mask(self.mask)?;
        self.held.tracee.set_registers(self.resumed)
    }
}
