//! Reads the heap of glibc's `malloc` from outside, with no symbols.

mod chunk;
mod probe;

pub use probe::{Probe, probe, probe_cleared};
