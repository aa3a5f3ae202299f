//! Makes the linker keep jemalloc in a program whose Rust code never calls it.

use core::ffi::c_void;

/// A reference to each function, so that none resolves to the C library's.
#[cfg(not(target_vendor = "apple"))]
#[used]
static ENTRY_POINTS: EntryPoints = EntryPoints([
    crate::malloc as _,
    crate::calloc as _,
    crate::realloc as _,
    crate::free as _,
    crate::posix_memalign as _,
    crate::aligned_alloc as _,
]);

/// Apple's `malloc` cannot be replaced. jemalloc has a constructor that makes it the default zone.
#[cfg(target_vendor = "apple")]
#[used]
static ENTRY_POINTS: EntryPoints = {
    unsafe extern "C" {
        fn _rjem_je_zone_register();
    }
    EntryPoints([_rjem_je_zone_register as _])
};

const COUNT: usize = if cfg!(target_vendor = "apple") { 1 } else { 6 };

struct EntryPoints(
    #[expect(dead_code, reason = "only the linker reads it")] [*const c_void; COUNT],
);

// SAFETY: the addresses are never written or followed.
unsafe impl Sync for EntryPoints {}
