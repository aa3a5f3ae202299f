//! Uses every public item of every release. See "What was released" in docs/building.md.

#[rustfmt::skip]
#[path = "0.1.0/api.rs"]
mod v0_1_0;
