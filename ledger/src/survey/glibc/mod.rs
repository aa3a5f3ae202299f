//! Reads the heap of glibc's `malloc` from outside, with no symbols, while the process runs.
//!
//! An *arena* owns *heaps*, and a heap is a row of *chunks* that each begin with their size. The
//! last chunk of an arena's newest heap is its *top*. A large object has a mapping to itself.
//!
//! ```text
//! libc's data ─▶ arena, settings ─▶ heaps ─▶ walk ─▶ chunks ─▶ usage ─▶ census
//!                      └─▶ lists ────────────┘         ▲
//! anonymous mappings ─▶ mapped ────────────────────────┘
//! ```
//!
//! Nothing that is read is trusted: it may be half written, or damaged. Only 64-bit processes are known.

mod arena;
mod census;
mod chunk;
mod heaps;
mod links;
mod lists;
mod malloc;
mod mapped;
mod probe;
mod reader;
mod set;
mod settings;
mod usage;
mod walk;

pub use census::{GlibcCensus, Totals};
pub use chunk::{Chunk, State};
pub use heaps::Origin;
pub use malloc::Malloc;
pub use probe::{Probe, probe, probe_cleared};
