//! The items of each release line of `tikv-jemalloc-sys`, with the types that they have there.
//! Each facade under `compat/` re-exports one of these modules.

/// Lines 0.5 and 0.6, and `jemalloc-sys` 0.5.
pub mod v0_5 {
    use core::ffi::{c_char, c_uint, c_void};

    use crate::c_bool;
    pub use crate::{
        MALLOCX_ALIGN, MALLOCX_ARENA, MALLOCX_LG_ALIGN, MALLOCX_TCACHE, MALLOCX_TCACHE_NONE,
        MALLOCX_ZERO, aligned_alloc, calloc, dallocx, extent_hooks_s, extent_hooks_t, free,
        mallctl, mallctlbymib, mallctlnametomib, malloc, malloc_message, malloc_stats_print,
        malloc_usable_size, mallocx, nallocx, posix_memalign, rallocx, realloc, sallocx, sdallocx,
        xallocx,
    };

    unsafe extern "C" {
        /// The options that the program sets by defining this symbol: the start of a C string.
        #[cfg_attr(prefixed, link_name = "_rjem_malloc_conf")]
        pub static malloc_conf: Option<&'static c_char>;
    }

    // bindgen's aliases of these names include the `Option`.
    pub type extent_alloc_t = unsafe extern "C" fn(
        *mut extent_hooks_t,
        *mut c_void,
        usize,
        usize,
        *mut c_bool,
        *mut c_bool,
        c_uint,
    ) -> *mut c_void;
    pub type extent_dalloc_t =
        unsafe extern "C" fn(*mut extent_hooks_t, *mut c_void, usize, c_bool, c_uint) -> c_bool;
    pub type extent_destroy_t =
        unsafe extern "C" fn(*mut extent_hooks_t, *mut c_void, usize, c_bool, c_uint);
    pub type extent_commit_t = unsafe extern "C" fn(
        *mut extent_hooks_t,
        *mut c_void,
        usize,
        usize,
        usize,
        c_uint,
    ) -> c_bool;
    pub type extent_decommit_t = extent_commit_t;
    pub type extent_purge_t = extent_commit_t;
    pub type extent_split_t = unsafe extern "C" fn(
        *mut extent_hooks_t,
        *mut c_void,
        usize,
        usize,
        usize,
        c_bool,
        c_uint,
    ) -> c_bool;
    pub type extent_merge_t = unsafe extern "C" fn(
        *mut extent_hooks_t,
        *mut c_void,
        usize,
        *mut c_void,
        usize,
        c_bool,
        c_uint,
    ) -> c_bool;

    // These describe this build, not the line's.
    pub use crate::targets::*;
}

/// Line 0.7.
pub mod v0_7 {
    pub use super::v0_5::*;
    pub use crate::{free_aligned_sized, free_sized};
}

/// Line 0.8.
pub mod v0_8 {
    use core::ffi::c_int;

    pub use super::v0_7::*;
    pub use crate::{MALLOC_ALIGNMENT, c_bool};

    /// Set in the address that an extent hook returns: the memory cannot be reclaimed.
    pub const EXTENT_ALLOC_FLAG_PINNED: c_int = crate::EXTENT_ALLOC_FLAG_PINNED as c_int;
    /// The bits of that address that hold flags.
    pub const EXTENT_ALLOC_FLAG_MASK: c_int = crate::EXTENT_ALLOC_FLAG_MASK as c_int;
}
