//! What only the command's parent knows of it: how it ended, and how large its processes became.

use std::ffi::c_int;

use jemalloc_profile::internal::report::size;
use jemalloc_profile::internal::timeline::run_axis;
use jemalloc_profile::{Gap, GapKind, Profile};

use crate::terminal::warn;

/// A process can take this much for its code and data before the collector first reads its RSS.
const START_UP_BYTES: u64 = 48 << 20;

#[derive(Clone, Copy)]
pub struct Ending {
    /// The command's exit code, or 128 and the signal.
    pub code: u8,
    signal: Option<c_int>,
    /// The kernel's peak RSS of the largest process that was waited for, at any depth.
    pub largest: u64,
}

fn name_of(signal: c_int) -> String {
    let name = match signal {
        libc::SIGHUP => "SIGHUP",
        libc::SIGINT => "SIGINT",
        libc::SIGQUIT => "SIGQUIT",
        libc::SIGILL => "SIGILL",
        libc::SIGTRAP => "SIGTRAP",
        libc::SIGABRT => "SIGABRT",
        libc::SIGBUS => "SIGBUS",
        libc::SIGFPE => "SIGFPE",
        libc::SIGKILL => "SIGKILL",
        libc::SIGSEGV => "SIGSEGV",
        libc::SIGPIPE => "SIGPIPE",
        libc::SIGALRM => "SIGALRM",
        libc::SIGTERM => "SIGTERM",
        libc::SIGXCPU => "SIGXCPU",
        libc::SIGXFSZ => "SIGXFSZ",
        libc::SIGSYS => "SIGSYS",
        _ => return format!("signal {signal}"),
    };
    name.to_owned()
}

/// Whether it is a usual way to stop a program that would run for ever.
fn is_request(signal: c_int) -> bool {
    [libc::SIGHUP, libc::SIGINT, libc::SIGPIPE, libc::SIGTERM].contains(&signal)
}

impl Ending {
    /// From what `wait4` has said of the command.
    pub fn new(status: c_int, usage: &libc::rusage) -> Self {
        let signal = libc::WIFSIGNALED(status).then(|| libc::WTERMSIG(status));
        Self {
            code: signal.map_or(libc::WEXITSTATUS(status), |signal| 128 + signal) as u8,
            signal,
            largest: (usage.ru_maxrss as u64) << 10,
        }
    }

    /// Says which signal ended the command, if one did.
    pub fn warn_of_signal(self) {
        if let Some(signal) = self.signal {
            warn(format_args!("the command was ended by {}", name_of(signal)));
        }
    }

    /// Adds to the profile of the run what it lacks. A stop that was asked for is only said.
    pub fn tell(self, profile: &mut Profile) {
        let hidden = self.hidden_process(profile);
        let info = profile.info_mut();
        hidden.into_iter().for_each(|gap| info.add_gap(gap));
        let Some(signal) = self.signal else {
            return;
        };
        // The collector could only guess why a process left with no word.
        (info.gaps).retain(|it| it.kind != GapKind::Unseen || it.matters || it.bytes.is_some());
        if is_request(signal) {
            return self.warn_of_signal();
        }
        let note = format!(
            "cut short: the command died of {}, and all that it would have done later is missing",
            name_of(signal)
        );
        info.add_gap(Gap::new(GapKind::CutShort, note));
        info.gaps.rotate_right(1);
    }

    /// The gap of a process that was far larger than all that the collector has found. That looks
    /// only now and then, and the kernel misses nothing.
    fn hidden_process(self, profile: &Profile) -> Option<Gap> {
        let gaps = &profile.info().gaps;
        let told: u64 = gaps.iter().filter_map(|gap| gap.bytes).sum();
        let found = run_axis(profile).most_memory()? + told;
        let is_explained = gaps.iter().any(|gap| gap.matters && gap.bytes.is_none());
        (self.largest > 2 * found + START_UP_BYTES && !is_explained).then(|| {
            let note = format!(
                "a process reached {} of RSS, and most of that is not seen: it did not join, or had \
                 memory from outside malloc for a moment",
                size(self.largest)
            );
            Gap::new(GapKind::Unseen, note).measured(self.largest, found)
        })
    }
}
