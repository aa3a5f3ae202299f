//! Heap profiles as data.
//!
//! A [`Profile`] holds stacks with estimated bytes and objects, each estimate with its standard
//! error. This crate builds, reads, names, filters, merges, compares and writes them. It has no
//! allocator and no `unsafe` code; `jemalloc-prof` takes profiles of a running program.
//!
//! ```
//! use jemalloc_profile::{Builder, Column, Counts, Estimate, Info, Profile};
//!
//! let mut builder = Builder::new(Info::default());
//! let frame = jemalloc_profile::NAMED_FRAMES.start + 8;
//! builder.named_frame(frame, "load_session", None, 0);
//! let stack = builder.stack([frame]);
//! let labels = builder.labels([("tenant", "acme")]);
//! let counts = Counts::inuse(Estimate::exact(1.0), Estimate::exact(4096.0), 1);
//! builder.add(stack, labels, None, counts);
//!
//! let profile = Profile::parse(&builder.finish().to_pprof())?;
//! assert_eq!(profile.total()[Column::InuseSpace].value, 4096.0);
//! # Ok::<(), jemalloc_profile::Error>(())
//! ```

#![forbid(unsafe_code)]

// Each group of modules imports only from the groups after it.
#[cfg(feature = "internal")]
#[doc(hidden)]
pub mod internal;

#[cfg(feature = "internal")]
mod query;

#[cfg(any(feature = "flamegraph", feature = "internal"))]
mod reports;

mod analyses;
mod formats;
mod symbols;

mod model;

pub use analyses::top::{Key, Row};
pub use formats::input::MAX_INPUT_BYTES;
pub use formats::jeprof::jeprof_name;
pub use model::{
    Builder, Column, Counts, Error, Estimate, Frame, Gap, GapKind, Info, LabelsId, Mapping,
    NAMED_FRAMES, Position, Profile, Result, Sample, StackId, Thread, ThreadId, View,
};
pub use symbols::look_up::Names;
pub use symbols::symbolize::{build_id, function_names};
