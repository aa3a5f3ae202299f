//! One attach, from the checks to the report.

use std::mem::zeroed;
use std::time::{Duration, Instant};

use jemalloc_profile::Profile;
use jemalloc_profile::internal::report::size;
use jemalloc_profile::internal::why::{Accounts, Explanation, Part, accounts, details, growth};

use super::inject::Injection;
use super::preflight::{self, Library};
use super::target::Target;
use crate::commands::run::collector::{Collector, Setting, Started, TicketField};
use crate::commands::run::library::{self, Agent};
use crate::commands::run::preflight::warn_of_other_allocator;
use crate::commands::run::recording::{Recording, warn_of_few_samples};
use crate::failure::{Failure, Result};
use crate::output::Output;
use crate::output::source_files::SourceFiles;
use crate::terminal::{warn, width};

/// How often to look whether the process still runs.
const POLL: Duration = Duration::from_millis(100);
/// `timeout` and some supervisors send a signal twice, within this time.
const ECHO: Duration = Duration::from_millis(10);
const CHILDREN_LISTED: usize = 16;

/// SIGINT and SIGTERM, which wait to be asked for.
struct Signals(libc::sigset_t);

impl Signals {
    fn block() -> Self {
        // SAFETY: zeros are an empty set, and the calls only change this process's mask.
        unsafe {
            let mut set = zeroed();
            libc::sigaddset(&mut set, libc::SIGINT);
            libc::sigaddset(&mut set, libc::SIGTERM);
            libc::sigprocmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
            Self(set)
        }
    }

    /// Whether one comes within this time, which is under a second.
    fn wait(&self, time: Duration) -> bool {
        let time = libc::timespec {
            tv_sec: 0,
            tv_nsec: time.subsec_nanos().into(),
        };
        // SAFETY: the call only reads the set and the time.
        unsafe { libc::sigtimedwait(&self.0, std::ptr::null_mut(), &time) > 0 }
    }

    /// From here on, another Ctrl-C ends `jeheap` at once.
    fn unblock(self) {
        while self.wait(ECHO) {}
        // SAFETY: the call only changes this process's mask.
        unsafe { libc::sigprocmask(libc::SIG_UNBLOCK, &self.0, std::ptr::null_mut()) };
    }
}

pub fn run(pid: u32, seconds: Option<Duration>, mut recording: Recording) -> Result<()> {
    let library = Library::new(library::image(Agent::Front)?)?;
    let target = preflight::open(pid)?;
    let loaded = preflight::check(&target, &library)?;
    let injection = Injection::plan(&target, &loaded, &library)?;
    recording.settings.push(Setting {
        flag: "PID",
        name: "ATTACH",
        value: pid.to_string().into(),
    });
    let mut collector = match Collector::start(&library::find(Agent::Front)?, &recording.settings)?
    {
        Started::Ready(collector) => collector,
        Started::Unsafe(reason) => return Err(Failure::Failed(reason)),
    };
    let before = read_accounts(&target);

    warn_of_children(&target);
    if let Some(program) = target.process.program() {
        warn_of_other_allocator(&"it", &program);
    }
    let signals = Signals::block();
    let ring = injection.start(TicketField::Rate.of(&collector.ticket).unwrap_or(0))?;
    let (held_for, started) = (ring.held_for, Instant::now());
    collector.attach(&ring.path, before.as_ref().map(Accounts::size))?;
    drop(ring);
    let name = target.process.short_name().unwrap_or_default();
    warn(format_args!(
        "attached to {pid} ({name}), which waited {:.2} ms; Ctrl-C ends it",
        held_for.as_secs_f64() * 1e3
    ));

    loop {
        let left = seconds.map_or(POLL, |all| all.saturating_sub(started.elapsed()));
        if left.is_zero() || signals.wait(left.min(POLL)) {
            break;
        } else if target.is_gone() {
            warn("the process has ended, or has started another program");
            break;
        }
    }
    signals.unblock();
    report(
        collector,
        &recording,
        &describe(before.as_ref()),
        started.elapsed(),
    )
}

/// The parts of the process's RSS, if it can be read.
fn read_accounts(target: &Target) -> Option<Accounts> {
    let mut profile = Profile::parse(&crate::input::process::read(target.pid).ok()?).ok()?;
    accounts(&mut details(&mut profile).first_mut()?.profile).cloned()
}

/// A sentence on what the process held, which has no samples.
fn describe(before: Option<&Accounts>) -> String {
    let Some((before, rss)) = before.and_then(|it| Some((it, size(it.rss?)))) else {
        return "How much was there before attaching is unknown.".to_owned();
    };
    let live = (before.knows(Part::Live)).then(|| before.part(Part::Live));
    match live.map(size) {
        Some(live) => format!(
            "Before attaching, RSS was {rss}, with {live} in live objects, whose owners are unknown."
        ),
        None => format!("Before attaching, RSS was {rss}. How much of that was live is unknown."),
    }
}

fn warn_of_children(target: &Target) {
    let threads = target.threads().into_iter();
    let children = threads.flat_map(|id| target.process.thread(id.into()).children());
    let mut pids: Vec<_> = children.map(|pid| pid.to_string()).collect();
    if pids.len() > CHILDREN_LISTED {
        let more = pids.split_off(CHILDREN_LISTED).len();
        pids.push(format!("and {more} more"));
    }
    if !pids.is_empty() {
        warn(format_args!(
            "the children that it has already are not sampled; attach to one of them to see it: {}",
            pids.join(" ")
        ));
    }
}

fn report(collector: Collector, recording: &Recording, before: &str, time: Duration) -> Result<()> {
    let report = collector.report(recording.wants_lines(), 0)?;
    let (whole, missing) = recording.profile(&report)?;
    let saved = recording.save(&whole, &report, &SourceFiles::default());
    let (profile, table) = (recording.for_table(whole)?, &recording.flags.table);
    let why = Explanation::new("", &profile);
    let heap = format!(
        "Allocated in the {:.0} s since attaching",
        time.as_secs_f64()
    );
    let mut now = None;
    if !report.detailed.is_empty() {
        let mut detailed = recording.alike(&report.detailed)?;
        now = (details(&mut detailed).first()).map(|inner| Explanation::new("", &inner.profile));
    }
    let mut text = recording.answer(&profile, (&why, now.as_ref()), &heap, width())?;
    let course = now.as_ref().map_or(String::new(), |it| growth(it, width()));
    if table.json {
        course
            .lines()
            .chain([before])
            .filter(|it| !it.is_empty())
            .for_each(warn);
    } else {
        text += &format!("{course}\n{before}\n");
    }
    Output::Stdout.write(text.as_bytes())?;
    recording.advise(missing, &profile);
    // No rate would show that.
    if !now.is_some_and(|it| it.grows_unseen()) {
        warn_of_few_samples(&profile, &why);
    }
    saved
}
