//! A user of one release line. `allocator` and `sys` are that line's two crates.

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Every public name of the registry's release.
#[allow(unused_imports)]
mod items;

#[global_allocator]
static ALLOC: allocator::Jemalloc = allocator::Jemalloc;

#[link(name = "from_c", kind = "static")]
unsafe extern "C" {
    fn allocate_in_c(size: usize) -> *mut c_void;
    safe fn arena_new() -> c_int;
}

/// Reads a control, and writes `new` unless it is `()`.
unsafe fn control<T: Default, N>(name: &CStr, mut new: N) -> T {
    let (mut old, mut len) = (T::default(), size_of::<T>());
    let newp = if size_of::<N>() == 0 {
        null_mut()
    } else {
        (&raw mut new).cast()
    };
    // SAFETY: the caller gives the control's types.
    let code = unsafe {
        sys::mallctl(
            name.as_ptr(),
            (&raw mut old).cast(),
            &mut len,
            newp,
            size_of::<N>(),
        )
    };
    assert_eq!(code, 0, "{name:?}");
    old
}

#[test]
fn rust_and_c_share_the_patched_jemalloc() {
    // SAFETY: the counter is a `uint64_t`, and the block is freed once.
    unsafe {
        let before: u64 = control(c"thread.allocated", ());
        let in_rust = std::hint::black_box(vec![1u8; 1 << 20]);
        let in_c = allocate_in_c(1 << 20);
        assert!(control::<u64, _>(c"thread.allocated", ()) - before >= 2 << 20);
        assert!(sys::malloc_usable_size(in_c) >= in_rust.len());
        sys::free(in_c);
        // Only the patched library has this name.
        let (mut mib, mut len) = ([0; 2], 2);
        assert_eq!(
            sys::mallctlnametomib(c"prof.dump_buffer".as_ptr(), mib.as_mut_ptr(), &mut len),
            0
        );
    }
}

#[test]
fn internal_symbols_leave_the_programs_alone() {
    assert_eq!(arena_new(), 42);
}

#[test]
fn extent_hooks_keep_their_types() {
    static DEFAULT: OnceLock<sys::extent_hooks_t> = OnceLock::new();
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    unsafe extern "C" fn alloc(
        hooks: *mut sys::extent_hooks_t,
        address: *mut c_void,
        size: usize,
        align: usize,
        zero: *mut bool,
        commit: *mut bool,
        _arena: c_uint,
    ) -> *mut c_void {
        CALLS.fetch_add(1, Ordering::Relaxed);
        let default: sys::extent_alloc_t = DEFAULT.get().unwrap().alloc.unwrap();
        // SAFETY: jemalloc's own arguments go to its own hook. Arena 0 exists; the new one may not yet.
        unsafe { default(hooks, address, size, align, zero, commit, 0) }
    }
    let hooks = sys::extent_hooks_t {
        alloc: Some(alloc as sys::extent_alloc_t),
        dalloc: None::<sys::extent_dalloc_t>,
        destroy: None::<sys::extent_destroy_t>,
        commit: None::<sys::extent_commit_t>,
        decommit: None::<sys::extent_decommit_t>,
        purge_lazy: None::<sys::extent_purge_t>,
        split: None::<sys::extent_split_t>,
        merge: None::<sys::extent_merge_t>,
        ..Default::default()
    };
    // SAFETY: the controls have these types, and the hooks live for ever.
    unsafe {
        let default: *mut sys::extent_hooks_t = control(c"arena.0.extent_hooks", ());
        DEFAULT.get_or_init(|| *default);
        let arena: c_uint = control(c"arenas.create", Box::into_raw(Box::new(hooks)));
        let before = CALLS.load(Ordering::Relaxed);
        let block = sys::mallocx(
            64 << 20,
            sys::MALLOCX_ARENA(arena as usize) | sys::MALLOCX_TCACHE_NONE,
        );
        assert!(!block.is_null() && CALLS.load(Ordering::Relaxed) > before);
    }
}
