//! Follows the tree's RSS, and keeps a survey from as near to its peak as it can.
//!
//! Nobody knows a peak until it has passed, so each new high is surveyed, within a share of the time.
//! That is done from outside and on a thread of its own: neither the program nor the report waits.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use jemalloc_prof::jemalloc_profile::Profile;
use jemalloc_prof::jemalloc_profile::internal::why::{Peak, accounts};
use jemalloc_prof_ledger::mapped::Measured;
use jemalloc_prof_ledger::process::Footprint;
use jemalloc_prof_ledger::source::Source;
use jemalloc_prof_ledger::survey::Effort;
use jemalloc_prof_ledger::views::why::of_moment;

use super::POLL;
use super::history::footprint;
use super::source::TreeSource;

/// RSS is read this often at first, and then ever less often, down to each [`POLL`].
const QUICKEST: Duration = Duration::from_millis(4);
/// Reading it takes up to one part in so many of the time: before this age, and after it.
const YOUTH: Duration = Duration::from_secs(10);
const READING_PARTS: [u32; 2] = [20, 100];
/// While surveys have taken less than the first share of time, any [`SMALL_RISE`] is worth one. Up to
/// the second, only what would change the answer is.
const SPARE: Share = Share(Duration::from_millis(15), 100);
const MOST: Share = Share(Duration::from_millis(50), 8);
/// The share for when the last survey is about to be too far from the peak to be used at all.
const UTMOST: Share = Share(Duration::from_millis(200), 4);
const STALE_RISE: f64 = 1.5;
/// Factors by which RSS has risen since the last survey. A plain one is enough once RSS has stayed level.
const SMALL_RISE: f64 = 1.02;
const PLAIN_RISE: f64 = 1.05;
const LARGE_RISE: f64 = 1.3;
/// RSS is level if it has not made a small rise for this long, and for so many surveys' time.
const LEVEL: Duration = Duration::from_millis(100);
const LEVEL_SURVEYS: u32 = 20;
/// A smaller heap is taken to have this size, so that its first samples do not each cause a survey.
const SMALL_HEAP: f64 = (4 << 20) as f64;
/// A survey is thrown away if RSS has fallen below this share of it by its end.
const LASTED: f64 = 0.9;

/// Some processor time, and one part in so many of the time that passes.
struct Share(Duration, u32);

impl Share {
    fn at(&self, age: Duration) -> Duration {
        self.0 + age / self.1
    }
}

#[derive(Default)]
pub struct Summit(Mutex<Highest>);

#[derive(Default)]
struct Highest {
    /// The reading with the largest RSS.
    reading: Option<Footprint>,
    /// The highest mark that the kernel has for any one process.
    mark: u64,
    /// An attached process's mark when it was first read, which is from before our time.
    old_mark: Option<u64>,
    /// The survey's detailed profile, with no names.
    profile: Option<Profile>,
    /// The RSS that it found.
    found: u64,
    /// What it found in mappings.
    mapped: Measured,
    /// RSS and the sampled heap's peak as it began, which is when it took its samples.
    surveyed: (f64, f64),
    /// How many surveys have been kept.
    surveys: u64,
}

impl Highest {
    fn rss(&self) -> u64 {
        self.reading
            .map_or(0, |it| it.rss)
            .max(self.mark)
            .max(self.found)
    }
}

/// The processor time of the calling thread. Other work on the machine does not add to it.
fn time_spent() -> Duration {
    let mut time = libc::timespec::default();
    // SAFETY: the call fills the structure.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

impl Summit {
    fn highest(&self) -> MutexGuard<'_, Highest> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Reads RSS, and returns it.
    pub fn read(&self, source: &TreeSource) -> Option<f64> {
        let (now, is_attached) = (footprint(source.tree)?, source.tree().is_attached);
        let mut highest = self.highest();
        if !is_attached || now.highest > *highest.old_mark.get_or_insert(now.highest) {
            highest.mark = highest.mark.max(now.highest);
        }
        if highest.reading.is_none_or(|it| it.rss < now.rss) {
            highest.reading = Some(now);
        }
        Some(now.rss as f64)
    }

    /// Takes in the kernel's mark for a process that has ended.
    pub fn raise(&self, mark: u64) {
        let mut highest = self.highest();
        highest.mark = highest.mark.max(mark);
    }

    /// It changes whenever [`profile`](Self::profile) does.
    pub fn version(&self) -> (u64, u64) {
        let highest = self.highest();
        (highest.rss(), highest.surveys)
    }

    /// The peak, with the survey that was nearest to it. That is empty if there was none.
    pub fn profile(&self) -> Option<(Peak, Profile)> {
        let highest = self.highest();
        let rss = Some(highest.rss()).filter(|&rss| rss > 0)?;
        let files = highest
            .reading
            .map(|it| it.rss.saturating_sub(it.anonymous));
        let peak = Peak {
            rss,
            anonymous: files.map(|files| rss - files),
            largest_process: highest.mark,
        };
        let mut profile = highest.profile.clone().unwrap_or_default();
        if let Some((accounts, own)) = accounts(&mut profile).zip(Footprint::own()) {
            accounts.collector = own.highest;
        }
        Some((peak, profile))
    }

    /// The mappings of that survey.
    pub fn mapped(&self) -> Measured {
        let highest = self.highest();
        let mut mapped = highest.mapped.clone();
        let share = highest.found as f64 / highest.rss().max(1) as f64;
        if share < LASTED {
            mapped.notes.push(format!(
                "the peak was too brief to count its pages, so these are from when RSS was \
                 {:.0}% of it",
                100.0 * share
            ));
        }
        mapped
    }

    /// Surveys the tree, and keeps that unless an earlier survey was nearer to the peak. `start` is
    /// the present RSS, and the sampled heap's peak.
    fn survey(&self, source: &TreeSource, start: (f64, f64)) -> Option<()> {
        let survey = source.survey(Effort::Full).ok()?;
        let found = survey.accounts.rss?;
        // Where memory went while it was counted, the samples and the pages are of different times,
        // and what several processes shared may have been counted for each.
        let (rss, left) = (found as f64, self.read(source)?);
        let is_sound = left.min(survey.accounts.total() as f64) >= LASTED * rss
            && rss <= SMALL_RISE * self.highest().rss() as f64;
        if !is_sound || rss * SMALL_RISE < self.highest().found as f64 {
            return None;
        }
        let mapped = survey.mapped.clone();
        let profile = of_moment(source, survey).ok()?;
        let mut highest = self.highest();
        (highest.profile, highest.found, highest.surveyed) = (Some(profile), found, start);
        highest.mapped = mapped;
        highest.surveys += 1;
        Some(())
    }

    /// Runs for as long as the process lasts.
    pub fn follow(&self, source: &TreeSource) {
        let (started, mut spent, mut latest) = (Instant::now(), Duration::ZERO, Duration::ZERO);
        // RSS after its last small rise, and the age then.
        let mut risen = (0.0, Duration::ZERO);
        loop {
            let before = time_spent();
            let rss = self.read(source).unwrap_or(0.0);
            let (read, age) = (time_spent(), started.elapsed());
            if rss > risen.0 * SMALL_RISE {
                risen = (rss, age);
            }
            let (surveyed, heap) = self.highest().surveyed;
            // New objects change the answer even if RSS hardly moves: they may be untouched, or be
            // all that is known of a process that was attached to.
            let (rise, of_objects) = if spent < SPARE.at(age) {
                (SMALL_RISE, rss.min(heap.max(SMALL_HEAP)))
            } else if age - risen.1 >= LEVEL.max(latest * LEVEL_SURVEYS) {
                (PLAIN_RISE, rss)
            } else {
                (LARGE_RISE, rss)
            };
            let heap_now = source.tree().book.peak().bytes;
            let has_new_objects = heap_now - heap > (LARGE_RISE - 1.0) * of_objects;
            let is_due = rss > surveyed * rise || has_new_objects && rss * SMALL_RISE > surveyed;
            let is_stale = rss > surveyed * STALE_RISE;
            if is_due && spent < if is_stale { &UTMOST } else { &MOST }.at(age) {
                self.survey(source, (rss, heap_now));
                latest = time_spent() - read;
                spent += latest;
            }
            let for_cost = (read - before) * READING_PARTS[usize::from(age > YOUTH)];
            thread::sleep((age / 50).clamp(QUICKEST, POLL).max(for_cost));
        }
    }
}
