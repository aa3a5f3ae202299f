//! Live memory by its age.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use jemalloc_profile::{Column, Counts, Mapping, Profile, View};
use jemalloc_sys_fork::{je_prof_sample_t, je_prof_stack_t, je_prof_status_t};

use crate::assemble::{Assembler, Site, bucket, one};
use crate::control::Unsampled;
use crate::names::named;
use crate::snapshot::{Visitor, visit};
use crate::{Result, ctl, report, room};

const AGES: &[(u64, &str)] = &[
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
        let _own = Unsampled::enter()?;
        let mut ages = Ages {
            question: self,
            assembler: Assembler::new(View::Leaks)?,
            now: Duration::ZERO,
            sites: HashMap::new(),
            sums: HashMap::new(),
        };
        visit(&mut ages)?;
        for ((site, thread), counts) in ages.sums {
            ages.assembler.add(site, Some(thread), counts)?;
        }
        let mut profile = named(ages.assembler.finish())?;
        if !self.suppressed.is_empty() {
            room::for_work_on(&profile)?;
            profile.ignore(|name| self.suppressed.iter().any(|part| name.contains(part)));
        }
        Ok(profile)
    }

    /// Prints the answer to standard error when the process exits, in place of any earlier such
    /// request. It prints nothing if nothing is left.
    pub fn report_at_exit(self) -> Result<()> {
        static QUESTION: Mutex<Option<Leaks>> = Mutex::new(None);
        static REGISTERED: AtomicBool = AtomicBool::new(false);

        extern "C" fn print() {
            let _own = Unsampled::enter();
            // Waiting could hang a forked child.
            let Some(question) = QUESTION.try_lock().ok().and_then(|mut slot| slot.take()) else {
                return;
            };
            let text = match question.profile() {
                Ok(profile) if profile.samples().len() == 0 => return,
                Ok(profile) => format!(
                    "still allocated at exit: about {}",
                    report::largest_stacks(&profile, Column::InuseSpace)
                ),
                Err(error) => format!("no leak report: {error}\n"),
            };
            let _ = write!(std::io::stderr(), "jemalloc-prof: {text}");
        }

        let _own = Unsampled::enter()?;
        if let Ok(mut slot) = QUESTION.lock() {
            *slot = Some(self);
        }
        ctl::at_exit_once(&REGISTERED, print)
    }
}

struct Ages<'a> {
    question: &'a Leaks,
    assembler: Assembler,
    now: Duration,
    sites: HashMap<u64, Site>,
    sums: HashMap<(Site, u64), Counts>,
}

impl Visitor for Ages<'_> {
    const STACKS: bool = true;
    const SAMPLES: bool = true;

    fn status(&mut self, status: &je_prof_status_t) -> Result<()> {
        self.assembler.status(status)?;
        self.now = Duration::from_nanos(status.now);
        Ok(())
    }

    fn mapping(&mut self, mapping: Mapping) -> Result<()> {
        self.assembler.mapping(mapping)
    }

    fn thread(&mut self, id: u64, name: &str) -> Result<()> {
        self.assembler.thread(id, name)
    }

    fn stack(&mut self, stack: &je_prof_stack_t, frames: &[u64]) -> Result<()> {
        let site = self.assembler.new_site(frames)?;
        room::for_entry(&mut self.sites)?;
        self.sites.insert(stack.id, site);
        Ok(())
    }

    fn sample(&mut self, sample: &je_prof_sample_t) -> Result<()> {
        let born = Duration::from_nanos(sample.time);
        let age = self.now.saturating_sub(born);
        let asked = born >= self.question.from
            && self.question.until.is_none_or(|until| born <= until)
            && age >= self.question.older_than;
        if let Some(&site) = self.sites.get(&sample.stack_id).filter(|_| asked) {
            let site = self
                .assembler
                .label(site, "age", bucket(AGES, age.as_secs()))?;
            room::for_entry(&mut self.sums)?;
            *self.sums.entry((site, sample.thread)).or_default() +=
                one(Counts::inuse, sample.usize_, sample.weight);
        }
        Ok(())
    }
}
