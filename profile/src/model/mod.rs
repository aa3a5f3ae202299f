//! A profile as data, and the operations that need no knowledge of formats or of code.

#[cfg_attr(not(feature = "internal"), expect(dead_code))]
pub mod accounts;
mod builder;
#[cfg_attr(not(feature = "internal"), expect(dead_code))]
pub mod change;
mod combine;
mod counts;
mod cpp;
mod demangle;
mod edit;
mod error;
mod gaps;
#[cfg_attr(not(feature = "internal"), expect(dead_code))]
pub mod identity;
mod info;
mod profile;
mod sample;
mod storage;
#[cfg_attr(not(feature = "internal"), expect(dead_code))]
pub mod timeline;
#[cfg_attr(not(feature = "internal"), expect(dead_code))]
pub mod view;

pub use builder::{Builder, LabelsId, StackId, ThreadId};
#[cfg(feature = "internal")]
pub use combine::difference;
#[cfg(feature = "json")]
pub(crate) use counts::NOISE_ERRORS;
pub(crate) use counts::{Amount, Amounts};
pub use counts::{Column, Counts, Estimate};
pub(crate) use edit::{NO_STACK, SMALLER_STACKS};
pub use error::{Error, Position, Result};
pub use gaps::{Gap, GapKind};
pub use info::Info;
pub(crate) use info::UNFINISHED;
pub(crate) use profile::{Detail, Function, Line, Location, Record, Site, hex};
pub use profile::{Details, Mapping, NAMED_FRAMES, Profile, Thread};
pub use sample::{Frame, Sample};
pub(crate) use storage::{Stacks, Table, id};
pub use view::View;
