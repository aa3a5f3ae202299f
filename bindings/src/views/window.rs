//! Follows this process's objects through a window of time, by reading its events into a book.

use std::time::Instant;

use jemalloc_prof_ledger as ledger;
use jemalloc_prof_ledger::assemble::Assembler;
use jemalloc_prof_ledger::book::{Book, WindowId};
use jemalloc_prof_ledger::event::{Allocation, Event, ProcessId};
use jemalloc_prof_ledger::limits::{Cap, OTHER_STACKS};
use jemalloc_prof_ledger::memory::preflight;
use jemalloc_prof_ledger::source::{Cohort, Each, Window};

use super::reader;
use crate::error::Result;
use crate::ffi::control::Unsampled;
use crate::ffi::ctl;
use crate::frames::Frame;
use crate::hooks::events::{EventKind, Events};

const QUEUE_BYTES: usize = 32 << 20;
/// The book's only process.
const THIS: ProcessId = 1;

pub(super) struct Follower {
    events: Events,
    /// Whether the current event has yet to go into the book.
    unread: bool,
    pub started: Instant,
    book: Book,
    window: WindowId,
    /// The current event's stack, in the book's words.
    stack: Vec<u64>,
}

impl Follower {
    pub fn start() -> Result<Self> {
        let _own = Unsampled::enter()?;
        preflight(0)?;
        let other_stacks = Frame::new(OTHER_STACKS).0 as u64;
        let mut book = Book::for_window(other_stacks, ctl::ready()?.sample_interval);
        book.apply(THIS, 0, Event::Start(None))?;
        Ok(Self {
            events: Events::for_window(QUEUE_BYTES)?,
            unread: false,
            started: Instant::now(),
            window: book.open_window(0),
            book,
            stack: Vec::new(),
        })
    }

    fn read_event(&mut self) -> ledger::Result<()> {
        let Some(current) = self.events.current() else {
            return Ok(());
        };
        let id = current.id();
        let event = if current.kind() == EventKind::Alloc {
            self.stack.clear();
            (self.stack).extend(current.stack().iter().map(|&address| address as u64));
            self.stack.extend(current.facts.libraries.trailer());
            let allocation = Allocation {
                address: current.address() as u64,
                requested: current.size() as u64,
                usable: current.usable_size() as u64,
                weight: current.weight(),
                thread: current.thread(),
                ..Allocation::default()
            };
            Event::Alloc {
                id,
                allocation,
                stack: &self.stack,
            }
        } else {
            Event::Free { id }
        };
        (self.book).apply(THIS, current.time().as_nanos() as u64, event)
    }
}

impl Window for Follower {
    fn update(&mut self) -> ledger::Result<()> {
        let _own = Unsampled::enter()?;
        self.book.resume();
        preflight(0)?;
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

    fn close(mut self: Box<Self>, view: Each<'_, Cohort>) -> ledger::Result<Assembler> {
        self.events.close();
        let duration = self.started.elapsed();
        self.update()?;
        let rows = self.book.copy_window(self.window)?;
        let reached = [
            (Cap::Events, self.events.dropped()),
            (Cap::ChurnSamples, self.book.unfollowed()),
        ];
        let thinned_by = self.events.thinned_by();
        drop(self);
        let mut out = reader::assembler()?;
        out.info.duration = Some(duration);
        (reached.into_iter()).for_each(|(cap, count)| cap.tell(count, &mut out.info));
        if thinned_by > 1 {
            out.note(format!(
                "the window was read too seldom, so as few as 1 sample in {thinned_by} was kept, and \
                 small sites may be missing; call `update` more often"
            ));
        }
        rows.give_rows(&mut out, view)?;
        Ok(out)
    }
}
