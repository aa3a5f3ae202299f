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
#![cfg_attr(not(feature = "internal"), allow(dead_code, unused_imports))]

mod builder;
mod cap;
mod combine;
mod counts;
mod demangle;
mod edit;
mod error;
mod formats;
mod info;
#[cfg(feature = "internal")]
#[doc(hidden)]
pub mod internal;
mod model;
mod owner;
mod pipeline;
mod recorded;
mod role;
mod sample;
mod symbolize;
mod table;
mod top;
mod trim;
mod view;
#[cfg(feature = "json")]
mod viewer;
mod why;

pub use builder::{Builder, LabelsId, NAMED_FRAMES, StackId, ThreadId};
pub use counts::{Column, Counts, Estimate};
pub use error::{Error, Position, Result};
pub use formats::input::MAX_INPUT_BYTES;
pub use formats::jeprof::jeprof_name;
pub use info::Info;
pub use model::{Mapping, Profile, Thread};
pub use sample::{Frame, Sample};
pub use symbolize::{Names, build_id, function_names};
pub use top::{Key, Row};
pub use view::View;
