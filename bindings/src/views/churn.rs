//! How long objects live, and how large they are, over a window of time.

use std::fmt;
use std::time::Duration;

use jemalloc_prof_ledger::source::Window;
use jemalloc_prof_ledger::views::churn;
use jemalloc_profile::Profile;

use super::named;
use super::window::Follower;
use crate::error::Result;
use crate::runtime::stack::with_stack;

/// Follows the objects that are allocated in a window of time.
///
/// In its profile, the alloc columns hold all of them and the inuse columns those that were still
/// live at the end. Each sample has the labels `lifetime`, from `<1ms` to `>10s` or else `live`,
/// and `size`, from `<16B` to `>16MiB`; a range includes its lower end. [`Profile::top`] gives
/// each site's short-lived share.
///
/// Its memory is bounded. After 16,384 stacks, a new one counts as `[other stacks]` until it proves
/// heavy.
///
/// ```
/// let profile = jemalloc_prof::Churn::measure(std::time::Duration::from_millis(10))?;
/// # Ok::<(), jemalloc_prof::Error>(())
/// ```
pub struct Churn(Box<Follower>);

impl Churn {
    /// Watches for `window`, during which it blocks.
    pub fn measure(window: Duration) -> Result<Profile> {
        let mut churn = Self::start()?;
        while let Some(left) = window.checked_sub(churn.0.started.elapsed()) {
            std::thread::sleep(left.min(Duration::from_millis(20)));
            churn.update()?;
        }
        churn.finish()
    }

    /// Opens a window.
    pub fn start() -> Result<Self> {
        with_stack(|| Ok(Self(Box::new(Follower::start()?))))
    }

    /// Takes in what has happened so far. After some 20,000 samples with no call (10 GiB at the
    /// default rate) fewer are kept, so estimates stay unbiased and their errors grow. An error
    /// loses nothing.
    pub fn update(&mut self) -> Result<()> {
        Ok(self.0.update()?)
    }

    /// Closes the window, and gives its profile with function names.
    pub fn finish(self) -> Result<Profile> {
        with_stack(|| named(churn::take(self.0)?))
    }
}

impl fmt::Debug for Churn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Churn")
            .field("open_for", &self.0.started.elapsed())
            .finish_non_exhaustive()
    }
}
