//! Prints jemalloc's own report of its configuration, and whether it is the process's `malloc`.

use std::ffi::c_char;
use std::ptr::null_mut;

unsafe extern "C" {
    fn strdup(text: *const c_char) -> *mut c_char;
}

fn main() {
    // SAFETY: the strings end in NUL, and `arenas.lookup` takes any address and gives an `unsigned`.
    let found = unsafe {
        sys::malloc_stats_print(None, null_mut(), c"mdablxeh".as_ptr());
        let (mut block, mut arena, mut len) = (strdup(c"made by libc".as_ptr()), 0u32, 4);
        let lookup = c"arenas.lookup".as_ptr();
        sys::mallctl(
            lookup,
            (&raw mut arena).cast(),
            &mut len,
            (&raw mut block).cast(),
            size_of_val(&block),
        )
    };
    eprintln!("is malloc: {}", found == 0);
    eprintln!("alignment: {}", sys::MALLOC_ALIGNMENT);
}
