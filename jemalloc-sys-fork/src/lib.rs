//! The `jemalloc-sys-fork` crate.
