//! Reads the heaps of real processes on glibc, and compares with what they say themselves.
#![cfg(all(target_os = "linux", target_env = "gnu", target_pointer_width = "64"))]

mod census;
mod probe;
mod subject;
