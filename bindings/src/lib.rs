//! jemalloc as the global allocator, with heap profiles on request and no file anywhere.
//!
//! Depending on this crate is the whole set-up. Sampling is on from the first allocation, at one
//! sample per 512 KiB.
//!
//! ```
//! #[global_allocator]
//! static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;
//!
//! fn main() -> Result<(), jemalloc_prof::Error> {
//!     let tenant = jemalloc_prof::Label::new("tenant", "acme");
//!     let cache = tenant.scope(|| vec![0u8; 64 << 20]);
//!
//!     let pprof: Vec<u8> = jemalloc_prof::pprof()?; // for `go tool pprof`, Parca or Pyroscope
//!     let text: Vec<u8> = jemalloc_prof::dump()?; // for jeprof
//!     assert!(!pprof.is_empty() && text.starts_with(b"heap_v2/") && !cache.is_empty());
//!     Ok(())
//! }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | See what is live | [`profile`], [`pprof`], [`snapshot`], [`dump`], [`dump_into`], [`dump_to`] |
//! | See what made the peak, what leaks, what churns | [`peak`], [`Leaks`], [`Churn`] |
//! | See whose objects pin pages that are mostly free | [`fragmentation`] |
//! | Tell requests, tenants and scripts apart | [`Frame`], [`Label`], [`Context`], [`Fiber`], [`script`] |
//! | Label each request of a service | `label_routes` (feature `axum`), `LabelLayer` (feature `tower`) |
//! | Find out why a profile is empty or partial | [`status`] |
//! | Steer sampling | [`pause`], [`resume`], [`reset`], [`reset_with_rate`], [`set_thread_sampling`] |
//! | Be told of dumps and samples | [`DumpHook`], [`Events`], [`hooks`] |
//! | Serve profiles, or upload them | `serve` and `http` (feature `http`), `push` (feature `push`) |
//! | Let the environment decide all that | [`from_env`] |
//! | Keep a profile from before an OOM kill | [`watch`] |
//! | Assert on allocations in a test | [`testing`] |

// Some items have no user but the agent. A workspace build has the feature, and finds any others.
#![cfg_attr(not(feature = "internal"), allow(dead_code))]

// Each folder uses only those before it: ffi, runtime, frames, hooks, views, and then the three
// that deliver profiles: http, push, watch. `env` starts those.
mod alloc;
mod env;
mod error;
#[allow(missing_docs, reason = "some of it is public only for `internal`")]
mod ffi;
mod frames;
pub mod hooks;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "internal")]
#[doc(hidden)]
pub mod internal;
#[cfg(feature = "push")]
pub mod push;
mod runtime;
mod views;
pub mod watch;

pub use alloc::Jemalloc;
pub use env::from_env;
pub use error::{Error, Result};
pub use ffi::control::{
    SampleRate, pause, reset, reset_with_rate, resume, set_thread_name, set_thread_sampling,
    thread_sampling,
};
pub use ffi::dump::{dump, dump_into, dump_to};
pub use ffi::stats::{Stats, stats, stats_json};
#[cfg(feature = "axum")]
pub use frames::tower::label_routes;
#[cfg(feature = "tower")]
pub use frames::tower::{LabelLayer, Labelled};
#[cfg(feature = "tracing")]
pub use frames::tracing;
pub use frames::{Context, Fiber, Frame, Instrumented, Label, MAX_DEPTH, MAX_NAMES, script};
pub use hooks::due::DumpCause;
pub use hooks::dumps::{Dump, DumpHook, InstalledDumpHook};
pub use hooks::events::{Event, EventKind, Events};
#[cfg(feature = "http")]
pub use http::{Server, serve};
pub use jemalloc_prof_ledger::limits::Limit;
pub use jemalloc_profile;
pub use jemalloc_profile::{Column, Estimate, Key, Names, Profile};
pub use runtime::worker::Worker;
pub use views::churn::Churn;
pub use views::leaks::Leaks;
pub use views::select::symbolize;
pub use views::status::{Problem, Status, status};
pub use views::symbolize::resolve;
pub use views::{fragmentation, peak, pprof, profile, reset_peak, snapshot, testing};
