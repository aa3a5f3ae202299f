//! Makes a profile from raw stacks.

use hashbrown::HashMap;

use super::counts::Counts;
use super::error::{Error, Result};
use super::info::Info;
use super::profile::{Location, Mapping, NAMED_FRAMES, Profile, Record, Site, Thread};
use super::storage::Table;

/// A stack known to one [`Builder`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StackId(pub(crate) u32);

/// A set of labels known to one [`Builder`]. The default is the empty set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LabelsId(u32);

/// A thread known to one [`Builder`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ThreadId(u32);

/// Collects mappings, stacks and counts into a [`Profile`]. See the [crate's example](crate).
#[derive(Debug)]
pub struct Builder {
    profile: Profile,
    /// Locations by the address that stacks give.
    locations: HashMap<u64, u32>,
    recent: Recent,
    stack: Vec<u32>,
}

/// The latest locations, two for each hash. Nearly every frame is found here, at a third of the cost.
#[derive(Debug)]
struct Recent(Box<[[Seen; 2]; Self::SETS]>);

#[derive(Clone, Copy, Debug, Default)]
struct Seen {
    address: u64,
    location: u32,
}

impl Recent {
    const SETS: usize = 1 << 11;

    /// A free place holds an address of another set.
    fn new() -> Self {
        // An array would be built on the stack first, which a small stack cannot hold.
        let mut sets = vec![[Seen::default(); 2]; Self::SETS];
        (sets[Self::set(0)].iter_mut()).for_each(|seen| seen.address = 1);
        Self(sets.try_into().expect("it has that length"))
    }

    #[inline]
    fn set(address: u64) -> usize {
        (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - Self::SETS.ilog2())) as usize
    }
}

impl Builder {
    /// Starts an empty profile.
    pub fn new(info: Info) -> Self {
        let mut profile = Profile {
            info,
            ..Profile::default()
        };
        profile.labels.push(Vec::new());
        Self {
            profile,
            locations: HashMap::new(),
            recent: Recent::new(),
            stack: Vec::new(),
        }
    }

    /// Makes room for this many more stacks, frames in all of them, distinct addresses among those,
    /// and calls of [`add`](Self::add). Without it, tables grow as a `Vec` does, and abort likewise.
    ///
    /// Returns whether it had to allocate.
    pub fn try_reserve(
        &mut self,
        stacks: usize,
        frames: usize,
        addresses: usize,
        samples: usize,
    ) -> Result<bool> {
        let before = self.capacity();
        let profile = &mut self.profile;
        let reserved = profile.stacks.reserve(stacks, frames)
            && profile.records.edit().try_reserve(samples).is_ok()
            && profile.locations.edit().try_reserve(addresses).is_ok()
            && self.locations.try_reserve(addresses).is_ok();
        let grew = reserved.then(|| self.capacity() != before);
        grew.ok_or(Error::OutOfMemory)
    }

    fn capacity(&mut self) -> usize {
        self.profile.stacks.capacity()
            + self.profile.records.edit().capacity()
            + self.profile.locations.edit().capacity()
            + self.locations.capacity()
    }

    /// Adds a mapping, before or after the stacks. The first must be the main executable's.
    pub fn mapping(&mut self, mapping: Mapping) {
        self.profile.mappings.push(mapping);
    }

    /// Declares, before or after the stacks that use it, that `address` stands for a frame with this
    /// name; `line` is 0 if unknown. The address should be in [`NAMED_FRAMES`], and keep its meaning
    /// for the life of the process. Such a frame is never trimmed, and merges by name.
    pub fn named_frame(&mut self, address: u64, name: &str, file: Option<&str>, line: u32) {
        let lines = self.profile.one_line(name, file.unwrap_or_default(), line);
        let at = look_up(&mut self.locations, &mut self.profile.locations, address);
        self.profile.locations.edit()[at as usize].lines = lines;
    }

    /// Adds a stack of return addresses and named frames, leaf first. Equal stacks get the same id.
    pub fn stack(&mut self, addresses: impl IntoIterator<Item = u64>) -> StackId {
        self.locate(addresses);
        StackId(self.profile.stacks.intern(&self.stack))
    }

    /// A faster [`stack`](Self::stack), for a stack that is not expected to be there yet. If it is,
    /// it takes memory twice, and its samples are not summed in pprof.
    pub fn new_stack(&mut self, addresses: impl IntoIterator<Item = u64>) -> StackId {
        self.locate(addresses);
        StackId(self.profile.stacks.push(&self.stack))
    }

    fn locate(&mut self, addresses: impl IntoIterator<Item = u64>) {
        let (sets, known, table) = (
            &mut *self.recent.0,
            &mut self.locations,
            &mut self.profile.locations,
        );
        let location = move |address| {
            let set = &mut sets[Recent::set(address)];
            match *set {
                [seen, _] | [_, seen] if seen.address == address => seen.location,
                _ => {
                    let location = look_up(known, table, address);
                    *set = [Seen { address, location }, set[0]];
                    location
                }
            }
        };
        self.stack.clear();
        self.stack.extend(addresses.into_iter().map(location));
    }

    /// Adds a set of labels. Of two values for a key the later wins; an empty key or value is left out.
    pub fn labels<'a>(&mut self, labels: impl IntoIterator<Item = (&'a str, &'a str)>) -> LabelsId {
        let labels = labels
            .into_iter()
            .map(|(key, value)| (key.to_owned(), value.to_owned()));
        LabelsId(self.profile.intern_labels(labels.collect()))
    }

    /// Adds a thread. `name` may be empty.
    pub fn thread(&mut self, id: u64, name: &str) -> ThreadId {
        ThreadId(self.profile.threads.intern(Thread {
            id,
            name: name.to_owned(),
        }))
    }

    /// Adds a sample, unless all its values are zero. Samples that share a stack add up.
    ///
    /// # Panics
    ///
    /// May panic if an id came from another builder.
    #[inline]
    pub fn add(
        &mut self,
        stack: StackId,
        labels: LabelsId,
        thread: Option<ThreadId>,
        counts: Counts,
    ) {
        let site = Site {
            stack: stack.0,
            labels: labels.0,
            thread: thread.map(|thread| thread.0),
        };
        let profile = &mut self.profile;
        assert!(
            (site.stack as usize) < profile.stacks.len()
                && (site.labels as usize) < profile.labels.len()
                && site
                    .thread
                    .is_none_or(|thread| (thread as usize) < profile.threads.len()),
            "an id came from another Builder"
        );
        if !counts.is_zero() {
            profile.records.push(Record { site, counts });
        }
    }

    /// Adds a row of the timeline.
    #[cfg(feature = "internal")]
    #[doc(hidden)]
    pub fn add_row(&mut self, stack: StackId, labels: LabelsId, bytes: &[f32]) -> Result<()> {
        let (timeline, stack, labels) = (&mut self.profile.timeline, stack.0, labels.0);
        (timeline.sites.try_reserve(1))
            .and_then(|()| timeline.bytes.try_reserve(bytes.len()))
            .map_err(|_| Error::OutOfMemory)?;
        timeline.sites.push(Site {
            stack,
            labels,
            thread: None,
        });
        timeline.bytes.extend_from_slice(bytes);
        Ok(())
    }

    /// Places each address in its mapping, and returns the profile.
    pub fn finish(self) -> Profile {
        let mut profile = self.profile;
        let ranges = profile.mappings.iter().map(|it| it.start..it.limit);
        let mut ranges: Vec<_> = ranges.zip(0u32..).collect();
        ranges.sort_unstable_by_key(|(range, at)| (range.start, range.end, *at));
        let mut locations = std::mem::take(profile.locations.edit());
        for location in &mut locations {
            if NAMED_FRAMES.contains(&location.address) {
                location.mapping = Some(profile.named_frames_mapping());
                continue;
            }
            // A return address may belong to the next line, or even the next function.
            let address = location.address.saturating_sub(1);
            let below = &ranges[..ranges.partition_point(|(range, _)| range.start <= address)];
            let holder = below.last().filter(|(range, _)| address < range.end);
            (location.address, location.mapping) = (address, holder.map(|&(_, at)| at));
        }
        profile.locations = locations.into();
        profile
    }
}

#[cold]
fn look_up(known: &mut HashMap<u64, u32>, table: &mut Table<Location>, address: u64) -> u32 {
    // `entry` would make room for one more even if the address is there.
    known.get(&address).copied().unwrap_or_else(|| {
        let at = table.push(Location {
            mapping: None,
            address,
            lines: Vec::new(),
        });
        known.insert(address, at);
        at
    })
}
