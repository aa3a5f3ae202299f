//! The `jemalloc-profile` crate.
