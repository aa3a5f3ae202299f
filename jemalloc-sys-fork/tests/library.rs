//! The hand-written flags mean to the library what they say, and each feature does its job.

use std::ffi::{CStr, c_char, c_uint, c_void};
use std::mem::MaybeUninit;
use std::ptr;

use jemalloc_sys_fork::*;

/// # Safety
///
/// `T` is the control's type, and `input` is what it takes.
unsafe fn ask<T>(name: &CStr, input: Option<*mut c_void>) -> T {
    let (mut value, mut len) = (MaybeUninit::<T>::uninit(), size_of::<T>());
    let (new, new_len) = match &input {
        Some(input) => (ptr::from_ref(input).cast_mut().cast(), size_of_val(input)),
        None => (ptr::null_mut(), 0),
    };
    // SAFETY: each pointer is valid for its length, and a successful call fills `value`.
    unsafe {
        let code = mallctl(
            name.as_ptr(),
            value.as_mut_ptr().cast(),
            &mut len,
            new,
            new_len,
        );
        assert_eq!(code, 0, "{name:?}");
        value.assume_init()
    }
}

#[test]
fn features_reach_the_library() {
    for (control, expected) in [
        (c"config.prof", cfg!(feature = "profiling")),
        (
            c"config.prof_libunwind",
            cfg!(feature = "profiling_libunwind"),
        ),
        (c"config.stats", cfg!(feature = "stats")),
        (c"config.debug", cfg!(feature = "debug")),
        (
            c"config.cache_oblivious",
            !cfg!(feature = "disable_cache_oblivious"),
        ),
        (
            c"opt.disable_large_size_classes",
            !cfg!(feature = "large_size_classes"),
        ),
    ] {
        // SAFETY: these controls are booleans.
        let found = unsafe { ask::<bool>(control, None) };
        assert_eq!(found, expected, "{control:?}");
    }
    // SAFETY: both controls are strings that live for ever.
    let [conf, version] = [c"config.malloc_conf", c"version"]
        .map(|name| unsafe { CStr::from_ptr(ask::<*const c_char>(name, None)) });
    assert_eq!(version, JEMALLOC_VERSION);
    let conf = conf.to_str().unwrap();
    assert_eq!(
        conf.starts_with("prof:true"),
        cfg!(feature = "sample_by_default")
    );
    assert_eq!(
        conf.contains("background_thread:false"),
        !cfg!(feature = "background_threads_runtime_support")
    );
}

#[test]
fn alignment_and_zero_flags() {
    for lg in 0..22 {
        assert_eq!(MALLOCX_ALIGN(1 << lg), MALLOCX_LG_ALIGN(lg));
        // SAFETY: each block has 100 bytes, and is freed once with its flags.
        unsafe {
            let dirty = mallocx(100, MALLOCX_ALIGN(1 << lg));
            dirty.cast::<u8>().write_bytes(0xAA, 100);
            sdallocx(dirty, 100, MALLOCX_ALIGN(1 << lg));
            let block = mallocx(100, MALLOCX_ALIGN(1 << lg) | MALLOCX_ZERO);
            assert_eq!(block.addr() % (1 << lg).max(MALLOC_ALIGNMENT), 0);
            assert_eq!(*block.cast::<[u8; 100]>(), [0; 100]);
            sdallocx(block, 100, MALLOCX_ALIGN(1 << lg));
        }
    }
}

#[test]
fn arena_and_cache_flags() {
    assert_eq!(MALLOCX_TCACHE(usize::MAX), MALLOCX_TCACHE_NONE);
    // SAFETY: the controls have these types, and each block is freed once.
    unsafe {
        let cache = MALLOCX_TCACHE(ask::<c_uint>(c"tcache.create", None) as usize);
        for cache in [MALLOCX_TCACHE_NONE, cache] {
            let arena = ask::<c_uint>(c"arenas.create", None);
            let block = mallocx(64, MALLOCX_ARENA(arena as usize) | cache);
            assert_eq!(ask::<c_uint>(c"arenas.lookup", Some(block)), arena);
            dallocx(block, cache);
        }
    }
}
