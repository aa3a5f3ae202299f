//! Turns samples into profiles, whichever process and allocator they come from.
//!
//! ```text
//! an allocator's own store ───┐
//! events ─▶ book ─────────────┼─▶ Source ─▶ rows ─▶ views ─▶ Assembler ─▶ Profile
//! Process + Census ─▶ survey ─┘
//! ```
//!
//! A [`Source`](source::Source) only hands out rows. What a view selects, which labels it adds and
//! what is said of a cap are written once here, so all sources agree.
//!
//! This crate links no allocator. It is released together with `jemalloc-prof`, and any release may
//! change anything in it.

// The groups are in order: each uses only those before it.
mod error;

pub mod buckets;
pub mod event;
pub mod limits;
pub mod memory;
pub mod sums;

pub mod assemble;
pub mod process;

pub mod mapped;
pub mod survey;
pub mod timeline;

pub mod source;

pub mod book;
pub mod views;

pub use error::{Error, Result};
