//! Storage that keeps one copy of each value and refers to it by position.

use std::hash::{BuildHasher, Hash};

use hashbrown::{DefaultHashBuilder, HashTable};

/// Converts a length to an id. Memory runs out long before ids do.
pub(crate) fn id(position: usize) -> u32 {
    u32::try_from(position).expect("a profile's table has fewer than 2^32 entries")
}

/// The part of a table's entry by which it is found.
pub(crate) trait Keyed {
    type Key: Hash + Eq;
    fn key(&self) -> &Self::Key;
}

/// An entry that is its own key.
impl<T: Hash + Eq> Keyed for T {
    type Key = Self;
    fn key(&self) -> &Self {
        self
    }
}

/// A vector with an index that is built only when a lookup needs it.
#[derive(Clone)]
pub(crate) struct Table<T> {
    items: Vec<T>,
    /// Covers a prefix of `items`.
    index: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl<T> From<Vec<T>> for Table<T> {
    fn from(items: Vec<T>) -> Self {
        Self {
            items,
            index: HashTable::new(),
            hasher: DefaultHashBuilder::default(),
        }
    }
}

impl<T> std::ops::Deref for Table<T> {
    type Target = [T];
    fn deref(&self) -> &[T] {
        &self.items
    }
}

impl<T: Keyed> Table<T> {
    /// Appends without looking for an equal entry.
    pub fn push(&mut self, item: T) -> u32 {
        self.items.push(item);
        id(self.items.len() - 1)
    }

    /// Gives access that may change keys.
    pub fn edit(&mut self) -> &mut Vec<T> {
        self.index = HashTable::new();
        &mut self.items
    }

    /// Gives access that must leave the key alone.
    pub fn value_mut(&mut self, at: u32) -> &mut T {
        &mut self.items[at as usize]
    }

    /// Finds the entry with `item`'s key, or adds `item`.
    pub fn intern(&mut self, item: T) -> u32 {
        let Self {
            items,
            index,
            hasher,
        } = self;
        let hash_at = |&at: &u32| hasher.hash_one(items[at as usize].key());
        for at in id(index.len())..id(items.len()) {
            index.insert_unique(hash_at(&at), at, hash_at);
        }
        let hash = hasher.hash_one(item.key());
        if let Some(&at) = index.find(hash, |&at| items[at as usize].key() == item.key()) {
            return at;
        }
        index.insert_unique(hash, id(items.len()), hash_at);
        self.push(item)
    }
}

/// Stacks of location ids, leaf first, end to end in one vector.
#[derive(Clone, Default)]
pub(crate) struct Stacks {
    frames: Vec<u32>,
    ends: Vec<usize>,
    index: HashTable<Indexed>,
    /// How many stacks that covers. The rest were [pushed](Self::push).
    indexed: usize,
    hasher: DefaultHashBuilder,
}

/// A stack with part of its hash, so that growing the index never reads the stacks again.
#[derive(Clone, Copy)]
struct Indexed {
    hash: u32,
    stack: u32,
}

fn span(ends: &[usize], stack: u32) -> std::ops::Range<usize> {
    let stack = stack as usize;
    stack.checked_sub(1).map_or(0, |before| ends[before])..ends[stack]
}

fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Stacks {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn get(&self, stack: u32) -> &[u32] {
        &self.frames[span(&self.ends, stack)]
    }

    /// The frames of all stacks.
    pub fn frames(&self) -> usize {
        self.frames.len()
    }

    /// A number that changes whenever memory is taken.
    pub fn capacity(&self) -> usize {
        self.frames.capacity() + self.ends.capacity() + self.index.capacity()
    }

    /// Returns whether there was memory for it.
    pub fn reserve(&mut self, stacks: usize, frames: usize) -> bool {
        let entries = stacks.saturating_add(self.len() - self.indexed);
        self.frames.try_reserve(frames).is_ok()
            && self.ends.try_reserve(stacks).is_ok()
            && (self.index.try_reserve(entries, |entry| spread(entry.hash))).is_ok()
    }

    /// Appends without looking for an equal stack.
    #[inline]
    pub fn push(&mut self, stack: &[u32]) -> u32 {
        self.frames.extend_from_slice(stack);
        self.ends.push(self.frames.len());
        id(self.len() - 1)
    }

    #[inline]
    pub fn intern(&mut self, stack: &[u32]) -> u32 {
        for at in id(self.indexed)..id(self.len()) {
            let hash = self.hasher.hash_one(self.get(at)) as u32;
            self.add_to_index(hash, at);
        }
        self.indexed = self.len();
        let hash = self.hasher.hash_one(stack) as u32;
        self.find(hash, stack).unwrap_or_else(|| {
            self.frames.extend_from_slice(stack);
            self.claim(hash, self.frames.len())
        })
    }

    #[inline]
    fn find(&self, hash: u32, stack: &[u32]) -> Option<u32> {
        let same = |entry: &Indexed| entry.hash == hash && self.get(entry.stack) == stack;
        self.index.find(spread(hash), same).map(|entry| entry.stack)
    }

    #[inline]
    fn add_to_index(&mut self, hash: u32, stack: u32) {
        let entry = Indexed { hash, stack };
        (self.index).insert_unique(spread(hash), entry, |entry| spread(entry.hash));
    }

    /// Gives the next id to the stack whose frames have been stored up to `end`.
    #[inline]
    fn claim(&mut self, hash: u32, end: usize) -> u32 {
        let at = id(self.len());
        self.add_to_index(hash, at);
        self.ends.push(end);
        self.indexed += 1;
        at
    }

    /// Replaces each stack, in place, by what `shorten` leaves in its second argument, which must
    /// not be longer. Returns each stack's new id.
    pub fn shorten(&mut self, mut shorten: impl FnMut(&[u32], &mut Vec<u32>)) -> Vec<u32> {
        let (mut stack, mut read, mut stored) = (Vec::new(), 0, 0);
        let hash_shortened = |end: &mut usize| {
            stack.clear();
            shorten(&self.frames[read..*end], &mut stack);
            assert!(stack.len() <= *end - read);
            self.frames[stored..][..stack.len()].copy_from_slice(&stack);
            stored += stack.len();
            read = std::mem::replace(end, stored);
            self.hasher.hash_one(&stack[..]) as u32
        };
        let hashes = self.ends.iter_mut().map(hash_shortened).collect();
        self.merge_equal(hashes)
    }

    /// Returns each stack's new id. In a loop of their own, the index's cache misses overlap.
    fn merge_equal(&mut self, hashes: Vec<u32>) -> Vec<u32> {
        let old_ends = std::mem::replace(&mut self.ends, Vec::with_capacity(hashes.len()));
        self.index.clear();
        self.indexed = 0;
        let mut stored = 0;
        let new_id = |(hash, old)| {
            let old = span(&old_ends, old);
            self.find(hash, &self.frames[old.clone()])
                .unwrap_or_else(|| {
                    if old.start != stored {
                        self.frames.copy_within(old.clone(), stored);
                    }
                    stored += old.len();
                    self.claim(hash, stored)
                })
        };
        let ids = hashes.into_iter().zip(0..).map(new_id).collect();
        self.frames.truncate(stored);
        ids
    }
}
