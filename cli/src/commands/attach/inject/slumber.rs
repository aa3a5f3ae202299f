//! How long a thread has been in `epoll_wait`, so that the restarted call can be given the rest.
//!
//! The kernel keeps no time left for that call. But the scheduler shows when each thread last ran,
//! by the clock of the core that it ran on, which we read by running there too. That clock leaves
//! out stolen time, and a thread may wake within its call, so the result is never too long.

use std::io;
use std::mem::zeroed;
use std::ops::Range;
use std::time::{Duration, Instant};

use jemalloc_prof_ledger::process::Process;

use super::super::target::{Status, Target};
use super::calls::{Call, Wait};
use super::loan::Held;

pub struct Slumber {
    thread: Process,
    /// How often the thread had gone to sleep.
    sleeps: u64,
    so_far: Duration,
    measured: Instant,
}

fn is_timed_epoll(call: Call) -> bool {
    matches!(call.number, libc::SYS_epoll_wait | libc::SYS_epoll_pwait)
        && call.wait() == Wait::Timed
}

/// When a thread last ran, in milliseconds.
fn last_run(thread: &Process) -> Option<f64> {
    let text = thread.text("sched")?;
    let line = text.lines().rfind(|it| it.starts_with("se.exec_start"))?;
    let time = line.rsplit(' ').next()?.parse().ok();
    time.filter(|&time| time > 0.0)
}

/// The time on a core's clock, if we may run there.
fn clock_of(core: usize) -> Option<f64> {
    // SAFETY: zeros are an empty set, and the calls only use these sets and move this process.
    unsafe {
        let (mut all, mut one, size) = (zeroed(), zeroed(), size_of::<libc::cpu_set_t>());
        if core >= 8 * size || libc::sched_getaffinity(0, size, &mut all) != 0 {
            return None;
        }
        libc::CPU_SET(core, &mut one);
        let has_moved = libc::sched_setaffinity(0, size, &one) == 0;
        libc::sched_yield();
        let time = last_run(&Process::own()).filter(|_| has_moved);
        libc::sched_setaffinity(0, size, &all);
        time
    }
}

impl Slumber {
    /// `None` unless the thread is in such a call, and this kernel tells.
    pub fn measure(target: &Target, id: i32) -> Option<Self> {
        let thread = target.process.thread(id.into());
        Call::parse(&thread.text("syscall")?).filter(|&call| is_timed_epoll(call))?;
        let sleeps = Status::of(&thread)?.sleeps()?;
        // This is field 39 of proc(5), where those after the name begin with the third.
        let stat = thread.text("stat")?;
        let core = stat.rsplit_once(") ")?.1.split(' ').nth(36)?.parse().ok()?;
        let began = last_run(&thread)?;
        let so_far = Duration::try_from_secs_f64((clock_of(core)? - began).max(0.0) / 1e3).ok()?;
        Some(Self {
            thread,
            sleeps,
            so_far,
            measured: Instant::now(),
        })
    }

    /// Takes the time off the call of a thread that has just been stopped. That changes a register,
    /// which is free to change only if the call is made by a function of `libc`.
    pub fn deduct(self, held: &mut Held<'_>, libc: &Range<u64>) -> io::Result<()> {
        let waited = (self.so_far + self.measured.elapsed()).as_millis() as u64;
        // The stop counts as one sleep.
        let is_same_wait =
            Status::of(&self.thread).and_then(|it| it.sleeps()) == Some(self.sleeps + 1);
        if !is_same_wait
            || !held.call.is_some_and(is_timed_epoll)
            || !libc.contains(&held.registers.rip)
        {
            return Ok(());
        }
        let timeout = u64::from(held.registers.r10 as u32);
        held.registers.r10 = (timeout + 1).saturating_sub(waited).clamp(1, timeout);
        held.tracee.set_registers(held.registers)
    }
}
