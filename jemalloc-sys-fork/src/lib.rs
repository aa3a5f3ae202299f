//! Raw bindings to jemalloc 5.4.0 with the jemalloc-prof patches.
//!
//! Functions have the names of [jemalloc's manual](https://jemalloc.net/jemalloc.3.html), whichever
//! prefix their C symbols have. The patches add no function: all that they add is reached through
//! [`mallctl`], with the `je_prof_*` types and `JE_PROF_*` constants of `jemalloc/jemalloc_prof.h`.
//!
//! ```
//! use jemalloc_sys_fork::{MALLOCX_ALIGN, mallocx, sdallocx};
//!
//! // SAFETY: the size is not zero, and the block is freed with the size and flags it was made with.
//! unsafe {
//!     let block = mallocx(100, MALLOCX_ALIGN(64));
//!     assert!(!block.is_null() && block.addr() % 64 == 0);
//!     sdallocx(block, 100, MALLOCX_ALIGN(64));
//! }
//! ```
//!
//! The build script of a crate that depends on this one gets `DEP_JEMALLOC_ROOT` (which holds
//! `include` and `lib`), `DEP_JEMALLOC_INCLUDE` and `DEP_JEMALLOC_PREFIX`.

#![no_std]
#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]

use core::ffi::c_int;

#[allow(missing_docs, clippy::all, clippy::undocumented_unsafe_blocks)]
mod bindings;
#[doc(hidden)]
pub mod compat;
#[cfg(feature = "override_allocator_on_supported_platforms")]
mod keep;
#[cfg(all(target_os = "linux", not(target_feature = "crt-static")))]
mod pin;
mod targets;

pub use bindings::*;

/// Whether C symbols start with `_rjem_`. If so, jemalloc reads `_RJEM_MALLOC_CONF` and
/// `_rjem_malloc_conf`, and ignores `MALLOC_CONF` and `malloc_conf`.
pub const PREFIXED: bool = cfg!(prefixed);

/// Whether this jemalloc only keeps the records of another allocator's objects, for this project's agent.
#[doc(hidden)]
pub const GUEST: bool = cfg!(guest);

/// C's `bool`, as jemalloc was compiled with it.
#[cfg(not(int_bool))]
pub type c_bool = bool;
/// C's `bool`, as jemalloc was compiled with it.
#[cfg(int_bool)]
pub type c_bool = c_int;

/// An alignment that every block of at least this size has without [`MALLOCX_ALIGN`].
pub const MALLOC_ALIGNMENT: usize = match option_env!("JEMALLOC_SYS_FORK_LG_ALIGNMENT") {
    Some(digit) => 1 << (digit.as_bytes()[0] - b'0'),
    // Cargo's configuration has replaced the build script.
    None => 1,
};

// bindgen translates neither macros with arguments nor those with casts. The tests check these
// against the library.

/// Flag: align the block to `1 << lg_align` bytes.
#[inline]
pub const fn MALLOCX_LG_ALIGN(lg_align: usize) -> c_int {
    lg_align as c_int
}

/// Flag: align the block to `align` bytes, a power of two.
#[inline]
pub const fn MALLOCX_ALIGN(align: usize) -> c_int {
    align.trailing_zeros() as c_int
}

/// Flag: fill new memory with zeros.
pub const MALLOCX_ZERO: c_int = 0x40;

/// Flag: use the thread cache that `tcache.create` returned.
#[inline]
pub const fn MALLOCX_TCACHE(tcache: usize) -> c_int {
    (tcache as c_int).wrapping_add(2) << 8
}

/// Flag: use no thread cache.
pub const MALLOCX_TCACHE_NONE: c_int = 1 << 8;

/// Flag: use the arena with this index.
#[inline]
pub const fn MALLOCX_ARENA(arena: usize) -> c_int {
    (arena as c_int).wrapping_add(1) << 20
}
