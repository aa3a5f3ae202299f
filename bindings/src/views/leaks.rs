//! Live memory by its age.

use std::io::Write;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::time::Duration;

use jemalloc_prof_ledger::memory::preflight;
use jemalloc_prof_ledger::views::leaks::{self, Question};
use jemalloc_profile::internal::report::largest_owners;
use jemalloc_profile::{Column, Profile};

use super::named;
use super::store::Store;
use crate::error::Result;
use crate::ffi::control::Unsampled;
use crate::ffi::ctl;
use crate::runtime::at_exit_once;
use crate::runtime::stack::with_stack;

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
    question: Question,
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
        self.question.until = Some(now()?);
        Ok(self)
    }

    /// Leaves out what was allocated within `startup` of the process's start.
    pub fn after_startup(mut self, startup: Duration) -> Self {
        self.question.from = self.question.from.max(startup);
        self
    }

    /// Leaves out what is younger than `age` when the profile is taken.
    pub fn older_than(mut self, age: Duration) -> Self {
        self.question.older_than = age;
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
            let mut profile = named(leaks::take(&Store, self.question)?)?;
            if !self.suppressed.is_empty() {
                preflight(profile.working_memory())?;
                profile.ignore(|name| self.suppressed.iter().any(|part| name.contains(part)));
            }
            Ok(profile)
        })
    }

    /// Prints the answer to standard error when the process exits, in place of any earlier such
    /// request. It prints nothing if nothing is left.
    pub fn report_at_exit(self) -> Result<()> {
        static REQUEST: AtomicPtr<Leaks> = AtomicPtr::new(ptr::null_mut());
        static REGISTERED: AtomicBool = AtomicBool::new(false);

        /// The exchange takes no lock, which a forked child could find held for good.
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
