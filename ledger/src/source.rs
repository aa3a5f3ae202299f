//! What a view may ask of a source of samples, and the rows that it gets.
//!
//! A source streams its rows to the view, with no lock held. It makes the [`Assembler`] that the view
//! writes to, and tells that all it knows beside the rows: mappings, names, times, totals and notes.
//! Times are nanoseconds since the source started.

use std::sync::Arc;

use jemalloc_profile::Counts;

use crate::assemble::{Assembler, Site};
use crate::error::{Error, Result};
use crate::event::Identity;
use crate::mapped::Mapped;
use crate::sums::Sums;
use crate::survey::{Effort, Survey};
use crate::timeline::Timeline;

/// Where profiles come from: an allocator's own store, or a [book](crate::book) of events.
pub trait Source: Sync {
    /// The time now.
    fn now(&self) -> Result<u64>;

    /// Gives each stack once, with the counts that `measure` names.
    fn stacks(&self, measure: Measure, view: EachStack<'_>) -> Result<Assembler>;

    /// Gives the live sampled objects, in groups by the classes that `classify` puts them in.
    fn objects(&self, classify: Classify<'_>, view: Each<'_, Group>) -> Result<Assembler>;

    /// Starts to follow what is allocated.
    fn follow(&'static self) -> Result<Box<dyn Window>>;

    /// Counts the resident pages, and places the live samples among them.
    fn survey(&self, effort: Effort) -> Result<Survey>;

    /// Gives what is resident of the anonymous mappings and threads' stacks that the program has made.
    fn mappings(&self, _view: Each<'_, Mapped>) -> Result<Assembler> {
        Err(Error::Invalid(
            "this node sees only what its jemalloc allocates, and not who maps memory; start the \
             program with `jeheap run --serve HOST:PORT`, and ask that address for the mapped view"
                .into(),
        ))
    }

    /// What each stack has held over time; see [`Timeline::new`].
    fn timeline(&self, most_rows: usize) -> Result<Timeline>;
}

/// The objects that have been allocated since [`Source::follow`].
pub trait Window: Send {
    /// Takes in what has happened so far. After an error it can be called again, and loses nothing.
    fn update(&mut self) -> Result<()> {
        Ok(())
    }

    /// Gives what became of the objects.
    fn close(self: Box<Self>, view: Each<'_, Cohort>) -> Result<Assembler>;
}

/// A view's work on a stack. The view makes the stack's [`Site`], if it wants one.
pub type EachStack<'a> = &'a mut dyn FnMut(&mut Assembler, &Stack<'_>) -> Result<()>;

/// A view's work on a row that belongs to a site.
pub type Each<'a, Row> = &'a mut dyn FnMut(&mut Assembler, Site, &Row) -> Result<()>;

/// Gives an object's class, or `None` to leave it out. It may be called with the source locked, so
/// that a source of millions of objects need copy only their sums.
pub type Classify<'a> = &'a dyn Fn(&Object) -> Option<u64>;

/// What to count for each stack.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    /// What is live, and all that has been allocated.
    Heap,
    /// As `Heap`, with what is live split by thread.
    HeapByThread,
    /// What is live. Stacks with nothing live come too.
    Live,
    /// What was live when the heap was largest.
    Peak,
}

/// One stack of one process.
#[derive(Debug)]
pub struct Stack<'a> {
    /// The source's number for it, by which a [`Survey`] knows it too.
    pub id: u64,
    /// The process, if the source has more than its own.
    pub process: Option<&'a Arc<Identity>>,
    /// Return addresses, named frames and labels, leaf first.
    pub frames: &'a [u64],
    /// The counts that belong to no thread.
    pub counts: Counts,
    /// The others.
    pub threads: &'a [ThreadSums],
}

/// What one thread has allocated on a stack, and is still live.
#[derive(Clone, Copy, Debug)]
pub struct ThreadSums {
    /// The sampler's number for the thread, within its process.
    pub thread: u64,
    /// The objects.
    pub live: Sums,
}

/// A live sampled object, as a view sees it to choose its class. What an ended process left, where
/// that counts, is born at 0 and has its age at the end, rounded down to a [bucket](crate::buckets::AGE).
#[derive(Clone, Copy, Debug)]
pub struct Object {
    /// When it was allocated.
    pub born: u64,
    /// How long it has lived.
    pub age: u64,
}

/// Live objects that have one site, thread and class. Two groups may have the same.
#[derive(Clone, Copy, Debug)]
pub struct Group {
    /// The thread that allocated them, if that is known.
    pub thread: Option<u64>,
    /// What [`Classify`] gave for each.
    pub class: u64,
    /// What they stand for.
    pub sums: Sums,
}

/// A window's objects that have one site, like sizes and like fates.
#[derive(Clone, Copy, Debug)]
pub struct Cohort {
    /// The bytes that each was asked for with, rounded down to a [bucket](crate::buckets::SIZE).
    pub requested: u64,
    /// What became of them.
    pub fate: Fate,
    /// What they stand for.
    pub sums: Sums,
}

/// What became of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fate {
    /// The object was freed at this age, rounded down to a [bucket](crate::buckets::LIFETIME).
    Freed(u64),
    /// The object was still live when the window closed.
    Live,
    /// The object was never freed, and went with its process.
    Abandoned,
}
