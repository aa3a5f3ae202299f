//! Memory that a program maps for itself: who has made each mapping, and how much of it is resident.
//!
//! Events tell only of addresses, which a [`Space`] keeps. Pages come and go with no event, so a
//! [`Tally`] counts them when it is asked.

mod space;
mod tally;

pub use space::Space;
pub use tally::{Mapped, Measured, Tally};
