//! Where the stacks of a process's threads end.
//!
//! The kernel joins a stack and the mapping above it into one, so `maps` shows only where a stack
//! begins. glibc keeps a thread's descriptor just above its frames, and tells the kernel of a field
//! in it: the head of the list of robust mutexes. On aarch64 the thread's own variables lie above
//! that, and are left out.

use std::fs;

use super::Process;
use super::pages::page_size;
use crate::error::Result;
use crate::memory::Budget;

impl Process {
    /// The ids of its threads, the main one first.
    pub fn threads(&self) -> impl Iterator<Item = u32> + use<> {
        let tasks = fs::read_dir(self.path("task")).into_iter().flatten();
        (tasks.map_while(Result::ok)).filter_map(|task| task.file_name().to_str()?.parse().ok())
    }

    /// The ends of the stacks, in rising order. Threads that the kernel does not tell of are left out.
    pub(crate) fn stack_ends(&self, budget: &mut Budget) -> Result<Vec<u64>> {
        let mut ends = Vec::new();
        // The first is the main thread, whose descriptor is not in its stack.
        for id in self.threads().skip(1) {
            budget.entry(0)?;
            let head = id.try_into().ok().and_then(robust_list);
            ends.extend(head.and_then(|head| head.checked_next_multiple_of(page_size())));
        }
        ends.sort_unstable();
        Ok(ends)
    }
}

#[cfg(target_os = "linux")]
fn robust_list(thread: libc::pid_t) -> Option<u64> {
    let (mut head, mut len) = (0usize, 0usize);
    // SAFETY: the call writes one address and one size, to these two variables.
    let result = unsafe {
        libc::syscall(
            libc::SYS_get_robust_list,
            thread,
            &raw mut head,
            &raw mut len,
        )
    };
    (result == 0 && head != 0).then_some(head as u64)
}

#[cfg(not(target_os = "linux"))]
fn robust_list(_thread: i32) -> Option<u64> {
    None
}
