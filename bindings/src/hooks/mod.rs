//! Code of your own that runs inside the allocator.
//!
//! Most programs need none: [`Frame`](crate::Frame), [`Label`](crate::Label),
//! [`Events`](crate::Events) and [`DumpHook`](crate::DumpHook) are safe. Here, only implementing a
//! hook is `unsafe`. Installing, stacking and replacing one is safe at any time.
//!
//! # The contract
//!
//! A hook interrupts whatever code was allocating or freeing, on any thread, also while that
//! thread's thread-locals are being destroyed. So it must:
//!
//! - touch only its own state, and call only code that tolerates being re-entered;
//! - never wait for a lock that code which allocates or frees can hold;
//! - use only thread-locals that are `const` and have no destructor;
//! - not switch stacks, and not live in a library that is ever unloaded.
//!
//! It may allocate and free if the global allocator tolerates being re-entered, as
//! [`Jemalloc`](crate::Jemalloc) does; what it allocates is not sampled. It may make frames. Other
//! calls of this crate return [`Error::InsideHook`](crate::Error::InsideHook). A panic prints
//! its message and aborts. For that, installing a hook wraps the panic hook that is set at the time.
//!
//! ```
//! use jemalloc_prof::hooks::{self, BacktraceHook, Backtrace};
//!
//! struct Shard;
//!
//! // SAFETY: it touches nothing but the backtrace.
//! unsafe impl BacktraceHook for Shard {
//!     fn backtrace(&self, backtrace: &mut Backtrace<'_>) {
//!         backtrace.walk();
//!         backtrace.push(jemalloc_prof::Frame::new("shard 7"));
//!     }
//! }
//!
//! hooks::BACKTRACE.push(&Shard)?;
//! # Ok::<(), jemalloc_prof::Error>(())
//! ```
//!
//! A hook must last for good, because a thread may still be inside one that has been replaced:
//!
//! ```compile_fail,E0597
//! # use jemalloc_prof::{Event, hooks::{self, SampleHook}};
//! struct Local(u8);
//! unsafe impl SampleHook for Local {
//!     fn event(&self, _: &Event<'_>) {}
//! }
//! let local = Local(std::env::args().count() as u8);
//! hooks::SAMPLES.push(&local);
//! ```
//!
//! It must be `Sync`:
//!
//! ```compile_fail,E0277
//! # use jemalloc_prof::{Event, hooks::SampleHook};
//! struct Counter(std::cell::Cell<u64>);
//! unsafe impl SampleHook for Counter {
//!     fn event(&self, _: &Event<'_>) {}
//! }
//! ```
//!
//! It cannot keep what it is given:
//!
//! ```compile_fail
//! # use jemalloc_prof::{Event, hooks::SampleHook};
//! struct Keeper(std::sync::OnceLock<&'static [usize]>);
//! unsafe impl SampleHook for Keeper {
//!     fn event(&self, event: &Event<'_>) {
//!         self.0.get_or_init(|| event.stack());
//!     }
//! }
//! ```
//!
//! And it cannot be written without `unsafe`:
//!
//! ```compile_fail,E0200
//! # use jemalloc_prof::{Event, hooks::SampleHook};
//! struct Careless;
//! impl SampleHook for Careless {
//!     fn event(&self, _: &Event<'_>) {}
//! }
//! ```

mod backtrace;
pub(crate) mod chain;
pub(crate) mod due;
pub(crate) mod dumps;
pub(crate) mod events;
pub(crate) mod failures;
mod guard;
mod list;
mod queue;
mod stack;
pub(crate) mod tally;
mod thinning;

use std::ffi::c_void;
use std::slice;
use std::sync::atomic::{AtomicU64, Ordering};

use jemalloc_sys_fork::je_prof_event_t;

pub use backtrace::{BACKTRACE, Backtrace, BacktraceHook};
pub use stack::HookStack;

use crate::error::Result;
use crate::ffi::libraries::Libraries;
use chain::EventHook;
use events::Event;
use guard::unless_nested;

/// Is told of each sample, and of its free, as they happen.
///
/// It is not told of the frees that a hook makes itself, and may be told of the free of an object
/// whose sample it never saw.
///
/// # Safety
///
/// It must keep [the contract](self#the-contract).
pub unsafe trait SampleHook: Sync {
    /// Runs on the thread that allocates or frees.
    fn event(&self, event: &Event<'_>);
}

/// The sample hooks. All of them are called, the topmost first.
pub static SAMPLES: HookStack<dyn SampleHook> = HookStack::new(connect_events);

static NESTED_EVENTS: AtomicU64 = AtomicU64::new(0);

pub(crate) fn nested_events() -> u64 {
    NESTED_EVENTS.load(Ordering::Relaxed)
}

// SAFETY: the function takes any event.
static EVENT_HOOK: EventHook = unsafe { EventHook::new(on_event) };

fn connect_events() -> Result<()> {
    Libraries::prepare()?;
    EVENT_HOOK.connect()
}

unsafe extern "C" fn on_event(_: *mut c_void, raw: *const je_prof_event_t) {
    // SAFETY: the event and its frames last for this call.
    let event = unsafe {
        let stack = slice::from_raw_parts((*raw).frames, (*raw).nframes);
        Event::new(&*raw, stack, Libraries::of(raw))
    };
    events::publish(&event);
    tally::count(&event);
    if let Some(top) = SAMPLES.top()
        && !unless_nested(|| top.iter().for_each(|hook| hook.event(&event)))
    {
        NESTED_EVENTS.fetch_add(1, Ordering::Relaxed);
    }
    // SAFETY: it is this hook's event.
    unsafe { EVENT_HOOK.pass_on(raw) };
}
