//! How long objects live, and how large they are, over a window of time.

use std::fmt;
use std::time::{Duration, Instant};

use jemalloc_profile::{Counts, Profile, View};

use super::assemble::{Assembler, Site, bucket, one};
use super::heavy::HeavyStacks;
use super::{Pending, named};
use crate::error::Result;
use crate::ffi::control::Unsampled;
use crate::ffi::ctl;
use crate::hooks::events::{EventKind, Events};
use crate::runtime::limits::Cap;
use crate::runtime::memory::Map;
use crate::runtime::stack::with_stack;

const QUEUE_BYTES: usize = 32 << 20;
/// How many live samples are followed. Each free that is dropped leaves one here for good.
const FOLLOWED: usize = 400_000;

/// By microseconds.
pub const LIFETIMES: &[(u64, &str)] = &[
    (1_000, "<1ms"),
    (10_000, "1ms-10ms"),
    (100_000, "10ms-100ms"),
    (1_000_000, "100ms-1s"),
    (10_000_000, "1s-10s"),
    (u64::MAX, ">10s"),
];

/// By bytes.
pub const SIZES: &[(u64, &str)] = &[
    (16, "<16B"),
    (64, "16B-64B"),
    (256, "64B-256B"),
    (1 << 10, "256B-1KiB"),
    (4 << 10, "1KiB-4KiB"),
    (16 << 10, "4KiB-16KiB"),
    (64 << 10, "16KiB-64KiB"),
    (256 << 10, "64KiB-256KiB"),
    (1 << 20, "256KiB-1MiB"),
    (4 << 20, "1MiB-4MiB"),
    (16 << 20, "4MiB-16MiB"),
    (u64::MAX, ">16MiB"),
];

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
pub struct Churn {
    events: Events,
    /// Whether the current event has yet to be counted.
    unread: bool,
    started: Instant,
    assembler: Box<Assembler>,
    stacks: HeavyStacks,
    /// The mean bytes between samples.
    rate: f64,
    /// How many samples came while `live` was full.
    unfollowed: u64,
    /// By the id of the sample: its site with its size, its usable size and its weight.
    live: Map<u64, (Site, u64, f64)>,
}

impl Churn {
    /// Watches for `window`, during which it blocks.
    pub fn measure(window: Duration) -> Result<Profile> {
        let mut churn = Self::start()?;
        while let Some(left) = window.checked_sub(churn.started.elapsed()) {
            std::thread::sleep(left.min(Duration::from_millis(20)));
            churn.update()?;
        }
        churn.finish()
    }

    /// Opens a window.
    pub fn start() -> Result<Self> {
        Ok(Self {
            events: Events::subscribe(QUEUE_BYTES)?,
            unread: false,
            started: Instant::now(),
            assembler: with_stack(|| Assembler::new(View::Churn).map(Box::new))?,
            stacks: HeavyStacks::new(),
            rate: ctl::ready()?.sample_interval as f64,
            unfollowed: 0,
            live: Map::new(),
        })
    }

    /// Takes in what has happened so far. In a long window, call it at least once per 30,000
    /// samples (15 GiB at the default rate), or events are dropped and the profile says so.
    /// An error loses nothing.
    pub fn update(&mut self) -> Result<()> {
        let _own = Unsampled::enter()?;
        self.assembler.resume()?;
        // The program may make events as fast as this takes them.
        for _ in 0..QUEUE_BYTES / 64 {
            self.unread = self.unread || self.events.try_recv().is_some();
            if !self.unread {
                break;
            }
            self.read_event()?;
            self.unread = false;
        }
        Ok(())
    }

    /// After a failure it can be called again for the same event.
    fn read_event(&mut self) -> Result<()> {
        let Some(event) = self.events.current() else {
            return Ok(());
        };
        if event.kind() == EventKind::Alloc {
            let (usable, weight) = (event.usable_size() as u64, event.weight());
            // However high the rate, it takes a MiB to make a stack heavy.
            let samples = usable as f64 * weight / self.rate.max(131_072.0);
            let site = (self.stacks).site(&mut self.assembler, event.stack(), samples)?;
            let size = bucket(SIZES, event.size() as u64);
            let object = (self.assembler.label(site, "size", size)?, usable, weight);
            if self.live.0.len() < FOLLOWED {
                self.live.entry(event.id())?.or_insert(object);
            } else {
                count_as_live(&mut self.assembler, object)?;
                self.unfollowed += 1;
                Cap::ChurnSamples.count(1);
            }
        } else if let Some(&(site, size, weight)) = self.live.0.get(&event.id()) {
            let lifetime = bucket(LIFETIMES, event.age().as_micros() as u64);
            let site = self.assembler.label(site, "lifetime", lifetime)?;
            (self.assembler).sum(site, None, one(Counts::alloc, size, weight))?;
            self.live.0.remove(&event.id());
        }
        Ok(())
    }

    /// Closes the window, and gives its profile with function names.
    pub fn finish(self) -> Result<Profile> {
        with_stack(|| named(self.close()?))
    }

    fn close(mut self) -> Result<Profile> {
        self.events.close();
        let window = self.started.elapsed();
        self.update()?;
        for object in self.live.0.into_values() {
            count_as_live(&mut self.assembler, object)?;
        }
        let mut profile = self.assembler.finish(&mut ())?;
        let info = profile.info_mut();
        info.duration = Some(window);
        if self.events.dropped() > 0 {
            info.notes.push(format!(
                "{} events were dropped, so allocations are missing and some freed objects count \
                 as live; sample less often",
                self.events.dropped()
            ));
        }
        if self.unfollowed > 0 {
            info.notes.push(format!(
                "{} samples came while {FOLLOWED} were live, and count as live even if they were \
                 freed; sample less often",
                self.unfollowed
            ));
        }
        Ok(profile)
    }
}

fn count_as_live(out: &mut Assembler, (site, size, weight): (Site, u64, f64)) -> Result<()> {
    let site = out.label(site, "lifetime", "live")?;
    let counts = one(Counts::alloc, size, weight) + one(Counts::inuse, size, weight);
    out.sum(site, None, counts)
}

impl Pending for Churn {
    fn update(&mut self) -> Result<()> {
        Churn::update(self)
    }

    fn finish(self: Box<Self>) -> Result<Profile> {
        self.close()
    }
}

impl fmt::Debug for Churn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Churn")
            .field("open_for", &self.started.elapsed())
            .finish_non_exhaustive()
    }
}
