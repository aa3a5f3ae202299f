//! The global allocator.

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::c_int;

use jemalloc_sys_fork as sys;

/// jemalloc, for `#[global_allocator]`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Jemalloc;

/// No flag where the size class is aligned enough, because only then does the fast path apply.
#[inline(always)]
fn flags(align: usize, size: usize) -> c_int {
    if align <= sys::MALLOC_ALIGNMENT && align <= size {
        0
    } else {
        sys::MALLOCX_ALIGN(align)
    }
}

// SAFETY: jemalloc returns null or a block of the size and alignment asked for, and never unwinds.
// `flags` depends only on the layout, so a block is freed with the flags that it was made with.
unsafe impl GlobalAlloc for Jemalloc {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller promises that the size is not zero.
        unsafe {
            match flags(layout.align(), layout.size()) {
                0 => sys::malloc(layout.size()).cast(),
                flags => sys::mallocx(layout.size(), flags).cast(),
            }
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let flags = flags(layout.align(), layout.size()) | sys::MALLOCX_ZERO;
        // SAFETY: the caller promises that the size is not zero.
        unsafe { sys::mallocx(layout.size(), flags).cast() }
    }

    #[inline]
    unsafe fn dealloc(&self, ptr: *mut u8, layout: Layout) {
        let flags = flags(layout.align(), layout.size());
        // SAFETY: the caller promises that this allocator made the block with this layout.
        unsafe { sys::sdallocx(ptr.cast(), layout.size(), flags) }
    }

    #[inline]
    unsafe fn realloc(&self, ptr: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller promises that the block is this allocator's, and the size not zero.
        unsafe { sys::rallocx(ptr.cast(), new_size, flags(layout.align(), new_size)).cast() }
    }
}
