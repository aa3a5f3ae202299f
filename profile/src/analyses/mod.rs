//! What follows from a profile's names and numbers: whose code a frame is, and what is growing.

pub mod owner;
#[cfg(feature = "internal")]
pub mod pools;
mod role;
pub mod top;
mod trim;
mod unnamed;
#[cfg(feature = "internal")]
pub mod why;
