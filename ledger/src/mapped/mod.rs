//! Memory that a program maps for itself: who has made each mapping, and how much of it is resident.
//!
//! Events tell only of addresses, which a [`Space`] keeps. Pages come and go with no event, so they
//! are [`Measured`] when someone asks.

mod measure;
mod space;

pub use measure::{Mapped, Measured, Subject};
pub use space::Space;
