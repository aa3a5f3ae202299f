//! The `jemalloc-src` crate.
