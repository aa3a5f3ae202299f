//! Exact sums of what some threads allocate, kept inside the allocator as it happens.
//!
//! There is one lock. Whoever holds it is in a hook or unsampled, and takes memory only from
//! [`Direct`], so nothing that it does comes back here or waits for a wrapper of the allocator.

use std::alloc::Layout;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use allocator_api2::alloc::{AllocError, Allocator};
use allocator_api2::vec::Vec;
use hashbrown::{DefaultHashBuilder, Equivalent, HashMap, HashSet};
use jemalloc_sys_fork as sys;

use super::events::{Event, EventKind};
use crate::error::{Error, Result};
use crate::ffi::libraries::Libraries;
use crate::runtime::family::{Family, thread_id};
use crate::runtime::fork::PerProcess;
use crate::runtime::process_id::ProcessId;

/// jemalloc itself, whatever Rust's global allocator is.
#[derive(Clone, Copy, Default)]
pub(crate) struct Direct;

// SAFETY: a block stays valid until it is given back, through any copy of `Direct`.
unsafe impl Allocator for Direct {
    fn allocate(&self, layout: Layout) -> std::result::Result<NonNull<[u8]>, AllocError> {
        // SAFETY: the size is not zero, and the alignment is a power of two.
        let block =
            unsafe { sys::mallocx(layout.size().max(1), sys::MALLOCX_ALIGN(layout.align())) };
        let block = NonNull::new(block.cast()).ok_or(AllocError)?;
        Ok(NonNull::slice_from_raw_parts(block, layout.size()))
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, _: Layout) {
        // SAFETY: the caller promises that it came from `allocate`.
        unsafe { sys::dallocx(block.as_ptr().cast(), 0) }
    }
}

type Set<T> = HashSet<T, DefaultHashBuilder, Direct>;

#[derive(Clone, Copy, Default)]
pub(crate) struct Amount {
    pub objects: u64,
    pub bytes: u64,
}

impl Amount {
    fn add(&mut self, size: u64) {
        (self.objects, self.bytes) = (self.objects + 1, self.bytes + size);
    }

    fn remove(&mut self, size: u64) {
        self.objects = self.objects.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(size);
    }
}

/// One stack's sums. A new peak copies nothing: a site saves what it held when it next changes.
#[derive(Default)]
pub(crate) struct Site {
    pub total: Amount,
    pub live: Amount,
    saved: Amount,
    /// The number of the peak that `saved` is from.
    saved_for: u64,
}

impl Site {
    /// What it held at the peak with this number, which is the last.
    pub(crate) fn at_peak(&self, peak: u64) -> Amount {
        match self.saved_for == peak {
            true => self.saved,
            false => self.live,
        }
    }

    fn save(&mut self, peak: u64) {
        (self.saved, self.saved_for) = (self.at_peak(peak), peak);
    }
}

#[derive(Default)]
pub(crate) struct Tally {
    pub sites: HashMap<Stack, Site, DefaultHashBuilder, Direct>,
    pub total: Amount,
    pub live: Amount,
    pub peak_bytes: u64,
    /// How many peaks there have been.
    pub peaks: u64,
}

/// Return addresses, and the libraries that they were in.
pub(crate) type Stack = (Vec<usize, Direct>, Libraries);

/// Finds a stack among the sites without a copy of it.
#[derive(Clone, Copy, Hash)]
struct Frames<'a>(&'a [usize], Libraries);

impl Equivalent<Stack> for Frames<'_> {
    fn equivalent(&self, key: &Stack) -> bool {
        self.0 == &key.0[..] && self.1 == key.1
    }
}

impl Tally {
    /// Forgets the stacks that `is_foreign` picks.
    pub(crate) fn leave_out(&mut self, is_foreign: impl Fn(&[usize]) -> bool) {
        for (_, site) in self.sites.extract_if(|stack, _| is_foreign(&stack.0)) {
            for (sum, part) in [(&mut self.total, site.total), (&mut self.live, site.live)] {
                (sum.objects, sum.bytes) = (sum.objects - part.objects, sum.bytes - part.bytes);
            }
            self.peak_bytes -= site.at_peak(self.peaks).bytes;
        }
    }

    /// `None` if there is no memory for it.
    fn add(&mut self, stack: Frames<'_>, size: u64) -> Option<()> {
        let site = match self.sites.get_mut(&stack) {
            Some(site) => site,
            None => {
                let mut copy = Vec::new_in(Direct);
                copy.try_reserve_exact(stack.0.len()).ok()?;
                copy.extend_from_slice(stack.0);
                self.sites.try_reserve(1).ok()?;
                self.sites.entry((copy, stack.1)).or_default()
            }
        };
        site.save(self.peaks);
        for amount in [
            &mut site.total,
            &mut site.live,
            &mut self.total,
            &mut self.live,
        ] {
            amount.add(size);
        }
        if self.live.bytes > self.peak_bytes {
            (self.peak_bytes, self.peaks) = (self.live.bytes, self.peaks + 1);
        }
        Some(())
    }

    fn remove(&mut self, stack: Frames<'_>, size: u64) -> Option<()> {
        let site = self.sites.get_mut(&stack)?;
        site.save(self.peaks);
        site.live.remove(size);
        self.live.remove(size);
        Some(())
    }
}

/// Whose allocations are counted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Members {
    /// The thread that the profiler gave this number.
    Thread(u64),
    /// That family, and those that its members found.
    Family(Family),
}

struct Counter {
    number: u64,
    members: Vec<Members, Direct>,
    tally: Tally,
    /// The ids of the live objects.
    objects: Set<u64>,
    /// The kernel's numbers for the members of a family that have been seen.
    threads: Set<i64>,
    is_short_of_memory: bool,
}

impl Counter {
    fn count(&mut self, event: &Event<'_>, caller: Option<(Family, i64)>) -> Option<()> {
        let relative = caller.filter(|caller| self.members.contains(&Members::Family(caller.0)));
        if let Some((_, thread)) = relative {
            self.threads.try_reserve(1).ok()?;
            self.threads.insert(thread);
        }
        let stack = Frames(event.stack(), event.facts.libraries);
        let size = event.size() as u64;
        if event.kind() == EventKind::Free {
            if self.objects.remove(&event.id()) {
                self.tally.remove(stack, size)?;
            }
        } else if relative.is_some() || self.members.contains(&Members::Thread(event.thread())) {
            self.objects.try_reserve(1).ok()?;
            self.objects.insert(event.id());
            self.tally.add(stack, size)?;
        }
        Some(())
    }
}

struct Counters(Vec<Counter, Direct>);

impl Default for Counters {
    fn default() -> Self {
        Self(Vec::new_in(Direct))
    }
}

static COUNTERS: PerProcess<Counters> = PerProcess::new();
/// The process that has counters, or 0. A forked child has none of its parent's.
static PROCESS: AtomicU64 = AtomicU64::new(0);

/// Runs inside the allocator.
pub(super) fn count(event: &Event<'_>) {
    let counting = PROCESS.load(Ordering::Acquire);
    let process = (counting != 0).then(ProcessId::current);
    let Some(process) = process.filter(|process| process.bits() == counting) else {
        return;
    };
    let caller = Family::current().map(|family| (family, thread_id()));
    for counter in &mut COUNTERS.lock_as(process).0 {
        counter.is_short_of_memory |= counter.count(event, caller).is_none();
    }
}

/// A count that is going on. The thread must be unsampled whenever it uses or drops this.
pub(crate) struct Open(u64);

impl Open {
    pub(crate) fn new(members: Members) -> Result<Self> {
        static NUMBERS: AtomicU64 = AtomicU64::new(0);
        super::connect_events()?;
        let mut counter = Counter {
            number: NUMBERS.fetch_add(1, Ordering::Relaxed),
            members: Vec::new_in(Direct),
            tally: Tally::default(),
            objects: Set::default(),
            threads: Set::default(),
            is_short_of_memory: false,
        };
        counter.members.push(members);
        let (number, parent) = (counter.number, Family::current().map(Members::Family));
        let counters = &mut COUNTERS.lock().0;
        if let (Members::Family(_), Some(parent)) = (members, parent) {
            let outer = counters
                .iter_mut()
                .filter(|it| it.members.contains(&parent));
            outer.for_each(|outer| outer.members.push(members));
        }
        counters.push(counter);
        PROCESS.store(ProcessId::current().bits(), Ordering::Release);
        Ok(Self(number))
    }

    /// The other threads of the family that have been seen, or none if nothing is live.
    pub(crate) fn threads_that_may_free(&self) -> Vec<i64, Direct> {
        let (mut threads, own) = (Vec::new_in(Direct), thread_id());
        for counter in &COUNTERS.lock().0 {
            if counter.number == self.0 && !counter.objects.is_empty() {
                threads.extend(counter.threads.iter().copied().filter(|&it| it != own));
            }
        }
        threads
    }

    fn take(&self) -> Option<Counter> {
        let counters = &mut COUNTERS.lock().0;
        let at = counters.iter().position(|it| it.number == self.0)?;
        if counters.len() == 1 {
            PROCESS.store(0, Ordering::Release);
        }
        Some(counters.swap_remove(at))
    }

    pub(crate) fn close(self) -> Result<Tally> {
        match self.take() {
            Some(counter) if counter.is_short_of_memory => Err(Error::OutOfMemory),
            Some(counter) => Ok(counter.tally),
            None => Err(Error::Invalid(
                "the closure forked, and only the parent has its counts; start tracking in the child"
                    .to_owned(),
            )),
        }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.take();
    }
}
