//! The agent, for programs that we did not build. It is built twice: `libjeheap.so` samples in front of
//! the program's own `malloc`, and in `libjemalloc_prof.so` our jemalloc takes its place.
//!
//! ```text
//! each process:  malloc ─▶ runtimes ─▶ host::hook ─▶ channel::ring, in shared memory
//!                                             ┌─────────┘
//! one collector for the whole tree:           ▼
//!                    collector::tree ─▶ ledger ─▶ Profile ─▶ routes, file, push, watcher
//! ```
//!
//! The program gets no thread and keeps no descriptor, and its samples outlive it. The collector is
//! this same library, run as a program. `docs/run.md` is the manual.

#![cfg(all(target_os = "linux", target_env = "gnu", target_pointer_width = "64"))]
#![cfg_attr(not(feature = "preload"), allow(dead_code))]

mod api;
mod channel;
mod collector;
mod host;
#[cfg(feature = "preload")]
mod math;
mod procfs;
mod runtimes;
mod seccomp;

/// Runs when the library is loaded, after the constructors of the program's other libraries.
#[cfg(feature = "preload")]
#[used]
#[unsafe(export_name = "jemalloc_prof_constructor")]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = host::start;

/// Runs when the program calls `exit`.
#[cfg(feature = "preload")]
#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = host::finish;
