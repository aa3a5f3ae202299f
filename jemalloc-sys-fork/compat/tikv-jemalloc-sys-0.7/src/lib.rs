//! The items of `tikv-jemalloc-sys` 0.7, over the jemalloc of `jemalloc-sys-fork`.

#![no_std]

pub use jemalloc_sys_fork::compat::v0_7::*;
