//! The `jemalloc-prof` crate.
