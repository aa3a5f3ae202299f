//! Live memory by its age.

use std::io::Write;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::time::Duration;

use jemalloc_profile::internal::query::Query;
use jemalloc_profile::internal::report::largest_owners;
use jemalloc_profile::{Column, Counts, Profile, View};
use jemalloc_sys_fork::{je_prof_sample_t, je_prof_stack_t, je_prof_status_t};

use super::assemble::{Assembler, Reader, Site, bucket, one};
use super::{Pending, named};
use crate::error::Result;
use crate::ffi::control::Unsampled;
use crate::ffi::ctl;
use crate::runtime::at_exit_once;
use crate::runtime::memory::{Map, preflight};
use crate::runtime::stack::with_stack;

/// By seconds.
pub const AGES: &[(u64, &str)] = &[
    (1, "<1s"),
    (10, "1s-10s"),
    (60, "10s-1m"),
    (600, "1m-10m"),
    (3600, "10m-1h"),
    (86_400, "1h-1d"),
    (u64::MAX, ">1d"),
];

/// A question about what was allocated at some time and is still live.
///
/// It follows single objects, so a cache that was filled earlier does not show up as noise, as it
/// does in the difference of two profiles.
///
/// ```
/// use std::time::Duration;
/// use jemalloc_prof::Leaks;
///
/// // Allocated over ten minutes ago, after the first minute, and still here.
/// let old = Leaks::new()
///     .older_than(Duration::from_secs(600))
///     .after_startup(Duration::from_secs(60))
///     .profile()?;
///
/// // Allocated by some piece of work, and still here after it.
/// let window = Leaks::from_now()?;
/// let kept = vec![0u8; 1 << 20];
/// let left = window.profile()?;
/// # Ok::<(), jemalloc_prof::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "it does nothing until its profile is taken"]
pub struct Leaks {
    /// These two count from the allocator's start.
    from: Duration,
    until: Option<Duration>,
    older_than: Duration,
    suppressed: Vec<String>,
}

fn now() -> Result<Duration> {
    Ok(Duration::from_nanos(ctl::ready()?.now))
}

impl Leaks {
    /// All that is live.
    pub fn new() -> Self {
        Self::default()
    }

    /// What will be allocated from now on.
    pub fn from_now() -> Result<Self> {
        Ok(Self::new().after_startup(now()?))
    }

    /// Leaves out what will be allocated from now on.
    pub fn until_now(mut self) -> Result<Self> {
        self.until = Some(now()?);
        Ok(self)
    }

    /// Leaves out what was allocated within `startup` of the process's start.
    pub fn after_startup(mut self, startup: Duration) -> Self {
        self.from = self.from.max(startup);
        self
    }

    /// Leaves out what is younger than `age` when the profile is taken.
    pub fn older_than(mut self, age: Duration) -> Self {
        self.older_than = age;
        self
    }

    /// Leaves out each stack with a function or frame whose name contains `name`.
    pub fn suppress(mut self, name: &str) -> Self {
        let _own = Unsampled::enter();
        self.suppressed.push(name.to_owned());
        self
    }

    /// The answer as of now, with function names. Each sample has the label `age`, from `<1s` to
    /// `>1d`.
    pub fn profile(&self) -> Result<Profile> {
        with_stack(|| {
            let mut profile = named(self.take()?)?;
            if !self.suppressed.is_empty() {
                preflight(profile.working_memory())?;
                profile.ignore(|name| self.suppressed.iter().any(|part| name.contains(part)));
            }
            Ok(profile)
        })
    }

    fn take(&self) -> Result<Profile> {
        Assembler::new(View::Leaks)?.finish(&mut Ages {
            leaks: self,
            now: Duration::ZERO,
            sites: Map::new(),
        })
    }

    /// Prints the answer to standard error when the process exits, in place of any earlier such
    /// request. It prints nothing if nothing is left.
    pub fn report_at_exit(self) -> Result<()> {
        static REQUEST: AtomicPtr<Leaks> = AtomicPtr::new(ptr::null_mut());
        static REGISTERED: AtomicBool = AtomicBool::new(false);

        /// It takes no lock, which a forked child could find held for good.
        fn exchange(new: Option<Box<Leaks>>) -> Option<Box<Leaks>> {
            let old = REQUEST.swap(new.map_or(ptr::null_mut(), Box::into_raw), Ordering::AcqRel);
            // SAFETY: it is null or came from a box, which the swap has made ours alone.
            (!old.is_null()).then(|| unsafe { Box::from_raw(old) })
        }

        extern "C" fn print() {
            let _own = Unsampled::enter();
            let Some(leaks) = exchange(None) else { return };
            let text = match leaks.profile() {
                Ok(profile) if profile.samples().len() == 0 => return,
                Ok(profile) => format!(
                    "still allocated at exit: about {}",
                    largest_owners(&profile, Column::InuseSpace)
                ),
                Err(error) => format!("no leak report: {error}\n"),
            };
            let _ = write!(std::io::stderr(), "jemalloc-prof: {text}");
        }

        let _own = Unsampled::enter()?;
        exchange(Some(Box::new(self)));
        at_exit_once(&REGISTERED, print)
    }
}

pub(super) fn begin(query: &Query) -> Result<Box<dyn Pending>> {
    let start = query.duration().map_or(Ok(Duration::ZERO), |_| now())?;
    let leaks = Leaks::new().after_startup(start.max(query.after));
    let leaks = leaks.older_than(query.older_than);
    Ok(Box::new(move || leaks.take()))
}

struct Ages<'a> {
    leaks: &'a Leaks,
    now: Duration,
    /// By the id of the stack.
    sites: Map<u64, Site>,
}

impl Reader for Ages<'_> {
    const SAMPLES: bool = true;

    fn status(&mut self, _: &mut Assembler, status: &je_prof_status_t) -> Result<()> {
        self.now = Duration::from_nanos(status.now);
        Ok(())
    }

    fn stack(
        &mut self,
        out: &mut Assembler,
        stack: &je_prof_stack_t,
        frames: &[u64],
    ) -> Result<()> {
        let site = out.new_site(frames)?;
        self.sites.entry(stack.id)?.or_insert(site);
        Ok(())
    }

    fn sample(&mut self, out: &mut Assembler, sample: &je_prof_sample_t) -> Result<()> {
        let born = Duration::from_nanos(sample.time);
        let age = self.now.saturating_sub(born);
        let asked = born >= self.leaks.from
            && self.leaks.until.is_none_or(|until| born <= until)
            && age >= self.leaks.older_than;
        let Some(&site) = self.sites.0.get(&sample.stack_id).filter(|_| asked) else {
            return Ok(());
        };
        let site = out.label(site, "age", bucket(AGES, age.as_secs()))?;
        let counts = one(Counts::inuse, sample.usize_, sample.weight);
        out.sum(site, Some(sample.thread), counts)
    }
}
